"""Keeps the parsed frames of input splits, so that an unchanged split is parsed only once.

The frames hold unfiltered text, so they are encrypted with a key that is derived from the split's own bytes and is
stored nowhere. Without the input file they cannot be read.
"""

import hashlib
import io
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, count, islice, pairwise
from operator import methodcaller

import polars as pl

from curation.store.paths import StoragePath

_NONCE_BYTES = 12


def get_cache_name(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:32]


def load_or_parse(
    key: bytes, parse: Callable[[], Iterator[pl.DataFrame]], directory: StoragePath
) -> Iterator[pl.DataFrame]:
    """Yield the frames of `parse()`, from the file `NAME-INDEX` where that is intact."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    cipher, name, loaded_count = AESGCM(key), get_cache_name(key), 0
    with suppress(FileNotFoundError, InvalidTag, ValueError):
        for index in count():
            data = memoryview((directory / f"{name}-{index}").read())
            content = cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], b"%d" % index)
            yield pl.read_ipc_stream(content)
            if content[-1]:  # The byte after the stream marks the last frame.
                return
            loaded_count += 1
    frames = pairwise(chain(islice(parse(), loaded_count, None), [None]))
    for index, (frame, following) in enumerate(frames, loaded_count):
        assert frame is not None
        frame.write_ipc_stream(buffer := io.BytesIO(), compression="lz4", compat_level=pl.CompatLevel.oldest())
        buffer.write(bytes([following is None]))
        nonce = os.urandom(_NONCE_BYTES)
        parts = [nonce, cipher.encrypt(nonce, buffer.getbuffer(), b"%d" % index)]
        (directory / f"{name}-{index}").write_with(methodcaller("writelines", parts), durable=False)
        yield frame
