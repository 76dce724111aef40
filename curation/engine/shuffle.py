"""`PartitionedFrame`, a frame distributed over workers, and its shuffle. The driver holds only tasks, never rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from curation.engine.exchange import exchange_rows
from curation.engine.executors.executor import Executor, Task
from curation.engine.hashing import hash_columns
from curation.engine.scratch_file import ScratchFile
from curation.store.paths import StoragePath

Frame = pl.DataFrame
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class PartitionedFrame:
    """`map`, `zip` and `cross` are lazy; `by`, `gather`, `save` and `collect` execute the pending functions.

    Functions are pickled to workers, so they should capture settings, not data. They must accept empty frames. A
    result must not depend on the partitioning, which changes with the number of workers.
    """

    executor: Executor
    scratch: StoragePath
    parts: Sequence[Task[Frame]]
    partitions: int
    """The partition count after `by`. It is the same for all frames of one step, so that they can be zipped."""
    row_count: int | None = None
    """Known for the frame that a step is given, and after `by`, `gather` and `save`."""
    cache: StoragePath | None = None
    """The directory in which `map_groups` keeps this step's results between runs."""

    def _with_parts(self, parts: Iterable[Task[Frame]], row_count: int | None = None) -> PartitionedFrame:
        return replace(self, parts=list(parts), row_count=row_count)

    def map(self, function: Callable[[Frame], Frame]) -> PartitionedFrame:
        return self._with_parts(partial(_call, function, part) for part in self.parts)

    def zip(self, other: PartitionedFrame, function: Callable[[Frame, Frame], Frame]) -> PartitionedFrame:
        """Pair the partitions of two frames that were shuffled `by` keys of the same type."""
        return self._with_parts(partial(_call, function, *pair) for pair in zip(self.parts, other.parts, strict=True))

    def cross(self, other: PartitionedFrame, function: Callable[[Frame, Iterable[Frame]], Frame]) -> PartitionedFrame:
        """Call `function` with each partition and an iterator over all partitions of `other`."""
        iter_others = partial(map, _call, other.parts)
        return self._with_parts(partial(_call, function, part, iter_others) for part in self.parts)

    def concat(self, other: PartitionedFrame) -> PartitionedFrame:
        return self._with_parts([*self.parts, *other.parts])

    def by(self, *keys: str) -> PartitionedFrame:
        """Shuffle rows with equal `keys` into one partition, keeping their order."""
        keyed = self.map(partial(_add_partition, keys=keys, count=self.partitions))
        return keyed.route(pl.col("_to"), self.partitions)

    def gather(self) -> PartitionedFrame:
        """Move all rows into one partition. Use it for a column or a sample, not for text."""
        return self.route(pl.lit(0, pl.UInt64), 1)

    def route(self, index: pl.Expr, count: int) -> PartitionedFrame:
        """Send each row to partition `index % count`."""
        return self._with_parts(*exchange_rows(self.parts, index % count, count, self.executor, self.scratch))

    def save(self) -> PartitionedFrame:
        """Materialize the partitions, for a frame that is used more than once."""
        parts = self.collect(partial(ScratchFile.write, scratch=self.scratch))
        return self._with_parts((part.read for part in parts), sum(part.row_count for part in parts))

    def collect[T](self, function: Callable[[Frame], T]) -> list[T]:
        """Return `function`'s result for each partition. Results go to the driver, so they must be small."""
        return self.executor.run([partial(_call, function, part) for part in self.parts])


def _call[T](function: Callable[..., T], *parts: Task[object]) -> T:
    return function(*(part() for part in parts))


def _add_partition(frame: Frame, keys: Sequence[str], count: int) -> Frame:
    """Add `_to`. Each partition has a range of the keys' hash, which unlike Polars' own is the same on every node."""
    if len(keys) > 1 or not frame.schema[keys[0]].is_integer():
        key_hash = hash_columns(*keys)
    else:  # Fibonacci hashing, which is several times faster. The multiplication wraps.
        key_hash = pl.col(keys[0]).cast(pl.UInt64, wrap_numerical=True).fill_null(0) * pl.lit(_GOLDEN_RATIO, pl.UInt64)
    return frame.with_columns(_to=key_hash // 2**32 * count // 2**32)
