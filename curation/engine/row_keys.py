"""Computes the hashes that identify each input row. A large frame's are cached: they cost more than decoding it."""

import hashlib

import polars as pl

from curation.engine.hashing import hash_columns, hash_texts, hash_user_ids, parse_hex_ids
from curation.engine.input_cache import get_cache_name, load_or_parse
from curation.engine.reader import Reader
from curation.store.checksums import compute_rows_digest
from curation.store.paths import StoragePath

MIN_CACHED_ROWS = 4096


def load_or_compute_keys(
    rows: pl.DataFrame, reader: Reader, secret: str, cache: StoragePath | None
) -> tuple[pl.DataFrame, str | None]:
    """Return `row_id`, `user_key` and `text_key` as UInt64, and the name of their entry in `cache` if they have one."""
    null, names = pl.lit(None, pl.UInt64), [*reader.identifying_columns, "user", reader.text_column]
    rows = rows[[name for name in dict.fromkeys(names) if name and name in rows.columns]]
    keys = rows.lazy().select(
        row_id=hash_columns(*reader.identifying_columns),
        user_key=parse_hex_ids(hash_user_ids(pl.col("user"), secret)) if "user" in rows.columns else null,
        text_key=hash_texts(pl.col(reader.text_column), secret) if reader.text_column else null,
    )
    if not cache or rows.height < MIN_CACHED_ROWS:
        return keys.collect(engine="in-memory"), None
    key = hashlib.sha256(f"{secret} {compute_rows_digest(rows)}".encode()).digest()
    [frame] = load_or_parse(key, lambda: iter([keys.collect(engine="in-memory")]), cache)
    return frame, get_cache_name(key)
