"""Samples the rows that the audit page shows, at the end of a run, while their text is still available.

A sample holds only ids and text; the rest is in the ledger. Hashes of row ids break ties, so sampling is deterministic.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from curation.auditing.categories import store_kept_columns
from curation.auditing.finished_run import REDACTED_METADATA, get_samples_directory
from curation.auditing.redaction import OUTCOME_COLUMNS, StepChecks, redact_sample
from curation.auditing.thresholds import AdjustableThreshold, build_thresholds
from curation.auditing.topics import TOPIC_ID, TOPIC_NAME, TOPIC_TYPICALITY, has_topics, store_topic_estimates
from curation.engine.job import Job
from curation.engine.stage_runner import DatasetResult
from curation.engine.step import to_rule_records
from curation.steps.generic.nested_text import map_strings
from curation.store.paths import StoragePath

_ROWS_PER_THRESHOLD_SIDE = 4
_LOWEST_SIMILARITY_ROWS = 30
_ROWS_PER_TOPIC = 4
_MAX_SCANNED_ROWS = 1_000_000
_MAX_SCANNED_BYTES = 512 << 20
_CANDIDATES = pl.Schema({"stratum": pl.String, "size": pl.UInt32, "index": pl.UInt32, "rank": pl.Float64})
Stratum = tuple[str, int, np.ndarray, np.ndarray]
"""A name, a sample size, and the row indices and ranks of the candidates."""


def draw_samples(job: Job) -> None:
    with job.runner.track_time("", "samples"):
        tasks = []
        for result in (result for result in job.results if result.kept or result.rejected):
            dataset = result.dataset
            steps = [
                StepChecks(bound.name, to_rule_records(bound.step.drop_rules()), bound.signals, bound.step.checks)
                for bound in dataset.bound_steps
            ]
            thresholds = [item for step in steps for item in build_thresholds(step.name, step.rules, dataset.signals)]
            rows = _fetch_rows(job, result, _choose_rows(job, _limit_shards(result), thresholds))
            file = get_samples_directory(job.runner.store, job.id) / f"{dataset.name}.parquet"
            tasks.append(partial(_write_sample, rows, steps, dict(dataset.schema.sample_columns), file))
        job.runner.executor.run(tasks)
        store_kept_columns(job)
        store_topic_estimates(job)


def _limit_shards(result: DatasetResult) -> DatasetResult:
    """Keep every rejected row, but only evenly spaced shards of kept rows if those exceed the scan limits."""
    row_count, size = sum(shard.row_count for shard in result.kept), sum(shard.size for shard in result.kept)
    return replace(result, kept=result.kept[:: 1 + max(row_count // _MAX_SCANNED_ROWS, size // _MAX_SCANNED_BYTES)])


def _choose_rows(job: Job, result: DatasetResult, thresholds: Sequence[AdjustableThreshold]) -> pl.DataFrame:
    """Return the `row_id` and `duplicate_of` of a dataset's sample."""
    signals = [name for threshold in thresholds for name in threshold.signal.meta.root_names()]
    signals += [TOPIC_ID, TOPIC_NAME, TOPIC_TYPICALITY] if has_topics(result.dataset.signals) else []
    rows = job.collect_final_rows(result, ["row_id", *OUTCOME_COLUMNS, "similarity", *signals])
    candidates = rows.collect(partial(_select_candidates, thresholds, result.dataset.schema.sample_size))
    ranked = pl.concat(candidates).sort("rank", pl.col("row_id").hash())
    return ranked.filter(pl.int_range(pl.len()).over("stratum") < pl.col("size"))


def _fetch_rows(job: Job, result: DatasetResult, chosen: pl.DataFrame) -> pl.DataFrame:
    """Return the `chosen` rows with their text and, transitively, the rows that they duplicate."""
    originals = set(chosen["duplicate_of"].drop_nulls())
    columns = ["row_id", "parent_id", *OUTCOME_COLUMNS, *result.dataset.schema.sample_columns]
    rows = job.collect_final_rows(result if originals else _limit_shards(result), columns)
    pending_ids, fetched_ids, frames = {*chosen["row_id"], *originals}, set[str](), []
    while pending_ids:
        fetched_ids |= pending_ids
        frames.append(pl.concat(rows.collect(partial(_filter_by_id, list(pending_ids)))))
        pending_ids = set(frames[-1]["duplicate_of"].drop_nulls()) - fetched_ids
    return pl.concat(frames)


