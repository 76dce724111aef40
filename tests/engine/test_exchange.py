from functools import partial

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.engine import exchange, scratch_file
from curation.engine.executors.executor import Executor
from curation.engine.group_cache import map_groups
from curation.engine.scratch_file import InProcessScratch, ScratchFile
from curation.engine.shuffle import PartitionedFrame
from curation.store.paths import LocalPath


def split_frame(frame, part_count):
    size = -(-frame.height // part_count)
    return [frame[index * size : (index + 1) * size].clone for index in range(part_count)]


@pytest.mark.parametrize("scratch_class", [LocalPath, InProcessScratch])
@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 99), min_size=1, max_size=60), st.integers(1, 20), st.integers(1, 23))
def test_merged_slices_reach_their_targets_in_order(tmp_path_factory, scratch_class, keys, part_count, count):
    frame = pl.DataFrame({"key": keys}).with_row_index("order")
    scratch = scratch_class(str(tmp_path_factory.mktemp("scratch")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exchange, "MAX_LOCAL_FAN_IN", 2)
        patch.setattr(exchange, "MAX_BLOCKS", 3)
        patch.setattr(exchange, "MERGED_BYTES", 0)
        routed = PartitionedFrame(Executor(), scratch, split_frame(frame, part_count), 1).route(pl.col("key"), count)
    assert routed.row_count == len(keys)
    expected = [frame.filter(pl.col("key") % count == index).to_dicts() for index in range(count)]
    assert routed.collect(pl.DataFrame.to_dicts) == expected


def test_slice_reads_grow_linearly(tmp_path, monkeypatch):
    reads, read_slice = [], exchange._read_slice
    monkeypatch.setattr(exchange, "MAX_LOCAL_FAN_IN", exchange.MAX_REMOTE_FAN_IN)
    monkeypatch.setattr(exchange, "_read_slice", lambda *arguments: reads.append(1) or read_slice(*arguments))
    parts = split_frame(pl.DataFrame({"key": range(4096)}), 64)
    PartitionedFrame(Executor(), LocalPath(str(tmp_path)), parts, 64).route(pl.col("key"), 64).collect(len)
    assert len(reads) == 64 * 4 + 64


def test_slices_of_nested_strings_are_written_once(tmp_path):
    frame = pl.DataFrame({"key": range(2048), "texts": [[f"{index:0200}"] for index in range(2048)]})
    scratch = LocalPath(str(tmp_path))
    routed = PartitionedFrame(Executor(), scratch, [frame.clone], 1).route(pl.col("key"), 32)
    assert pl.concat(routed.collect(pl.DataFrame.clone)).sort("key").equals(frame)
    assert sum(scratch.list_files().values()) < 2 * frame.estimated_size()


def test_frames_past_the_memory_limit_are_written(tmp_path, monkeypatch):
    scratch, frame = InProcessScratch(str(tmp_path)), pl.DataFrame({"a": range(100), "b": range(100)})
    monkeypatch.setattr(scratch_file, "MAX_MEMORY_BYTES", scratch_file._memory_bytes + 2000)
    first, second = ScratchFile.write(frame, scratch), ScratchFile.write(frame, scratch)
    assert list(scratch.list_files()) == [second.file]
    assert first.read(["b", "c"]).equals(frame[["b"]]) and second.read(["b", "c"]).equals(frame[["b"]])
    del first
    ScratchFile.write(frame, scratch)
    assert list(scratch.list_files()) == [second.file]


def find_largest(compared, rows):
    compared += rows["key"].unique().to_list()
    return rows.select("order", largest=pl.col("value").max().over("key"))


def test_only_changed_groups_are_compared_again(tmp_path):
    def compare(frame, partitions):
        compared, scratch, cache = [], LocalPath(f"{tmp_path}/scratch"), LocalPath(f"{tmp_path}/cache")
        rows = PartitionedFrame(Executor(), scratch, [frame.with_row_index("order").clone], partitions, cache=cache)
        result = pl.concat(map_groups(rows, "key", partial(find_largest, compared)).collect(pl.DataFrame.clone))
        assert len(cache.list_files()) == partitions
        return sorted(compared), result.sort("order")["largest"].to_list()

    old = pl.DataFrame({"key": [1, 1, 2, 2, 3, 4, 4], "value": [1, 2, 3, 4, 5, 6, 7]})
    grown = pl.concat([pl.DataFrame({"key": [2, 3], "value": [9, 8]}), old])
    assert compare(old, 2) == ([1, 2, 4], [2, 2, 4, 4, 7, 7])
    assert compare(old, 2) == ([], [2, 2, 4, 4, 7, 7])
    assert compare(grown, 3) == ([2, 3], [9, 8, 2, 2, 9, 9, 8, 7, 7])
    assert compare(grown[[0, 1, 3, 2, 4, 5, 6, 7, 8]], 1)[0] == [1]
    next((tmp_path / "cache").iterdir()).write_bytes(b"damaged")
    assert compare(old, 1) == ([1, 2, 4], [2, 2, 4, 4, 7, 7])
