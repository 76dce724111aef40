"""DeepScholarBench's nugget and reference coverage: the expected facts that a report states, and papers it cites."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import batched
from statistics import fmean

from curation.evaluation.grader import Grader
from curation.models.request_helpers import gather_in_order
from curation.readers.deepscholar import Reference, normalize_paper_id
from curation.readers.sources import Source
from curation.steps.preference.judge_prompt import wrap_in_tag
from curation.steps.reports.report_prompt import escape_tags

NUGGETS_PER_REQUEST = 10
MIN_TITLE_SIMILARITY = 0.8
_STOPWORDS = {"the", "and", "but", "for", "with"}


async def score_nugget_coverage(grader: Grader, report: str, nuggets: Sequence[str]) -> float:
    """Return the share of `nuggets` that `report` states in full."""

    async def count_stated(batch: Sequence[str]) -> int:
        facts = {f"fact_{number}": text for number, text in enumerate(batch, 1)}
        lines = [escape_tags(f"{name}: {text}") for name, text in facts.items()]
        text = "\n\n".join([wrap_in_tag("report", report), *lines])
        grades = await grader.grade_all("nuggets", text, dict.fromkeys(facts, ("yes", "partly", "no")))
        return sum(grades[name] == "yes" for name in facts)

    batches = batched(nuggets, NUGGETS_PER_REQUEST, strict=False)
    return sum(await gather_in_order(map(count_stated, batches))) / len(nuggets)


def score_reference_coverage(cited_sources: Sequence[Source], references: Sequence[Reference]) -> float:
    """Return the share of `references` that have the id, or nearly the title, of one of `cited_sources`."""
    ids = {normalize_paper_id(source[key]) for source in cited_sources for key in ("id", "title")} - {""}
    titles = {_normalize_title(source["title"] or "") for source in cited_sources} - {""}

    def is_cited(reference: Reference) -> bool:
        expected = _normalize_title(reference.title)
        similarities = (SequenceMatcher(None, expected, title).ratio() for title in titles)
        return reference.id in ids or any(similarity > MIN_TITLE_SIMILARITY for similarity in similarities)

    return fmean(map(is_cited, references))


def _normalize_title(title: str) -> str:
    words = re.sub(r"[^\w\s]", "", title.lower()).split()
    return " ".join(word for word in words if len(word) > 2 and word not in _STOPWORDS)
