"""Retrieves sources for the questions of `evaluate --questions`."""

from dataclasses import replace
from typing import Any, NamedTuple

from curation.api._arguments import RunArguments, open_input, parse_overrides, resolve_recipe
from curation.engine.job import run_job
from curation.engine.pipeline import Pipeline, Registry
from curation.engine.pipeline_building import build_pipeline
from curation.engine.recipe.schema import DatasetSection, InputSection, Limits, StepSection
from curation.engine.step import Row
from curation.errors import UsageError
from curation.evaluation.generation import PromptFormat, collect_questions
from curation.evaluation.reports import MAX_REPORTS
from curation.models.spec import Model
from curation.readers import READERS
from curation.steps import SHAPES, STEPS
from curation.store.layout import Store
from curation.store.paths import StoragePath

_PROMPT_STEPS = ["rewrite*", "retrieve", "teach", "ai2_layout*"]
"""The steps that determine a training prompt."""


class Retrieval(NamedTuple):
    questions: list[Row]
    prompt_format: PromptFormat
    teachers: list[Model]
    spend_directory: StoragePath


def retrieve_sources(store: Store, arguments: RunArguments) -> Retrieval:
    """Run only the recipe's retrieval on `arguments.input`. No question is dropped for a low `retrieval_score`."""
    overrides = {"retrieve.min_score": 0, "teach.candidates": 1, "teach.prefer": None}
    overrides |= parse_overrides(arguments.set) | {"steps.teach.enabled": True}
    recipe, directories = resolve_recipe(replace(arguments, set=overrides))
    # The recipe's `input` describes its log, so only the command line's reader settings apply to the questions.
    configured = {key.split(".")[1] for key in overrides if key.startswith("input.")}
    reader_settings = {key: value for key, value in (recipe.input.model_extra or {}).items() if key in configured}
    roles = {"teacher", getattr(recipe.steps.get("rewrite"), "role", "screen")}

    def build_steps(steps: list[str]) -> Pipeline:
        changes = {
            "name": "evaluate",
            "input": InputSection(paths=recipe.input.paths, **reader_settings),
            "models": {role: models for role, models in recipe.models.items() if role in roles},
            "limits": Limits(),
            "datasets": {"queries": DatasetSection(steps=steps)},
            "steps": {name: section for name, section in recipe.steps.items() if {name, f"{name}*"} & set(steps)},
        }
        registry = Registry(READERS, STEPS, SHAPES)
        return build_pipeline(recipe.model_copy(update=changes), directories, registry, store.indexes)

    teach = next(bound.step for bound in build_steps(_PROMPT_STEPS).bound_steps if bound.name == "teach")
    pipeline = build_steps([name for name in _PROMPT_STEPS if name != "teach"])
    layout = next((bound.step for bound in pipeline.bound_steps if bound.name == "ai2_layout"), None)
    limit = arguments.limit or MAX_REPORTS + 1
    with open_input(arguments.input, store), run_job(pipeline, store, arguments.ray, limit, arguments.progress) as job:
        if job.runner.budget_error:
            raise job.runner.budget_error
        questions = collect_questions(job)
    if not 0 < len(questions) <= MAX_REPORTS:
        raise UsageError(f"--questions must hold 1 to {MAX_REPORTS:,} questions. For a larger file, pass --limit.")
    return Retrieval(questions, PromptFormat(teach.settings, layout), recipe.models["teacher"], job.spend_directory)


def get_judge_overrides(arguments: RunArguments) -> dict[str, Any]:
    """Return the judges, `judge` settings and budget of the recipe, as overrides for `load_judges`."""
    recipe = resolve_recipe(arguments)[0]
    overrides = {
        f"judge.{key}": value for key, value in (recipe.steps.get("judge", StepSection()).model_extra or {}).items()
    }
    if judges := recipe.models.get("judge"):
        overrides |= {"models.judge": judges} | ({"judge.quorum": 1} if len(judges) == 1 else {})
    return overrides | {"budget": recipe.budget}
