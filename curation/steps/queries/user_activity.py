"""Per-user query rates and template use."""

import numpy as np
import polars as pl

from curation.engine.hashing import find_frequent_keys, find_indices

HUMAN_PER_MINUTE = 10
HUMAN_PER_HOUR = 120
RATE_QUERY_LIMIT = 10
"""Rates are computed only for users with more queries than this."""
TEMPLATE_USE_LIMIT = 20
"""A wording counts as a template only if it is used more often than this."""

_NO_USER = r"(?i)^(?:anon|anonymous(?:user)?|guest|unknown|none|null|nan|n/a|undefined|default|default_user_id|-|-1)$"
_SECOND = 1_000_000
_TEMPLATE_CHARS = 400
"""Templates are sought in this many leading characters."""

USER_HASH = pl.when(~pl.col("user").str.contains(_NO_USER)).then(pl.col("user").hash())
"""The hash of the user id; null for a missing or placeholder id."""
HAS_EXACT_TIME = pl.col("time").dt.epoch("us") % (300 * _SECOND) != 0
"""False for a multiple of five minutes: such a timestamp may be rounded, so it is excluded from rates."""


def compute_rates(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each `user`'s peak distinct queries per minute and per hour. A retry or a `conversation` counts once."""
    is_new = (pl.col("user") ^ pl.col("text")).is_first_distinct()
    queries = rows.filter(HAS_EXACT_TIME).sort("user", "time").filter(is_new)
    if "conversation" in rows.columns:
        conversation = pl.col("user") ^ pl.col("conversation")
        queries = queries.filter(conversation.is_null() | conversation.is_first_distinct())
    # All users share one time axis, an hour apart, so that a single sorted search serves them all.
    gap = pl.col("time").dt.epoch("us").diff().clip(upper_bound=3600 * _SECOND)
    clock = pl.when(pl.col("user") == pl.col("user").shift()).then(gap).otherwise(3600 * _SECOND).cum_sum()

    def count_within(seconds: int) -> pl.Expr:
        return pl.col("clock").search_sorted(pl.col("clock") + seconds * _SECOND) - pl.int_range(pl.len())

    peaks = {"user_per_minute": count_within(60), "user_per_hour": count_within(3600)}
    counts = queries.with_columns(clock=clock).select("user", **peaks)
    return counts.group_by("user").agg(pl.all().max().cast(pl.UInt32))


def count_templates(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `template_uses`: how many of the user's distinct queries share each row's template, or 1 without one.

    A word is fixed if the user uses it at least once per four queries. A query's fixed words form a template if there
    are at least three, they are at least half of the query, and a quarter of the user's queries have the same ones.
    """
    rows = rows.with_columns(key=pl.col("query").hash(seed=1) ^ pl.col("user"))
    queries = rows.filter(pl.col("key").is_first_distinct())
    words, lengths = _hash_words(queries["query"])
    is_long = lengths >= 3
    queries = queries.with_columns(length=lengths).filter(is_long)
    if queries.is_empty():
        return rows.select("order", template_uses=pl.lit(1, pl.UInt32))
    queries = queries.with_columns(min_uses=pl.len().over("user") / 4)
    words, lengths = words[is_long.repeat(lengths)], lengths[is_long]
    # Each key includes the user's hash, so one array of fixed words covers all users.
    keys = words ^ queries["user"].to_numpy().repeat(lengths)
    common, uses = find_frequent_keys(keys, TEMPLATE_USE_LIMIT)
    word_uses = pl.Series(uses).gather(find_indices(pl.Series(keys), pl.Series(common))).fill_null(0)
    fixed, starts = word_uses.to_numpy() >= queries["min_uses"].to_numpy().repeat(lengths), lengths.cumsum() - lengths
    matches = (
        queries.with_columns(fixed=np.add.reduceat(fixed, starts), template=np.add.reduceat(keys * fixed, starts))
        .filter(pl.col("fixed") >= 3, 2 * pl.col("fixed") >= pl.col("length"))
        .with_columns(template_uses=pl.len().over("template"))
        .filter(pl.col("template_uses") >= pl.col("min_uses"))
    )
    template_uses = matches["template_uses"].gather(find_indices(rows["key"], matches["key"]))
    return rows.select("order", template_uses.fill_null(1))


def _hash_words(queries: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the hashes of the space-separated words of all `queries`, and each query's word count."""
    parts = queries.fill_null("").str.head(_TEMPLATE_CHARS).str.split(" ")
    words, ends = parts.explode(), parts.list.len().cum_sum().to_numpy()
    [indices] = (words != "").to_numpy().nonzero()
    return words.hash().to_numpy()[indices], np.diff(indices.searchsorted(ends), prepend=0)
