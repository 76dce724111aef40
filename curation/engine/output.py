"""Writes a run's final rows to the Parquet files of the ledger and the datasets."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from curation.engine import ledger
from curation.engine.executors.executor import Executor
from curation.engine.hashing import compute_digest, hash_columns
from curation.engine.output_chunks import Chunk, list_chunks, map_chunks
from curation.engine.pipeline import BoundStep, DatasetPipeline
from curation.engine.splits import KEY_COLUMNS, SPLITS, assign_splits
from curation.engine.stage_runner import DatasetResult
from curation.store.paths import StoragePath
from curation.store.records import Dataset, File
from curation.store.shared_files import SharedFiles


@dataclass(frozen=True)
class WrittenFile:
    file: File
    digest: int


def write_dataset_file(
    rows: pl.DataFrame,
    contract: Sequence[str],
    start: int,
    directory: StoragePath,
    stem: str,
    shared: SharedFiles | None = None,
) -> WrittenFile:
    """Write a dataset's rows from index `start`. The sum of file digests is independent of file boundaries."""
    index = pl.int_range(start, start + rows.height, dtype=pl.UInt64)
    key = f"curation-digest-{compute_digest([start, contract])}"

    def describe() -> dict[str, str]:
        return {key: str(rows.select(hash_columns(index, *contract).sum()).item())}

    encoded = (shared or SharedFiles()).encode(rows, describe)
    digest = int(encoded.metadata.get(key) or describe()[key])  # A shared file may have had another `start`.
    sha256 = hashlib.sha256(encoded.data).hexdigest()
    path = f"{stem}-{sha256[:12]}.parquet"  # With the hash in the name, a concurrent run cannot change the content.
    encoded.write(directory / path)
    return WrittenFile(File(path=path, rows=rows.height, bytes=len(encoded.data), sha256=sha256), digest)


def describe_dataset(shape: str, contract: Sequence[str], written_files: Sequence[WrittenFile]) -> Dataset:
    files = [written.file for written in written_files]
    digest, row_count = sum(written.digest for written in written_files) % 2**64, sum(file.rows for file in files)
    return Dataset(shape=shape, contract=list(contract), digest=digest, rows=row_count, files=files)


@dataclass(frozen=True)
class OutputDirectories:
    ledger: StoragePath
    staging: StoragePath
    """For the datasets, until their version is committed."""
    shared: SharedFiles


def write_outputs(
    results: Sequence[DatasetResult], executor: Executor, output: OutputDirectories
) -> dict[str, Dataset]:
    schema = ledger.merge_signals(result.dataset.signals for result in results)
    datasets = {}
    for result in results:
        dataset, chunks = result.dataset, list_chunks(result.kept)
        # Custom signals can change under an unchanged recipe, so the version id covers them too.
        custom_signals = _list_signals(bound for bound in dataset.bound_steps if bound.is_custom)
        contract = list(dict.fromkeys(["id", *dataset.schema.contract, *custom_signals, *_list_added(dataset)]))
        writer = _ChunkWriter(dataset, schema, contract, output, _plan_files(dataset, chunks, executor))
        written = [file for files in map_chunks(writer.write_kept, chunks, None, executor) for file in files]
        written = written or writer.write_kept(Chunk("", 0, []), pl.DataFrame(schema=dataset.columns))
        map_chunks(writer.write_rejected, list_chunks(result.rejected, math.inf), list(schema), executor)
        written.sort(key=lambda item: SPLITS.index(get_file_split(item.file) or "train"))
        datasets[dataset.name] = describe_dataset(dataset.schema_name, contract, written)
    output.ledger.sync()
    return datasets


def format_stem(dataset: str, split: str | None, index: int) -> str:
    """`load_dataset` infers a file's split from the start of its name."""
    return f"{dataset}/{split}-{index:05}" if split else f"{dataset}/{index:05}"


def get_file_split(file: File) -> str | None:
    """Return the split of `format_stem`, or None if the file's dataset has no `splits`."""
    prefix = file.path.rpartition("/")[2].partition("-")[0]
    return prefix if prefix in SPLITS else None


