"""`ScratchFile`: a frame that one task writes and later tasks read."""

import threading
import uuid
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import polars as pl
import psutil

from curation.store.paths import LocalPath, StoragePath


def _get_memory_limit() -> int:
    """Return the container's limit in bytes, or else the machine's memory."""
    with suppress(OSError, ValueError):  # Without a limit, the file is missing or holds `max`.
        return int(Path("/sys/fs/cgroup/memory.max").read_text())
    return psutil.virtual_memory().total


MAX_MEMORY_BYTES = min(4 << 30, _get_memory_limit() // 4)
MAX_GAP_BYTES = 4 << 20
"""Two ranges with a smaller gap are read as one, since a request costs more than those bytes."""

_memory_lock = threading.RLock()  # A finalizer can run while the lock is held.
_memory_bytes = 0


class InProcessScratch(LocalPath):
    """A scratch directory that no other process reads, so that frames stay in memory up to `MAX_MEMORY_BYTES`."""


@dataclass(frozen=True)
class ScratchFile:
    """Each column is an Arrow stream of its own, so a task reads only the byte ranges of the columns that it needs."""

    file: StoragePath
    row_count: int
    size: int
    columns: Sequence[str] = field(default=(), compare=False)
    offsets: Any = field(default=None, compare=False)
    frame: pl.DataFrame | None = field(default=None, compare=False, repr=False)
    """The rows, if they stay in memory. Then no file exists."""

    @classmethod
    def write(cls, frame: pl.DataFrame, scratch: StoragePath) -> Self:
        file = scratch / f"{uuid.uuid4().hex}.arrow"
        if reserve_memory(scratch, [frame := frame.clone()]):
            return cls(file, frame.height, int(frame.estimated_size()), frame=frame)
        offsets = write_streams(file, (column.to_frame() for column in frame))
        return cls(file, frame.height, int(offsets[-1]), frame.columns, offsets)

    def read(self, columns: Sequence[str] | None = None) -> pl.DataFrame:
        """Return all columns, or those of `columns` that the file has."""
        available = self.columns if self.frame is None else self.frame.columns
        names = [name for name in (available if columns is None else columns) if name in available]
        if self.frame is not None:
            return self.frame[names] if names else pl.DataFrame()
        ranges = [self.offsets[index : index + 2].tolist() for index in sorted(map(available.index, names))]
        return pl.DataFrame({frame.columns[0]: frame.to_series() for frame in read_streams(self.file, ranges)})[names]


def reserve_memory(scratch: StoragePath, frames: Sequence[pl.DataFrame]) -> bool:
    """Return whether `frames` may stay in memory. If so, each counts toward `MAX_MEMORY_BYTES` until it is freed."""
    if not isinstance(scratch, InProcessScratch):
        return False
    sizes = [int(frame.estimated_size()) for frame in frames]
    with _memory_lock:
        if _memory_bytes + sum(sizes) > MAX_MEMORY_BYTES:
            return False
        _add_memory_bytes(sum(sizes))
    for frame, size in zip(frames, sizes, strict=True):
        weakref.finalize(frame, _add_memory_bytes, -size)
    return True


def _add_memory_bytes(size: int) -> None:
    global _memory_bytes
    with _memory_lock:
        _memory_bytes += size


def write_streams(
    file: StoragePath, frames: Iterable[pl.DataFrame | None], level: pl.CompatLevel | None = None
) -> np.ndarray:
    """Write an Arrow stream for each frame. Return the offsets at which they start and end; None takes no bytes."""
    offsets = [0]

    def write(sink: IO[bytes]) -> None:
        for frame in frames:
            if frame is not None:
                frame.write_ipc_stream(
                    sink, compression="uncompressed" if isinstance(file, LocalPath) else "lz4", compat_level=level
                )
            offsets.append(sink.tell())

    file.write_with(write, durable=False)
    return np.array(offsets)


def read_streams(file: StoragePath, ranges: Sequence[Sequence[int]]) -> list[pl.DataFrame]:
    """Return the frame in each of the ascending byte `ranges`. A local file is memory-mapped."""
    import pyarrow as pa

    groups: list[list[Sequence[int]]] = []
    for start, end in ranges:
        if not groups or start - groups[-1][-1][1] > MAX_GAP_BYTES:
            groups.append([])
        groups[-1].append((start, end))
    frames = []
    for group in groups:
        first, last = group[0][0], group[-1][1]
        if isinstance(file, LocalPath):
            with pa.memory_map(file.url) as mapped:
                data = mapped.read_buffer()[first:last]
        else:
            data = pa.py_buffer(file.read(first, last))
        frames += [pl.DataFrame(pa.ipc.open_stream(data[a - first : b - first]).read_all()) for a, b in group]
    return frames
