"""Hashes that are stable across machines and releases, unlike Polars' `hash`."""

import binascii
import hashlib
import json
from typing import Any

import numpy as np
import polars as pl
import polars_hash as plh


def compute_digest(value: Any) -> str:
    """Return a 16-digit hex digest of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def hash_columns(*columns: str | pl.Expr) -> pl.Expr:
    """Return a UInt64 hash for each row of `columns`, which may have any type."""
    return plh.hash_rows(*columns).nchash.xxh3_64()


def format_hex_ids(hashes: pl.Series) -> pl.Series:
    """Format UInt64 values as 16 hex digits each. Nulls stay null."""
    import pyarrow as pa

    digits = binascii.hexlify(hashes.fill_null(0).to_numpy().astype(">u8").data)
    offsets = np.arange(0, len(digits) + 1, 16, dtype=np.int64)
    ids = pl.Series(hashes.name, pa.LargeStringArray.from_buffers(len(hashes), *map(pa.py_buffer, (offsets, digits))))
    return ids.set(hashes.is_null(), None) if hashes.has_nulls() else ids


def parse_hex_ids(ids: pl.Expr) -> pl.Expr:
    """Invert `format_hex_ids`, which halves the size."""
    return ids.str.to_integer(base=16, dtype=pl.UInt64)


def hash_user_ids(users: pl.Expr, secret: str) -> pl.Expr:
    """Return the keyed hashes that the store keeps instead of user ids."""
    return (pl.lit(secret) + users).chash.blake3().str.head(16)  # type: ignore[attr-defined]


def hash_texts(texts: pl.Expr, secret: str) -> pl.Expr:
    """Return the keyed hashes of row texts, by which `why` finds a row without rereading the input."""
    return texts.nchash.xxh3_64(seed=int(compute_digest(secret), 16))  # type: ignore[attr-defined]


def find_indices(keys: pl.Series, candidates: pl.Series) -> pl.Series:
    """Return each integer key's first index in `candidates`, or null. This takes half the time of a join."""
    import pyarrow.compute as pc

    return pl.Series(pc.index_in(keys.to_arrow(), candidates.to_arrow())).cast(pl.UInt32)


def find_repeats(keys: pl.Series) -> pl.Series:
    """Return whether each integer key occurs more than once."""
    return keys.is_in(pl.Series(find_frequent_keys(keys.to_numpy(), 1)[0]).implode())


def find_frequent_keys(keys: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted keys that occur over `limit` times, and their counts. Sorting is much faster than grouping."""
    sorted_keys = np.sort(keys)
    values, counts = np.unique(sorted_keys[limit:][sorted_keys[limit:] == sorted_keys[:-limit]], return_counts=True)
    return values, counts + limit
