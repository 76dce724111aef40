"""Extracts each record's user turns and selects its query, or gives the reason why it has none."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import polars as pl

from curation.readers.logs.small_talk import rate_substance
from curation.readers.logs.turns import SERIALIZED_START, STRUCTURED_START, ParsedTurns, parse_structured, parse_turns
from curation.readers.values import to_text_column

_MAY_BE_STRUCTURED = f"{STRUCTURED_START.pattern}|{SERIALIZED_START.pattern}"
_PLACEHOLDERS = ("redacted-by-litellm", "<elided>")


def assign_reason(condition: pl.Expr | pl.Series, reason: str) -> pl.Expr:
    """Set `reason` in the rows that meet `condition` and have no reason yet."""
    return pl.coalesce("reason", pl.when(condition).then(pl.lit(reason))).alias("reason")


def extract_queries(column: pl.Series, is_chat: bool, turn: str, keeps_turns: bool = False) -> pl.DataFrame:
    """Return `query` and `reason`, and `_turns` if `keeps_turns`. Only structured values cost a Python call."""
    if column.dtype.is_nested():
        queries, indices = pl.repeat("", len(column), eager=True), column.is_not_null().arg_true()
    else:
        column = queries = to_text_column(column).fill_null("")
        indices = column.str.contains(_MAY_BE_STRUCTURED + r'|^".*"$' * is_chat).arg_true()
    values = column[indices].to_list()
    return _select_turns(queries, indices, [parse_turns(value, is_chat) for value in values], turn, keeps_turns)


def adapt_queries(
    columns: Sequence[pl.Series], adapter: Callable[..., Any], turn: str, keeps_turns: bool = False
) -> pl.DataFrame:
    """Like `extract_queries`, for the conversations that `adapter` builds from each row of `columns`."""
    rows = zip(*(map(_decode_cell, column.to_list()) for column in columns), strict=True)
    parsed = [parse_turns(adapter(*row), is_chat=True) for row in rows]
    return _select_turns(
        pl.repeat("", len(parsed), eager=True), pl.int_range(len(parsed), eager=True), parsed, turn, keeps_turns
    )


def _decode_cell(value: Any) -> Any:
    with suppress(ValueError):
        return parse_structured(value) if isinstance(value, str) and value.lstrip().startswith(("{", "[")) else value
    return value


def _select_turns(
    queries: pl.Series, indices: pl.Series, parsed: list[ParsedTurns], turn: str, keeps_turns: bool
) -> pl.DataFrame:
    """Replace `queries` at `indices` with the selected turn of each of `parsed`."""
    reasons = pl.repeat(None, len(queries), dtype=pl.String, eager=True)
    conversations = [turns or [""] for turns, _ in parsed]
    if parsed:
        selected = _pick_first_question(conversations) if turn != "last" else [turns[-1] for turns in conversations]
        queries = queries.scatter(indices, pl.Series(selected, dtype=pl.String))
        reasons = reasons.scatter(indices, pl.Series([reason for _, reason in parsed], dtype=pl.String))
    rows = pl.DataFrame({"query": queries, "reason": reasons})
    if keeps_turns:
        all_turns = [[query] for query in queries]
        for index, turns in zip(indices, conversations, strict=True):
            all_turns[index] = turns
        rows = rows.with_columns(_turns=pl.Series(all_turns, dtype=pl.List(pl.String)))
    return rows.with_columns(assign_reason(pl.col("query").is_in(_PLACEHOLDERS), "redacted"))


def _pick_first_question(conversations: list[list[str]]) -> list[str]:
    """Return each conversation's first turn with the highest `rate_substance`. Most need only their first rated."""
    selected = [turns[0] for turns in conversations]
    indices = [index for index, turns in enumerate(conversations) if len(turns) > 1]
    if indices:
        first_ratings = rate_substance(pl.Series([selected[index] for index in indices]))
        indices = list(compress(indices, first_ratings < 2))
    if indices:  # Each call of `rate_substance` compiles a large pattern.
        ratings = iter(rate_substance(pl.Series([turn for index in indices for turn in conversations[index]])))
        for index in indices:
            selected[index] = max(conversations[index], key=lambda _: next(ratings))
    return selected
