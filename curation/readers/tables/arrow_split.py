"""Reads Arrow IPC files, in the stream format that `datasets` saves and in the file format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl

from curation.engine.reader import FRAME_BYTES, FRAME_ROWS
from curation.engine.shard import group_by_weight
from curation.errors import UsageError
from curation.readers.snapshot import Snapshot
from curation.readers.tables.table_split import ColumnPredicate, TableSplit
from curation.readers.values import Record

FILE_MAGIC = b"ARROW1\0\0"
"""The prefix of the file format."""


@dataclass(frozen=True)
class ArrowSplit(TableSplit):
    """A whole file."""

    snapshot: Snapshot

    def iter_frames(self, is_selected: ColumnPredicate) -> Iterator[pl.DataFrame]:
        import pyarrow as pa

        with _open_batches(self.snapshot) as (_, batches):
            selected = (batch.select(list(filter(is_selected, self.columns))) for batch in batches)
            for group in group_by_weight(
                selected, lambda rows: max(len(rows) / FRAME_ROWS, rows.nbytes / FRAME_BYTES), 1
            ):
                yield pl.DataFrame(pa.Table.from_batches(group))

    def iter_records(self) -> Iterator[list[Record]]:
        return (frame.to_dicts() for frame in self.iter_frames(lambda _: True))


def list_arrow_splits(snapshot: Snapshot) -> list[ArrowSplit]:
    with _open_batches(snapshot) as (columns, _):
        return [ArrowSplit(snapshot.file.url, snapshot.size, 0, snapshot.size, tuple(columns), snapshot)]


@contextmanager
def _open_batches(snapshot: Snapshot) -> Iterator[tuple[list[str], Iterator[Any]]]:
    """Yield the column names and the record batches."""
    import pyarrow as pa

    snapshot.check_unchanged()
    with snapshot.file.open() as stream:
        try:
            if stream.read(len(FILE_MAGIC)) == FILE_MAGIC:
                reader = pa.ipc.open_file(stream)
                yield reader.schema.names, map(reader.get_batch, range(reader.num_record_batches))
            else:
                stream.seek(0)
                reader = pa.ipc.open_stream(stream)
                yield reader.schema.names, reader
        except pa.ArrowException, OSError:
            raise UsageError(f"{snapshot.file} is truncated or damaged, or is not Arrow.") from None
