"""Reads a retrieval corpus: tables of passages, or a directory of documents."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import batched
from typing import Any

import polars as pl
import xxhash
from pydantic import Field

from curation.engine.executors.executor import Executor
from curation.engine.hashing import compute_digest, format_hex_ids, hash_columns
from curation.engine.scratch_file import ScratchFile
from curation.errors import RowError, UsageError
from curation.readers import tables, values
from curation.readers.columns import format_column_names, normalize_name, pick_column
from curation.readers.files import find_files
from curation.readers.logs.turns import STRUCTURED_START, parse_structured
from curation.readers.paper_metadata import METADATA_COLUMNS, parse_metadata
from curation.readers.papers import PDF_READER_VERSION, detect_format
from curation.readers.passages import read_document, split_paragraphs, split_passages
from curation.readers.sources import TEXT_NAMES
from curation.settings import Settings
from curation.store.paths import StoragePath

PASSAGES = pl.Schema({"paper": pl.String, "title": pl.String, "text": pl.String})
type FrameReader = Callable[[], Iterable[pl.DataFrame]]

_DOCUMENTS_PER_TASK = 16
_DOCUMENT_SUFFIXES = (".nxml", ".xml", ".md", ".markdown", ".txt", ".pdf")
"""In order of priority: only the first copy of a paper is read."""
_COLUMNS = {
    "text": TEXT_NAMES,
    "paper": ("paper_id", "corpus_id", "doc_id", "document_id", "doi", "pmid", "pmcid", "arxiv_id"),
    "title": ("title", "paper_title", "article_title", "document_title"),
    "metadata": ("metadata",),
    "id": ("id",),
}
"""The accepted column names for each role, in order of priority."""


class CorpusSettings(Settings):
    text_column: str | None = None
    """The corpus table's column of passages, where it has no usual name such as `text`."""
    paper_column: str | None = None
    """The corpus table's column that says which paper a passage is from, where it is not `paper_id` or the like."""
    passage_words: int = Field(default=200, ge=20, le=5_000)
    """Documents are cut into passages of about this length, as are table rows of over three times this length."""


class Corpus:
    def __init__(self, path: str, settings: CorpusSettings) -> None:
        self.path = path
        self.settings = settings

    @cached_property
    def _files(self) -> list[StoragePath]:
        """The corpus files, without a store in the same directory (the default with `--corpus .`)."""
        files = find_files([self.path], (*tables.EXTENSIONS, *_DOCUMENT_SUFFIXES))
        stores = tuple(f"{file.parent}/" for file in files if file.name == "store.json")
        return [file for file in files if not file.url.startswith(stores)]

    @cached_property
    def _documents(self) -> list[StoragePath]:
        return [file for suffix in _DOCUMENT_SUFFIXES for file in self._files if file.name.lower().endswith(suffix)]

    @cached_property
    def digest(self) -> str:
        """A hash of the contents, settings and document names, which may be titles. It is independent of `path`."""
        with ThreadPoolExecutor(8) as pool:
            contents = list(pool.map(_hash_content, self._files))
        settings = self.settings.model_dump(include=set(CorpusSettings.model_fields))
        names = [file.name for file in self._documents]
        reader_version = [PDF_READER_VERSION] if "pdf" in map(detect_format, names) else []
        return compute_digest([contents, names, settings, *reader_version])

    def check(self) -> None:
        """Raise `UsageError` for the problems that can be detected without parsing the whole corpus."""
        list(self._iter_splits([]))
        self.digest  # noqa: B018 (cached here, so that it is pickled for the workers)

    def list_readers(self, executor: Executor, scratch: StoragePath) -> tuple[list[FrameReader], list[str]]:
        """Return tasks that yield all frames of `PASSAGES` in order, and a message for each file that was skipped.

        Documents are parsed now, on every worker, because only the first document with an id is kept.
        """
        skipped, seen_ids = list[str](), set[str]()
        reader = Corpus(self.path, self.settings)  # It has no cached file list to be pickled with each task.
        readers: list[FrameReader] = [partial(reader._read_table, split) for split in self._iter_splits(skipped)]
        groups = batched(self._documents, _DOCUMENTS_PER_TASK, strict=False)
        tasks = [partial(_parse_documents, group, self.settings.passage_words, scratch) for group in groups]
        for file, document_ids, messages in executor.run(tasks):
            first_copies = []
            for index, document_id in enumerate(document_ids):
                if document_id not in seen_ids:
                    seen_ids.add(document_id)
                    first_copies.append(index)
            readers.append(partial(_read_parsed_documents, file, first_copies))
            skipped += messages
        return readers, skipped

    def iter_metadata(self) -> Iterator[pl.DataFrame]:
        """Yield `paper` and `METADATA` for the passages of tables, which `list_readers` has first, in its order."""
        for split in self._iter_splits([]):
            yield from (frame.drop("title", "text") for frame in self._read_table(split, with_metadata=True))

    def _iter_splits(self, skipped: list[str]) -> Iterator[tables.TableSplit]:
        """If the corpus has documents, a table without passages is assumed to be a paper's data and is skipped."""
        names = [self.settings.text_column] if self.settings.text_column else _COLUMNS["text"]
        for file in sorted(set(self._files) - set(self._documents)):
            try:
                splits = tables.list_table_splits([file.url], names)
                yield from [split for split in splits if split.columns and self._find_columns(split)]
            except UsageError as error:
                if not self._documents:
                    raise
                skipped.append(str(error))

    def _find_columns(self, split: tables.TableSplit, roles: Mapping[str, Sequence[str]] = _COLUMNS) -> dict[str, str]:
        """Return the column of `split` for each of `roles` that it has."""
        configured = {"text": self.settings.text_column, "paper": self.settings.paper_column}
        columns = {}
        for role, defaults in roles.items():
            names = [name] if (name := configured.get(role)) else defaults
            column = next(filter(None, (pick_column(split.columns, [name], split.url) for name in names)), None)
            if column:
                columns[role] = column
            elif role == "text" or configured.get(role):
                raise UsageError(
                    f"{split.url} has no column named {names[0]}. {format_column_names(split.columns)} "
                    f"Name the right one with --set retrieve.{role}_column=NAME."
                )
        return columns

    def _read_table(self, split: tables.TableSplit, with_metadata: bool = False) -> Iterator[pl.DataFrame]:
        roles = {**_COLUMNS, **(METADATA_COLUMNS if with_metadata else {})}
        columns = self._find_columns(split, roles)
        for frame in tables.read_table(split, list(columns.values())):
            by_name = {normalize_name(column.name): column for column in frame}
            nulls = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
            cells = {role: by_name.get(normalize_name(columns.get(role, "")), nulls) for role in roles}
            cells = {role: values.to_text_column(column) for role, column in cells.items()}
            ids = {role: _clean_cells(values.parse_identifiers(cells[role])) for role in ("paper", "id")}
            metadata_title = _clean_cells(cells["metadata"].str.json_path_match("$.title"))
            title = _flatten_cells(cells["title"]).fill_null(metadata_title)
            rows = pl.DataFrame({**ids, "title": title, "text": _flatten_cells(cells["text"])})
            if with_metadata:
                rows = rows.hstack(parse_metadata({role: _clean_cells(column) for role, column in cells.items()}))
            rows = rows.drop_nulls("text")
            yield self._split_long_rows(rows.with_columns(paper=_derive_paper_ids(rows)).drop("id"))

    def _split_long_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        max_words = self.settings.passage_words
        long_indices = (rows["text"].str.len_chars() > 3 * 7 * max_words).arg_true()
        if long_indices.is_empty():
            return rows
        passages = [split_passages(split_paragraphs(text), max_words) for text in rows["text"].gather(long_indices)]
        long_rows = pl.DataFrame({"index": long_indices, "passage": pl.Series(passages)})
        rows = rows.with_row_index().join(long_rows, "index", "left", maintain_order="left")
        return rows.explode("passage").with_columns(text=pl.coalesce("passage", "text")).drop("index", "passage")


