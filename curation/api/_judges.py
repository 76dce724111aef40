"""Loads the judges for `calibrate` and `evaluate`."""

from curation.api._arguments import Overrides, RecipeSource, Strings, load_pipeline, parse_overrides, to_list
from curation.errors import UsageError
from curation.models.model_arguments import parse_role_specs
from curation.steps.preference.ensemble import JudgeEnsemble
from curation.steps.preference.judge import Judge
from curation.store.layout import Store

DEFAULT_RECIPE = "judge-pairs"


def load_judges(
    recipe: RecipeSource | None,
    store: Store,
    model: Strings,
    overrides: Overrides,
    limit: int | None,
    budget: float | None,
) -> tuple[JudgeEnsemble, float | None]:
    """Return the recipe's judges and budget. Unlike in `run`, a single judge forms a quorum."""
    if len(parse_role_specs(model := to_list(model)).get("judge", [])) == 1:
        overrides = {"judge.quorum": 1} | parse_overrides(overrides)
    pipeline = load_pipeline(recipe or DEFAULT_RECIPE, store, model=model, set=overrides, limit=limit, budget=budget)
    for bound_step in pipeline.bound_steps:
        if isinstance(bound_step.step, Judge):
            return bound_step.step.ensemble, pipeline.recipe.budget
    raise UsageError(f"The recipe {pipeline.recipe.name} has no `judge` step. Omit --recipe and pass --model.")
