"""Writes a subset of a committed dataset's rows, as the dataset of a new version."""

from collections.abc import Callable

import polars as pl

from curation.engine.output import WrittenFile, describe_dataset, format_stem, get_file_split, write_dataset_file
from curation.store.layout import Store, scan_parquet
from curation.store.paths import StoragePath
from curation.store.records import Dataset, Manifest
from curation.store.shared_files import SharedFiles


def write_dataset_subset(
    store: Store,
    manifest: Manifest,
    name: str,
    select_rows: Callable[[pl.LazyFrame], pl.Expr],
    staging: StoragePath,
    shared: SharedFiles,
) -> Dataset:
    """Write to `staging` the rows of each file for which the expression of `select_rows` is true."""
    dataset, row_offset = manifest.datasets[name], 0
    files: list[WrittenFile] = []
    for file in dataset.files:
        stored_rows = scan_parquet([store.versions / manifest.version / file.path])
        rows = stored_rows.filter(select_rows(stored_rows)).collect()
        if rows.height or (not files and file is dataset.files[-1]):  # An empty dataset has one file.
            stem = format_stem(name, get_file_split(file), len(files))
            files.append(write_dataset_file(rows, dataset.contract, row_offset, staging, stem, shared))
            row_offset += rows.height
    return describe_dataset(dataset.shape, dataset.contract, files)
