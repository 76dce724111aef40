"""Resolves the user ids and row ids passed to `forget` to entries for the store's forgotten list."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import polars as pl

from curation.engine.hashing import hash_user_ids
from curation.erasure.duplicates import find_reimported_rows, find_repeats, select_by_reader
from curation.erasure.input_users import count_unattributed_rows, find_user_rows
from curation.erasure.intact_store import Ledgers
from curation.erasure.row_lookup import find_origins
from curation.errors import UsageError
from curation.readers.values import parse_identifiers
from curation.store.layout import Store


@dataclass
class Selection:
    entries: set[str] = field(default_factory=set)
    """User keys, row ids, `ID?` for a user's rows (see `is_forgotten`) and `text:KEY` for queries."""
    origins: set[str] = field(default_factory=set)
    """The input rows that `entries` select."""
    user_columns: list[str] = field(default_factory=list)
    """The columns that held a user's id although no run read them as the user."""
    unattributed_row_count: int = 0
    """The rows whose user is unknown, because the store has none and they are no longer in the logs."""


def select_users(
    store: Store, ledgers: Ledgers, users: Sequence[str], user_columns: Collection[str], unseen: bool
) -> Selection:
    """Raise `UsageError` for a user who has no row, unless `unseen`."""
    user_ids = parse_identifiers(pl.Series("user", users, pl.String)).to_list()  # As the log reader formats them.
    if not all(user_ids):
        raise UsageError("--user is empty. Give the id as the logs have it.")
    runs = store.list_runs()
    log_runs = select_by_reader(runs, "logs")
    if runs and not log_runs and not unseen:
        raise UsageError(
            f"No run in {store.root} read a query log, and only logs name users, so nothing was changed. "
            "Give --row ID for each of their rows; `curation why` finds one by its text or its id in the input."
        )
    keys = _hash_users(store, user_ids)
    stored, rows = find_origins(store, ledgers, keys), find_user_rows(log_runs, user_ids, user_columns)
    if all(ledgers[run.id] for run in log_runs):
        rows = rows.drop_nulls("column")  # The ledgers have the others.
    known = {*stored["id"], *store.read_forgotten_ids(), *_hash_users(store, rows["user"].unique().to_list())}
    for number, key in enumerate(keys, 1):
        if not (key in known or unseen or _has_cached_response(store, key)):
            label = f"user {number} of the {len(keys)} given" if len(keys) > 1 else "this user"
            raise UsageError(
                f"No row in {store.root} is from {label}, so nothing was changed. Check the id against the logs: case "
                "matters. If it is right, --unseen makes later runs leave the user out."
            )
    origins = {*stored["origin"], *rows["row_id"]}
    # `ID?` does not match a row that the reader attributes to another user key.
    row_ids = {*rows.filter("has_user", pl.col("column").is_not_null())["row_id"]}
    row_ids |= find_reimported_rows(ledgers, origins)
    return Selection(
        entries={*keys, *row_ids, *(f"{origin}?" for origin in origins)},
        origins=origins | row_ids,
        user_columns=sorted(set(rows["column"].drop_nulls())),
        unattributed_row_count=count_unattributed_rows(log_runs, ledgers),
    )


def select_rows(store: Store, ledgers: Ledgers, row_ids: Sequence[str]) -> Selection:
    """Select the input rows of `row_ids` and all rows that repeat them. Raise `UsageError` for an unknown id."""
    stored = find_origins(store, ledgers, row_ids)
    known = {*stored["id"], *store.read_forgotten_ids()}
    for number, row_id in enumerate(row_ids, 1):
        if not (row_id in known or _has_cached_response(store, row_id)):
            raise UsageError(
                f"No row in {store.root} has the id given as --row number {number}, so nothing was changed. "
                "Give a dataset's `id`; `curation why` finds one by its text."
            )
    origins, text_keys = find_repeats(store, ledgers, set(stored["origin"]))
    origins |= find_reimported_rows(ledgers, origins)
    return Selection({*row_ids, *origins, *(f"text:{key}" for key in text_keys)}, origins)


def _has_cached_response(store: Store, owner_id: str) -> bool:
    """Whether a response names the user key or row id. After `gc`, that may be the store's only record of it."""
    is_id = bool(re.fullmatch(r"[0-9a-f]{16}", owner_id))
    return is_id and any(owner_id.encode() in file.read() for file in store.cache.list_files())


def _hash_users(store: Store, users: Sequence[str]) -> list[str]:
    return pl.select(hash_user_ids(pl.lit(pl.Series(users, dtype=pl.String)), store.secret)).to_series().to_list()
