"""Splits Parquet files by row range."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from curation.engine.reader import FRAME_BYTES, FRAME_ROWS
from curation.errors import UsageError
from curation.readers.snapshot import Snapshot
from curation.readers.tables.table_split import ColumnPredicate, TableSplit
from curation.readers.tables.text_file import MAX_RECORD_BYTES, RECORD_TOO_LONG, check_expansion
from curation.readers.values import Record
from curation.store.paths import LocalPath

_CORRUPT = "is truncated or damaged, or is not Parquet."


@dataclass(frozen=True)
class ParquetSplit(TableSplit):
    row_groups: range
    frame_rows: int
    snapshot: Snapshot
    byte_ranges: tuple[tuple[int, int], ...]
    """The bytes of the row groups, and of the footer."""

    def iter_frames(self, is_selected: ColumnPredicate) -> Iterator[pl.DataFrame]:
        file, columns = self.snapshot.file, list(filter(is_selected, self.columns))
        try:
            if isinstance(file, LocalPath):
                scan = pl.scan_parquet(self.url, glob=False, hive_partitioning=False)
                frame = scan.select(pl.selectors.by_name(columns)).slice(self.start, self.end - self.start).collect()
                self.snapshot.check_unchanged()
                yield frame
                return
            # Polars would fetch all of the file; Arrow fetches only these columns of these groups.
            import pyarrow.parquet as pq

            with self.snapshot.open() as stream:
                tables = pq.ParquetFile(stream).iter_batches(self.frame_rows, self.row_groups, columns)
                yield from map(pl.DataFrame, tables)
        except pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError, FileNotFoundError:
            self.snapshot.check_unchanged()
            raise UsageError(f"{file} {_CORRUPT}") from None

    def iter_records(self) -> Iterator[list[Record]]:
        return (frame.to_dicts() for frame in self.iter_frames(lambda _: True))

    def describe_content(self) -> object:
        return self.start, self.end, [self.snapshot.compute_digest(*byte_range) for byte_range in self.byte_ranges]


def list_parquet_splits(snapshot: Snapshot) -> list[ParquetSplit]:
    """Merge small row groups. Divide a large one only in a local file, since a remote one would be fetched twice."""
    import pyarrow.parquet as pq

    file, size = snapshot.file, snapshot.size
    with file.open() as stream:
        try:
            footer = pq.read_metadata(stream)
        except ValueError, OSError:
            raise UsageError(f"{file} {_CORRUPT}") from None
    columns = tuple(footer.schema.to_arrow_schema().names)
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    check_expansion(file.url, size, sum(group.total_byte_size for group in groups))
    row_bytes = max((group.total_byte_size // group.num_rows for group in groups if group.num_rows), default=0)
    if row_bytes > MAX_RECORD_BYTES:
        raise UsageError(f"{file}: {RECORD_TOO_LONG}.")
    frame_rows = min(FRAME_ROWS, FRAME_BYTES // (row_bytes + 1))

    splits, first_group, start, end = [], 0, 0, 0
    for number, group in enumerate(groups, 1):
        end += group.num_rows
        if end == start or (number < len(groups) and end - start + groups[number].num_rows <= frame_rows):
            continue
        indices = range(first_group, number)
        ranges = (_find_byte_range(groups[first_group:number]), (size - footer.serialized_size - 8, size))
        step = frame_rows if isinstance(file, LocalPath) else end - start
        for row in range(start, end, step):
            stop = min(row + step, end)
            length = size * (stop - row) // footer.num_rows
            splits.append(ParquetSplit(file.url, length, row, stop, columns, indices, frame_rows, snapshot, ranges))
        first_group, start = number, end
    return splits


def _find_byte_range(row_groups: list[Any]) -> tuple[int, int]:
    chunks = [group.column(index) for group in row_groups for index in range(group.num_columns)]
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    return min(starts), max(start + chunk.total_compressed_size for start, chunk in zip(starts, chunks, strict=True))
