"""Removes from sampled rows all text that has not passed the recipe's personal-data checks."""

import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from curation.engine.cascade.settings import REJECTED_REASON
from curation.engine.ledger import READ
from curation.readers.types import SOURCES, VISUAL
from curation.steps.generic.nested_text import find_matches, mask_strings
from curation.steps.generic.privacy import Privacy
from curation.store.records import Rule

OUTCOME_COLUMNS = ["step", "reason", "rules", "duplicate_of"]
PERSONAL_REASON = "personal_info"
PLACEHOLDER = "▒"
"""Replaces each word of an unchecked duplicate that its checked original lacks."""
_MAX_PASSAGES = 2
_MAX_PIXELS = 800
_TOKEN = re.compile(r"\w+|[^\x00-\x7f]")


@dataclass(frozen=True)
class StepChecks:
    """What one step of a dataset checks for personal data."""

    name: str
    rules: Sequence[Rule]
    signals: Collection[str]
    columns: Sequence[str] = ()

    @property
    def personal_rule_bits(self) -> int:
        return sum(1 << bit for bit, rule in enumerate(self.rules) if rule.reason == PERSONAL_REASON)

    @property
    def is_check(self) -> bool:
        return bool(self.columns or self.personal_rule_bits)

    @property
    def is_repeatable(self) -> bool:
        """Whether this is the `Privacy` step, whose rules `redact_sample` applies to rows that did not reach it."""
        return not Privacy.writes.keys().isdisjoint(self.signals)


def redact_sample(rows: pl.DataFrame, steps: Sequence[StepChecks]) -> pl.DataFrame:
    """Return ids and masked text for `rows`, which have ids, `OUTCOME_COLUMNS` and text columns.

    A personal row and its duplicates are removed. A row that ended before a check has null text.
    """
    text_columns = rows.drop("row_id", "parent_id", *OUTCOME_COLUMNS).columns
    rows = rows.filter(pl.any_horizontal(False, *(pl.col(name).is_not_null() for name in text_columns)))
    rows = _remove_personal_rows(rows, steps)
    records = rows.select("row_id", "parent_id", *text_columns).to_dicts()
    has_passed = rows.with_columns(has_passed=_has_passed_checks(steps))["has_passed"]
    checked = {record["row_id"]: record for record, is_checked in zip(records, has_passed, strict=True) if is_checked}
    original_ids = dict(rows.select("row_id", "duplicate_of").rows())
    for record in records:
        original_id = record["row_id"]
        while original_id and original_id not in checked:
            original_id = original_ids[original_id]
        if original_id != record["row_id"]:
            original = checked.get(original_id, {})
            record |= {name: _keep_shared_words(record[name], original.get(name)) for name in text_columns}
    rows = pl.DataFrame(records, rows.drop(OUTCOME_COLUMNS).schema)
    return rows.with_columns(mask_strings(rows.select(map(_shrink_attachments, rows[text_columns]))))


def _remove_personal_rows(rows: pl.DataFrame, steps: Sequence[StepChecks]) -> pl.DataFrame:
    """Remove rows that a check rejected or failed on, or that have a rule match in a checked column."""
    checked_columns = {*Privacy.reads, *(name for step in steps for name in step.columns)}
    matches = find_matches(rows.select(name for name in rows.columns if name in checked_columns))
    is_personal = [pl.col("reason") == PERSONAL_REASON, pl.row_index().is_in(matches["row_index"].implode())]
    for step in (step for step in steps if step.is_check):
        is_personal.append((pl.col("step") == step.name) & (pl.col("rules") & step.personal_rule_bits).ne_missing(0))
    rows = rows.filter(~pl.any_horizontal(is_personal).fill_null(False))
    is_orphan = pl.col("duplicate_of").is_in(pl.col("row_id").implode()).not_().fill_null(False)
    while rows.select(is_orphan.any()).item():
        rows = rows.filter(~is_orphan)
    return rows


def _has_passed_checks(steps: Sequence[StepChecks]) -> pl.Expr:
    """For rows that are not personal: whether a row reached every check that cannot be repeated on the sample."""
    indices = [index for index, step in enumerate(steps) if step.is_check and not step.is_repeatable]
    earlier_steps = [READ, *(step.name for step in steps[: indices[-1]])] if indices else []
    is_skipped = pl.col("step").is_in([steps[index].name for index in indices]) & (pl.col("reason") == REJECTED_REASON)
    return ~(pl.col("step").is_in(earlier_steps) | is_skipped).fill_null(False)


def _keep_shared_words(text: Any, original: Any) -> str | None:
    if not (isinstance(text, str) and isinstance(original, str)):
        return None
    known_words = set(_TOKEN.findall(original.lower()))
    return _TOKEN.sub(lambda word: word[0] if word[0].lower() in known_words else PLACEHOLDER, text)


def _shrink_attachments(column: pl.Series) -> pl.Series:
    """Keep `_MAX_PASSAGES` of each source and a thumbnail of each figure."""
    if column.dtype == SOURCES:
        passages = pl.field("passages").list.head(_MAX_PASSAGES)
        return column.list.eval(pl.element().struct.with_fields(passages))
    if column.dtype == VISUAL:
        values = [value and value | {"image": value["image"] and _make_thumbnail(value["image"])} for value in column]
        return pl.Series(column.name, values, VISUAL)
    return column


def _make_thumbnail(image: bytes) -> bytes:
    from PIL import Image

    thumbnail, buffer = Image.open(io.BytesIO(image)), io.BytesIO()
    thumbnail.thumbnail((_MAX_PIXELS, _MAX_PIXELS))
    thumbnail.save(buffer, "WEBP", quality=70)
    return buffer.getvalue()
