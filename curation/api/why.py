import re
from typing import Any

import polars as pl

from curation.api._arguments import DEFAULT_OUT, Input, PathLike, open_input, resolve_input_paths
from curation.auditing.finished_run import FinishedRun
from curation.auditing.tracing import find_ledger_entries, trace_rows
from curation.engine.hashing import hash_texts
from curation.errors import UsageError
from curation.store.layout import Store

MAX_ROWS = 10
MAX_QUERY_CHARS = 2000


def why(
    row: str, version: str = "latest", *, prompts: bool = False, input: Input = None, out: PathLike = DEFAULT_OUT
) -> dict[str, Any]:
    """Trace the rows whose id is `row`, or else whose text contains it, through a version's run.

    Returns the first 10 `rows`, the number of `matches`, and `notes`. Raises `UsageError` if no row matches.
    With `prompts`, each row has its requests and their cached responses; nothing is sent. `input` replaces the run's
    input, if that was a frame or has moved.
    """
    if not (row := str(row).strip()):
        raise UsageError("Pass a row id, the row's id in the input, or part of its text.")
    store = Store(out)
    run, notes = store.get_run(version), list[str]()
    finished = FinishedRun(store, run.model_copy(update={"paths": resolve_input_paths(input) or run.paths}))
    with open_input(input, store):
        matches = _find_rows(finished, row, notes)
        rows = trace_rows(finished, matches.head(MAX_ROWS))
        if prompts:
            _add_prompts(finished, rows, notes)
    return {"run": run.id, "version": run.version, "matches": matches.height, "rows": rows, "notes": notes}


def _add_prompts(finished: FinishedRun, rows: list[dict[str, Any]], notes: list[str]) -> None:
    from curation.auditing.prompts import rebuild_prompts

    prompts = rebuild_prompts(finished, {row["parent_id"] or row["row_id"] for row in rows}, notes)
    for trace in (trace for row in rows for trace in filter(None, [row["parent"], row, *row["yielded"]])):
        trace["prompts"] = prompts.get(trace["row_id"], [])


def _find_rows(finished: FinishedRun, row: str, notes: list[str]) -> pl.DataFrame:
    matches = find_ledger_entries(finished, row_id=re.findall("^[0-9a-f]{16}$", row))
    if matches.is_empty():
        key = pl.select(hash_texts(pl.lit(row), finished.store.secret)).item()
        matches = find_ledger_entries(finished, source_id=[row], text_key=[key])
    if matches.is_empty():
        matches = _find_by_text(finished, row[:MAX_QUERY_CHARS], notes)
    if matches.is_empty():
        raise UsageError(" ".join([f"No row of the run {finished.run.id} has that id or that text.", *notes]))
    matches = matches.filter(pl.col("parent_id").is_in(matches["row_id"].implode()).not_().fill_null(True))
    return matches.sort(pl.col("status") != "kept", maintain_order=True)


def _find_by_text(finished: FinishedRun, text: str, notes: list[str]) -> pl.DataFrame:
    from curation.auditing.text_search import search_input_files, search_store

    try:
        matches = find_ledger_entries(finished, row_id=search_input_files(finished, text))
        if matches.height:
            return matches
    except UsageError as error:
        notes.append(f"Only kept and sampled rows were searched, since the input cannot be read again: {error}")
    return find_ledger_entries(finished, row_id=search_store(finished, text))
