"""Expands the paths, directories and glob patterns that a user names into files."""

import json
import logging
import os
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath

from curation.errors import UsageError
from curation.readers.frames import FRAME_PATH, get_frame_file
from curation.store.layout import MARKER
from curation.store.paths import LocalPath, StoragePath, resolve_path

COMPRESSION_SUFFIXES = (".gz", ".zst", ".zstd", ".bz2", ".xz")
_COMPRESSION = "|".join(map(re.escape, COMPRESSION_SUFFIXES))
_TEXT_FILE_NAME = re.compile(rf"(.*\.(?:jsonl?|ndjson|[ct]sv|txt|log))(?:{_COMPRESSION}|[._-]\d[\dtz:_+-]*+|\.old)*+")
_WILDCARD = re.compile(r"[*?\[]")
_STORE_DIRS = ("versions", "tags", "runs", "signals", "cache", "indexes", "scratch", "spend", "withdrawn", "copies")
_MAX_REPORTED_FILES = 50
FileSizes = dict[StoragePath, int]


def resolve_input_path(url: str) -> StoragePath:
    """Like `resolve_path`, but also accept a read-only `hf://` dataset, and `FRAME_PATH`."""
    if url == FRAME_PATH:
        return get_frame_file()
    if url.startswith("hf://"):
        from curation.readers.hub import HubPath

        return HubPath("hf://datasets/" + url.removeprefix("hf://").removeprefix("datasets/").rstrip("/"))
    return resolve_path(url)


def get_base_name(file: StoragePath) -> str:
    """Return the lower-case name without rotation and compression suffixes: `app.jsonl` for `App.jsonl.2.gz`."""
    name = file.name.lower()
    return match[1] if (match := _TEXT_FILE_NAME.fullmatch(name)) else name


def find_files(paths: Sequence[str], extensions: Sequence[str]) -> FileSizes:
    """Return each file once, with its size. A directory gives the files with one of the lower-case `extensions`."""
    return _FileFinder(tuple(extensions)).find(paths)


def find_table_files(paths: Sequence[str], extensions: Sequence[str], fallback: Sequence[str] = ()) -> FileSizes:
    """Like `find_files`, but include rotated and compressed files, and log a warning that names the skipped files.

    The extensions in `fallback` apply only to a path under which no file has one of `extensions`.
    """
    finder = _FileFinder(tuple(extensions), tuple(fallback), rotated=True)
    files = finder.find(paths)
    if skipped := [file.url for file in finder.skipped if file not in files]:
        omitted_count = len(skipped) - _MAX_REPORTED_FILES
        names = ", ".join(skipped[:_MAX_REPORTED_FILES]) + f" and {omitted_count:,} more" * (omitted_count > 0)
        logging.getLogger("curation").warning("Skipped by file name: %s. To read one, give its own path.", names)
    return files


