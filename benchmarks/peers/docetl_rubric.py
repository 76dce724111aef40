"""The rubric of `benchmarks.shaping` in DocETL. Arguments: INPUT URL OUT CONCURRENCY."""

import json
import os
import sys
from pathlib import Path

source, url, output_directory, concurrency = sys.argv[1:]
os.environ |= {"DOCETL_HOME_DIR": output_directory, "OPENAI_API_KEY": "unused"}  # Its response cache starts empty.

from docetl.runner import DSLRunner  # noqa: E402

rows = [json.loads(line) for line in Path(source).read_text().splitlines()]
output_file = Path(output_directory, "rows.json")
rubric = {"name": "rubric", "type": "map", "prompt": "Is this query scientific? {{ input.text }}"}
config = {
    "default_model": "openai/gpt-4o-mini",
    "default_lm_api_base": url,
    "datasets": {"queries": {"type": "memory", "path": rows}},
    "operations": [rubric | {"output": {"schema": {"kind": "enum[scientific, other]"}, "mode": "structured_output"}}],
    "pipeline": {
        "steps": [{"name": "annotate", "input": "queries", "operations": ["rubric"]}],
        "output": {"type": "file", "path": str(output_file)},
    },
}
DSLRunner(config, max_threads=int(concurrency)).load_run_save()
assert [row["kind"] for row in json.loads(output_file.read_text())] == ["scientific"] * len(rows)
