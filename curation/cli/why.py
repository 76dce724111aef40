import json
from typing import Annotated, Any

from typer import Argument, Option

import curation
from curation.api._summaries import format_prompt
from curation.cli import _options, _output


def why(
    row: Annotated[str, Argument(description="A row id, the row's id in the input, or part of its text.")],
    version: _options.Version = "latest",
    prompts: Annotated[bool, Option("--prompts", description="Show each prompt and raw response.")] = False,
    input: Annotated[_options.Repeated, Option(metavar="PATH", description="The run's input, if it has moved.")] = None,
    out: _options.Out = _options.DEFAULT_OUT,
    as_json: _options.Json = False,
) -> None:
    """Trace a row through every step."""
    _output.print_result(curation.why(row, version, prompts=prompts, input=input, out=out), as_json, _print_traces)


def _print_traces(result: dict[str, Any]) -> None:
    for row in result["rows"]:
        for entry in filter(None, [row["parent"], row, *row["yielded"]]):
            print(_format_heading(entry))
            steps = entry["steps"]
            cells = [[step["name"], _format_outcome(step, entry), _format_signals(step["signals"])] for step in steps]
            _output.print_table(["step", "outcome", "signals"], cells)
            for prompt in entry.get("prompts", []):
                print(*format_prompt(prompt), sep="\n")
            if entry.get("prompts") == []:
                print("No prompts.")
            print()
        if row["original"]:
            print(f"{row['row_id']} repeats {_format_heading(row['original'])}\n")
    if result["matches"] > len(result["rows"]):
        print(f"These are the first {len(result['rows'])} of {result['matches']:,} or more matches.")
    for note in result["notes"]:
        print(note)


def _format_heading(row: dict[str, Any]) -> str:
    source = f" (input id {_format_value(row['source_id'])})" if row["source_id"] else ""
    outcome = "kept" if row["status"] == "kept" else f"{row['status']} in {row['step']} as {row['reason']}"
    text = f"\n  {_format_value(row['text'])}" if row["text"] else ""
    return f"{row['row_id']}{source}, {row['dataset']}: {outcome}{text}"


def _format_outcome(step: dict[str, Any], row: dict[str, Any]) -> str:
    if step["outcome"] == "passed":
        return "passed"
    template = "{reason}: {signal} {drops} {setting} = {value:g}"
    matched_rules = [template.format(**rule) if "value" in rule else rule["reason"] for rule in step["rules"]]
    return "\n".join([step["outcome"], *(matched_rules or [row["reason"]])])


def _format_signals(signals: dict[str, Any]) -> str:
    return "  ".join(f"{name}={_format_value(value)}" for name, value in signals.items())


def _format_value(value: Any) -> str:
    """Format `value` as one short line without terminal control characters."""
    text = f"{value:.4g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False, default=str)
    return "".join(char if char.isprintable() else "?" for char in text[:300]) + ("..." if len(text) > 300 else "")
