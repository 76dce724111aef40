"""Trains a cascade's classifier and certifies the rows that it may decide. It knows no step, file or worker."""

import math
from typing import Protocol

import numpy as np
import polars as pl
from scipy.special import expit

from curation.engine.cascade.bounds import certify_prefix, compute_min_positives
from curation.engine.cascade.classifier import Classifier, estimate_auc, fit_classifier
from curation.engine.cascade.settings import MIN_ROWS, CascadeSettings, Decision, Label

MIN_CLASS_ROWS = 12
MAX_CLASS_ROWS = 10_000
"""Of the answers known beforehand, training uses at most this many of each class."""
MIN_AUC = 0.7
AUC_CLASS_ROWS = 100
"""With this many rows of each class, an AUC below `MIN_AUC` ends the cascade."""
MAX_ROUNDS = 20
MIN_DECIDED_SHARE = 0.02
"""A smaller share of the unanswered rows could be certified by chance, and is not worth any missed row."""
TRAINED_BUDGET_SHARE = 0.4
"""Training ends when the classifier expects to make at most this share of the errors that the targets allow."""


class Population(Protocol):
    """The rows that reach the step. `indices` are sorted and distinct."""

    def fetch_labels(self, indices: np.ndarray) -> np.ndarray: ...
    def read_features(self, indices: np.ndarray) -> pl.DataFrame: ...
    def compute_logits(self, classifier: Classifier) -> np.ndarray: ...


class NotCertifiedError(Exception):
    """The model must decide every row. The message says why."""


