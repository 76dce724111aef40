"""Finds duplicate papers, such as a preprint or the same paper in another format."""

from dataclasses import replace
from functools import partial

import polars as pl

from curation.engine.hashing import hash_columns
from curation.engine.shuffle import PartitionedFrame
from curation.readers.papers import FORMATS
from curation.similarity.resolution import MATCHES

DUPLICATE_SCHEMA = pl.Schema(MATCHES)
_SKETCH_SIZE = 128
_KEY_COUNT = 12
_MAX_CANDIDATES = 8
"""The maximum number of papers per key. More papers share a key only through boilerplate."""
_PARTITION_PAPERS = 2_000
"""A partition holds the sketch of every candidate for its papers, at most about 100 kB for each paper."""
_RETITLED_SIMILARITY = 0.7
"""The minimum for papers whose DOI and title both differ, since companion papers can share their methods."""


def extract_words(text: pl.Expr) -> pl.Expr:
    return text.str.normalize("NFKC").str.to_lowercase().str.extract_all(r"\w+")


def compute_sketches(papers: pl.DataFrame) -> pl.DataFrame:
    """Return the compared fields of each paper. `sketch` holds the lowest hashes of its word trigrams.

    `rank` sorts the preferred copy first, in any file order: one with images, then the most reliable format.
    """
    text = pl.col("paragraphs").list.eval(pl.element().struct.field("text")).list.join(" ")
    word = pl.col("word")
    trigrams = hash_columns(word, word.shift(1), word.shift(2)).unique().sort().head(_SKETCH_SIZE)
    words = papers.select(extract_words(text)).to_series()
    hashes = [tokens.to_frame("word").select(trigrams).to_series() for tokens in words]
    sketch = pl.Series("sketch", hashes, pl.List(pl.UInt64))
    names = pl.col("doi").replace("", None), extract_words(pl.col("title")).list.join(" ").replace("", None)
    images, format_rank = pl.col("image_count").cast(pl.Int64), pl.col("format").cast(pl.Enum(list(FORMATS)))
    rank = pl.struct((images == 0).alias("has_no_image"), format_rank.to_physical(), -images, "row_id")
    return papers.select("order", "row_id", *names, rank=rank).with_columns(sketch)


def find_duplicate_papers(papers: PartitionedFrame, min_similarity: float, paper_count: int) -> PartitionedFrame:
    """Return each paper that matches a kept paper of lower `rank` with which it shares a key.

    Each round takes the previous round's duplicates as the papers that are not kept. A paper's result depends only on
    lower ranks, so the rounds converge. Their number grows with the longest chain of matches.
    """
    papers = replace(papers, partitions=max(papers.partitions, paper_count // _PARTITION_PAPERS)).by("order")
    duplicates = papers.map(lambda part: part.select("order").clear())
    while True:
        pairs = papers.zip(duplicates, _list_keys).by("key").map(_pair_candidates)
        pairs = pairs.by("other_order").zip(papers, _add_other_paper).by("order")
        matches = pairs.zip(papers, partial(_select_matches, min_similarity=min_similarity)).save()
        if not any(matches.zip(duplicates, _list_changes).collect(len)):
            return matches
        duplicates = matches


def _list_keys(papers: pl.DataFrame, duplicates: pl.DataFrame) -> pl.DataFrame:
    names = [pl.when(pl.col(name).is_not_null()).then(hash_columns(name)) for name in ("doi", "title")]
    keys = papers.select(
        "order",
        "rank",
        # With a repeated key, a paper would match itself and the rounds would not converge.
        key=pl.concat_list(*names, pl.col("sketch").list.head(_KEY_COUNT)).list.unique(maintain_order=True),
        is_kept=~pl.col("order").is_in(duplicates["order"].implode()),
    )
    return keys.with_columns(key_index=pl.int_ranges(pl.col("key").list.len())).explode("key", "key_index").drop_nulls()


def _pair_candidates(keys: pl.DataFrame) -> pl.DataFrame:
    """Pair each paper with the last kept papers before it under each key. `kept_index` sorts those by `rank`."""
    keys, index = keys.sort("key", "rank"), pl.col("index")
    keys = keys.with_columns(index=pl.col("is_kept").cum_sum().cast(pl.Int64) - pl.col("is_kept"))
    start = pl.max_horizontal(index - _MAX_CANDIDATES, index.min().over("key"))
    pairs = keys.select("order", "key_index", kept_index=pl.int_ranges(start, index)).explode("kept_index").drop_nulls()
    return pairs.with_columns(other_order=keys.filter("is_kept")["order"].gather(pairs["kept_index"]))


def _add_other_paper(pairs: pl.DataFrame, papers: pl.DataFrame) -> pl.DataFrame:
    """Keep each pair once, under its first key."""
    pairs = pairs.sort("key_index").unique(["order", "other_order"], keep="first")
    return pairs.join(papers.drop("rank").select(pl.all().name.prefix("other_")), on="other_order")


def _select_matches(pairs: pl.DataFrame, papers: pl.DataFrame, min_similarity: float) -> pl.DataFrame:
    """Return each paper's first match, by key and then by `rank`."""
    one, other = pl.col("sketch"), pl.col("other_sketch")
    sample = one.list.set_union(other).list.sort().list.head(_SKETCH_SIZE)
    similarity = one.list.set_intersection(other).list.set_intersection(sample).list.len() / sample.list.len().clip(1)
    same_doi, same_title = (pl.col(name) == pl.col(f"other_{name}") for name in ("doi", "title"))
    is_retitled = ~same_doi & ~same_title
    threshold = pl.when(is_retitled).then(max(min_similarity, _RETITLED_SIMILARITY)).otherwise(min_similarity)
    pairs = pairs.join(papers, on="order").with_columns(similarity=similarity, duplicate_of="other_row_id")
    matches = pairs.filter((same_doi & same_title) | (pl.col("similarity") >= threshold))
    return matches.sort("key_index", "kept_index").unique("order", keep="first").select("order", *DUPLICATE_SCHEMA)


def _list_changes(matches: pl.DataFrame, previous: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([matches.select("order"), previous.select("order")]).unique(keep="none")
