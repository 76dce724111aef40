"""Reads the rows that a stored version sampled, for `sample.extend`."""

import polars as pl

from curation.errors import UsageError
from curation.store.layout import MANIFEST, Store, list_visible_files, scan_parquet
from curation.store.records import Manifest


def find_extended_version(store: Store, name: str) -> Manifest | None:
    """Return the version `name`, or the one that `forget` replaced it with. `latest` is None in a store without any."""
    if name == "latest" and not store.versions.list_children():
        return None
    replacements = {file.name: file.read().decode() for file in list_visible_files(store.withdrawn)}
    replacements = {old: new for old, new in replacements.items() if not (store.versions / old / MANIFEST).get_size()}
    if name not in store.read_tags():
        name = next((new for old, new in replacements.items() if old.startswith(name) and new), name)
    while replacements.get(name):
        name = replacements[name]
    try:
        return store.get_manifest(name)
    except UsageError as error:
        raise UsageError(f"sample.extend: {error}") from None


def read_earlier_ranks(store: Store, manifest: Manifest) -> pl.DataFrame:
    """Return the `row_id` and `earlier_rank` of the version's sample.

    A ledger also has the sampled rows that a later step dropped. Without one, the version's rows all get rank 0.
    """
    runs = [run for run in store.list_runs() if run.version == manifest.version]
    for run in reversed(runs):
        files = list_visible_files(store.get_ledger_directory(run.id))
        if files and any("sample_rank" in step.signals for step in run.steps):
            return scan_parquet(files).select("row_id", earlier_rank="sample_rank").drop_nulls().collect()
    rank = pl.lit(0, pl.UInt32)
    datasets = (store.scan_dataset(manifest, name) for name in manifest.datasets)
    return pl.concat(rows.select(row_id="id", earlier_rank=rank) for rows in datasets).collect()
