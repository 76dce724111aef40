"""Chooses which rows to keep when the pairs of duplicates are too many for one process."""

import polars as pl

from curation.engine.shuffle import PartitionedFrame
from curation.similarity.resolution import resolve_matches

MAX_GATHERED_PAIRS = 250_000


def resolve_partitioned_matches(pairs: PartitionedFrame) -> PartitionedFrame:
    """Keep the rows that `resolve_matches` would, and return one pair for each other row.

    `order` and `earlier_order` identify a pair's rows. A row that is no pair's later row is kept, so each round drops
    the rows that match one, and removes their pairs.
    """
    pairs, rounds = pairs.by("order"), []
    while (pairs.row_count or 0) > MAX_GATHERED_PAIRS:
        chosen = pairs.by("earlier_order").zip(pairs, _exclude_earlier_rows).by("order").map(_choose_closest).save()
        remaining = pairs.zip(chosen, lambda part, dropped: part.join(dropped, on="order", how="anti"))
        pairs = remaining.by("earlier_order").zip(chosen, _exclude_earlier_rows).by("order")
        rounds.append(chosen)
    result = pairs.gather().map(resolve_matches)
    for chosen in rounds:
        result = result.concat(chosen)
    return result


def _exclude_earlier_rows(pairs: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Remove the pairs whose earlier row is a later row in `others`."""
    return pairs.join(others.select("order"), left_on="earlier_order", right_on="order", how="anti")


def _choose_closest(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs.sort(-pl.col("similarity"), "earlier").unique("order", keep="first")
