"""Lists the splits of Parquet, Arrow, JSON, CSV, TSV, .xlsx and text files, and reads them as frames or records."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import polars as pl

from curation.engine.reader import FRAME_BYTES, FRAME_ROWS
from curation.errors import UsageError
from curation.readers.columns import normalize_name
from curation.readers.files import COMPRESSION_SUFFIXES, find_table_files
from curation.readers.snapshot import InputChangedError, take_snapshot
from curation.readers.tables.arrow_split import list_arrow_splits
from curation.readers.tables.parquet_split import list_parquet_splits
from curation.readers.tables.table_split import TableSplit
from curation.readers.tables.text_file import TextFile, detect_compression
from curation.readers.tables.text_split import list_text_splits
from curation.readers.tables.workbook import split_workbook
from curation.readers.values import Record
from curation.store.paths import LocalPath, StoragePath

_TEXT_EXTENSIONS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
TABLE_EXTENSIONS = (".parquet", *_TEXT_EXTENSIONS, ".xlsx")
EXTENSIONS = (".parquet", *(text + codec for codec in ("", *COMPRESSION_SUFFIXES) for text in _TEXT_EXTENSIONS))
"""The table extensions of a corpus. A workbook there usually holds a paper's data, not passages."""


def list_table_splits(
    paths: Sequence[str],
    names: Collection[str] = (),
    skip_broken: bool = False,
    encoding: str | None = None,
    line_column: str | None = None,
) -> list[TableSplit]:
    """Find, check and split the files under `paths`.

    `names` are the expected columns, by which a header row is found. With `line_column`, each line of a .txt file is
    a row of that column.
    """

    def split_file(file: StoragePath, size: int) -> Sequence[TableSplit]:
        try:
            snapshot, prefix = take_snapshot(file, size)
            if prefix.startswith(b"PAR1") or file.name.lower().endswith(".parquet"):
                return list_parquet_splits(snapshot)
            if file.name.lower().endswith((".arrow", ".feather")):
                return list_arrow_splits(snapshot)
            if file.name.lower().endswith(".xlsx"):
                return split_workbook(snapshot, names)
            text_file = TextFile(snapshot, detect_compression(prefix), encoding)
            return list_text_splits(text_file, prefix, names, skip_broken, line_column)
        except FileNotFoundError:
            raise InputChangedError(file) from None
        except OSError as error:
            raise UsageError(f"Cannot read {file}: {error.strerror or error}.") from None

    files = find_table_files(paths, TABLE_EXTENSIONS, (".txt", ".log") if line_column else ())
    local_files = {file: size for file, size in files.items() if isinstance(file, LocalPath)}
    with ThreadPoolExecutor(8) as pool:
        map_files: Any = map if len(local_files) == len(files) else pool.map  # Threads only hide network latency.
        splits = list(chain.from_iterable(map_files(split_file, files, files.values())))
    # A rotation since the listing may have moved rows to a file that the listing lacks.
    for file, size in local_files.items():
        if (file.get_size() or 0) < size:
            raise InputChangedError(file)
    if not splits:
        raise UsageError(f"{', '.join(paths)}: the input has no rows.")
    return splits


def read_table(split: TableSplit, names: Collection[str] | None = None) -> Iterator[pl.DataFrame]:
    """Yield the columns that match `names`, under the file's own names. Only Parquet and Arrow give more than text.

    A JSON frame has only the keys seen so far, with lists and objects serialized.
    """
    expected_names = set(map(normalize_name, names or ()))
    frames = split.iter_frames(lambda column: names is None or normalize_name(column) in expected_names)
    return chain.from_iterable(map(slice_frame, frames))


def slice_frame(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield slices of at most `FRAME_ROWS` rows and about `FRAME_BYTES`."""
    if frame.height:
        row_count = min(FRAME_ROWS, frame.height * FRAME_BYTES // max(int(frame.estimated_size()), 1))
        yield from frame.iter_slices(1 << max(row_count.bit_length() - 1, 0))  # A power of two is stable under appends.


def read_records(split: TableSplit) -> Iterator[list[Record]]:
    """Yield rows as dictionaries, for nested or irregular data. A file with one JSON object is one record."""
    return split.iter_records()
