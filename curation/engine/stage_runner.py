"""`StageRunner`, which executes each dataset's stages from the driver."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import polars as pl

from curation.engine import operators
from curation.engine.executors.executor import MAX_TASKS_PER_WORKER, Executor, Resources, Task
from curation.engine.ingest import IngestResult, find_repeated_ids
from curation.engine.ledger import ORIGIN_NUMBER, READ
from curation.engine.pipeline import BoundStep, DatasetPipeline
from curation.engine.plan_sampling import sample_shards
from curation.engine.progress import ProgressCallback, StageProgress, StepStats
from curation.engine.row_limit import resolve_row_limit
from curation.engine.shard import Shard, count_rows
from curation.engine.shuffle import PartitionedFrame
from curation.engine.stage_planning import Operation, Stage, plan_stages
from curation.engine.stage_task import TaskResult, get_task_id, process_shard
from curation.engine.step_errors import wrap_step_errors
from curation.engine.vector_cache import VectorCache, add_order
from curation.errors import BudgetExhausted
from curation.store.layout import Store
from curation.store.paths import StoragePath

if TYPE_CHECKING:
    from curation.models.client import GatewayClient

PARTITION_ROWS = 250_000
ROW_BYTES = 16 << 10
"""A larger row counts as several rows in flight, which bounds their memory."""
logger = logging.getLogger(__name__)


@dataclass
class DatasetResult:
    """A dataset's rows, with all the columns that they had when they were rejected or after the last stage."""

    dataset: DatasetPipeline
    kept: list[Shard]
    rejected: list[Shard] = field(default_factory=list)
    is_split: bool = False
    """Whether `kept` has been split for model steps."""
    is_estimated: bool = False
    """Whether the rows of a dry run have reached a model step."""


