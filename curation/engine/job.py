"""Sets up a run (checks, log, executor, gateway), reads its input and runs its stages."""

import logging
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from curation.engine import ledger
from curation.engine.execution_mode import choose_ray_address
from curation.engine.executors.executor import Resources
from curation.engine.executors.node_checks import create_node_check, list_local_paths
from curation.engine.executors.session import open_executor
from curation.engine.hashing import compute_digest
from curation.engine.ingest import ingest
from curation.engine.job_references import list_references
from curation.engine.output_chunks import FILE_BYTES
from curation.engine.pipeline import BoundStep, Pipeline
from curation.engine.progress import ProgressCallback
from curation.engine.row_limit import check_budgets
from curation.engine.run_log import capture_log, save_log
from curation.engine.scratch_file import InProcessScratch
from curation.engine.shard import Shard, group_by_weight
from curation.engine.shuffle import PartitionedFrame
from curation.engine.stage_runner import DatasetResult, StageRunner
from curation.engine.step import Step
from curation.engine.step_instances import unload_steps
from curation.errors import UsageError
from curation.store.layout import LOG, Store
from curation.store.paths import LocalPath, StoragePath
from curation.store.records import Input
from curation.store.references import References
from curation.store.scratch import open_scratch_directory

if TYPE_CHECKING:
    from curation.models.client import GatewayClient

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A run whose stages have completed. Its executor and scratch directory are still open."""

    id: str
    started: float
    pipeline: Pipeline
    runner: StageRunner
    inputs: list[Input]
    results: list[DatasetResult]
    spend_directory: StoragePath
    references: References

    def collect_final_rows(self, result: DatasetResult, columns: Sequence[str]) -> PartitionedFrame:
        """Return all rows of `result`, with those `columns` that it or the ledger has. Kept rows have no `step`."""
        available = {**result.dataset.columns, **ledger.COLUMNS}
        schema = {name: available[name] for name in columns if name in available}
        groups = group_by_weight([*result.kept, *result.rejected], lambda shard: shard.size, FILE_BYTES)
        parts = [partial(_read_files, group, schema) for group in groups]
        return PartitionedFrame(self.runner.executor, self.runner.scratch, parts, 1)


def _read_files(files: Sequence[Shard], schema: dict[str, pl.DataType]) -> pl.DataFrame:
    return pl.concat(ledger.conform_to_schema(file.read(list(schema)), schema) for file in files)


@contextmanager
def run_job(
    pipeline: Pipeline,
    store: Store,
    ray: str | None,
    limit: int | None,
    progress: ProgressCallback,
    dry: bool = False,
    retry_failed: bool = False,
) -> Iterator[Job]:
    recipe, bound_steps, started = pipeline.recipe, pipeline.bound_steps, time.time()
    if not recipe.input.paths:
        raise UsageError(f"The recipe {recipe.name} has no input. Give --input PATH.")
    with capture_log() as log_buffer, ExitStack() as stack:
        check_budgets(pipeline.datasets)
        splits = pipeline.reader.list_splits(recipe.input.paths)
        urls = [split.url for split in splits]
        if models := [model for role in pipeline.models.values() for model in role]:
            from curation.models.client import check_models, open_gateway
            from curation.models.spend_directory import find_spend_directory

            check_models(models, recipe.budget, dry)
        address = ray or choose_ray_address(pipeline, store, splits, limit, dry)
        on_ray, on_cluster = address != "off", address not in ("off", "local")
        run_id = f"{datetime.fromtimestamp(started, UTC):%Y%m%dT%H%M%S.%f}-{secrets.token_hex(2)}"
        spend = store.get_spend_directory(compute_digest([recipe.name, recipe.input.paths, limit]))
        store.create()
        if not dry:
            stack.enter_context(save_log(log_buffer, store.runs / run_id / LOG))
        logger.info("Run %s started: recipe %s, %d input splits, Ray %s.", run_id, recipe.name, len(splits), address)
        stack.callback(unload_steps, bound_steps)
        scratch = stack.enter_context(open_scratch_directory(store, run_id))
        if not on_ray and isinstance(scratch, LocalPath):
            scratch = InProcessScratch(scratch.url)
        executor, gateway = stack.enter_context(open_executor(address, recipe.workers)), None
        if on_cluster:
            paths = [path for bound in bound_steps for path in list_local_paths(bound.step.settings)]
            paths += [recipe.corpus] if recipe.corpus else []
            keys = [name for bound in bound_steps for name in bound.step.list_key_variables(bound.step.settings)]
            executor.check_nodes(create_node_check(f"{scratch}.alive", paths, urls, keys))
        for bound in bound_steps:
            executor.resolve_resources(bound.step.resources)
        if models:
            if not dry and not all(model.hosted for model in models):
                from curation.models.embedded import check_gpus, check_nodes

                check_gpus(models, on_ray)
                if on_cluster:
                    check_nodes(models)
            spend = find_spend_directory(spend, compute_digest([recipe.name, limit]), urls, dry)
            opening = open_gateway(models, store.cache, spend, recipe.budget, dry, on_ray, retry_failed)
            gateway = stack.enter_context(opening)
        list_references(pipeline, store, gateway).acquire(store, run_id)
        runner = StageRunner(store, scratch, executor, gateway, progress, recipe.limits.max_failed, dry)
        if on_cluster:
            from curation.engine.executors.ray_metrics import export_metrics

            runner.progress = export_metrics(run_id, runner, progress)
        for bound in bound_steps:
            if type(bound.step).build_indexes is not Step.build_indexes:
                executor.set_resources(Resources())
                with runner.track_time(bound.key, f"{bound.name}: indexing"):
                    bound.step.build_indexes(executor, scratch)
            if type(bound.step).prepare is not Step.prepare:
                executor.set_resources(bound.step.resources)
                with runner.track_time(bound.key, f"{bound.name}: preparing"):
                    executor.run([partial(_prepare_step, bound, gateway)])
        executor.set_resources(Resources())
        with runner.track_time(f"{pipeline.datasets[0].name}.{ledger.READ}", ledger.READ):
            ingested = ingest(pipeline, splits, limit, store, executor, scratch)
        results = runner.run(pipeline.datasets, ingested)
        references = list_references(pipeline, store, gateway, ingested, runner.decision_files)
        yield Job(run_id, started, pipeline, runner, ingested.inputs, results, spend, references)


def _prepare_step(bound: BoundStep, gateway: GatewayClient | None) -> None:
    from curation.models.event_loop import run_async

    run_async(bound.step.prepare(gateway and gateway.create_ask(bound.key, "")))  # type: ignore[arg-type]
