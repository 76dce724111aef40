"""Reads query logs: plain tables, conversations, and the formats in `formats.FORMATS`."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, Self, cast

import polars as pl
from pydantic import Field, field_validator, model_validator

from curation.engine import ledger
from curation.engine.reader import SPLIT_INDEX, FileSplit, Reader
from curation.errors import UsageError
from curation.readers.columns import format_column_names, has_column, normalize_name
from curation.readers.logs.columns import CHAT_COLUMNS, FIELD_COLUMNS, LogColumns, LogFrame, list_root_columns
from curation.readers.logs.conversations import EARLIER_TURNS, expand_turns
from curation.readers.logs.queries import adapt_queries, assign_reason, extract_queries
from curation.readers.logs.traces import TraceFileSplit, drop_inner_steps, select_query_steps
from curation.readers.logs.turns import OTHER_ROLES
from curation.readers.tables import list_table_splits, read_table, slice_frame
from curation.readers.tables.parquet_split import ParquetSplit
from curation.readers.tables.table_split import MALFORMED_COLUMN, TableSplit, build_frame
from curation.readers.tables.text_file import Encoding
from curation.readers.tables.text_format import MalformedRecordError
from curation.readers.tables.text_split import TextSplit
from curation.readers.times import TIME, AmbiguousDatesError, parse_times
from curation.readers.types import SOURCES
from curation.readers.values import parse_flags, parse_identifiers, replace_empty_with_null, to_text_column
from curation.settings import Settings

COLUMNS = pl.Schema(
    dict.fromkeys(("source_id", "query", "user"), pl.String) | {"time": TIME, "agent": pl.String, "tester": pl.Boolean}
)
_PARENT_COLUMN = "parent_observation_id"


class LogSettings(Settings):
    columns: LogColumns = LogColumns()
    """Names the log's columns, where they do not have the usual names."""
    turn: Literal["first", "last", "all"] = "first"
    """Which user turn of a conversation is the query: the first that is not small talk, the last, or each one."""
    earlier_turns: int = Field(default=0, ge=0, le=20, exclude_if=lambda count: not count)
    """With `turn` `last` or `all`, the number of preceding user turns from which `rewrite` completes a follow-up."""
    day_first: bool | None = None
    """Whether 03/04/2026 is the 3rd of April; unset, the log's other dates must show it."""
    encoding: Encoding = "utf-8"
    """The encoding of text files, such as `cp1252` or `utf-16`."""
    skip_broken: bool = False
    """Count a line that cannot be parsed as a failed row, instead of stopping."""
    keep: tuple[str, ...] = ()
    """Further columns to read, as text, for your own steps."""
    sources: str | None = None
    """A column of passages that were retrieved already, as `[{id?, title?, text, score?}]`."""

    @field_validator("keep")
    @classmethod
    def _check_unreserved_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if reserved := set(names) & {*COLUMNS, *ledger.RESERVED, *EARLIER_TURNS, "sources"}:
            raise ValueError(f"{', '.join(sorted(reserved))} already names a column of every row")
        return names

    @model_validator(mode="after")
    def _check_earlier_turns(self) -> Self:
        if self.earlier_turns and self.turn == "first":
            raise ValueError("earlier_turns needs input.turn set to last or all")
        return self


