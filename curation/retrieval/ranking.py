"""BM25's numba kernels that find the best passages in posting lists.

Passages are scored in blocks, for all queries before the next block, so that a block's postings stay in the CPU cache.
A passage's score is summed in query order. Another order could differ in the last bit, and so reorder passages.
"""

from typing import Any

import numpy as np
from numba import njit

from curation.retrieval.postings import SCALE, Postings

_BLOCK_PASSAGES = 8_192
"""A block's sums fit in the L1 cache."""
_LONG_SPAN, _SHORT_SPAN = 256, 32
"""Sums are searched for hits in spans of these lengths, whose maximum takes a few vector instructions."""
_MIN_DENSE_SHARE = 0.1
"""For a term in this fraction of the passages, adding a frequency for every passage is faster than adding postings."""

QueryTerms = tuple[np.ndarray, ...]
"""Each query's offset into the terms; then each term's posting range (start, end), idf and specificity."""
Mask = tuple[np.ndarray, ...]
"""The arrays of a `PassageMask`. Empty `group_ids` allow all passages."""
Hits = tuple[np.ndarray, np.ndarray]
"""Passage ids and their scores, with a row for each query, best first."""


def rank_exhaustively(postings: Postings, passage_count: int, terms: QueryTerms, mask: Mask, hits: Hits) -> None:
    """Fill `hits`, which starts as zeros. The earlier passage wins a tie."""
    starts, ends = terms[1:3]
    frequent = np.flatnonzero(ends - starts > passage_count * _MIN_DENSE_SHARE)
    _, indices, inverse, uses = np.unique(starts[frequent], return_index=True, return_inverse=True, return_counts=True)
    dense_rows = np.full(len(starts), -1)
    dense_rows[frequent] = np.where(uses > 1, np.cumsum(uses > 1) - 1, -1)[inverse]
    _rank_passages(postings, passage_count, terms, (frequent[indices[uses > 1]], dense_rows), mask, hits)


@njit(cache=True, nogil=True)
def _rank_passages(
    postings: Postings, passage_count: int, terms: QueryTerms, dense: tuple[np.ndarray, ...], mask: Mask, hits: Hits
) -> None:
    """`dense` has the frequent terms that several queries share, and each term's index among them or -1."""
    (offsets, starts, ends, idf, _), (dense_terms, dense_rows) = terms, dense
    cursors, sums = starts.copy(), np.zeros(_BLOCK_PASSAGES, np.float32)
    frequencies = np.zeros((len(dense_terms), _BLOCK_PASSAGES), np.uint16)
    # Non-negative floats have the order of their bits, and LLVM vectorizes only the maximum of integers.
    sum_bits, hit_bits = sums.view(np.int32), (hits[0], hits[1].view(np.int32))
    for first in range(0, passage_count, _BLOCK_PASSAGES):
        size = min(_BLOCK_PASSAGES, passage_count - first)
        for row in range(len(dense_terms)):
            term = dense_terms[row]
            cursors[term] = _expand_postings(postings, cursors[term], ends[term], first, frequencies[row])
        for query in range(len(offsets) - 1):
            has_postings = False
            for term in range(offsets[query], offsets[query + 1]):
                row, weight, start = dense_rows[term], idf[term], cursors[term]
                if row >= 0:
                    for slot in range(size):
                        sums[slot] += weight * np.float32(frequencies[row, slot])
                else:
                    cursors[term] = _add_postings(postings, start, ends[term], first, weight, sums)
                has_postings |= row >= 0 or cursors[term] > start
            if has_postings:
                _collect_hits(sum_bits, first, size, query, mask, hit_bits)
                for slot in range(size):
                    sums[slot] = 0


@njit(cache=True, nogil=True)
def _expand_postings(postings: Postings, start: int, end: int, first: int, block: np.ndarray) -> Any:
    """Fill `block` with a term's frequency in each passage from `first`. Return the index of the next posting."""
    passage_ids, frequencies = postings
    for slot in range(_BLOCK_PASSAGES):
        block[slot] = 0
    for index in range(np.uint64(start), np.uint64(end)):  # Unsigned indices need no check for negative values.
        if passage_ids[index] - first >= _BLOCK_PASSAGES:
            return np.int64(index)
        block[np.uint32(passage_ids[index] - first)] = frequencies[index]
    return end


@njit(cache=True, nogil=True)
def _add_postings(postings: Postings, start: int, end: int, first: int, weight: np.float32, sums: np.ndarray) -> int:
    """Add a term's postings to `sums`, which starts at the passage `first`. Return the index of the next posting."""
    passage_ids, frequencies = postings
    for step in (4, 1):  # The unrolled loop tests for the block's end once in four postings.
        while start + step <= end and passage_ids[np.uint64(start + step - 1)] - first < _BLOCK_PASSAGES:
            for offset in range(step):
                index = np.uint64(start + offset)
                sums[np.uint32(passage_ids[index] - first)] += weight * np.float32(frequencies[index])
            start += step
    return start


@njit(cache=True, nogil=True)
def _collect_hits(sums: np.ndarray, first: int, size: int, query: int, mask: Mask, hits: Hits) -> None:
    """Insert each allowed passage of a block into the query's `hits` if it beats the last one."""
    (mask_ids, group_ids, masks), (best, scores) = mask, hits
    last = best.shape[1] - 1
    min_score = scores[query, last]
    for long_start in range(0, size, _LONG_SPAN):
        if _find_max(sums, long_start, _LONG_SPAN) <= min_score:
            continue
        for start in range(long_start, long_start + _LONG_SPAN, _SHORT_SPAN):
            if _find_max(sums, start, _SHORT_SPAN) <= min_score:
                continue
            for slot in range(start, start + _SHORT_SPAN):
                score, rank = sums[np.uint64(slot)], last
                if score > min_score and (not len(group_ids) or masks[mask_ids[query], group_ids[first + slot]]):
                    while rank and scores[query, np.uint64(rank - 1)] < score:
                        scores[query, np.uint64(rank)] = scores[query, np.uint64(rank - 1)]
                        best[query, np.uint64(rank)] = best[query, np.uint64(rank - 1)]
                        rank -= 1
                    best[query, rank], scores[query, rank] = first + slot, score
                    min_score = scores[query, last]


@njit(cache=True, nogil=True)
def _find_max(values: np.ndarray, start: int, length: int) -> np.int32:
    result = np.int32(0)
    for offset in range(length):
        result = max(result, values[np.uint64(start + offset)])
    return result


@njit(cache=True, nogil=True)
def rescore_hits(postings: Postings, terms: QueryTerms, hits: Hits) -> None:
    """Scale each query's scores so that the best is the sum of its terms' frequencies, weighted by specificity."""
    (passage_ids, frequencies), (offsets, starts, ends, _, specificity), (best, scores) = postings, terms, hits
    for query in range(len(best)):
        if scores[query, 0] > 0:
            total = 0.0
            for term in range(offsets[query], offsets[query + 1]):
                index = starts[term] + np.searchsorted(passage_ids[starts[term] : ends[term]], best[query, 0])
                if index < ends[term] and passage_ids[index] == best[query, 0]:
                    total += specificity[term] * frequencies[index] / SCALE
            factor = total / scores[query, 0]
            for rank in range(best.shape[1]):
                scores[query, rank] *= factor
