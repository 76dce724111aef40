"""Every recipe and command, through the command line and through Python, on a small and a large input.

Each call is a new process so that times include start-up and memory is its own. Models are
scripted. `submit` is timed by `benchmarks.cluster`, and `demo` is `astabrief` with real models.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.scripted_job import EVERY_PASSAGE, build_model_specs, create_scripted_server, write_corpus
from benchmarks.timing import CURATION, create_parser, make_log, time_command
from tests.helpers.jobs import write_rows
from tests.helpers.judges import build_labelled_pairs
from tests.helpers.paper_jobs import write_papers

SIZES = {
    "small": {"log": 1000, "embedded": 1000, "asked": 100, "reports": 20, "pairs": 100, "papers": 5, "passages": 1000},
    "large": {
        "log": 1_000_000,
        "embedded": 100_000,
        "asked": 5000,
        "reports": 3000,
        "pairs": 3000,
        "papers": 100,
        "passages": 20_000,
    },
}
_ANNOTATE = {"uses": "annotate", "role": "screen", "preset": "field"}
_IN_PYTHON = (
    "import curation, json, sys; verb, words, more = json.loads(sys.argv[1]); getattr(curation, verb)(*words, **more)"
)
Call = tuple[str, str, list, dict]
"""A label, a verb, and its positional and named arguments."""


def write_inputs(shared: Path, directory: Path, size: dict[str, int]) -> dict[str, Path]:
    real = json.loads((shared / "data/reports/astabench/you.json").read_text())
    reports = [real[n % len(real)] | {"question": f"Question {n}"} for n in range(size["reports"])]
    return {
        "corpus": write_corpus(shared, directory / "corpus.parquet", size["passages"]),
        "reports": write_rows(directory / "reports.jsonl", reports),
        "pairs": write_rows(directory / "pairs.jsonl", build_labelled_pairs(size["pairs"])),
        "papers": write_papers(directory / "papers", size["papers"], sections=8, words=120, side=200),
    }


def iter_calls(files: dict[str, Path], size: dict[str, int], model: list[str], directory: Path) -> Iterator[Call]:
    out, more = {"out": directory / "store"}, {"out": directory / "models", "model": model}
    rules = {"input": files["log"], "skip": "screen", **out}
    changes = [f"{key}={value}" for key, value in (EVERY_PASSAGE | {"teach.mode": "one_pass"}).items()]
    reports = {"input": files["log"], "corpus": files["corpus"], "limit": size["asked"], "set": changes, **more}
    yield "init", "init", [directory / "recipe.yaml"], {}
    yield f"run queries, {size['log']:,} rows", "run", ["queries"], rules
    first = next((directory / "store/versions").iterdir()).name
    yield "the same, a threshold moved", "run", ["queries"], rules | {"set": "length.min_words=4"}
    row = pl.scan_parquet(directory / "store/versions" / first / "queries").last().collect()["id"][0]
    yield "versions", "versions", [], out
    yield "audit --html", "audit", ["latest"], {"html": directory / "audit.html", **out}
    yield "why", "why", [row], out
    yield "diff", "diff", [first, "latest"], out
    yield "verify", "verify", [], out
    yield "publish to a directory", "publish", ["latest", directory / "published"], {"license": "odc-by", **out}
    yield "export --since", "export", [first, directory / "increment"], {"since": "latest", **out}
    yield "forget, two versions", "forget", [], {"row": row, "yes": True, **out}
    yield "gc", "gc", [], {"keep": 1, **out}
    for step, setting in {"paraphrase": "enabled=true", "topics": "enabled=true", "sample": "count=500"}.items():
        options = rules | {"limit": size["embedded"], "set": f"{step}.{setting}", "out": directory / step}
        yield f"run queries with {step}, {size['embedded']:,} rows", "run", ["queries"], options
    annotation = [f"steps.annotate={json.dumps(_ANNOTATE)}", "datasets.queries.steps=[annotate]"]
    options = more | {"input": files["log"], "limit": size["asked"], "set": annotation, "out": directory / "annotate"}
    yield f"run queries with only annotate, {size['asked']:,} rows", "run", ["queries"], options
    yield f"plan astabrief, {size['asked']:,} rows", "plan", ["astabrief"], reports
    yield f"run astabrief, {size['asked']:,} rows", "run", ["astabrief"], reports
    row = next((directory / "models/versions").iterdir()) / "sft"
    yield "why --prompts", "why", [pl.read_parquet(row)["parent_id"][0]], {"prompts": True, "out": more["out"]}
    yield "export", "export", ["latest", directory / "exported"], {"out": more["out"]}
    yield "report", "report", ["Does aspirin prevent stroke?"], {"corpus": files["corpus"], "set": changes[:2], **more}
    yield f"run filter-reports, {size['reports']:,}", "run", ["filter-reports"], {"input": files["reports"], **out}
    ablation = {"vary": "citations.min_density=0.25,0.5", "to": directory / "ablation", **out}
    yield "ablate filter-reports, two values", "ablate", ["filter-reports"], {"input": files["reports"], **ablation}
    yield (
        f"evaluate, {size['reports'] // 20:,}",
        "evaluate",
        [files["reports"]],
        {"limit": size["reports"] // 20, **more},
    )
    yield f"run judge-pairs, {size['pairs']:,}", "run", ["judge-pairs"], {"input": files["pairs"], **more}
    yield f"calibrate, {size['pairs']:,}", "calibrate", [files["pairs"]], more
    yield f"run scimdr, {size['papers']:,} papers", "run", ["scimdr"], {"input": files["papers"], **more}


def build_cli_command(command_name: str, positional: list, options: dict) -> list:
    values = [(key, item) for key, value in options.items() for item in (value if isinstance(value, list) else [value])]
    return [
        CURATION,
        command_name,
        *positional,
        *(f"--{key}" if value is True else f"--{key}={value}" for key, value in values),
    ]


def build_python_command(*call: object) -> list:
    return [sys.executable, "-c", _IN_PYTHON, json.dumps(call, default=str)]


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--size", choices=SIZES, action="append")
    arguments = options.parse_args()
    print(f"curation --help: {time_command(CURATION, '--help').seconds:.2f} s")
    for name in arguments.size or SIZES:
        print(f"\n| {name.title()} input | Command, s | Python, s | Peak MB |\n|---|---|---|---|")
        with tempfile.TemporaryDirectory() as scratch, create_scripted_server() as server:
            directory, size = Path(scratch), SIZES[name]
            files = write_inputs(arguments.shared, directory, size)
            files["log"] = make_log(arguments.shared, arguments.logs, size["log"], arguments.seed)
            sides = (iter_calls(files, size, build_model_specs(server), directory / side) for side in ("cli", "api"))
            for (label, *one), (_, *other) in zip(*sides, strict=True):
                typed, called = time_command(*build_cli_command(*one)), time_command(*build_python_command(*other))
                peak = max(typed.peak_mb, called.peak_mb)
                print(f"| {label} | {typed.seconds:.1f} | {called.seconds:.1f} | {peak:,} |", flush=True)


if __name__ == "__main__":
    main()
