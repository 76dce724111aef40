"""Finds the runs, versions and derived files that `gc` deletes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from curation.errors import UsageError
from curation.publishing.copies import read_copies, read_replacements, resolve_version
from curation.store.layout import Store
from curation.store.paths import LocalPath, StoragePath, resolve_path
from curation.store.records import Run
from curation.store.references import ABLATE_PREFIX, REFERENCES, References

_FRAME_NAME = re.compile(r"-((?:[0-9a-f]{16}|first)-\d+)(?:-\d+)?\.parquet$")
_DECISIONS_NAME = re.compile(r"[0-9a-f]{16}\.parquet")
_BUILT_IN_INDEX = re.compile(r"[0-9a-f]{16}-")


@dataclass(frozen=True)
class Garbage:
    versions: list[StoragePath]
    runs: list[StoragePath]
    derived: list[StoragePath]
    """Signals, indexes, parsed input and comparisons."""

    def compute_size(self) -> int:
        """Return the bytes that deleting it frees. A hard-linked file counts only if all its links are garbage."""
        paths = [*self.versions, *self.runs, *self.derived]
        sizes = {
            file: size for path in paths for file, size in (path.list_files() or {path: path.get_size() or 0}).items()
        }
        stats = [file.path.stat() for file, size in sizes.items() if size and isinstance(file, LocalPath)]
        link_counts = Counter(stat.st_ino for stat in stats)
        freed = {stat.st_ino: stat.st_size for stat in stats if link_counts[stat.st_ino] >= stat.st_nlink}
        return sum(freed.values()) if stats else sum(sizes.values())


def find_garbage(store: Store, keep: int, live_ids: Collection[str]) -> Garbage:
    """Return all but what the last `keep` runs, the running jobs `live_ids` and the protected versions need."""
    # Jobs are read first, so that one which finishes meanwhile is seen in at least one role.
    live = list(filter(None, (_read_references(store, run_id) for run_id in live_ids)))
    runs = store.list_runs()
    cutoff = min((run.id for run in [run for run in runs if not run.is_ablation][-keep:]), default="")
    recent = [run for run in runs if run.id >= cutoff or run.id in live_ids]
    recorded = [_read_references(store, run.id) for run in recent]
    references = [*filter(None, recorded), *live]
    versions = list_protected_versions(store) | {run.version for run in recent} | {job.version for job in live}
    versions |= _list_extended_versions(store, references)
    stored_versions = _list_directories(store.versions)
    last_version = next((run.version for run in reversed(runs) if run.version and not run.is_ablation), None)
    if last_version and not any(run_id.startswith(ABLATE_PREFIX) for run_id in live_ids):
        versions |= {last_version, *_list_ablation_versions(store, versions, recent)}
    else:  # The last version is unknown without its run, and `ablate` commits versions that no run names.
        versions |= {path.name for path in stored_versions}
    # `forget` finds a user's rows in a version through the ledger of one of its runs.
    run_ids = {*live_ids, *{run.version: run.id for run in runs if run.version and run.version in versions}.values()}
    return Garbage(
        versions=[path for path in stored_versions if path.name not in versions],
        runs=[path for path in _list_directories(store.runs) if path.name < cutoff and path.name not in run_ids],
        # A run of an earlier release has no references, and may use any file.
        derived=_find_unreferenced_files(store, references) if recorded and all(recorded) else [],
    )


def _list_directories(parent: StoragePath) -> list[StoragePath]:
    return [path for path in parent.list_children() if path.get_size() is None]


def _list_extended_versions(store: Store, references: Sequence[References]) -> set[str | None]:
    """Return the versions that a step reads, such as the one in `sample.extend`."""
    paths = {store.root / prefix for item in references for prefix in item.prefixes if prefix.startswith("versions/")}
    replacements = read_replacements(store)
    return {resolve_version(path.name, replacements) for path in paths}


def _list_ablation_versions(store: Store, kept: Collection[str | None], recent: Sequence[Run]) -> list[str]:
    """A control has no run. It stays while an ablation is `recent`, and a `kept` one needs the ledger of its pool."""
    manifests = [manifest for manifest in store.list_manifests() if manifest.is_ablation]
    if any(run.is_ablation for run in recent):
        return [manifest.version for manifest in manifests]
    sources = [(manifest.recipe, manifest.inputs) for manifest in manifests if manifest.version in kept]
    return [manifest.version for manifest in manifests if (manifest.recipe, manifest.inputs) in sources]


def list_protected_versions(store: Store) -> set[str | None]:
    """Return the tagged and published versions, and those with an export in place, which `forget` must still find."""
    versions: set[str | None] = set(store.read_tags().values())
    replacements = read_replacements(store)
    for file, copy in read_copies(store).items():
        if copy is None:
            raise UsageError(f"{file} is damaged and may name a published version. Tag that version, then delete it.")
        if copy.verb == "publish" or _exists(resolve_path(copy.target)):
            versions |= {resolve_version(version, replacements) for version in copy.versions}
    return versions


def _exists(path: StoragePath) -> bool:
    return path.get_size() is not None or bool(path.list_children())


def _read_references(store: Store, run_id: str) -> References | None:
    with suppress(FileNotFoundError, UsageError):
        return References.load(store.runs / run_id / REFERENCES)
    return None


def _find_unreferenced_files(store: Store, references: Sequence[References]) -> list[StoragePath]:
    prefixes = tuple({prefix for item in references for prefix in item.prefixes})
    is_reading = any(item.frames is None for item in references)
    frames = {frame for item in references for frame in item.frames or ()}

    def is_referenced(file: StoragePath) -> bool:
        if _DECISIONS_NAME.fullmatch(file.name):
            return file.relative_to(store.root) in prefixes
        return not (match := _FRAME_NAME.search(file.name)) or match[1] in frames

    indexes = [path for path in store.indexes.list_children() if _BUILT_IN_INDEX.match(path.name)]
    parsed = [] if is_reading else store.parsed.list_children()
    garbage = []
    for path in [*store.signals.list_children(), *store.comparisons.list_children(), *indexes, *parsed]:
        if not path.relative_to(store.root).startswith(prefixes):
            garbage.append(path)
        elif path.parent == store.signals and not is_reading:
            garbage += [file for file in path.list_files() if not is_referenced(file)]
    return garbage
