"""Computes each numeric signal's histogram and, for an adjustable threshold, the rows that pass at each bin edge."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from pydantic import ValidationError

from curation.auditing.finished_run import FinishedRun
from curation.auditing.thresholds import AdjustableThreshold
from curation.auditing.topics import TOPIC_ID, TOPIC_POSITION
from curation.engine.recipe.class_loading import get_settings_class, load_built_in
from curation.steps import STEPS
from curation.store.records import StepRecord

_BIN_COUNT = 50
_MANTISSAS = [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8]
_IDENTIFIERS = (TOPIC_ID, *TOPIC_POSITION, "sample_rank")
"""Numeric signals that are not measurements."""
ThresholdUses = list[tuple[StepRecord, AdjustableThreshold]]


def compute_histograms(finished: FinishedRun) -> list[dict[str, Any]]:
    """Return a histogram for each threshold setting, over all its datasets, then one for each other numeric signal."""
    schema = finished.ledger.collect_schema()
    by_setting, by_signal = defaultdict[str, ThresholdUses](list), defaultdict[tuple[str, str], list[StepRecord]](list)
    for step in finished.run.steps:
        thresholds = finished.list_thresholds(step)
        for threshold in [] if _is_repeated(finished, step) else thresholds:
            by_setting[threshold.key].append((step, threshold))
        for signal in step.signals:
            if schema[signal].is_numeric() and signal not in (
                *_IDENTIFIERS,
                *(item.rule.signal for item in thresholds),
            ):
                by_signal[step.name, signal].append(step)
    histograms = [_build_threshold_histogram(finished, uses) for uses in by_setting.values()]
    for (name, signal), steps in by_signal.items():
        counts = pl.concat([_count_values(finished, step, pl.col(signal), pl.lit(False)) for step in steps])
        labels: dict[str, Any] = {"step": name, "signal": signal, "of": [step.dataset for step in steps]}
        labels["is_annotation"] = "outputs" in finished.run.recipe["steps"].get(name, {})
        labels["is_integer"] = schema[signal].is_integer()
        histograms.append(labels | _build_bins(counts, choose_edges(counts, None), "below"))
    return [histogram for histogram in histograms if any(histogram["bars"])]


def _is_repeated(finished: FinishedRun, step: StepRecord) -> bool:
    """Whether an upstream dataset has the same step, so that a new threshold would change the input of `step`."""
    dataset = finished.get_source_dataset(step.dataset)
    while dataset and step.name not in [record.name for record in finished.run.list_steps(dataset)]:
        dataset = finished.get_source_dataset(dataset)
    return dataset is not None


def _count_values(finished: FinishedRun, step: StepRecord, value: pl.Expr, is_blocked: pl.Expr) -> pl.DataFrame:
    rows = finished.scan_step_input(step).select(value=value, blocked=is_blocked)
    return rows.group_by("value", "blocked").len().collect()


def _build_threshold_histogram(finished: FinishedRun, uses: ThresholdUses) -> dict[str, Any]:
    name, first, rule = uses[0][0].name, uses[0][1], uses[0][1].rule
    step_counts = [_count_values(finished, step, threshold.signal, threshold.is_blocked) for step, threshold in uses]
    counts = pl.concat(step_counts, how="vertical_relaxed")
    edges = choose_edges(counts, rule.value, type(finished.run.recipe["steps"][name].get(rule.setting)) is int)
    histogram: dict[str, Any] = {"step": name, "signal": rule.signal, "of": [step.dataset for step, _ in uses]}
    histogram |= {"setting": first.key, "drops": rule.drops, "value": rule.value}
    # Under a cascade, the threshold also changes the classifier's training labels.
    is_predictable = first.is_predictable and not finished.run.recipe["steps"][name].get("cascade")
    if is_predictable and (valid := [edge for edge in edges if _is_valid(name, rule.setting, edge)]):
        datasets = {}
        for (step, _), values in zip(uses, step_counts, strict=True):
            reached, passing = int(values["len"].sum()), count_passing_rows(values, edges, rule.drops)
            datasets[step.dataset] = {"reached": reached, "passed": reached - step.rejected_count, "passing": passing}
        uncounted = [step.dataset for step in finished.run.steps if step.name == name and step.dataset not in datasets]
        histogram |= {"range": [valid[0], valid[-1]], "datasets": datasets, "uncounted": uncounted}
    return histogram | _build_bins(counts, edges, rule.drops)


def _is_valid(step: str, setting: str, value: float) -> bool:
    """Whether `--set` would accept `value`. The bounds of a custom step's settings are unknown here."""
    if step in STEPS:
        try:
            get_settings_class(load_built_in(STEPS[step])).model_validate({setting: value})
        except ValidationError as error:
            return not any(item["loc"] == (setting,) and item["type"] != "extra_forbidden" for item in error.errors())
    return True


