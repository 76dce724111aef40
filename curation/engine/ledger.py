"""The ledger's columns, and the row counts computed from it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from curation.engine.hashing import parse_hex_ids
from curation.store.records import StepCounts

READ = "read"
"""The ledger's `step` for a row that was rejected while the input was read."""

COLUMNS = pl.Schema(
    {
        "row_id": pl.String,
        "source_id": pl.String,
        "parent_id": pl.String,
        "status": pl.String,
        "step": pl.String,
        "reason": pl.String,
        "duplicate_of": pl.String,
        "dataset": pl.String,
        "rules": pl.UInt32,  # bit n: the row matched the step's rule n
        "user_key": pl.String,
        "text_key": pl.UInt64,
    }
)
ORIGIN_NUMBER = "_origin_number"
"""The column that has `ORIGIN` as UInt64, which saves parsing it for each step."""
RESERVED = {*COLUMNS, "id", "order", "position", ORIGIN_NUMBER} - {"duplicate_of"}
ORIGIN = pl.coalesce("parent_id", "row_id")
"""The id of the input row that a row is, or was derived from."""
FORGOTTEN = {"status": pl.lit("dropped"), "step": pl.lit(READ), "reason": pl.lit("forgotten")}
"""The only values that the ledger has for an erased row, besides its id."""
PENDING = {"status": "pending", "reason": "budget_exhausted"}
"""The outcome of a row that was waiting for its `step` when the budget stopped the run."""


def is_forgotten(ids: Sequence[str], origin: pl.Expr, user: pl.Expr, is_numeric: bool = False) -> pl.Expr:
    """`ids` has user keys, row ids, and the ids of those users' rows in the form `ID?`.

    An `ID?` matches only where `user` is null, since another user's identical row can inherit an id.
    """
    values = to_id_list(ids, is_numeric)
    unattributed = to_id_list([entry[:-1] for entry in ids if entry.endswith("?")], is_numeric)
    return origin.is_in(values) | user.is_in(values).fill_null(origin.is_in(unattributed))


def to_id_list(ids: Iterable[str], is_numeric: bool) -> pl.Series:
    """Return the argument of `is_in` for a column of ids, which are UInt64 if `is_numeric`."""
    values = pl.Series(list(ids), dtype=pl.String)
    if is_numeric:
        values = pl.select(parse_hex_ids(pl.lit(values.filter(values.str.contains("^[0-9a-f]{16}$"))))).to_series()
    return values.implode()


def get_input_schema(columns: Mapping[str, pl.DataType]) -> dict[str, pl.DataType]:
    """Return the schema of ingested rows, given the reader's `columns`."""
    engine_columns = {name: COLUMNS[name] for name in ("row_id", "source_id", "parent_id", "user_key", "text_key")}
    return {**engine_columns, "position": pl.UInt32(), **columns}


def merge_signals(dataset_signals: Iterable[Mapping[str, pl.DataType]]) -> dict[str, pl.DataType]:
    """Return the ledger's schema. A list of structs that several datasets have gets the fields of all of them."""
    schema = dict(COLUMNS)
    for name, dtype in (item for signals in dataset_signals for item in signals.items()):
        fields = _get_list_fields(schema.get(name)) | _get_list_fields(dtype)
        schema[name] = pl.List(pl.Struct(fields)) if _get_list_fields(dtype) else dtype
    return schema


def _get_list_fields(dtype: pl.DataType | None) -> dict[str, Any]:
    return dict(dtype.inner.to_schema()) if isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct) else {}


def conform_to_schema(frame: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Return exactly the columns of `schema`, with nulls for the columns and struct fields that `frame` lacks."""
    dtypes = frame.schema
    columns = [
        frame[name].cast(dtype, strict=not _get_list_fields(dtype))
        if name in dtypes
        else pl.lit(None, dtype).alias(name)  # Polars stores a literal column as one value.
        for name, dtype in schema.items()
        if name not in dtypes or dtypes[name] != dtype
    ]
    return (frame.with_columns(columns) if columns else frame)[:, list(schema)]


def filter_step_input(ledger: pl.LazyFrame, dataset: str, steps: Sequence[str], step: str) -> pl.LazyFrame:
    """Return the rows that reached `step`, which is one of the dataset's `steps`. A kept row has no `step`."""
    later_steps = list(steps[steps.index(step) :])
    return ledger.filter(pl.col("dataset") == dataset, pl.col("step").is_in(later_steps).fill_null(True))


def compute_funnel(
    ledger: pl.LazyFrame, dataset: str, steps: Sequence[str], expanding_step: str | None = None
) -> list[StepCounts]:
    """Return each step's row counts. Up to `expanding_step`, which turns a row into several, a parent counts once."""
    rows = ledger.filter(pl.col("dataset") == dataset)
    outcomes = rows.group_by("step", "status", "reason").len().sort("len", "reason", descending=[True, False]).collect()
    total = int(outcomes["len"].sum())
    parents = rows.select(pl.col("parent_id").n_unique()).collect().item() if expanding_step else total
    counts, rejected_count, start = [], 0, parents
    for step in steps:
        dropped = dict(outcomes.filter(step=step, status="dropped").select("reason", "len").rows())
        failures = dict(outcomes.filter(step=step, status="failed").select("reason", "len").rows())
        rows_in = start - rejected_count
        pending = int(outcomes.filter(step=step, status="pending")["len"].sum())
        counts.append(
            StepCounts(dataset=dataset, name=step, rows_in=rows_in, dropped=dropped, failures=failures, pending=pending)
        )
        rejected_count += counts[-1].rejected_count
        start = total if step == expanding_step else start
    return counts
