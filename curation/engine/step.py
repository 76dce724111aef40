"""The `Step` base class. A step measures signals and declares drop rules; the engine caches, retries and counts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import polars as pl

from curation.engine.cascade.settings import CascadeSettings
from curation.engine.executors.executor import Executor, Resources
from curation.engine.shuffle import PartitionedFrame
from curation.models.request import Ask
from curation.models.spec import Model
from curation.settings import Settings
from curation.store.paths import StoragePath
from curation.store.records import Rule

Row = dict[str, Any]
DEFAULT_ENCODER = "minishlab/potion-base-8M"


@dataclass(frozen=True)
class Context:
    """The information about its run that a step is given."""

    columns: Mapping[str, pl.DataType] = field(default_factory=dict)
    """The columns that rows have when they reach the step."""
    models: Mapping[str, list[Model]] = field(default_factory=dict)
    """The models of each role."""
    corpus: str | None = None
    indexes: StoragePath | None = None
    """A store directory for reusable artifacts. It must hold no data from input rows."""
    encoder: str = DEFAULT_ENCODER
    """The sentence encoder for `Step.embeds`."""
    categories: Mapping[str, list[str]] = field(default_factory=dict)
    """The `Step.categories` of the earlier steps."""
    create_ask: Callable[[str], Ask] | None = None
    """Set in `compare` for a step with `roles`. It takes the row ids and user keys that own the responses."""
    max_rows: int | None = None
    """Set in `compare` for a step with a `row_limit`: the number of rows to keep."""
    earlier_steps: Sequence[Step] = ()
    """The steps that rows have passed, in this dataset and its sources."""


@dataclass(frozen=True)
class RowLimit:
    """The most rows that a step keeps: `count`, or as many as `budget` US dollars pay for in the later steps."""

    count: int | None
    budget: float | None


@dataclass(frozen=True)
class CandidatePolicy:
    """Makes the engine call `ask` up to `count` times per row, until the result passes the dataset's later steps."""

    column: str
    """The signal that differs between candidates."""
    count: int
    prefer: str | None = None
    """Draw all candidates, and select by the highest value of this signal, or the lowest if `-` precedes it."""
    prefix: str = ""

    @property
    def preferred_signal(self) -> str:
        return (self.prefer or "").removeprefix("-")

    @property
    def index_column(self) -> str:
        """The candidate's index, from 0. `ask` receives it if `count` is above 1."""
        return f"{self.prefix}candidate"

    @property
    def estimate_column(self) -> str:
        """`ask` returns it: whether `plan` substituted a typical response."""
        return f"{self.prefix}candidate_is_estimate"

    @property
    def ledger_column(self) -> str:
        return f"{self.prefix}candidates"


@dataclass(frozen=True)
class ThresholdRule:
    """A drop rule that compares one signal with one setting, so that the audit page can adjust the threshold."""

    signal: str
    drops: Literal["below", "above"]
    setting: str
    value: float | None

    @property
    def expr(self) -> pl.Expr:
        if self.value is None:
            return pl.lit(False)
        return pl.col(self.signal) < self.value if self.drops == "below" else pl.col(self.signal) > self.value


Rules = Mapping[str, pl.Expr | ThresholdRule | list[pl.Expr | ThresholdRule]]


def list_rules(rules: Rules) -> list[tuple[str, pl.Expr | ThresholdRule]]:
    """Return each rule with its reason, in order."""
    return [(reason, rule) for reason, item in rules.items() for rule in (item if isinstance(item, list) else [item])]


def to_expression(rule: pl.Expr | ThresholdRule) -> pl.Expr:
    return rule.expr if isinstance(rule, ThresholdRule) else rule


def to_rule_records(rules: Rules) -> list[Rule]:
    pairs = list_rules(rules)
    return [Rule(reason=reason, **(asdict(rule) if isinstance(rule, ThresholdRule) else {})) for reason, rule in pairs]


