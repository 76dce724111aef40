from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Annotated, Any

from typer import Option

import curation
from curation.api._arguments import accept_fields
from curation.cli import _options, _output

_MEASURE_HELP = "A signal, or a measure of `evaluate`. Repeatable. Default: all signals, or only the score."
_COMMAND_HELP = "Trains on the export that is appended as its last argument, and prints a score as its last line."


@dataclass(kw_only=True)
class AblateOptions(_options.RunOptions):
    vary: Annotated[list[str], Option(metavar="STEP.KEY=A,B,C", description="The values to compare. Repeatable.")]
    measure: Annotated[_options.Repeated, Option(metavar="NAME", description=_MEASURE_HELP)] = None
    sample: Annotated[int, Option(metavar="N", description="The reports to grade in each variant and control.")] = 200
    score_command: Annotated[str | None, Option(metavar="COMMAND", description=_COMMAND_HELP)] = None
    repeats: Annotated[int, Option(metavar="N", description="The controls to score for each variant.")] = 4
    seed: Annotated[int, Option(metavar="N", description="Seeds the controls and the trainings.")] = 0
    dataset: Annotated[str | None, Option(metavar="NAME", description="Default: sft, else dpo, else qa.")] = None
    to: Annotated[str, Option(metavar="DIR", description="For the exports, the result and the chart.")] = "ablation"
    format: Annotated[str, Option(metavar="NAME", description="trl, open-instruct or llama-factory.")] = "trl"
    allow: _options.Allow = None
    dry_run: Annotated[bool, Option("--dry-run", description="Only estimate the model calls.")] = False


@accept_fields(AblateOptions)
def ablate(options: AblateOptions) -> None:
    """Compare each value of a setting with a random control of the same size."""
    result = _options.call_with_progress(curation.ablate, vars(options))
    _output.print_result(result, options.as_json, _print_estimates if options.dry_run else _print_comparisons)


def _print_estimates(result: dict[str, Any]) -> None:
    if rows := [[item["name"], item["calls"], f"${item['cost_usd']:,.2f}"] for item in result["needed_calls"]]:
        _output.print_table(["needed by", ">model calls", ">cost"], rows)
        notes = dict.fromkeys(note for item in result["needed_calls"] for note in item["notes"])
        print("\nA call that several variants need is sent once.", *notes, sep="\n")
    else:
        print("Every variant can be built from stored signals and responses.")


def _print_comparisons(result: dict[str, Any]) -> None:
    for setting, group in groupby(result["variants"], itemgetter("setting")):
        variants: list[Any] = list(group)
        headers = [setting, ">rows", "measure", ">variant", ">control", "difference", "verdict"]
        _output.print_table(headers, [row for variant in variants for row in _format_rows(variant)])
        print(f"\nControls are drawn from {variants[0]['pool_rows']:,} rows of {variants[0]['dataset']}.")
        print(*(f"{variant['value']}: {variant['note']}\n" for variant in variants if variant["note"]), sep="")
    print(f"Brackets hold 95% intervals, corrected for the number of comparisons ({result['comparisons']:,}).")
    print(f"Exports and result: {result['path']}\nChart: {result['chart']}")
    if any(result["model_calls"].values()):
        _output.print_spending(result)


def _format_rows(variant: dict[str, Any]) -> list[list[Any]]:
    rows: list[list[Any]] = []
    heading = [variant["value"], variant["rows"]]
    for name, comparison in variant["measures"].items():
        means = ["-" if comparison[arm] is None else f"{comparison[arm]:.4g}" for arm in ("variant", "control")]
        difference = _output.format_interval(comparison["difference"], ".3g")
        rows.append([*(["", ""] if rows else heading), name, *means, difference, comparison["verdict"]])
    return rows or [heading]
