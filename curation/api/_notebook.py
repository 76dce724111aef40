"""Shows progress in a notebook cell."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from curation.engine.progress import ProgressCallback, format_progress, ignore_progress

UPDATE_INTERVAL_SECONDS = 0.5


@contextmanager
def show_notebook_progress(callback: ProgressCallback) -> Iterator[ProgressCallback]:
    """Yield `callback`, or if it is the default and this is a Jupyter kernel, one that updates a line of output."""
    ipython = sys.modules.get("IPython")
    if callback is not ignore_progress or not hasattr(ipython and ipython.get_ipython(), "kernel"):
        yield callback
        return
    from IPython.display import Pretty, display

    handle, shown_stage, shown_at = display(Pretty(""), display_id=True), "", 0.0

    def update_line(label: str, done: int, total: int) -> None:
        nonlocal shown_stage, shown_at
        stage, status = format_progress(label, done, total)
        if stage != shown_stage or time.monotonic() - shown_at > UPDATE_INTERVAL_SECONDS:
            shown_stage, shown_at = stage, time.monotonic()
            handle.update(Pretty(f"{stage}: {status}" if status else stage))

    try:
        yield update_line
    finally:
        handle.update(Pretty(""))
