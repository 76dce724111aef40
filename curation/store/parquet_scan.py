"""Scans a store's Parquet files as one lazy frame."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import polars as pl

from curation.store.paths import LocalPath, StoragePath

_PREFETCHED_FILES = 8
_WHOLE_FILE_BYTES = 1 << 20
"""A smaller file is fetched with one request, whichever columns are needed."""


def scan_files(files: Sequence[StoragePath]) -> pl.LazyFrame:
    """Several remote files are streamed, and only the byte ranges of the queried columns are fetched."""
    if len(files) < 2 or isinstance(files[0], LocalPath):
        sources: list = [file.to_polars_source() for file in files]
        return pl.scan_parquet(sources, glob=False)
    from polars.io.plugins import register_io_source

    schema = pl.Schema(pl.read_parquet_schema(files[0].read()))
    return register_io_source(partial(_iter_frames, files, schema), schema=schema)


def _iter_frames(
    files: Sequence[StoragePath],
    schema: pl.Schema,
    columns: list[str] | None,
    predicate: pl.Expr | None,
    max_rows: int | None,
    batch_size: int | None,
) -> Iterator[pl.DataFrame]:
    columns = schema.names() if columns is None else columns
    required = list(dict.fromkeys([*columns, *([] if predicate is None else predicate.meta.root_names())]))
    with ThreadPoolExecutor(_PREFETCHED_FILES) as pool:
        read = partial(_read_columns, required or schema.names()[:1])
        for table in pool.map(read, files, buffersize=_PREFETCHED_FILES):
            rows = pl.DataFrame(table).cast({name: schema[name] for name in required})
            if max_rows is not None:
                rows = rows.head(max_rows)
                max_rows -= rows.height
            rows = rows if predicate is None else rows.filter(predicate)
            yield rows[columns] if columns else rows
            if max_rows == 0:
                return


def _read_columns(columns: list[str], file: StoragePath) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pa.BufferReader(file.read()) if (file.get_size() or 0) <= _WHOLE_FILE_BYTES else file.open() as stream:
        return pq.ParquetFile(stream).read(columns, use_threads=False)
