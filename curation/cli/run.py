import sys
from typing import Any

from typer import Exit

import curation
from curation.api._arguments import accept_fields
from curation.api._summaries import RunSummary, build_funnel_table
from curation.cli import _options, _output


@accept_fields(_options.RunOptions)
def run(options: _options.RunOptions) -> None:
    """Run a recipe and commit its datasets as a version."""
    try:
        summary = _options.call_with_progress(curation.run, vars(options))
    except curation.Stopped as error:
        if (summary := error.summary) is None:
            raise
    print_summary_and_exit(summary, options.as_json)


def print_summary_and_exit(summary: dict[str, Any], as_json: bool) -> None:
    _output.print_result(summary, as_json, _print_summary)
    if summary["version"] is None:
        print(f"No version was made. {summary['problem']} `curation audit latest` shows more.", file=sys.stderr)
        raise Exit(curation.Stopped.status if summary["stopped"] else 3)


def print_funnel(funnel: list[dict[str, Any]]) -> None:
    _output.print_table_with_notes(build_funnel_table(funnel))


def _print_summary(summary: dict[str, Any]) -> None:
    _output.print_table_with_notes(RunSummary(summary).to_table())
