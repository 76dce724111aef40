"""Runs parsers and decoders in child processes with memory and time limits.

A small file can demand any amount of either, and PDFium aborts its process when an allocation fails.
"""

import atexit
import gc
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

import psutil

from curation.errors import CurationError, RowError

MAX_MEMORY = 1 << 30
MAX_CPU_SECONDS = 60
GC_THRESHOLD = 100_000
"""Parsers keep many small objects alive, which frequent collections would only rescan."""

_TIMEOUT_STATUSES = (-signal.SIGPROF, -signal.SIGALRM)
_ABORT_STATUSES = (-signal.SIGABRT, -signal.SIGTRAP, -signal.SIGILL)
_MEMORY_SAMPLE_SECONDS = 0.02
_slots = threading.Semaphore(os.process_cpu_count() or 1)
_idle_children: list[_SandboxProcess] = []
os.register_at_fork(after_in_child=_idle_children.clear)


def run_in_sandbox[T](function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, or raise `RowError` at a limit or crash. At most one child runs for each core."""
    with _slots:
        return _call_child(function, arguments)


def _call_child[T](function: Callable[..., T], arguments: tuple) -> T:
    child = _acquire_child()
    try:
        result, error = child.call((function, arguments, MAX_CPU_SECONDS))
    except EOFError, BrokenPipeError, pickle.UnpicklingError:
        raise RowError(child.get_failure_reason()) from None
    except BaseException:
        child.kill()
        raise
    if isinstance(error, MemoryError):
        child.kill()
        raise RowError("too_large")
    _idle_children.append(child)
    if error:
        raise error
    return result


class _SandboxProcess:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # Image libraries print warnings there.
            # OpenBLAS would reserve a buffer for each core, which counts against MAX_MEMORY.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent, and must not look like a bad file
        )
        assert self.process.stdin and self.process.stdout
        self.peak_memory = 0
        self.requests, self.responses = self.process.stdin, self.process.stdout
        if not self.responses.read(1):
            raise CurationError(f"The process that reads papers exited during startup with status {self.kill()}.")

    def call(self, request: object) -> Any:
        self.peak_memory = 0
        pickle.dump(request, self.requests)
        self.requests.flush()
        while not wait([self.responses.fileno()], _MEMORY_SAMPLE_SECONDS):
            self.peak_memory = max(self.peak_memory, psutil.Process(self.process.pid).memory_info().rss)
        return pickle.load(self.responses)

    def get_failure_reason(self) -> str:
        """Classify the exit of a child that sent no response.

        PDFium aborts when an allocation is refused. A buffer that doubles is refused at a third of `MAX_MEMORY`.
        """
        exit_status = self.kill()
        if exit_status in _TIMEOUT_STATUSES:
            return "too_slow"
        return "too_large" if exit_status in _ABORT_STATUSES and self.peak_memory > MAX_MEMORY / 3 else "parser_crashed"

    def kill(self) -> int:
        self.process.kill()
        with suppress(BrokenPipeError), self.process:
            pass
        return self.process.wait()


def _acquire_child() -> _SandboxProcess:
    with suppress(IndexError):
        while (child := _idle_children.pop()).process.poll() is not None:
            child.kill()
        return child
    return _SandboxProcess()


@atexit.register
def _kill_idle_children() -> None:
    while _idle_children:
        _idle_children.pop().kill()


def _serve_requests() -> None:
    """Serve requests until the parent closes the pipe."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # A lower hard limit is already set.
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    gc.set_threshold(GC_THRESHOLD)
    responses = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    responses.write(b".")
    while True:
        responses.flush()
        pickle.dump(_run_request(*pickle.load(sys.stdin.buffer)), responses)


def _run_request[T](function: Callable[..., T], arguments: tuple, seconds: float) -> tuple[T | None, Exception | None]:
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.alarm(20 * MAX_CPU_SECONDS)  # A wall-clock timeout, for a library that hangs.
    try:
        return function(*arguments), None
    except MemoryError:
        return None, MemoryError()  # Drop the traceback, whose frames hold the memory.
    except RecursionError:
        return None, RowError("nested_too_deep")
    except Exception as error:
        return None, error
    finally:
        signal.alarm(0)


if __name__ == "__main__":
    _serve_requests()
