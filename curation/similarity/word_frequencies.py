"""Word frequencies by language, from wordfreq's data files. Importing the package would take 0.3 s in each worker."""

import gzip
import threading
from functools import cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import msgpack

MAX_RARITY = 800
"""The rarity, in centibels, of one word in 10^8. Word lists are read up to it."""
_lock = threading.Lock()


def get_word_frequency(word: str) -> float:
    """Return the frequency of `word` in English text, or 1e-8 if it is not listed."""
    return 10 ** (-load_word_rarities("en", "large", MAX_RARITY).get(word, MAX_RARITY) / 100)


def load_word_rarities(language: str, size: str, limit: int) -> dict[str, int]:
    """Map each word with a rarity below `limit` centibels to that rarity; empty if wordfreq lacks `language`."""
    with _lock:  # `cache` alone would let every thread read the file.
        return _read_word_rarities(language, size, limit)


@cache
def _read_word_rarities(language: str, size: str, limit: int) -> dict[str, int]:
    spec = find_spec("wordfreq")
    assert spec and spec.origin
    if not (file := Path(spec.origin).with_name("data") / f"{size}_{language}.msgpack.gz").exists():
        return {}
    with gzip.open(file) as stream:
        # The format, which `wordfreq.read_cBpack` documents, is an array: a header, then the words of each rarity.
        (items := msgpack.Unpacker(stream, read_size=1 << 16)).read_array_header()
        return {word: rarity for rarity, words in enumerate(islice(items, 1, limit + 1)) for word in words}