def _plan_files(dataset: DatasetPipeline, chunks: list[Chunk], executor: Executor) -> list[dict[str | None, int]]:
    """Return the dataset's index of each file's first row, by chunk and split. Rows are ordered by split first."""
    columns = [name for name in KEY_COLUMNS if name in dataset.columns] if dataset.splits else ["position"]
    counts = map_chunks(partial(_count_splits, dataset.splits), chunks, columns, executor) or [{None: 0}]
    starts, start = [dict[str | None, int]() for _ in counts], 0
    for split in (None, *SPLITS):
        for chunk_starts, chunk_counts in zip(starts, counts, strict=True):
            if split in chunk_counts:
                chunk_starts[split], start = start, start + chunk_counts[split]
    return starts


def _count_splits(shares: Mapping[str, float], chunk: Chunk, rows: pl.DataFrame) -> dict[str | None, int]:
    if rows.is_empty():
        return {}
    return dict(assign_splits(rows, shares).value_counts().rows()) if shares else {None: rows.height}


def _list_added(dataset: DatasetPipeline) -> list[str]:
    """Return the columns that the recipe's `columns` and `splits` add."""
    return [*dataset.extra_columns, *["split"] * bool(dataset.splits)]


def _list_signals(bound_steps: Iterable[BoundStep]) -> list[str]:
    """Return the signals that a dataset has."""
    published = [bound for bound in bound_steps if bound.step.publishes_signals]
    return [name for bound in published for name in bound.signals if name not in bound.ledger_only_signals]


@dataclass(frozen=True)
class _ChunkWriter:
    dataset: DatasetPipeline
    ledger_schema: Mapping[str, pl.DataType]
    contract: list[str]
    output: OutputDirectories
    starts: list[dict[str | None, int]]

    def write_kept(self, chunk: Chunk, rows: pl.DataFrame) -> list[WrittenFile]:
        dataset, output = self.dataset, self.output
        if not (starts := self.starts[chunk.index]):
            return []
        if dataset.splits:
            rows = rows.with_columns(assign_splits(rows, dataset.splits))
        self._write_ledger_file(self._build_entries(rows.with_columns(status=pl.lit("kept"))), "kept", chunk)
        built = dataset.schema.build(rows).cast(dataset.schema.contract)
        names = ["source_id", *(["parent_id"] if dataset.source else []), *_list_signals(dataset.bound_steps)]
        names = [name for name in dict.fromkeys([*names, *_list_added(dataset)]) if name not in built]
        frame = pl.DataFrame([rows["row_id"].alias("id"), *built, *rows[names]])
        write = partial(write_dataset_file, contract=self.contract, directory=output.staging, shared=output.shared)
        return [
            write(
                frame.filter(split=split) if split else frame,
                start=start,
                stem=format_stem(dataset.name, split, chunk.index),
            )
            for split, start in starts.items()
        ]

    def write_rejected(self, chunk: Chunk, rows: pl.DataFrame) -> None:
        """Each comparing step has its own file, since new rows change its entries most often."""
        comparing = [bound.name for bound in self.dataset.bound_steps if bound.step.compares]
        masks = {name: rows["step"] == name for name in comparing} | {"": ~rows["step"].is_in(comparing)}
        for name, mask in masks.items():
            if mask.any():
                self._write_ledger_file(self._build_entries(rows.filter(mask)), "ended", chunk, name)

    def _build_entries(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows[[name for name in {**ledger.COLUMNS, **self.dataset.signals} if name in rows.columns]]
        return ledger.conform_to_schema(rows.with_columns(dataset=pl.lit(self.dataset.name)), self.ledger_schema)

    def _write_ledger_file(self, entries: pl.DataFrame, kind: str, chunk: Chunk, step: str = "") -> None:
        name = f"{self.dataset.name}-{kind}-{chunk.index:05}{f'-{step}' if step else ''}.parquet"
        self.output.shared.encode(entries).write(self.output.ledger / name)
