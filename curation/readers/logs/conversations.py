"""Expands records into a row for each user turn, for `input.turn: all`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import polars as pl
import xxhash

EARLIER_TURNS = pl.Schema({"earlier_turns": pl.List(pl.String)})
_MAX_TURN_CHARACTERS = 1_000


def list_earlier_turns(row: Mapping[str, Any]) -> list[str]:
    """Return the text of `row`'s earlier turns that `screen` checks and that `rewrite` may therefore show."""
    return [turn[:_MAX_TURN_CHARACTERS] for turn in row.get("earlier_turns") or ()]


def expand_turns(rows: pl.DataFrame, earlier_count: int = 0) -> pl.DataFrame:
    """Replace the list column `_turns` with a row for each turn, and fill in `conversation_id` and `turn_index`.

    A chat API's log repeats the conversation so far in every request. A record whose turns start with all the turns
    of another record of the same user continues that record's conversation, and gives only its new turns.
    `earlier_turns` has up to `earlier_count` preceding turns.
    """
    records = rows.select("_turns", "user", "conversation_id", "source_id", "time", "reason").rows()
    conversation_ids: list[str | None] = [None] * len(records)
    new_turns, first_indices = [record[0][:1] for record in records], [0] * len(records)
    ids_by_history: dict[tuple[object, ...], str] = {}
    continued_histories: set[tuple[object, ...]] = set()
    messages: dict[tuple[object, ...], list[str]] = defaultdict(list)
    conversations = [record[0] for record in records]
    for index in sorted(range(len(records)), key=lambda index: len(records[index][0])):
        turns, user, logged_id, source_id, time, reason = records[index]
        if reason:
            conversation_ids[index] = logged_id
            continue
        # A record with only an id is a dataset's whole conversation, not a request.
        scope = logged_id or (None if user or time else source_id)
        *prefixes, history = [(user, scope, prefix_hash) for prefix_hash in _hash_prefixes(turns)]
        conversation_id, start = logged_id or source_id or history[-1], 0
        if prefixes and history in ids_by_history:  # A retry, or a further request after a tool call.
            conversation_id, start = ids_by_history[history], len(prefixes)
        elif known := [number for number, prefix in enumerate(prefixes, 1) if prefix in ids_by_history]:
            prefix = prefixes[known[-1] - 1]
            # Without a logged id, a history is continued only once: many conversations start with "hi".
            if logged_id or prefix not in continued_histories:
                conversation_id, start = ids_by_history[prefix], known[-1]
                continued_histories.add(prefix)
        ids_by_history.setdefault(history, conversation_id)
        conversation_ids[index], new_turns[index], first_indices[index] = conversation_id, turns[start:], start
        if logged_id and not prefixes:  # The log has a record for each message.
            conversations[index] = messages[user, logged_id]
            first_indices[index] = len(conversations[index])
            conversations[index] += turns
    first_index = pl.lit(pl.Series(first_indices, dtype=pl.Int64))
    queries = pl.Series(new_turns, dtype=pl.List(pl.String))
    expanded = (
        rows.drop("_turns")
        .with_columns(query=queries, conversation_id=pl.Series(conversation_ids, dtype=pl.String))
        .with_columns(turn_index=pl.int_ranges(first_index, first_index + pl.col("query").list.len(), dtype=pl.UInt32))
        .explode("query", "turn_index")
    )
    if not earlier_count:
        return expanded
    earlier_turns = [
        conversation[max(0, end - earlier_count) : end]
        for conversation, start, turns in zip(conversations, first_indices, new_turns, strict=True)
        for end in range(start, start + len(turns))
    ]
    return expanded.hstack(pl.DataFrame({"earlier_turns": earlier_turns}, EARLIER_TURNS))


def _hash_prefixes(turns: list[str]) -> list[str]:
    """Return a hash of the first turn, of the first two turns, and so on."""
    hasher, hashes = xxhash.xxh3_64(), []
    for turn in turns:
        hasher.update(turn.encode() + b"\0")
        hashes.append(hasher.hexdigest())
    return hashes
