"""Scores one report on the selected measures."""

import asyncio
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from curation.citations import ParsedReport, parse_report
from curation.engine.step import Row
from curation.evaluation.claims import Claim, find_claims, score_claim
from curation.evaluation.content import is_relevant, score_rubric_coverage, split_paragraphs
from curation.evaluation.coverage import score_nugget_coverage, score_reference_coverage
from curation.evaluation.grader import Grader
from curation.readers.deepscholar import Reference, get_question_key
from curation.readers.rubrics import Criterion, normalize_question
from curation.steps.reports.overstatement import judge_claim

_OVERALL_PARTS = ("rubric_coverage", "answer_precision", "citation_precision", "citation_recall")
DEFAULT_MEASURES = (*_OVERALL_PARTS, "overall", "overstatement")
_UNJUDGED_MEASURES = ("reference_coverage", "citation_density")
MEASURES = (*DEFAULT_MEASURES, "nugget_coverage", *_UNJUDGED_MEASURES)
Scores = dict[str, float | None]


@dataclass(frozen=True)
class Scoring:
    """The measures to compute, and the expected content of each question's report."""

    measures: Sequence[str]
    rubrics: Mapping[str, Sequence[Criterion]] = field(default_factory=dict)
    nuggets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    references: Mapping[str, Sequence[Reference]] = field(default_factory=dict)

    @property
    def needs_judge(self) -> bool:
        return any(measure not in _UNJUDGED_MEASURES for measure in self.measures)

    def get_expected(self, query: str) -> dict[str, Sequence]:
        key = get_question_key(query)
        return {
            "rubrics": self.rubrics.get(normalize_question(query), []),
            "nuggets": self.nuggets.get(key, []),
            "references": self.references.get(key, []),
        }


async def score_report(grader: Grader | None, row: Row, scoring: Scoring) -> Scores:
    """An empty report scores 0. A measure is None without its expected content, or if all its requests failed."""
    sources = row["sources"] or []
    report = parse_report(row["report"] or "", [source["id"] for source in sources], tables=True, keep_unknown=True)
    scores = await _grade_report(grader, row, report, scoring) if grader else {}
    scores["citation_density"] = report.density or 0
    if references := scoring.get_expected(row["query"])["references"]:
        cited_sources = [sources[number - 1] for number in report.cited]
        scores["reference_coverage"] = score_reference_coverage(cited_sources, references)
    return {measure: scores.get(measure) for measure in scoring.measures}


async def _grade_report(grader: Grader, row: Row, report: ParsedReport, scoring: Scoring) -> Scores:
    """Send only the requests that `scoring.measures` depend on."""
    query, expected = row["query"], scoring.get_expected(row["query"])
    rubric, nuggets = expected["rubrics"], expected["nuggets"]
    claims, blocks = list(find_claims(report, row["sources"] or [])), split_paragraphs(report.text)
    required = {*scoring.measures, *(_OVERALL_PARTS if "overall" in scoring.measures else ())}

    async def gather_grades[T](parts: Iterable[Awaitable[T]], *measures: str) -> list[T]:
        """`parts` is lazy, so it creates no request unless one of `measures` is required."""
        grades = await asyncio.gather(*map(grader.try_grade, parts)) if required.intersection(measures) else []
        return [grade for grade in grades if grade is not None]

    async def is_overstated(claim: Claim) -> bool:
        evidence = [source for source in claim.sources if source["passages"]]
        return (await judge_claim(grader.ask, grader.model, claim.text, evidence)).kind is not None

    cited, texts = [claim for claim in claims if claim.citations], [report.text] if blocks else []
    with_passages = (claim for claim in cited if any(source["passages"] for source in claim.sources))
    coverage, nugget_coverage, relevant, claim_scores, overstated = await asyncio.gather(
        gather_grades(
            (score_rubric_coverage(grader, query, text, rubric) for text in texts if rubric), "rubric_coverage"
        ),
        gather_grades((score_nugget_coverage(grader, text, nuggets) for text in texts if nuggets), "nugget_coverage"),
        gather_grades((is_relevant(grader, query, block) for block in blocks), "answer_precision"),
        gather_grades((score_claim(grader, claim) for claim in claims), "citation_precision", "citation_recall"),
        gather_grades(map(is_overstated, with_passages), "overstatement"),
    )
    scores = {
        **({"rubric_coverage": _compute_mean(coverage) if blocks else 0} if rubric else {}),
        "answer_precision": _compute_mean(relevant) if blocks else 0,
        "citation_precision": _compute_mean(score.precision for score in claim_scores) if cited else 0,
        "citation_recall": _compute_mean(score.recall for score in claim_scores) if claims else 0,
    }
    return scores | {
        "overall": None if None in scores.values() else _compute_mean(scores.values()),
        "overstatement": _compute_mean(overstated),
        "nugget_coverage": 0 if nuggets and not blocks else _compute_mean(nugget_coverage),
    }


def _compute_mean(values: Iterable[float | None]) -> float | None:
    return fmean(numbers) if (numbers := [value for value in values if value is not None]) else None
