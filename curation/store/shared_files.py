"""Encodes the Parquet files of versions and ledgers. Rows that an earlier file holds become a hard link to that file.

Each footer has a digest of the file's rows, which takes a tenth of the time of encoding them. S3 has no links.
"""

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

import polars as pl

from curation.store.checksums import DamagedFileError, compute_rows_digest, encode_checked_parquet, read_checked_bytes
from curation.store.paths import LocalPath, StoragePath

ROW_GROUP_BYTES = 16 << 20
_DIGEST_KEY = "curation-rows"
_ZSTD_LEVEL = 1
"""About as fast as Snappy to write and to read, and over a third smaller."""


@dataclass(frozen=True)
class EncodedRows:
    data: bytes | memoryview
    metadata: dict[str, str]
    source: LocalPath | None = None
    """An existing file that holds `data`."""

    def write(self, file: StoragePath) -> None:
        """A link survives a power loss only after `sync` of its directory."""
        if self.source and isinstance(file, LocalPath):
            with suppress(OSError):  # `gc` has deleted the source, or it has the maximum number of links.
                return self.source.link(file)
        file.write_with(lambda sink: sink.write(self.data))
        return None


@dataclass(frozen=True)
class SharedFiles:
    directories: tuple[StoragePath, ...] = ()
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Identifies the index across pickling, so that a worker builds it only once."""

    def encode(self, rows: pl.DataFrame, describe: Callable[[], dict[str, str]] = dict) -> EncodedRows:
        """`describe` returns further footer entries for a new file."""
        if source := _index_files(self).get(digest := compute_rows_digest(rows)):
            with suppress(OSError, DamagedFileError):
                metadata = pl.read_parquet_metadata(data := read_checked_bytes(source))
                if metadata.get(_DIGEST_KEY) == digest:  # `forget` may have replaced the file.
                    return EncodedRows(data, metadata, source)
        metadata = {_DIGEST_KEY: digest} | describe()
        group_size = min(1 << 17, 1 + ROW_GROUP_BYTES * rows.height // max(1, int(rows.estimated_size())))
        encoded = encode_checked_parquet(rows, metadata, compression_level=_ZSTD_LEVEL, row_group_size=group_size)
        return EncodedRows(encoded, metadata)


@lru_cache(maxsize=1)
def _index_files(shared: SharedFiles) -> dict[str | None, LocalPath]:
    index = {}
    for directory in shared.directories:
        for file in directory.list_files() if isinstance(directory, LocalPath) else ():
            with suppress(OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException), file.open() as stream:
                index[pl.read_parquet_metadata(stream).get(_DIGEST_KEY)] = file
    return index
