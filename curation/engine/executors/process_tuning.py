"""Tunes the allocator, thread pools and garbage collector of a process that we own: the CLI or a worker."""

import atexit
import gc
import os
import sys


def tune_process(threads: int | None = None) -> None:
    """Must be called before Polars or numba is imported."""
    # Polars keeps freed memory for the next shard, which would otherwise fault it all in again.
    os.environ["_RJEM_MALLOC_CONF"] = "dirty_decay_ms:10000,oversize_threshold:0"
    if sys.platform == "linux":
        os.environ["_RJEM_MALLOC_CONF"] += ",thp:always"  # Huge pages reduce the number of page faults.
    if threads:
        os.environ["_RJEM_MALLOC_CONF"] += f",narenas:{threads}"  # Ray runs each task on another thread.
        os.environ.update(dict.fromkeys(("POLARS_MAX_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"), str(threads)))
    sys.setswitchinterval(0.0005)  # After each Polars call a thread waits this long for the GIL; the default is 5 ms.
    gc.set_threshold(50_000)  # At Python's 700, a fifth of the time of imports goes to collecting.
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    """Save half a second at exit. Triton, which torch loads, would print its uncollected objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()
