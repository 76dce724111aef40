"""Samples the shards that `plan` sends through model steps, weighted to represent all rows."""

import math
from dataclasses import replace
from functools import partial

from curation.engine.executors.executor import Executor
from curation.engine.pipeline import BoundStep
from curation.engine.scratch_file import ScratchFile
from curation.engine.shard import Shard, count_rows
from curation.store.paths import StoragePath

MIN_SHARDS = 32
MAX_SAMPLE_ROWS = 1000
MAX_BYTES = 32 << 20
MAX_UNSAMPLED_ROWS = 20_000


def sample_shards(
    shards: list[Shard],
    model_step: BoundStep,
    signals: StoragePath,
    executor: Executor,
    scratch: StoragePath,
    precedes_row_limit: bool,
) -> list[Shard]:
    """Sample shards without cached `model_step` signals separately, since they may be few and cost the most.

    If they are few and a step with a `row_limit` follows, keep all shards, so that it selects the rows of a real run.
    """
    if any(shard.weight != 1 for shard in shards):
        return shards
    get_file = partial(model_step.get_signals_file, signals)
    cached_files = get_file("").parent.list_files()
    strata: dict[bool, list[Shard]] = {}
    for shard in shards:
        strata.setdefault(all(get_file(name) in cached_files for name in shard.names.values()), []).append(shard)
    if precedes_row_limit and count_rows(strata.get(False, [])) <= MAX_UNSAMPLED_ROWS:
        return shards
    return [shard for stratum in strata.values() for shard in _sample_evenly(stratum, executor, scratch)]


def _sample_evenly(shards: list[Shard], executor: Executor, scratch: StoragePath) -> list[Shard]:
    count = min(max(MIN_SHARDS, MAX_SAMPLE_ROWS * len(shards) // count_rows(shards)), len(shards))
    sample = [shards[(2 * index + 1) * len(shards) // (2 * count)] for index in range(count)]
    stride = math.ceil(max(count_rows(sample) / MAX_SAMPLE_ROWS, sum(shard.size for shard in sample) / MAX_BYTES))
    if stride > 1:
        sample = executor.run([partial(_downsample_shard, shard, stride, scratch) for shard in sample])
    return [replace(shard, weight=count_rows(shards) / count_rows(sample)) for shard in sample]


def _downsample_shard(shard: Shard, stride: int, scratch: StoragePath) -> Shard:
    return replace(shard, file=ScratchFile.write(shard.read().gather_every(stride), scratch))
