"""Scores one system's reports, or compares two systems'."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any

import polars as pl

from curation.citations import parse_report
from curation.engine.hashing import hash_columns
from curation.engine.step import Row
from curation.errors import UsageError
from curation.evaluation.differences import Difference, compare_overlapping
from curation.evaluation.generation import GENERATION_MEASURES
from curation.evaluation.grader import Grader
from curation.evaluation.intervals import compute_mean_interval
from curation.evaluation.scores import Scoring, score_report
from curation.evaluation.session import GradingSession
from curation.models.request import Ask
from curation.models.spec import Model
from curation.readers.reports import ReportReader, ReportSettings
from curation.readers.rubrics import normalize_question
from curation.steps.preference.calibration import collect_all_votes
from curation.steps.preference.ensemble import JudgeEnsemble
from curation.store.layout import Store
from curation.store.records import Manifest

MAX_REPORTS = 20_000
"""The limit for one system. Each report takes about 100 requests."""
_MARKER = re.compile(r"(\[\d+\])")


def _validate_reports(rows: list[Row], name: str) -> list[Row]:
    if len(rows) > MAX_REPORTS:
        raise UsageError(f"{name} has over {MAX_REPORTS:,} reports. Score a sample, with --limit.")
    if not (with_query := [row for row in rows if row["query"]]):
        raise UsageError(f"{name} has no report with a question.")
    return with_query


def read_file_reports(path: str, limit: int | None) -> list[Row]:
    """An empty or unreadable report is kept, and scores 0."""
    reader = ReportReader(ReportSettings())
    rows = (row for split in reader.list_splits([path]) for group in reader.iter_row_groups(split) for row in group)
    return _validate_reports(list(islice(rows, limit or MAX_REPORTS + 1)), path)


def read_version_reports(store: Store, manifest: Manifest, limit: int | None, dataset: str | None = None) -> list[Row]:
    """Return the SFT targets or, if there are none, the chosen reports.

    Above `limit` rows, sample by a hash of the query, so that two versions' samples overlap as their contents do.
    """
    for shape, column in (("sft", "messages"), ("dpo", "chosen")):
        for name, contents in manifest.datasets.items():
            if contents.shape == shape and contents.rows and dataset in (name, None):
                report = pl.col(column).list.last().struct.field("content")
                rows = store.scan_dataset(manifest, name).select("query", "sources", source_id="id", report=report)
                if limit and limit < contents.rows:
                    sample = rows.select("source_id", rank=hash_columns("query")).bottom_k(
                        limit, by=["rank", "source_id"]
                    )
                    rows = rows.filter(pl.col("source_id").is_in(sample.collect()["source_id"].implode()))
                return _validate_reports(rows.head(MAX_REPORTS + 1).collect().to_dicts(), manifest.version)
    raise UsageError(f"Version {manifest.version} has no reports.")


def select_common_questions(systems: Sequence[Sequence[Row]]) -> list[list[Row]]:
    """Return each system's first report for every question that all systems answered, in the same order."""
    indexes = [{normalize_question(row["query"]): row for row in reversed(rows)} for rows in systems]
    questions = dict.fromkeys(normalize_question(row["query"]) for row in systems[0])
    shared = [question for question in questions if all(question in index for index in indexes)]
    return [[index[question] for question in shared] for index in indexes]


def select_judges(ensemble: JudgeEnsemble, scoring: Scoring, system_count: int) -> Sequence[Model]:
    """The first judge grades, and all of them vote on the win rate of two systems."""
    return ensemble.judges[: None if system_count == 2 else 1] if scoring.needs_judge else []


