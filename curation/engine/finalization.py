"""Finishes a run: writes the ledger, enforces the recipe's limits, commits the version and writes the run record."""

import importlib.metadata
import logging
import platform
import time
from datetime import UTC, datetime
from functools import partial
from typing import Any

from curation.engine import ledger
from curation.engine.bindings import describe_bindings
from curation.engine.job import Job
from curation.engine.output import OutputDirectories, write_outputs
from curation.engine.pipeline import DatasetPipeline, Pipeline
from curation.engine.step import to_rule_records
from curation.engine.step_errors import wrap_step_errors
from curation.engine.version_commit import commit_version, compute_version_id
from curation.models.prices import describe_unpriced_models
from curation.store.layout import RECORD, Store, scan_parquet
from curation.store.paths import LocalPath, StoragePath
from curation.store.records import Dataset, Manifest, Run, StepCounts, StepRecord
from curation.store.shared_files import SharedFiles

TOLERATED_FAILURES = 10
"""`limits.max_failed` applies only to a step with more failed rows than this."""


def finalize_job(job: Job) -> Run:
    pipeline, runner, store, name = job.pipeline, job.runner, job.runner.store, job.pipeline.recipe.name
    directory, staging = store.get_ledger_directory(job.id), runner.scratch / "version"
    with runner.track_time("", "write"):
        datasets = write_outputs(
            job.results, runner.executor, OutputDirectories(directory, staging, _find_shared_files(store, name))
        )
        tasks = [partial(_summarize_steps, dataset, directory) for dataset in pipeline.datasets]
        summaries = [step for steps in runner.executor.run(tasks) for step in steps]
    counts = [count for count, _ in summaries]
    recipe, version = pipeline.to_portable_dict(), None
    is_stopped = bool(runner.budget_error) or any(count.pending for count in counts)
    stop_message = str(runner.budget_error or "The budget is exhausted. Raise --budget and run again to resume.")
    if (problem := stop_message if is_stopped else _find_limit_violation(pipeline, counts, datasets)) is None:
        version = compute_version_id(recipe, datasets)
    job.references.model_copy(update={"version": version}).acquire(store, job.id)
    if version:
        code = {package: importlib.metadata.version(package) for package in ("curation", "polars")}
        code["python"] = platform.python_version()
        manifest = Manifest(
            version=version, name=name, recipe=recipe, inputs=job.inputs, code=code, funnel=counts, datasets=datasets
        )
        commit_version(store, manifest, staging)
    run = Run(
        id=job.id,
        name=name,
        started=datetime.fromtimestamp(job.started, UTC).isoformat(timespec="seconds"),
        seconds=round(time.time() - job.started, 3),
        paths=pipeline.recipe.input.paths,
        recipe=recipe,
        version=version,
        problem=problem,
        stopped=is_stopped,
        bindings=describe_bindings(pipeline, runner.gateway),
        steps=[_build_step_record(job, count, summary) for count, summary in summaries],
        kept={key: dataset.rows for key, dataset in datasets.items()},
        usage=runner.gateway.get_job_usage() if runner.gateway else {},
    )
    (store.runs / job.id / RECORD).write(run.encode())
    logging.getLogger(__name__).info("Run finished in %.2f s: %s", run.seconds, problem or f"version {version}.")
    if version and runner.gateway and not run.is_ablation:  # The runs of an ablation share one budget.
        job.spend_directory.delete()
    return run


def _find_shared_files(store: Store, name: str) -> SharedFiles:
    """Return the files of the last run of the recipe `name` that made a version."""
    if isinstance(store.root, LocalPath) and (run := store.find_last_run(name)) and run.version:
        return SharedFiles((store.get_ledger_directory(run.id), store.versions / run.version))
    return SharedFiles()


def _summarize_steps(dataset: DatasetPipeline, directory: StoragePath) -> list[tuple[StepCounts, dict[str, Any]]]:
    """Return each step's counts and the result of its `summarize`, from the ledger in `directory`."""
    rows = scan_parquet([file for file in directory.list_files() if file.name.startswith(f"{dataset.name}-")])
    names = [*([] if dataset.source else [ledger.READ]), *(bound.name for bound in dataset.bound_steps)]
    expanding_step = next((bound.name for bound in dataset.bound_steps if bound.step.yields), None)
    results = {}
    for bound in dataset.bound_steps:
        with wrap_step_errors(bound.name, "summarize", has_rows=True):
            results[bound.name] = bound.step.summarize(ledger.filter_step_input(rows, dataset.name, names, bound.name))
    counts = ledger.compute_funnel(rows, dataset.name, names, expanding_step)
    return [(count, results.get(count.name, {})) for count in counts]


def _find_limit_violation(pipeline: Pipeline, counts: list[StepCounts], datasets: dict[str, Dataset]) -> str | None:
    """Return why the run must make no version, if a limit is exceeded or every leaf dataset is empty."""
    limits = pipeline.recipe.limits
    for count in counts:
        name, total = count.name, count.rows_in
        dropped, failed = sum(count.dropped.values()), sum(count.failures.values())
        if failed > max(TOLERATED_FAILURES, limits.max_failed * total):
            cause = f"most as {next(iter(count.failures))}; limits.max_failed is {limits.max_failed}"
            return f"{failed:,} of {total:,} rows failed in {name}, {cause}."
        if (max_share := limits.max_dropped.get(name)) is not None and dropped > max_share * total:
            return f"{name} dropped {dropped:,} of {total:,} rows; limits.max_dropped.{name} is {max_share}."
    leaves = [name for name in datasets if all(dataset.source != name for dataset in pipeline.datasets)]
    return None if any(datasets[name].rows for name in leaves) else f"No row was kept in {' or '.join(leaves)}."


def _build_step_record(job: Job, count: StepCounts, summary: dict[str, Any]) -> StepRecord:
    key, bound_steps, stats = f"{count.dataset}.{count.name}", job.pipeline.bound_steps, job.runner.step_stats
    rules, signals, is_reused = [], [], False
    if bound := next((bound for bound in bound_steps if bound.key == key), None):
        step, rules, signals = bound.step, to_rule_records(bound.step.drop_rules()), list(bound.signals)
        # A step with only drop rules has nothing to reuse, so it counts as reused if all measuring steps are.
        measuring_keys = [other.key for other in bound_steps if other.step.writes and not other.step.compares]
        keys = [key] if step.writes or step.compares else measuring_keys
        is_reused = bool(count.rows_in and keys) and not count.pending
        is_reused &= not any(stats[other].has_measured for other in keys)
        summary = summary | job.runner.step_figures.get(key, {})
        if notes := describe_unpriced_models(model for role in step.roles for model in job.pipeline.models[role]):
            summary = summary | {"notes": [*summary.get("notes", []), *notes]}
    seconds = round(stats[key].seconds, 3)
    return StepRecord(**dict(count), rules=rules, signals=signals, reused=is_reused, seconds=seconds, figures=summary)
