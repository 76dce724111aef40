"""The JSON documents of a store: a version's manifest and a run's record."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from curation.errors import UsageError
from curation.store.paths import StoragePath

FORMAT = 1
"""The version of the store's layout and documents."""
ABLATION_SUFFIX = " (ablation)"
"""Ends the `name` of the runs and versions that `ablate` creates. `latest` and `versions` skip them."""


class Record(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def load(cls, file: StoragePath) -> Self:
        try:
            return cls.model_validate_json(file.read())
        except ValueError:
            raise UsageError(f"{file} is damaged. Restore it from a copy, or move its directory away.") from None


class Marker(Record):
    """Marks a directory as a store."""

    format: int
    secret: str = ""


class StepCounts(Record):
    """What one step did to the rows of one dataset, from the ledger."""

    dataset: str
    name: str
    rows_in: int
    dropped: dict[str, int]
    failures: dict[str, int]
    pending: int = 0
    """The rows that were waiting for the step when the budget stopped the run."""

    @property
    def rejected_count(self) -> int:
        return sum(self.dropped.values()) + sum(self.failures.values()) + self.pending


class File(Record):
    path: str
    """Relative to the version's directory."""
    rows: int
    bytes: int
    sha256: str


class Dataset(Record):
    shape: str
    contract: list[str]
    """The columns that the version id covers."""
    digest: int
    rows: int
    files: list[File]


class Input(Record):
    name: str
    bytes: int
    rows: int
    digest: str
    """A hash of the rows read, independent of the file format."""


class Manifest(Record):
    """Describes a version. Writing it is the commit."""

    format: int = FORMAT
    version: str
    name: str
    recipe: dict[str, Any]
    """Includes every default and the text of each prompt. Excludes paths, endpoints and worker counts."""
    inputs: list[Input]
    code: dict[str, str]
    funnel: list[StepCounts]
    datasets: dict[str, Dataset]

    @property
    def is_ablation(self) -> bool:
        return self.name.endswith(ABLATION_SUFFIX)

    def list_paths(self) -> list[str]:
        return [file.path for dataset in self.datasets.values() for file in dataset.files]


class Rule(Record):
    """A drop rule. Only a rule that compares a signal with a threshold sets the optional fields."""

    reason: str
    signal: str | None = None
    drops: Literal["below", "above"] | None = None
    setting: str | None = None
    value: float | None = None


class StepRecord(StepCounts):
    rules: list[Rule]
    """Rule n is bit n of the ledger's `rules`."""
    signals: list[str]
    reused: bool
    """Whether the step had nothing to measure or compare."""
    seconds: float
    figures: dict[str, Any]


class StepBinding(Record):
    uses: str
    """The step's class, as `module:Class` or `file.py:Class`."""
    paths: dict[str, Any]
    """The settings that are local paths, which the portable recipe omits."""
    fingerprint: str


class Bindings(Record):
    """What `why --prompts` needs, besides the portable recipe, to replay a run's model steps."""

    steps: dict[str, StepBinding]
    """By `DATASET.STEP`."""
    models: dict[str, list[dict[str, Any]]]
    """By role, the settings that cache keys cover."""


class Run(Record):
    """Describes a run that finished, with or without a version, or that its budget stopped."""

    format: int = FORMAT
    id: str
    name: str
    started: str
    seconds: float
    paths: list[str]
    recipe: dict[str, Any]
    version: str | None
    problem: str | None
    """Why there is no version."""
    stopped: bool = False
    """Whether the budget stopped the run."""
    steps: list[StepRecord]
    """Dataset by dataset, in order. The first is always `read`."""
    kept: dict[str, int]
    usage: dict[str, dict[str, int | float]]
    """By `DATASET.STEP`: this run's calls `sent` and `cached`; the job's token counts and `cost_usd`, as in `Usage`;
    and the `earlier_sent` and `earlier_cost_usd` of the runs that this one resumed."""
    bindings: Bindings | None = None
    """None in a record of release 0.2 or earlier."""

    @property
    def is_ablation(self) -> bool:
        return self.name.endswith(ABLATION_SUFFIX)

    def list_steps(self, dataset: str) -> list[StepRecord]:
        return [step for step in self.steps if step.dataset == dataset]

    def get_expanding_step(self, dataset: str) -> str | None:
        """Return the name of the step that expanded rows of `dataset` into several rows, if any."""
        steps = self.list_steps(dataset)
        rows_out = zip(steps, [*(step.rows_in for step in steps[1:]), self.kept[dataset]], strict=True)
        return next((step.name for step, count in rows_out if count != step.rows_in - step.rejected_count), None)
