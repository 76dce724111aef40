"""The `sample` step: keeps the first rows of an order that does not depend on how many are kept."""

from functools import partial
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, field_validator, model_validator

from curation.engine.hash_sample import draw_hash_sample
from curation.engine.hashing import hash_columns
from curation.engine.recipe.step_validation import require_columns
from curation.engine.shuffle import PartitionedFrame
from curation.engine.step import Context, RowLimit, Rules, Step
from curation.errors import UsageError
from curation.settings import Settings
from curation.steps.queries.diverse_priority import add_diverse_priority
from curation.steps.queries.earlier_sample import find_extended_version, read_earlier_ranks
from curation.store.layout import Store
from curation.store.paths import StoragePath

_SAMPLE_ROWS = 16_384
_MAX_WEIGHTS = {"diverse": 1.5, "random": 4.0, "top": 1.0}
"""The weight of the row with the best `prefer` value. The worst has weight 1."""
_SHARE_TOLERANCE = 1e-6


class SampleSettings(Settings):
    count: int | None = Field(default=None, ge=1)
    """The number of rows to keep. Raising it keeps the earlier rows."""
    budget: float | None = Field(default=None, gt=0)
    """In place of `count`: US dollars for the later steps, converted to rows by `plan`'s estimate."""
    strategy: Literal["diverse", "top", "random"] = "diverse"
    """`diverse` covers rare subjects, `top` takes the best values of `prefer`, and `random` is uniform."""
    prefer: str | None = Field(default=None, pattern=r"^-?[^-]")
    """A numeric, Boolean or time column whose high values are preferred; with a leading `-`, its low values."""
    balance_by: str | None = None
    """A column each of whose values gets the same number of rows, as far as it has enough."""
    shares: dict[str, float] | None = Field(default=None, min_length=1)
    """The fraction of rows for each value of `balance_by`. All other values together get the remainder."""
    extend: str | None = Field(default=None, min_length=1)
    """A version, tag or `latest` in the same store, whose sample is kept before any other row is chosen."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Selects another `random` sample, and breaks ties under the other strategies."""

    @field_validator("shares", mode="before")
    @classmethod
    def _format_keys(cls, shares: Any) -> Any:
        """Write each key as Polars casts it to a string."""
        if not isinstance(shares, dict):
            return shares
        return {str(key).lower() if isinstance(key, bool) else str(key): share for key, share in shares.items()}

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if (self.count is None) == (self.budget is None):
            raise ValueError("give either `count` (rows) or `budget` (US dollars)")
        if self.strategy == "top" and not self.prefer:
            raise ValueError("the strategy `top` needs `prefer`, the column to rank by")
        if self.shares and not self.balance_by:
            raise ValueError("`shares` needs `balance_by`, the column whose values it lists")
        if self.shares and (min(self.shares.values()) < 0 or sum(self.shares.values()) > 1 + _SHARE_TOLERANCE):
            raise ValueError("`shares` are fractions from 0 to 1, with a sum of at most 1")
        return self

    @property
    def preferred_column(self) -> str | None:
        return self.prefer and self.prefer.removeprefix("-")


