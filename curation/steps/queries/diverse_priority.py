"""Computes the priorities of `sample.strategy: diverse`, in cells of similar rows so that time grows linearly."""

import math
from functools import partial

import numpy as np
import polars as pl

from curation.engine.shuffle import PartitionedFrame
from curation.similarity.diversity import centre_vectors, compute_gains, smooth_vectors, split_into_cells
from curation.similarity.kmeans import assign_clusters, fit_centroids
from curation.similarity.vectors import normalize_vectors, pack_vectors, quantize_vectors, unpack_vectors

EXACT_ROWS = 4_096
"""Up to this many rows are compared exactly: the whole input, or else the best rows of all cells."""
_CELL_ROWS = 1_024
_MAX_REGIONS = 256
_MAX_REGION_ROWS = 65_536
_BLOCK_ROWS = 4_096


def add_diverse_priority(rows: PartitionedFrame, sample: PartitionedFrame, row_count: int) -> PartitionedFrame:
    """Replace `vector` with `priority`. Rows have a random `key`, a `weight` and, if chosen before, an `earlier_rank`.

    `sample` is a random sample of the `row_count` rows. Its k-means clusters, the regions, are the unit of the shuffle.
    """
    [(mean, centroids, piece_counts)] = sample.collect(partial(_fit_regions, row_count=row_count))
    rows = rows.map(partial(_assign_regions, mean=mean, centroids=centroids, piece_counts=piece_counts)).by("region")
    if row_count <= EXACT_ROWS:
        return rows.map(partial(_score_regions, cell_rows=EXACT_ROWS))
    rows = rows.map(partial(_score_regions, cell_rows=_CELL_ROWS)).save()
    [rescored] = rows.map(_take_best_rows).gather().collect(_rescore_best_rows)
    return rows.map(partial(_update_priority, rescored=rescored))


def _fit_regions(sample: pl.DataFrame, row_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean direction, the regions' centroids, and the number of pieces that bounds each region's rows."""
    vectors = unpack_vectors(sample["vector"])
    [mean] = normalize_vectors(quantize_vectors(normalize_vectors(vectors).mean(0, keepdims=True)))
    vectors = centre_vectors(vectors, mean)
    centroids = fit_centroids(vectors, min(_MAX_REGIONS, math.ceil(row_count / EXACT_ROWS)), iterations=8)
    sizes = np.bincount(assign_clusters(vectors, centroids)[0], minlength=len(centroids)) * row_count / len(vectors)
    return mean, centroids, (1 + sizes // _MAX_REGION_ROWS).astype(np.uint64)


def _assign_regions(
    rows: pl.DataFrame, mean: np.ndarray, centroids: np.ndarray, piece_counts: np.ndarray
) -> pl.DataFrame:
    if rows.is_empty():
        return rows.with_columns(region=pl.lit(None, pl.UInt64))
    blocks = (unpack_vectors(block["vector"]) for block in rows.iter_slices(_BLOCK_ROWS))
    vectors = np.concatenate([centre_vectors(block, mean) for block in blocks])
    indices = assign_clusters(vectors, centroids)[0].astype(np.uint64)
    pieces = rows["key"].to_numpy() % piece_counts[indices]
    return rows.with_columns(pack_vectors(vectors), region=indices + pieces * _MAX_REGIONS)


def _score_regions(rows: pl.DataFrame, cell_rows: int) -> pl.DataFrame:
    """Only the partition's `EXACT_ROWS` best rows keep a `vector`."""
    if rows.is_empty():
        return rows.with_columns(priority=pl.lit(None, pl.Float32))
    regions = rows.select("region", "key").with_row_index().sort("key").group_by("region").agg("index")
    rows = _sort_by_priority(pl.concat(_score_region(rows[indices], cell_rows) for indices in regions["index"]))
    best_vectors = pack_vectors(unpack_vectors(rows["vector"].head(EXACT_ROWS)))
    return rows.with_columns(best_vectors.extend_constant(None, rows.height - len(best_vectors)))


def _score_region(rows: pl.DataFrame, cell_rows: int) -> pl.DataFrame:
    vectors, is_chosen = unpack_vectors(rows["vector"]).copy(), rows["earlier_rank"].is_not_null().to_numpy()
    weights, gains = rows["weight"].to_numpy(writable=True), np.empty(rows.height, np.float32)
    for cell in list(split_into_cells(vectors, cell_rows)):
        vectors[cell], densities = smooth_vectors(vectors[cell])
        weights[cell] *= densities
        cell_gains = compute_gains(vectors[cell], weights[cell], weights[cell], is_chosen[cell])
        if len(cell) > 1 and not is_chosen[cell].any():  # A first row has no distance, so the cell's width stands in.
            cell_gains = np.minimum(cell_gains, np.partition(cell_gains, -2)[-2] * 1.001)
        gains[cell] = cell_gains
    return rows.with_columns(pack_vectors(vectors), weight=weights, priority=gains)


def _sort_by_priority(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort("priority", "key", descending=[True, False])


def _take_best_rows(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.head(EXACT_ROWS)


def _rescore_best_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Lower the priority of each of the best rows that is close to a better row of another cell."""
    rows = _sort_by_priority(rows).head(EXACT_ROWS)
    arrays = unpack_vectors(rows["vector"]), rows["weight"].to_numpy(), rows["priority"].to_numpy()
    return rows.select("order", priority=compute_gains(*arrays, np.zeros(rows.height, bool)))


def _update_priority(rows: pl.DataFrame, rescored: pl.DataFrame) -> pl.DataFrame:
    return rows.drop("vector").update(rescored, on="order")
