"""Divides a run's final rows among files at boundaries that do not move when the input grows.

A chunk is a sequence of input frames. Whether a frame starts one depends only on its own name and size, not on shards
or workers, so an unchanged chunk gives the same files in the next run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby

import polars as pl

from curation.engine.executors.executor import Executor
from curation.engine.shard import Shard, group_by_weight

FILE_BYTES = 64 << 20


@dataclass(frozen=True)
class Chunk:
    first_frame: str
    index: int
    shards: list[Shard]


def list_chunks(shards: Sequence[Shard], max_bytes: float = FILE_BYTES) -> list[Chunk]:
    """Return the chunks that `shards` have rows of. One whose rows have grown past `max_bytes` is divided."""
    members = defaultdict(list)
    for shard in shards:
        for first_frame in shard.chunks.values():
            members[first_frame].append(shard)
    chunks: list[Chunk] = []
    for first_frame, chunk_shards in members.items():
        for group in group_by_weight(chunk_shards, lambda shard: shard.size / len(shard.chunks), max_bytes):
            chunks.append(Chunk(first_frame, len(chunks), group))
    return chunks


def map_chunks[T](
    function: Callable[[Chunk, pl.DataFrame], T], chunks: Sequence[Chunk], columns: list[str] | None, executor: Executor
) -> list[T]:
    """Return `function`'s result for each chunk and its rows. Chunks that start in one shard share a task."""
    groups = [list(group) for _, group in groupby(chunks, lambda chunk: chunk.shards[0].file)]
    results = executor.run([partial(_map_group, function, group, columns) for group in groups])
    return [result for group_results in results for result in group_results]


def _map_group[T](
    function: Callable[[Chunk, pl.DataFrame], T], chunks: Sequence[Chunk], columns: list[str] | None
) -> list[T]:
    shards = {shard.file: shard for chunk in chunks for shard in chunk.shards}
    read = cache(lambda file: shards[file].read(columns and list(dict.fromkeys([*columns, "position"]))))

    def iter_rows(chunk: Chunk) -> Iterator[pl.DataFrame]:
        for shard in chunk.shards:
            bounds, index = [*shard.chunks, 2**32 - 1], list(shard.chunks.values()).index(chunk.first_frame)
            start, end = (rows := read(shard.file))["position"].to_numpy().searchsorted(bounds[index : index + 2])
            yield rows[start:end]

    return [function(chunk, pl.concat(iter_rows(chunk), how="diagonal", rechunk=True)) for chunk in chunks]
