from pathlib import PurePath
from typing import Annotated, Any

from typer import Argument, Option

import curation
from curation.cli import _options, _output

_FORMATS = {"seconds": ".1f", "cost_usd": ".4f"}
_RECIPE_HELP = "Use this recipe's judges, and for --questions its retrieval and prompt."


def evaluate(
    system: Annotated[str | None, Argument(description="A file of reports, or a version.")] = None,
    other: Annotated[str | None, Argument(description="A second file or version to compare with.")] = None,
    questions: Annotated[str | None, Option(metavar="PATH", description="Questions for the `teacher` models.")] = None,
    corpus: _options.Corpus = None,
    rubrics: Annotated[list[str] | None, Option(metavar="PATH", description="A rubric file. Repeatable.")] = None,
    nuggets: Annotated[list[str] | None, Option(metavar="PATH", description="Expected facts. Repeatable.")] = None,
    references: Annotated[list[str] | None, Option(metavar="PATH", description="Expected papers. Repeatable.")] = None,
    measure: Annotated[list[str] | None, Option(metavar="NAME", description="Only this measure. Repeatable.")] = None,
    answers: Annotated[str | None, Option(metavar="PATH", description="{id, response} rows to score.")] = None,
    context: Annotated[str | None, Option(metavar="full|selection|evidence", description="Paper context.")] = None,
    recipe: Annotated[str | None, Option(metavar="NAME|FILE", description=_RECIPE_HELP)] = None,
    out: _options.Out = _options.DEFAULT_OUT,
    model: _options.Models = None,
    set: _options.Overrides = None,
    limit: _options.Limit = None,
    budget: _options.Budget = None,
    ray: _options.Ray = None,
    as_json: _options.Json = False,
) -> None:
    """Score reports, a model's reports for --questions, or answers on papers. Compare two systems."""
    result = _options.call_with_progress(curation.evaluate, locals())
    _output.print_result(result, as_json, _print_answer_scores if "kinds" in result else _print_report_scores)


def _print_answer_scores(result: dict[str, Any]) -> None:
    rows = []
    for kind, measures in result["kinds"].items():
        cells = [_output.format_interval(statistic, ".2f") for statistic in measures.values()]
        rows.append([kind, measures["location"]["of"], *cells])
    _output.print_table(["kind", ">questions", *result["kinds"]["all"]], rows)
    print(f"\nSplit: {', '.join(result['splits'])}. Graded by {result['judges'][0]}. Brackets hold 95% intervals.")
    if result["unanswered"]:
        causes = "".join(f" {count:,} were {reason}." for reason, count in result["no_reply"].items())
        print(f"{result['unanswered']:,} questions had no response and scored 0.{causes}")
    for reason, count in result["ungraded"].items():
        print(f"{count:,} responses got no grade and were excluded: {reason}.")
    _output.print_spending(result)


def _print_report_scores(result: dict[str, Any]) -> None:
    systems = result["systems"]
    columns = [(PurePath(system["name"]).name, system["measures"]) for system in systems]
    columns += [("difference", result["difference"])] if "difference" in result else []
    rows = []
    for measure in systems[0]["measures"]:
        cells = [_output.format_interval(values[measure], _FORMATS.get(measure, ".3f")) for _, values in columns]
        counts = dict.fromkeys(f"{system['measures'][measure]['of']:,}" for system in systems)
        rows.append([measure.replace("_", " "), " / ".join(counts), *cells])
    _output.print_table(["measure", ">reports", *(name for name, _ in columns)], rows)
    grader = f"Graded by {result['judges'][0]}. " if result["judges"] else ""
    print(f"\n{grader}Brackets hold 95% intervals.")
    if (win := result.get("win_rate")) and win["of"]:
        print(f"Win rate of {columns[0][0]}: {_output.format_interval(win, '.0%')}, on {win['of']:,} judged questions.")
    for system in systems:
        if system["reports"] < system["read"]:
            print(f"{system['name']}: {system['reports']:,} of {system['read']:,} reports were compared.")
        if system["empty"]:
            causes = "".join(f" {reason}: {count:,}." for reason, count in system.get("no_reply", {}).items())
            print(f"{system['name']}: {system['empty']:,} empty or unreadable reports scored 0.{causes}")
        for reason, count in system["ungraded"].items():
            print(f"{system['name']}: {count:,} parts got no grade and were excluded: {reason}.")
    _output.print_spending(result)