def _parse_documents(
    files: Sequence[StoragePath], max_words: int, scratch: StoragePath
) -> tuple[ScratchFile, list[str], list[str]]:
    """Return the passages with the index of their `document`, the documents' ids, and the skipped files' messages."""
    rows, document_ids, skipped = list[tuple[str, str, str, int]](), list[str](), list[str]()
    for file in files:
        try:
            document = read_document(file)
        except RowError as error:
            skipped.append(f"{file.name} was skipped: {error.reason.replace('_', ' ')}.")
            continue
        passages = (text for section in document.sections for text in split_passages(section, max_words))
        rows += [(document.id, document.title, text, len(document_ids)) for text in passages]
        document_ids.append(document.id)
    frame = pl.DataFrame(rows, {**PASSAGES, "document": pl.Int64}, orient="row")
    return ScratchFile.write(frame, scratch), document_ids, skipped


def _read_parsed_documents(file: ScratchFile, indices: list[int]) -> list[pl.DataFrame]:
    return [file.read().filter(pl.col("document").is_in(indices)).drop("document")]


def _clean_cells(cells: pl.Series) -> pl.Series:
    """Replace placeholders such as "N/A" with null, since a shared placeholder would merge papers."""
    cells = cells.str.strip_chars()
    return cells.set(~values.has_value(cells.str.head(16)), None)


def _flatten_cells(cells: pl.Series) -> pl.Series:
    """Flatten the cells that hold a list of paragraphs or an object of abstract sections."""
    nested = cells.str.contains(STRUCTURED_START.pattern).arg_true()
    return _clean_cells(cells.scatter(nested, list(map(_flatten_cell, cells.gather(nested)))) if len(nested) else cells)


def _flatten_cell(cell: str) -> str:
    def collect_texts(value: Any) -> list[str]:
        if isinstance(value, dict):
            value = value["text"] if "text" in value else list(value.values())
        if isinstance(value, list):
            return [text for item in value for text in collect_texts(item)]
        return [value] if isinstance(value, str) else []

    try:
        return "\n\n".join(collect_texts(parse_structured(cell)))
    except ValueError:
        return cell


def _derive_paper_ids(rows: pl.DataFrame) -> pl.Series:
    """Fall back to a hash of the title, then to the row's id, then to a hash of the text."""
    if not rows["paper"].has_nulls():
        return rows["paper"]
    hashes = format_hex_ids(rows.select(hash_columns(pl.coalesce("title", "text"))).to_series())
    return rows.select(pl.coalesce("paper", pl.when(pl.col("title").is_null()).then("id"), hashes)).to_series()


def _hash_content(file: StoragePath) -> str:
    if etag := file.get_etag():
        return etag
    try:
        with file.open() as stream:
            return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()  # type: ignore[call-overload]
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror or error}.") from None
