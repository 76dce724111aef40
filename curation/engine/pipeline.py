"""`Pipeline`: a recipe's reader and steps, instantiated and bound to their datasets."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from curation.engine.candidate_binding import Trial
from curation.engine.hashing import compute_digest
from curation.engine.reader import Reader
from curation.engine.recipe.schema import Recipe
from curation.engine.recipe.step_validation import Columns, get_added_columns
from curation.engine.step import DatasetSchema, Step
from curation.models.spec import Model
from curation.store.paths import StoragePath


@dataclass(frozen=True)
class Registry:
    """Maps built-in names to import paths."""

    readers: Mapping[str, str]
    steps: Mapping[str, str]
    schemas: Mapping[str, str]


@dataclass(frozen=True)
class BoundStep:
    """A step instance bound to its position in one dataset."""

    dataset: str
    name: str
    step: Step
    rules: list[tuple[str, pl.Expr]]
    signals: Columns
    """Its columns in the ledger."""
    fingerprint: str
    is_custom: bool = False
    embedding: BoundStep | None = None
    """Measures the vectors for the step's `embeds`."""
    uses: str | None = None
    """The built-in step that it is, if the recipe gives it another name."""
    trial: Trial | None = None
    """Set if the step draws several candidates."""
    identifying_columns: tuple[str, ...] = ()
    """The input columns that `row_id` is a hash of, if the step reads no others. The id then keys its signals."""
    reads_changed_input: bool = False
    """Whether an earlier step may have changed the values that it reads."""
    instance_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Identifies the step across pickling, so that a worker sets it up only once."""

    @property
    def key(self) -> str:
        return f"{self.dataset}.{self.name}"

    @property
    def ledger_only_signals(self) -> list[str]:
        """Comparisons depend on other users' rows, and the list of candidates describes rejected reports."""
        return [*self.step.compares, *([self.trial.policy.ledger_column] if self.trial else [])]

    @property
    def decided_by_column(self) -> str:
        """The signal of a step with a cascade, which is `model` or `classifier`."""
        return f"{self.name}_decided_by"

    def to_portable_dict(self) -> dict[str, Any]:
        return ({"uses": self.uses} if self.uses else {}) | self.step.to_portable_dict()

    def get_comparison_directory(self, comparisons: StoragePath) -> StoragePath:
        return comparisons / f"{self.key}-{compute_digest([self.fingerprint, self.step.settings.to_portable_dict()])}"

    def get_signals_file(self, signals: StoragePath, frame: str) -> StoragePath:
        return signals / f"{self.name}-{self.fingerprint}" / f"{self.dataset}-{frame}.parquet"


@dataclass(frozen=True)
class DatasetPipeline:
    """The steps that produce one dataset."""

    name: str
    source: str | None
    where: dict[str, Any]
    """`DatasetFilter.values`."""
    bound_steps: list[BoundStep]
    schema_name: str
    schema: DatasetSchema
    columns: Columns
    """The columns of a row that has passed every step."""
    extra_columns: list[str]
    splits: dict[str, float]
    portable: dict[str, Any]
    """Its section of `Pipeline.to_portable_dict`."""

    @property
    def signals(self) -> Columns:
        return {name: dtype for bound in self.bound_steps for name, dtype in bound.signals.items()}


@dataclass(frozen=True)
class Pipeline:
    recipe: Recipe
    reader: Reader
    datasets: list[DatasetPipeline]

    @property
    def bound_steps(self) -> list[BoundStep]:
        return [bound for dataset in self.datasets for bound in dataset.bound_steps]

    @property
    def models(self) -> dict[str, list[Model]]:
        return {role: self.recipe.models[role] for bound in self.bound_steps for role in bound.step.roles}

    @property
    def constant_columns(self) -> tuple[str, ...]:
        """The input's columns that no step replaces."""
        replaced = {name for bound in self.bound_steps for name in get_added_columns(bound.step)}
        return tuple(name for name in [*self.reader.columns, "user_key", "text_key"] if name not in replaced)

    def to_portable_dict(self) -> dict[str, Any]:
        """Return the resolved recipe that a version id covers: no paths, endpoints, user ids or worker counts."""
        return {
            "description": self.recipe.description,
            "license": self.recipe.license,
            "input": {"reader": self.recipe.input.reader} | self.reader.settings.to_portable_dict(),
            "models": {role: [model.to_portable_dict() for model in models] for role, models in self.models.items()},
            "datasets": {dataset.name: dataset.portable for dataset in self.datasets},
            "steps": {
                bound.name: bound.to_portable_dict()
                for dataset in self.datasets
                for bound in dataset.bound_steps
                if bound.name in dataset.portable["steps"]
            },
        } | ({"encoder": self.recipe.encoder} if any(bound.embedding for bound in self.bound_steps) else {})
