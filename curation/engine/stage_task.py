"""The task that a worker runs: one stage's operations on one shard."""

import time
from dataclasses import replace

import polars as pl

from curation.engine import operators
from curation.engine.executors.executor import Task
from curation.engine.progress import StepStats
from curation.engine.shard import Shard
from curation.engine.stage_planning import Stage
from curation.store.paths import StoragePath

type TaskResult = tuple[list[Shard], Shard | None, dict[str, StepStats]]
"""The kept rows, the rejected rows and each step's statistics."""


def get_task_id(shard: Shard) -> str:
    return shard.file.file.name


def process_shard(
    shard: Shard, comparison: Task | None, stage: Stage, context: operators.StageContext, scratch: StoragePath
) -> TaskResult:
    if stage.model_step and (gateway := context.gateway):
        is_stopped = context.is_stopped or bool(gateway.get_budget_error())
        context = replace(context, gateway=gateway.with_task_id(get_task_id(shard)), is_stopped=is_stopped)
    state = operators.ShardState(shard.names, shard.read(), comparison() if comparison else None, shard.weight, context)
    stats: dict[str, StepStats] = {}
    for key, operator in stage.operations:
        if row_count := state.active_rows.height:
            step, start = stats.setdefault(key, StepStats(rows_in=row_count * shard.weight)), time.perf_counter()
            frame_count = len(state.rejected_frames)
            step.has_measured |= bool(operator(state))
            step.first_request = context.gateway.first_requests.get(key) if context.gateway else None
            step.statuses += state.count_statuses(frame_count)
            step.seconds += time.perf_counter() - start
    rows, kept = state.active_rows, []
    if rows.height:
        kept = shard.split_for_models(rows, scratch) if stage.splits_shards else [shard.with_rows(rows, scratch)]
    rejected = pl.concat([pl.DataFrame(), *state.rejected_frames], how="diagonal")
    return kept, shard.with_rejected_rows(rejected, scratch) if rejected.height else None, stats
