from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from curation.engine.step import Context
from curation.models.encoders import load_encoder
from curation.similarity import neighbours
from curation.similarity.vectors import compute_cosines, pack_vectors, quantize_vectors
from curation.steps.queries import pair_resolution
from curation.steps.queries.paraphrase import Paraphrase, ParaphraseSettings
from tests.helpers.comparison import run_compare
from tests.steps.queries.copies import add_drop_reasons


def find_matches(degrees, scratch, queries=None, parts=2, **columns):
    """Compare rows whose embeddings are at the angles `degrees`. A cosine of 0.95 is 18 degrees."""
    angles = np.radians(degrees)
    plane = np.linalg.qr(np.random.default_rng(0).normal(size=(256, 2)))[0].T
    vectors = quantize_vectors(np.stack([np.cos(angles), np.sin(angles)], 1) @ plane)
    return compare_vectors(vectors, scratch, queries, parts, **columns)


def compare_vectors(vectors, scratch, queries=None, parts=2, **columns):
    queries = queries or ["some query"] * len(vectors)
    frame = pl.DataFrame({"query": queries, "vector": pack_vectors(vectors), **columns})
    step = Paraphrase(ParaphraseSettings(), Context(frame.schema))
    return add_drop_reasons(step, run_compare(step, frame, scratch, parts, parts))


def test_a_row_names_the_closest_kept_row_and_no_chain_forms(tmp_path):
    rows = find_matches([0, 15, 30, 17, 90], tmp_path)
    assert rows["duplicate_of"].to_list() == [None, "r0", None, "r2", None]
    assert rows["reason"].to_list() == [None, "paraphrase", None, "paraphrase", None]
    assert rows["similarity"][1] == pytest.approx(np.cos(np.radians(15)), abs=1e-3)


def test_the_earliest_row_stays(tmp_path):
    times = [None, *(datetime(2026, 1, day, tzinfo=UTC) for day in (9, 2))]
    assert find_matches([0, 1, 2], tmp_path, time=times)["duplicate_of"].to_list() == ["r2", "r2", None]


def test_dense_cluster_keeps_one_row(tmp_path):
    assert find_matches(np.linspace(0, 10, 300), tmp_path, parts=4)["duplicate_of"].to_list() == [None] + ["r0"] * 299


def test_matches_are_independent_of_partitioning(tmp_path):
    degrees = np.random.default_rng(0).uniform(0, 360, 400)
    assert find_matches(degrees, tmp_path, parts=1).equals(find_matches(degrees, tmp_path, parts=7))
    assert find_matches([0, 90], tmp_path, parts=5)["reason"].null_count() == 2


def test_numbers_negations_and_swaps_prevent_a_match(tmp_path):
    queries = ["type 1 diabetes", "type 2 diabetes", "sleep on stress", "stress on sleep", "without sleep", "C", "C++"]
    assert find_matches([0, 0, 50, 50, 50, 90, 90], tmp_path, queries)["reason"].null_count() == len(queries)


def test_symbols_that_differ_by_case_keep_rows_apart(tmp_path):
    queries = ["Power of a 5 mW laser", "Output of a 5 MW laser", "OUTPUT OF A 5 MW LASER", "Co uptake", "CO intake"]
    assert find_matches([0, 1, 0, 90, 90], tmp_path, queries)["duplicate_of"].to_list() == [
        None,
        None,
        "r0",
        None,
        None,
    ]


def test_moving_a_phrase_is_no_swap(tmp_path):
    assert (
        find_matches([0, 0], tmp_path, ["side effects of statins", "statins: side effects"])["duplicate_of"][1] == "r0"
    )


def test_an_added_request_or_a_replaced_word_in_a_long_query_prevents_a_match(tmp_path):
    preamble = " ".join(f"word{first}{second}" for first in "abcde" for second in "abcde")
    queries = ["statin side effects", "statin side effects, also book my flight", "statin side effects explained"]
    queries += [f"{preamble} in {word}" for word in ("France", "Spain", "France today")]
    rows = find_matches([0, 0, 0, 90, 90, 90], tmp_path, queries)
    assert rows["duplicate_of"].to_list() == [None, None, "r0", None, None, "r3"]


def test_rows_without_words_or_a_direction_are_kept(tmp_path):
    assert find_matches([0] * 4, tmp_path, ["?", "?", None, ""])["reason"].null_count() == 4
    assert compare_vectors(np.zeros((3, 8), np.int8), tmp_path)["reason"].null_count() == 3


def test_each_of_many_near_identical_templates_keeps_one_row(tmp_path):
    queries = [f"where {verb} order {number}" for _ in range(3) for number in range(100) for verb in ("is", "was")]
    rows = find_matches([0] * 600, tmp_path, queries)
    assert rows["duplicate_of"].to_list() == [None] * 200 + [f"r{index}" for index in range(200)] * 2


def test_cells_and_rounds_keep_the_rows_of_an_exact_scan(tmp_path, monkeypatch):
    generator = np.random.default_rng(0)
    centres = generator.normal(size=(8, 64))[generator.integers(8, size=400)] + generator.normal(size=(400, 64))
    vectors = quantize_vectors(centres[generator.integers(400, size=1_500)] + generator.normal(0, 0.3, (1_500, 64)))
    cosines, is_kept = compute_cosines(vectors, vectors), np.zeros(1_500, bool)
    for row in range(1_500):
        is_kept[row] = not (cosines[row, is_kept] > 0.95).any()
    for name, value in {"_CELL_ROWS": 50, "_MAX_CELL_ROWS": 200, "_MAX_CELLS": 4}.items():
        monkeypatch.setattr(neighbours, name, value)
    monkeypatch.setattr(pair_resolution, "MAX_GATHERED_PAIRS", 5)
    rows = compare_vectors(vectors, tmp_path, parts=3)
    assert rows.equals(compare_vectors(vectors, tmp_path, parts=1))
    assert 500 < is_kept.sum() < 1_000
    assert (rows["reason"].is_null().to_numpy() != is_kept).sum() <= 10
    dropped = rows.with_row_index().drop_nulls("reason")
    originals = dropped["duplicate_of"].str.strip_prefix("r").cast(int)
    assert rows["reason"][originals].is_null().all() and (originals < dropped["index"]).all()
    np.testing.assert_allclose(dropped["similarity"], cosines[dropped["index"], originals], atol=1e-6)


def test_the_step_can_name_another_encoder():
    context = Context(encoder="recipe/encoder")
    assert Paraphrase(ParaphraseSettings(), context).context.encoder == "recipe/encoder"
    assert Paraphrase(ParaphraseSettings(encoder="step/encoder"), context).context.encoder == "step/encoder"


@pytest.mark.model
def test_the_default_encoder_matches_paraphrases(tmp_path):
    queries = ["What are the side effects of statins?", "What side effects do statins have?", "How do statins work?"]
    vectors = quantize_vectors(load_encoder(Context().encoder).encode(queries))
    assert compare_vectors(vectors, tmp_path, queries)["duplicate_of"].to_list() == [None, "r0", None]