class Step[S: Settings]:
    """Subclass it as `Step[YourSettings]`. Rows go through `measure` or `ask`, `compare`, `derive`, `drop_rules`.

    A step whose columns depend on its settings or context sets them in `__init__`, which must stay cheap.
    """

    version = 1
    """Increment it when the step would measure the same row differently."""
    reads = pl.Schema()
    """The only columns that `measure` or `ask` receives. A row is measured again when one of them changes."""
    writes = pl.Schema()
    """The signals that `measure` or `ask` returns. They are stored, so they must not copy the query."""
    compares = pl.Schema()
    """The signals that `compare` returns."""
    embeds: str | None = None
    """A text column whose embedding `compare` receives as `vector`. Read it with `curation.similarity.vectors`."""
    derives = pl.Schema()
    """The columns that `derive` adds or replaces."""
    bulky: tuple[str, ...] = ()
    """The added columns that later steps need but the ledger must omit, such as a report."""
    categories: Mapping[str, list[str]] = {}
    """The possible values of each categorical signal, so that a condition on another value is an error."""
    publishes_signals = True
    """If false, a dataset has only those of the step's signals that its `columns` names."""
    checks: tuple[str, ...] = ()
    """The columns that the step checks for personal data. The audit sample holds no text of a row that skipped it."""
    yields: str | None = None
    """A signal that is a list of structs. Each element becomes a row, with its fields as columns, before `derive`.
    An empty list leaves one row of nulls, which a drop rule can match."""
    roles: tuple[str, ...] = ()
    """The model roles that the step uses. If there are any, the engine calls `ask` instead of `measure`."""
    row_limit: RowLimit | None = None
    candidates: CandidatePolicy | None = None
    cascade: CascadeSettings | None = None
    """If set, a classifier on `embeds` and `reads` decides the rows that it is certified for, instead of `ask`."""
    resources = Resources()

    def __init__(self, settings: S, context: Context | None = None) -> None:
        self.settings = settings
        self.context = context or Context()

    @property
    def asks_per_row(self) -> bool:
        """Whether this is a model step. One with `roles` but no `writes` calls its models only from `compare`."""
        return bool(self.roles and self.writes)

    @classmethod
    def list_key_variables(cls, settings: S) -> list[str]:
        """Return the environment variables that workers read keys from. One set in the driver is required on nodes."""
        return []

    def check(self) -> None:
        """Raise `UsageError` if the step cannot run. Called in the driver, before any work."""

    def build_indexes(self, executor: Executor, scratch: StoragePath) -> None:
        """Write files in `context.indexes` with tasks on `executor`. Called in the driver, before any row is read."""

    def list_indexes(self) -> list[StoragePath]:
        """Return the indexes and versions that the step reads, as paths or their prefixes, so that `gc` keeps them."""
        return []

    async def prepare(self, ask: Ask) -> None:
        """Do one-time work, such as testing a model. Called in one worker per run, before any row is read."""

    def setup(self) -> None:
        """Load what `measure` or `ask` needs. Called once in each worker process or thread, on its own copy."""

    def get_fingerprint_data(self) -> Any:
        """Return JSON for what affects the signals besides settings and models, such as a corpus's digest."""
        return None

    def to_portable_dict(self) -> dict[str, Any]:
        """Return the settings for the manifest, the run record and the version id. They must hold no personal data."""
        return self.settings.to_portable_dict()

    def measure(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return `writes`, with one row per input row. If it raises on a row, only that row fails."""
        raise NotImplementedError

    async def ask(self, row: Row, ask: Ask) -> Row:
        """Return one row's `writes`, using models. May raise `RowError` or `RowDropped`."""
        raise NotImplementedError

    def compare(self, rows: PartitionedFrame) -> PartitionedFrame:
        """Return `order` and `compares`, the signals that depend on other rows. An omitted row gets nulls.

        `rows` has every row that reached the step: `order`, `row_id`, `parent_id`, `reads` and `writes`.
        """
        raise NotImplementedError

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return `derives`, from any column or setting. The result is never cached, so it must be cheap."""
        raise NotImplementedError

    def drop_rules(self) -> Rules:
        """Map each reason to one or more conditions. The first true one is the drop reason; null counts as false."""
        return {}

    def summarize(self, ledger: pl.LazyFrame) -> dict[str, Any]:
        """Return statistics for the run record, from the ledger rows that reached the step. `notes` lists messages."""
        return {}

    def below(self, signal: str, setting: str) -> ThresholdRule:
        return ThresholdRule(signal, "below", setting, getattr(self.settings, setting))

    def above(self, signal: str, setting: str) -> ThresholdRule:
        return ThresholdRule(signal, "above", setting, getattr(self.settings, setting))


@dataclass(frozen=True)
class DatasetSchema:
    """Converts the rows that pass every step to a dataset. The engine prepends `id` and appends the signals."""

    reads: pl.Schema
    contract: pl.Schema
    """The columns that users rely on, and that the version id covers."""
    build: Callable[[pl.DataFrame], pl.DataFrame]
    """Maps a frame with all columns, which may be empty, to the contract columns and then any provenance columns."""
    sample_columns: Mapping[str, int] = field(default_factory=dict)
    """The columns that the audit sample stores, each with the character count at which its strings are truncated."""
    sample_size: int = 24
    """The number of rows that the audit samples for each drop reason."""
