"""Matches user keys and row ids against stored files. A row's origin is the input row that it derives from."""

from collections.abc import Iterable, Sequence
from functools import partial

import polars as pl

from curation.engine.hashing import format_hex_ids
from curation.engine.ledger import is_forgotten, to_id_list
from curation.erasure.intact_store import Ledgers, is_readable
from curation.publishing.data_files import list_dataset_files, map_parquet_files
from curation.store.layout import Store, scan_parquet
from curation.store.paths import StoragePath
from curation.store.records import Manifest

_MATCHES = pl.Schema({"id": pl.String, "origin": pl.String})


def find_origins(store: Store, ledgers: Ledgers, ids: Sequence[str]) -> pl.DataFrame:
    """Return each user key or row id in `ids` that the store has, as `id`, with the `origin` of each of its rows.

    Signals cover runs that never finished, and versions cover runs whose ledger is damaged.
    """

    def search_file(file: StoragePath, is_verified: bool = True) -> pl.DataFrame:
        if not (is_verified or is_readable(file)):
            return _MATCHES.to_frame()
        rows = scan_parquet([file])
        columns, origin = _get_id_columns(rows, "user_key", "_user", "row_id", "_origin", "id"), _get_origin(rows)
        values = to_id_list(ids, _has_numeric_ids(rows))
        matches = [rows.filter(column.is_in(values)).select(id=column, origin=origin) for column in columns]
        return pl.DataFrame([_to_hex(column) for column in pl.concat(matches).collect()])

    files = [file for files in ledgers.values() for file in files]
    files += [file for manifest in store.list_manifests() for file in list_version_files(store, manifest)]
    signal_matches = map_parquet_files(partial(search_file, is_verified=False), store.signals.list_files())
    return pl.concat([_MATCHES.to_frame(), *map_parquet_files(search_file, files), *signal_matches]).unique()


def match_forgotten_rows(rows: pl.LazyFrame, ids: Sequence[str]) -> pl.Expr:
    """Select the rows of a ledger, signals file, sample or dataset that are in `ids` or derive from a row that is."""
    user_key = next(iter(_get_id_columns(rows, "user_key", "_user")), pl.lit(None, pl.String))
    return is_forgotten(ids, _get_origin(rows), user_key, _has_numeric_ids(rows))


def find_forgotten_origins(files: Iterable[StoragePath], ids: Sequence[str]) -> list[str]:
    """Return the origins of the rows in `files` that match `ids`."""
    return sorted({origin for origins in map_parquet_files(partial(_read_origins, ids), files) for origin in origins})


def list_version_files(store: Store, manifest: Manifest) -> list[StoragePath]:
    return [store.versions / manifest.version / path for path in manifest.list_paths()]


def list_version_ledgers(store: Store, ledgers: Ledgers, version: str) -> list[StoragePath]:
    return [file for run in store.list_runs() if run.version == version for file in ledgers[run.id]]


def find_origins_in_version(store: Store, ledgers: Ledgers, manifest: Manifest, ids: Sequence[str]) -> list[str]:
    """A version has no user keys, so its runs' ledgers map users to rows. Without a ledger, only row ids match."""
    files = list_version_ledgers(store, ledgers, manifest.version) or list_version_files(store, manifest)
    return find_forgotten_origins(files, ids)


def count_affected_rows(store: Store, manifest: Manifest, origins: Sequence[str]) -> dict[str, int]:
    """Return the number of rows that derive from `origins`, for each dataset that has any."""
    files = {name: list_dataset_files(store, manifest, name) for name in manifest.datasets if origins}
    counts = {name: sum(map(len, map_parquet_files(partial(_read_origins, origins), files[name]))) for name in files}
    return {name: count for name, count in counts.items() if count}


def _read_origins(ids: Sequence[str], file: StoragePath) -> pl.Series:
    rows = scan_parquet([file])
    return _to_hex(rows.filter(match_forgotten_rows(rows, ids)).select(_get_origin(rows)).collect().to_series())


def _get_origin(rows: pl.LazyFrame) -> pl.Expr:
    return pl.coalesce(_get_id_columns(rows, "_origin", "parent_id", "row_id", "id"))


def _get_id_columns(rows: pl.LazyFrame, *names: str) -> list[pl.Expr]:
    """Return those of the columns `names` that `rows` has."""
    return [pl.col(name) for name in names if name in rows.collect_schema()]


def _has_numeric_ids(rows: pl.LazyFrame) -> bool:
    """Signals files store ids as UInt64."""
    return rows.collect_schema().get("_origin") == pl.UInt64


def _to_hex(ids: pl.Series) -> pl.Series:
    return format_hex_ids(ids) if ids.dtype == pl.UInt64 else ids
