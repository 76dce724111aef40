"""Keeps the results of a comparison by group, so that a later run compares only the groups whose rows changed.

The cache has a file for each partition, named `INDEX-of-COUNT`. A partition is a range of key hashes, so a run with
another partition count reads the files whose ranges overlap its own. An entry's key covers every row of its group.
It is Polars' own hash, which may change between its releases; the groups are then compared again.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from curation.engine.executors.executor import Task
from curation.engine.hashing import find_indices, find_repeats
from curation.engine.shuffle import Frame, PartitionedFrame
from curation.store.checksums import hash_rows, read_cache_file, write_checked_parquet
from curation.store.paths import StoragePath


def map_groups(rows: PartitionedFrame, key: str, compare: Callable[[Frame], Frame]) -> PartitionedFrame:
    """Return `compare`'s results for the groups of two or more rows with equal `key`.

    `compare` receives whole groups, and returns `order` and signals for any of their rows. A group's result may depend
    only on its own rows and their relative `order`. The result is stored, so it must not copy text.
    """
    groups, count = rows.by(key), rows.partitions
    stored = [file for file in rows.cache.list_files() if "-of-" in file.name] if rows.cache else []
    targets = [rows.cache and rows.cache / f"{index}-of-{count}.parquet" for index in range(count)]
    parts = [
        partial(_compare_partition, part, key, compare, _select_overlapping(stored, index, count), targets[index])
        for index, part in enumerate(groups.parts)
    ]
    results = replace(groups, parts=parts).save()
    for file in set(stored) - set(targets):
        file.delete()
    return results


def _select_overlapping(files: Sequence[StoragePath], index: int, count: int) -> list[StoragePath]:
    ranges = (map(int, file.name.removesuffix(".parquet").split("-of-")) for file in files)
    return [
        file
        for file, (other_index, other_count) in zip(files, ranges, strict=True)
        if other_index * count < (index + 1) * other_count and index * other_count < (other_index + 1) * count
    ]


def _compare_partition(
    part: Task[Frame], key: str, compare: Callable[[Frame], Frame], files: list[StoragePath], target: StoragePath | None
) -> Frame:
    rows = part()
    keys = _hash_groups(rows, key)
    cached = pl.concat([pl.DataFrame(), *map(read_cache_file, files)], how="diagonal")
    results, changed = [], keys
    if cached.width:
        is_stored = (indices := find_indices(keys["_key"], cached["_key"])).is_not_null()
        results.append(keys.filter(is_stored).hstack(cached.drop("_key")[indices.drop_nulls()]))
        changed = keys.filter(~is_stored)
    if changed.height or not results:
        results.append(changed.join(compare(rows[changed["_index"].sort()]), on="order", how="left"))
    elif files == [target] and cached.height == keys.height:
        target = None
    result = pl.concat(results, how="vertical_relaxed").drop("_index")
    if target:
        write_checked_parquet(target, result.drop("order"), durable=False)
    return result.drop("_key")


def _hash_groups(rows: Frame, key: str) -> Frame:
    """Return `order`, `_index` in `rows` and a cache `_key` for each row of a group. Sorting beats grouping."""
    values = (key_hashes := rows[key].hash()).to_numpy()
    indices = np.flatnonzero(find_repeats(key_hashes))
    sort_order = np.argsort(values[indices], kind="stable")
    hashes, indices = hash_rows(rows.drop("order")[indices]).gather(sort_order), indices[sort_order]
    [starts] = np.nonzero(np.diff(values[indices], prepend=~values[indices[:1]]))
    sizes = np.diff(starts, append=len(indices))
    ranks = (np.arange(len(indices)) - starts.repeat(sizes)).astype(np.uint64)
    cache_keys = np.add.reduceat((hashes + pl.Series(ranks)).hash().to_numpy(), starts).repeat(sizes) + ranks
    return pl.DataFrame({"order": rows["order"][indices], "_index": indices, "_key": cache_keys})
