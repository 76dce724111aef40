"""The signal cache: one Parquet file for each step fingerprint and frame name, with a row for each measured row."""

from collections.abc import Callable, Mapping

import polars as pl

from curation.engine.hashing import find_indices, hash_columns, parse_hex_ids
from curation.engine.ledger import ORIGIN_NUMBER
from curation.engine.pipeline import BoundStep
from curation.engine.step_invocation import PROVISIONAL
from curation.store.checksums import read_cache_file, write_checked_parquet
from curation.store.paths import StoragePath

_KEYS = ["_key", "_origin", "_user"]
"""`_key` is a hash of the row's id and all that the step reads, or null if the id in `_origin` covers those values.
`forget` finds a row by `_origin` and `_user`."""


def load_or_measure(
    bound: BoundStep,
    rows: pl.DataFrame,
    files: Mapping[StoragePath, range],
    measure: Callable[[pl.DataFrame, float | None], pl.DataFrame],
    stores_signals: bool,
    max_failures: float,
) -> tuple[pl.DataFrame, bool]:
    """Return the signals of `rows`, and whether any was a cache miss. `files` has each cache file's row range."""
    stored = {file: read_cache_file(file) for file in files}
    cached = pl.concat(stored.values(), how="diagonal", rechunk=True)
    keys = rows.select(_key=_build_key(bound), _origin=ORIGIN_NUMBER)
    indices = pl.repeat(None, rows.height, dtype=pl.UInt32, eager=True)
    if cached.height:
        row_keys, cached_keys = map(_get_lookup_keys, (keys, cached))
        if cached_keys.equals(row_keys):
            return cached.drop(_KEYS), False
        indices = find_indices(row_keys, cached_keys)
        # Candidates' filters, and stores from release 0.3 or earlier, have a `_key` for every row.
        if bound.identifying_columns and indices.has_nulls() and cached["_key"].count():
            indices = indices.fill_null(find_indices(rows.select(_hash_inputs(bound)).to_series(), cached_keys))
    missing = indices.is_null().arg_true()
    if missing.is_empty():
        return cached.drop(_KEYS)[indices], False
    if cached.height:
        keys, rows = keys[missing], rows[missing]
    keys = keys.hstack(rows.select(_user=parse_hex_ids(pl.col("user_key"))))
    # Cached signals prove that the step works, and the missing rows may be exactly those that failed before.
    measured = keys.hstack(measure(rows, None if cached.height else max_failures))
    for file, row_range in files.items() if stores_signals else ():
        start, end = missing.to_numpy().searchsorted([row_range.start, row_range.stop]).tolist()
        if end > start and (new := measured[start:end].filter(~pl.col(PROVISIONAL)).drop(PROVISIONAL)).height:
            write_checked_parquet(file, pl.concat([stored[file], new]) if stored[file].height else new, durable=False)
    measured = measured.drop(PROVISIONAL)
    if cached.height:
        combined = pl.concat([cached, measured], rechunk=True)
        measured = combined[indices.scatter(missing, range(cached.height, combined.height))]
    return measured.drop(_KEYS), True


def _get_lookup_keys(rows: pl.DataFrame) -> pl.Series:
    return rows["_key"].fill_null(rows["_origin"]) if rows["_key"].count() else rows["_origin"]


def _hash_inputs(bound: BoundStep) -> pl.Expr:
    return hash_columns("row_id", *bound.step.reads)


def _build_key(bound: BoundStep) -> pl.Expr:
    if not bound.identifying_columns:
        return _hash_inputs(bound)
    if bound.reads_changed_input:
        return pl.when(hash_columns(*bound.identifying_columns) != pl.col(ORIGIN_NUMBER)).then(_hash_inputs(bound))
    return pl.lit(None, pl.UInt64)
