import numpy as np
import polars as pl
import pytest

from curation.engine.executors.executor import Executor
from curation.engine.shuffle import PartitionedFrame
from curation.steps import ranks
from curation.store.paths import resolve_path


def create_rows(row_count, part_count, partitions, scratch):
    """Half of the values are 0, and a group's values are unlike the others'."""
    random = np.random.default_rng(row_count)
    groups = random.integers(3, size=row_count)
    values = random.integers(2, size=row_count) * (random.normal(size=row_count) + 3 * groups).round(2)
    frame = pl.DataFrame({"group": groups, "value": values, "name": random.integers(5, size=row_count)})
    frame = frame.with_row_index("order")
    size = row_count // part_count + 1
    parts = [frame.slice(index * size, size).clone for index in range(part_count)]
    return frame, PartitionedFrame(Executor(), resolve_path(scratch), parts, partitions)


@pytest.mark.parametrize(("row_count", "part_count", "partitions"), [(0, 2, 2), (1, 3, 4), (500, 1, 1), (2_000, 5, 7)])
@pytest.mark.parametrize("tiebreakers", [[], ["name"]])
def test_ranks_equal_those_of_one_frame(tmp_path, row_count, part_count, partitions, tiebreakers):
    frame, rows = create_rows(row_count, part_count, partitions, tmp_path)
    ranked, totals = ranks.add_ranks(rows, *tiebreakers)
    lowest, highest = (pl.struct("value", *tiebreakers).rank(method).over("group") for method in ("min", "max"))
    expected = frame.with_columns(lower_count=lowest - 1, equal_count=highest - lowest + 1)
    assert pl.concat(ranked.collect(pl.DataFrame.clone)).sort("order").rows() == expected.rows()
    assert totals == dict(frame["group"].value_counts().rows())


def test_no_worker_ranks_much_more_than_its_share(tmp_path, monkeypatch):
    rank_keys, sizes = ranks._rank_keys, []
    monkeypatch.setattr(ranks, "_rank_keys", lambda part, *rest: sizes.append(part().height) or rank_keys(part, *rest))
    ranks.add_ranks(create_rows(8_000, 8, 8, tmp_path)[1])
    assert len(sizes) == 8 and max(sizes) < 1_500