def _select_candidates(thresholds: Sequence[AdjustableThreshold], sample_size: int, rows: pl.DataFrame) -> pl.DataFrame:
    """Return one partition's candidates for each `stratum`; the lowest `rank` is sampled first."""
    hashes, records = rows["row_id"].hash().to_numpy(), []
    for stratum, size, indices, ranks in _iter_strata(rows, thresholds, sample_size):
        if len(indices) > size:
            max_rank = np.partition(ranks, size - 1)[size - 1]
            best = np.flatnonzero(ranks <= max_rank)
            best = best[np.argpartition(hashes[indices[best]] * (ranks[best] == max_rank), size - 1)[:size]]
            indices, ranks = indices[best], ranks[best]
        records += [(stratum, size, *pair) for pair in zip(indices.tolist(), ranks.tolist(), strict=True)]
    candidates = pl.DataFrame(records, _CANDIDATES, orient="row")
    return candidates.hstack(rows[candidates["index"], ["row_id", "duplicate_of"]])


def _iter_strata(rows: pl.DataFrame, thresholds: Sequence[AdjustableThreshold], sample_size: int) -> Iterator[Stratum]:
    """Yield a stratum for each drop reason, named topic and threshold side, the kept rows and the weakest matches."""
    reasons = rows.select("step", "reason").with_row_index().drop_nulls().group_by("step", "reason").agg("index")
    for step, reason, indices in [*zip(*reasons, strict=True), (None, None, rows["step"].is_null().arg_true())]:
        yield f"{step} {reason}", sample_size, indices.to_numpy(), np.zeros(len(indices))
    if TOPIC_ID in rows.columns:
        topics = rows.select(TOPIC_ID, TOPIC_NAME).with_row_index().drop_nulls().group_by(TOPIC_ID).agg("index")
        for topic_id, indices in zip(*topics, strict=True):
            yield f"topic {topic_id}", _ROWS_PER_TOPIC, indices.to_numpy(), -rows[TOPIC_TYPICALITY][indices].to_numpy()
    if "similarity" in rows.columns:
        indices = (rows["duplicate_of"].is_not_null() & rows["similarity"].is_not_null()).arg_true()
        yield "similarity", _LOWEST_SIMILARITY_ROWS, indices.to_numpy(), rows["similarity"][indices].to_numpy()
    for threshold in thresholds:
        if rows[(rule := threshold.rule).signal].count():
            sign = 1 if rule.drops == "below" else -1  # After this, higher values pass.
            values = rows.select(threshold.unblocked_signal.cast(pl.Float64) * sign).to_series().to_numpy()
            limit = -np.inf if rule.value is None else rule.value * sign
            passing, failing = np.flatnonzero(values >= limit), np.flatnonzero(values < limit)
            yield f"{threshold.key} passes", _ROWS_PER_THRESHOLD_SIDE, passing, values[passing]
            yield f"{threshold.key} fails", _ROWS_PER_THRESHOLD_SIDE, failing, -values[failing]


def _filter_by_id(ids: list[str], rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(rows["row_id"].is_in(ids))


def _write_sample(rows: pl.DataFrame, steps: list[StepChecks], max_chars: dict[str, int], file: StoragePath) -> None:
    sample = redact_sample(rows, steps)  # Masking precedes truncation, which could split a match.
    sample = sample.with_columns(_truncate_strings(sample[name], max_chars[name]) for name in sample.columns[2:])
    file.write_with(partial(sample.sort("row_id").write_parquet, metadata=REDACTED_METADATA))


def _truncate_strings(column: pl.Series, max_chars: int) -> pl.Series:
    values = map_strings(column.to_list(), lambda text: text if len(text) <= max_chars else f"{text[:max_chars]}…")
    return pl.Series(column.name, values, column.dtype)
