"""Builds the pipelines of an ablation: a variant for each value of a setting, and the pool of their controls."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from curation.engine.pipeline import BoundStep, DatasetPipeline, Pipeline
from curation.engine.recipe.loading import format_choices
from curation.engine.step import ThresholdRule, list_rules
from curation.errors import UsageError
from curation.steps.reports.citations import FILTERS, Citations
from curation.store.records import ABLATION_SUFFIX

_PREFERRED_SHAPES = ("sft", "dpo", "qa")
_DISABLED = pl.lit(False)
_PRIVACY_REASON = "personal_info"
"""A pool keeps the rules with this reason, since its rows are sent to models, stored and exported."""


def select_dataset(pipelines: Sequence[Pipeline], step: str, name: str | None) -> str:
    """Return `name`, or else the preferred dataset whose rows pass through `step` in any of `pipelines`."""
    datasets = {
        dataset.name: dataset.schema_name
        for pipeline in pipelines
        for dataset in pipeline.datasets
        if _find_steps(_list_lineage(pipeline, dataset.name), step)
    }
    if not datasets:
        raise UsageError(f"--vary: the step {step} is not enabled. Enable it with --set {step}.enabled=true.")
    if name and name not in datasets:
        raise UsageError(f"--dataset: '{name}' is unknown or lacks the step. Use {format_choices(name, datasets)}")
    preferred = (key for shape in _PREFERRED_SHAPES for key in datasets if datasets[key] == shape)
    return name or next(preferred, list(datasets)[-1])


def to_ablation_pipeline(pipeline: Pipeline, dataset: str) -> Pipeline:
    """Keep only what produces `dataset`. The description gives its version an id that no user's run has."""
    recipe = pipeline.recipe
    changes = {
        "name": recipe.name + ABLATION_SUFFIX,
        "description": f"Built by `curation ablate` from the recipe {recipe.name}.",
        "limits": recipe.limits.model_copy(update={"max_dropped": {}}),
    }
    return replace(pipeline, recipe=recipe.model_copy(update=changes), datasets=_list_lineage(pipeline, dataset))


def list_pair_thresholds(pipeline: Pipeline, step: str, setting: str) -> list[str]:
    """Return the settings to unset for a pool of pairs, since `judge` drops a pair whose winner fails `citations`."""
    steps = [bound.step for bound in _find_steps(pipeline.datasets, step)]
    if not any(isinstance(item, Citations) and len(item.sides) == 2 for item in steps):
        return []
    filters = [spec for spec in FILTERS if setting.removesuffix("_percentile") == spec.setting] or FILTERS
    return [f"{step}.{spec.setting}{suffix}" for spec in filters for suffix in ("", "_percentile")]


def build_pool(base: Pipeline, variants: Sequence[Pipeline], step: str, setting: str) -> Pipeline:
    """Return `base` without the drop rules of `step` that depend on `setting`, or without all if none does."""

    def disable_rules(bound: BoundStep, unfiltered: list[tuple[str, pl.Expr]]) -> BoundStep:
        """Also disable them for candidates, or the pool would hold only the draws that pass."""
        reasons = {reason for reason, rule in unfiltered if rule is _DISABLED}
        if trial := bound.trial:
            filters = [
                replace(item, rules=[(reason, _DISABLED if reason in reasons else rule) for reason, rule in item.rules])
                if item.name == step
                else item
                for item in trial.filters
            ]
            bound = replace(bound, trial=replace(trial, filters=filters))
        return replace(bound, rules=unfiltered) if bound.name == step else bound

    datasets = []
    for dataset in base.datasets:
        rules = [rule for bound in _find_steps([dataset], step) for rule in _list_pool_rules(bound, variants, setting)]
        datasets.append(replace(dataset, bound_steps=[disable_rules(bound, rules) for bound in dataset.bound_steps]))
    description = f"{base.recipe.description} The pool of its random controls."
    return replace(base, recipe=base.recipe.model_copy(update={"description": description}), datasets=datasets)


def _list_pool_rules(bound: BoundStep, variants: Sequence[Pipeline], setting: str) -> list[tuple[str, pl.Expr]]:
    """A rule depends on `setting` if that is its threshold, or if some variant lacks the rule."""
    varied = [{other.key: other.rules for other in variant.bound_steps}.get(bound.key, []) for variant in variants]
    indices = [
        index
        for index, (_, rule) in enumerate(list_rules(bound.step.drop_rules()))
        if (isinstance(rule, ThresholdRule) and rule.setting == setting)
        or not all(any(bound.rules[index][1].meta.eq(other) for _, other in rules) for rules in varied)
    ]
    return [
        (reason, _DISABLED if reason != _PRIVACY_REASON and (index in indices or not indices) else rule)
        for index, (reason, rule) in enumerate(bound.rules)
    ]


def _list_lineage(pipeline: Pipeline, name: str | None) -> list[DatasetPipeline]:
    """Return the dataset `name` after its ancestors."""
    dataset = next((dataset for dataset in pipeline.datasets if dataset.name == name), None)
    return [*_list_lineage(pipeline, dataset.source), dataset] if dataset else []


def _find_steps(datasets: Sequence[DatasetPipeline], name: str) -> list[BoundStep]:
    return [bound for dataset in datasets for bound in dataset.bound_steps if bound.name == name]
