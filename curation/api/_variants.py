"""Parses the `--vary` options of `ablate`, estimates their model calls, and runs their variants."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from curation.api._arguments import RunArguments, load_pipeline, parse_overrides, to_list
from curation.engine.finalization import finalize_job
from curation.engine.job import run_job
from curation.engine.pipeline import Pipeline
from curation.engine.progress import ignore_progress
from curation.engine.recipe.loading import parse_yaml
from curation.engine.recipe.schema import Recipe
from curation.errors import Stopped, UsageError
from curation.evaluation.ablation.pipelines import (
    build_pool,
    list_pair_thresholds,
    select_dataset,
    to_ablation_pipeline,
)
from curation.models.prices import describe_unpriced_models
from curation.store.layout import Store
from curation.store.paths import StoragePath
from curation.store.records import Manifest

MAX_VARIANTS = 50
Variations = str | Iterable[str] | Mapping[str, Iterable[Any]]


@dataclass(frozen=True)
class Sweep:
    """The pipelines of one `--vary`."""

    setting: str
    dataset: str
    pool: Pipeline
    variants: dict[str, Pipeline]
    """By the text of the value."""


def parse_variations(vary: Variations) -> dict[str, list[Any]]:
    """Convert `STEP.KEY=A,B,C` strings to values by setting. The values are the items of a YAML flow sequence."""
    variations: dict[str, list[Any]] = {}
    if isinstance(vary, Mapping):
        variations = {
            key: list(items) if isinstance(items, list | tuple | range) else [items] for key, items in vary.items()
        }
    for key, _, text in (item.partition("=") for item in ([] if isinstance(vary, Mapping) else to_list(vary))):
        variations.setdefault(key, []).extend(parse_yaml(f"[{text}]", f"--vary {key}"))
    if not variations or not all("." in key and values for key, values in variations.items()):
        raise UsageError("--vary: write STEP.KEY=A,B,C, such as --vary citations.min_density=0.25,0.5.")
    if sum(map(len, variations.values())) > MAX_VARIANTS:
        raise UsageError(f"--vary has over {MAX_VARIANTS} values. Each added value widens every interval.")
    return variations


def build_sweeps(store: Store, arguments: RunArguments, vary: Variations, dataset: str | None) -> list[Sweep]:
    """Validate every value, before any row is read."""
    options = {field.name: getattr(arguments, field.name) for field in fields(RunArguments) if field.name != "set"}
    load_with = partial(load_pipeline, store=store, **options)
    overrides, sweeps = parse_overrides(arguments.set), []
    base = load_with(set=overrides)
    for key, values in parse_variations(vary).items():
        step, _, setting = key.removeprefix("steps.").partition(".")
        if step in to_list(arguments.skip) or step in Recipe.model_fields:
            raise UsageError(f"--vary {key}: only a setting of a step can vary, and not of one in --skip.")
        others = {name: item for name, item in overrides.items() if name.removeprefix("steps.") != f"{step}.{setting}"}
        variants = {_format_value(value): load_with(set=others | {key: value}) for value in values}
        name = select_dataset(list(variants.values()), step, dataset)
        variants = {value: to_ablation_pipeline(pipeline, name) for value, pipeline in variants.items()}
        unset = dict.fromkeys(list_pair_thresholds(to_ablation_pipeline(base, name), step, setting))
        unfiltered = to_ablation_pipeline(load_with(set=overrides | unset) if unset else base, name)
        pool = build_pool(unfiltered, list(variants.values()), step, setting)
        sweeps.append(Sweep(key, name, pool, variants))
    return sweeps


def _format_value(value: Any) -> str:
    return str(value) if isinstance(value, str | Path) else json.dumps(value, default=str)


def estimate_calls(store: Store, arguments: RunArguments, sweeps: list[Sweep]) -> list[dict[str, Any]]:
    """Return the model calls that each pool and variant needs, beyond the stored signals and responses."""
    estimates = []
    for sweep in sweeps:
        variants = {f"{sweep.setting}={value}": pipeline for value, pipeline in sweep.variants.items()}
        for name, pipeline in ({f"the unfiltered pool of {sweep.setting}": sweep.pool} | variants).items():
            if not pipeline.models:
                continue
            with run_job(
                pipeline,
                store,
                arguments.ray,
                arguments.limit,
                ignore_progress,
                dry=True,
                retry_failed=arguments.retry_failed,
            ) as job:
                usages = job.runner.gateway.get_usage().values() if job.runner.gateway else []
            if call_count := round(sum(usage.sent for usage in usages)):
                cost_usd = round(sum(usage.cost_usd for usage in usages), 6)
                notes = describe_unpriced_models(model for models in pipeline.models.values() for model in models)
                estimates.append({"name": name, "calls": call_count, "cost_usd": cost_usd, "notes": notes})
    return estimates


def announce_calls(estimates: list[dict[str, Any]], budget: float | None) -> None:
    """Log `estimates`. Raise `UsageError` if they cost money without a `budget`, or one alone exceeds it."""
    lines = [f"  {item['name']}: about {item['calls']:,} calls, ${item['cost_usd']:,.2f}" for item in estimates]
    lines += dict.fromkeys(note for item in estimates for note in item["notes"])
    message = "\n".join(["The ablation needs new model calls. One that several variants need is sent once.", *lines])
    if max((item["cost_usd"] for item in estimates), default=0) > (budget or 0):
        advice = "Allow the cost with --budget USD" if budget is None else f"Raise --budget from ${budget:,.2f}"
        raise UsageError(f"{message}\nNo call was sent. {advice}, or omit these values.")
    if estimates:
        logging.getLogger(__name__).warning(message)


def run_pipeline(
    store: Store, arguments: RunArguments, pipeline: Pipeline, name: str
) -> tuple[Manifest | None, dict[str, Any], StoragePath]:
    """Return the version, or None if no row was kept; the run's usage; and the ablation's spend directory."""

    def report_progress(label: str, done: int, total: int) -> None:
        arguments.progress(f"{name}, {label}", done, total)

    with run_job(
        pipeline, store, arguments.ray, arguments.limit, report_progress, retry_failed=arguments.retry_failed
    ) as job:
        record = finalize_job(job)
    if record.stopped:
        raise Stopped(record.problem)
    if record.problem and not record.problem.startswith("No row was kept"):
        raise UsageError(f"{name}: {record.problem}")
    return store.get_manifest(record.version) if record.version else None, record.usage, job.spend_directory
