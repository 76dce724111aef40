"""Parquet files that carry a CRC-32 of their own bytes. Without one, most damaged bytes decode as other values."""

import hashlib
import io
from collections.abc import Mapping
from typing import Any

import polars as pl
import polars_hash as plh
from zlib_ng.zlib_ng import crc32

from curation.store.paths import StoragePath

_PREFIX = b"curation-crc32:"
_PLACEHOLDER = b"00000000"


class DamagedFileError(Exception):
    """A file fails its checksum or cannot be parsed."""


def encode_checked_parquet(frame: pl.DataFrame, metadata: Mapping[str, str], **options: Any) -> memoryview:
    """Return `frame` as ordinary Parquet, with the checksum in the footer's key-value metadata."""
    metadata = {**metadata, "checksum": (_PREFIX + _PLACEHOLDER).decode()}
    frame.write_parquet(buffer := io.BytesIO(), statistics=False, metadata=metadata, **options)
    start = _find_checksum(buffer.getvalue())
    data = buffer.getbuffer()
    data[start : start + len(_PLACEHOLDER)] = _compute_checksum(data, start)
    return data


def write_checked_parquet(file: StoragePath, frame: pl.DataFrame, durable: bool = True) -> None:
    data = encode_checked_parquet(frame, {}, compression="lz4")
    file.write_with(lambda sink: sink.write(data), durable)


def read_checked_bytes(file: StoragePath) -> bytes:
    """Raise `DamagedFileError` unless `file` holds exactly what `encode_checked_parquet` returned."""
    start = _find_checksum(data := file.read())
    if data[start : start + len(_PLACEHOLDER)] != _compute_checksum(memoryview(data), start):
        raise DamagedFileError(f"{file} fails its checksum.")
    return data


def read_checked_parquet(file: StoragePath) -> pl.DataFrame:
    return pl.read_parquet(read_checked_bytes(file))


def read_cache_file(file: StoragePath) -> pl.DataFrame:
    """Return an empty frame if `file` is missing or damaged."""
    try:
        return read_checked_parquet(file)
    except FileNotFoundError, DamagedFileError:
        return pl.DataFrame()


def compute_rows_digest(rows: pl.DataFrame) -> str:
    """Return a cache key for `rows`."""
    names = [name for name, count in zip(rows.columns, rows.null_count().row(0), strict=True) if count < rows.height]
    digest = hashlib.sha256(repr((pl.__version__, rows.schema, rows.height, names)).encode())
    if names:
        digest.update(hash_rows(rows[names]).to_numpy().data)
    return digest.hexdigest()[:32]


def hash_rows(rows: pl.DataFrame) -> pl.Series:
    """Return Polars' own hash of each row, which is fast but may change between its releases."""
    # Polars hashes a nested Categorical by its codes, which differ between processes.
    coded = [name for name, dtype in rows.schema.items() if dtype.is_nested() and "Categorical" in repr(dtype)]
    return (rows.with_columns(plh.hash_rows(name).alias(name) for name in coded) if coded else rows).hash_rows()


def _find_checksum(data: bytes) -> int:
    return data.rfind(_PREFIX) + len(_PREFIX)


def _compute_checksum(data: memoryview, start: int) -> bytes:
    return b"%08x" % crc32(data[start + len(_PLACEHOLDER) :], crc32(data[:start]))
