"""A cascade's decisions, in the signal cache: one file for each set of rows, with a row for each of them.

A file is first written with only the rows that had answers when the cascade started, and no `decision`. A resumed run
starts from the same answers, so it repeats the same requests, and its samples stay independent of its training.
"""

from dataclasses import dataclass

import polars as pl
import xxhash

from curation.store.checksums import read_cache_file, write_checked_parquet
from curation.store.paths import StoragePath

_SCHEMA = pl.Schema({"_key": pl.UInt64, "decision": pl.Int8, "fallback": pl.String})


def hash_keys(keys: pl.Series, seed: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(keys.to_numpy().tobytes(), seed)


@dataclass(frozen=True)
class DecisionStore:
    """`directory` is specific to the step, its models and all its settings."""

    directory: StoragePath

    def read(self, keys: pl.DataFrame) -> pl.DataFrame | None:
        rows = read_cache_file(self.get_file(keys))
        return rows if rows.width else None

    def write(self, keys: pl.DataFrame, rows: pl.DataFrame) -> None:
        write_checked_parquet(self.get_file(keys), rows)

    def read_largest(self) -> pl.DataFrame:
        """Return the decisions for the largest set of rows, which for a growing log is the latest. It may be empty."""
        files = self.directory.list_files()
        for file in sorted(files, key=files.__getitem__, reverse=True):
            if "decision" in (rows := read_cache_file(file)).columns:
                return rows
        return _SCHEMA.to_frame()

    def get_file(self, keys: pl.DataFrame) -> StoragePath:
        return self.directory / f"{hash_keys(keys['_key']):016x}.parquet"
