"""Groups steps into stages. A stage is the operations that one task applies to a shard."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from curation.engine import operators
from curation.engine.candidate_operators import iter_trial_operators, measure_selected_candidate
from curation.engine.cascade.operators import apply_decisions
from curation.engine.executors.executor import Resources
from curation.engine.pipeline import BoundStep, DatasetPipeline

Operation = tuple[str, Callable[[operators.ShardState], bool | None]]
"""The `DATASET.STEP` that it counts toward, and an operator that returns True if it had to measure a row."""


@dataclass
class Stage:
    operations: list[Operation] = field(default_factory=list)
    resources: Resources = field(default_factory=Resources)
    comparing_step: BoundStep | None = None
    """The step whose `compare` must run over all rows before the stage."""
    model_step: BoundStep | None = None
    splits_shards: bool = False
    """Whether the output is split into the small shards that model steps take."""


def plan_stages(dataset: DatasetPipeline, first: list[Operation], is_split: bool) -> list[Stage]:
    """Plan the `first` operations, then the steps. `is_split` says whether an earlier dataset split the shards.

    A stage has one `Resources` and at most one model step, and ends where a step compares rows or has a cascade.
    """
    stages = [Stage(first)]
    if dataset.source and not is_split:
        stages[0].splits_shards = is_split = True
        stages.append(Stage())

    def open_stage(bound: BoundStep) -> Stage:
        nonlocal is_split
        step, last = bound.step, stages[-1]
        if step.asks_per_row and not is_split:
            last.splits_shards = is_split = True
        starts_model_stage = step.cascade or (step.asks_per_row and last.model_step)
        if last.splits_shards or step.resources != last.resources or starts_model_stage:
            stages.append(Stage([], step.resources))
        if step.asks_per_row:
            stages[-1].model_step = bound
        return stages[-1]

    for bound in dataset.bound_steps:
        for trial_step, operator in iter_trial_operators(bound):
            open_stage(trial_step).operations.append((trial_step.key, operator))
        step, stage = bound.step, open_stage(bound)
        if step.cascade:
            stage.operations.append((bound.key, partial(apply_decisions, bound=bound)))
            continue
        if step.writes:
            measure = measure_selected_candidate if bound.trial else operators.measure_signals
            stage.operations.append((bound.key, partial(measure, bound=bound)))
        if step.compares:
            attach = partial(operators.attach_comparison, bound=bound)
            stages.append(Stage([(bound.key, attach)], step.resources, comparing_step=bound))
        stages[-1].operations.append((bound.key, partial(operators.apply_drop_rules, bound=bound)))
    return stages
