"""The base class for the splits of table files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from curation.engine.reader import FileSplit
from curation.readers.values import Record, to_text

MALFORMED_COLUMN = "\0broken"
"""Not null in each row that stands for a skipped malformed record."""
ColumnPredicate = Callable[[str], bool]


@dataclass(frozen=True)
class TableSplit(FileSplit):
    start: int
    end: int
    """`start` and `end` are row indices in a Parquet file, and byte offsets in a text file."""
    columns: tuple[str, ...]
    """The file's schema or header, or the keys of its first records."""

    def iter_frames(self, is_selected: ColumnPredicate) -> Iterator[pl.DataFrame]:
        return (build_frame(records, self.columns, is_selected) for records in self.iter_records())

    def iter_records(self) -> Iterator[list[Record]]:
        raise NotImplementedError

    def describe_content(self) -> object:
        """Return a value whose `repr` changes whenever the records do, with a digest of the split's bytes."""
        return None


def build_frame(records: Sequence[Record], columns: Iterable[str], is_selected: ColumnPredicate) -> pl.DataFrame:
    """Return a text column for each selected key of `columns` and `records`."""
    all_keys = dict.fromkeys([*columns, *sorted(set().union(*records))])
    keys = [key for key in all_keys if key == MALFORMED_COLUMN or is_selected(key)]
    return pl.DataFrame(pl.Series(key, [to_text(record.get(key)) for record in records], pl.String) for key in keys)