@dataclass
class _FileFinder:
    extensions: tuple[str, ...]
    fallback_extensions: tuple[str, ...] = ()
    rotated: bool = False
    skipped: FileSizes = field(default_factory=dict)

    def find(self, paths: Sequence[str]) -> FileSizes:
        files: FileSizes = {}
        for path in paths:
            try:
                files |= self._expand_path(resolve_input_path(path))
            except OSError as error:
                raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
        unique_files: dict[str, StoragePath] = {}
        resolve_directory = cache(os.path.realpath)
        for file in files:
            url = file.url
            if isinstance(file, LocalPath):
                directory, _, name = url.rpartition("/")
                is_link = os.path.islink(url)  # noqa: PTH114 (a Path for each file would triple the cost)
                url = os.path.realpath(url) if is_link else f"{resolve_directory(directory)}/{name}"
            unique_files.setdefault(url, file)
        return {file: files[file] for file in unique_files.values()}

    def _expand_path(self, path: StoragePath) -> FileSizes:
        if (size := path.get_size()) is not None:
            return {path: size}
        if files := path.list_files():
            if selected := self._select(self._exclude_hidden(files, path)):
                return selected
            raise UsageError(f"The directory {path} holds no file that ends in {', '.join(self.extensions)}.")
        if wildcard := _WILDCARD.search(path.url):
            directory = type(path)(path.url[: wildcard.start()].rpartition("/")[0] or "/")
            pattern = path.relative_to(directory).split("/")
            matches = self._expand_glob(directory, pattern)
            # A pattern that spells out the end of the name, such as `*.log`, selects that file whatever its type.
            explicit = {file for file in matches if pattern[-1][-1:] != "*" and _match_patterns(file.name, pattern[-1])}
            if selected := self._select(matches, explicit):
                return selected
            raise UsageError(f"The pattern {path} matches no file. Check its spelling.")
        hint = " A private or gated dataset needs HF_TOKEN." * path.url.startswith("hf://")
        raise UsageError(f"{path} does not exist, or is an empty directory.{hint}")

    def _expand_glob(self, directory: StoragePath, pattern: list[str]) -> FileSizes:
        """List only the directories that `pattern` can match. A matching directory gives all files below it."""
        first, *rest = pattern
        if first == "**":
            files = self._exclude_hidden(directory.list_files(), directory)
            patterns = ("/".join(pattern), "/".join([*pattern, "**"]))
            return {file: files[file] for file in files if _match_patterns(file.relative_to(directory), *patterns)}
        matches: FileSizes = {}
        for child in directory.list_children():
            if not _match_patterns(child.name, first) or (_is_hidden(child.name) and not _is_hidden(first)):
                continue
            if rest:
                matches |= self._expand_glob(child, rest)
            elif (size := child.get_size()) is None:
                matches |= self._exclude_hidden(child.list_files(), child)
            else:
                matches[child] = size
        return matches

    def _exclude_hidden(self, files: FileSizes, directory: StoragePath) -> FileSizes:
        """Remove hidden files and a store's output. A hidden file that looks like data counts as skipped."""
        store_prefixes, visible = _get_store_prefixes(files), {}
        for file, size in files.items():
            if file.url.startswith(store_prefixes):
                continue
            if not any(map(_is_hidden, file.relative_to(directory).split("/"))):
                visible[file] = size
            elif self._matches(file, self.extensions):
                self.skipped[file] = size
        return visible

    def _select(self, files: FileSizes, explicit: Container[StoragePath] = ()) -> FileSizes:
        saved_files: Container[StoragePath] = ()
        if self.rotated:
            files, saved_files = _resolve_saved_datasets(files)
        selected = {
            file: size
            for file, size in files.items()
            if self._matches(file, self.extensions) or file in explicit or file in saved_files
        }
        if not selected:
            selected = {file: size for file, size in files.items() if self._matches(file, self.fallback_extensions)}
        if len(selected) < len(files):
            self.skipped |= {file: size for file, size in files.items() if file not in selected}
        return selected

    def _matches(self, file: StoragePath, extensions: tuple[str, ...]) -> bool:
        return file.name.lower().endswith(extensions) or (self.rotated and get_base_name(file).endswith(extensions))


def _resolve_saved_datasets(files: FileSizes) -> tuple[FileSizes, set[StoragePath]]:
    """Return `files` without the metadata and caches of `save_to_disk` directories, and the data files of those."""
    data_files, auxiliary_files = set[StoragePath](), set[StoragePath]()
    for state in (file for file in files if file.url.endswith("/state.json")):
        directory = state.parent
        if directory / "dataset_info.json" not in files:
            continue
        try:
            listed = {directory / item["filename"] for item in json.loads(state.read())["_data_files"]}
        except ValueError, LookupError, TypeError:
            raise UsageError(f"{state} is damaged. Save the dataset again.") from None
        if missing := listed - files.keys():
            raise UsageError(f"{min(missing)} is missing, although {state.name} lists it. Save the dataset again.")
        data_files |= listed
        auxiliary_files |= {state, directory / "dataset_info.json", directory.parent / "dataset_dict.json"}
        auxiliary_files |= {file for file in files if file.url.startswith(f"{directory.url}/cache-")}
    return {file: size for file, size in files.items() if file not in auxiliary_files}, data_files


def _match_patterns(path: str, *patterns: str) -> bool:
    return any(map(PurePosixPath(path).full_match, patterns))


def _get_store_prefixes(files: FileSizes) -> tuple[str, ...]:
    """Return the URL prefixes of what a store among `files` wrote. A run must not read the last run's output."""
    prefixes: list[str] = []
    for marker in (file.url for file in files if file.name == MARKER):
        directories = tuple(f"{marker.removesuffix(MARKER)}{name}/" for name in _STORE_DIRS)
        if any(file.url.startswith(directories) for file in files):
            prefixes += [marker, *directories]
    return tuple(prefixes)


def _is_hidden(name: str) -> bool:
    """Match what tools leave beside data: `.ipynb_checkpoints`, `_SUCCESS`, `__MACOSX`, a spreadsheet's lock file."""
    return name.startswith((".", "_", "~$"))
