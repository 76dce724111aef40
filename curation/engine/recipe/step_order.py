"""Resolves the order of each dataset's steps from its list, `after` and optional steps."""

from curation.engine import ledger
from curation.engine.recipe.loading import format_choices
from curation.engine.recipe.schema import Recipe
from curation.errors import UsageError


def resolve_step_names(recipe: Recipe) -> dict[str, list[str]]:
    after = {name: section.after for name, section in recipe.steps.items() if section.after}
    names = {name: _order_steps(section.steps, after) for name, section in recipe.datasets.items()}
    listed = dict.fromkeys(name for steps in names.values() for name in steps)
    for dataset, steps in names.items():
        if len(set(steps)) < len(steps) or ledger.READ in steps:
            raise UsageError(f"datasets.{dataset}.steps: name each step once, and none '{ledger.READ}'.")
    for name, section in recipe.steps.items():
        is_after = any(name in steps and section.after in steps[: steps.index(name)] for steps in names.values())
        if (section.uses and name not in listed) or (section.after and not is_after):
            choices = format_choices(section.after or "", listed)
            raise UsageError(f"steps.{name} has no position in a dataset. Set its `after` to {choices}")
    for name in [*recipe.steps, *recipe.limits.max_dropped]:
        if name not in listed:
            raise UsageError(f"This recipe has no step '{name}'. Use {format_choices(name, listed)}")
    for dataset, steps in names.items():
        steps[:] = [name for name in steps if name in recipe.steps or name in recipe.datasets[dataset].steps]
    return names


def _order_steps(steps: list[str], after: dict[str, str]) -> list[str]:
    """Return `steps` without `*`, and each key of `after` inserted after the step that it names, in recipe order."""

    def expand_step(step: str) -> list[str]:
        return [step, *(follower for name in after if after[name] == step for follower in expand_step(name))]

    steps = [step.rstrip("*") for step in steps]
    anchors = [step for step in steps if after.get(step) not in {*steps, *after}]
    moved = {name for anchor in anchors for name in expand_step(anchor)} - set(anchors)
    return [name for step in steps if step not in moved for name in (expand_step(step) if step in anchors else [step])]
