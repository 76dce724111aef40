from collections import Counter
from typing import Any

from curation.api._arguments import RunArguments, accept_fields, load_pipeline, open_input
from curation.api._notebook import show_notebook_progress
from curation.api._summaries import RunSummary
from curation.auditing.sampling import draw_samples
from curation.engine.finalization import finalize_job
from curation.engine.job import run_job
from curation.engine.ledger import READ
from curation.engine.splits import count_split_rows
from curation.errors import Stopped
from curation.store import retries
from curation.store.layout import LOG, Store
from curation.store.records import Run, StepRecord


@accept_fields(RunArguments)
def run(arguments: RunArguments) -> dict[str, Any]:
    """Run a recipe and return its summary, in which `version` is None if the run created no version.

    Raises `UsageError` for an invalid recipe or input, and `Stopped` if running again would resume the run. If the
    budget stopped it, the error's `summary` has the funnel so far.
    """
    store, ray, limit = Store(arguments.out), arguments.ray, arguments.limit
    retries.pop_retry_count()
    pipeline = load_pipeline(store=store, **vars(arguments))
    with (
        open_input(arguments.input, store),
        show_notebook_progress(arguments.progress) as progress,
        run_job(pipeline, store, ray, limit, progress, retry_failed=arguments.retry_failed) as job,
    ):
        draw_samples(job)
        record = finalize_job(job)
    summary = RunSummary(summarize_run(store, record), s3_retries=retries.pop_retry_count())
    if record.stopped:
        error = Stopped(record.problem)
        error.summary = summary
        error.add_note(f"Log: {summary['log']}")
        raise error
    return summary


def summarize_run(store: Store, record: Run) -> dict[str, Any]:
    directory = store.versions / record.version if record.version else None
    root_steps = record.list_steps(record.steps[0].dataset)
    listed_steps = [step for step in record.steps if step.name != READ or step.dropped or step.failures]
    names = dict.fromkeys(step.name for step in listed_steps)
    keys = ("sent", "cached", "input_tokens", "cached_input_tokens", "cost_usd")
    total = {key: sum(usage.get(key, 0) for usage in record.usage.values()) for key in keys}
    splits = _summarize_splits(store, record)
    return {
        "version": record.version,
        "problem": record.problem,
        "stopped": record.stopped,
        "path": directory and str(directory),
        "ledger": str(store.get_ledger_directory(record.id)),
        "log": str(store.runs / record.id / LOG),
        "rows": {
            "read": root_steps[0].rows_in,
            "kept": record.kept[root_steps[0].dataset],
            "dropped": sum(sum(step.dropped.values()) for step in root_steps),
            "failed": sum(sum(step.failures.values()) for step in root_steps),
        }
        | ({"pending": sum(step.pending for step in root_steps)} if record.stopped else {}),
        "datasets": {
            name: {"rows": rows, "path": directory and str(directory / name)} | splits.get(name, {})
            for name, rows in record.kept.items()
        },
        "steps": [_summarize_step(record, [step for step in listed_steps if step.name == name]) for name in names],
        "funnel": [{"dataset": step.dataset} | _summarize_step(record, [step]) for step in record.steps],
        "model_calls": {"sent": total["sent"], "cached": total["cached"]},
        "input_tokens": round(total["input_tokens"]),
        "cached_input_tokens": round(total["cached_input_tokens"]),
        "cost_usd": round(total["cost_usd"], 6),
        "earlier_cost_usd": round(sum(usage.get("earlier_cost_usd", 0) for usage in record.usage.values()), 6),
        "seconds": record.seconds,
    }


def _summarize_splits(store: Store, record: Run) -> dict[str, dict[str, Any]]:
    """Return the `splits` entry of each dataset that has any, unless the version has been deleted."""
    names = [name for name, section in record.recipe["datasets"].items() if "splits" in section]
    manifests = store.list_manifests(record.version) if names and record.version else []
    return {name: {"splits": count_split_rows(manifest, name)} for manifest in manifests for name in names}


def _summarize_step(record: Run, steps: list[StepRecord]) -> dict[str, Any]:
    """Sum one step's statistics over the datasets that contain it."""
    failures = sum((Counter(step.failures) for step in steps), Counter())
    cost = sum(record.usage.get(f"{step.dataset}.{step.name}", {}).get("cost_usd", 0) for step in steps)
    return {
        "name": steps[0].name,
        "rows_in": sum(step.rows_in for step in steps),
        "dropped": dict(sum((Counter(step.dropped) for step in steps), Counter())),
        "failed": failures.total(),
        "failures": dict(failures),
        "pending": sum(step.pending for step in steps),
        "reused": all(step.reused for step in [step for step in steps if step.rows_in] or steps),
        "seconds": round(sum(step.seconds for step in steps), 3),
        "cost_usd": round(cost, 6),
    } | steps[0].figures
