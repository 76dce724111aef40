"""Approximate search for similar vectors, in time that is linear in their number.

k-means divides the vectors into overlapping cells. Within a cell, binary sketches rule out most pairs, and the others
get an exact cosine. All arithmetic is on integers, so the result is the same on any machine.
"""

import math

import numpy as np

from curation.similarity.kmeans import fit_centroids
from curation.similarity.vectors import compute_cosines

_CELL_ROWS = 2_048
"""The mean number of rows whose nearest centroid is one cell's."""
_MAX_CELLS = 512
_MAX_CELL_ROWS = 32_768
"""A larger cell is divided again, which keeps the work linear beyond `_MAX_CELLS`."""
_SAMPLE_ROWS_PER_CELL = 64
_ITERATIONS = 6
_MAX_CELLS_PER_ROW = 4
_MARGIN = 0.125
"""A row also joins a cell whose cosine is within this fraction of the search radius of its best cell's."""
_BLOCK_ROWS = 4_096
SKETCH_WORDS = 4
_SKETCH_BITS = 64 * SKETCH_WORDS


def count_cells(row_count: int) -> int:
    return 1 if row_count <= _MAX_CELL_ROWS else min(row_count // _CELL_ROWS, _MAX_CELLS)


def get_sample_stride(row_count: int) -> int:
    """Return n such that every nth row is enough for `fit_cells`."""
    return max(1, row_count // (count_cells(row_count) * _SAMPLE_ROWS_PER_CELL))


def fit_cells(sample: np.ndarray, row_count: int) -> np.ndarray:
    """Return the centroids of the cells for `row_count` rows."""
    return fit_centroids(sample, count_cells(row_count), iterations=_ITERATIONS)


def assign_cells(vectors: np.ndarray, centroids: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and cell of each membership. A zero vector matches nothing, so it has none."""
    margin, chunks = _MARGIN * math.sqrt(2 - 2 * threshold), [np.empty((2, 0), np.int64)]
    for start in range(0, len(vectors), _BLOCK_ROWS):
        block = vectors[start : start + _BLOCK_ROWS]
        scores, rows = compute_cosines(block, centroids), np.arange(len(block))
        min_scores = np.where(block.any(1), scores.max(1) - margin, np.inf)
        for _ in range(min(_MAX_CELLS_PER_ROW, len(centroids))):
            cells = scores.argmax(1)
            chunks.append(np.stack([start + rows, cells])[:, scores[rows, cells] >= min_scores])
            scores[rows, cells] = -np.inf
    rows, cells = np.concatenate(chunks, 1)
    return rows, cells


def divide_cells(vectors: np.ndarray, cells: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and cell of each membership after large cells are divided. `cells` is sorted."""
    starts, chunks = np.flatnonzero(np.diff(cells, prepend=-1)), list[np.ndarray]()
    for start, end in zip(starts, [*starts[1:], len(cells)], strict=True):
        members = vectors[start:end]
        rows, parts = np.arange(len(members)), np.zeros(len(members), np.int64)
        if count_cells(len(members)) > 1:
            centroids = fit_cells(members[:: get_sample_stride(len(members))], len(members))
            rows, parts = assign_cells(members, centroids, threshold)
        chunks.append(np.stack([start + rows, len(chunks) * _MAX_CELLS + parts]))
    rows, cells = np.concatenate(chunks, 1)
    return rows, cells


def compute_sketches(vectors: np.ndarray) -> np.ndarray:
    """Return each row's side of random hyperplanes, as bits. Two rows differ in a bit with probability angle / pi."""
    planes = np.random.RandomState(0).randint(-7, 8, (vectors.shape[1], _SKETCH_BITS)).astype(np.float32)
    blocks = (vectors[start : start + _BLOCK_ROWS] for start in range(0, len(vectors), _BLOCK_ROWS))
    return np.concatenate([np.packbits(block.astype(np.float32) @ planes > 0, 1) for block in blocks]).view(np.uint64)


def get_max_sketch_distance(threshold: float) -> int:
    """Return the Hamming distance that is 3.5 standard deviations above the mean at the cosine `threshold`."""
    probability = math.acos(threshold) / math.pi
    mean = _SKETCH_BITS * probability
    return math.ceil(mean + 3.5 * math.sqrt(mean * (1 - probability)))
