"""`input.keep` for the readers that parse one record at a time."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import polars as pl
from pydantic import Field

from curation.engine.ledger import RESERVED
from curation.errors import UsageError
from curation.readers.columns import format_column_names, has_column, pick_column
from curation.readers.tables.table_split import TableSplit
from curation.readers.values import Record, to_text

KeptNames = Annotated[tuple[str, ...], Field(exclude_if=lambda names: not names)]
"""Omitted from the manifest when empty, so that it is not part of such a recipe's version ids."""


def add_kept_columns(columns: Mapping[str, pl.DataType], names: Sequence[str]) -> pl.Schema:
    if reserved := set(names) & {*columns, *RESERVED, "user"}:
        raise UsageError(f"input.keep: the name {', '.join(sorted(reserved))} is reserved.")
    return pl.Schema({**columns, **dict.fromkeys(names, pl.String())})


def check_kept_columns(splits: Sequence[TableSplit], names: Sequence[str]) -> None:
    """One file may lack a column, but a name that no file has is a typo."""
    for name in names if splits else ():
        if not any(has_column(split.columns, [name]) for split in splits):
            available = format_column_names(splits[0].columns)
            raise UsageError(f"The recipe's input names the column `{name}`, which no file has. {available}")


def extract_kept_values(record: Record, names: Sequence[str], url: str) -> dict[str, str | None]:
    keys = {name: pick_column(tuple(record), [name], url) for name in names}
    return {name: to_text(record[key]) or None for name, key in keys.items() if key}
