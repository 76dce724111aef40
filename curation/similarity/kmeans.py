"""Spherical k-means on int8 vectors. Centroids are int8 too, so every result is the same on any machine."""

import numpy as np

from curation.similarity.vectors import bind_cosines, compute_inverse_norms, quantize_vectors

_BLOCK_ROWS = 2_048
_SEEDING_ROWS_PER_CENTROID = 32
_MIN_SEEDING_ROWS = 4_096
_SEEDING_ROUNDS = 64
"""k-means++ draws its centroids in at most this many rounds, so that a large `count` takes few passes."""


def fit_centroids(vectors: np.ndarray, count: int, seed: int = 0, iterations: int = 15) -> np.ndarray:
    """Return at most `count` centroids: fewer if `vectors` has fewer directions. The order of rows matters."""
    from scipy.sparse import csr_array

    if not (vectors := vectors[vectors.any(1)]).size:
        return np.zeros((1, vectors.shape[1]), np.int8)
    centroids, previous = _seed_centroids(vectors, count, np.random.default_rng(seed)), np.empty(0)
    weights, columns = compute_inverse_norms(vectors), np.arange(len(vectors))
    floats = vectors.astype(np.float32)
    for _ in range(iterations):
        indices, _ = assign_clusters(vectors, centroids)
        if np.array_equal(indices, previous):
            break
        sums = csr_array((weights, (indices, columns)), shape=(len(centroids), len(vectors))) @ floats
        centroids, previous = quantize_vectors(sums[sums.any(1)]), indices
    return centroids


def assign_clusters(vectors: np.ndarray, centroids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each row's nearest centroid, and their cosine."""
    indices, cosines = np.empty(len(vectors), np.int64), np.empty(len(vectors), np.float32)
    compute_centroid_cosines = bind_cosines(centroids)
    for start in range(0, len(vectors), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        scores = compute_centroid_cosines(vectors[block])
        indices[block] = scores.argmax(1)
        cosines[block] = scores[np.arange(len(scores)), indices[block]]
    return indices, cosines


def _seed_centroids(vectors: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Draw rows with a probability proportional to their squared distance from the nearest one drawn before."""
    vectors = vectors[generator.permutation(len(vectors))[: max(_MIN_SEEDING_ROWS, count * _SEEDING_ROWS_PER_CENTROID)]]
    chosen, distances, compute_row_cosines = [], np.ones(len(vectors)), bind_cosines(vectors)
    for indices in np.array_split(np.arange(count), min(count, _SEEDING_ROUNDS)):
        if not (size := min(len(indices), int(np.count_nonzero(distances)))):
            break
        chosen.append(vectors[generator.choice(len(vectors), size, replace=False, p=distances / distances.sum())])
        distances = np.minimum(distances, 1 - compute_row_cosines(chosen[-1]).max(0))
        distances[distances < 1e-6] = 0
    return np.concatenate(chosen)
