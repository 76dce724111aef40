"""The cascade's statistics, simulated without the engine."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom

from curation.engine.cascade import bounds
from curation.engine.cascade.classifier import fit_classifier, hash_terms
from curation.engine.cascade.method import Cascade, NotCertifiedError
from curation.engine.cascade.settings import CascadeSettings, Decision, Label
from curation.similarity.vectors import pack_vectors, quantize_vectors

ROW_COUNT = 3_000


@dataclass
class Rows:
    features: pl.DataFrame
    labels: np.ndarray
    call_count: int = 0

    def fetch_labels(self, indices):
        self.call_count += len(indices)
        return self.labels[indices]

    def read_features(self, indices):
        return self.features[indices]

    def compute_logits(self, classifier):
        return classifier.compute_logits(self.features)


def generate_rows(separation):
    rng = np.random.default_rng(0)
    labels = rng.random(ROW_COUNT) < 0.3
    vectors = rng.standard_normal((ROW_COUNT, 4)) + np.outer(labels - 0.5, [separation, 0, 0, 0])
    terms = hash_terms(pl.Series(["text"] * ROW_COUNT))
    return Rows(pl.DataFrame([pack_vectors(quantize_vectors(vectors)), terms]), labels.astype(np.int8))


def decide_rows(rows, seed=0, **settings):
    labels = np.full(ROW_COUNT, Label.UNANSWERED, np.int8)
    return Cascade(rows, labels, CascadeSettings(**settings), seed).decide_rows()


@pytest.mark.parametrize("error_ranks", [range(21), range(0, 2_000, 10), range(1_900, 2_000), range(0, 2_000, 90)])
def test_a_certified_prefix_exceeds_its_error_budget_at_most_at_rate_alpha(error_ranks):
    is_error, miss_count = np.isin(np.arange(2_000), error_ranks), 0
    for seed in range(400):
        unsampled_errors = is_error.copy()

        def find_errors(ranks, unsampled_errors=unsampled_errors):
            unsampled_errors[ranks] = False
            return is_error[ranks]

        length = bounds.certify_prefix(2_000, find_errors, 20, 0.1, np.random.default_rng(seed))
        miss_count += unsampled_errors[:length].sum() > 20
    assert 4 <= miss_count <= 40


def test_the_bounds_are_exact():
    assert sum(bounds.LOOKS.values()) == pytest.approx(1)
    assert binom.cdf(3, 44, bounds.compute_sampling_rate(40, 3, 0.01)) == pytest.approx(0.01)
    assert binom.sf(44, 50, bounds.compute_min_positives(10**6, 50, 45, 0.01) / 10**6) == pytest.approx(0.01, rel=1e-3)
    assert bounds.compute_min_positives(100, 50, 0, 0.01) == 0


@pytest.mark.parametrize(("separation", "noise"), [(8, 0), (3, 0), (8, 0.05)])
def test_precision_and_recall_hold(separation, noise):
    rows, miss_count = generate_rows(separation), 0
    rows.labels ^= np.random.default_rng(1).random(ROW_COUNT) < noise
    for seed in range(5):
        decisions = decide_rows(rows, seed, recall=0.9, precision=0.9)
        is_kept = np.where(decisions == Decision.MODEL, rows.labels, decisions == Decision.ACCEPT).astype(bool)
        miss_count += rows.labels[is_kept].sum() < 0.9 * max(is_kept.sum(), rows.labels.sum())
        assert np.mean(decisions == Decision.MODEL) < (0.15 if (separation, noise) == (8, 0) else 0.9)
    assert miss_count <= 1


def test_unrelated_labels_end_the_cascade_early():
    with pytest.raises(NotCertifiedError, match="does not predict"):
        decide_rows(rows := generate_rows(0))
    assert rows.call_count < 700


def test_one_class_ends_the_cascade():
    (rows := generate_rows(8)).labels[:] = Label.KEPT
    with pytest.raises(NotCertifiedError, match="too few rows"):
        decide_rows(rows)


def test_failed_rows_count_against_the_classifier():
    rows = generate_rows(8)
    rejected_count = np.sum(decide_rows(rows, precision=1) == Decision.REJECT)
    rows.labels[::20] = Label.FAILED
    assert np.sum(decide_rows(rows, precision=1) == Decision.REJECT) < rejected_count / 2


def test_logits_do_not_depend_on_partitions():
    texts = pl.Series(["", None, "Ünï 字 code?", "a b a b", "x" * 5_000, "last row"] * 5)
    assert hash_terms(texts).to_list() == [hash_terms(texts[index : index + 1])[0].to_list() for index in range(30)]
    vectors = pack_vectors(quantize_vectors(np.random.default_rng(0).standard_normal((30, 256))))
    classifier = fit_classifier(features := pl.DataFrame([vectors, hash_terms(texts)]), np.arange(30) % 2 == 0)
    parts = [classifier.compute_logits(part) for part in features.iter_slices(7)]
    assert np.array_equal(classifier.compute_logits(features), np.concatenate(parts))
