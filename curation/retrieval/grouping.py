"""Selects each query's passages among its hits, and groups them by paper.

This uses NumPy, because the fixed cost of Polars' grouped operations exceeds that of searching a small corpus.
"""

from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numba import njit

from curation.retrieval.arrays import to_arrow


class Retrieved(NamedTuple):
    """One value for each query."""

    sources: pl.Series
    best_scores: np.ndarray
    paper_counts: np.ndarray
    passage_counts: np.ndarray


def flag_repeats(hits: pl.DataFrame) -> pl.DataFrame:
    """Add `is_repeat` to `HITS`: whether an earlier hit of the query has the same text."""
    first = _find_first_indices(hits["query"].to_numpy(writable=True), hits["text"].hash().to_numpy(writable=True))
    return hits.hstack([pl.Series("is_repeat", first != np.arange(hits.height))])


def group_by_paper(hits: pl.DataFrame, query_count: int, max_passages: int, min_share_of_best: float) -> Retrieved:
    """`hits` is a result of `flag_repeats`, sorted by query. A paper has the rank and score of its best passage."""
    queries, scores = hits["query"].to_numpy(), hits["score"].to_numpy()
    is_strong = (scores > 0) & (scores >= scores[queries.searchsorted(queries)] * min_share_of_best)
    kept = np.flatnonzero(is_strong & ~hits["is_repeat"].to_numpy())
    kept = kept[np.arange(len(kept)) - queries[kept].searchsorted(queries[kept]) < max_passages]
    first = _find_first_indices(queries[kept], hits["paper"].hash().to_numpy()[kept])
    is_first = first == np.arange(len(kept))
    papers = kept[is_first]
    texts = _to_arrow(hits["text"].gather(kept[first.argsort(kind="stable")]))
    paper_scores = hits["score"].gather(papers).round(3)
    fields = {
        "id": _to_arrow(hits["paper"].gather(papers)),
        "title": _to_arrow(hits["title"].gather(papers)),
        "passages": _split_into_lists(texts, np.bincount(first, minlength=len(kept))[is_first]),
        "score": _to_arrow(paper_scores),
    }
    paper_counts, passage_counts = (np.bincount(queries[indices], minlength=query_count) for indices in (papers, kept))
    sources = _split_into_lists(pa.StructArray.from_arrays(fields.values(), list(fields)), paper_counts)
    np.maximum.at(best_scores := np.zeros(query_count), queries[papers], paper_scores.to_numpy())
    return Retrieved(pl.Series(sources), best_scores, paper_counts.astype(np.uint32), passage_counts.astype(np.uint32))


def _to_arrow(values: pl.Series) -> pa.Array:
    return values.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())  # String views are not copied.


def _split_into_lists(values: pa.Array, lengths: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(to_arrow(np.concatenate([[0], lengths.cumsum()])), values)


@njit(cache=True, nogil=True)
def _find_first_indices(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the index of the first entry with each entry's query and key. A query's entries are consecutive."""
    indices, start = np.empty(len(keys), np.int64), 0
    for index in range(len(keys)):
        first = start = start if queries[start] == queries[index] else index
        while keys[first] != keys[index]:
            first += 1
        indices[index] = first
    return indices
