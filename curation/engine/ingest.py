"""Reads the input into shards and assigns row ids. A row's id is a hash of its content, not of its position."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, count, groupby, pairwise
from operator import itemgetter

import numpy as np
import polars as pl

from curation.engine.executors.executor import Executor, Resources
from curation.engine.hashing import compute_digest, find_repeats, format_hex_ids
from curation.engine.input_bundles import Bundle, bundle_splits
from curation.engine.input_cache import get_cache_name, load_or_parse
from curation.engine.ledger import ORIGIN_NUMBER
from curation.engine.pipeline import Pipeline
from curation.engine.reader import FRAME_BYTES, FRAME_ROWS, SPLIT_INDEX, FileSplit, Reader
from curation.engine.row_keys import load_or_compute_keys
from curation.engine.scratch_file import ScratchFile
from curation.engine.shard import Shard, group_by_weight
from curation.engine.shuffle import PartitionedFrame
from curation.store.layout import Store
from curation.store.paths import StoragePath
from curation.store.records import Input

SHARD_ROWS = 330_000
SHARD_BYTES = 96 << 20
SHARD_FRAMES = 128
CHUNK_ROWS = 16_384
CHUNK_BYTES = 32 << 20
"""The mean size of a chunk of small frames. A frame of this size or more is a chunk of its own."""
TASK_BYTES = 128 << 20
"""The approximate number of input bytes that one task reads."""


@dataclass(frozen=True)
class _Frame:
    """The rows that share a signal file."""

    rows: pl.DataFrame
    keys: pl.DataFrame
    sources: list[tuple[str, int]]
    """The URL and row count of each split that `rows` came from, in order."""
    name: str | None
    cache_names: list[str | None]


@dataclass(frozen=True)
class _IngestedShard:
    file: ScratchFile
    names: dict[int, str]
    """Each frame's name, by the position of its first row. Names are not yet unique."""
    chunk_starts: list[int]
    sources: list[tuple[str, int, int]]
    """`_Frame.sources`, with the sum of the rows' hashes."""
    has_rejected_rows: bool
    cache_names: set[str]


@dataclass(frozen=True)
class IngestResult:
    shards: list[Shard]
    inputs: list[Input]
    has_rejected_rows: bool
    cache_names: set[str]
    """The entries of the input cache that were read or written."""


def ingest(
    pipeline: Pipeline,
    splits: list[FileSplit],
    limit: int | None,
    store: Store,
    executor: Executor,
    scratch: StoragePath,
) -> IngestResult:
    bundles = bundle_splits(splits)
    groups = _split_evenly(bundles, len(executor)) if limit is None else [bundles]
    # Each shard has a fixed cost per stage, so cheap steps get large shards if that leaves no worker idle.
    is_cheap = all(bound.step.resources == Resources() for bound in pipeline.bound_steps)
    max_rows = SHARD_ROWS if is_cheap and len(groups) >= len(executor) else FRAME_ROWS
    cache = store.parsed if limit is None else None
    tasks = [
        partial(_read_shards, pipeline.reader, group, limit, cache, max_rows, store.secret, scratch) for group in groups
    ]
    results = [result for task_results in executor.run(tasks) for result in task_results]
    counters: dict[str, Iterator[int]] = defaultdict(count)
    shards, chunk = [], ""
    for result in results:
        names = {start: f"{name}-{next(counters[name])}" for start, name in result.names.items()}
        chunks = {0: chunk} | {start: names[start] for start in result.chunk_starts}
        shards.append(Shard(names, result.file, pipeline.constant_columns, chunks=chunks))
        chunk = chunks[max(chunks)]
    inputs = _describe_inputs(splits, [source for result in results for source in result.sources])
    cache_names = {name for result in results for name in result.cache_names}
    return IngestResult(shards, inputs, any(result.has_rejected_rows for result in results), cache_names)


def _split_evenly(bundles: Sequence[Bundle], worker_count: int) -> list[Sequence[Bundle]]:
    """Group consecutive bundles evenly by size: two groups per worker, or more for a large input."""
    sizes = np.array([bundle.size + 1 for bundle in bundles])
    group_count = worker_count * max(2, math.ceil(sizes.sum() / TASK_BYTES / worker_count))
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    starts = np.unique((middles * group_count).astype(int), return_index=True)[1]
    return [bundles[start:end] for start, end in pairwise([*starts, len(bundles)])]


def _describe_inputs(splits: Sequence[FileSplit], sources: Sequence[tuple[str, int, int]]) -> list[Input]:
    sizes = {url: sum(split.size for split in group) for url, group in groupby(splits, lambda split: split.url)}
    inputs = []
    for url, group in groupby(sources, itemgetter(0)):
        rows, digest = map(sum, zip(*(source[1:] for source in group), strict=True))
        inputs.append(Input(name=url.rpartition("/")[2], bytes=sizes[url], rows=rows, digest=f"{digest % 2**64:016x}"))
    return inputs


