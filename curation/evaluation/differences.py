"""Differences between two samples, with Student t confidence intervals."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

import polars as pl

ALPHA = 0.05
MIN_DEGREES_OF_FREEDOM = 4
"""With fewer rows, the variance of a discrete measure is too often estimated as zero."""


class Difference(NamedTuple):
    first: float | None
    second: float | None
    standard_error: float | None = None
    """None if the samples support no interval."""
    degrees_of_freedom: int = 1

    @property
    def value(self) -> float | None:
        return None if self.first is None or self.second is None else self.first - self.second

    def compute_interval(self, comparison_count: int = 1) -> list[float] | None:
        """Return the Bonferroni interval: `comparison_count` of them all hold with probability 1 - `ALPHA`."""
        from scipy.special import stdtrit

        if self.value is None or self.standard_error is None:
            return None
        quantile = float(stdtrit(self.degrees_of_freedom, 1 - ALPHA / 2 / comparison_count))
        return [self.value - quantile * self.standard_error, self.value + quantile * self.standard_error]

    def summarize(self, comparison_count: int = 1) -> dict[str, Any]:
        return {"value": self.value, "interval": self.compute_interval(comparison_count)}


def compare_overlapping(first: pl.DataFrame, second: pl.DataFrame) -> Difference:
    """Compare the mean `value` of two samples that may share rows. Null and non-finite values are excluded.

    Rows with the same `key` form one cluster, in either sample. The cluster-robust variance is the paired one if all
    keys are shared and the unpaired one if none is, and a row that is equal in both samples adds almost nothing.
    """
    value = pl.col("value").cast(pl.Float64)
    samples = [sample.select("key", value).filter(value.is_finite()) for sample in (first, second)]
    means = [sample.select(value.mean()).item() for sample in samples]
    left, right = (
        sample.group_by("key").agg(pl.len(), value.sum(), residual=(value - (mean or 0)).sum() / max(1, sample.height))
        for sample, mean in zip(samples, means, strict=True)
    )
    clusters = left.join(right, on="key", how="full", coalesce=True).fill_null(0).sort("key")
    differing_count = clusters.filter((value != pl.col("value_right")) | (pl.col("len") != pl.col("len_right"))).height
    if not differing_count:
        return Difference(means[0], means[0], 0)
    cluster_count = min(left.height, right.height)
    if (degrees_of_freedom := min(differing_count, cluster_count) - 1) < MIN_DEGREES_OF_FREEDOM:
        return Difference(means[0], means[1])
    variance = clusters.select(((pl.col("residual") - pl.col("residual_right")) ** 2).sum()).item()
    return Difference(means[0], means[1], math.sqrt(variance * cluster_count / (cluster_count - 1)), degrees_of_freedom)


def compare_with_controls(score: float, control_scores: Sequence[float]) -> Difference:
    """Compare one training's `score` with trainings on random controls, by the controls' prediction interval.

    If a filter has no effect, its variant is one more random control, so its score varies with both the choice of rows
    and the seed. Repeating the variant's training would measure only the second, and give too narrow an interval.
    """
    count = len(control_scores)
    if len(set(control_scores)) < 2:
        return Difference(score, control_scores[0] if count else None)
    return Difference(score, fmean(control_scores), stdev(control_scores) * math.sqrt(1 + 1 / count), count - 1)
