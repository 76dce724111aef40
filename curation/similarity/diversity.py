"""Orders vectors by farthest-point traversal, weighted so that a row without close neighbours comes late.

A row's gain is its weight times its distance from the nearest row before it. Gains never rise along the order, so
the gains of separate cells can be merged by sorting, and any prefix of the result is a diverse sample.
"""

from collections.abc import Iterator

import numpy as np

from curation.similarity.kmeans import assign_clusters, fit_centroids
from curation.similarity.vectors import compute_inverse_norms, normalize_vectors, quantize_vectors

_NEIGHBOUR_COUNT = 6
_NEIGHBOUR_WEIGHT = 0.25
_OUTLIER_COSINES, _OUTLIER_FACTORS = (0.3, 0.4), (0.05, 1)
"""A row's weight factor, by its nearest neighbour's cosine. Unrelated centred vectors reach about 0.3 by chance."""
_MAX_BRANCHES = 32
_FITTING_ROWS_PER_BRANCH = 128


def centre_vectors(vectors: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Project out the unit vector `mean`, the direction that all texts share. A zero row stays zero."""
    centred = normalize_vectors(vectors)
    centred -= (centred * mean).sum(1, keepdims=True) * mean  # Unlike a matrix product, the same in any block.
    return quantize_vectors(centred)


def split_into_cells(vectors: np.ndarray, max_rows: int) -> Iterator[np.ndarray]:
    """Yield the indices of cells of at most `max_rows` similar rows. `vectors` are in random order."""
    pending = [np.arange(len(vectors))]
    while pending:
        if len(indices := pending.pop()) <= max_rows:
            yield indices
            continue
        count = min(_MAX_BRANCHES, 2 * len(indices) // max_rows)
        centroids = fit_centroids(vectors[indices[: count * _FITTING_ROWS_PER_BRANCH]], count, iterations=4)
        labels, _ = assign_clusters(vectors[indices], centroids)
        cells = [indices[labels == label] for label in np.unique(labels)]
        is_stalled = max(map(len, cells)) > 0.95 * len(indices)  # For example, nearly all rows are equal.
        pending += np.array_split(indices, 2) if is_stalled else cells


def smooth_vectors(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows moved toward their nearest neighbours, and a weight in [0, 1] that is low for an outlier."""
    cosines, unit_vectors, indices = _compute_pairwise(vectors), normalize_vectors(vectors), np.arange(len(vectors))
    np.fill_diagonal(cosines, 0)
    smoothed, total = unit_vectors.copy(), np.zeros(len(vectors), np.float32)
    outlier_factors = np.interp(cosines.max(1), _OUTLIER_COSINES, _OUTLIER_FACTORS).astype(np.float32)
    for _ in range(_NEIGHBOUR_COUNT):
        nearest = cosines.argmax(1)
        total += (cosine := cosines[indices, nearest])
        smoothed += unit_vectors[nearest] * (_NEIGHBOUR_WEIGHT * cosine)[:, None]
        cosines[indices, nearest] = 0
    return quantize_vectors(smoothed), np.sqrt(np.sqrt(total / _NEIGHBOUR_COUNT)) * outlier_factors


def compute_gains(vectors: np.ndarray, weights: np.ndarray, max_gains: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    """Return each row's gain, which is at most its `max_gains`. The traversal starts after the `is_chosen` rows."""
    candidates = _compute_pairwise(vectors)
    np.maximum(np.subtract(1, candidates, out=candidates), 0, out=candidates)
    candidates *= weights
    np.fill_diagonal(candidates, -1)  # Removes a row from `remaining` once it is chosen.
    remaining = np.minimum(max_gains, candidates[is_chosen].min(0, initial=np.inf), dtype=np.float32)
    gains = np.zeros(len(vectors), np.float32)
    for _ in range(np.count_nonzero(~is_chosen)):
        index = remaining.argmax()
        gains[index] = remaining[index]
        np.minimum(remaining, candidates[index], out=remaining)
    return gains


def _compute_pairwise(vectors: np.ndarray) -> np.ndarray:
    """Equal to `compute_cosines(vectors, vectors)`, but BLAS computes only half of a symmetric product."""
    floats, inverse_norms = vectors.astype(np.float32), compute_inverse_norms(vectors)
    products = floats @ floats.T
    products *= inverse_norms
    products *= inverse_norms[:, None]
    return products
