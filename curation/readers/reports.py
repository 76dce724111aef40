"""Reads existing reports and their sources."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from curation.engine.reader import FileSplit, Reader
from curation.errors import UsageError
from curation.readers.columns import format_column_names, normalize_name
from curation.readers.exchanges import CONVERSATION_COLUMNS, RankedNames, find_column, parse_exchange
from curation.readers.files import find_table_files
from curation.readers.kept_columns import KeptNames, add_kept_columns, check_kept_columns, extract_kept_values
from curation.readers.report_formats import unpack_report
from curation.readers.sources import SourceList
from curation.readers.tables import TABLE_EXTENSIONS, list_table_splits, read_records
from curation.readers.tables.table_split import TableSplit
from curation.readers.tables.text_file import Encoding
from curation.readers.types import MESSAGES, SOURCES
from curation.readers.values import Record, parse_identifiers, to_text
from curation.settings import Settings

_NAMES: dict[str, RankedNames] = {
    "id": (("id",), ("task_id", "case_id")),
    "query": (("query",), ("question", "input", "prompt"), ("user_input", "instruction"), CONVERSATION_COLUMNS),
    "report": (
        ("report",),
        ("response", "answer", "output", "answer_string", "task_result"),
        ("completion", "actual_output"),
        CONVERSATION_COLUMNS,
    ),
    "sources": (
        ("sources",),
        ("ctxs", "claims", "references", "citations", "passages", "documents", "contexts"),
        ("docs", "source_documents", "retrieved_contexts", "retrieval_context"),
    ),
}
_HINTS = {role: f"Name the {role} column with --set input.{role}=NAME." for role in _NAMES}


class ReportSettings(Settings):
    id: str | None = None
    """The column of ids, if it has an unusual name."""
    query: str | None = None
    """The column of questions, likewise."""
    report: str | None = None
    """The column of reports, likewise."""
    sources: str | None = None
    """The column of sources, likewise."""
    encoding: Encoding = "utf-8"
    """The encoding of JSON, CSV and TSV files, such as `cp1252` or `utf-16`."""
    keep: KeptNames = ()
    """Further columns to read, as text."""


class ReportReader(Reader[ReportSettings]):
    """In the output, `[n]` cites the nth of `sources`. A report without sources has an empty list, not null."""

    columns = pl.Schema(
        {
            "source_id": pl.String(),
            "history": MESSAGES,
            "query": pl.String(),
            "report": pl.String(),
            "sources": SOURCES,
            "only_cited_sources": pl.Boolean(),
        }
    )
    identifying_columns = ("source_id", "query", "report")

    def __init__(self, settings: ReportSettings) -> None:
        super().__init__(settings)
        self.columns = add_kept_columns(self.columns, settings.keep)

    def list_splits(self, paths: Sequence[str]) -> list[FileSplit]:
        files = find_table_files(paths, (*TABLE_EXTENSIONS, ".txt"))
        raw_replies = {file for file in files if file.name.endswith(".txt") and b"SECTION;" in file.read(0, 1 << 20)}
        table_urls = [file.url for file in files if file not in raw_replies]
        names = [name for role in _NAMES for group in self._get_names(role) for name in group]
        tables = list_table_splits(table_urls, names, encoding=self.settings.encoding) if table_urls else []
        check_kept_columns(tables, self.settings.keep)
        file_columns = [self._find_columns(split.columns, split.url) for split in tables]
        # If any file has the column, the rows of the other files are dropped.
        for role in ("report", "query") if tables else ():
            if not any(columns[role] for columns in file_columns):
                name, available = self._get_names(role)[0][0], format_column_names(tables[0].columns)
                raise UsageError(f"{tables[0].url} has no column named {name}. {available} {_HINTS[role]}")
        return [*tables, *(FileSplit(file.url, size) for file, size in files.items() if file in raw_replies)]

    def read(self, split: FileSplit) -> Iterator[pl.DataFrame]:
        for rows in self.iter_row_groups(split):
            frame = pl.from_dicts(list(rows), {**self.columns, "status": pl.String, "reason": pl.String})
            yield frame.with_columns(parse_identifiers(frame["source_id"]))

    def iter_row_groups(self, split: FileSplit) -> Iterator[Iterator[dict[str, Any]]]:
        """Yield a lazy iterator of rows for each frame."""
        if isinstance(split, TableSplit):
            return ((self._parse_record(record, split.url) for record in records) for records in read_records(split))
        # A raw ScholarQA reply holds neither its question nor its sources' text.
        return iter([iter([{"query": None, "sources": [], "status": "dropped", "reason": "no_sources"}])])

    def _get_names(self, role: str) -> RankedNames:
        return ((name,),) if (name := vars(self.settings).get(role)) else _NAMES[role]

    def _find_columns(self, columns: tuple[str, ...], url: str) -> dict[str, str | None]:
        return {role: find_column(columns, self._get_names(role), url, _HINTS[role]) for role in _NAMES}

    def _parse_record(self, record: Record, url: str) -> dict[str, Any]:
        columns = self._find_columns(tuple(key for key, value in record.items() if value is not None), url)
        values = {role: record[column] if column else None for role, column in columns.items()}
        row: dict[str, Any] = {"source_id": to_text(values["id"]), "query": None, "report": None, "sources": []}
        row |= extract_kept_values(record, self.settings.keep, url)
        try:
            row["history"], row["query"], (response,) = parse_exchange(values["query"], values["report"])
            sources_column = normalize_name(columns["sources"] or "")
            report, sources, only_cited = unpack_report(response, values["sources"], sources_column)
            source_list = SourceList(sources)
        except ValueError:
            return row | {"status": "failed", "reason": "unreadable_report"}
        row["report"] = source_list.renumber(report, not only_cited)
        row |= {"sources": source_list.sources, "only_cited_sources": only_cited}
        missing = [role for role in ("report", "query") if not row[role]]
        return row | {"status": "dropped", "reason": f"no_{missing[0]}"} if missing else row
