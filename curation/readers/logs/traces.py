"""Trace exports have a row for each step. Only one step of a trace holds the user's query."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from curation.readers.logs.queries import assign_reason
from curation.readers.tables.table_split import ColumnPredicate, TableSplit
from curation.readers.values import Record


@dataclass(frozen=True)
class TraceFileSplit(TableSplit):
    """All splits of one file. One worker reads them, since a trace's steps may be anywhere in the file."""

    splits: tuple[TableSplit, ...]

    def iter_frames(self, is_selected: ColumnPredicate) -> Iterator[pl.DataFrame]:
        return (frame for split in self.splits for frame in split.iter_frames(is_selected))

    def iter_records(self) -> Iterator[list[Record]]:
        return (records for split in self.splits for records in split.iter_records())

    def describe_content(self) -> object:
        return [split.describe_content() for split in self.splits]


def select_query_steps(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Return each `_trace` with its `_user`, and the `_query_row` of its root step or else its earliest with text.

    `frames` have the columns `_trace`, `_is_child` and `_row`. `_query_row` is -1 if the root is in another file.
    """
    has_no_text = pl.col("reason").is_not_null() | (pl.col("query") == "")
    steps = pl.concat(
        frame.select("_trace", "_is_child", "_row", "time", "user", has_no_text=has_no_text) for frame in frames
    )
    has_root_queries = (~steps["_is_child"] & ~steps["has_no_text"]).any()
    first_row = pl.col("_row").sort_by("has_no_text", "_is_child", "time", "_row", nulls_last=True).first()
    query_row = pl.when(pl.col("_is_child").all() & has_root_queries).then(-1).otherwise(first_row)
    return steps.drop_nulls("_trace").group_by("_trace").agg(_query_row=query_row, _user=pl.col("user").max())


def drop_inner_steps(rows: pl.DataFrame, query_steps: pl.DataFrame) -> pl.DataFrame:
    """Give the reason `inner_step` to the `rows` that `select_query_steps` did not select."""
    return rows.join(query_steps, "_trace", "left", maintain_order="left").with_columns(
        assign_reason(pl.col("_row") != pl.col("_query_row"), "inner_step"), user=pl.coalesce("user", "_user")
    )
