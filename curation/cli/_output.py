"""Prints results on stdout and progress on stderr."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

from curation.api._summaries import Table
from curation.engine.progress import format_progress

PROGRESS_INTERVAL_SECONDS = 15


def print_result(result: dict[str, Any], as_json: bool, print_text: Callable[[dict[str, Any]], None]) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        print_text(result)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], stderr: bool = False) -> None:
    """Print cells literally, never as markup. A header that starts with `>` aligns its column right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text

    table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header in headers:
        table.add_column(header.lstrip(">"), justify="right" if header.startswith(">") else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if type(cell) is int else str(cell)) for cell in row))
    console = Console(stderr=stderr)
    (console if console.is_terminal else Console(stderr=stderr, width=120)).print(table)


def print_table_with_notes(table: Table) -> None:
    print_table(table.headers, table.rows)
    for note in table.notes:
        print(note)


def format_interval(statistic: dict[str, Any] | None, format_spec: str) -> str:
    if not statistic or statistic["value"] is None:
        return "-"
    bounds = ", ".join(format(bound, format_spec) for bound in statistic["interval"] or [])
    return format(statistic["value"], format_spec) + (f" [{bounds}]" if bounds else "")


def print_spending(result: dict[str, Any]) -> None:
    if calls := result.get("model_calls"):
        print(f"Model calls: {calls['sent']:,} sent, {calls['cached']:,} cached, for ${result['cost_usd']:,.2f}.")


@contextmanager
def show_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a progress callback. Redirect what Ray or a custom step prints to stderr, so stdout has only the result."""
    use_bars = sys.stderr.isatty() and not logging.getLogger("curation").handlers  # Log lines would corrupt the bars.
    with redirect_stdout(sys.stderr), _show_bars() if use_bars else nullcontext(_ProgressPrinter()) as progress:
        yield progress


@contextmanager
def _show_bars() -> Iterator[Callable[[str, int, int], None]]:
    from rich import progress as rich
    from rich.console import Console

    columns = (rich.SpinnerColumn(), "{task.description}", rich.BarColumn(20), rich.TimeElapsedColumn())
    with rich.Progress(*columns, "{task.fields[status]}", console=Console(stderr=True), transient=True) as bars:

        def update_bar(label: str, done: int, total: int) -> None:
            name, status = format_progress(label, done, total)
            if not bars.tasks or bars.tasks[-1].description != name:
                for task_id in bars.task_ids:
                    bars.remove_task(task_id)
                bars.add_task(name, status="")
            bars.update(bars.task_ids[-1], completed=done, total=total, status=status)

        yield update_bar


class _ProgressPrinter:
    """Prints a line when the stage changes, and at intervals within a stage."""

    stage, printed_at = "", 0.0

    def __call__(self, label: str, done: int, total: int) -> None:
        stage, status = format_progress(label, done, total)
        if stage != self.stage or (done < total and time.monotonic() - self.printed_at > PROGRESS_INTERVAL_SECONDS):
            self.stage, self.printed_at = stage, time.monotonic()
            print(f"{time.strftime('%X')} {stage}" + (f": {status}" if status else ""), file=sys.stderr)
