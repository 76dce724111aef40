"""Describes what `why --prompts` needs besides the portable recipe. It has no URL, key or user id."""

import sys
from typing import TYPE_CHECKING

from curation.engine.executors.node_checks import list_local_paths
from curation.engine.pipeline import BoundStep, Pipeline
from curation.engine.recipe.class_loading import CUSTOM_MODULES
from curation.engine.recipe.step_validation import get_added_columns
from curation.store.records import Bindings, StepBinding

if TYPE_CHECKING:
    from curation.models.client import GatewayClient


def describe_bindings(pipeline: Pipeline, gateway: GatewayClient | None) -> Bindings:
    """Include each model step, and each step whose columns a prompt may need but the ledger omits."""
    steps, required_columns = {}, set[str]()
    for bound in reversed(pipeline.bound_steps):
        omitted_columns = get_added_columns(bound.step).keys() - bound.signals.keys()
        if bound.step.roles or bound.step.yields or omitted_columns & required_columns:
            steps[bound.key] = _describe_step(bound)
            required_columns |= bound.step.reads.keys()
    models = {role: list(map(gateway.describe_model, pipeline.models[role])) for role in pipeline.models if gateway}
    return Bindings(steps=steps, models=models)


def _describe_step(bound: BoundStep) -> StepBinding:
    step_class, settings = type(bound.step), bound.step.settings
    module = sys.modules.get(step_class.__module__)
    location = module.__file__ if module and module in CUSTOM_MODULES else step_class.__module__
    local_paths = list_local_paths(settings)
    paths = {
        key: value
        for key, value in settings.model_dump(mode="json", by_alias=True).items()
        if value and all(item in local_paths for item in (value if isinstance(value, list) else [value]))
    }
    return StepBinding(uses=f"{location}:{step_class.__qualname__}", paths=paths, fingerprint=bound.fingerprint)
