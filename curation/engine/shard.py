"""A shard: the rows of one task, held in a scratch file between two stages."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

import numpy as np
import polars as pl

from curation.engine.scratch_file import ScratchFile
from curation.store.paths import StoragePath

MODEL_SHARD_ROWS = 512
MODEL_SHARD_BYTES = 8 << 20
FrameNames = Mapping[int, str]
"""Each frame's name by its first `position`. Signals are cached by these names, whatever shard a frame is in."""


@dataclass(frozen=True)
class Shard:
    names: FrameNames
    file: ScratchFile
    constant: tuple[str, ...] = ()
    """Input columns that no step replaces. They are written once, and looked up by `position`."""
    base: ScratchFile | None = None
    """The file that has the `constant` columns, once `file` no longer does."""
    chunks: FrameNames = field(default_factory=lambda: {0: ""})
    """The first frame of each output chunk, by the first `position` that the chunk has in this shard."""
    weight: float = 1
    """In a dry run, the number of rows that each row represents."""

    @property
    def row_count(self) -> int:
        return self.file.row_count

    @property
    def size(self) -> int:
        return self.file.size + (self.base.size * self.file.row_count // self.base.row_count if self.base else 0)

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        base_columns = [name for name in self.constant if columns is None or name in columns]
        if not (self.base and base_columns):
            return self.file.read(columns)
        rows = self.file.read(columns and list({"position", *columns} - {*base_columns}))
        rows = rows.hstack(self.base.read(base_columns)[rows["position"]])
        return rows.select(pl.selectors.by_name(columns, require_all=False)) if columns else rows

    def with_rows(self, rows: pl.DataFrame, scratch: StoragePath) -> Shard:
        file = ScratchFile.write(rows.drop(self.constant), scratch)
        return replace(self, file=file, base=(self.base or self.file) if self.constant else None)

    def with_rejected_rows(self, rows: pl.DataFrame, scratch: StoragePath) -> Shard:
        rows = rows if rows["position"].is_sorted() else rows.sort("position", maintain_order=True)
        return Shard({}, ScratchFile.write(rows, scratch), chunks=self.chunks)

    def split_for_models(self, rows: pl.DataFrame, scratch: StoragePath) -> list[Shard]:
        """Split into small shards by input `position`, so that a row's frame name does not depend on dropped rows."""
        starts, last, row_bytes = list(self.names), rows["position"][-1], rows.estimated_size() / rows.height
        names = {
            start: f"{self.names[first]}-{index}"
            for first, end in zip(starts, [*starts[1:], last + 1], strict=True)
            for index, start in enumerate(range(first, end, MODEL_SHARD_ROWS))
        }
        ranges, max_rows = get_frame_ranges(names, rows), min(MODEL_SHARD_ROWS, MODEL_SHARD_BYTES / row_bytes)
        shards = []
        chunks, chunk_starts = list(self.chunks.values()), list(self.chunks)
        for chunk_count, chunk_frames in groupby(ranges, partial(bisect_right, chunk_starts)):
            for group in group_by_weight(chunk_frames, lambda start: len(ranges[start]), max_rows):
                file = ScratchFile.write(rows[ranges[group[0]].start : ranges[group[-1]].stop], scratch)
                shards.append(
                    Shard({start: names[start] for start in group}, file, chunks={0: chunks[chunk_count - 1]})
                )
        return shards


def count_rows(shards: Iterable[Shard]) -> int:
    return sum(shard.row_count for shard in shards)


def get_frame_ranges(names: FrameNames, rows: pl.DataFrame) -> dict[int, range]:
    """Return the index range in `rows` of each frame in `names` that has any rows."""
    ends = [*np.searchsorted(rows["position"].to_numpy(), list(names)).tolist(), rows.height]
    return {start: range(a, b) for start, a, b in zip(names, ends, ends[1:], strict=False) if a < b}


def group_by_weight[T](items: Iterable[T], get_weight: Callable[[T], float], max_weight: float) -> Iterator[list[T]]:
    """Group consecutive items up to `max_weight` in total. A heavier item forms its own group."""
    group: list[T] = []
    total = 0.0
    for item in items:
        weight = get_weight(item)
        if group and total + weight > max_weight:
            yield group
            group, total = [], 0
        group.append(item)
        total += weight
    if group:
        yield group
