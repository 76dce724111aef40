"""Embeddings as int8 rows. Each row has its own scale, which a cosine ignores.

Sums of products of int8 values are exact in float32 below 2**24, which holds for any 1,040 dimensions and for real
embeddings of several thousand. A cosine therefore does not depend on the block, the CPU or the partitioning.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

_MAX_COMPONENT = 127


def quantize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return int8 rows with the directions of `vectors`. A zero row stays zero."""
    peaks = np.maximum(np.abs(vectors).max(1, keepdims=True, initial=0), 1e-30).astype(np.float32)
    scaled = vectors * (_MAX_COMPONENT / peaks)
    return np.rint(scaled, out=scaled).astype(np.int8)


def pack_vectors(vectors: np.ndarray) -> pl.Series:
    """Return the int8 rows as the Binary column `vector`."""
    import pyarrow as pa

    buffers = [None, pa.py_buffer(np.ascontiguousarray(vectors, np.int8))]
    return pl.Series("vector", pa.Array.from_buffers(pa.binary(max(vectors.shape[1], 1)), len(vectors), buffers))


def unpack_vectors(column: pl.Series) -> np.ndarray:
    """Invert `pack_vectors`. An empty column gives the shape (0, 0)."""
    if column.is_empty():
        return np.empty((0, 0), np.int8)
    array = column.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    width = len(column[0])
    return np.frombuffer(array.buffers()[2], np.int8, len(column) * width).reshape(-1, width)


def compute_inverse_norms(vectors: np.ndarray) -> np.ndarray:
    """Return 1 / length of each int8 row as float32, or 1 for a zero row."""
    squares = np.einsum("ij,ij->i", vectors, vectors, dtype=np.int32)
    return (1 / np.sqrt(np.maximum(squares, 1))).astype(np.float32)


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return the int8 rows as float32 unit vectors. A zero row stays zero."""
    return vectors * compute_inverse_norms(vectors)[:, None]


def compute_cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the float32 cosine of each int8 row of `first` with each of `second`."""
    return bind_cosines(second)(first)


def bind_cosines(second: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return `compute_cosines` for a fixed `second`, which is converted only once."""
    floats, inverse_norms = second.astype(np.float32), compute_inverse_norms(second)

    def compute(first: np.ndarray) -> np.ndarray:
        products = first.astype(np.float32) @ floats.T
        products *= inverse_norms
        products *= compute_inverse_norms(first)[:, None]
        return products

    return compute
