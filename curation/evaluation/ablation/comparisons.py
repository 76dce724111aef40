"""Compares each variant with its controls, and corrects the intervals for the number of comparisons."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from curation.engine.hashing import compute_digest
from curation.engine.pipeline import DatasetPipeline
from curation.evaluation.ablation.score_command import ScoreCommand
from curation.evaluation.differences import Difference, compare_overlapping, compare_with_controls
from curation.evaluation.reports import compare_contents, read_version_reports, score_system
from curation.evaluation.scores import Scoring
from curation.evaluation.session import GradingSession
from curation.models.spec import Model
from curation.store.layout import Store
from curation.store.records import Manifest

NO_DIFFERENCE = "no difference shown"


@dataclass
class Arm:
    """The rows of a variant or of one control."""

    manifest: Manifest
    export: str | None = None
    score: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"version": self.manifest.version, "export": self.export, "score": self.score}


@dataclass
class Variant:
    setting: str
    value: str
    dataset: str
    pool_row_count: int
    arms: list[Arm] = field(default_factory=list)
    """The variant, then its controls. Empty if it kept no row."""
    note: str | None = None
    has_unmeasured_variance: bool = False
    """Whether it has other rows than its controls, which all equal the pool, so their spread omits the row choice."""
    differences: dict[str, Difference] = field(default_factory=dict)

    def get_digest(self, arm: Arm) -> int:
        return arm.manifest.datasets[self.dataset].digest


def list_signals(dataset: DatasetPipeline) -> list[str]:
    """Return the numeric and Boolean signals that the files of `dataset` have."""
    published = [bound for bound in dataset.bound_steps if bound.step.publishes_signals]
    signals = [name for bound in published for name in bound.signals if name not in bound.step.compares]
    dtypes = {name: dataset.columns[name] for name in [*signals, *dataset.extra_columns]}
    return [name for name, dtype in dtypes.items() if dtype.is_numeric() or dtype == pl.Boolean]


def compare_signals(store: Store, variant: Variant, signals: Sequence[str]) -> None:
    """Compare `variant` with its first control. Rows that derive from one input row form a cluster."""
    frames = [store.scan_dataset(arm.manifest, variant.dataset) for arm in variant.arms[:2]]
    columns = set.intersection(*(set(frame.collect_schema()) for frame in frames))
    key = "parent_id" if "parent_id" in columns else "id"
    for signal in filter(columns.__contains__, signals):
        difference = compare_overlapping(*(frame.select(key=key, value=signal).collect() for frame in frames))
        if difference.value is not None:
            variant.differences[signal] = difference


def compare_grades(
    session: GradingSession, store: Store, variant: Variant, judge: Model, scoring: Scoring, sample_size: int
) -> None:
    """Compare samples of `variant` and its first control on `evaluate`'s measures."""
    systems = [read_version_reports(store, arm.manifest, sample_size, variant.dataset) for arm in variant.arms[:2]]
    scores = [score_system(session, judge, rows, scoring)["scores"] for rows in systems]
    variant.differences |= {measure: compare_contents(systems, scores, measure) for measure in scoring.measures}


def compare_scores(command: ScoreCommand, variant: Variant, export_format: str, seed: int) -> None:
    """Score each arm with a seed of its own. Controls that only repeat the variant's rows are not trained."""
    is_pool = len({variant.get_digest(arm) for arm in variant.arms}) == 1
    scores = []
    for index, arm in enumerate(variant.arms[: 1 if is_pool else 2 if variant.has_unmeasured_variance else None]):
        assert arm.export
        arm.score = command.get_score(
            arm.export, compute_digest([variant.get_digest(arm), export_format]), seed + index
        )
        scores.append(arm.score)
    score, *control_scores = scores
    difference = Difference(score, score, 0) if is_pool else compare_with_controls(score, control_scores)
    if variant.has_unmeasured_variance:
        variant.note = "No interval for score: the pool is too small for controls to differ. Try --skip sample."
    elif difference.standard_error is None:
        variant.note = "No interval for score: that needs two or more controls (--repeats) whose scores differ."
    variant.differences["score"] = difference


def summarize_variants(variants: Sequence[Variant]) -> dict[str, Any]:
    """A comparison without an interval, or of identical values, can show no difference and is not counted."""
    differences = [difference for variant in variants for difference in variant.differences.values()]
    count = sum(item.standard_error is not None and bool(item.standard_error or item.value) for item in differences)
    return {"comparisons": count, "variants": [_summarize_variant(variant, max(1, count)) for variant in variants]}


def summarize_difference(difference: Difference, comparison_count: int) -> dict[str, Any]:
    summary = difference.summarize(comparison_count)
    low, high = summary["interval"] or (0, 0)
    verdict = "higher" if low > 0 else "lower" if high < 0 else NO_DIFFERENCE
    return {"variant": difference.first, "control": difference.second, "difference": summary, "verdict": verdict}


def _summarize_variant(variant: Variant, comparison_count: int) -> dict[str, Any]:
    arms = variant.arms
    return {
        "setting": variant.setting,
        "value": variant.value,
        "dataset": variant.dataset,
        "rows": arms[0].manifest.datasets[variant.dataset].rows if arms else 0,
        "pool_rows": variant.pool_row_count,
        **(arms[0].to_dict() if arms else dict.fromkeys(("version", "export", "score"))),
        "controls": [arm.to_dict() for arm in arms[1:]],
        "note": variant.note,
        "measures": {name: summarize_difference(item, comparison_count) for name, item in variant.differences.items()},
    }