def score_systems(
    session: GradingSession,
    ensemble: JudgeEnsemble,
    systems: Sequence[Sequence[Row]],
    scoring: Scoring,
    is_paired: bool,
) -> dict[str, Any]:
    """Score one system, or compare the first with the second. With `is_paired`, their rows have the same questions."""
    judges = select_judges(ensemble, scoring, len(systems))
    results = [score_system(session, judges[0] if judges else None, rows, scoring) for rows in systems]
    result: dict[str, Any] = {"judges": [judge.name for judge in judges], "systems": results}
    if len(systems) == 2:
        scores = [system["scores"] for system in results]
        result["difference"] = {
            measure: _compare_pairs(scores, measure)
            if is_paired
            else compare_contents(systems, scores, measure).summarize() | {"of": sum(map(len, systems))}
            for measure in results[0]["measures"]
        }
        if judges:
            pairs = list(map(_build_pair, *(systems if is_paired else select_common_questions(systems)), strict=True))
            result["win_rate"] = compute_mean_interval(
                session.map_rows("compare", pairs, partial(_judge_pair, ensemble))
            )
    return result | session.get_spending()


def score_system(session: GradingSession, judge: Model | None, rows: Sequence[Row], scoring: Scoring) -> dict[str, Any]:
    ungraded: Counter[str] = Counter()
    recorded = [measure for measure in GENERATION_MEASURES if measure in rows[0]]

    async def score_row(row: Row, ask: Ask) -> Row:
        scores = await score_report(Grader(judge, ask, ungraded) if judge else None, row, scoring)
        return {"id": row["source_id"]} | scores | {measure: row[measure] for measure in recorded}

    scores = session.map_rows("evaluate", rows, score_row)
    return {
        "reports": len(rows),
        "empty": sum(not row["report"] for row in rows),
        "ungraded": dict(ungraded),
        "measures": {
            name: compute_mean_interval(row[name] for row in scores) for name in (*scoring.measures, *recorded)
        },
        "scores": scores,
    }


def compare_contents(systems: Sequence[Sequence[Row]], scores: Sequence[Sequence[Row]], measure: str) -> Difference:
    """Compare the means of all reports of two systems, which may share any of their questions."""
    schema = {"key": pl.String, "value": pl.Float64}
    samples = [
        pl.DataFrame(
            [[normalize_question(row["query"]) for row in rows], [row[measure] for row in values]],
            schema,
            orient="col",
            strict=False,
        )
        for rows, values in zip(systems, scores, strict=True)
    ]
    return compare_overlapping(*samples)


def _compare_pairs(scores: Sequence[Sequence[Row]], measure: str) -> dict[str, Any]:
    values = [(first[measure], second[measure]) for first, second in zip(*scores, strict=True)]
    return compute_mean_interval(pair[0] - pair[1] for pair in values if None not in pair)


def _build_pair(*rows: Row) -> Row:
    """Return both reports in one citation format, citing one source list whose order reveals neither system."""
    reports = []
    sources: dict[str, Row] = {}
    for row in rows:
        parsed = parse_report(row["report"] or "", [source["id"] for source in row["sources"] or []])
        cited = {f"[{number}]": row["sources"][number - 1] for number in parsed.cited}
        keys = {marker: repr((source["title"], source["passages"])) for marker, source in cited.items()}
        sources |= {keys[marker]: source | {"id": None} for marker, source in cited.items()}
        reports.append((_MARKER.split(parsed.text), keys))
    markers = {key: f"[{number}]" for number, key in enumerate(sorted(sources), 1)}
    report, rival = ("".join(markers.get(keys.get(part, ""), part) for part in parts) for parts, keys in reports)
    return {"query": rows[0]["query"], "report": report, "rival_report": rival, "sources": [*map(sources.get, markers)]}


async def _judge_pair(ensemble: JudgeEnsemble, pair: Row, ask: Ask) -> float | None:
    """Return the first report's share of the votes. A tie, or a verdict that flips with the order, counts half."""
    first, second = (pair[column].split() for column in ("report", "rival_report"))
    if first == second or not (first and second):
        return 0.5 if first == second else float(bool(first))
    votes = [vote for vote in await collect_all_votes(ensemble, pair, ask) if not vote.unreadable]
    return fmean({1: 1, 2: 0, None: 0.5}[vote.vote] for vote in votes) if votes else None
