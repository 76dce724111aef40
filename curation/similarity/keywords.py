"""Finds the words that distinguish each cluster of texts, counting users and not rows."""

import polars as pl

from curation.similarity.stopwords import STOPWORDS
from curation.similarity.word_frequencies import load_word_rarities

_WORD = r"[\p{L}\p{M}\p{N}]+(?:['’-][\p{L}\p{M}\p{N}]+)*"
_KEYWORD = r"^\p{L}[^'’]{2,23}$"
_MAX_STOPWORD_RARITY = 315
"""Words more frequent than about one in 1,400 are stopwords."""
_MAX_WEIGHTED_RARITY = 450
"""Words more frequent than about one in 30,000 are weighted down."""
_STEM_CHARACTERS = 5


def find_keywords(rows: pl.DataFrame, min_users: int, max_keywords: int) -> pl.DataFrame:
    """Return each `cluster`'s best keywords, best first, as rows of `cluster`, `word` and `rows`.

    The input has `cluster`, `user` and `text`. A keyword occurs in the cluster's texts of at least `min_users` users,
    and `rows` has the index of one such input row for each of `min_users` of them.
    """
    rarities = load_word_rarities("en", "small", _MAX_WEIGHTED_RARITY)
    word, users = pl.col("word"), pl.col("user_count")
    words = rows.with_row_index().with_columns(word=pl.col("text").str.to_lowercase().str.extract_all(_WORD))
    uses = words.drop("text").explode("word").unique(["cluster", "word", "user"], keep="first", maintain_order=True)
    counts = uses.group_by("cluster", "word").agg(user_count=pl.len(), rows=pl.col("index").head(min_users))
    counts = counts.with_columns(
        lift=users / users.sum().over("cluster") / (users.sum().over("word") / users.sum()),
        rarity=word.replace_strict(rarities, default=_MAX_WEIGHTED_RARITY, return_dtype=pl.Int32),
    )
    is_stopword = word.is_in(list(STOPWORDS)) | (pl.col("rarity") <= _MAX_STOPWORD_RARITY)
    counts = counts.filter(users >= min_users, word.str.contains(_KEYWORD), ~is_stopword)
    score = users * pl.col("lift").log1p() * (pl.col("rarity") - _MAX_STOPWORD_RARITY + 50)
    ranked = counts.sort("cluster", -score.round(6), "word")
    ranked = ranked.filter(word.str.strip_suffix("s").str.head(_STEM_CHARACTERS).is_first_distinct().over("cluster"))
    return ranked.filter(pl.int_range(pl.len()).over("cluster") < max_keywords).select("cluster", "word", "rows")
