"""Validates a dataset's `where`, `columns` and `splits`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from curation.engine import ledger
from curation.engine.conditions import parse_condition
from curation.engine.recipe.loading import format_choices
from curation.engine.recipe.schema import SQL_KEY, DatasetSection
from curation.engine.recipe.step_validation import Columns, require_columns
from curation.engine.step import Context, DatasetSchema
from curation.engine.step_errors import wrap_step_errors
from curation.errors import UsageError

WHERE_STEP = "where"
"""The funnel's name for the step that applies a dataset's `where`."""
_INPUT_IDS = {"user", "source_id", "conversation_id"}
_EXPORT_COLUMNS = {"prompt", "completion", "messages", "conversations", "chosen", "rejected", "images", "split"}


@dataclass(frozen=True)
class DatasetFilter:
    """A dataset's `where`, divided by how the engine applies it."""

    values: dict[str, Any]
    """The column values that select rows as they are read or branched. Branching by `share` is not a drop."""
    sql: str
    """The rest, for the step `WHERE_STEP`. Empty if there is none."""
    portable: dict[str, Any]
    """The whole, without values that could be personal data."""


def resolve_where(section: DatasetSection, context: Context, location: str) -> DatasetFilter:
    values, terms, redacted = dict(section.where), [], {}
    if (sql := values.pop(SQL_KEY, None)) is not None:
        with wrap_step_errors(location, "start"):
            condition = parse_condition(str(sql), context.columns, context.categories)
        # An inherited value, such as `share: sft`, holds unless the SQL reads that column itself.
        values = {name: value for name, value in values.items() if name not in condition.expr.meta.root_names()}
        terms, redacted = [f"({sql}\n)"], {SQL_KEY: condition.redacted_text}
    require_columns(dict.fromkeys(values), context.columns, location)
    for name, value in values.items():
        if isinstance(value, str) != ((dtype := context.columns[name]) == pl.String):
            raise UsageError(f"{location}: the column '{name}' is {dtype}, not the type of {value!r}.")
    portable = {name: value for name, value in values.items() if not _is_personal(name, value)} | redacted
    for name in [name for name in values if section.source and name != "share"]:
        value = values.pop(name)
        literal = _quote_sql(value, "'") if isinstance(value, str) else value
        terms.append(f"COALESCE({_quote_sql(name, '"')} = {literal}, FALSE)")
    return DatasetFilter(values, " AND ".join(terms), portable)


def _quote_sql(text: str, quote: str) -> str:
    return quote + text.replace(quote, quote * 2) + quote


def _is_personal(name: str, value: Any) -> bool:
    if name in ("user", "share"):
        return name == "user"
    from curation.pii import find_personal

    return bool(find_personal(pl.Series([str(value)])).list.len().item())


def check_extra_columns(names: list[str], columns: Columns, schema: DatasetSchema, location: str) -> None:
    """Raise `UsageError` unless each of `names` is a column that can be added to a dataset of `schema`."""
    forbidden = {*ledger.RESERVED, *_EXPORT_COLUMNS, *schema.contract.keys() - schema.reads.keys()}
    for name in names:
        if name in _INPUT_IDS:
            raise UsageError(f"{location}: '{name}' could link a published row to its user, so it cannot be added.")
        if name in forbidden:
            raise UsageError(f"{location}: datasets and exports use the name '{name}' themselves.")
        if name not in columns:
            choices = format_choices(name, (column for column in columns if column not in forbidden | _INPUT_IDS))
            advice = "An input column must be in `input.keep`."
            raise UsageError(f"{location}: rows have no column '{name}'. Use {choices} {advice}")


def resolve_splits(sections: Mapping[str, DatasetSection]) -> dict[str, dict[str, float]]:
    """Return each dataset's splits. Datasets that can hold one query share them, except an unsplit source."""

    def list_lineage(name: str) -> list[str]:
        source = sections[name].source
        return [name, *(list_lineage(source) if source in list(sections)[: list(sections).index(name)] else [])]

    def list_shares(name: str) -> set[Any]:
        return {sections[item].where["share"] for item in list_lineage(name) if _is_routed(sections[item])}

    resolved: dict[str, dict[str, float]] = {}
    for name in sections:
        declaring = [
            other
            for other, section in sections.items()
            if section.splits
            and name not in list_lineage(other)[1:]
            and len(list_shares(name) | list_shares(other)) < 2
        ]
        if conflicts := [other for other in declaring if sections[other].splits != sections[declaring[0]].splits]:
            raise UsageError(
                f"datasets.{conflicts[0]}.splits differs from datasets.{declaring[0]}.splits, so a row held out in one "
                "could be trained on in the other. Give both the same shares."
            )
        resolved[name] = dict(sorted(sections[declaring[0]].splits.items())) if declaring else {}
    return resolved


def _is_routed(section: DatasetSection) -> bool:
    return "share" in section.where and "share" not in str(section.where.get(SQL_KEY, ""))
