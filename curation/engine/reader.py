"""The `Reader` base class. A reader converts input files to typed frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from curation.settings import Settings

FRAME_ROWS = 65_536
FRAME_BYTES = 64 << 20
SPLIT_INDEX = "\0split_index"
"""The UInt32 column that `Reader.read_bundle` adds: an index into its `splits`."""


@dataclass(frozen=True)
class FileSplit:
    """The part of an input file that one task reads. A reader subclasses it to add offsets and format details."""

    url: str
    size: int
    """The number of bytes that it covers."""


class Reader[S: Settings]:
    """Subclass it as `Reader[YourSettings]`; the settings are the recipe's `input` section."""

    columns = pl.Schema()
    """Omitted columns are filled with nulls. `source_id` is the input's id; `forget` matches `user`, if present."""
    identifying_columns: tuple[str, ...] = ()
    """The columns that `row_id` is a hash of. Ids are published, so these never include the user."""
    text_column: str | None = None
    """The column that `text_key` is a hash of, so that `why` can look a row up by its exact text."""

    def __init__(self, settings: S) -> None:
        self.settings = settings

    def list_splits(self, paths: Sequence[str]) -> list[FileSplit]:
        """Find and validate the files, or raise `UsageError`. Called in the driver, before any work."""
        raise NotImplementedError

    def read(self, split: FileSplit) -> Iterator[pl.DataFrame]:
        """Deterministically yield frames of at most `FRAME_ROWS` rows and about `FRAME_BYTES`.

        A rejected row has the optional columns `status` (`dropped` or `failed`) and `reason`.
        """
        raise NotImplementedError

    def compute_cache_key(self, splits: Sequence[FileSplit]) -> bytes | None:
        """Return a SHA-256 of all that the frames of `splits` depend on, or None if they are not worth caching."""
        return None

    def read_bundle(self, splits: Sequence[FileSplit]) -> Iterator[pl.DataFrame]:
        """Yield the rows of many small `splits` in order, with `SPLIT_INDEX`. Override it to parse them at once."""
        for index, split in enumerate(splits):
            for frame in self.read(split):
                yield frame.with_columns(pl.repeat(index, frame.height, dtype=pl.UInt32, eager=True).alias(SPLIT_INDEX))
