"""Reads a version's Parquet files, and writes the data files of a published or exported copy."""

import hashlib
import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from curation.engine.output import format_stem, get_file_split, write_dataset_file
from curation.store.layout import Store, scan_parquet
from curation.store.paths import StoragePath, resolve_path
from curation.store.records import File, Manifest
from curation.store.shared_files import ROW_GROUP_BYTES

IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_DECODE_IMAGES = {"huggingface": json.dumps({"info": {"features": {"images": [{"_type": "Image"}]}}})}
_THREAD_COUNT = 4


@dataclass(frozen=True)
class DataFile:
    config: str
    split: str
    file: File
    schema: pa.Schema
    source: StoragePath
    """A temporary file, which exists only until the iterator advances."""


def list_dataset_files(store: Store, manifest: Manifest, dataset: str) -> list[StoragePath]:
    return [store.versions / manifest.version / file.path for file in manifest.datasets[dataset].files]


def iter_dataset_frames(store: Store, manifest: Manifest, dataset: str) -> Iterator[pl.DataFrame]:
    """Yield the rows of `dataset`, one frame for each file."""
    return (scan_parquet([file]).collect() for file in list_dataset_files(store, manifest, dataset))


def list_extra_columns(manifest: Manifest, dataset: str) -> list[str]:
    """Return the recipe's `columns` for `dataset`."""
    return manifest.recipe["datasets"][dataset].get("columns", [])


def read_publishable_rows(file: StoragePath) -> pl.DataFrame:
    """Read `file` without the input's ids, which can hold a user id or address and link a row to the logs."""
    return scan_parquet([file]).drop("source_id", "conversation_id", strict=False).collect()


def map_parquet_files[T](function: Callable[[StoragePath], T], files: Iterable[StoragePath]) -> list[T]:
    """Apply `function` to the Parquet files among `files`, in a thread pool."""
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        return list(pool.map(function, [file for file in files if file.name.endswith(".parquet")]))


def iter_stored_files(store: Store, manifest: Manifest, dataset: str, config: str) -> Iterator[DataFile]:
    """Yield one publishable file for each stored file of `dataset` and each split of its rows."""
    held_out = _read_held_out_origins(store, manifest, dataset)

    def stage_file(number: int, source: StoragePath) -> list[DataFile]:
        rows, data_files = read_publishable_rows(source), []
        frames = {get_file_split(manifest.datasets[dataset].files[number]): rows}
        if held_out:
            splits = rows.get_column("parent_id", default=rows["id"]).replace_strict(held_out, default="train")
            frames = {split: rows.filter(splits == split) for split in splits.unique().sort()}
        for split, frame in frames.items():
            file = write_dataset_file(frame, ["id"], 0, resolve_path(staging), format_stem(dataset, split, number)).file
            copy = resolve_path(staging) / file.path
            data_files.append(
                DataFile(config, split or "train", file, _simplify_schema(pq.read_schema(copy.url)), copy)
            )
        return data_files

    with tempfile.TemporaryDirectory() as staging, ThreadPoolExecutor(_THREAD_COUNT) as pool:
        sources = list_dataset_files(store, manifest, dataset)
        for data_file in chain.from_iterable(pool.map(stage_file, count(), sources, buffersize=_THREAD_COUNT)):
            yield data_file
            data_file.source.delete()


def _read_held_out_origins(store: Store, manifest: Manifest, source: str) -> dict[str, str]:
    """Return the split of each input row that a dataset derived from `source` holds out, unless `source` has `splits`.

    Otherwise the published `train` of `source` would have the test queries of that dataset.
    """
    sections, lineage, held_out = manifest.recipe["datasets"], {source}, dict[str, str]()
    for name, section in sections.items() if not sections[source].get("splits") else ():
        if section["from"] in lineage:
            lineage.add(name)
            if section.get("splits"):
                rows = store.scan_dataset(manifest, name).filter(pl.col("split") != "train")
                held_out.update(rows.select("parent_id", "split").collect().rows())
    return held_out


def write_data_files(
    config: str, frames: Iterable[pl.DataFrame], directory: str, max_bytes: int | None = None
) -> Iterator[DataFile]:
    """Write `frames` by their `split` column: to `SPLIT.parquet`, or to numbered files of about `max_bytes`."""
    writers: dict[str, pq.ParquetWriter] = {}
    file_counts: Counter[str] = Counter()

    def close_file(split: str) -> DataFile:
        writer, file = writers.pop(split), Path(staging, split)
        writer.close()
        with file.open("rb") as content:
            sha256 = hashlib.file_digest(content, "sha256").hexdigest()
        stem = f"{split}-{file_counts[split]:05}-{sha256[:12]}" if max_bytes else split
        file_counts[split] += 1
        rows, size = pq.read_metadata(file).num_rows, file.stat().st_size
        record = File(path=f"{directory}/{stem}.parquet", rows=rows, bytes=size, sha256=sha256)
        return DataFile(config, split, record, writer.schema, resolve_path(file))

    with tempfile.TemporaryDirectory() as staging:
        for split, table in _iter_row_groups(frames):
            if split not in writers:
                writers[split] = pq.ParquetWriter(Path(staging, split), table.schema, write_statistics=False)
            writers[split].write_table(table)
            if max_bytes and Path(staging, split).stat().st_size >= max_bytes:
                yield close_file(split)
        yield from map(close_file, list(writers))


def _iter_row_groups(frames: Iterable[pl.DataFrame]) -> Iterator[tuple[str, pa.Table]]:
    for frame in frames:
        for (split,), rows in frame.partition_by("split", as_dict=True, include_key=False).items():
            schema = _simplify_schema(rows.clear().to_arrow().schema)
            schema = schema.with_metadata(_DECODE_IMAGES if "images" in rows.columns else {})
            for row_group in rows.iter_slices(1 + ROW_GROUP_BYTES * rows.height // int(rows.estimated_size())):
                yield str(split), row_group.to_arrow().cast(schema)


def _simplify_schema(schema: pa.Schema) -> pa.Schema:
    """Replace the large and dictionary types that Polars writes by types that every release of `datasets` reads."""
    return pa.schema({field.name: _simplify_type(field.type) for field in schema})


def _simplify_type(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(dtype):
        return pa.struct({field.name: _simplify_type(field.type) for field in dtype})
    if pa.types.is_nested(dtype):
        return pa.list_(_simplify_type(dtype.value_type))
    if pa.types.is_dictionary(dtype):
        return _simplify_type(dtype.value_type)
    return {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}.get(dtype, dtype)
