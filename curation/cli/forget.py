import sys
from contextlib import redirect_stdout
from functools import partial
from typing import Annotated, Any

from typer import Option

import curation
from curation.cli import _options, _output

_HISTORY_WARNING = (
    "  Publishing again is not enough: the repository's old commits and tags keep the rows. Delete the repository on "
    "the Hub first. If it was ever public, others may have copies."
)


def forget(
    user: Annotated[list[str] | None, Option(metavar="ID", description="A user's id in the logs. Repeatable.")] = None,
    row: Annotated[list[str] | None, Option(metavar="ID", description="A row's id in a dataset. Repeatable.")] = None,
    yes: Annotated[bool, Option("--yes", description="Skip the confirmation prompt.")] = False,
    unseen: Annotated[bool, Option("--unseen", description="Accept a user with no rows in the store.")] = False,
    user_column: Annotated[list[str] | None, Option(metavar="NAME", description="A column of user ids.")] = None,
    out: _options.Out = _options.DEFAULT_OUT,
    as_json: _options.Json = False,
) -> None:
    """Erase a user's rows, and everything derived from them, from a store."""
    forget_rows = partial(curation.forget, user or (), row or (), unseen=unseen, user_column=user_column or (), out=out)
    if not yes:
        with redirect_stdout(sys.stderr):
            _print_erasure(forget_rows(yes=False))
        print("This cannot be undone. Continue? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise curation.Stopped("Nothing was changed. --yes skips this prompt.")
    _output.print_result(forget_rows(), as_json, _print_erasure)


def _print_erasure(result: dict[str, Any]) -> None:
    done = result["done"]
    if done:
        print("Erased what could be attributed." if result["unattributed_rows"] else "Forgotten.", end=" ")
        print("Input rows: {rows:,}. Stored signals: {signals:,}. Responses: {replies:,}.".format(**result))
    else:
        print(f"Input rows to erase, with everything derived from them, here and in later runs: {result['rows']:,}.")
    if result["unattributed_rows"]:
        print(
            f"{result['unattributed_rows']:,} rows have no user in the store, and are no longer in the logs. "
            "If some may be this user's, restore the log and run `forget` again, or pass --row."
        )
    if result["unread_frame"]:
        print(
            "A run read an in-memory frame, so only what the store knows of its rows was searched. To search all of "
            "them, call curation.forget(..., input=frame) in Python."
        )
    for name in result["user_columns"]:
        print(f"Rows were also found by the column `{name}`. Set input.columns.user to it, so that runs omit new ones.")
    for change in result["versions"]:
        counts = ", ".join(f"{name} {rows:,}" for name, rows in change["removed"].items())
        outcome = f"is now {change['replaced_by']}" if change["replaced_by"] else "has no rows left and was deleted"
        print(f"Version {change['version']} {outcome if done else 'will be replaced'}. Rows removed: {counts}.")
    for version in result["damaged_versions"]:
        print(f"Version {version} is damaged and {'was' if done else 'will be'} deleted. Run its recipe to rebuild it.")
    for run_id in result["damaged_ledgers"]:
        print(f"The ledger of run {run_id} is damaged or missing, so its remaining files and samples are not kept.")
    for copy in result["copies"]:
        _print_copy(copy, done)


def _print_copy(copy: dict[str, Any], done: bool) -> None:
    if not copy["target"]:
        print(f"{copy['damaged_record']} is damaged, so one copy cannot be listed. Check your copies, then delete it.")
        return
    print(f"The copy at {copy['target']} {'holds' if done else 'may hold'} forgotten rows.")
    if not done:
        return
    if copy["history"]:
        print(_HISTORY_WARNING)
    if "rows" in copy:
        print(f"  Delete the lines whose `pair` ends in: {', '.join(copy['rows'])}")
    else:
        print(f"  To update it: {copy['command']}" if copy["command"] else "  Its version was erased. Delete it.")