def choose_edges(counts: pl.DataFrame, threshold: float | None, is_integer: bool = False) -> list[float]:
    """Return round bin edges that span the values and `threshold`: linear, or logarithmic for a long tail."""
    is_integer |= counts["value"].dtype.is_integer()
    finite = counts.select(pl.col("value").cast(pl.Float64), "len").filter(pl.col("value").is_finite())
    values, required = finite["value"].to_numpy(), [] if threshold is None else [threshold]
    points = np.append(values, required)
    low, high = (float(points.min()), float(points.max())) if points.size else (0, 0)
    mean = np.average(values, weights=finite["len"].to_numpy()) if values.size else 0
    if not is_integer and low >= 0 and high <= 1:
        edges = _list_linear_edges(0, 1, is_integer)
    elif low >= 0 and 0 < mean < high / 8 and not (is_integer and high < _BIN_COUNT):
        powers = range(0 if is_integer else math.floor(math.log10(mean)) - 1, math.ceil(math.log10(high)) + 1)
        edges = [mantissa * 10.0**power for power in powers for mantissa in _MANTISSAS]
        edges = [0, *(round(edge) if is_integer else edge for edge in edges if edge <= 2 * high)]
    else:
        edges = _list_linear_edges(low, max(high, (threshold or 0) * 1.5) + 2 * is_integer, is_integer)
    rounded = {*(float(f"{edge:.12g}") for edge in edges), *required}
    return sorted(int(edge) if edge == int(edge) else edge for edge in rounded)


def _list_linear_edges(low: float, high: float, is_integer: bool) -> list[float]:
    min_width = max((high - low or 1) / _BIN_COUNT, 1 if is_integer else 0)
    widths = (factor * 10.0 ** math.floor(math.log10(min_width)) for factor in (1, 2, 5, 10))
    width = next(width for width in widths if width >= min_width)
    return [index * width for index in range(math.floor(low / width), math.ceil(high / width) + 1)]


def _count_bins(counts: pl.DataFrame, edges: Sequence[float], drops: str) -> np.ndarray:
    """Count rows before, between and after `edges`. A value on an edge is on the passing side, as in the rule."""
    measured, dtype = counts.drop_nulls("value"), np.float32 if counts["value"].dtype == pl.Float32 else np.float64
    values = measured["value"].cast(pl.Float64).to_numpy().astype(dtype)
    indices = np.searchsorted(np.array(edges, dtype), values, "right" if drops == "below" else "left")
    return np.bincount(indices, measured["len"].to_numpy(), len(edges) + 1).astype(int)


def _build_bins(counts: pl.DataFrame, edges: Sequence[float], drops: str) -> dict[str, Any]:
    bars, blocked = (_count_bins(rows, edges, drops).tolist() for rows in (counts, counts.filter("blocked")))
    unmeasured = int(counts.filter(pl.col("value").is_null())["len"].sum())
    return {"stops": edges, "bars": bars, "blocked": blocked, "unmeasured": unmeasured}


def count_passing_rows(counts: pl.DataFrame, edges: Sequence[float], drops: str) -> list[int]:
    unblocked = counts.filter(~pl.col("blocked"))
    totals = _count_bins(unblocked, edges, drops).cumsum()
    return (unblocked["len"].sum() - (totals[:-1] if drops == "below" else totals[-1] - totals[:-1])).tolist()
