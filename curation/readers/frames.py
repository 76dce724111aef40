"""An in-memory frame as an input. It is written to a Parquet file in the store's scratch space while a command runs."""

import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import IO, Any

import polars as pl

from curation.engine.reader import FRAME_ROWS
from curation.errors import UsageError
from curation.readers.values import to_text
from curation.store.layout import Store
from curation.store.paths import StoragePath
from curation.store.scratch import open_scratch_directory

FRAME_PATH = "memory://frame"
"""Stands for the frame in a recipe and a run record. It is constant, so that a resumed job keeps its budget."""
_current_file: ContextVar[StoragePath] = ContextVar("current_file")


def get_frame_file() -> StoragePath:
    """Return the file of the enclosing `provide_frame`."""
    if (file := _current_file.get(None)) is None:
        raise UsageError("The run read an in-memory frame, which the store does not keep. Pass it again as `input`.")
    return file


@contextmanager
def provide_frame(frame: Any, store: Store, directory: StoragePath | None = None) -> Iterator[None]:
    """Resolve `FRAME_PATH` to the rows of `frame` during the block. `directory` is a scratch directory to reuse."""
    if directory is None:
        # Dead runs are left to the run, for which they are evidence of a crash.
        opening = open_scratch_directory(store, f"input-{uuid.uuid4().hex}", removes_dead_runs=False)
        with opening as directory, provide_frame(frame, store, directory):
            yield
        return
    (file := directory / "frame.parquet").write_with(partial(_write_parquet, frame), durable=False)
    try:
        with _current_file.set(file):
            yield
    except UsageError as error:
        error.args = (str(error).replace(file.url, "The input frame"),)
        raise


def _write_parquet(frame: Any, sink: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if isinstance(frame, pl.DataFrame | pl.LazyFrame):
            frame.lazy().sink_parquet(sink, compression="snappy", row_group_size=FRAME_ROWS)
            return
        tables = iter(_convert_to_tables(frame))
        if (first := next(tables, None)) is None:
            raise UsageError("The input frame has no rows.")
        with pq.ParquetWriter(sink, first.schema) as writer:
            writer.write_table(first, FRAME_ROWS)
            for table in tables:
                writer.write_table(table, FRAME_ROWS)
    except (pl.exceptions.PolarsError, pa.ArrowException) as error:  # Its message may quote a row.
        raise UsageError(
            f"The input frame cannot be written as Parquet ({type(error).__name__}). "
            "Check that it can be collected, and that its columns hold no Python objects."
        ) from error


def _convert_to_tables(frame: Any) -> Iterable[Any]:
    """Convert a pandas, `datasets` or Arrow-compatible frame to Arrow tables of one schema."""
    import pyarrow as pa

    if (pandas := sys.modules.get("pandas")) and isinstance(frame, pandas.DataFrame):
        columns = [(name, frame.index.get_level_values(name)) for name in frame.index.names if name is not None]
        columns = [*frame.items(), *(column for column in columns if column[0] not in frame.columns)]
        if len(names := [str(name) for name, _ in columns]) > len(set(names)):
            raise UsageError("The input frame has two columns with the same name. Rename or drop one.")
        return [pa.table([_convert_pandas_column(column) for _, column in columns], names)]
    if isinstance(frame, dict):
        raise UsageError(f"The input has the splits {', '.join(map(str, frame))}. Pass one, such as dataset['train'].")
    if hasattr(frame, "with_format"):
        return frame.with_format("arrow").iter(FRAME_ROWS)
    return [pa.RecordBatchReader.from_stream(frame).read_all()]


def _convert_pandas_column(column: Any) -> Any:
    """A column that Parquet cannot hold, such as one of mixed types or empty dicts, becomes text as in a JSON file."""
    import pyarrow as pa

    with suppress(pa.ArrowException, OverflowError, UnicodeEncodeError):
        if "struct<>" not in str((array := pa.array(column, from_pandas=True)).type):
            return array
    values = zip(column, column.isna(), strict=True)
    return pa.array([None if is_null else to_text(_to_json_value(value)) for value, is_null in values], pa.string())


def _to_json_value(value: Any) -> Any:
    """Replace lone surrogates, which UTF-8 cannot encode, as the JSON reader does. Other objects become their `str`."""
    match value.tolist() if hasattr(value, "tolist") else value:
        case None | bool() | int() | float() | bytes() as scalar:
            return scalar
        case dict() as mapping:
            return {_to_json_value(str(key)): _to_json_value(item) for key, item in mapping.items()}
        case list() | tuple() as items:
            return list(map(_to_json_value, items))
        case other:
            return str(other).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
