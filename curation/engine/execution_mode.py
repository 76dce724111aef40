"""Chooses between threads and a private Ray, for a run that names neither."""

from collections import Counter
from contextlib import suppress

from curation.engine.crashes import CRASH_REASON
from curation.engine.pipeline import Pipeline
from curation.engine.reader import FileSplit
from curation.errors import UsageError
from curation.store.layout import Store
from curation.store.scratch import is_alive

IN_PROCESS_BYTES = 256 << 20
"""For an input up to this size, starting Ray costs more time than it saves."""
MEASURED_WEIGHT = 1 / 8
"""The weight of an input byte whose rows have been measured. Such rows cost less, and threads process them well."""


def choose_ray_address(pipeline: Pipeline, store: Store, splits: list[FileSplit], limit: int | None, dry: bool) -> str:
    size = sum(split.size for split in splits) if limit is None else 0
    if size > IN_PROCESS_BYTES:
        size -= int((1 - MEASURED_WEIGHT) * _count_measured_bytes(pipeline, store, splits))
    is_large = size > IN_PROCESS_BYTES
    resources = [bound.step.resources for bound in pipeline.bound_steps]
    needs_gpu = not dry and any(model.backend == "vllm" for role in pipeline.models.values() for model in role)
    needs_gpu |= any(required.gpus and not required.gpus_optional for required in resources)
    return "local" if is_large or needs_gpu or pipeline.recipe.workers or _has_recent_crash(store) else "off"


def _count_measured_bytes(pipeline: Pipeline, store: Store, splits: list[FileSplit]) -> int:
    """Estimate the input bytes whose signals are stored, from the file names and sizes of the recipe's last version."""
    steps = [bound for bound in pipeline.datasets[0].bound_steps if bound.step.writes and not bound.step.roles]
    directories = {bound.get_signals_file(store.signals, "").parent for bound in steps}
    sizes, measured_sizes = Counter[str](), Counter[str]()
    for split in splits:
        sizes[split.url.rpartition("/")[2]] += split.size
    with suppress(UsageError):  # The version is deleted or damaged.
        if directories <= set(store.signals.list_children()) and (run := store.find_last_run(pipeline.recipe.name)):
            for file in store.get_manifest(run.version or "").inputs:
                measured_sizes[file.name] += file.bytes
    return (sizes & measured_sizes).total()


def _has_recent_crash(store: Store) -> bool:
    """Return whether the last run died or had rows that crash workers. Only Ray's worker processes isolate those."""
    if any(file.name.endswith(".alive") and not is_alive(file) for file in store.scratch.list_children()):
        return True
    with suppress(UsageError):  # No run has finished, or its record is damaged.
        return any(CRASH_REASON in step.failures for step in store.get_run("latest").steps)
    return False
