"""BM25's numba kernels, which build posting lists."""

import numpy as np
from numba import njit

K1, B = 1.2, 0.75
SCALE = 65_535
"""BM25's saturated term frequency, from 0 to 1, is stored as an integer up to this."""

Postings = tuple[np.ndarray, np.ndarray]
"""Each posting's passage id and saturated term frequency."""


@njit(cache=True, nogil=True)
def count_passages(terms: np.ndarray, lengths: np.ndarray, term_count: int) -> np.ndarray:
    """Return each term's document frequency. `terms` concatenates the passages' terms, of `lengths` each."""
    counts = np.zeros(term_count, np.int64)
    last = np.full(term_count, -1, np.int64)
    start = 0
    for passage, length in enumerate(lengths):
        for term in terms[start : start + length]:
            counts[term] += last[term] != passage
            last[term] = passage
        start += length
    return counts


@njit(cache=True, nogil=True)
def fill_postings(terms: np.ndarray, lengths: np.ndarray, starts: np.ndarray, postings: Postings) -> None:
    """Write each term's postings from index `starts[term]`, in passage order."""
    passage_ids, frequencies = postings
    cursors = starts.copy()
    repeats = np.zeros(len(starts), np.int32)
    start = 0
    for passage, length in enumerate(lengths):
        passage_terms = terms[start : start + length]
        start += length
        for term in passage_terms:
            repeats[term] += 1
        for term in passage_terms:
            if repeats[term]:
                damping = K1 * (1 - B + B * length * len(lengths) / len(terms))
                passage_ids[cursors[term]] = passage
                frequencies[cursors[term]] = np.ceil(SCALE * repeats[term] / (repeats[term] + damping))
                cursors[term] += 1
                repeats[term] = 0