class Sample(Step[SampleSettings]):
    """Gives each row a priority, then takes rows from the groups of `balance_by` in turn, highest priority first."""

    compares = pl.Schema({"sample_rank": pl.UInt32, "sample_group": pl.String})

    def __init__(self, settings: SampleSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        columns, names = self.context.columns, (settings.preferred_column, settings.balance_by)
        self.reads = pl.Schema({name: columns[name] for name in names if name and name in columns})
        self.embeds = "query" if settings.strategy == "diverse" else None
        self.row_limit = RowLimit(settings.count, settings.budget)

    def check(self) -> None:
        settings, columns = self.settings, dict(self.context.columns)
        if "sample_rank" in columns:
            raise UsageError("An earlier dataset already has the step sample. Keep it in only one of the two.")
        if name := settings.preferred_column:
            require_columns({name: None}, columns, "sample.prefer")
            if not ((dtype := columns[name]).is_numeric() or dtype.is_temporal() or dtype == pl.Boolean):
                raise UsageError(f"sample.prefer: '{name}' is {dtype}. Name a numeric, Boolean or time column.")
        if name := settings.balance_by:
            require_columns({name: None}, columns, "sample.balance_by")
            if settings.shares and columns[name].is_nested():
                raise UsageError(f"sample.shares cannot list values of '{name}', which is {columns[name]}.")
        if settings.extend:  # Resolved once, since a concurrent run can change `latest`.
            assert self.context.indexes is not None
            self._store = Store(str(self.context.indexes.parent))
            self._extended_version = find_extended_version(self._store, settings.extend)

    def list_indexes(self) -> list[StoragePath]:
        manifest = self._extended_version if self.settings.extend else None
        return [self._store.versions / manifest.version] if manifest else []

    def compare(self, rows: PartitionedFrame) -> PartitionedFrame:
        settings, count = self.settings, self.context.max_rows or self.settings.count
        assert rows.row_count and count
        sample, percentiles = None, np.empty(0)
        if settings.strategy == "diverse" or (settings.prefer and settings.strategy == "random"):
            sample = draw_hash_sample(rows, _SAMPLE_ROWS)
            [percentiles] = sample.collect(partial(_sort_preferences, settings=settings))
        earlier = pl.DataFrame(schema={"row_id": pl.String, "earlier_rank": pl.UInt32})
        if settings.extend and self._extended_version:
            earlier = read_earlier_ranks(self._store, self._extended_version)
        scored = rows.map(partial(_add_features, settings=settings, percentiles=percentiles, earlier=earlier))
        if sample and settings.strategy == "diverse":
            scored = add_diverse_priority(scored, sample, rows.row_count)
        take_rows = partial(_take_first_rows, count=min(count, rows.row_count))
        return scored.map(take_rows).gather().map(take_rows)

    def drop_rules(self) -> Rules:
        return {"not_sampled": pl.col("sample_rank").is_null()}

    def summarize(self, ledger: pl.LazyFrame) -> dict[str, Any]:
        counts = dict(ledger.drop_nulls("sample_rank").group_by("sample_group").len().collect().rows())
        total = sum(counts.values())
        notes = [
            f"sample.shares gives '{value}' {share * total:,.0f} rows, but it has {counts.get(value, 0):,}."
            for value, share in (self.settings.shares or {}).items()
            if counts.get(value, 0) < share * total * 0.95 - 1
        ]
        return {"sampled": total, "notes": notes}


def _get_preference(settings: SampleSettings) -> pl.Expr:
    """Return `prefer` as a float that is higher for a better row, and -inf for null or NaN."""
    if not (settings.prefer and (name := settings.preferred_column)):
        return pl.repeat(0.0, pl.len())
    value = pl.col(name).cast(pl.Float64) * (-1 if settings.prefer.startswith("-") else 1)
    return value.fill_nan(None).fill_null(-np.inf)


def _sort_preferences(rows: pl.DataFrame, settings: SampleSettings) -> np.ndarray:
    return rows.select(_get_preference(settings).sort()).to_series().to_numpy()


def _add_features(
    rows: pl.DataFrame, settings: SampleSettings, percentiles: np.ndarray, earlier: pl.DataFrame
) -> pl.DataFrame:
    """Return each eligible row's group, `weight` and, except for `diverse`, `priority`. `percentiles` is sorted."""
    values = rows.select(_get_preference(settings)).to_series().to_numpy()
    percentile = sum(percentiles.searchsorted(values, side) for side in ("left", "right")) / (2 * len(percentiles) or 1)
    weights = pl.Series(np.power(_MAX_WEIGHTS[settings.strategy], percentile), dtype=pl.Float32)
    key = hash_columns("row_id", pl.lit(f"sample {settings.seed}"))
    # Weighted sampling without replacement (Efraimidis and Spirakis).
    priority = pl.Series(values) if settings.strategy == "top" else ((key // 2**11 + 1) / 2**53).log() / weights
    columns: dict[str, pl.Expr | pl.Series] = {"key": key, "weight": weights, **_get_group_columns(settings)}
    columns |= {"vector": pl.col("vector")} if settings.strategy == "diverse" else {"priority": priority}
    rows = rows.with_columns(**columns).select("order", "row_id", *columns)
    rows = rows.join(earlier, on="row_id", how="left").drop("row_id")
    return rows.filter((pl.col("share") > 0) | pl.col("earlier_rank").is_not_null())


def _get_group_columns(settings: SampleSettings) -> dict[str, pl.Expr]:
    """`sample_group` goes to the ledger, so it holds only the values that the recipe lists."""
    if not (settings.balance_by and settings.shares):
        group = hash_columns(settings.balance_by) if settings.balance_by else pl.lit(0, pl.UInt64)
        return {"group": group, "share": pl.lit(1.0), "sample_group": pl.lit(None, pl.String)}
    value, remainder = pl.col(settings.balance_by).cast(pl.String), 1 - sum(settings.shares.values())
    listed_value = pl.when(value.is_in(list(settings.shares))).then(value)
    default = remainder if remainder > _SHARE_TOLERANCE else 0.0
    share = value.replace_strict(settings.shares, default=default, return_dtype=pl.Float64)
    return {"group": hash_columns(listed_value), "share": share, "sample_group": listed_value}


def _take_first_rows(rows: pl.DataFrame, count: int) -> pl.DataFrame:
    """Return the first `count` rows: the earlier sample, then the groups' rows by the Sainte-Laguë method.

    A row among the first `count` of all rows is among the first `count` of its partition, so this can run twice.
    """
    rows = rows.select("order", "key", "group", "share", "sample_group", "earlier_rank", "priority")
    rows = rows.sort("earlier_rank", -pl.col("priority"), "key", nulls_last=True)
    turn = (pl.int_range(pl.len()).over("group") + 0.5) / pl.col("share")
    rows = rows.sort("earlier_rank", turn, nulls_last=True, maintain_order=True).head(count)
    return rows.with_columns(sample_rank=pl.int_range(1, pl.len() + 1, dtype=pl.UInt32))
