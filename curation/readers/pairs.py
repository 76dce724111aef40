"""Reads existing pairs of reports: `{id?, query, response_a, response_b, sources?}`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

import polars as pl

from curation.engine.reader import FileSplit, Reader
from curation.errors import UsageError
from curation.readers.columns import format_column_names, normalize_name
from curation.readers.exchanges import CONVERSATION_COLUMNS, RankedNames, extract_text, find_column, parse_exchange
from curation.readers.kept_columns import KeptNames, add_kept_columns, check_kept_columns, extract_kept_values
from curation.readers.sources import SourceList
from curation.readers.tables import list_table_splits, read_records
from curation.readers.tables.table_split import TableSplit
from curation.readers.tables.text_file import Encoding
from curation.readers.types import MESSAGES, SOURCES
from curation.readers.values import parse_identifiers, to_text
from curation.settings import Settings

_NAMES: dict[str, RankedNames] = {
    "source_id": (("id",),),
    "system": (("system",),),
    "query": (("query",), ("question", "prompt", "instruction", "text"), CONVERSATION_COLUMNS),
    "report": (("response_a",), ("chosen", "conversation_a")),
    "rival_report": (("response_b",), ("rejected", "conversation_b")),
    "sources": (("sources",),),
    "teacher": (("model_a",),),
    "rival": (("model_b",),),
}
_COLUMNS_WITH_PROMPT = ("chosen", "conversationa")
_HINT = "A pair is {id?, query, response_a, response_b, sources?}."


class PairSettings(Settings):
    encoding: Encoding = "utf-8"
    """The encoding of text files, such as `cp1252` or `utf-16`."""
    keep: KeptNames = ()
    """Further columns to read, as text."""


class PairReader(Reader[PairSettings]):
    columns = pl.Schema(
        dict.fromkeys(("source_id", "query", "report", "rival_report", "teacher", "rival"), pl.String)
        | {"history": MESSAGES, "sources": SOURCES}
    )
    identifying_columns = ("source_id", "query", "report", "rival_report")

    def __init__(self, settings: PairSettings) -> None:
        super().__init__(settings)
        self.columns = add_kept_columns(self.columns, settings.keep)

    def list_splits(self, paths: Sequence[str]) -> list[FileSplit]:
        check_kept_columns(splits := list_pair_splits(paths, self.settings.encoding), self.settings.keep)
        return list(splits)

    def read(self, split: FileSplit) -> Iterator[pl.DataFrame]:
        url, keep = split.url, self.settings.keep
        for records in read_records(cast(TableSplit, split)):
            pairs = [to_pair(record, url) | extract_kept_values(record, keep, url) for record in records]
            frame = pl.from_dicts(pairs, {**self.columns, "status": pl.String, "reason": pl.String})
            yield frame.with_columns(parse_identifiers(frame["source_id"]))


def list_pair_splits(paths: Sequence[str], encoding: str | None = None) -> list[TableSplit]:
    all_names = [name for names in _NAMES.values() for group in names for name in group]
    splits = list_table_splits(paths, all_names, encoding=encoding)
    for split in splits:
        columns = {role: find_column(split.columns, names, split.url, _HINT) for role, names in _NAMES.items()}
        required = [] if normalize_name(columns["report"] or "") in _COLUMNS_WITH_PROMPT else ["query"]
        for role in (*required, "report", "rival_report"):
            if not columns[role]:
                available = format_column_names(split.columns)
                raise UsageError(f"{split.url} has no column named {_NAMES[role][0][0]}. {available} {_HINT}")
    return splits


def to_pair(record: Mapping[str, Any], url: str) -> dict[str, Any]:
    """Convert `record` to a row of `PairReader.columns`, with `status` and `reason` if it is rejected."""
    keys = tuple(key for key, value in record.items() if value is not None)
    values = {role: record[key] if (key := find_column(keys, _NAMES[role], url, _HINT)) else None for role in _NAMES}
    pair: dict[str, Any] = {role: to_text(values[role]) for role in ("source_id", "teacher", "rival")}
    try:
        exchange = parse_exchange(values["query"], values["report"], values["rival_report"], system=values["system"])
        history, query, responses = exchange
        report, rival = map(extract_text, responses)
    except ValueError:
        return pair | {"status": "failed", "reason": "not_text"}
    pair |= {"history": history, "query": query, "report": report, "rival_report": rival, "sources": None}
    if not query:
        return pair | {"status": "dropped", "reason": "no_query"}
    try:
        sources = SourceList(values["sources"])
    except ValueError:
        return pair | {"status": "failed", "reason": "invalid_sources"}
    pair |= {"report": sources.renumber(report), "rival_report": sources.renumber(rival)}
    return pair | {"sources": sources.sources or None}
