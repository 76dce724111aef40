"""A bounded sample of a `PartitionedFrame` that does not depend on its partitioning."""

from functools import partial

import polars as pl

from curation.engine.hashing import hash_columns
from curation.engine.shuffle import PartitionedFrame


def draw_hash_sample(rows: PartitionedFrame, size: int) -> PartitionedFrame:
    """Return one partition with the `size` rows that have the lowest hash of `row_id`, sorted by that hash."""
    assert rows.row_count
    max_hash = min(2**64 - 1, int(2**64 * (size + 6 * size**0.5) / rows.row_count))  # Six standard deviations more.
    return rows.map(partial(_filter_by_hash, max_hash=max_hash)).gather().map(partial(_take_lowest, size=size))


def _filter_by_hash(rows: pl.DataFrame, max_hash: int) -> pl.DataFrame:
    return rows.filter(hash_columns("row_id") <= pl.lit(max_hash, pl.UInt64))


def _take_lowest(rows: pl.DataFrame, size: int) -> pl.DataFrame:
    return rows.sort(hash_columns("row_id")).head(size)
