"""The worksheets of an .xlsx file."""

import io
import logging
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from itertools import batched, islice
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from curation.engine.reader import FRAME_ROWS
from curation.errors import UsageError
from curation.readers.columns import has_column
from curation.readers.snapshot import Snapshot
from curation.readers.tables.csv_format import MAX_TITLE_ROWS, disambiguate_names
from curation.readers.tables.table_split import TableSplit
from curation.readers.tables.text_file import check_expansion
from curation.readers.values import Record, to_text

MAX_CELLS = 50_000_000
_DIMENSION = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')


@dataclass(frozen=True)
class WorksheetSplit(TableSplit):
    """`start` is the index of the first row below the header, not counting blank rows."""

    snapshot: Snapshot
    sheet_name: str

    def iter_records(self) -> Iterator[list[Record]]:
        with _open_workbook(self.snapshot) as workbook:
            header = [name.strip() or None for name in self.columns]
            rows = (row for row in islice(_read_rows(workbook, self.sheet_name), self.start, None) if row != header)
            for group in batched(rows, FRAME_ROWS, strict=False):
                yield [dict(zip(self.columns, row, strict=True)) for row in group]

    def describe_content(self) -> object:
        return self.sheet_name, self.start, self.snapshot.compute_digest()


def split_workbook(snapshot: Snapshot, names: Collection[str]) -> list[WorksheetSplit]:
    """Return a split for each worksheet whose header has one of `names`, or else for the first that has rows."""
    splits, matching_splits = [], []
    with _open_workbook(snapshot) as workbook:
        for sheet_name in workbook.sheet_names:
            rows = list(islice(_read_rows(workbook, sheet_name), MAX_TITLE_ROWS))
            # The header is the first of the fullest rows with an expected name. A title has fewer cells.
            scores = [(has_column(filter(None, row), names), -row.count(None)) for row in rows]
            if len(rows) < 2:
                continue
            index = scores.index(max(scores))
            columns = disambiguate_names([(cell or "").strip() for cell in rows[index]])
            splits.append(WorksheetSplit(snapshot.file.url, snapshot.size, index + 1, 0, columns, snapshot, sheet_name))
            if scores[index][0]:
                matching_splits.append(splits[-1])
    selected = matching_splits or splits[:1]
    if skipped := [split.sheet_name for split in splits if split not in selected]:
        message = "Skipped worksheets of %s without an expected column: %s."
        logging.getLogger("curation").warning(message, snapshot.file, ", ".join(skipped))
    return [replace(split, size=snapshot.size // len(selected)) for split in selected]


@contextmanager
def _open_workbook(snapshot: Snapshot) -> Iterator[CalamineWorkbook]:
    with snapshot.open() as stream:
        content = io.BytesIO(stream.read())
    try:
        _check_limits(snapshot, zipfile.ZipFile(content))
        content.seek(0)
        yield CalamineWorkbook.from_filelike(content)
    except CalamineError, zipfile.BadZipFile, zlib.error:
        raise UsageError(f"{snapshot.file} is damaged or password-protected, or is not an .xlsx workbook.") from None


def _check_limits(snapshot: Snapshot, archive: zipfile.ZipFile) -> None:
    """Calamine allocates every cell of a worksheet's used range, including the empty ones."""
    check_expansion(snapshot.file.url, snapshot.size, sum(member.file_size for member in archive.infolist()))
    for name in archive.namelist():
        with archive.open(name) as member:
            if not (dimension := _DIMENSION.search(member.read(4096))):
                continue
        column_count = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(dimension[1])))
        if column_count * int(dimension[2]) > MAX_CELLS:
            raise UsageError(f"{snapshot.file}: a worksheet spans over {MAX_CELLS:,} cells, which is the limit.")


def _read_rows(workbook: CalamineWorkbook, sheet_name: str) -> Iterator[list[str | None]]:
    """Yield the rows that are not blank."""
    for row in workbook.get_sheet_by_name(sheet_name, load_merged_cells=False).to_python():
        if "".join(filter(None, cells := list(map(_format_cell, row)))).strip():
            yield cells


def _format_cell(value: Any) -> str | None:
    return str(value) if isinstance(value, date | time | timedelta) else to_text(value) or None
