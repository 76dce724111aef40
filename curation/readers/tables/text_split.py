"""Splits JSON, CSV, TSV and plain text files by byte range."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import batched, islice, pairwise

import polars as pl

from curation.engine.reader import FRAME_ROWS
from curation.errors import UsageError
from curation.readers.files import get_base_name
from curation.readers.tables.csv_format import detect_csv_format
from curation.readers.tables.json_format import JsonLines, detect_json_format
from curation.readers.tables.plain_text import PlainLines, detect_plain_format
from curation.readers.tables.table_split import MALFORMED_COLUMN, ColumnPredicate, TableSplit, build_frame
from curation.readers.tables.text_file import BLOCK_BYTES, NOT_UTF8, TextChunk, TextFile
from curation.readers.tables.text_format import MalformedRecord, MalformedRecordError, TextFormat
from curation.readers.values import Record

_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"')
_SAMPLE_RECORDS = 1000
_SMALL_FILE_BYTES = 1 << 16


@dataclass(frozen=True)
class TextSplit(TableSplit):
    file: TextFile
    format: TextFormat
    skip_broken: bool

    def iter_frames(self, is_selected: ColumnPredicate) -> Iterator[pl.DataFrame]:
        columns = list(filter(is_selected, self.columns))
        for chunk in self._iter_chunks():
            if not chunk.last and (frame := self.format.parse_frame(chunk, columns)) is not None:
                yield frame
                continue
            for records in self._iter_chunk_records(chunk):
                yield build_frame(records, self.columns, is_selected)

    def iter_records(self) -> Iterator[list[Record]]:
        return (records for chunk in self._iter_chunks() for records in self._iter_chunk_records(chunk))

    def describe_content(self) -> object:
        return self.format, self.file.snapshot.compute_digest(*self._find_byte_range())

    def _find_byte_range(self) -> tuple[int, int | None]:
        if not _is_seekable(self.file, self.format) or self.size == self.file.snapshot.size <= _SMALL_FILE_BYTES:
            return 0, None
        return self.start and self.file.find_next_line(self.start - 1), self.file.find_next_line(self.end - 1)

    def _iter_chunks(self) -> Iterator[TextChunk]:
        return self.file.iter_chunks(self.format.find_last_record_end, *self._find_byte_range())

    def _iter_chunk_records(self, chunk: TextChunk) -> Iterator[list[Record]]:
        corruption = MalformedRecord(chunk.offset + len(chunk.data), "the compressed data is truncated or damaged")
        records = iter([corruption]) if chunk.damaged else self.format.iter_records(chunk)
        return map(list, batched(map(self._check_record, records), FRAME_ROWS, strict=False))

    def _check_record(self, record: Record | MalformedRecord) -> Record:
        if not isinstance(record, MalformedRecord):
            return record
        if not self.skip_broken:
            self.file.raise_at_offset(*record, MalformedRecordError)
        return {MALFORMED_COLUMN: True}


def _is_seekable(file: TextFile, format: TextFormat) -> bool:
    """Whether a record boundary can be found from any offset. Otherwise the file is one split."""
    return isinstance(format, JsonLines | PlainLines) and not file.compression and not file.transcoded


def list_text_splits(
    file: TextFile, prefix: bytes, names: Collection[str], skip_broken: bool, line_column: str | None
) -> list[TextSplit]:
    """Split `file`, whose first stored bytes are `prefix`. A file that fits in `prefix` is not opened again."""
    if file.compression:
        file.check_compression()
    is_plain = not (file.compression or file.transcoded or prefix.startswith(BOM_UTF8))
    head = TextChunk(prefix, 0, last=True) if is_plain and len(prefix) == file.snapshot.size else file.read_head(len)
    if head.last and not head.data.strip() and not head.damaged:
        return []
    format, is_validated = _detect_format(file, head, names, line_column)
    size = file.snapshot.size
    # Fixed offsets keep the cached signals valid when rows are appended to the file.
    offsets = [*range(0, size, BLOCK_BYTES if _is_seekable(file, format) else size), size]
    splits = [TextSplit(file.url, b - a, a, b, format.columns, file, format, skip_broken) for a, b in pairwise(offsets)]
    # Omit a small file without rows, so that its missing columns are no error.
    return splits if is_validated or not head.last or next(splits[0].iter_records(), None) else []


def _detect_format(
    file: TextFile, head: TextChunk, names: Collection[str], line_column: str | None
) -> tuple[TextFormat, bool]:
    """Return the file's format, and whether the file is now known to hold only valid records, at least one."""
    if head.data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\0" in head.data[:2]:
        file.raise_at_offset(0, NOT_UTF8)
    extension = get_base_name(file.snapshot.file).rpartition(".")[2]
    if extension in ("csv", "tsv"):
        return detect_csv_format(head, names), False
    if extension == "txt" and line_column and not _JSON_START.match(head.data):
        return detect_plain_format(head, names, line_column), False
    if "json" in extension and line_column and head.data.startswith(b'"'):
        return PlainLines((line_column,), quoted=True), False
    if "json" not in extension and not re.match(rb"\s*[\[{]", head.data):
        hint = ", and that of a file with one query a line in .txt" * bool(line_column)
        rule = f"The name of a CSV, TSV or Excel file must end in .csv, .tsv or .xlsx{hint}."
        raise UsageError(f"{file.url} is not Parquet, JSON, CSV or TSV. {rule}")
    format = detect_json_format(head.data)
    is_complete = head.last and not file.compression
    sample = head if is_complete else file.read_head(format.find_last_record_end)
    records = list(islice(format.iter_records(sample), _SAMPLE_RECORDS))
    valid_records = [record for record in records if not isinstance(record, MalformedRecord)]
    if records and not valid_records:
        file.raise_at_offset(*records[0])
    if len(records) == 1 and _is_column_oriented(records[0]):
        file.raise_at_offset(0, "the JSON holds a list for each column; save it with an object for each row")
    format = replace(format, columns=tuple({key: 0 for record in valid_records for key in record}))
    return format, is_complete and 0 < len(valid_records) == len(records) < _SAMPLE_RECORDS


def _is_column_oriented(record: Record | MalformedRecord) -> bool:
    """Whether a file's only record is a table with a list per column, such as `{"query": ["a", "b"]}`."""
    if isinstance(record, MalformedRecord) or not all(isinstance(v, list) and len(v) > 1 for v in record.values()):
        return False
    return any(isinstance(values[0], str) for name, values in record.items() if name not in ("messages", "turns"))
