"""Finds the other input rows that hold the text of rows that are being forgotten."""

from collections.abc import Collection, Iterator

import polars as pl

from curation.auditing.finished_run import get_samples_directory
from curation.engine.hashing import hash_columns, hash_texts
from curation.engine.ledger import ORIGIN
from curation.engine.recipe.class_loading import load_built_in
from curation.erasure.intact_store import Ledgers, is_readable
from curation.readers.rereading import create_reader, search_run, select_distinct_inputs
from curation.steps import SHAPES
from curation.store.layout import Store, list_visible_files, scan_parquet
from curation.store.records import Manifest, Run

MIN_QUOTED_WORDS = 5
"""A shorter query matches only queries with the same words, since unrelated queries contain it by chance."""
_ROW_ID, _IS_INPUT_ROW = pl.col("row_id"), pl.col("parent_id").is_null()


def find_repeats(store: Store, ledgers: Ledgers, origins: Collection[str]) -> tuple[set[str], set[int]]:
    """Return `origins` with the ids of all rows that repeat or quote them, and the `text_key`s of their queries."""
    row_ids, keys = _add_duplicates(ledgers, set(origins))
    runs, stored = select_by_reader(select_distinct_inputs(store.list_runs()), "logs"), list(_scan_queries(store))
    query_key = hash_texts(pl.col("query"), store.secret)
    queries = _collect_queries([], stored, _ROW_ID.is_in(row_ids))
    if missing_keys := keys - set(queries.select(query_key).to_series()):  # Unstored, masked or truncated text.
        queries = queries.vstack(_collect_queries(runs, [], query_key.is_in(_to_key_list(missing_keys))))
    if queries.height:
        matches = _collect_queries(runs, stored, _match_quotations(queries["query"].unique()))
        row_ids |= set(matches["row_id"])
        keys |= set(matches.select(query_key).to_series())
    row_ids, ledger_keys = _add_duplicates(ledgers, row_ids | _find_identical_rows(store, row_ids))
    return row_ids, keys | ledger_keys


def find_reimported_rows(ledgers: Ledgers, origins: Collection[str]) -> set[str]:
    """Return the input rows that derive from `origins` and were exported with their `id`, once or repeatedly."""
    frames, row_ids = [scan_parquet(files) for files in ledgers.values() if files], set[str]()
    while origins:
        is_exported = pl.col("source_id").is_in(_collect_ids(frames, ORIGIN.is_in(origins)))
        origins = _collect_ids(frames, is_exported & _IS_INPUT_ROW) - row_ids
        row_ids |= origins
    return row_ids


def select_by_reader[T: (Run, Manifest)](records: Collection[T], *readers: str) -> list[T]:
    return [record for record in records if record.recipe["input"]["reader"] in readers]


def _collect_ids(frames: Collection[pl.LazyFrame], predicate: pl.Expr) -> set[str]:
    return {row_id for rows in frames for row_id in rows.filter(predicate).select("row_id").collect()["row_id"]}


def _to_key_list(keys: Collection[int]) -> pl.Series:
    return pl.Series(list(keys), dtype=pl.UInt64).implode()


def _add_duplicates(ledgers: Ledgers, row_ids: set[str]) -> tuple[set[str], set[int]]:
    """Extend `row_ids` transitively by equal `text_key` and by the groups that `dedup` formed."""
    original = pl.when(pl.col("reason").is_in(["exact_duplicate", "near_duplicate"])).then("duplicate_of")
    inputs = [scan_parquet(files).filter(_IS_INPUT_ROW) for files in ledgers.values() if files]
    frames, keys = [rows.select("row_id", "text_key", original=original) for rows in inputs], set[int]()
    while frames:
        has_key = pl.col("text_key").is_in(_to_key_list(keys))
        rows = pl.concat(frames).filter(_ROW_ID.is_in(row_ids) | pl.col("original").is_in(row_ids) | has_key).collect()
        extended = row_ids | {*rows["row_id"], *rows["original"].drop_nulls()}, set(rows["text_key"].drop_nulls())
        if extended == (row_ids, keys):
            break
        row_ids, keys = extended
    return row_ids, keys


def _scan_queries(store: Store) -> Iterator[pl.LazyFrame]:
    """Yield `row_id` and `query` of the logged queries in versions and samples."""
    for manifest in select_by_reader(store.list_manifests(), "logs"):
        for rows in (store.scan_dataset(manifest, name) for name in manifest.datasets):
            if "query" in (schema := rows.collect_schema()) and "parent_id" not in schema:
                yield rows.select(row_id="id", query="query")
    for run in select_by_reader(store.list_runs(), "logs"):
        for file in list_visible_files(get_samples_directory(store, run.id)):
            if is_readable(file) and "query" in (rows := scan_parquet([file])).collect_schema():
                yield rows.filter(_IS_INPUT_ROW).select("row_id", "query").drop_nulls()


def _collect_queries(runs: Collection[Run], stored: Collection[pl.LazyFrame], predicate: pl.Expr) -> pl.DataFrame:
    """Return `row_id` and `query` of the matching rows in `stored` and in the readable inputs of `runs`."""
    frames = [search_run(run, pl.when(predicate).then("query")).rename({"match": "query"}) for run in runs]
    frames += [rows.filter(predicate).collect() for rows in stored]
    return pl.concat([pl.DataFrame(schema={"row_id": pl.String, "query": pl.String}), *frames], how="vertical_relaxed")


def _normalize_words(text: pl.Expr) -> pl.Expr:
    """Return lowercase words, each with one space before and after it."""
    return (" " + text.str.to_lowercase() + " ").str.replace_all(r"\W+", " ")


def _match_quotations(texts: pl.Series) -> pl.Expr:
    phrases = pl.select(_normalize_words(pl.lit(texts))).to_series()
    # Normalizing is slow, so it is limited to the queries that contain the longest word of a phrase.
    longest_words = [max(phrase.split(), key=len) for phrase in phrases.drop_nulls() if phrase.strip()]
    query = pl.when(pl.col("query").str.to_lowercase().str.contains_any(longest_words or [""])).then("query")
    word_counts, words = phrases.str.count_matches(" ") - 1, _normalize_words(query)
    is_equal = words.is_in(phrases.filter(word_counts > 0).implode())
    long_phrases = phrases.filter(word_counts >= MIN_QUOTED_WORDS).to_list()
    return is_equal | words.str.contains_any(long_phrases) if long_phrases else is_equal


def _hash_contract(schema_name: str) -> pl.Expr:
    return hash_columns(*load_built_in(SHAPES[schema_name]).contract)


def _find_identical_rows(store: Store, row_ids: set[str]) -> set[str]:
    """Return the reports and pairs, in any version or input, whose content equals that of one of `row_ids`."""
    frames = [
        store.scan_dataset(manifest, name).select(row_id="id", match=_hash_contract(dataset.shape))
        for manifest in select_by_reader(store.list_manifests(), "reports", "pairs")
        for name, dataset in manifest.datasets.items()
    ]
    for run in select_by_reader(select_distinct_inputs(store.list_runs()), "reports", "pairs"):
        content = hash_columns(*(name for name in create_reader(run).identifying_columns if name != "source_id"))
        frames.append(search_run(run, content).lazy())
    is_identical = pl.col("match").is_in(pl.col("match").filter(_ROW_ID.is_in(row_ids)).implode())
    return _collect_ids([pl.concat(frames, how="vertical_relaxed")] if frames else [], is_identical)