def _read_shards(
    reader: Reader,
    bundles: Sequence[Bundle],
    limit: int | None,
    cache: StoragePath | None,
    max_rows: int,
    secret: str,
    scratch: StoragePath,
) -> list[_IngestedShard]:
    def get_shard_share(frame: _Frame) -> float:
        return max(frame.rows.height / max_rows, frame.rows.estimated_size() / SHARD_BYTES, 1 / SHARD_FRAMES)

    groups = group_by_weight(_read_frames(reader, bundles, limit, cache, secret), get_shard_share, 1)
    return [_write_shard(group, scratch) for group in groups]


def _read_frames(
    reader: Reader, bundles: Sequence[Bundle], limit: int | None, cache: StoragePath | None, secret: str
) -> Iterator[_Frame]:
    for bundle in bundles:
        parse = partial(_read_bundle, reader, bundle, limit) if bundle.name else partial(reader.read, bundle.splits[0])
        key = reader.compute_cache_key(bundle.splits) if cache else None
        key = key and hashlib.sha256(key + bytes([bool(bundle.name)])).digest()  # A bundle has a further column.
        cache_name = get_cache_name(key) if key else None
        for rows in load_or_parse(key, parse, cache) if key and cache else parse():
            if limit is not None:
                rows = rows.head(limit)
                limit -= rows.height
            if rows.height:
                row_counts = rows[SPLIT_INDEX].rle().struct.unnest().rows() if bundle.name else [(rows.height, 0)]
                sources = [(bundle.splits[index].url, row_count) for row_count, index in row_counts]
                omitted = {name: pl.lit(None, dtype) for name, dtype in reader.columns.items() if name not in rows}
                rows = rows.drop(SPLIT_INDEX, strict=False).with_columns(**omitted)
                keys, keys_name = load_or_compute_keys(rows, reader, secret, cache)
                yield _Frame(rows, keys, sources, bundle.name, [cache_name, keys_name])
            if limit == 0:
                return


def _read_bundle(reader: Reader, bundle: Bundle, limit: int | None) -> Iterator[pl.DataFrame]:
    """Yield the bundle as one frame, or as several if it expands beyond a frame's limits or reaches `limit` rows."""

    def get_frame_share(rows: pl.DataFrame) -> float:
        return max(rows.height / min(FRAME_ROWS, limit or FRAME_ROWS), rows.estimated_size() / FRAME_BYTES)

    for frames in group_by_weight(reader.read_bundle(bundle.splits), get_frame_share, 1):
        yield pl.concat(frames, how="diagonal", rechunk=True)


def _write_shard(frames: Sequence[_Frame], scratch: StoragePath) -> _IngestedShard:
    rows = pl.concat([frame.rows for frame in frames], how="diagonal", rechunk=True)
    hashes, user_keys, text_keys = pl.concat([frame.keys for frame in frames], rechunk=True)
    has_rejected_rows = "status" in rows.columns and rows["status"].is_not_null().any()
    rows = (rows if has_rejected_rows else rows.drop("status", "reason", strict=False)).with_columns(
        hashes.alias(ORIGIN_NUMBER),
        row_id=format_hex_ids(hashes),
        parent_id=pl.lit(None, pl.String),
        user_key=format_hex_ids(user_keys),
        text_key=text_keys,
        position=pl.int_range(pl.len(), dtype=pl.UInt32),
    )
    frame_starts = accumulate((frame.rows.height for frame in frames), initial=0)
    names = {start: frame.name or rows["row_id"][start] for frame, start in zip(frames, frame_starts, strict=False)}
    chunk_starts = [
        start for start, frame in zip(names, frames, strict=True) if _starts_chunk(names[start], frame.rows)
    ]
    urls, row_counts = zip(*(source for frame in frames for source in frame.sources), strict=True)
    digests = np.add.reduceat(hashes.to_numpy(), np.cumsum([0, *row_counts[:-1]])).tolist()
    sources = list(zip(urls, row_counts, digests, strict=True))
    cache_names = {name for frame in frames for name in frame.cache_names if name}
    return _IngestedShard(
        ScratchFile.write(rows, scratch), names, chunk_starts, sources, has_rejected_rows, cache_names
    )


def _starts_chunk(name: str, rows: pl.DataFrame) -> bool:
    """Whether the frame starts an output chunk; see `output_chunks`."""
    return int(compute_digest(name), 16) / 2**64 < max(rows.height / CHUNK_ROWS, rows.estimated_size() / CHUNK_BYTES)


def find_repeated_ids(rows: PartitionedFrame) -> PartitionedFrame:
    """Return `order` and the occurrence index `repeat` for each row whose `ORIGIN_NUMBER` an earlier row has."""
    return rows.map(lambda frame: frame.rename({ORIGIN_NUMBER: "id"})).by("id").map(_number_repeats).save()


def _number_repeats(ids: pl.DataFrame) -> pl.DataFrame:
    repeated = ids.filter(find_repeats(ids["id"]))
    return repeated.select("order", repeat=pl.int_range(pl.len()).over("id")).filter(pl.col("repeat") > 0)
