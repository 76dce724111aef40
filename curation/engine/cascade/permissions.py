"""Decides whether a cascade's classifier may accept rows, which leaves their signals null."""

from collections.abc import Sequence

from curation.engine.cascade.operators import list_rule_columns
from curation.engine.pipeline import BoundStep, DatasetPipeline


def explain_reject_only(bound: BoundStep, datasets: Sequence[DatasetPipeline]) -> str | None:
    """Return why the model must see every row that the step keeps, or None if the classifier may accept rows."""
    outputs = bound.step.writes.keys()
    if bound.step.checks:
        return "only the model can see personal information"
    if other_columns := set(list_rule_columns(bound)) - outputs:
        return f"`where` also reads {min(other_columns)}"
    steps = [other for dataset in datasets for other in dataset.bound_steps]
    for other in steps[[other.key for other in steps].index(bound.key) + 1 :]:
        if other.is_custom and other.step.derives:
            return f"derive() of {other.name} may read any output"
        columns = outputs & {*other.step.reads, other.step.embeds, *list_rule_columns(other)}
        if columns and other.name != bound.name:
            return f"{other.name} reads {min(columns)}"
    for dataset in datasets:
        if columns := outputs & {*dataset.where, *dataset.extra_columns, *dataset.schema.reads}:
            return f"the dataset {dataset.name} needs {min(columns)}"
    return None
