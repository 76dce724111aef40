"""Reads a finished run's input again, to find rows by content that the store does not keep."""

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from curation.engine.executors.executor import Executor
from curation.engine.hashing import format_hex_ids, hash_columns, parse_hex_ids
from curation.engine.ledger import conform_to_schema
from curation.engine.operators import ShardState, renumber_repeats
from curation.engine.reader import FileSplit, Reader
from curation.engine.recipe.class_loading import get_settings_class, load_built_in
from curation.engine.recipe.loading import validate_settings
from curation.errors import CurationError, UsageError
from curation.readers import READERS
from curation.readers.frames import FRAME_PATH
from curation.store.records import Run

_NO_MATCHES = pl.Schema({"row_id": pl.String, "match": pl.Null})


def create_reader(run: Run) -> Reader:
    settings = {key: value for key, value in run.recipe["input"].items() if value is not None}
    reader_class = load_built_in(READERS[settings.pop("reader")])
    return reader_class(validate_settings(get_settings_class(reader_class), settings, "input", []))


def search_input(reader: Reader, splits: Sequence[FileSplit], match: Callable[[pl.DataFrame], pl.Expr]) -> pl.DataFrame:
    """Return `row_id`, as a run assigns it, and `match` for each row where `match(frame)` is not null."""
    results = Executor().run([partial(_match_split, reader, split, match) for split in splits])
    if not (frames := [frame for frames in results for frame in frames]):
        return pl.DataFrame(schema=_NO_MATCHES)
    # The id of a row depends on how many identical rows precede it, whether or not those match.
    matching_hashes = pl.col("hash").filter(pl.col("match").is_not_null()).implode()
    rows = pl.concat(frames).filter(pl.col("hash").is_in(matching_hashes))
    shard = ShardState({}, rows.select("match", row_id=format_hex_ids(rows["hash"])))
    index = pl.int_range(pl.len())
    repeats = shard.active_rows.select(order=index, repeat=index.over("row_id"))
    shard.comparison_results = repeats.filter(pl.col("repeat") > 0)
    renumber_repeats(shard)
    return shard.active_rows.select("row_id", "match").drop_nulls("match")


def search_run(run: Run, match: pl.Expr) -> pl.DataFrame:
    """Apply `search_input` to the input of `run`. An input that can no longer be read has no matches."""
    try:
        reader = create_reader(run)
        return search_input(reader, reader.list_splits(run.paths), lambda _: match)
    except CurationError, OSError:
        return pl.DataFrame(schema=_NO_MATCHES)


def read_input_rows(run: Run, row_ids: Sequence[str]) -> pl.DataFrame:
    """Return `row_id` and the reader's columns for those of `row_ids` that the input of `run` still has."""
    reader = create_reader(run)
    try:
        splits = reader.list_splits(run.paths)
    except UsageError as error:
        hint = "" if FRAME_PATH in run.paths else " If it has moved, give --input PATH."
        raise UsageError(f"The input cannot be read again. {error}{hint}") from None
    row_hash = hash_columns(*reader.identifying_columns)

    def find_rows(hashes: pl.Series) -> pl.DataFrame:
        def select_columns(frame: pl.DataFrame) -> pl.Expr:
            is_match = frame.select(row_hash.is_in(hashes.implode())).to_series()
            return pl.when(is_match).then(conform_to_schema(frame, reader.columns).to_struct())

        return search_input(reader, splits, select_columns).filter(pl.col("row_id").is_in(row_ids))

    rows = find_rows(pl.select(parse_hex_ids(pl.lit(pl.Series(row_ids, dtype=pl.String)))).to_series())
    if rows.height < len(row_ids):  # The id of a repeated row is not its hash.
        hashes = search_input(reader, splits, lambda _: row_hash).filter(pl.col("row_id").is_in(row_ids))["match"]
        rows = find_rows(hashes) if len(hashes) > rows.height else rows
    return rows.cast({"match": pl.Struct(reader.columns)}).unnest("match")


def select_distinct_inputs(runs: Sequence[Run]) -> list[Run]:
    """Return one of `runs` for each distinct combination of paths and reader settings."""
    return list({repr((run.paths, run.recipe["input"])): run for run in runs}.values())


def _match_split(reader: Reader, split: FileSplit, match: Callable[[pl.DataFrame], pl.Expr]) -> list[pl.DataFrame]:
    row_hash = hash_columns(*reader.identifying_columns)
    return [frame.select(hash=row_hash, match=match(frame)) for frame in reader.read(split)]
