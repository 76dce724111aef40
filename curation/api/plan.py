from dataclasses import asdict, dataclass, field
from typing import Any

from curation.api._arguments import RunArguments, accept_fields, load_pipeline, open_input
from curation.api._notebook import show_notebook_progress
from curation.api._summaries import PlanSummary
from curation.engine.cascade.estimates import suggest_cascades
from curation.engine.job import run_job
from curation.engine.plan_sampling import MAX_SAMPLE_ROWS
from curation.engine.recipe.loading import format_choices
from curation.errors import UsageError
from curation.models.prices import describe_unpriced_models
from curation.models.request import describe_request
from curation.store.layout import Store

_TOKEN_KEYS = ("input_tokens", "cached_input_tokens", "output_tokens")
_USAGE_KEYS = {"calls": "sent", "cached": "cached"} | {key: key for key in _TOKEN_KEYS}


@dataclass
class PlanArguments(RunArguments):
    prompt: str | None = field(default=None, kw_only=True)


@accept_fields(PlanArguments)
def plan(arguments: PlanArguments) -> dict[str, Any]:
    """Estimate the model calls and cost that `run` would still need. Sends no paid request.

    `prompt` names a model step, whose first request is returned under `prompt`.
    """
    store, ray, limit = Store(arguments.out), arguments.ray, arguments.limit
    pipeline = load_pipeline(
        store=store, **{name: value for name, value in vars(arguments).items() if name != "prompt"}
    )
    model_steps = [bound for bound in pipeline.bound_steps if bound.step.roles]
    shown_keys = [bound.key for bound in model_steps if arguments.prompt in (bound.name, bound.key)]
    if arguments.prompt is not None and not shown_keys:
        choices = format_choices(arguments.prompt, dict.fromkeys(bound.name for bound in model_steps))
        raise UsageError(f"--prompt: '{arguments.prompt}' is not a model step of this recipe. Use {choices}")
    with (
        open_input(arguments.input, store),
        show_notebook_progress(arguments.progress) as progress,
        run_job(pipeline, store, ray, limit, progress, dry=True, retry_failed=arguments.retry_failed) as job,
    ):
        runner = job.runner
        usages = {key: asdict(usage) for key, usage in (runner.gateway.get_usage() if runner.gateway else {}).items()}
    steps: list[dict[str, Any]] = []
    for step in pipeline.bound_steps:
        usage = usages.get(step.key, {})
        steps.append(
            {"dataset": step.dataset, "name": step.name, "rows_in": round(runner.step_stats[step.key].rows_in)}
            | {name: round(usage.get(key, 0)) for name, key in _USAGE_KEYS.items()}
            | {"cost_usd": round(usage.get("cost_usd", 0), 6)}
        )
    assumptions = [
        "Steps before the first model step were executed, and a run will reuse their signals.",
        f"For later steps, counts for more than {MAX_SAMPLE_ROWS:,} rows are extrapolated from a sample.",
        "An uncached response is assumed to keep its row, to have a typical length, and to need no repair.",
        "Token counts come from what earlier runs on this store were billed (try --limit 20), else from the model's "
        "tokenizer if it is available, else from the prompt's length and a typical chat template.",
        *(f"{key}: {note}" for key, figures in runner.step_figures.items() for note in figures["notes"]),
        *(
            f"{bound.key} counts all {count} candidates for each row whose report is not cached. A run stops at the "
            f"first that passes, so it may need as little as 1/{count} of these calls."
            for bound in pipeline.bound_steps
            if bound.trial and not bound.trial.policy.prefer
            for count in [bound.trial.policy.count]
        ),
        *suggest_cascades(pipeline.bound_steps, steps),
        "A marked prefix of 1,024 tokens or more is assumed to be written to the provider's cache once, then read.",
        *describe_unpriced_models(model for models in pipeline.models.values() for model in models),
    ]
    totals = {key: sum(step[key] for step in steps) for key in ("calls", *_TOKEN_KEYS, "cost_usd")}
    row_count = sum(source.rows for source in job.inputs)
    summary = PlanSummary(rows=row_count, steps=steps, **totals, budget=pipeline.recipe.budget, assumptions=assumptions)
    if shown_keys:
        request = next(filter(None, (runner.step_stats[key].first_request for key in shown_keys)), None)
        summary["prompt"] = request and {"step": arguments.prompt} | describe_request(request)
        assumptions.append(
            "In the prompt, placeholder text stands for any earlier response that is not cached."
            if request
            else f"No row needs a request in {arguments.prompt}. `curation why ROW --prompts` shows past prompts."
        )
    return summary
