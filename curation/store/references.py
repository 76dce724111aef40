"""Records what a run uses in the store, so that `gc` keeps it.

A job writes its references and then waits until no `gc` is running. `gc` writes its heartbeat and then reads the
references. Whichever comes second sees the other, so nothing is deleted after a job has begun to rely on it.
"""

import time

from pydantic import Field

from curation.store.layout import Store
from curation.store.records import Record
from curation.store.scratch import is_alive

REFERENCES = "references.json"
GC_PREFIX = "gc-"
ABLATE_PREFIX = "ablate-"
"""These start the names of the heartbeats of `gc` and `ablate`."""
_POLL_SECONDS = 0.2


class References(Record):
    prefixes: list[str] = Field(default_factory=list)
    """Paths relative to the store, or their beginnings."""
    frames: list[str] | None = None
    """The names of the input frames. None until the input has been read."""
    version: str | None = None

    def acquire(self, store: Store, run_id: str) -> None:
        """Record these references for the run. Whatever they name and still exists afterwards stays."""
        is_final = self.frames is not None  # Earlier references matter only while the process lives.
        (store.runs / run_id / REFERENCES).write_with(lambda file: file.write(self.encode()), durable=is_final)
        while any(file.name.startswith(GC_PREFIX) and is_alive(file) for file in store.scratch.list_children()):
            time.sleep(_POLL_SECONDS)