class LogReader(Reader[LogSettings]):
    columns = COLUMNS
    identifying_columns = ("source_id", "query", "time")
    text_column = "query"

    def __init__(self, settings: LogSettings) -> None:
        super().__init__(settings)
        sources = {"sources": SOURCES} if settings.sources else {}
        turns = {"conversation_id": pl.String()} | ({"turn_index": pl.UInt32()} if settings.turn == "all" else {})
        earlier_turns = dict(EARLIER_TURNS) if settings.earlier_turns else {}
        self.columns = pl.Schema(
            {**COLUMNS, **dict.fromkeys(settings.keep, pl.String()), **turns, **earlier_turns, **sources}
        )

    def list_splits(self, paths: Sequence[str]) -> list[FileSplit]:
        settings, configured = self.settings, self.settings.columns
        names, line_column = list_root_columns(*configured.list_query_paths()), configured.query or "query"
        with _suggest_skip_broken():
            splits = list_table_splits(paths, names, settings.skip_broken, settings.encoding, line_column)
        for columns, url in {split.columns: split.url for split in reversed(splits)}.items():
            configured.resolve_format(columns, url)
        # One file may lack a configured column, but a name that no file has is a typo.
        configured_paths = [getattr(configured, field) for field in (*FIELD_COLUMNS, "conversation")]
        for path in filter(None, [*configured_paths, *self._get_extra_columns()]):
            if not _has_column_in_any_file(splits, list_root_columns(path)):
                available = format_column_names(splits[0].columns)
                raise UsageError(f"The recipe's input names the column `{path}`, which no file has. {available}")
        files = groupby(splits, lambda split: split.url)
        return [split for _, group in files for split in self._join_traces(list(group))]

    def _join_traces(self, splits: list[TableSplit]) -> list[TableSplit]:
        """Return the `splits` of one file, merged into one if the file is a trace export."""
        first = splits[0]
        if len(splits) == 1 or len({split.columns for split in splits}) > 1 or not self._is_trace_export(first):
            return splits
        size = sum(split.size for split in splits)
        return [TraceFileSplit(first.url, size, first.start, splits[-1].end, first.columns, tuple(splits))]

    def read(self, split: FileSplit) -> Iterator[pl.DataFrame]:
        table = cast(TableSplit, split)
        with _suggest_skip_broken():
            query_steps = select_query_steps(self._read_rows(table)) if self._is_trace_export(table) else None
            for rows in self._read_rows(table):
                frame = self._finish_rows(rows, query_steps)
                yield from slice_frame(frame) if frame.height > rows.height else [frame]

    def compute_cache_key(self, splits: Sequence[FileSplit]) -> bytes | None:
        tables = cast(Sequence[TableSplit], splits)
        if len(tables) == 1 and self._is_plain_parquet(tables[0]):  # Decoding it is as fast as loading a copy.
            return None
        content = [table.describe_content() for table in tables]
        description = [_describe_code(), self.settings, [table.columns for table in tables], content]
        return hashlib.sha256(repr(description).encode()).digest() if all(content) else None

    def _is_plain_parquet(self, table: TableSplit) -> bool:
        format = self.settings.columns.resolve_format(table.columns, table.url)
        return isinstance(table, ParquetSplit) and not (format.adapter or has_column([format.query], CHAT_COLUMNS))

    def read_bundle(self, splits: Sequence[FileSplit]) -> Iterator[pl.DataFrame]:
        """Convert neighbouring text files with the same columns as one frame: each frame costs milliseconds."""
        tables = dict(enumerate(cast(Sequence[TableSplit], splits)))
        for (split_class, _), group in groupby(tables, lambda index: (type(tables[index]), set(tables[index].columns))):
            members = {index: tables[index] for index in group}
            if split_class is TextSplit:
                with suppress(UsageError):  # Reading the files separately identifies the invalid one.
                    yield self._read_together(members)
                    continue
            for frame in super().read_bundle(list(members.values())):
                yield frame.with_columns(pl.col(SPLIT_INDEX) + min(members))

    def _read_together(self, tables: dict[int, TableSplit]) -> pl.DataFrame:
        groups = [(index, group) for index, table in tables.items() for group in table.iter_records()]
        first = tables[min(tables)]
        names = set(map(normalize_name, self._get_column_names(first)))
        records = [record for _, group in groups for record in group]
        frame = build_frame(records, first.columns, lambda column: normalize_name(column) in names)
        indices = pl.Series(SPLIT_INDEX, [index for index, group in groups for _ in group], pl.UInt32)
        rows = self._extract_rows(frame, first.url, 0).with_columns(indices)
        return self._finish_rows(rows, select_query_steps([rows]) if self._is_trace_export(first) else None)

    def _read_rows(self, table: TableSplit) -> Iterator[pl.DataFrame]:
        row_count = 0
        for frame in read_table(table, self._get_column_names(table)):
            yield self._extract_rows(frame, table.url, row_count)
            row_count += frame.height

    def _is_trace_export(self, table: TableSplit) -> bool:
        format = self.settings.columns.resolve_format(table.columns, table.url)
        return has_column(table.columns, list_root_columns(*format.fields.get("trace", ())))

    def _get_column_names(self, table: TableSplit) -> list[str]:
        format = self.settings.columns.resolve_format(table.columns, table.url)
        has_turn_rows = self.settings.turn != "first" or has_column(table.columns, ["role"])
        paths = self.settings.columns.list_paths(format, include_groups=has_turn_rows)
        return list_root_columns(*paths, *self._get_extra_columns(), _PARENT_COLUMN, "role")

    def _get_extra_columns(self) -> list[str]:
        return [*self.settings.keep, *filter(None, [self.settings.sources])]

    def _finish_rows(self, rows: pl.DataFrame, query_steps: pl.DataFrame | None) -> pl.DataFrame:
        if query_steps is not None:
            rows = drop_inner_steps(rows, query_steps)
        earlier_count = self.settings.earlier_turns
        if self.settings.turn == "all":
            rows = expand_turns(rows, earlier_count)
        elif earlier_count:
            turns = pl.col("_turns").list.tail(earlier_count + 1)
            rows = rows.with_columns(earlier_turns=turns.list.head(turns.list.len() - 1))
        columns = [name for name in (*self.columns, SPLIT_INDEX) if name in rows.columns]
        if not rows["reason"].count():
            return rows.select(columns)
        failed = pl.col("reason").str.contains("^(broken|unreadable)_")
        status = pl.when(failed).then(pl.lit("failed")).when(~failed).then(pl.lit("dropped"))
        return rows.select(*columns, status.alias("status"), "reason")

    def _extract_rows(self, frame: pl.DataFrame, url: str, first_row: int) -> pl.DataFrame:
        settings = self.settings
        format = settings.columns.resolve_format(frame.columns, url)
        log = LogFrame(frame, url, settings.columns, format)
        keeps_turns = settings.turn == "all" or bool(settings.earlier_turns)
        if format.adapter:
            columns = [log.get_column(path) for path in (format.query, *format.adapter_columns)]
            rows = adapt_queries(columns, format.adapter, settings.turn, keeps_turns)
        else:
            is_chat = has_column([format.query], CHAT_COLUMNS)
            rows = extract_queries(log.get_column(format.query), is_chat, settings.turn, keeps_turns)
        if (role := log.get_column("role")).count():  # The log has a row for each message.
            is_other_role = to_text_column(role).str.to_lowercase().is_in(OTHER_ROLES)
            rows = rows.with_columns(assign_reason(is_other_role, "no_user_text"))
        try:
            time, _ = log.convert_checked("time", partial(parse_times, day_first=settings.day_first))
        except AmbiguousDatesError:
            raise UsageError(
                f"{url}: the date order is ambiguous. Use --set input.day_first=true, or false if the month is first."
            ) from None
        tester, has_invalid_flag = log.convert_checked("tester", parse_flags)
        rows = rows.with_columns(
            source_id=log.coalesce_field("id", parse_identifiers),
            user=log.coalesce_field("user", parse_identifiers),
            agent=log.coalesce_field("agent", lambda column: replace_empty_with_null(to_text_column(column))),
            time=time,
            tester=tester,
            **{name: replace_empty_with_null(to_text_column(log.get_column(name))) for name in settings.keep},
        )
        # An invalid time becomes null, but a row with an invalid flag fails: it might be a tester's.
        rows = rows.with_columns(assign_reason(has_invalid_flag, "unreadable_tester_flag"))
        rows = rows.with_columns(assign_reason(log.get_column(MALFORMED_COLUMN).is_not_null(), "broken_record"))
        if settings.sources:
            sources = pl.Series(list(map(_parse_sources, log.get_column(settings.sources).to_list())), dtype=SOURCES)
            rows = rows.with_columns(assign_reason(sources.list.len() == 0, "unreadable_sources"), sources=sources)
        if settings.turn != "first" or role.count():  # A conversation may give several rows.
            rows = rows.with_columns(conversation_id=log.coalesce_field("conversation", parse_identifiers))
        if "trace" in format.fields:
            rows = rows.with_columns(
                _trace=log.coalesce_field("trace", parse_identifiers),
                _is_child=parse_identifiers(log.get_column(_PARENT_COLUMN)).is_not_null(),
                _row=first_row + pl.int_range(pl.len()),
            )
        return rows


@cache
def _describe_code() -> list[object]:
    """Identify the readers' code, so that an upgrade parses the input again."""
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return [pl.__version__, hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()]


@contextmanager
def _suggest_skip_broken() -> Iterator[None]:
    try:
        yield
    except MalformedRecordError as error:
        raise UsageError(f"{error} To count such lines as failed and go on: --set input.skip_broken=true") from None


def _has_column_in_any_file(splits: list[TableSplit], names: list[str]) -> bool:
    """Whether any file has a column in `names`. JSON files are scanned, since a key may first appear anywhere."""
    if has_column((column for split in splits for column in split.columns), names):
        return True
    json_splits = (split for split in splits if isinstance(split, TextSplit) and split.format.has_dynamic_columns)
    frames = (frame for split in json_splits for frame in read_table(split, names))
    return any(set(frame.columns) - {MALFORMED_COLUMN} for frame in frames)


def _parse_sources(value: Any) -> Any:
    """Return an empty list if `value` is invalid."""
    from curation.readers.sources import to_sources

    try:
        return to_sources(value)
    except ValueError:
        return []
