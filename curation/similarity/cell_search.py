"""Finds the pairs of similar rows within each cell, with bounded work and output for each row."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numba import njit
from numba.extending import intrinsic

from curation.similarity.neighbours import SKETCH_WORDS, compute_sketches, get_max_sketch_distance
from curation.similarity.vectors import compute_inverse_norms

_MAX_CANDIDATES = 32_768
"""A row is compared with at most this many earlier rows of a cell that k-means could not divide."""
_MAX_MATCHES = 64
"""The search for a row ends after this many matches, whether or not their words allow a merge."""
_MAX_PAIRS = 6
_CHUNK = 256
_MAX_ADDED_WORDS = 2
_LONG_TEXT_WORDS = 20

type Features = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Each row's text index; the texts' distinct word ids (from 1, without gaps), in order; each text's offset into
those; and each text's variant. Texts of different variants may conflict, which the caller checks."""


@dataclass
class CellSearch:
    vectors: np.ndarray
    """int8 rows. Within a cell, earlier rows have lower indices."""
    threshold: float

    def __post_init__(self) -> None:
        self._index = self.vectors, compute_inverse_norms(self.vectors), compute_sketches(self.vectors)

    def find_pairs(self, members: pl.DataFrame, features: Features | None = None) -> pl.DataFrame:
        """Return `later`, `earlier` and `similarity` for rows that share a cell. `members` has `cell` and `row`."""
        members = members.sort("cell", "row")
        bounds = np.r_[0, members["cell"].rle().struct["len"].to_numpy().cumsum(dtype=np.int64)]
        zeros = partial(np.zeros, dtype=np.int64)
        features = features or (zeros(len(self.vectors)), zeros(0), zeros(2), zeros(1))  # Every row has one empty text.
        limits = self.threshold, get_max_sketch_distance(self.threshold)
        pairs, cosines = _search_cells(
            self._index, members["row"].to_numpy().astype(np.int64), bounds, features, limits
        )
        return pl.DataFrame({"later": pairs[:, 0], "earlier": pairs[:, 1], "similarity": cosines})


@intrinsic
def _count_bits(_, word):  # type: ignore[no-untyped-def]
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@njit(cache=True, nogil=True)
def _search_cells(
    index: tuple[np.ndarray, ...], rows: np.ndarray, bounds: np.ndarray, features: Features, limits: tuple[float, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Compare each row with its cell's earlier candidates, and pair it with the first few that match.

    A leader is a row that matches no earlier leader of its variant. It is a candidate, and so is the first row that
    matches it, in case another cell drops the leader. A cluster of any size thus has about two candidates.
    """
    (vectors, inverse_norms, sketches), (threshold, max_distance) = index, limits
    texts, words, offsets, variants = features
    capacity, pair_count = len(rows) * (_MAX_PAIRS + 1), 0
    pairs, cosines = np.empty((capacity, 2), np.int64), np.empty(capacity)
    candidates, is_leader = np.empty(len(rows), np.int64), np.empty(len(rows), np.bool_)
    candidate_sketches, distances = np.empty((SKETCH_WORDS, len(rows)), np.uint64), np.empty(_CHUNK, np.uint64)
    word_indices = np.full(len(words) + 1, -1)
    for cell in range(len(bounds) - 1):
        candidate_count = 0
        for row in rows[bounds[cell] : bounds[cell + 1]]:
            match_count, first_pair, has_leader, has_follower = 0, pair_count, False, False
            for start in range(max(0, candidate_count - _MAX_CANDIDATES), candidate_count, _CHUNK):
                size = min(_CHUNK, candidate_count - start)
                if _fill_distances(sketches[row], candidate_sketches, start, size, distances) > max_distance:
                    continue
                for offset in range(size):
                    if distances[offset] > max_distance or match_count == _MAX_MATCHES:
                        continue
                    other = candidates[start + offset]
                    cosine = _multiply_rows(vectors, row, other) * float(inverse_norms[row]) * inverse_norms[other]
                    if cosine <= threshold:
                        continue
                    match_count += 1
                    text, other_text = texts[row], texts[other]
                    other_words = words[offsets[other_text] : offsets[other_text + 1]]
                    if _have_different_words(words[offsets[text] : offsets[text + 1]], other_words, word_indices):
                        continue
                    is_same_variant, leads = variants[text] == variants[other_text], is_leader[start + offset]
                    if pair_count - first_pair < _MAX_PAIRS or (is_same_variant and leads and not has_leader):
                        pairs[pair_count, 0], pairs[pair_count, 1], cosines[pair_count] = row, other, min(cosine, 1)
                        pair_count += 1
                    has_leader |= is_same_variant and leads
                    has_follower |= is_same_variant and not leads
                if match_count == _MAX_MATCHES:
                    break
            if not (has_leader and has_follower):
                candidates[candidate_count], is_leader[candidate_count] = row, not has_leader
                for word in range(SKETCH_WORDS):  # A slice assignment takes seconds to compile.
                    candidate_sketches[word, candidate_count] = sketches[row, word]
                candidate_count += 1
    return pairs[:pair_count], cosines[:pair_count]


@njit(cache=True, nogil=True)
def _fill_distances(sketch: np.ndarray, others: np.ndarray, start: int, size: int, distances: np.ndarray) -> np.int64:
    """Write the Hamming distances to `size` columns of `others` from `start`, and return their minimum."""
    minimum = np.uint64(64 * SKETCH_WORDS)
    for offset in range(size):
        distance = np.uint64(0)
        for word in range(SKETCH_WORDS):
            distance += _count_bits(sketch[word] ^ others[word, np.uint64(start + offset)])  # type: ignore[call-arg]
        distances[offset], minimum = distance, min(minimum, distance)
    return np.int64(minimum)


@njit(cache=True, nogil=True)
def _multiply_rows(vectors: np.ndarray, first: int, second: int) -> np.int32:
    total = np.int32(0)
    for column in range(vectors.shape[1]):
        total = np.int32(total + np.int32(vectors[first, column]) * np.int32(vectors[second, column]))
    return total


@njit(cache=True, nogil=True)
def _have_different_words(first: np.ndarray, second: np.ndarray, word_indices: np.ndarray) -> bool:
    """Whether the distinct words of two texts differ in a way that an embedding barely registers.

    That is: two words changed sides around a third, as from "A on B" to "B on A"; one text adds a request; or a word
    of a long text was replaced. `word_indices` is scratch space, and is all -1 before and after.
    """
    for index, word in enumerate(second):
        word_indices[word] = index
    highest, highest_overtaken, is_swapped, shared_count = -1, -1, False, 0
    for word in first:
        index = word_indices[word]
        if 0 <= index < highest_overtaken:
            is_swapped = True
        elif 0 <= index < highest:
            highest_overtaken = index
        highest = max(highest, index)
        shared_count += index >= 0
    for word in second:
        word_indices[word] = -1
    is_replaced = _LONG_TEXT_WORDS <= shared_count < min(len(first), len(second))
    return is_swapped or is_replaced or abs(len(first) - len(second)) > _MAX_ADDED_WORDS
