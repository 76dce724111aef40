"""Moves rows between partitions through scratch files, with a number of reads that is about linear in the data.

Each task writes one file with a slice for each target. If every target had to read a slice from each of many files,
reads would grow with the square of the data. The rows therefore first go to a few blocks of targets, whose slices are
merged and routed again.
"""

import math
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, islice, pairwise
from operator import call
from typing import Any

import numpy as np
import polars as pl

from curation.engine.executors.executor import Executor, Task
from curation.engine.scratch_file import read_streams, reserve_memory, write_streams
from curation.store.paths import LocalPath, StoragePath

MAX_REMOTE_FAN_IN = 16
MAX_LOCAL_FAN_IN = 256
"""The most files that a target reads slices from, on S3 and on a file system."""
MAX_SLICES = 1 << 16
"""The fan-in shrinks to keep about this many slices, since the driver holds a record of each."""
MAX_BLOCKS = 32
MERGED_BYTES = 32 << 20
MAX_MERGED_SLICES = 256
"""A task merges slices up to that stored size and this count."""
_TARGET = "_to"


@dataclass(frozen=True)
class _Slices:
    """One task's rows by slice. The last slice is empty and gives the schema."""

    file: StoragePath
    row_count: int
    offsets: np.ndarray
    frames: list[pl.DataFrame | None] = field(default_factory=list)
    """The slices, if they stay in memory."""

    def get_reader(self, index: int) -> Task[pl.DataFrame] | None:
        if self.frames:
            return None if (frame := self.frames[index]) is None else partial(pl.DataFrame.clone, frame)
        start, end = self.offsets[index : index + 2].tolist()
        return partial(_read_slice, self.file, start, end) if end > start else None


def exchange_rows(
    parts: Sequence[Task[pl.DataFrame]], target: pl.Expr, count: int, executor: Executor, scratch: StoragePath
) -> tuple[list[Task[pl.DataFrame]], int]:
    """Return a task for each `target` below `count`, which gives its rows in their order, and the total row count."""
    fan_in = MAX_LOCAL_FAN_IN if isinstance(scratch, LocalPath) else MAX_REMOTE_FAN_IN
    fan_in = max(2, min(fan_in, MAX_SLICES // count))
    blocks, span = {range(count): list(parts)}, count
    while True:
        radix = min(MAX_BLOCKS, math.ceil(max(map(len, blocks.values())) / fan_in))
        span = math.ceil(span / radix) if radix > 1 else 1
        tasks = [
            partial(_write_slices, part, target, targets, span, scratch)
            for targets, block in blocks.items()
            for part in block
        ]
        outputs = executor.run(tasks)
        remaining, merged = iter(outputs), {}
        for targets, block in blocks.items():
            files = list(islice(remaining, len(block)))
            for index, start in enumerate(range(0, len(targets), span)):
                merged[targets[start : start + span]] = _merge_slices(files, index, radix if span > 1 else len(files))
        if span == 1:
            return [task for [task] in merged.values()], sum(output.row_count for output in outputs)
        blocks, target = merged, pl.col(_TARGET)


def _write_slices(
    part: Task[pl.DataFrame], target: pl.Expr, targets: range, span: int, scratch: StoragePath
) -> _Slices:
    """Write a slice for each `span` of `targets`."""
    frame = part().with_columns(target.alias(_TARGET))
    count = math.ceil(len(targets) / span)
    indices = ((frame[_TARGET].to_numpy() - targets.start) // span).astype(np.min_scalar_type(count))
    frame = frame.drop([_TARGET] * (span == 1))[indices.argsort(kind="stable")]  # Small integers get a radix sort.
    bounds = pairwise([0, *np.bincount(indices, minlength=count).cumsum().tolist()])
    frames = [*(frame[start:end] if end > start else None for start, end in bounds), frame.clear()]
    file = scratch / f"{uuid.uuid4().hex}.slices"
    if reserve_memory(scratch, [rows for rows in frames if rows is not None]):
        return _Slices(file, frame.height, np.zeros(len(frames) + 1, int), frames)
    # For each slice of nested string views, Polars would write the whole buffer. The oldest format has no views.
    level = pl.CompatLevel.oldest() if any(dtype.is_nested() for dtype in frame.dtypes) else None
    return _Slices(file, frame.height, write_streams(file, frames, level))


def _merge_slices(files: Sequence[_Slices], index: int, min_count: int) -> list[Task[pl.DataFrame]]:
    """Return tasks that each read slice `index` of `min_count` files, or of more if the slices are small."""
    readers: list[Any] = [reader for file in files if (reader := file.get_reader(index))]
    size = sum(int(file.offsets[index + 1] - file.offsets[index]) for file in files)
    count = max(min_count, min(MAX_MERGED_SLICES, len(readers) * MERGED_BYTES // (size + 1)))
    groups = batched(readers or [files[0].get_reader(len(files[0].offsets) - 2)], count, strict=False)
    return [partial(_read_slices, group, isinstance(files[0].file, LocalPath)) for group in groups]


def _read_slice(file: StoragePath, start: int, end: int) -> pl.DataFrame:
    return read_streams(file, [(start, end)])[0]


def _read_slices(readers: Sequence[Any], is_local: bool) -> pl.DataFrame:
    with ThreadPoolExecutor(16) as pool:  # On S3 each slice is a round trip.
        return pl.concat((map if is_local else pool.map)(call, readers), rechunk=True)
