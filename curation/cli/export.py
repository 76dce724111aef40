from typing import Annotated, Any

from typer import Argument, Option

import curation
from curation.cli import _options, _output

_VALIDATION_HELP = "The share of queries to hold out, if the recipe has no `splits`. Default: 0.05."
_SINCE_HELP = "Write only the rows that VERSION lacks, and list the removed ids."
_KIND_HELP = "Write only the questions of this kind. Repeatable."
_OMIT_HELP = "Leave this part out of each question's target. Repeatable."


def export(
    version: _options.Version,
    target: Annotated[str, Argument(description="A directory or s3://… prefix.")],
    format: Annotated[str, Option(metavar="trl|open-instruct|llama-factory", description="The trainer.")] = "trl",
    validation: Annotated[float | None, Option(metavar="SHARE", description=_VALIDATION_HELP)] = None,
    since: Annotated[str | None, Option(metavar="VERSION", description=_SINCE_HELP)] = None,
    kind: Annotated[_options.Repeated, Option(metavar="TQA|VQA|MQA", description=_KIND_HELP)] = None,
    omit: Annotated[_options.Repeated, Option(metavar="location|reasoning", description=_OMIT_HELP)] = None,
    tokenizer: Annotated[str | None, Option(metavar="NAME", description="A Hub model or a tokenizer.json.")] = None,
    allow: _options.Allow = None,
    set: _options.Context = None,
    out: _options.Out = _options.DEFAULT_OUT,
    as_json: _options.Json = False,
) -> None:
    """Write a version's rows in a trainer's format."""
    _output.print_result(_options.call_api(curation.export, locals()), as_json, _print_export)


def print_findings(findings: dict[str, Any]) -> None:
    if row_count := findings["count"]:
        kinds = ", ".join(f"{kind} {count:,}" for kind, count in findings["kinds"].items())
        ids = ", ".join(f"{row['dataset']} {row['id']}" for row in findings["examples"][:3])
        print(f"Papers or generated text may hold personal data in {row_count:,} rows ({kinds}), such as {ids}.")


def _print_export(result: dict[str, Any]) -> None:
    if result["since"]:
        counts = ", ".join(f"{name} {count:,}" for name, count in result["removed"].items())
        print(f"Rows removed since {result['since']}: {counts}. {result['path']}/removed_ids.json has their ids.")
    if not result["datasets"]:
        print("There is no new row.")
        return
    rows, tokens = [], [dataset["tokens"] for dataset in result["datasets"].values()]
    for (name, dataset), stats in zip(result["datasets"].items(), tokens, strict=True):
        splits = ", ".join(f"{split} {count:,}" for split, count in dataset["rows"].items())
        splits += "".join(f", {split} empty" for split in dataset["empty_splits"])
        rows.append([name, splits, stats["median"], stats["p95"], stats["longest"], *stats["cut_by_default"].values()])
    trainers = [f">cut by {name}" for name in tokens[0]["cut_by_default"]]
    _output.print_table(["dataset", "rows", ">median tokens", ">95%", ">longest", *trainers], rows)
    print_findings(result["personal_data_in_other_text"])
    if not result["tokenizer"]:
        print("\nTokens are estimated from bytes. --tokenizer NAME counts them.")
    print(f"Version {result['version']} is in {result['path']}, as {result['format']} reads it.")
    if truncated_count := sum(stats["cut_by_default"][result["format"]] for stats in tokens):
        max_length = (max(stats["longest"] for stats in tokens) * 5 // 4 // 1024 + 1) * 1024
        print("By default it silently truncates rows at {default:,} tokens".format(**result["cut"]), end="")
        print(f", which would ruin {truncated_count:,} of these. Set {result['cut']['setting']} to {max_length}.")
