"""Builds a `Pipeline` from a recipe: instantiates the reader and steps, and validates their columns."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from curation.engine import ledger
from curation.engine.candidate_binding import bind_trials, check_preferred_signals
from curation.engine.dataset_options import WHERE_STEP, check_extra_columns, resolve_splits, resolve_where
from curation.engine.embed_step import VECTOR, Embed
from curation.engine.hashing import compute_digest
from curation.engine.pipeline import BoundStep, DatasetPipeline, Pipeline, Registry
from curation.engine.recipe import class_loading
from curation.engine.recipe.class_loading import get_settings_class, load_built_in, load_custom_step
from curation.engine.recipe.loading import format_choices, validate_settings
from curation.engine.recipe.schema import Recipe, StepSection
from curation.engine.recipe.step_order import resolve_step_names
from curation.engine.recipe.step_validation import (
    check_step,
    get_added_columns,
    require_columns,
    validate_rules,
)
from curation.engine.step import Context, Step
from curation.engine.step_errors import wrap_step_errors
from curation.errors import UsageError
from curation.models.spec import ROLES
from curation.store.paths import StoragePath


def build_pipeline(recipe: Recipe, directories: list[Path], registry: Registry, indexes: StoragePath) -> Pipeline:
    """Raise `UsageError` for every error that can be detected without reading a row."""
    reader_class = _load_registered(registry.readers, recipe.input.reader, "input.reader")
    settings = validate_settings(get_settings_class(reader_class), recipe.input.model_extra, "input", directories)
    reader = reader_class(settings)
    datasets: dict[str, DatasetPipeline] = {}
    contexts: dict[str, Context] = {}  # after each dataset's last step
    splits = resolve_splits(recipe.datasets)
    for name, steps in resolve_step_names(recipe).items():
        section, location = recipe.datasets[name], f"datasets.{name}"
        if (section.source not in datasets) if datasets else section.source:
            raise UsageError(f"{location}.from: the first dataset has none, and each other names an earlier one.")
        context = Context(
            ledger.get_input_schema(reader.columns), recipe.models, recipe.corpus, indexes, recipe.encoder
        )
        context = contexts[section.source] if section.source else context
        where = resolve_where(section, context, f"{location}.where")
        sections = {step: recipe.steps.get(step, StepSection()) for step in steps}
        if where.sql:
            if WHERE_STEP in sections:
                raise UsageError(f"{location}.where is the step `{WHERE_STEP}`, so give your step another name.")
            sections = {WHERE_STEP: StepSection.model_validate({"uses": "filter", "where": where.sql})} | sections
        bound_steps = []
        for step, step_section in sections.items():
            if bound := _bind_step(name, step, step_section, context, directories, registry):
                if bound.step.yields and not section.source:
                    raise UsageError(f"The step {step} yields rows, so its dataset needs a `from`.")
                bound = bound if section.source else _bind_identifying_columns(bound, reader.identifying_columns)
                columns = {**context.columns, **get_added_columns(bound.step), **bound.signals}
                context = replace(context, columns=columns, categories={**context.categories, **bound.step.categories})
                context = replace(context, earlier_steps=(*context.earlier_steps, bound.step))
                bound_steps.append(bound)
        bound_steps = bind_trials(bound_steps, partial(_bind_named_step, name, sections, directories, registry))
        schema_name, columns, contexts[name] = section.shape or name, dict(context.columns), context
        columns |= {key: dtype for bound in bound_steps if bound.trial for key, dtype in bound.signals.items()}
        schema = _load_registered(registry.schemas, schema_name, f"{location}.shape")
        require_columns(schema.reads, columns, f"The dataset {name}")
        check_extra_columns(extra := list(dict.fromkeys(section.columns)), columns, schema, f"{location}.columns")
        portable: dict[str, Any] = {"steps": [bound.name for bound in bound_steps if bound.name in steps]}
        portable |= {"from": section.source, "where": where.portable, "shape": schema_name}
        portable |= {key: value for key, value in {"columns": extra, "splits": splits[name]}.items() if value}
        datasets[name] = DatasetPipeline(
            name, section.source, where.values, bound_steps, schema_name, schema, columns, extra, splits[name], portable
        )
    _check_roles(pipeline := Pipeline(recipe, reader, list(datasets.values())), registry)
    check_preferred_signals(pipeline.bound_steps)
    return pipeline


def _check_roles(pipeline: Pipeline, registry: Registry) -> None:
    """Reject a role that no step uses, unless it is built in: recipes inherit those, and `--model SPEC` sets them."""
    skipped = [section for section in pipeline.recipe.steps.values() if not section.enabled]
    if any(section.uses and section.uses not in registry.steps for section in skipped):
        return  # The roles of a skipped custom step are unknown, since its class is not loaded.
    known = [*ROLES, *pipeline.models, *(str(getattr(section, "role", ROLES[0])) for section in skipped)]
    for role, models in pipeline.recipe.models.items():
        if models and role not in known:
            choices = format_choices(role, dict.fromkeys(known))
            raise UsageError(f"The recipe's steps use no role '{role}'. Use {choices}")


def _bind_named_step(
    dataset: str,
    sections: dict[str, StepSection],
    directories: list[Path],
    registry: Registry,
    name: str,
    context: Context,
) -> BoundStep | None:
    return _bind_step(dataset, name, sections[name], context, directories, registry)


def _bind_step(
    dataset: str, name: str, section: StepSection, context: Context, directories: list[Path], registry: Registry
) -> BoundStep | None:
    if not section.enabled:
        return None
    uses, location = section.uses, f"datasets.{dataset}.steps"
    alias = None
    if isinstance(uses, str) and uses.isidentifier():
        alias, uses, location = uses, None, f"steps.{name}.uses"
    step_class = (
        load_custom_step(uses, directories) if uses else _load_registered(registry.steps, alias or name, location)
    )
    if not (isinstance(step_class, type) and issubclass(step_class, Step)):
        raise UsageError(f"steps.{name}.uses: {uses} is not a subclass of curation.Step.")
    with wrap_step_errors(name, "start"):
        settings = validate_settings(get_settings_class(step_class), section.model_extra, name, directories)
        step = step_class(settings, context)
        check_step(name, step, context)
        rules = validate_rules(name, step, {**context.columns, **get_added_columns(step)})
        models = {role: [model.get_fingerprint_data() for model in context.models[role]] for role in step.roles}
        source_digest = uses and class_loading.compute_source_digest(uses, step_class)
        data = [step.version, step.settings.get_fingerprint_data(), models, step.get_fingerprint_data(), source_digest]
    omitted = {*step.bulky, *context.columns}
    signals = {column: dtype for column, dtype in get_added_columns(step).items() if column not in omitted}
    fingerprint, embedding = compute_digest([data, str(step.writes)]), _bind_embedding(dataset, step)
    bound = BoundStep(dataset, name, step, rules, signals, fingerprint, bool(uses), embedding, alias)
    return replace(bound, signals=signals | {bound.decided_by_column: pl.String()}) if step.cascade else bound


def _bind_identifying_columns(bound: BoundStep, columns: tuple[str, ...]) -> BoundStep:
    step = bound.step
    if step.roles or not set(columns).issuperset(step.reads):
        return bound
    changed = {name for earlier in step.context.earlier_steps for name in get_added_columns(earlier)}
    return replace(bound, identifying_columns=columns, reads_changed_input=not changed.isdisjoint(step.reads))


def _bind_embedding(dataset: str, step: Step) -> BoundStep | None:
    """The name and fingerprint omit `step`, so that steps which embed one column share their vectors."""
    if not step.embeds:
        return None
    embed = Embed(step.embeds, step.context)
    return BoundStep(dataset, VECTOR, embed, [], {}, compute_digest(embed.get_fingerprint_data()))


def _load_registered(import_paths: Mapping[str, str], name: str, location: str) -> Any:
    if name not in import_paths:
        raise UsageError(f"{location}: '{name}' is unknown. Use {format_choices(name, import_paths)}")
    return load_built_in(import_paths[name])
