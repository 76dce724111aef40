"""Ranks the rows of a `PartitionedFrame` exactly, without moving them to one worker."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from curation.engine.executors.executor import Task
from curation.engine.shuffle import PartitionedFrame

_SAMPLES_PER_PARTITION = 32


def add_ranks(rows: PartitionedFrame, *tiebreakers: str) -> tuple[PartitionedFrame, dict[Any, int]]:
    """Rank `rows` within each `group` by `value`, then by `tiebreakers`. None of these columns may have nulls.

    Return `rows`, in their partitions, with the number of rows in the group that rank lower (`lower_count`) and that
    tie, itself included (`equal_count`); and each group's row count.

    Only each partition's distinct keys are shuffled, by ranges of `value`, so a frequent key overloads no worker.
    """
    keys, rows = ["group", "value", *tiebreakers], rows.save()
    interval = 1 + (rows.row_count or 0) // (_SAMPLES_PER_PARTITION * rows.partitions)
    sample = pl.concat(rows.collect(lambda part: part["value"].gather_every(interval))).sort()
    boundaries = sample.gather_every(1 + len(sample) // rows.partitions)[1:]
    counts = replace(rows, parts=[partial(_count_keys, part, keys, index) for index, part in enumerate(rows.parts)])
    ranges = counts.route(pl.lit(boundaries).search_sorted(pl.col("value")), rows.partitions)
    totals: dict[Any, int] = {}
    parts = []
    sizes = ranges.collect(lambda part: part.group_by("group").agg(pl.sum("count")).rows())
    for part, group_sizes in zip(ranges.parts, sizes, strict=True):
        parts.append(partial(_rank_keys, part, keys, dict(totals)))
        totals |= {group: totals.get(group, 0) + size for group, size in group_sizes}
    ranks = replace(ranges, parts=parts).route(pl.col("part_index"), len(rows.parts))
    return rows.zip(ranks, lambda part, ranked: part.join(ranked.drop("part_index"), on=keys)), totals


def _count_keys(part: Task[pl.DataFrame], keys: Sequence[str], index: int) -> pl.DataFrame:
    return part().group_by(keys).agg(count=pl.len().cast(pl.Int64)).with_columns(part_index=pl.lit(index, pl.UInt32))


def _rank_keys(part: Task[pl.DataFrame], keys: Sequence[str], offsets: dict[Any, int]) -> pl.DataFrame:
    """`offsets` has each group's row count in the lower ranges."""
    count, offset = pl.col("count"), pl.col("group").replace_strict(offsets, default=0, return_dtype=pl.Int64)
    counts = part().sort(keys).with_columns(lower_count=offset + count.cum_sum().over("group") - count)
    return counts.select("part_index", *keys, pl.min("lower_count").over(keys), equal_count=count.sum().over(keys))
