"""The schema of a recipe."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator
from pydantic.json_schema import SkipJsonSchema

from curation.engine.step import DEFAULT_ENCODER
from curation.models.spec import Model
from curation.settings import Location, Settings

Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
Share = Annotated[float, Field(ge=0, le=1)]
SQL_KEY = "$sql"
"""The key of a SQL condition in a dataset's `where`, so that it merges with inherited column values."""
_ColumnValues = dict[str, str | bool | int]


def wrap_sql(where: Any) -> Any:
    return {SQL_KEY: where} if isinstance(where, str) else where


class InputSection(Settings):
    """Any other key is a setting of the reader."""

    model_config = ConfigDict(extra="allow")

    reader: str = "logs"
    """`logs`, `reports`, `pairs` or `papers`."""
    paths: list[Location] = Field(default_factory=list)
    """Files, directories, patterns, or `s3://` and `hf://` addresses. `--input` replaces them."""


class StepSection(Settings):
    """Any other key is a setting of the step."""

    model_config = ConfigDict(extra="allow")

    enabled: bool = True
    """False skips the step."""
    uses: str | SkipJsonSchema[type] | None = None
    """`filter`, `annotate`, or a custom step's class, as `file.py:Class`, `package.module:Class` or itself."""
    after: str | None = None
    """Inserts the step after this one, in each dataset that has it."""


class DatasetSection(Settings):
    steps: list[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*\*?$")]]
    """In order. One written `name*` is optional: it runs once it has a section in `steps`, if only `enabled: true`."""
    source: Name | None = Field(default=None, alias="from")
    """An earlier dataset, whose rows each yield a row here. Only the first dataset has none."""
    where: Annotated[_ColumnValues, BeforeValidator(wrap_sql, _ColumnValues | str)] = Field(default_factory=dict)
    """Takes only the rows of `from`, or of the input, that match this SQL condition or have these column values."""
    columns: list[str] = Field(default_factory=list)
    """Input columns and signals to add to the version, its exports and its published copy."""
    splits: dict[Literal["validation", "test"], Annotated[float, Field(gt=0, lt=1)]] = Field(default_factory=dict)
    """The fraction of queries or papers in each held-out split. The rest is `train`."""
    shape: str | None = None
    """`queries`, `sft`, `dpo`, `papers` or `qa`, where the dataset has another name."""

    @field_validator("splits")
    @classmethod
    def _check_split_total(cls, splits: dict[str, float]) -> dict[str, float]:
        if sum(splits.values()) >= 1:
            raise ValueError("the fractions must sum to less than 1")
        return splits


class Limits(Settings):
    max_dropped: dict[str, Share] = Field(default_factory=dict)
    """By step, the maximum fraction of its rows that it may drop. Above it, the run makes no version."""
    max_failed: Share = 0.1
    """The maximum fraction of rows that may fail in one step. It applies once more than ten have failed."""


class Recipe(Settings):
    extends: str | None = None
    """A built-in recipe or a file. Mappings merge with it key by key; other values replace its own."""
    name: str
    """The file's name, unless you give one."""
    description: str = ""
    """For the dataset card."""
    license: str | None = None
    """The datasets' licence, as a Hub identifier such as `odc-by`."""
    input: InputSection = Field(default_factory=InputSection)
    corpus: Location | None = None
    """The literature that reports cite."""
    models: dict[Name, list[Model]] = Field(default_factory=dict)
    """One model or a list for each role. Settings without a `model` go to each model that the role has so far."""
    encoder: str = DEFAULT_ENCODER
    """The sentence encoder that embeds rows: a Hub name or a directory. A transformer needs the `local` extra."""
    budget: float | None = Field(default=None, ge=0)
    """US dollars, for the run and its resumptions together."""
    workers: int | None = Field(default=None, ge=1)
    """The maximum number of Ray workers."""
    limits: Limits = Field(default_factory=Limits)
    datasets: dict[Name, DatasetSection] = Field(min_length=1)
    steps: dict[Name, StepSection] = Field(default_factory=dict)
