"""Removes the rows on a store's forgotten list from its runs, versions, signals and response cache.

Each write is atomic, and nothing is deleted before its replacement exists. A kill at any point therefore loses no other
row, and erasing again completes the work.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import polars as pl

from curation.engine.ledger import FORGOTTEN, compute_funnel
from curation.erasure import row_lookup
from curation.erasure.intact_store import IntactStore, Ledgers, is_readable
from curation.erasure.row_lookup import find_forgotten_origins, find_origins_in_version, match_forgotten_rows
from curation.erasure.version_replacement import replace_version, withdraw_version
from curation.errors import UsageError
from curation.models.cache import response_cache
from curation.publishing.copies import read_replacements
from curation.publishing.data_files import map_parquet_files
from curation.store.checksums import DamagedFileError, read_checked_parquet, write_checked_parquet
from curation.store.layout import LOG, RECORD, Store, scan_parquet
from curation.store.paths import TEMPORARY_MARKER, LocalPath, StoragePath
from curation.store.records import Run
from curation.store.shared_files import SharedFiles


def erase_forgotten_rows(store: IntactStore, ledgers: Ledgers, staging: StoragePath) -> dict[str, int]:
    """Return the numbers of signals and cached responses that were removed."""
    ids = store.read_forgotten_ids()
    for version in list_unrepairable_versions(store, ledgers, ids):
        withdraw_version(store, version, None, "Its version was damaged, so `forget` deleted it. Run the recipe again.")
    manifests = store.list_manifests()
    origins = {manifest.version: find_origins_in_version(store, ledgers, manifest, ids) for manifest in manifests}
    run_origins = {run.id: origins.get(run.version or "", []) for run in store.list_runs()}
    shared = SharedFiles()
    for run_id, files in ledgers.items():
        _erase_run(store.runs / run_id, files, [*ids, *run_origins.get(run_id, [])], shared)
        shared = SharedFiles((store.get_ledger_directory(run_id),))
    replacement = None  # Versions of similar size are from consecutive nights, and share most files.
    for manifest in sorted(manifests, key=lambda manifest: (manifest.name, sum(item.rows for item in manifest.inputs))):
        if row_lookup.count_affected_rows(store, manifest, origins[manifest.version]):
            shared = SharedFiles(tuple(store.versions / name for name in (replacement, manifest.version) if name))
            replacement = replace_version(store, ledgers, manifest, origins[manifest.version], staging, shared)
    _delete_orphaned_files(store, ids)
    response_count = response_cache.erase_entries(store.cache, [entry.removesuffix("?") for entry in ids])
    return {"signals": erase_signals(store), "replies": response_count}


def list_unrepairable_versions(store: IntactStore, ledgers: Ledgers, ids: Sequence[str]) -> list[str]:
    """Return the damaged versions, except those whose ledgers show that they hold nothing of `ids`."""
    files = {version: row_lookup.list_version_ledgers(store, ledgers, version) for version in store.damaged_versions}
    return sorted(version for version in files if not files[version] or find_forgotten_origins(files[version], ids))


def erase_signals(store: Store) -> int:
    """Return the number of erased signals. Parsed input and comparisons are deleted whole; a run rebuilds them."""
    store.parsed.delete()
    store.comparisons.delete()
    return sum(map_parquet_files(partial(_erase_signals_file, store.read_forgotten_ids()), store.signals.list_files()))


def _erase_signals_file(ids: Sequence[str], file: StoragePath) -> int:
    """A file that fails its checksum is deleted: its rows cannot be identified, and no run would reuse it."""
    try:
        rows = read_checked_parquet(file)
    except DamagedFileError:
        file.delete()
        return 0
    remaining = rows.filter(~match_forgotten_rows(rows.lazy(), ids))
    if remaining.height < rows.height:
        write_checked_parquet(file, remaining)
    return rows.height - remaining.height


def _erase_run(
    directory: StoragePath, ledger_files: list[StoragePath], ids: Sequence[str], shared: SharedFiles
) -> None:
    """A damaged sample is deleted. So are a damaged ledger and its samples, whose users can no longer be identified."""
    if not ledger_files:
        for child in directory.list_children():
            if child.name not in (RECORD, LOG):
                child.delete()
        return
    origins, samples = find_forgotten_origins(ledger_files, ids), directory.list_files().keys() - ledger_files
    map_parquet_files(lambda file: _remove_rows(file, origins) if is_readable(file) else file.delete(), samples)
    if origins:
        map_parquet_files(partial(_remove_rows, ids=origins, is_ledger=True, shared=shared), ledger_files)
        with suppress(FileNotFoundError, UsageError):  # The run never finished, or its record is damaged.
            (directory / RECORD).write(_recount_run(Run.load(directory / RECORD), scan_parquet(ledger_files)).encode())


def _remove_rows(
    file: StoragePath, ids: Sequence[str], is_ledger: bool = False, shared: SharedFiles | None = None
) -> None:
    """A ledger keeps a `forgotten` entry for each input row, as the ledger of a later run will."""
    rows = scan_parquet([file])
    is_match = match_forgotten_rows(rows, ids)
    if rows.select(is_match.any()).collect().item():
        remaining = rows.filter(~is_match).collect()
        if is_ledger:
            entries = rows.filter(is_match, pl.col("parent_id").is_null()).select("row_id", "dataset", **FORGOTTEN)
            remaining = pl.concat([remaining, entries.collect()], how="diagonal")
        (shared or SharedFiles()).encode(remaining).write(file)
        file.parent.sync()


def _recount_run(run: Run, entries: pl.LazyFrame) -> Run:
    records, kept = [], {}
    for dataset in run.kept:
        steps = run.list_steps(dataset)
        funnel = compute_funnel(entries, dataset, [step.name for step in steps], run.get_expanding_step(dataset))
        records += [step.model_copy(update=counts.model_dump()) for step, counts in zip(steps, funnel, strict=True)]
        kept[dataset] = entries.filter(dataset=dataset, status="kept").select(pl.len()).collect().item()
    return run.model_copy(update={"steps": records, "kept": kept})


def _delete_orphaned_files(store: IntactStore, ids: Sequence[str]) -> None:
    """Delete what killed processes left: temporary files, and files of uncommitted or partly withdrawn versions."""
    for directory in (store.versions, store.runs, store.signals, store.cache):
        for path in directory.path.rglob(f"*{TEMPORARY_MARKER}") if isinstance(directory, LocalPath) else []:
            path.unlink(missing_ok=True)
    for version in read_replacements(store):
        (store.versions / version).delete()
    listed = {file for manifest in store.list_manifests() for file in row_lookup.list_version_files(store, manifest)}
    listed |= {file for version in store.damaged_versions for file in (store.versions / version).list_files()}
    for file in store.versions.list_files().keys() - listed:
        if file.name.endswith(".parquet") and (not is_readable(file) or find_forgotten_origins([file], ids)):
            file.delete()
