"""The `Executor` interface and its in-process implementation. `ray_actors.py` has the Ray implementation."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from contextvars import copy_context
from dataclasses import dataclass
from functools import lru_cache

from curation.errors import UsageError

type Task[T] = Callable[[], T]
MAX_TASKS_PER_WORKER = 256
EXTRA_THREADS = 2
"""These use the cores while other threads wait for the GIL, the disk or Polars' pool."""


@dataclass(frozen=True)
class Resources:
    """The resources that each worker of a step needs."""

    cpus: int = 1
    gpus: float = 0
    gpus_optional: bool = False
    """Run without GPUs where there are none."""


class Executor:
    """Runs tasks on this process's threads."""

    def __init__(self) -> None:
        self._running: list[Future] = []
        # Threads are reused, because Polars keeps compiled regular expressions in each thread.
        self._get_pool = lru_cache(maxsize=2)(ThreadPoolExecutor)

    def __len__(self) -> int:
        return os.process_cpu_count() or 1

    def resolve_resources(self, resources: Resources) -> Resources:
        """Return what a step that requests `resources` gets. Raise `UsageError` if it cannot run."""
        if resources.gpus and not resources.gpus_optional:
            raise UsageError("A step needs a GPU, which only Ray allocates. Give --ray local or --ray ADDRESS.")
        return resources

    def set_resources(self, resources: Resources) -> None:
        """Run later tasks on workers that have `resources`."""

    def check_nodes(self, check: Task[object]) -> None:
        """Run `check` on every other node before that node gets a task."""

    def iter_completed[T](self, tasks: Sequence[Task[T]], overlap: int = 1) -> Iterator[tuple[int, T]]:
        """Yield each task's index and result as it completes. Each worker runs `overlap` tasks concurrently."""
        pool = self._get_pool(len(self) * overlap + EXTRA_THREADS)
        futures = {pool.submit(copy_context().run, task): index for index, task in enumerate(tasks)}
        try:
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            self._running = [future for future in futures if not (future.cancel() or future.done())]

    def close(self) -> None:
        """Wait briefly for the tasks that were still running when an error was raised."""
        wait(self._running, timeout=5)
        self._get_pool.cache_clear()

    def run[T](self, tasks: Sequence[Task[T]]) -> list[T]:
        """Return the tasks' results in order."""
        results = dict(self.iter_completed(tasks))
        return [results[index] for index in range(len(tasks))]
