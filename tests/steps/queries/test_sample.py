"""The `sample` step's order, on frames."""

import random
from collections import Counter

import numpy as np
import polars as pl
import pytest

from curation.engine.step import Context
from curation.errors import UsageError
from curation.similarity.vectors import pack_vectors, quantize_vectors
from curation.steps.queries import diverse_priority
from curation.steps.queries.sample import Sample, SampleSettings
from tests.helpers.comparison import run_compare

SIZES = [200, 100, 50, *[5] * 20]
OUTLIER = -1


def build_rows(seed=0, outlier_count=15):
    """Return long-tailed clusters, and outliers that are close to no other row."""
    generator = np.random.default_rng(seed)
    labels = generator.permutation([*np.repeat(np.arange(len(SIZES)), SIZES), *[OUTLIER] * outlier_count])
    vectors = generator.standard_normal((len(SIZES), 128))[labels] * (labels != OUTLIER)[:, None]
    vectors += generator.standard_normal(vectors.shape) * 0.6
    columns = {
        "row_id": [f"r{index}" for index in range(len(labels))],
        "label": labels,
        "country": generator.choice(["US", "CA", "MX", None], len(labels), p=[0.7, 0.2, 0.02, 0.08]).tolist(),
        "difficulty": generator.choice([1, 2, 3, 4, 5, np.nan], len(labels)),
    }
    return pl.DataFrame(columns).with_columns(pack_vectors(quantize_vectors(vectors)))


def draw_sample(rows, scratch, parts=2, **settings):
    step = Sample(SampleSettings(**settings), Context(rows.schema))
    step.check()
    return run_compare(step, rows, scratch, parts, parts).drop_nulls("sample_rank").sort("sample_rank")


@pytest.fixture(params=["exact", "in cells"])
def cells(request, monkeypatch):
    if request.param == "in cells":
        for name, value in {"EXACT_ROWS": 100, "_CELL_ROWS": 64, "_MAX_REGION_ROWS": 150}.items():
            monkeypatch.setattr(diverse_priority, name, value)


@pytest.mark.parametrize("seed", range(9))
def test_a_sample_is_a_prefix_of_a_larger_one_for_any_partitioning_and_row_order(tmp_path, cells, seed):
    generator, rows = random.Random(seed), build_rows(seed)
    settings = {"strategy": ("diverse", "top", "random")[seed % 3]}
    settings |= [{}, {"balance_by": "label"}, {"balance_by": "country", "shares": {"CA": 0.5, "MX": 0.2}}][seed // 3]
    settings["prefer"] = generator.choice(["difficulty", "-difficulty", *[None] * (settings["strategy"] != "top")])
    count = generator.randint(1, 200)
    small = draw_sample(rows, tmp_path, generator.randint(2, 7), count=count, **settings)
    large = draw_sample(rows.sample(fraction=1, shuffle=True, seed=seed), tmp_path, 1, count=1000, **settings)
    assert large.height == rows.height and small["row_id"].to_list() == large["row_id"].head(count).to_list()


def test_diverse_covers_the_tail_and_avoids_outliers(tmp_path, cells):
    rows = build_rows()
    diverse, control = (draw_sample(rows, tmp_path, count=30, strategy=name)["label"] for name in ("diverse", "random"))
    assert OUTLIER not in diverse and diverse.n_unique() >= 20 and control.n_unique() < 14


def test_diverse_accepts_equal_rows(tmp_path, cells):
    rows = build_rows().with_columns(pl.col("vector").first())
    assert draw_sample(rows, tmp_path, count=30).height == 30


def test_top_ranks_by_prefer_with_missing_values_last(tmp_path):
    rows = build_rows()
    for prefer, is_descending in (("difficulty", True), ("-difficulty", False)):
        values = draw_sample(rows, tmp_path, count=1000, strategy="top", prefer=prefer)["difficulty"].fill_nan(None)
        assert values.equals(values.sort(descending=is_descending, nulls_last=True))


@pytest.mark.parametrize("strategy", ["diverse", "random"])
def test_prefer_raises_the_mean_without_excluding_low_values(tmp_path, strategy):
    rows = build_rows().filter(pl.col("difficulty").is_not_nan())
    values = draw_sample(rows, tmp_path, count=100, strategy=strategy, prefer="difficulty")["difficulty"]
    assert values.mean() > rows["difficulty"].mean() + 0.25 and values.min() == 1


def test_balancing_is_even_until_a_group_is_exhausted(tmp_path):
    rows = build_rows()
    rare_count = rows.filter(country="MX").height
    counts = Counter(draw_sample(rows, tmp_path, count=rare_count + 60, balance_by="country")["country"])
    assert counts == {"MX": rare_count, "US": 20, "CA": 20, None: 20}


def test_shares_give_the_remainder_to_unlisted_values(tmp_path):
    rows, settings = build_rows(), {"strategy": "random", "balance_by": "country"}
    sample = draw_sample(rows, tmp_path, count=50, shares={"US": 0.2, "CA": 0.6}, **settings)
    assert Counter(sample["sample_group"]) == {"US": 10, "CA": 30, None: 10}
    sample = draw_sample(rows, tmp_path, count=1000, shares={"US": 0.3, "CA": 0.7}, **settings)
    assert set(sample["country"]) == {"US", "CA"}
    rows = rows.with_columns(country=pl.col("country") == "CA")
    assert draw_sample(rows, tmp_path, count=10, shares={True: 0.9}, **settings)["country"].sum() == 9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"count": None}, "either `count`"),
        ({"budget": 5}, "either `count`"),
        ({"strategy": "top"}, "needs `prefer`"),
        ({"prefer": "country"}, "numeric"),
        ({"balance_by": "county"}, "'county'"),
        ({"shares": {"US": 1}}, "needs `balance_by`"),
        ({"balance_by": "country", "shares": {"US": 60, "CA": 40}}, "fractions"),
    ],
)
def test_invalid_settings_name_the_cause(tmp_path, settings, message):
    with pytest.raises((ValueError, UsageError), match=message):
        draw_sample(build_rows(), tmp_path, **{"count": 5} | settings)
