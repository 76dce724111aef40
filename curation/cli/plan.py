from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

import curation
from curation.api._arguments import accept_fields
from curation.api._summaries import PlanSummary, format_prompt
from curation.cli import _options, _output


@dataclass
class PlanOptions(_options.RunOptions):
    prompt: Annotated[str | None, Option(metavar="STEP", description="Show this step's first prompt.")] = None


@accept_fields(PlanOptions)
def plan(options: PlanOptions) -> None:
    """Validate a run and estimate its cost, without paid requests."""
    _output.print_result(_options.call_with_progress(curation.plan, vars(options)), options.as_json, _print_estimate)


def _print_estimate(estimate: dict[str, Any]) -> None:
    _output.print_table_with_notes(PlanSummary(estimate).to_table())
    if estimate.get("prompt"):
        print(*format_prompt(estimate["prompt"]), sep="\n")
