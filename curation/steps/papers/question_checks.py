"""Rule-based checks of generated questions."""

import re

import polars as pl

from curation.steps.papers.duplicates import DUPLICATE_SCHEMA
from curation.steps.reports.evidence import extract_stems, split_words

_TEXT = r"passage|paragraph|excerpt|snippet|quote|claim"
_ANY = rf"{_TEXT}|text|section|segment|statement|sentence|caption|figure|table|image|chart|graph|plot"
_VERBS = r"is|are|was|has|does|(?:say|state|show|suggest|mention|describe|indicate)s?"
_ENDS = rf"(?=\s*[,.?:;]|\s*$| (?:above|below|provided|given|{_VERBS})\b)"
_PROMPT_REFERENCE = re.compile(
    rf"\b(?:this|the (?:above|given|provided|following|preceding)) (?:{_ANY})s?\b"
    rf"|\bthe (?:{_TEXT})\b(?! (?:of|that|number|from|through|to)\b)"
    rf"|\b(?:according to|based on|in|from|does) the (?:{_ANY}){_ENDS}"
    r"|\b(?:shown|mentioned|described|stated|given) (?:above|below|here)(?=\s*[,.?])",
    re.IGNORECASE,
)
_CLAIM_REFERENCE = re.compile(
    r"\b(?:the|this) (?:given |provided )?claim\b(?! (?:of|that)\b)"
    rf"|\bthe (?:given |provided )?observation(?:{_ENDS}| (?:also|note|report|confirm|support|reveal|provide)s?\b)",
    re.IGNORECASE,
)


def refers_to_prompt(question: str, solution: list[str]) -> bool:
    """Whether `question` or a part of `solution` refers to prompt content that only the teacher received."""
    return bool(_PROMPT_REFERENCE.search(question) or any(map(_CLAIM_REFERENCE.search, solution)))


def compute_answer_overlap(question: str, answer: str) -> float:
    """Return the fraction of the answer's stems in `question`, or of its numbers if that is lower.

    Claims are true, so a question whose answer is only "yes" reveals its answer and scores 1.
    """
    answer_stems = (extract_stems(answer) or frozenset(split_words(answer))) - {"yes", "true"}
    numbers = {stem for stem in answer_stems if stem[0].isdigit()}
    overlaps = [len(part & extract_stems(question)) / len(part) for part in (answer_stems, numbers) if part]
    return min(overlaps, default=1.0 if split_words(answer) else 0)


def find_duplicate_questions(rows: pl.DataFrame, min_similarity: float) -> pl.DataFrame:
    """Return the questions that duplicate an earlier one on the same paper and have the same numbers."""
    duplicates = []
    for _, paper in rows.sort("order").group_by("parent_id"):
        kept: list[tuple[str, frozenset[str]]] = []
        for order, row_id, question in paper.select("order", "row_id", "question").iter_rows():
            stems = extract_stems(question)
            similarities = (
                (len(stems & other) / max(len(stems | other), 1), earlier)
                for earlier, other in kept
                if not any(word[0].isdigit() for word in stems ^ other)
            )
            similarity, earlier = max(similarities, default=(0, ""))
            if similarity >= min_similarity:
                duplicates.append((order, earlier, similarity))
            else:
                kept.append((row_id, stems))
    return pl.DataFrame(duplicates, schema={"order": pl.UInt64, **DUPLICATE_SCHEMA}, orient="row")
