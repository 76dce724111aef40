"""Builds the topic map's data, and estimates the topics of the rows that were dropped before the `topics` step."""

from collections.abc import Collection
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from curation.auditing.breakdowns import build_breakdown
from curation.auditing.finished_run import FinishedRun
from curation.engine.job import Job
from curation.engine.shard import count_rows
from curation.store.layout import Store, scan_parquet
from curation.store.paths import StoragePath

TOPIC_ID = "topic_id"
TOPIC_NAME = "topic"
TOPIC_TYPICALITY = "topic_typicality"
TOPIC_POSITION = ("topic_x", "topic_y")
_MAX_EMBEDDED_ROWS = 30_000
_MIN_SIMILARITY_QUANTILE = 0.25
"""A dropped row joins its nearest topic if it is nearer to the centroid than this share of the topic's own rows."""


def get_estimates_file(store: Store, run: str) -> StoragePath:
    return store.runs / run / "topic_estimates.parquet"


def has_topics(signals: Collection[str]) -> bool:
    return all(name in signals for name in (TOPIC_ID, TOPIC_NAME, TOPIC_TYPICALITY, *TOPIC_POSITION))


def store_topic_estimates(job: Job) -> None:
    """Write the `topic_id`, or null, of a uniform sample of the rows that ended before the step that finds topics."""
    for result in (result for result in job.results if result.rejected):
        steps = result.dataset.bound_steps
        for index, bound in enumerate(steps):
            if index and has_topics(bound.signals):
                row_count = count_rows(result.kept) + sum(file.row_count for file in result.rejected)
                max_hash = (2**64 - 1) * min(row_count, _MAX_EMBEDDED_ROWS) // row_count
                rows = job.collect_final_rows(result, ["row_id", "parent_id", "step", "query", TOPIC_ID])
                sample = rows.map(partial(_sample_rows, max_hash, [earlier.name for earlier in steps[:index]]))
                file = get_estimates_file(job.runner.store, job.id)
                sample.gather().collect(partial(_write_estimates, bound.step.context.encoder, file))
                return


def _sample_rows(max_hash: int, earlier_steps: list[str], rows: pl.DataFrame) -> pl.DataFrame:
    is_relevant = pl.col(TOPIC_ID).is_not_null() | pl.col("step").is_in(earlier_steps)
    return rows.filter(pl.col("row_id").hash() <= pl.lit(max_hash, pl.UInt64), is_relevant)


def _write_estimates(encoder_name: str, file: StoragePath, rows: pl.DataFrame) -> None:
    from curation.models.encoders import load_encoder  # Every run imports this module, and few need an encoder.

    rows = rows.sort("row_id")
    members, dropped = rows.drop_nulls(TOPIC_ID), rows.filter(pl.col(TOPIC_ID).is_null())
    if members.height and dropped.height:
        encoder = load_encoder(encoder_name)
        member_vectors, vectors = (encoder.encode(part["query"].fill_null("").to_list()) for part in (members, dropped))
        topic_ids = assign_topics(vectors, member_vectors, members[TOPIC_ID])
        file.write_with(dropped.select("row_id", "parent_id", topic_ids).write_parquet)


def assign_topics(vectors: np.ndarray, member_vectors: np.ndarray, member_topics: pl.Series) -> pl.Series:
    """Return the topic with the nearest centroid for each of `vectors`, or null if it is too far from that centroid."""
    topic_ids, labels = member_topics.unique().sort(), member_topics.to_numpy()
    groups = [member_vectors[labels == topic_id].astype(np.float32) for topic_id in topic_ids]
    centroids = np.stack([group.mean(axis=0) for group in groups])
    centroids /= np.linalg.norm(centroids, axis=1, keepdims=True).clip(min=1e-9)
    pairs = zip(groups, centroids, strict=True)
    min_similarities = np.array([np.quantile(group @ centroid, _MIN_SIMILARITY_QUANTILE) for group, centroid in pairs])
    similarities = vectors @ centroids.T
    nearest = similarities.argmax(axis=1)
    return topic_ids[nearest].set(pl.Series(similarities.max(axis=1) < min_similarities[nearest]), None)


def scan_topic_estimates(finished: FinishedRun) -> pl.LazyFrame:
    """Return `row_id` and `estimated_topic_id`."""
    if (file := get_estimates_file(finished.store, finished.run.id)).get_size() is None:
        return pl.LazyFrame(schema={"row_id": pl.String, "estimated_topic_id": pl.Int64})
    return scan_parquet([file]).select("row_id", estimated_topic_id=TOPIC_ID)


def build_topic_map(finished: FinishedRun) -> dict[str, Any] | None:
    """Return the breakdown by `topic_id`, in which each value also has its `name`, `x` and `y`."""
    steps = (step for step in finished.run.steps if has_topics(step.signals))
    if (step := next(steps, None)) is None:
        return None
    rows = finished.scan_step_input(step).drop_nulls(TOPIC_ID)
    breakdown = build_breakdown(finished, rows, TOPIC_ID, step)
    fields = {key: pl.max(name) for key, name in zip(("name", "x", "y"), (TOPIC_NAME, *TOPIC_POSITION), strict=True)}
    details = rows.group_by(TOPIC_ID).agg(**fields).collect().rows_by_key(TOPIC_ID, named=True, unique=True)
    estimates = _estimate_removed_rows(finished, step.dataset)
    for topic in breakdown["values"]:
        topic_id = topic["value"]
        removed = [counts.get(topic_id, 0) for counts in estimates.values()]
        reached = list(accumulate(reversed(removed), initial=topic["rows"]))[:0:-1]
        earlier_steps = {
            key: {"reached": reached[index], "removed": removed[index], "is_estimate": True}
            for index, key in enumerate(estimates)
        }
        topic |= details[topic_id] | {"steps": earlier_steps | topic["steps"]}
    return breakdown if breakdown["values"] else None


def _estimate_removed_rows(finished: FinishedRun, dataset: str) -> dict[str, dict[int, int]]:
    """Return the rows that each earlier step removed from each topic, scaled from the sample to the step's count."""
    entries = finished.ledger.filter(pl.col("status").is_in(["dropped", "failed"]), dataset=dataset)
    sample = entries.join(scan_topic_estimates(finished), on="row_id")
    counts, estimates = sample.group_by("step", "estimated_topic_id").len().collect(), {}
    for step in finished.run.list_steps(dataset):
        if sampled_count := int((step_counts := counts.filter(step=step.name))["len"].sum()):
            # `assign_topics` misses `_MIN_SIMILARITY_QUANTILE` of a topic's rows. The total stays within the step's.
            assigned = pl.col("len") / pl.max_horizontal(pl.sum("len"), sampled_count * (1 - _MIN_SIMILARITY_QUANTILE))
            scaled = (assigned * (step.rejected_count - step.pending)).round().cast(pl.Int64)
            estimates[f"{dataset}.{step.name}"] = dict(
                step_counts.drop_nulls().select("estimated_topic_id", scaled).rows()
            )
    return estimates
