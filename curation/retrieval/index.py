"""A corpus's passages and their BM25 index."""

from functools import lru_cache
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa

from curation.readers.corpus import PASSAGES
from curation.retrieval import HITS, max_score, ranking
from curation.retrieval.arrays import Arrays, to_arrow
from curation.retrieval.filters import PassageMask
from curation.retrieval.terms import STOPWORDS, hash_stems, split_query
from curation.similarity.word_frequencies import load_word_rarities

MAX_QUERY_LENGTH = 2_000
"""A query is truncated to this many characters."""
CHUNK_PASSAGES = 16_384
_TITLED_PASSAGES = 4
_PRIOR_PASSAGES = 1_000
"""IDF is smoothed as if the corpus also held this many passages of general English, of `_PRIOR_WORDS` words each.
Otherwise a small corpus would treat every word that it lacks, or has once, as a technical term."""
_PRIOR_WORDS = 100
_MAX_RARITY = 600
"""In centibels: a word that is rarer than one in a million is a technical term."""


def build_search_text(passages: pl.DataFrame) -> pl.Series:
    """Prefix the title to a paper's first passages only, so that a long paper does not fill every result."""
    title = pl.when(pl.int_range(pl.len()).over("paper") < _TITLED_PASSAGES).then("title")
    return passages.select(pl.concat_str(title, "text", separator=". ", ignore_nulls=True)).to_series()


class Index:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.size = len(arrays["text_offsets"]) - 1
        self._get_max_frequency = lru_cache(2**17)(lambda start, end: arrays["strengths"][start:end].max(initial=0))

    def get_passages(self, passage_ids: np.ndarray) -> pl.DataFrame:
        def take_column(column: str) -> pa.Array:
            buffers = pa.py_buffer(self.arrays[f"{column}_offsets"]), pa.py_buffer(self.arrays[column])
            return pa.LargeStringArray.from_buffers(self.size, *buffers).take(to_arrow(passage_ids))

        passages = pl.DataFrame({column: take_column(column) for column in PASSAGES})
        return passages.replace_column(1, passages["title"].set(passages["title"] == "", None))

    def to_hits(self, matches: pl.DataFrame) -> pl.DataFrame:
        """Convert a result of `search` to `HITS`."""
        return matches.hstack(self.get_passages(matches["passage"].to_numpy()))[HITS.names()]

    def get_search_texts(self, start: int, count: int) -> pl.Series:
        """Return `build_search_text` for up to `count` passages of one chunk of `CHUNK_PASSAGES`."""
        first = start - start % CHUNK_PASSAGES
        return build_search_text(self.get_passages(np.arange(first, min(start + count, self.size))))[start - first :]

    def search(self, queries: pl.Series, count: int, mask: PassageMask | None = None) -> pl.DataFrame:
        """Return `query`, `passage` and `score` for up to `count` passages per query, in BM25 order.

        Raw BM25 depends on the query's length and the corpus's size and subject. So the best passage is rescored by
        specificity, the rarity of its matching words in general English, and the others are scaled in proportion.
        """
        # Without a mask, an empty slice of the postings has the type of `group_ids`, so numba compiles only once.
        mask = mask or PassageMask(np.zeros(len(queries), int), self.arrays["holders"][:0], np.ones((1, 1), bool))
        posting_lists = self.arrays["holders"], self.arrays["strengths"]
        terms = self._compute_term_weights(queries)
        hits = best, scores = np.zeros((len(queries), count), np.int32), np.zeros((len(queries), count), np.float32)
        # One call ranks for all queries, because a thread that returns to Python waits for the GIL behind model calls.
        if self.size < max_score.MIN_PASSAGES:
            ranking.rank_exhaustively(posting_lists, self.size, terms, tuple(mask), hits)
        else:
            _, starts, ends, idf, _ = terms
            max_frequencies = map(self._get_max_frequency, starts.tolist(), ends.tolist(), strict=True)
            bounds = idf * np.fromiter(max_frequencies, np.uint16)
            max_score.rank_with_bounds(posting_lists, terms, bounds, tuple(mask), hits)
        ranking.rescore_hits(posting_lists, terms, hits)
        is_hit = scores > 0
        rows, passages = is_hit.nonzero()[0].astype(np.uint32), best[is_hit].astype(np.int64)
        return pl.DataFrame({"query": rows, "passage": passages, "score": 1 - np.exp(-scores[is_hit], dtype=float)})

    def _compute_term_weights(self, queries: pl.Series) -> ranking.QueryTerms:
        """Of a query's words with one stem, only the first is a term."""
        rows, word_ids, words = _list_query_words(queries)
        terms = hash_stems(words)
        distinct_terms, term_ids = np.unique(terms, return_inverse=True)
        indices = np.searchsorted(self.arrays["terms"], distinct_terms)[term_ids]
        starts = self.arrays["starts"][indices]
        counts = self.arrays["counts"][indices] * (self.arrays["terms"][indices] == terms)
        english = load_word_rarities("en", "small", _MAX_RARITY)
        centibels = np.array([english.get(word, np.inf) for word in words])
        prior = 1 - np.exp(-_PRIOR_WORDS * 10 ** (-centibels / 100))
        idf = _compute_idf(counts, self.size, prior).astype(np.float32)
        specificity = (_compute_idf(0, 0, prior) / _compute_idf(0, 0, 0)) ** 2  # 1 for a technical term, ~0 for "new"
        first = np.sort(np.unique(rows * len(words) + term_ids[word_ids], return_index=True)[1])
        rows, word_ids = rows[first], word_ids[first]
        # With the square root, matching half of a detailed query scores higher than matching all of a vague one.
        specificity = specificity[word_ids] / np.sqrt(np.bincount(rows, specificity[word_ids]))[rows]
        offsets = rows.searchsorted(np.arange(len(queries) + 1))
        return offsets, starts[word_ids], (starts + counts)[word_ids], idf[word_ids], specificity


def _list_query_words(queries: pl.Series) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return each word's query and its index among the distinct words, and those words. Stopwords are omitted."""
    ids: dict[str, int] = {}
    word_lists = (split_query((query or "")[:MAX_QUERY_LENGTH]) for query in queries.to_list())
    id_lists = [[ids.setdefault(word, len(ids)) for word in words if word not in STOPWORDS] for words in word_lists]
    rows = np.repeat(np.arange(len(queries)), np.fromiter(map(len, id_lists), int))
    return rows, np.fromiter(chain.from_iterable(id_lists), int), list(ids)


def _compute_idf(match_count: np.ndarray | int, passage_count: int, prior: np.ndarray | int) -> np.ndarray:
    """Return BM25's inverse document frequency. `prior` is the fraction of general passages that contain the term."""
    return np.log((passage_count + _PRIOR_PASSAGES + 1) / (match_count + _PRIOR_PASSAGES * prior + 0.5))
