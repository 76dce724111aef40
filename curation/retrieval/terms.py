"""Converts text to search terms: stemmed words without case or accents."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import polars as pl
import Stemmer

from curation.engine.hashing import hash_columns

_STOPWORD_LIST = """
a about after all also am among an and any are as at be because been before being between both but by can could did
do does doing during each for from had has have having he her here him his how i if in into is it its may me might
more most much must my no nor not of on or other our out over please s shall she should so some such t than that the
their them then there these they this those through to too under up us very was we were what when where whether which
while who whom whose why will with would you your
"""
STOPWORDS = frozenset(_STOPWORD_LIST.split())
_ASCII_WORD = re.compile(r"[a-z0-9]+")


def split_words(texts: pl.Series) -> pl.DataFrame:
    """Return `row`, `word` and `key` for each word in `texts`. `key` is a hash, which joins faster than `word`."""
    words = texts.str.extract_all(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*")
    table = words.to_frame("word").with_row_index("row").explode("word").drop_nulls()
    return table.with_columns(key=pl.col("word").hash())


def split_query(query: str) -> list[str]:
    """Return `normalize_word` of each word that `split_words` finds, without Polars' fixed cost for each call."""
    if query.isascii():
        return _ASCII_WORD.findall(query.lower())
    words, is_in_word = [], False
    for character in query:
        category = unicodedata.category(character)[0]
        if category in "LN" and not is_in_word:
            words.append("")
        if is_in_word := category in ("LNM" if is_in_word else "LN"):
            words[-1] += character
    return list(map(normalize_word, words))


def normalize_word(word: str) -> str:
    """Return `word` in lower case and without accents."""
    if not word.isascii():
        word = "".join(part for part in unicodedata.normalize("NFKD", word) if unicodedata.category(part)[0] != "M")
    return word.lower()


def hash_stems(words: Iterable[str]) -> np.ndarray:
    """Return the term of each normalized word."""
    stems = pl.Series("term", Stemmer.Stemmer("english", 0).stemWords(words), pl.String)
    return stems.to_frame().select(hash_columns("term")).to_series().to_numpy()


def compute_terms(words: pl.DataFrame) -> pl.DataFrame:
    """Return `key` and `term` for each distinct word of `split_words`, except stopwords."""
    distinct = words[words["key"].arg_unique()]
    normalized = list(map(normalize_word, distinct["word"].to_list()))
    is_term = pl.Series([word not in STOPWORDS for word in normalized], dtype=pl.Boolean)
    return distinct.select("key", term=hash_stems(normalized)).filter(is_term)
