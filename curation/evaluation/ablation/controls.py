"""Draws seeded random subsets of a dataset, and commits them as versions so that `export` and `forget` apply."""

import uuid
from functools import partial

import polars as pl

from curation.engine.dataset_subset import write_dataset_subset
from curation.engine.hashing import hash_columns
from curation.engine.version_commit import commit_version, compute_version_id
from curation.store.layout import Store
from curation.store.records import Manifest
from curation.store.scratch import open_scratch_directory
from curation.store.shared_files import SharedFiles


def read_row_ids(store: Store, manifest: Manifest, dataset: str) -> pl.DataFrame:
    """Return each row's `id` and `split`."""
    rows = store.scan_dataset(manifest, dataset)
    split = pl.col("split").cast(pl.String) if "split" in rows.collect_schema() else pl.lit("train")
    return rows.select("id", split=split).collect()


def draw_row_ids(rows: pl.DataFrame, other: pl.DataFrame, seed: str) -> pl.Series:
    """Return random ids of `rows`: from each split as many as `other` has, or all if `rows` has fewer."""
    sized = rows.join(other.group_by("split").len("size"), on="split")
    rank = hash_columns(pl.lit(seed) + pl.col("id")).rank("ordinal").over("split")
    return sized.filter(rank <= pl.col("size"))["id"]


def commit_subset(store: Store, source: Manifest, dataset: str, row_ids: pl.Series) -> Manifest:
    """Return a version with only `row_ids` of `dataset`, and the papers that those rows are expanded from."""
    if len(row_ids) == source.datasets[dataset].rows:
        return source
    papers = [name for name, contents in source.datasets.items() if contents.shape == "papers" and name != dataset]
    is_drawn = pl.col("id").is_in(row_ids.implode())
    with open_scratch_directory(store, f"ablate-{uuid.uuid4().hex}") as staging:
        shared = SharedFiles((store.versions / source.version,))
        write = partial(write_dataset_subset, store, source, staging=staging, shared=shared)
        datasets = {name: write(name, lambda _: pl.lit(True)) for name in papers}
        datasets[dataset] = write(dataset, lambda _: is_drawn)
        changes = {"version": compute_version_id(source.recipe, datasets), "datasets": datasets, "funnel": []}
        return commit_version(store, source.model_copy(update=changes), staging)
