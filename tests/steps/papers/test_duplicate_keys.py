import polars as pl

from curation.engine.executors.executor import Executor
from curation.engine.shuffle import PartitionedFrame
from curation.steps.papers.duplicates import find_duplicate_papers
from curation.store.paths import resolve_path


def test_paper_with_repeated_key_does_not_match_itself(tmp_path):
    papers = pl.DataFrame(
        {"order": [0], "row_id": ["a"], "doi": ["unknown"], "title": ["unknown"], "rank": [0], "sketch": [[1, 2]]},
        schema_overrides={"order": pl.UInt64, "sketch": pl.List(pl.UInt64)},
    )
    rows = PartitionedFrame(Executor(), resolve_path(tmp_path), [papers.clone], 1)
    assert find_duplicate_papers(rows, 0.5, papers.height).collect(len) == [0]
