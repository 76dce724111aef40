"""Selects the categorical values that an audit may show, and stores those of the input's kept columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import polars as pl

from curation.engine.executors.executor import Task
from curation.engine.job import Job
from curation.engine.ledger import ORIGIN
from curation.engine.shuffle import PartitionedFrame
from curation.pii import find_personal
from curation.store.layout import Store
from curation.store.paths import StoragePath

MIN_ROWS = 20
MIN_USERS = 5
MAX_VALUES = 100
MAX_LABEL_CHARS = 80
"""A longer string is prose, which the personal-data rules alone cannot clear."""
OTHER = "(other)"
"""Replaces each value that may not be shown."""
ID_COLUMNS = ["row_id", "parent_id", "user_key", "text_key"]
_USER = pl.coalesce(
    pl.when(pl.col("user_key").is_not_null()).then(pl.col("user_key").hash()), "text_key", ORIGIN.hash()
)
"""Without a user id, each distinct text counts as a user."""
_MAX_EXACT_NUMBERS = 30
_RANGE_EDGES = [0, 0.1, 0.2, 0.5, *(factor * 10**power for power in range(9) for factor in (1, 2, 5))]


def get_categories_directory(store: Store, run: str) -> StoragePath:
    return store.runs / run / "categories"


def count_values(rows: pl.LazyFrame, column: pl.Expr) -> pl.LazyFrame:
    """Return each `value` of `column` as text, with its `row_count` and up to `MIN_USERS` distinct `users`."""
    values = rows.select(value=column.cast(pl.String), users=_USER)
    labels = values.filter(pl.col("value").str.len_chars() <= MAX_LABEL_CHARS)
    return labels.group_by("value").agg(pl.col("users").unique().head(MIN_USERS), row_count=pl.len())


def select_shared_values(counts: pl.DataFrame) -> list[str]:
    """Return the most frequent values that many rows and users share, and that pass the personal-data scan."""
    shared = _merge_counts(counts).sort("row_count", "value", descending=[True, False]).head(MAX_VALUES)["value"]
    return shared.filter(find_personal(shared).list.len() == 0).to_list()


def replace_unshared_values(column: pl.Expr, shared_values: Sequence[str]) -> pl.Expr:
    value = column.cast(pl.String)
    is_unshared = ~value.is_in(pl.Series(shared_values, dtype=pl.String).implode())
    return pl.when(is_unshared).then(pl.lit(OTHER)).otherwise(value).alias(column.meta.output_name())


def store_kept_columns(job: Job) -> None:
    """Write the shared values of the `input.keep` columns by `row_id`, through which `forget` erases them."""
    result = job.results[0]
    names = [name for name in getattr(job.pipeline.reader.settings, "keep", ()) if result.kept or result.rejected]
    choices = [_choose_labels(job.collect_final_rows(result, [*ID_COLUMNS, name]), name) for name in names]
    if labels := [label for label in choices if label is not None]:
        directory = get_categories_directory(job.runner.store, job.id)
        parts = enumerate(job.collect_final_rows(result, ["row_id", "reason", *names]).parts)
        tasks = [partial(_write_categories, labels, part, directory / f"{index:05}.parquet") for index, part in parts]
        job.runner.executor.run(tasks)


def _choose_labels(rows: PartitionedFrame, name: str) -> pl.Expr | None:
    """Return the column `name` with only its shared values or, if it has many distinct numbers, with their ranges."""
    column = pl.col(name)
    summaries = rows.collect(partial(_summarize_numbers, name))
    if (
        all(is_numeric for is_numeric, _ in summaries)
        and len({item for _, items in summaries for item in items}) > _MAX_EXACT_NUMBERS
    ):
        ranges = [f"{low:,} to <{high:,}" for low, high in pairwise(_RANGE_EDGES)]
        labels = pl.Series(["<0", *ranges, f"{_RANGE_EDGES[-1]:,} or more"])
        number = column.cast(pl.Float64, strict=False).fill_nan(None)
        index = pl.lit(pl.Series(_RANGE_EDGES, dtype=pl.Float64)).search_sorted(number, "right")
        column = pl.when(number.is_not_null()).then(pl.lit(labels).gather(index)).alias(name)
    counts = replace(rows, partitions=len(rows.parts)).map(partial(_count_partition, column)).by("value")
    values = select_shared_values(pl.concat(counts.collect(_merge_counts)))
    return replace_unshared_values(column, values) if values else None


def _summarize_numbers(name: str, rows: pl.DataFrame) -> tuple[bool, list[float]]:
    """Return whether every value of `name` is a number, and enough distinct ones to exceed `_MAX_EXACT_NUMBERS`."""
    numbers = rows[name].drop_nulls().unique().cast(pl.Float64, strict=False)
    return not numbers.has_nulls(), numbers.head(_MAX_EXACT_NUMBERS + 1).to_list()


def _count_partition(column: pl.Expr, rows: pl.DataFrame) -> pl.DataFrame:
    return count_values(rows.lazy(), column).collect()


def _merge_counts(counts: pl.DataFrame) -> pl.DataFrame:
    """Merge the `counts` of several partitions, and keep the values with `MIN_ROWS` rows and `MIN_USERS` users."""
    frequent = counts.filter(pl.col("row_count").sum().over("value") >= MIN_ROWS)
    merged = frequent.group_by("value").agg(pl.col("users").explode().unique(), pl.sum("row_count"))
    return merged.filter(pl.col("users").list.len() >= MIN_USERS)


def _write_categories(labels: list[pl.Expr], read_rows: Task[pl.DataFrame], file: StoragePath) -> None:
    file.write_with(
        read_rows().filter(pl.col("reason").ne_missing("forgotten")).select("row_id", *labels).write_parquet
    )
