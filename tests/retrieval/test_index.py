import io
import math
import unicodedata
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.readers.corpus import PASSAGES
from curation.retrieval import arrays, dense, max_score
from curation.retrieval.filters import PassageMask
from curation.retrieval.index import Index
from curation.retrieval.index_building import build_index
from curation.retrieval.terms import normalize_word, split_query, split_words
from curation.store.paths import StoragePath, resolve_path

WORDS = [f"zq{number}" for number in range(8)]
texts = st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join)


def create_index(passages, frame_size=1_000_000):
    frame = pl.DataFrame({"paper": "p", "title": None, "text": passages}, PASSAGES)
    return Index(build_index(frame.iter_slices(frame_size)))


def compute_reference_bm25(passages, query):
    counts = [Counter(passage.split()) for passage in passages]
    average = sum(counter.total() for counter in counts) / len(counts) or 1
    idf = {word: math.log((len(counts) + 1_001) / (sum(word in counter for counter in counts) + 0.5)) for word in WORDS}
    return np.array(
        [
            sum(
                idf[w] * counter[w] / (counter[w] + 1.2 * (0.25 + 0.75 * counter.total() / average))
                for w in {*query.split()}
            )
            for counter in counts
        ]
    )


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(texts, min_size=1, max_size=20), texts, st.integers(1, 6), st.integers(5, 20))
def test_ranking_matches_reference_bm25(passages, query, count, frame_size):
    hits = create_index(passages, frame_size).search(pl.Series([query]), count)
    expected = compute_reference_bm25(passages, query)
    assert expected[hits["passage"].to_numpy()] == pytest.approx(np.sort(expected[expected > 0])[::-1][:count], 1e-3)
    assert hits["score"].is_sorted(descending=True) and hits["score"].is_between(0, 1, "none").all()


def rank_exhaustively(index, query, is_allowed):
    """Sum every posting in query order, and return the allowed matches, best first."""
    sums = np.zeros(index.size, np.float32)
    for start, end, idf in zip(*index._compute_term_weights(pl.Series([query]))[1:4], strict=True):
        sums[index.arrays["holders"][start:end]] += np.float32(idf) * index.arrays["strengths"][start:end]
    return np.argsort(-sums * is_allowed, kind="stable")[: np.count_nonzero(sums * is_allowed)].tolist()


@pytest.mark.parametrize("min_passages", [0, math.inf])
def test_both_kernels_give_exactly_the_exhaustive_ranking(monkeypatch, min_passages):
    monkeypatch.setattr(max_score, "MIN_PASSAGES", min_passages)
    random, words = np.random.default_rng(0), np.array([f"zq{number}" for number in range(60)])
    weights = 0.85 ** np.arange(len(words))
    rows = random.choice(words, (25_000, 8), p=weights / weights.sum()).tolist()
    index = create_index([" ".join(row[: 1 + number % 8]) for number, row in enumerate(rows)], 9_000)
    queries = [" ".join(random.choice([*words, "absent"], 1 + number % 15)) for number in range(30)]
    group_ids = random.choice(3, index.size, p=[0.7, 0.29, 0.01]).astype(np.int32)
    mask = PassageMask(np.arange(len(queries)) % 4 % 3, group_ids, np.triu(np.ones((3, 3), bool)))
    hits = {count: index.search(pl.Series(queries), count, mask) for count in (1, 50, 1_000)}
    for number, query in enumerate(queries):
        expected = rank_exhaustively(index, query, mask.masks[mask.mask_ids[number], group_ids])
        for count, matches in hits.items():
            assert matches.filter(query=number)["passage"].to_list() == expected[:count]


def test_queries_are_split_and_normalized_like_the_passages_of_stored_indexes():
    characters = [chr(code) for code in range(0x3400) if unicodedata.category(chr(code)) != "Cn"]
    texts = pl.Series([f"{character}Ab{character}c {character}" for character in [*characters, *"ﬁﾞ𝐀漢한"]])
    stored = pl.col("word").str.normalize("NFKD").str.replace_all(r"\p{M}", "").str.to_lowercase()
    words = split_words(texts).with_columns(stored=stored)
    assert [(row, word) for row, text in enumerate(texts) for word in split_query(text)] == words[
        "row", "stored"
    ].rows()
    assert list(map(normalize_word, words["word"])) == words["stored"].to_list()


def test_the_earlier_passage_wins_a_tie():
    assert create_index(["zq1"] * 9_000).search(pl.Series(["zq1"]), 3)["passage"].to_list() == [0, 1, 2]


def test_passages_round_trip_through_the_index_file(tmp_path):
    frame = pl.DataFrame([("a", None, "naïve β-cells"), ("b", "Ti\ntle", "x\x00y")], PASSAGES, orient="row")
    arrays.save_arrays(resolve_path(tmp_path / "index"), build_index([frame]))
    stored = arrays.load_arrays(resolve_path(tmp_path / "index"))
    assert Index(stored).get_passages(np.array([1, 0])).equals(frame.reverse())
    assert not stored["text"].flags.owndata and not stored["text"].flags.writeable


def test_a_remote_index_is_downloaded_once_per_node(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    arrays.save_arrays(resolve_path(tmp_path / "index"), {"numbers": np.arange(5)})
    fetches = []

    class Remote(StoragePath):
        def open(self):
            fetches.append(self)
            return io.BytesIO((tmp_path / "index").read_bytes())

    Remote.__abstractmethods__ = frozenset()
    for _ in range(2):
        assert arrays.load_arrays(Remote("s3://bucket/indexes/0123.arrow"))["numbers"].tolist() == [0, 1, 2, 3, 4]
    assert len(fetches) == 1


def test_fusion_ranks_by_both_scores(monkeypatch):
    class MockEncoder:
        """Embeds each word as one axis."""

        width = 8

        def encode(self, texts, task):
            vectors = np.array([[word in text for word in WORDS] for text in texts], np.float32)
            return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)

    monkeypatch.setattr(dense, "_BLOCK_PASSAGES", 3)
    passages = MockEncoder().encode(["zq0", "zq1", "zq2", "zq1 zq2", "zq3"], "document")
    vectors = dense.Vectors({"vectors": passages.astype(np.float16)}, MockEncoder())
    lexical = pl.DataFrame({"query": [0, 0], "passage": [3, 4], "score": [0.8, 0.2]}).cast({"query": pl.UInt32})
    fused = vectors.fuse(pl.Series(["zq1"]), lexical, 3, weight=0.5)
    assert fused["passage"].to_list() == [3, 1, 4]
    assert fused["score"].to_list() == pytest.approx([0.5 * 0.5**0.5 + 0.4, 0.5, 0.1], abs=1e-3)
