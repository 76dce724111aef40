"""Applies the personal-data rules to strings at any depth of list and struct columns."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Executor
from functools import partial
from itertools import pairwise
from typing import Any

import polars as pl

from curation.pii import Kind, find_personal, mask

_STRINGS = pl.Schema({"row_index": pl.UInt32, "column": pl.String, "role": pl.String, "text": pl.String})
_SLICE_BYTES = 8 << 20


def flatten_strings(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each non-null string as `text`, with its `row_index`, `column` and, inside a message, `role`."""
    indexed = rows.select(row_index=pl.int_range(pl.len(), dtype=pl.UInt32), role=pl.lit(None, pl.String))
    parts = [pl.DataFrame(schema=_STRINGS)]
    for column in rows:
        parts += _iter_leaves(indexed.with_columns(text=column, column=pl.lit(column.name)))
    return pl.concat(part.select(*_STRINGS) for part in parts)


def _iter_leaves(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    dtype, text = rows.schema["text"], pl.col("text")
    if isinstance(dtype, pl.Struct):
        fields = dtype.to_schema()
        role = text.struct["role"].cast(pl.String) if "role" in fields else pl.col("role")
        for name in fields:
            yield from _iter_leaves(rows.with_columns(role=role, text=text.struct[name]))
    elif isinstance(dtype, pl.List | pl.Array):
        yield from _iter_leaves(rows.explode("text"))
    elif isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        yield rows.drop_nulls("text").with_columns(text.cast(pl.String))


def find_matches(
    rows: pl.DataFrame, ignore: Collection[Kind] = (), allow: Collection[str] = (), pool: Executor | None = None
) -> pl.DataFrame:
    """Return the `row_index`, `column`, `role`, `kind` and `value` of each span of personal data in `rows`.

    With `pool`, its threads search slices of the distinct texts.
    """
    strings, span = flatten_strings(rows), pl.col("span").struct
    texts = strings["text"].unique()  # Roles, labels and sources repeat.
    find_spans = partial(find_personal, ignore=ignore, allow=allow)
    spans = pl.concat(pool.map(find_spans, _slice_texts(texts))) if pool else find_spans(texts)
    flagged = texts.to_frame().with_columns(span=spans)
    flagged = flagged.filter(pl.col("span").list.len() > 0)
    value = pl.col("text").str.slice(span["start"], span["end"] - span["start"])
    matches = strings.join(flagged, on="text", maintain_order="left").explode("span")
    return matches.select("row_index", "column", "role", span["kind"], value=value)


def _slice_texts(texts: pl.Series) -> list[pl.Series]:
    """Return consecutive slices of about `_SLICE_BYTES`, at least one."""
    slice_ids = texts.str.len_bytes().cast(pl.Int64).cum_sum() // _SLICE_BYTES
    starts = [0, *(slice_ids.diff() > 0).arg_true()]
    return [texts[start:end] for start, end in pairwise([*starts, len(texts)])]


def mask_strings(rows: pl.DataFrame, ignore: Collection[Kind] = (), allow: Collection[str] = ()) -> pl.DataFrame:
    """Return `rows` with each span of personal data replaced by a label such as `[EMAIL]`."""
    strings = flatten_strings(rows)
    spans = find_personal(strings["text"], ignore, allow)
    matches = strings.with_columns(masked=mask(strings["text"], spans)).filter(spans.list.len() > 0)
    replacements = dict(matches.select("text", "masked").rows())
    for (name,), column_matches in matches.partition_by("column", as_dict=True).items():
        column, indices = rows[name], column_matches["row_index"].unique()
        masked = map_strings(column[indices].to_list(), lambda text: replacements.get(text, text))
        # Series.scatter does not support nested dtypes.
        order = pl.int_range(rows.height, eager=True).scatter(indices, range(rows.height, rows.height + len(indices)))
        rows = rows.with_columns(pl.concat([column, pl.Series(name, masked, column.dtype)])[order])
    return rows


def map_strings(value: Any, function: Callable[[str], str]) -> Any:
    """Apply `function` to each string in nested lists and dicts."""
    if isinstance(value, list):
        return [map_strings(item, function) for item in value]
    if isinstance(value, dict):
        return {key: map_strings(item, function) for key, item in value.items()}
    return function(value) if isinstance(value, str) else value