class Cascade:
    """A function of its arguments: with the same arguments and answers, it requests the same rows.

    `labels` has each row's `Label` as known beforehand, and `seed` must not have been used to choose those rows.
    """

    def __init__(self, population: Population, labels: np.ndarray, settings: CascadeSettings, seed: int) -> None:
        self._population, self._labels, self._settings = population, labels.copy(), settings
        self._rng = np.random.default_rng(seed)
        self._batch_size = math.isqrt(len(labels))
        self._is_held_out = np.zeros(len(labels), bool)
        for label in (Label.DROPPED, Label.KEPT):
            self._is_held_out[self._rng.permutation(np.flatnonzero(labels == label))[MAX_CLASS_ROWS:]] = True

    def decide_rows(self) -> np.ndarray:
        """Return each row's `Decision`, or raise `NotCertifiedError`."""
        if (unanswered_count := self._count_labels(Label.UNANSWERED)) < MIN_ROWS:
            raise NotCertifiedError(f"fewer than {MIN_ROWS:,} rows lacked an answer")
        self._label_random_rows()
        decisions = self._certify_rows(self._train_classifier())
        decisions[self._labels != Label.UNANSWERED] = Decision.MODEL
        if np.count_nonzero(decisions != Decision.MODEL) < MIN_DECIDED_SHARE * unanswered_count:
            raise NotCertifiedError("the classifier made too many errors on the random sample")
        return decisions

    def _fetch_labels(self, indices: np.ndarray) -> np.ndarray:
        if len(missing := np.unique(self._select_unanswered(indices))):
            self._labels[missing] = self._population.fetch_labels(missing)
        return self._labels[indices]

    def _select_unanswered(self, indices: np.ndarray) -> np.ndarray:
        return indices[self._labels[indices] == Label.UNANSWERED]

    def _count_labels(self, label: Label) -> int:
        return int(np.count_nonzero(self._labels == label))

    def _read_training_set(self) -> tuple[pl.DataFrame, np.ndarray]:
        indices = np.flatnonzero((self._labels <= Label.KEPT) & ~self._is_held_out)
        return self._population.read_features(indices), self._labels[indices] == Label.KEPT

    def _label_random_rows(self) -> None:
        """Label a growing random sample until a classifier can learn from the answers."""
        shuffled, size = self._rng.permutation(len(self._labels)), self._batch_size
        while True:
            class_size, is_last = min(map(self._count_labels, (Label.DROPPED, Label.KEPT))), size > len(shuffled) / 2
            if class_size >= MIN_CLASS_ROWS:
                if (auc := estimate_auc(*self._read_training_set())) >= MIN_AUC:
                    return
                if is_last or class_size >= AUC_CLASS_ROWS:
                    raise NotCertifiedError(f"the text does not predict the model's decisions (AUC {auc:.2f})")
            elif is_last:
                raise NotCertifiedError("the model kept, or dropped, too few rows to learn from")
            self._fetch_labels(shuffled[:size])
            size = size * 3 // 2

    def _train_classifier(self) -> np.ndarray:
        """Label the least certain rows in rounds, and return every row's logit."""
        for round_index in range(MAX_ROUNDS + 1):
            logits = self._population.compute_logits(fit_classifier(*self._read_training_set()))
            candidates = np.flatnonzero(self._labels == Label.UNANSWERED)
            if round_index == MAX_ROUNDS or self._is_trained(logits[candidates]):
                break
            self._fetch_labels(candidates[np.argsort(np.abs(logits[candidates]), kind="stable")[: self._batch_size]])
        return logits

    def _is_trained(self, logits: np.ndarray) -> bool:
        """`logits` are those of the unanswered rows."""
        probabilities = expit(logits.astype(np.float64))
        miss_count, false_count = probabilities[logits < 0].sum(), (1 - probabilities[logits >= 0]).sum()
        max_misses, max_false = self._compute_error_budgets(self._count_labels(Label.KEPT) + probabilities.sum())
        is_precise = not self._settings.can_accept or false_count <= TRAINED_BUDGET_SHARE * max_false
        return bool(is_precise and miss_count <= TRAINED_BUDGET_SHARE * max_misses)

    def _compute_error_budgets(self, positive_count: float) -> tuple[int, int]:
        """Return the false rejections and false acceptances that both targets allow for `positive_count`."""
        recall, precision = self._settings.recall, self._settings.precision
        return int((1 - recall) * positive_count), int((1 - precision) / precision * recall * positive_count)

    def _certify_rows(self, logits: np.ndarray) -> np.ndarray:
        """Bound the positives from below, which fixes the error budgets; then certify each side with a new sample."""
        ranked = self._select_unanswered(np.argsort(logits, kind="stable"))
        negatives, positives = ranked[logits[ranked] < 0], ranked[logits[ranked] >= 0][::-1]
        decisions = np.full(len(logits), Decision.MODEL, np.int8)
        alpha, min_positives = 1 - self._settings.confidence, self._count_labels(Label.KEPT)
        if self._settings.can_accept and len(positives) > self._batch_size:
            sample = self._rng.choice(positives, self._batch_size // 2)
            kept_count = int(np.count_nonzero(self._fetch_labels(sample) == Label.KEPT))
            min_positives += compute_min_positives(len(positives), len(sample), kept_count, alpha * 0.05)
            max_false = self._compute_error_budgets(min_positives)[1]
            decisions[self._certify_side(positives, Label.KEPT, max_false, alpha * 0.15)] = Decision.ACCEPT
            alpha *= 0.8
        else:
            min_positives += int(np.count_nonzero(self._fetch_labels(positives) == Label.KEPT))
        max_misses = self._compute_error_budgets(min_positives)[0]
        decisions[self._certify_side(negatives, Label.DROPPED, max_misses, alpha)] = Decision.REJECT
        return decisions

    def _certify_side(self, ranked: np.ndarray, label: Label, max_errors: int, alpha: float) -> np.ndarray:
        """Return the leading rows that may be given `label`. A sampled row that fails counts as an error."""
        ranked = self._select_unanswered(ranked)

        def find_errors(ranks: np.ndarray) -> np.ndarray:
            return self._fetch_labels(ranked[ranks]) != label

        return ranked[: certify_prefix(len(ranked), find_errors, max_errors, alpha, self._rng)]
