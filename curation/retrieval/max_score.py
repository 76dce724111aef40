"""BM25's numba kernels for a large corpus. They give the same results as those of `ranking`.

As in MaxScore, the terms with the lowest weights, which have the most postings, are not summed for every passage. They
are looked up only for the candidates: the passages that they could still lift into the results.
"""

from typing import Any

import numpy as np
from numba import njit

from curation.retrieval.postings import Postings
from curation.retrieval.ranking import Hits, Mask, QueryTerms

MIN_PASSAGES = 500_000
"""In a smaller corpus, the lookups cost more than the skipped postings would."""
_MIN_BLOCK_PASSAGES, _MAX_BLOCK_PASSAGES = 256, 8_192
"""A block's sums fit in the L1 cache. The first blocks are smaller, because their passages are all candidates."""
_MIN_CANDIDATES = 128
"""Blocks are summed until they have this many candidates, which are then looked up together."""
_MAX_SKIPPED_SHARE = 0.5
"""Skipped terms can add at most this fraction of the lowest score in the results. More would cost too many lookups."""
_ROUNDING = 0.999
"""A margin for the rounding of bounds and of sums in another order."""

Terms = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Each term's posting range (start, end) and weight."""
Candidates = tuple[np.ndarray, np.ndarray]
"""Passage ids and their scores so far."""


@njit(cache=True, nogil=True)
def rank_with_bounds(postings: Postings, terms: QueryTerms, bounds: np.ndarray, mask: Mask, hits: Hits) -> None:
    """Fill `hits`, which starts as zeros. `bounds` has the highest score that each term can add."""
    (offsets, starts, ends, idf, _), (mask_ids, group_ids, masks), (best, scores) = terms, mask, hits
    for query in range(len(best)):
        span, query_mask = slice(offsets[query], offsets[query + 1]), (group_ids, masks[mask_ids[query]])
        query_terms = starts[span], ends[span], idf[span]
        _rank_passages(postings, query_terms, bounds[span], query_mask, (best[query], scores[query]))


@njit(cache=True, nogil=True)
def _rank_passages(
    postings: Postings, terms: Terms, bounds: np.ndarray, mask: tuple[np.ndarray, np.ndarray], hits: Candidates
) -> None:
    """Fill `hits`, best first. The earlier passage wins a tie.

    `mask` is each passage's group id, or an empty array to allow all passages, and whether each group is allowed.
    """
    passage_ids, (starts, ends, weights), (group_ids, is_allowed) = postings[0], terms, mask
    order, suffix_bounds = _sort_terms(weights, bounds)
    starts, stops = starts.copy(), starts.copy()
    sums, size, summed_count = np.zeros(_MAX_BLOCK_PASSAGES, np.float32), _MIN_BLOCK_PASSAGES, len(order)
    capacity = _MIN_CANDIDATES + _MAX_BLOCK_PASSAGES
    passages, totals = np.empty(capacity, np.int32), np.empty(capacity, np.float32)
    term: Any  # mypy takes an element of `order` for an array.
    first = 0
    while first >= 0:
        min_score, count, next_passage = hits[1][-1] * _ROUNDING, 0, 0
        while summed_count and suffix_bounds[summed_count - 1] < min_score * _MAX_SKIPPED_SHARE:
            summed_count -= 1
        min_sum = np.float32(min_score - suffix_bounds[summed_count])
        while count < _MIN_CANDIDATES:  # Afterwards `starts` and `stops` delimit each term's postings in these blocks.
            first, previous_count = -1, count
            for term in order[:summed_count]:
                if stops[term] < ends[term] and (first < 0 or passage_ids[stops[term]] < first):
                    first = passage_ids[stops[term]]
            if first < 0:
                break
            for term in order[:summed_count]:
                stops[term], count = _add_postings(
                    postings, stops[term], ends[term], weights[term], first, sums[:size], min_sum, passages, count
                )
            for index in range(previous_count, count):
                totals[index] = sums[passages[index] - first]
            for slot in range(size):
                sums[slot] = 0
            next_passage, size = first + size, min(2 * size, _MAX_BLOCK_PASSAGES)
        if len(group_ids):
            for index in range(count):
                totals[index] = totals[index] if is_allowed[group_ids[passages[index]]] else -np.inf
            count = _keep_candidates(passages[:count], totals, 0.0)
        for rank in range(summed_count, len(order)):
            term = order[rank]
            stops[term] = _find_posting(passage_ids, starts[term], ends[term], next_passage)
            _add_term(postings, starts[term], stops[term], weights[term], passages[:count], totals)
            count = _keep_candidates(passages[:count], totals, min_score - suffix_bounds[rank + 1])
        # Stored scores are sums in query order. Another order can differ in the last bit, and so reorder passages.
        totals[:count] = 0
        for term, weight in enumerate(weights):
            _add_term(postings, starts[term], stops[term], weight, passages[:count], totals)
            starts[term] = stops[term]
        for index in range(count):
            _insert_hit(hits, passages[index], totals[index])


