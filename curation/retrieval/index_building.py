"""Builds a BM25 index: parts of a corpus are tokenized independently, and their segments are merged."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from curation.readers.corpus import PASSAGES
from curation.retrieval import postings
from curation.retrieval.arrays import Arrays, DiskArray, create_disk_zeros
from curation.retrieval.index import CHUNK_PASSAGES, build_search_text
from curation.retrieval.terms import compute_terms, split_words


class Segment(NamedTuple):
    passages: pl.DataFrame
    """`PASSAGES`, and each passage's `length` in tokens."""
    terms: pl.DataFrame
    tokens: pl.DataFrame
    """The passages' tokens, as indices into `terms`."""


def build_index(frames: Iterable[pl.DataFrame]) -> Arrays:
    """Index frames of `PASSAGES` in this thread."""
    return merge_segments(iter_segments(frames))


def iter_segments(frames: Iterable[pl.DataFrame]) -> Iterator[Segment]:
    for chunk in (chunk for frame in frames for chunk in frame.iter_slices(CHUNK_PASSAGES)):
        words = split_words(build_search_text(chunk))
        terms = compute_terms(words).with_row_index("token")
        words = words.drop("word").join(terms.drop("term"), on="key", maintain_order="left")
        passages = chunk.with_columns(length=np.bincount(words["row"].to_numpy(), minlength=chunk.height))
        yield Segment(passages, terms.select("term"), words.select("token"))


def merge_segments(segments: Iterable[Segment]) -> Arrays:
    """Return the index's arrays. Only the vocabulary and a few integers per passage are held in memory."""
    texts = {column: (DiskArray(np.uint8), DiskArray(np.int64)) for column in PASSAGES}
    tokens, lengths = DiskArray(np.int32), DiskArray(np.int64)
    term_ids: dict[int, int] = {}
    for passages, terms, segment_tokens in segments:
        for column, (content, sizes) in texts.items():
            values = passages[column].fill_null("")
            content.add(np.frombuffer(values.str.join().cast(pl.Binary).item(), np.uint8))
            sizes.add(values.str.len_bytes().to_numpy())
        ids = [term_ids.setdefault(term, len(term_ids)) for term in terms["term"].to_list()]
        tokens.add(np.array(ids, np.int32)[segment_tokens["token"].to_numpy()])
        lengths.add(passages["length"].to_numpy())

    arrays = _build_postings(tokens.to_array(), lengths.to_array(), np.fromiter(term_ids, np.uint64))
    for column, (content, sizes) in texts.items():
        arrays |= {column: content.to_array(), f"{column}_offsets": np.r_[0, sizes.to_array().cumsum()]}
    return arrays


def _build_postings(tokens: np.ndarray, lengths: np.ndarray, terms: np.ndarray) -> dict[str, np.ndarray]:
    counts = postings.count_passages(tokens, lengths, len(terms))
    starts = counts.cumsum() - counts
    passage_ids, frequencies = create_disk_zeros(counts.sum(), np.int32), create_disk_zeros(counts.sum(), np.uint16)
    postings.fill_postings(tokens, lengths, starts, (passage_ids, frequencies))
    order = terms.argsort()
    # A sentinel term keeps each `searchsorted` result in range. The keys are stored in index files.
    vocabulary = {"terms": np.r_[terms[order], ~np.zeros(1, np.uint64)], "starts": np.r_[starts[order], 0]}
    return vocabulary | {"counts": np.r_[counts[order], 0], "holders": passage_ids, "strengths": frequencies}
