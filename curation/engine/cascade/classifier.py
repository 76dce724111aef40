"""A linear SVM on a row's embedding and its hashed words. Features are a frame of `vector` and `terms`."""

import warnings
from dataclasses import dataclass

import numpy as np
import polars as pl
import polars_hash as plh
import pyarrow as pa
from scipy import sparse

from curation.similarity.vectors import compute_inverse_norms, normalize_vectors, unpack_vectors

MAX_CHARACTERS = 2_000
_TERM_BITS = 16
_ERROR_WEIGHT = 3
_LOGIT_PER_MARGIN = 5
"""A rough calibration, which only decides when training ends."""
_MAX_WEIGHT = 255
"""The embedding's weights are integers up to this value, so their products with int8 vectors sum exactly in float32."""
_BLOCK_ROWS = 8_192


def hash_terms(texts: pl.Series) -> pl.Series:
    """Return the distinct hashes of each text's tokens, token pairs and length class, as the list column `terms`."""
    return pl.concat(map(_hash_block, texts.fill_null("").to_frame("text").iter_slices(_BLOCK_ROWS)))


def _hash_block(rows: pl.DataFrame) -> pl.Series:
    words = pl.col("text").str.head(MAX_CHARACTERS).str.to_lowercase().str.extract_all(r"\w+|[^\w\s]")
    length_class = pl.format("#{}", pl.col("text").str.len_chars().log1p().mul(2.5).cast(pl.Int32))
    tokens = rows.select(tokens=pl.concat_list(pl.lit("<s>"), words, pl.lit("</s>"), length_class))
    hashes = tokens.explode("tokens").select(plh.col("tokens").nchash.xxh3_64()).to_series().to_numpy()
    # A row's last token pairs with `<s>`, whichever row follows. The multiplication wraps.
    pairs = hashes * np.uint64(0x9E3779B97F4A7C15) + np.roll(hashes, -1)
    terms = np.stack([hashes, pairs], 1).ravel() >> np.uint64(64 - _TERM_BITS)
    matrix = _build_matrix(np.ones(len(terms), bool), terms, 2 * tokens["tokens"].list.len().to_numpy())
    matrix.sum_duplicates()
    return pl.Series("terms", pa.ListArray.from_arrays(matrix.indptr, matrix.indices.astype(np.uint16)))


def _build_matrix(values: np.ndarray, terms: np.ndarray, lengths: np.ndarray) -> sparse.csr_array:
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    return sparse.csr_array((values, terms.astype(np.int32), offsets), shape=(len(lengths), 1 << _TERM_BITS))


def _unpack_terms(column: pl.Series) -> sparse.csr_array:
    """Return a unit row for each list of terms."""
    lengths = column.list.len().to_numpy().astype(np.int64)
    return _build_matrix(np.repeat(1 / np.sqrt(lengths), lengths), column.explode().to_numpy(), lengths)


@dataclass(frozen=True)
class Classifier:
    vector_weights: np.ndarray
    vector_scale: float
    term_weights: np.ndarray
    intercept: float

    def compute_logits(self, features: pl.DataFrame) -> np.ndarray:
        """Return each row's log-odds of being kept, which do not depend on how the rows are partitioned."""
        return np.concatenate([self._score_block(rows) for rows in features.iter_slices(_BLOCK_ROWS)], dtype=np.float32)

    def _score_block(self, features: pl.DataFrame) -> np.ndarray:
        vectors = unpack_vectors(features["vector"])
        products = (vectors.astype(np.float32) @ self.vector_weights) * compute_inverse_norms(vectors)
        return products * self.vector_scale + _unpack_terms(features["terms"]) @ self.term_weights + self.intercept


def fit_classifier(features: pl.DataFrame, labels: np.ndarray) -> Classifier:
    """Fit to Boolean `labels`, which must have both values. The solver uses no BLAS, so no thread count affects it."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    vectors = sparse.csr_array(normalize_vectors(unpack_vectors(features["vector"])))
    model = LinearSVC(C=_ERROR_WEIGHT, dual=True, tol=0.1, max_iter=30, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # No bound depends on the fit.
        model.fit(sparse.hstack([vectors, _unpack_terms(features["terms"])], format="csr"), labels)
    vector_weights, term_weights = np.split(model.coef_[0] * _LOGIT_PER_MARGIN, [vectors.shape[1]])
    scale = float(max(np.abs(vector_weights).max(), 1e-9) / _MAX_WEIGHT)
    return Classifier(
        np.rint(vector_weights / scale).astype(np.float32),
        scale,
        term_weights,
        float(model.intercept_[0] * _LOGIT_PER_MARGIN),
    )


def estimate_auc(features: pl.DataFrame, labels: np.ndarray) -> float:
    """Return the area under the ROC curve, by stratified two-fold cross-validation. Each class needs two rows."""
    from sklearn.metrics import roc_auc_score

    ranked, total = np.argsort(labels, kind="stable"), 0.0
    for train, test in [(ranked[::2], ranked[1::2]), (ranked[1::2], ranked[::2])]:
        total += roc_auc_score(
            labels[test], fit_classifier(features[train], labels[train]).compute_logits(features[test])
        )
    return total / 2
