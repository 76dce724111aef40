"""Progress reporting and per-step statistics."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from curation.errors import CurationError

if TYPE_CHECKING:
    from curation.models.client import GatewayClient
    from curation.models.request import Request

POLL_SECONDS = 2.0
RATE_WINDOW_SECONDS = 60
"""The rate covers only this period, since a resumed run starts with a burst of cached rows."""
JOIN_TIMEOUT_SECONDS = 5
ProgressCallback = Callable[[str, int, int], None]
"""Receives a label, the rows done and the rows due; 0 or 1 of 1 for work that has no row count.
Text after a colon in the label is a detail."""


@dataclass
class StepStats:
    seconds: float = 0
    has_measured: bool = False
    rows_in: float = 0
    statuses: Counter[str] = field(default_factory=Counter)
    """Within one task, the `failed` and `pending` rows."""
    first_request: Request | None = None
    """Set only in a dry run."""


class StageProgress:
    """Reports one stage's progress to `callback`, unless `label` is empty. `row_counts` has each task's rows."""

    def __init__(self, callback: ProgressCallback, label: str, row_counts: dict[str, int]) -> None:
        self.row_counts = row_counts
        self.completed_tasks: set[str] = set()
        self._callback, self._label = callback, label
        self._task_counts: dict[str, tuple[int, int]] = {}
        """The rows done and the rows failed in each task that has reported."""
        self._done_count = self._failed_count = 0
        self._due_count = sum(row_counts.values())
        self._cost_usd = 0.0
        self._samples = deque([(time.monotonic(), 0)])
        self._lock = threading.Lock()

    def complete_task(self, task_id: str, stats: Sequence[StepStats]) -> None:
        statuses = sum((step.statuses for step in stats), Counter[str]())
        with self._lock:
            self._update_task(task_id, statuses["pending"], statuses["failed"])
            self.completed_tasks.add(task_id)
            self.report()

    def poll_gateway(self, gateway: GatewayClient, shows_cost: bool) -> AbstractContextManager[None]:
        """Report the rows of running tasks periodically, since one task of a model step can take minutes."""

        def report_running_tasks() -> None:
            row_counts, usages = gateway.pop_row_counts(), gateway.get_job_usage().values() if shows_cost else []
            with self._lock:
                for task_id in row_counts.keys() & self.row_counts.keys() - self.completed_tasks:
                    self._update_task(task_id, *row_counts[task_id])
                self._cost_usd = sum(usage["cost_usd"] for usage in usages)
                self.report()

        return call_periodically(report_running_tasks, POLL_SECONDS)

    def _update_task(self, task_id: str, remaining_count: int, failed_count: int) -> None:
        previous_done, previous_failed = self._task_counts.get(task_id, (0, 0))
        self._task_counts[task_id] = (done_count := max(0, self.row_counts[task_id] - remaining_count)), failed_count
        self._done_count += done_count - previous_done
        self._failed_count += failed_count - previous_failed

    def report(self) -> None:
        if self._label:
            detail = format_detail(
                self._due_count - self._done_count, self._get_rate(), self._cost_usd, self._failed_count
            )
            self._callback(f"{self._label}: {detail}" if detail else self._label, self._done_count, self._due_count)

    def _get_rate(self) -> float:
        """Return rows per second. The window extends back to the last change, for tasks that outlast it."""
        now = time.monotonic()
        if self._done_count != self._samples[-1][1]:
            self._samples.append((now, self._done_count))
        while len(self._samples) > 2 and self._samples[1][0] < now - RATE_WINDOW_SECONDS:
            self._samples.popleft()
        start, start_count = self._samples[0]
        return (self._done_count - start_count) / max(now - start, 1e-6)


def ignore_progress(label: str, done: int, total: int) -> None:
    """The default `ProgressCallback`."""


def format_progress(label: str, done: int, total: int) -> tuple[str, str]:
    """Return the stage's name, and its row counts with the detail from `label`."""
    name, _, detail = label.partition(": ")
    return name, ", ".join(filter(None, [f"{done:,} of {total:,} rows" if total > 1 else "", detail]))


def format_detail(remaining_count: int, rate: float, cost_usd: float, failed_count: int) -> str:
    """Format the values that are known and not zero, such as `85 rows/s, 4 min left, $1.20 spent, 3 failed`."""
    parts = []
    if rate > 0:
        parts.append(f"{rate:,.0f} rows/s" if rate >= 10 else f"{rate:.2g} rows/s")
        parts += [f"{_format_duration(remaining_count / rate)} left"] if remaining_count else []
    parts += [f"${cost_usd:,.2f} spent"] if cost_usd else []
    parts += [f"{failed_count:,} failed"] if failed_count else []
    return ", ".join(parts)


def _format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


@contextmanager
def call_periodically(function: Callable[[], object], interval_seconds: float) -> Iterator[None]:
    """Call `function` on a thread during the block. I/O errors are ignored: the run's own work reports them."""
    finished = threading.Event()

    def repeat_call() -> None:
        while not finished.wait(interval_seconds):
            with suppress(CurationError, OSError):
                function()

    (thread := threading.Thread(target=repeat_call, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        thread.join(JOIN_TIMEOUT_SECONDS)
