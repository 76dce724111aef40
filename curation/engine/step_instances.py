"""This process's set-up instances of each step. Concurrent tasks measure on separate copies, as Ray workers do."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from curation.engine.pipeline import BoundStep
from curation.engine.step import Step
from curation.engine.step_errors import wrap_step_errors


class _InstancePool:
    def __init__(self, step: Step) -> None:
        # A model step runs on one event loop, and a GPU step's model is too large to load once per thread.
        is_single = step.roles or step.resources.gpus
        self.slots = threading.Semaphore(1 if is_single else max(1, pl.thread_pool_size() // step.resources.cpus))
        self.idle: list[Step] = []


_pools: dict[str, _InstancePool] = {}
"""By `BoundStep.instance_id`."""


@contextmanager
def acquire_instance(bound: BoundStep) -> Iterator[Step]:
    """Yield an instance that no other thread holds, and set it up if it is new."""
    pool = _pools.setdefault(bound.instance_id, _InstancePool(bound.step))
    with pool.slots:
        try:
            step = pool.idle.pop()
        except IndexError:
            with wrap_step_errors(bound.name, "be set up"):
                (step := copy.copy(bound.step)).setup()
        try:
            yield step
        finally:
            pool.idle.append(step)


def unload_steps(bound_steps: list[BoundStep]) -> None:
    filters = [later for bound in bound_steps if bound.trial for later in bound.trial.filters]
    for bound in [*bound_steps, *filters, *(bound.embedding for bound in bound_steps if bound.embedding)]:
        _pools.pop(bound.instance_id, None)
