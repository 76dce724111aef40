"""The directories of a store, and the lookup of its versions and runs by name."""

import os
import secrets
from contextlib import suppress
from functools import cached_property

import polars as pl

from curation.errors import UsageError
from curation.store.parquet_scan import scan_files
from curation.store.paths import StoragePath, resolve_path
from curation.store.records import FORMAT, Manifest, Marker, Run

LOG = "run.log"
MANIFEST = "manifest.json"
MARKER = "store.json"
RECORD = "run.json"


class Store:
    def __init__(self, out: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(out).removeprefix("s3://"):
            raise UsageError("--out takes a directory or s3://BUCKET/PREFIX.")
        self.root = resolve_path(out)
        self.versions = self.root / "versions"
        self.tags = self.root / "tags"
        self.runs = self.root / "runs"
        self.signals = self.root / "signals"
        self.parsed = self.root / "parsed"
        self.comparisons = self.root / "comparisons"
        self.cache = self.root / "cache"
        self.indexes = self.root / "indexes"
        self.scratch = self.root / "scratch"
        self.forgotten = self.root / "forgotten"
        self.forgetting = self.root / "forgetting"
        self.withdrawn = self.root / "withdrawn"
        self.copies = self.root / "copies"

    def get_spend_directory(self, job: str) -> StoragePath:
        return self.root / "spend" / job

    def create(self) -> Store:
        """Create the store unless it exists. Refuse a directory in which cleanup would delete the user's files."""
        marker = self.root / MARKER
        if marker.get_size() is None:
            non_empty = [path.name for path in (self.scratch, self.runs, self.versions) if path.list_children()]
            if non_empty and marker.get_size() is None:  # A concurrent run writes the marker first.
                raise UsageError(f"{self.root} is not a store, but has a directory {non_empty[0]}. Use another --out.")
        try:
            marker.create(Marker(format=FORMAT, secret=secrets.token_hex(16)).encode())
        except OSError as error:
            raise UsageError(f"Cannot write to {self.root}: {error.strerror}. Use another --out.") from None
        return self.open()

    def open(self) -> Store:
        if self._marker.format > FORMAT:
            raise UsageError(f"{self.root} was written by a newer release of curation. Upgrade to open it.")
        return self

    @cached_property
    def _marker(self) -> Marker:
        try:
            return Marker.load(self.root / MARKER)
        except FileNotFoundError, NotADirectoryError:
            raise UsageError(
                f"There is no store at {self.root}. Set --out to the directory that a run wrote."
            ) from None

    @property
    def secret(self) -> str:
        """The key for hashing user ids. No version contains it, so it is never published."""
        return self._marker.secret

    def read_forgotten_ids(self) -> list[str]:
        """Return the user keys and row ids that every run excludes."""
        return [line for file in list_visible_files(self.forgotten) for line in file.read().decode().split()]

    def list_runs(self) -> list[Run]:
        """Return the finished runs, oldest first."""
        return list(map(Run.load, self._list_record_files()))

    def _list_record_files(self) -> list[StoragePath]:
        files = [directory / RECORD for directory in self.open().runs.list_children()]
        return [file for file in files if file.get_size() is not None]

    def list_manifests(self, prefix: str = "") -> list[Manifest]:
        """Return the manifests of the versions whose id starts with `prefix`."""
        files = [path / MANIFEST for path in self.open().versions.list_children() if path.name.startswith(prefix)]
        return [Manifest.load(file) for file in files if file.get_size() is not None]

    def read_tags(self) -> dict[str, str]:
        """Map each tag to its version id."""
        return {file.name: file.read().decode() for file in list_visible_files(self.tags)}

    def get_run(self, name: str) -> Run:
        """Return the last run for `latest`, the run with the id `name`, or the last run that created version `name`."""
        files = self._list_record_files()[::-1]  # Newest first and lazily, so that an old damaged record is not read.
        runs = (Run.load(file) for file in files if name in ("latest", file.parent.name))
        matches = (run for run in runs if not (run.is_ablation and name == "latest"))
        if (run := next(matches, None)) is None and files and name != "latest":
            version = self.get_manifest(name).version
            run = next((record for record in map(Run.load, files) if record.version == version), None)
        if run is None:
            raise UsageError(f"No finished run in {self.root} matches '{name}'.")
        return run

    def find_last_run(self, recipe: str) -> Run | None:
        """Return the last run of the recipe named `recipe` that made a version."""
        for directory in reversed(self.runs.list_children()):
            with suppress(OSError, UsageError):
                if (run := Run.load(directory / RECORD)).name == recipe and run.version:
                    return run
        return None

    def resolve_version_name(self, name: str) -> str:
        """Return the version id for `latest` or a tag. Any other `name` is an id prefix and is returned unchanged."""
        if name == "latest":
            # A stopped run has no outcome yet, so it does not hide the version before it.
            runs = map(Run.load, self._list_record_files()[::-1])
            last_run = next((run for run in runs if not (run.stopped or run.is_ablation)), None) or self.get_run(name)
            if last_run.version is None:
                raise UsageError(f"The last run made no version: {last_run.problem} See `curation versions`.")
            name = last_run.version
        return self.read_tags().get(name, name)

    def get_manifest(self, name: str) -> Manifest:
        prefix = self.resolve_version_name(name)
        matches = self.list_manifests(prefix) if prefix else []
        if len(matches) != 1:
            count = "several versions" if matches else "no version"
            raise UsageError(f"'{name}' names {count} in {self.root}. `curation versions` lists them.")
        return matches[0]

    def get_ledger_directory(self, run_id: str) -> StoragePath:
        return self.runs / run_id / "ledger"

    def scan_dataset(self, manifest: Manifest, dataset: str) -> pl.LazyFrame:
        return scan_parquet([self.versions / manifest.version / file.path for file in manifest.datasets[dataset].files])


def list_visible_files(directory: StoragePath) -> list[StoragePath]:
    """Return the files below `directory`, except hidden ones such as .DS_Store."""
    return [file for file in directory.list_files() if not file.name.startswith(".")]


def scan_parquet(files: StoragePath | list[StoragePath]) -> pl.LazyFrame:
    """Scan a list or a directory of Parquet files as one frame."""
    return scan_files(list_visible_files(files) if isinstance(files, StoragePath) else files)
