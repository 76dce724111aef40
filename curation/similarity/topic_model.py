"""Clusters vectors into topics: k-means makes many small cells, and a neighbour graph decides which cells to merge.

A topic is a set of cells, so it may have any shape, and assigning a row takes one product with the cells' centroids.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from curation.similarity.kmeans import assign_clusters, fit_centroids
from curation.similarity.vectors import bind_cosines, compute_cosines, normalize_vectors, quantize_vectors

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_CHOSEN_TOPICS = 200
_MAX_GRAPH_ROWS = 10_000
_NEIGHBOUR_COUNT = 12
_SMOOTHING_ROUNDS = 4
_MAX_CELLS = 512
_MIN_ROWS_PER_CELL = 4
_BLOCK_ROWS = 256
_SCAN_GROUPS = 256


@dataclass(frozen=True)
class TopicModel:
    centroids: np.ndarray
    """An int8 row for each cell."""
    topic_ids: np.ndarray
    """Each cell's topic. Ids start at 0, in descending order of size."""
    centres: np.ndarray
    """An int8 row for each topic."""

    def assign_topics(self, vectors: np.ndarray) -> np.ndarray:
        return self.topic_ids[assign_clusters(vectors, self.centroids)[0]]


def fit_topics(vectors: np.ndarray, count: int | None = None) -> TopicModel:
    """Fit at most `count` topics to the leading rows of `vectors`, which are int8, non-zero and in random order.

    Without `count`, cells merge while that raises the graph's modularity.
    """
    distinct_rows = dict.fromkeys(map(np.ndarray.tobytes, vectors))
    vectors = np.frombuffer(b"".join(distinct_rows), np.int8).reshape(len(distinct_rows), -1)[:_MAX_GRAPH_ROWS]
    graph, unit_vectors = _build_neighbour_graph(vectors), normalize_vectors(vectors)
    smoothed = unit_vectors
    for _ in range(_SMOOTHING_ROUNDS):  # Moves each row toward the dense part of its cluster.
        smoothed = graph @ smoothed / graph.sum(1)[:, None]
    smoothed = quantize_vectors(smoothed)
    cell_count = max(1, min(_MAX_CELLS, len(vectors) // _MIN_ROWS_PER_CELL), 2 * (count or 0))
    cells = _build_membership(assign_clusters(smoothed, fit_centroids(smoothed, cell_count, iterations=5))[0])
    centroids = quantize_vectors(cells @ unit_vectors)
    resolution = min(4, max(1, math.sqrt(len(vectors) / 500)))  # A small sample cannot support fine distinctions.
    labels = _merge_cells((cells @ graph @ cells.T).toarray(), compute_cosines(centroids, centroids), count, resolution)
    topics = _build_membership(labels) @ cells
    by_size = np.argsort(-topics.sum(1), kind="stable")
    topic_ids = np.argsort(by_size)[np.unique(labels, return_inverse=True)[1]]
    return TopicModel(centroids, topic_ids, quantize_vectors(topics @ unit_vectors)[by_size])


def compute_layout(centres: np.ndarray) -> np.ndarray:
    """Return x and y in [0, 1] for each int8 row of `centres`, such that similar rows are close."""
    if len(centres) < 4:
        return np.array([[0.0, 0.0], [1.0, 0.0], [0.5, 1.0]])[: len(centres)]
    from sklearn.manifold import TSNE

    perplexity = min(10, (len(centres) - 1) / 3)
    embedder = TSNE(perplexity=perplexity, max_iter=400, method="exact", random_state=0)
    points = embedder.fit_transform(normalize_vectors(centres))
    return (points - points.min(0)) / np.maximum(np.ptp(points, axis=0), 1e-9)


def _build_neighbour_graph(vectors: np.ndarray) -> csr_array:
    """Return the symmetric adjacency matrix that links each row to itself and its nearest rows, including ties."""
    from scipy.sparse import csr_array

    size = len(vectors)
    neighbour_count, edges = min(_NEIGHBOUR_COUNT, math.isqrt(size) // 2 + 1), []
    compute_row_cosines = bind_cosines(vectors)
    for start in range(0, size, _BLOCK_ROWS):
        cosines = compute_row_cosines(vectors[start : start + _BLOCK_ROWS])
        edges.append(start * size + _find_highest(cosines, neighbour_count))
    rows, columns = np.divmod(np.concatenate(edges), size)
    graph = csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=(size, size))
    return graph + graph.T


def _find_highest(cosines: np.ndarray, count: int) -> np.ndarray:
    """Return the flat indices of each row's `count` highest positive values, including ties."""
    row_count, size = cosines.shape
    group_count = min(size, _SCAN_GROUPS)
    # The highest values of column groups give a lower bound, at a tenth of the cost of partitioning whole rows.
    maxima = cosines[:, : size - size % group_count].reshape(row_count, -1, group_count).max(1)
    indices = np.flatnonzero(cosines >= np.maximum(np.partition(maxima, -count, axis=1)[:, [-count]], 1e-6))
    rows, values = indices // size, cosines.ravel()[indices]
    starts, ends = (np.searchsorted(rows, rows, side) for side in ("left", "right"))
    return indices[values >= values[np.lexsort((-values, rows))][np.minimum(starts + count, ends) - 1]]


def _build_membership(labels: np.ndarray) -> csr_array:
    """Return a matrix with a row for each distinct label, in order, that is 1 in the columns that have the label."""
    from scipy.sparse import csr_array

    indices = np.unique(labels, return_inverse=True)[1]
    return csr_array((np.ones(len(labels), np.float32), (indices, np.arange(len(labels)))))


def _merge_cells(edge_counts: np.ndarray, cosines: np.ndarray, count: int | None, resolution: float) -> np.ndarray:
    """Return a label for each cell, by average linkage on affinity: the ratio of edges to those of a random graph."""
    degrees = edge_counts.sum(1, dtype=np.float64)
    affinities = edge_counts * degrees.sum() / np.outer(degrees, degrees) + cosines / 100  # Orders unlinked pairs.
    np.fill_diagonal(affinities, -np.inf)
    labels = np.arange(len(degrees))
    for remaining_count in range(len(degrees), count or 1, -1):
        first, second = pair = list(divmod(affinities.argmax(), len(degrees)))
        if not count and remaining_count <= MAX_CHOSEN_TOPICS and affinities[first, second] < resolution:
            break
        affinities[first] = affinities[:, first] = np.average(affinities[pair], 0, degrees[pair])
        affinities[second] = affinities[:, second] = -np.inf
        degrees[first] += degrees[second]
        labels[labels == second] = first
    return labels
