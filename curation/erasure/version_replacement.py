"""Replaces an immutable version by one without the forgotten rows."""

from collections.abc import Sequence

from curation.engine.dataset_subset import write_dataset_subset
from curation.engine.version_commit import commit_version, compute_version_id
from curation.erasure.intact_store import Ledgers
from curation.erasure.row_lookup import match_forgotten_rows
from curation.store.layout import MANIFEST, RECORD, Store
from curation.store.paths import StoragePath
from curation.store.records import Manifest, StepCounts
from curation.store.shared_files import SharedFiles


def replace_version(
    store: Store, ledgers: Ledgers, old: Manifest, ids: Sequence[str], staging: StoragePath, shared: SharedFiles
) -> str | None:
    """Commit `old` without the rows that match `ids`, withdraw `old`, and return the new version."""
    datasets = {
        name: write_dataset_subset(store, old, name, lambda rows: ~match_forgotten_rows(rows, ids), staging, shared)
        for name in old.datasets
    }
    version = compute_version_id(old.recipe, datasets) if any(dataset.rows for dataset in datasets.values()) else None
    if version:
        runs = [run for run in store.list_runs() if run.version == old.version]
        runs.sort(key=lambda run: not ledgers[run.id])  # Only a run with a ledger has been recounted.
        funnel = [StepCounts(**step.model_dump()) for run in runs[:1] for step in run.steps]
        manifest = old.model_copy(update={"version": version, "datasets": datasets, "funnel": funnel})
        commit_version(store, manifest, staging)
    withdraw_version(store, old.version, version, None if version else "Every row that it kept was forgotten.")
    return version


def withdraw_version(store: Store, version: str, replacement: str | None, problem: str | None) -> None:
    """Move the tags and runs of `version` to `replacement`, then delete `version`."""
    (store.withdrawn / version).write((replacement or "").encode())
    for tag in [store.tags / name for name, tagged in store.read_tags().items() if tagged == version]:
        tag.write(replacement.encode()) if replacement else tag.delete()
    for run in (run for run in store.list_runs() if run.version == version):
        updated = run.model_copy(update={"version": replacement, "problem": problem})
        (store.runs / run.id / RECORD).write(updated.encode())
    (store.versions / version / MANIFEST).delete()
    (store.versions / version).delete()