@dataclass
class StageRunner:
    store: Store
    scratch: StoragePath
    executor: Executor
    gateway: GatewayClient | None
    progress: ProgressCallback
    max_failed: float
    """The recipe's `limits.max_failed`."""
    dry_run: bool = False
    """For `plan`: model steps get only a sample of the rows, and no signal is stored from the first of them on."""
    step_stats: dict[str, StepStats] = field(default_factory=lambda: defaultdict(StepStats))
    step_figures: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What the engine adds to a step's `summarize`."""
    stage_progress: StageProgress | None = None
    """Set while a stage's tasks run."""
    budget_error: BudgetExhausted | None = None
    """Once it is set, later stages use only stored signals, and leave the other rows pending."""
    datasets: Sequence[DatasetPipeline] = ()
    decision_files: list[StoragePath] = field(default_factory=list)
    """The files in which the run's cascades store their decisions."""

    def run(self, datasets: Sequence[DatasetPipeline], ingested: IngestResult) -> list[DatasetResult]:
        self.datasets = datasets
        results: dict[str, DatasetResult] = {}
        for dataset in datasets:
            key, inputs = f"{dataset.name}.{READ}", None
            if dataset.source:
                source = results[dataset.source]
                result = DatasetResult(dataset, source.kept, [], source.is_split, source.is_estimated)
                first: list[Operation] = [(key, partial(operators.branch_dataset, dataset=dataset))]
            else:
                result = DatasetResult(dataset, ingested.shards)
                first, inputs = self._plan_read(key, dataset, ingested)
            for stage in plan_stages(dataset, first, result.is_split):
                self._run_stage(stage, result, inputs)
                inputs = None
            results[dataset.name] = result
        self.executor.set_resources(Resources())
        return list(results.values())

    @contextmanager
    def track_time(self, key: str, label: str) -> Iterator[None]:
        """Report the block's progress as `label`, and add its duration to `step_stats[key]`."""
        start = time.perf_counter()
        self.progress(label, 0, 1)
        yield
        self.progress(label, 1, 1)
        self.step_stats[key].seconds += (seconds := time.perf_counter() - start)
        logger.info("Finished %s in %.2f s.", label, seconds)

    def _plan_read(
        self, key: str, dataset: DatasetPipeline, ingested: IngestResult
    ) -> tuple[list[Operation], PartitionedFrame | None]:
        """Return the first dataset's initial operations, and the repeated ids that they need for each shard."""
        operations: list[Operation] = []
        duplicate_ids, shards = None, ingested.shards
        with self.track_time(key, f"{READ}: numbering repeats"):
            if shards and (ids := find_repeated_ids(self._select_columns(shards, [ORIGIN_NUMBER]))).row_count:
                duplicate_ids = _route_to_shards(ids, shards)
                operations.append((key, operators.renumber_repeats))
        if (forgotten := self.store.read_forgotten_ids()) or ingested.has_rejected_rows:
            operations.append((key, partial(operators.exclude_forgotten_rows, forgotten=forgotten)))
        if dataset.where:
            operations.append((key, partial(operators.filter_input, dataset=dataset)))
        return operations, duplicate_ids

    def _select_columns(self, shards: list[Shard], columns: list[str]) -> PartitionedFrame:
        row_count = count_rows(shards)
        partitions = max(math.ceil(row_count / PARTITION_ROWS), min(len(self.executor), math.ceil(row_count / 10_000)))
        parts = [partial(_read_with_order, shard, columns, index) for index, shard in enumerate(shards)]
        return PartitionedFrame(self.executor, self.scratch, parts, partitions, row_count)

    def select_step_input(self, bound: BoundStep, result: DatasetResult, columns: list[str]) -> PartitionedFrame:
        """Return the kept rows' `columns`, `order` and any `vector`, and embed those that have no stored vector."""
        rows = self._select_columns(result.kept, columns)
        rows = replace(rows, cache=bound.get_comparison_directory(self.store.comparisons))
        if not bound.embedding:
            return rows
        cache = VectorCache(bound.embedding, self.store.signals, result.is_split, not result.is_estimated)
        groups = cache.group_shards(result.kept)
        if (resources := bound.embedding.step.resources).gpus and self.gateway:
            self.gateway.release()
        if cache.stores_signals:
            self.executor.set_resources(resources)
            with self.track_time(bound.key, f"{bound.name}: embedding"):
                self.executor.run([partial(cache.fill, group) for group in groups])
        return replace(rows, parts=[partial(cache.read_rows, group, columns) for group in groups])

    def _compare_rows(self, bound: BoundStep, result: DatasetResult) -> PartitionedFrame:
        step, max_rows = copy(bound.step), resolve_row_limit(self, bound, result)
        create_ask = partial(self.gateway.create_ask, bound.key) if self.gateway and step.roles else None
        step.context = replace(step.context, create_ask=create_ask, max_rows=max_rows)
        columns = list(dict.fromkeys(["row_id", "parent_id", *step.reads, *step.writes]))
        name, rows = bound.name, self.select_step_input(bound, result, columns)
        self.executor.set_resources(step.resources)
        self.step_stats[bound.key].has_measured = True
        with self.track_time(bound.key, f"{name}: comparing"), wrap_step_errors(name, "compare", has_rows=True):
            return _route_to_shards(step.compare(rows).map(itemgetter(["order", *step.compares])), result.kept)

    def _run_stage(self, stage: Stage, result: DatasetResult, comparison: PartitionedFrame | None) -> None:
        """Apply `stage` to `result` in place. `comparison` has a partition for each shard."""
        if stage.resources.gpus and self.gateway and not stage.comparing_step:
            self.gateway.release()
        if result.kept and not self.budget_error:
            try:
                if stage.comparing_step:
                    comparison = self._compare_rows(stage.comparing_step, result)
                elif stage.model_step and stage.model_step.step.cascade:
                    from curation.engine.cascade.stage import decide_rows

                    with self.track_time(stage.model_step.key, f"{stage.model_step.name}: cascade"):
                        comparison = decide_rows(self, stage.model_step, result)
            except BudgetExhausted as error:
                self.budget_error = error
        result.is_split |= stage.splits_shards
        result.is_estimated |= self.dry_run and bool(stage.model_step)
        if not (shards := result.kept) or not (stage.operations or stage.splits_shards):
            return
        self.executor.set_resources(Resources() if self.budget_error else stage.resources)
        if (bound := stage.comparing_step) and self.budget_error:
            stage = Stage([(bound.key, partial(operators.defer_comparison, bound=bound))], comparing_step=bound)
        start, max_failures = time.perf_counter(), self.max_failed * count_rows(shards)
        context = operators.StageContext(self.store.signals, self.gateway, max_failures, not result.is_estimated)
        context = replace(context, is_stopped=bool(self.budget_error))
        tasks = [
            partial(process_shard, shard, comparison.parts[index] if comparison else None, stage, context, self.scratch)
            for index, shard in enumerate(shards)
        ]
        kept, rejected, stats = zip(*self._run_tasks(tasks, stage, shards), strict=True)
        if stage.model_step and self.gateway:
            self.budget_error = self.budget_error or self.gateway.get_budget_error()
        result.kept = [shard for task_shards in kept for shard in task_shards]
        result.rejected += filter(None, rejected)
        self._add_stats(stats, seconds := time.perf_counter() - start)
        keys = ", ".join(dict(stage.operations)) or "split"
        logger.info("Stage %s: %d rows in, %d out, %.2f s.", keys, count_rows(shards), count_rows(result.kept), seconds)
        if self.dry_run:
            self._sample_for_plan(stage, result)

    def _sample_for_plan(self, stage: Stage, result: DatasetResult) -> None:
        """Sample `result.kept` before the first model step, or else after a later step with a `row_limit`."""
        steps, is_limited = result.dataset.bound_steps, stage.comparing_step and stage.comparing_step.step.row_limit
        first = next((index for index, bound in enumerate(steps) if bound.step.asks_per_row), None)
        if first is not None and (stage.splits_shards or (is_limited and result.is_estimated)):
            model_step = operators.bind_models(steps[first], self.gateway)
            precedes_limit = stage.splits_shards and any(bound.step.row_limit for bound in steps[first:])
            arguments = model_step, self.store.signals, self.executor, self.scratch, precedes_limit
            result.kept = sample_shards(result.kept, *arguments)

    def _run_tasks(self, tasks: Sequence[Task[TaskResult]], stage: Stage, shards: list[Shard]) -> list[TaskResult]:
        """Return the results in task order. The progress label names the steps that start in `stage`."""
        keys = [key for key in dict(stage.operations) if not (stage.comparing_step and key == stage.comparing_step.key)]
        label = ", ".join(name for key in keys if (name := key.partition(".")[2]) != READ)
        row_counts = {get_task_id(shard): shard.row_count for shard in shards}
        progress, results = StageProgress(self.progress, "" if self.budget_error else label, row_counts), {}
        self.stage_progress = progress
        overlap, polling = 1, None
        if stage.model_step and self.gateway:
            mean_rows = sum(max(shard.row_count, shard.size / ROW_BYTES) for shard in shards) / len(shards)
            overlap = self.compute_overlap(mean_rows)
            polling = progress.poll_gateway(self.gateway, shows_cost=not self.dry_run)
        progress.report()
        # In a rerun the last shard has the new rows, so it takes longest.
        order = list(range(len(tasks))) if stage.model_step else [len(tasks) - 1, *range(len(tasks) - 1)]
        with polling or nullcontext():
            for position, result in self.executor.iter_completed([tasks[index] for index in order], overlap):
                results[index := order[position]] = result
                progress.complete_task(get_task_id(shards[index]), list(result[2].values()))
        self.stage_progress = None
        return [results[index] for index in range(len(tasks))]

    def compute_overlap(self, task_rows: float) -> int:
        """Return the concurrent tasks per worker that keep the servers busy while each awaits its slowest response."""
        assert self.gateway is not None
        return min(
            MAX_TASKS_PER_WORKER, 1 + math.ceil(self.gateway.max_rows_in_flight / task_rows / len(self.executor))
        )

    def _add_stats(self, task_stats: Sequence[dict[str, StepStats]], seconds: float) -> None:
        """Divide a stage's wall-clock `seconds` among its steps, in proportion to their time in the workers."""
        worker_seconds = sum(step.seconds for stats in task_stats for step in stats.values())
        for key in {key for stats in task_stats for key in stats}:
            total, steps = self.step_stats[key], [stats[key] for stats in task_stats if key in stats]
            total.seconds += seconds * sum(step.seconds for step in steps) / worker_seconds
            total.has_measured |= any(step.has_measured for step in steps)
            total.first_request = next(filter(None, (step.first_request for step in [total, *steps])), None)
            total.rows_in = total.rows_in or sum(step.rows_in for step in steps)


def _read_with_order(shard: Shard, columns: list[str], index: int) -> pl.DataFrame:
    return add_order(shard.read(columns), index)


def _route_to_shards(rows: PartitionedFrame, shards: list[Shard]) -> PartitionedFrame:
    return rows.route(pl.col("order") // 2**32, len(shards))
