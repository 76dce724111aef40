"""The topic map's drop rates, exact and estimated."""

import shutil

import numpy as np
import polars as pl
import pytest

import curation
from curation.auditing.topics import assign_topics
from tests.helpers import jobs


def test_rows_join_the_nearest_topic_unless_they_resemble_none():
    rng = np.random.default_rng(0)

    def draw_vectors(axes):
        vectors = np.eye(32)[axes] + rng.normal(0, 0.1, (len(axes), 32))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    member_topics = pl.Series("topic_id", [3, 7] * 500)
    topic_ids = assign_topics(draw_vectors([7] * 500 + [9] * 500), draw_vectors(member_topics), member_topics)
    assert set(topic_ids[:500]) == {7, None} and set(topic_ids[500:]) == {None}
    assert topic_ids.count() == pytest.approx(0.75 * 500, rel=0.1)


def test_later_steps_are_exact_earlier_ones_are_estimated_and_forget_updates_both(shaped_job, tmp_path):
    out, entries = shutil.copytree(shaped_job.out, tmp_path / "store"), jobs.read_ledger(shaped_job.summary)
    topics = curation.audit(out=out)["topics"]["values"]
    for topic in topics:
        members = entries.filter(topic_id=topic["value"])
        counts = {"reached": members.height, "removed": members.filter(step="sample").height}
        assert (topic["rows"], topic["steps"]["queries.sample"]) == (members.height, counts)
        # The encoder knows no word of the rows that are too short.
        assert topic["steps"]["queries.length"]["is_estimate"] and topic["steps"]["queries.length"]["removed"] == 0

    (estimates_file,) = out.glob("runs/*/topic_estimates.parquet")
    estimated_count = pl.read_parquet(estimates_file).height
    curation.forget(user=["user-0", "user-1"], out=out)
    assert pl.read_parquet(estimates_file).height == estimated_count - 1
    remaining = curation.audit(out=out)["topics"]["values"]
    assert sum(topic["rows"] for topic in remaining) == sum(topic["rows"] for topic in topics) - 1
