"""Dense retrieval, and the fusion of its scores with BM25's."""

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import polars as pl

from curation.engine.scratch_file import ScratchFile
from curation.models.encoders import Encoder, StaticEncoder, load_encoder
from curation.retrieval.arrays import Arrays, DiskArray, load_arrays, save_arrays
from curation.retrieval.filters import PassageMask
from curation.retrieval.index import Index
from curation.store.paths import StoragePath

PASSAGES_PER_TASK = 1_024
_BLOCK_PASSAGES = 16_384
_UNRELATED_TEXTS = (
    "The night train to the coast leaves at eleven.",
    "Fold the flour into the eggs and bake for an hour.",
    "Interest rates rose for the third time this year.",
    "The protein binds to the membrane of the cell.",
    "Every finite group has a composition series.",
)


_load_encoder, _encoder_lock = lru_cache(1)(lambda name, _: load_encoder(name)), threading.Lock()
unload_encoder = _load_encoder.cache_clear


def embed_passages(index_file: StoragePath, start: int, encoder_name: str, scratch: StoragePath) -> ScratchFile:
    """Write the vectors of `PASSAGES_PER_TASK` passages. A worker loads the encoder once for each run's `scratch`."""
    with _encoder_lock:
        encoder = _load_encoder(encoder_name, scratch)
    texts = Index(load_arrays(index_file)).get_search_texts(start, PASSAGES_PER_TASK)
    vectors = encoder.encode(texts.to_list(), "document").astype(np.float16)
    return ScratchFile.write(pl.DataFrame({"bits": vectors.ravel().view(np.uint16)}), scratch)


def save_vectors(file: StoragePath, parts: Sequence[ScratchFile]) -> None:
    vectors = DiskArray(np.float16)
    for part in parts:
        vectors.add(part.read()["bits"].to_numpy().view(np.float16))
    save_arrays(file, {"vectors": vectors.to_array()})


class Vectors:
    def __init__(self, arrays: Arrays, encoder: Encoder | StaticEncoder) -> None:
        self.encoder = encoder
        self.vectors = arrays["vectors"].reshape(-1, encoder.width)
        # Unrelated texts have a cosine near 0 in some encoders and near 0.7 in others. That baseline scores 0.
        cosines = encoder.encode(_UNRELATED_TEXTS, "query") @ encoder.encode(_UNRELATED_TEXTS, "document").T
        self.baseline = float(cosines[np.triu_indices(len(_UNRELATED_TEXTS), 1)].mean())

    def fuse(
        self, queries: pl.Series, lexical: pl.DataFrame, count: int, weight: float, mask: PassageMask | None = None
    ) -> pl.DataFrame:
        """Return the `count` best of the dense and `lexical` hits, like `Index.search`. `weight` is the dense share.

        Scores are fused instead of ranks, because a rank does not show whether the best passage is relevant.
        """
        query_vectors = self.encoder.encode(queries.to_list(), "query")
        nearest = self._find_nearest(query_vectors, min(count, len(self.vectors)), mask)
        rows = np.repeat(np.arange(len(queries), dtype=np.uint32), nearest.shape[1])
        candidates = pl.DataFrame({"query": rows, "passage": nearest.ravel()})
        if mask:  # The mask may allow fewer than `count` passages.
            candidates = candidates.filter(mask.masks[mask.mask_ids[rows], mask.group_ids[nearest.ravel()]])
        candidates = candidates.join(lexical, on=["query", "passage"], how="full", coalesce=True)
        pairs = query_vectors[candidates["query"].to_numpy()], self.vectors[candidates["passage"].to_numpy()]
        dense_score = pl.Series((np.einsum("ij,ij->i", *pairs) - self.baseline) / (1 - self.baseline)).clip(0, 1)
        # Batches round differently, and a query's result must not depend on its batch.
        score = (weight * dense_score + (1 - weight) * pl.col("score").fill_null(0)).round(4)
        fused = candidates.with_columns(score=score).sort("query", -pl.col("score"), "passage")
        return fused.filter(pl.int_range(pl.len()).over("query") < count)

    def _find_nearest(self, query_vectors: np.ndarray, count: int, mask: PassageMask | None) -> np.ndarray:
        """Return the ids of each query's `count` nearest passages, by an exact scan in blocks."""
        best_ids, cosines = np.zeros((len(query_vectors), 0), np.int64), np.zeros((len(query_vectors), 0), np.float32)
        for start in range(0, len(self.vectors), _BLOCK_PASSAGES):
            block = self.vectors[start : start + _BLOCK_PASSAGES].astype(np.float32)
            ids = np.broadcast_to(start + np.arange(len(block)), (len(query_vectors), len(block)))
            block_cosines = query_vectors @ block.T
            if mask:
                block_cosines[~mask.masks[np.ix_(mask.mask_ids, mask.group_ids[start : start + len(block)])]] = -np.inf
            best_ids, cosines = np.hstack([best_ids, ids]), np.hstack([cosines, block_cosines])
            top = np.argpartition(cosines, -count, axis=1)[:, -count:]
            best_ids, cosines = np.take_along_axis(best_ids, top, 1), np.take_along_axis(cosines, top, 1)
        return best_ids
