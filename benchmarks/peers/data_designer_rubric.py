"""The rubric of `benchmarks.shaping` in DataDesigner. Arguments: INPUT URL OUT CONCURRENCY."""

import sys
from pathlib import Path

import data_designer.config as dd
from data_designer.interface import DataDesigner

source, url, output_directory, concurrency = sys.argv[1:]
designer = DataDesigner(output_directory, model_providers=[dd.ModelProvider(name="scripted", endpoint=url)])
designer.set_run_config(dd.RunConfig(otel_metrics_port=None, display_tui=False))
parameters = dd.ChatCompletionInferenceParams(max_parallel_requests=int(concurrency))
model = dd.ModelConfig(
    alias="rubric", model="first", provider="scripted", inference_parameters=parameters, skip_health_check=True
)
builder = dd.DataDesignerConfigBuilder([model]).with_seed_dataset(dd.LocalFileSeedSource(path=source))
schema = {"type": "object", "properties": {"kind": {"enum": ["scientific", "other"]}}, "required": ["kind"]}
prompt = "Is this query scientific? {{ text }}"
builder.add_column(
    dd.LLMStructuredColumnConfig(name="label", model_alias="rubric", prompt=prompt, output_format=schema)
)
row_count = len(Path(source).read_text().splitlines())
assert len(designer.create(builder, num_records=row_count).load_dataset()) == row_count
