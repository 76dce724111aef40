"""A run's heartbeat and scratch directory. The directory holds raw rows, so it is deleted once the run has ended."""

import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from curation.errors import CurationError
from curation.store.layout import LOG, RECORD, Store
from curation.store.paths import StoragePath

HEARTBEAT_INTERVAL_SECONDS = 15
HEARTBEAT_TIMEOUT_SECONDS = 600


@contextmanager
def open_scratch_directory(store: Store, run_id: str, removes_dead_runs: bool = True) -> Iterator[StoragePath]:
    if removes_dead_runs:
        remove_dead_runs(store)
    ended, heartbeat_file = threading.Event(), store.scratch / f"{run_id}.alive"

    def refresh_heartbeat() -> None:
        while not ended.wait(HEARTBEAT_INTERVAL_SECONDS):
            with suppress(OSError, CurationError):
                write_heartbeat(heartbeat_file)

    write_heartbeat(heartbeat_file)
    thread = threading.Thread(target=refresh_heartbeat, daemon=True)
    thread.start()
    try:
        yield store.scratch / run_id
    finally:
        ended.set()
        thread.join()
        _remove_run_files(store, run_id)


def remove_dead_runs(store: Store) -> list[str]:
    """Delete the files of dead runs, and return the ids of the live ones."""
    live_ids = []
    for run_id in sorted({path.name.removesuffix(".alive") for path in store.scratch.list_children()}):
        if is_alive(store.scratch / f"{run_id}.alive"):
            live_ids.append(run_id)
        else:
            _remove_run_files(store, run_id)
    return live_ids


def _remove_run_files(store: Store, run_id: str) -> None:
    """Delete the scratch files. Of a run that did not finish, keep only the log."""
    if (store.runs / run_id / RECORD).get_size() is None:
        paths = (store.runs / run_id).list_children()
        for path in paths if any(path.name == LOG for path in paths) else [store.runs / run_id]:
            if path.name != LOG:
                path.delete()
    (store.scratch / run_id).delete()
    (store.scratch / f"{run_id}.alive").delete()


def _get_machine_id() -> str:
    """Return the host name and PID namespace. Containers can share a host name."""
    return f"{socket.gethostname()} {os.stat('/proc/self/ns/pid').st_ino if psutil.LINUX else ''}"  # noqa: PTH116


def write_heartbeat(file: StoragePath) -> None:
    heartbeat = {"machine": _get_machine_id(), "pid": os.getpid(), "time": time.time()}
    file.write_with(lambda sink: sink.write(json.dumps(heartbeat).encode()), durable=False)


def is_alive(file: StoragePath, timeout_seconds: float = HEARTBEAT_TIMEOUT_SECONDS) -> bool:
    """Whether the process that wrote the heartbeat `file` still runs. `timeout_seconds` applies to other machines."""
    try:
        heartbeat = json.loads(file.read())
        if heartbeat["machine"] != _get_machine_id():
            return time.time() - heartbeat["time"] < timeout_seconds
        process = psutil.Process(heartbeat["pid"])
        is_same_process = process.create_time() < heartbeat["time"] + HEARTBEAT_INTERVAL_SECONDS
        return is_same_process and process.status() != psutil.STATUS_ZOMBIE
    except FileNotFoundError, KeyError, TypeError, ValueError, psutil.NoSuchProcess:
        return False
