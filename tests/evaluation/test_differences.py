"""Seeded simulations of the statistics of `ablate`, on its own control sampler."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from curation.evaluation.ablation.comparisons import NO_DIFFERENCE, summarize_difference
from curation.evaluation.ablation.controls import draw_row_ids
from curation.evaluation.differences import compare_overlapping, compare_with_controls

ROW_COUNT, RUN_COUNT, FILTER_COUNT = 1_000, 100, 4
POOL = pl.DataFrame({"id": np.arange(ROW_COUNT).astype(str), "split": "train"})


def build_sample(keys, values):
    return pl.DataFrame({"key": keys, "value": values})


def draw_control(size, seed):
    return draw_row_ids(POOL, POOL.head(size), seed).cast(pl.Int64).to_numpy()


def compare_rows(quality, kept, generator, seed):
    control = draw_control(len(kept), seed)
    return compare_overlapping(build_sample(kept, quality[kept]), build_sample(control, quality[control]))


def compare_trainings(quality, kept, generator, seed):
    """A student's score is its rows' mean quality. The seed adds less noise than the choice of rows does."""
    arms = [kept, *(generator.choice(ROW_COUNT, len(kept), replace=False) for _ in range(4))]
    score, *control_scores = (quality[rows].mean() + generator.normal(0, 0.005) for rows in arms)
    return compare_with_controls(score, control_scores)


def test_control_depends_only_on_the_seed_and_the_row_ids():
    control = set(draw_control(100, "0"))
    assert (
        control == set(draw_row_ids(POOL.reverse(), POOL.head(100), "0").cast(pl.Int64)) != set(draw_control(100, "1"))
    )


@pytest.mark.parametrize("compare", [compare_rows, compare_trainings])
def test_planted_harmful_signal_is_found_and_false_winners_are_rare(compare):
    found_count = false_winner_count = 0
    for run in range(RUN_COUNT):
        generator = np.random.default_rng(run)
        flags = generator.random((FILTER_COUNT, ROW_COUNT)) < 0.3  # Only the first signal lowers the quality.
        quality = generator.normal(size=ROW_COUNT) - flags[0]
        differences = [compare(quality, np.flatnonzero(~flagged), generator, str(run)) for flagged in flags]
        harmful, *harmless = (summarize_difference(item, FILTER_COUNT)["verdict"] for item in differences)
        found_count += harmful == "higher"
        false_winner_count += "higher" in harmless
    assert found_count >= 95
    assert false_winner_count <= 5


@pytest.mark.parametrize("kept_count", [50, 950])
def test_interval_matches_the_spread_at_any_overlap(kept_count):
    generator, scores = np.random.default_rng(0), []
    for _ in range(100):
        quality = (generator.random(ROW_COUNT) < 0.3).astype(float)
        arms = [generator.choice(ROW_COUNT, kept_count, replace=False) for _ in range(2)]
        difference = compare_overlapping(*(build_sample(rows, quality[rows]) for rows in arms))
        scores.append(difference.value / difference.standard_error)
    assert np.std(scores) == pytest.approx(1, abs=0.2)


def test_shared_keys_give_the_paired_interval_and_disjoint_keys_the_unpaired_error():
    first, second = np.random.default_rng(0).normal(size=(2, 30))
    paired = compare_overlapping(build_sample(range(30), first), build_sample(range(30), second))
    assert paired.compute_interval() == pytest.approx(list(stats.ttest_rel(first, second).confidence_interval()))
    unpaired = compare_overlapping(build_sample(range(30), first), build_sample(range(30, 60), second))
    assert unpaired.value / unpaired.standard_error == pytest.approx(stats.ttest_ind(first, second).statistic)


@pytest.mark.parametrize(
    "difference",
    [
        compare_with_controls(0.9, [0.1]),
        compare_with_controls(1, [0, 0, 0, 0]),
        compare_overlapping(build_sample([1, 2], [1, 1]), build_sample([3, 4], [0, 0])),
        compare_overlapping(build_sample([1], [float("nan")]), build_sample([2], [1])),
    ],
)
def test_too_little_evidence_gives_no_interval(difference):
    summary = summarize_difference(difference, 1)
    assert (summary["difference"]["interval"], summary["verdict"]) == (None, NO_DIFFERENCE)
