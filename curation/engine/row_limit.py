"""Resolves a step's `RowLimit` to a row count: a budget by a dry run of the later steps, and `plan`'s row weights."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from curation.engine.executors.executor import Executor
from curation.engine.hash_sample import draw_hash_sample
from curation.engine.ingest import IngestResult
from curation.engine.ledger import conform_to_schema
from curation.engine.pipeline import BoundStep, DatasetPipeline
from curation.engine.plan_sampling import MAX_SAMPLE_ROWS
from curation.engine.progress import StepStats
from curation.engine.recipe.step_validation import get_added_columns
from curation.engine.scratch_file import ScratchFile
from curation.engine.shard import Shard, count_rows
from curation.engine.shuffle import PartitionedFrame
from curation.errors import UsageError
from curation.models.prices import get_price
from curation.models.spec import Model
from curation.store.layout import Store
from curation.store.paths import StoragePath

if TYPE_CHECKING:
    from curation.engine.stage_runner import DatasetResult, StageRunner

_MIN_PLANNED_ROWS = 500
logger = logging.getLogger(__name__)


def check_budgets(datasets: Sequence[DatasetPipeline]) -> None:
    """Raise `UsageError` if a step has a budget, but the cost of its later steps is unknown or zero."""
    for bound in (bound for dataset in datasets for bound in dataset.bound_steps):
        if bound.step.row_limit and bound.step.row_limit.budget:
            prices = {model.model: get_price(model) for model in _list_models(_list_later_steps(datasets, bound))}
            if unpriced := [name for name, price in prices.items() if price is None]:
                raise UsageError(f"{bound.name}.budget needs the price of {unpriced[0]}. Set models.ROLE.price.")
            if not any(price and (price.input or price.output) for price in prices.values()):
                raise UsageError(f"{bound.name}.budget: no later step uses a paid model. Set {bound.name}.count.")


def resolve_row_limit(runner: StageRunner, bound: BoundStep, result: DatasetResult) -> int | None:
    """Return how many of `result.kept` the step may keep. In a dry run, weight them to represent its whole limit."""
    if not (limit := bound.step.row_limit):
        return None
    count = limit.count or _convert_budget(runner, bound, result.kept, limit.budget or 0)
    row_count, total = count_rows(result.kept), sum(shard.row_count * shard.weight for shard in result.kept)
    if total == row_count or count >= total:
        return count
    runner.step_stats[bound.key].rows_in = total
    planned_count = min(row_count, max(math.ceil(count * row_count / total), min(count, _MIN_PLANNED_ROWS)))
    result.kept = [replace(shard, weight=count / planned_count) for shard in result.kept]
    return planned_count


def _convert_budget(runner: StageRunner, bound: BoundStep, shards: list[Shard], budget: float) -> int:
    with runner.track_time(bound.key, f"{bound.name}: estimating cost"):
        row_cost = _estimate_row_cost(runner, bound, shards)
    if row_cost > budget:
        raise UsageError(f"{bound.name}.budget is ${budget:g}, but one row costs about ${row_cost:.2g}. Raise it.")
    logger.info("%s.budget: the later steps cost about $%.4g per row.", bound.name, row_cost)
    return int(budget / row_cost) if row_cost else 2**63


def _estimate_row_cost(runner: StageRunner, bound: BoundStep, shards: list[Shard]) -> float:
    """Plan the later steps for a sample of `shards` in an empty store, so that a rerun gets the same estimate."""
    from curation.models.client import open_gateway

    parts = [shard.read for shard in shards]
    rows = PartitionedFrame(runner.executor, runner.scratch, parts, 1, count_rows(shards))
    [probe] = draw_hash_sample(rows, MAX_SAMPLE_ROWS).collect(partial(_write_probe, bound, runner.scratch))
    datasets, store = _list_later_steps(runner.datasets, bound), Store(str(runner.scratch / "estimate"))
    on_ray = type(runner.executor) is not Executor
    with open_gateway(_list_models(datasets), store.cache, store.root / "spend", None, True, on_ray) as gateway:
        planner = replace(runner, store=store, gateway=gateway, dry_run=True, step_stats=defaultdict(StepStats))
        planner.progress = lambda *_: None
        planner.run(datasets, IngestResult([probe], [], False, set()))
        return sum(usage.cost_usd for _, usage in sorted(gateway.get_usage().items())) / probe.row_count


def _write_probe(bound: BoundStep, scratch: StoragePath, rows: pl.DataFrame) -> Shard:
    rows = conform_to_schema(rows, {**rows.schema, **get_added_columns(bound.step)})
    return Shard({0: "probe"}, ScratchFile.write(rows.with_columns(position=pl.row_index()), scratch))


def _list_later_steps(datasets: Sequence[DatasetPipeline], bound: BoundStep) -> list[DatasetPipeline]:
    """Return the rest of `bound`'s dataset and the datasets derived from it, without the steps that limit rows."""
    later: dict[str, DatasetPipeline] = {}
    for dataset in datasets:
        if dataset.name == bound.dataset:
            rest = dataset.bound_steps[dataset.bound_steps.index(bound) :]
            dataset = replace(dataset, source=None, where={}, bound_steps=rest)
        elif dataset.source not in later:
            continue
        later[dataset.name] = replace(dataset, bound_steps=[b for b in dataset.bound_steps if not b.step.row_limit])
    return list(later.values())


def _list_models(datasets: Sequence[DatasetPipeline]) -> list[Model]:
    steps = [bound.step for dataset in datasets for bound in dataset.bound_steps]
    return [model for step in steps for role in step.roles for model in step.context.models[role]]