@njit(cache=True, nogil=True)
def _sort_terms(weights: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms by descending weight, and the sum of `bounds` from each rank on. `argsort` compiles slowly."""
    order, suffix_bounds = np.empty(len(weights), np.int64), np.zeros(len(weights) + 1)
    for term, weight in enumerate(weights):
        rank = 0
        for other, other_weight in enumerate(weights):
            rank += other_weight > weight or (other_weight == weight and other < term)
        order[rank] = term
    for rank in range(len(order) - 1, -1, -1):
        suffix_bounds[rank] = suffix_bounds[rank + 1] + bounds[order[rank]]
    return order, suffix_bounds


@njit(cache=True, nogil=True)
def _add_postings(
    postings: Postings,
    start: int,
    end: int,
    weight: np.float32,
    first: int,
    sums: np.ndarray,
    min_sum: np.float32,
    passages: np.ndarray,
    count: int,
) -> tuple[Any, int]:
    """Add a term's postings to `sums`, which starts at the passage `first`. Append each passage whose sum rises above
    `min_sum` to `passages[:count]`. Return the index of the first posting beyond `sums`, and the new count."""
    passage_ids, frequencies = postings
    for index in range(np.uint64(start), np.uint64(end)):  # Unsigned indices need no check for negative values.
        slot = np.uint32(passage_ids[index] - first)
        if slot >= len(sums):
            return np.int64(index), count
        previous = sums[slot]
        sums[slot] = total = previous + weight * np.float32(frequencies[index])
        if total > min_sum >= previous:
            passages[np.uint64(count)] = first + slot
            count += 1
    return end, count


@njit(cache=True, nogil=True)
def _add_term(
    postings: Postings, start: int, end: int, weight: np.float32, passages: np.ndarray, totals: np.ndarray
) -> None:
    for index, frequency in enumerate(_get_frequencies(postings, start, end, passages)):
        totals[index] += weight * np.float32(frequency)


@njit(cache=True, nogil=True)
def _get_frequencies(postings: Postings, start: int, end: int, passages: np.ndarray) -> np.ndarray:
    """Return the frequency of each of `passages` in a posting range, or 0.

    The binary searches advance in lockstep and without branches, so that their cache misses overlap. The shift makes a
    mask of the difference's sign: LLVM would compile a comparison, or a shift by 63, to an unpredictable branch.
    """
    passage_ids, frequencies = postings
    indices, length = np.full(len(passages), start, np.int64), end - start
    while length > 1:
        half = length >> 1
        for slot in range(len(passages)):
            indices[slot] += half & ((passage_ids[np.uint64(indices[slot] + half - 1)] - passages[slot]) >> 32)
        length -= half
    for slot in range(len(passages)):
        index = np.uint64(indices[slot])
        indices[slot] = length and frequencies[index] * (passage_ids[index] == passages[slot])
    return indices


@njit(cache=True, nogil=True)
def _keep_candidates(passages: np.ndarray, totals: np.ndarray, min_total: float) -> int:
    """Move the candidates that reach `min_total` to the front, and return their count."""
    count = 0
    for index in range(len(passages)):
        passages[count], totals[count] = passages[index], totals[index]
        count += totals[index] >= min_total
    return count


@njit(cache=True, nogil=True)
def _find_posting(passage_ids: np.ndarray, start: int, end: int, passage: int) -> int:
    """Return the first index from `start` whose passage id is at least `passage`, or `end`."""
    length = end - start
    while length > 0:
        half = length >> 1
        start += (length - half) & ((passage_ids[np.uint64(start + half)] - passage) >> 32)
        length = half
    return start


@njit(cache=True, nogil=True)
def _insert_hit(hits: Candidates, passage: int, score: np.float32) -> None:
    (best, scores), rank = hits, len(hits[0])
    while rank and (scores[rank - 1] < score or (scores[rank - 1] == score and best[rank - 1] > passage)):
        if rank < len(best):
            best[rank], scores[rank] = best[rank - 1], scores[rank - 1]
        rank -= 1
    if rank < len(best):
        best[rank], scores[rank] = passage, score
