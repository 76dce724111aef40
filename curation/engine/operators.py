"""The operators that a worker applies to one shard. Each changes a `ShardState` in place."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from curation.engine.hashing import compute_digest, format_hex_ids, hash_columns, parse_hex_ids
from curation.engine.ledger import FORGOTTEN, ORIGIN, ORIGIN_NUMBER, PENDING, READ, conform_to_schema, is_forgotten
from curation.engine.pipeline import BoundStep, DatasetPipeline
from curation.engine.shard import FrameNames, get_frame_ranges
from curation.engine.signal_cache import load_or_measure
from curation.engine.step_errors import wrap_step_errors
from curation.engine.step_invocation import OUTCOME, defer_rows, derive_rows, measure_rows
from curation.store.paths import StoragePath

if TYPE_CHECKING:
    from curation.models.client import GatewayClient


@dataclass(frozen=True)
class StageContext:
    signals_directory: StoragePath
    gateway: GatewayClient | None
    max_failures: float
    """If more rows than this fail in one step, `limits.max_failed` rules out a version."""
    stores_signals: bool
    is_stopped: bool = False
    """Whether the budget has stopped the run. A row without a stored signal is then pending."""


@dataclass
class ShardState:
    names: FrameNames
    active_rows: pl.DataFrame
    comparison_results: pl.DataFrame | None = None
    """This shard's part of a comparison of all rows. The low 32 bits of `order` index `active_rows`."""
    weight: float = 1
    context: StageContext | None = None
    rejected_frames: list[pl.DataFrame] = field(default_factory=list)

    def reject_rows(self, step: str, outcome: pl.DataFrame) -> None:
        """Move the rows that have a `status` in `outcome` to `rejected_frames`."""
        if outcome["status"].count():
            mask = outcome["status"].is_not_null()
            self.move_rows(step, mask, outcome.filter(mask))

    def move_rows(self, step: str, mask: pl.Series, outcome: pl.DataFrame) -> None:
        """Move the rows in `mask` to `rejected_frames`. `outcome` has a row for each."""
        rows = self.active_rows
        self.rejected_frames.append(rows[mask.arg_true()].with_columns(outcome, step=pl.lit(step)))
        self.active_rows = rows.filter(~mask)

    def add_result(self, step: str, result: pl.DataFrame) -> None:
        """Add `result`'s columns, and reject the rows that have an `OUTCOME`."""
        self.active_rows = self.active_rows.with_columns(result.drop(list(OUTCOME)))
        self.reject_rows(step, result.select(list(OUTCOME)))

    def count_statuses(self, start: int) -> Counter[str]:
        """Count the failed and pending rows in `rejected_frames[start:]`."""
        statuses = [frame["status"] for frame in self.rejected_frames[start:]]
        return Counter(
            {name: int(sum((column == name).sum() for column in statuses)) for name in ("failed", "pending")}
        )

    def align_comparison_results(self) -> pl.DataFrame:
        """Return `comparison_results` with one row for each active row."""
        assert self.comparison_results is not None
        results = self.comparison_results
        indices = np.full(self.active_rows.height, results.height, np.uint32)
        indices[results["order"].to_numpy() % 2**32] = np.arange(results.height)
        signals = results.drop("order")
        present = signals[[column.name for column in signals if column.count()] or signals.columns]
        return conform_to_schema(pl.concat([present, present.clear(1)], rechunk=True)[indices], signals.schema)


def _derive_ids(rows: pl.DataFrame, salt: pl.Expr) -> pl.Series:
    return format_hex_ids(rows.select(hash_columns("row_id", salt)).to_series())


def renumber_repeats(state: ShardState) -> None:
    """Give each repeat of an identical row a distinct `row_id`."""
    rows = state.active_rows.select("row_id").with_columns(state.align_comparison_results())
    new_ids = pl.when(rows["repeat"].is_not_null()).then(_derive_ids(rows, pl.col("repeat")))
    rows = state.active_rows.with_columns(row_id=new_ids.otherwise("row_id"))
    state.active_rows = rows.with_columns(parse_hex_ids(pl.col("row_id")).alias(ORIGIN_NUMBER))


def exclude_forgotten_rows(state: ShardState, forgotten: list[str]) -> None:
    """Reject the `forgotten` rows, keeping only their ids, and the rows that the reader gave a `status`."""
    text_keys = [int(entry.removeprefix("text:")) for entry in forgotten if entry.startswith("text:")]
    has_erased_text = pl.col("text_key").is_in(pl.Series(text_keys, dtype=pl.UInt64).implode()).fill_null(False)
    has_erased_id = is_forgotten(forgotten, pl.col("row_id"), pl.col("user_key"))
    is_erased = state.active_rows.select(has_erased_id | has_erased_text).to_series()
    state.rejected_frames.append(state.active_rows.select("row_id", "position", **FORGOTTEN).filter(is_erased))
    rows = state.active_rows.filter(~is_erased)
    state.active_rows = rows.drop(list(OUTCOME), strict=False)
    if "status" in rows.columns:
        state.reject_rows(READ, rows.select(list(OUTCOME)))


def _match_where(dataset: DatasetPipeline) -> pl.Expr:
    return pl.all_horizontal(True, *(pl.col(name).eq_missing(value) for name, value in dataset.where.items()))


def filter_input(state: ShardState, dataset: DatasetPipeline) -> None:
    """Drop the input rows that do not match the first dataset's `where`."""
    status = pl.when(~_match_where(dataset)).then(pl.lit("dropped"))
    state.reject_rows(READ, state.active_rows.select(status=status, reason=pl.lit("filtered")))


def branch_dataset(state: ShardState, dataset: DatasetPipeline) -> None:
    """Replace the source dataset's kept rows with their child rows in `dataset`."""
    rows = state.active_rows.filter(_match_where(dataset))
    state.active_rows = branch_rows(rows, dataset.name)


def branch_rows(rows: pl.DataFrame, dataset: str) -> pl.DataFrame:
    return rows.with_columns(row_id=_derive_ids(rows, pl.lit(dataset)), parent_id=ORIGIN)


def bind_models(bound: BoundStep, gateway: GatewayClient | None) -> BoundStep:
    """Add the models' cache ids to the fingerprint, since only the store can distinguish two models of one name."""
    if not (gateway and bound.step.roles):
        return bound
    models = [model for role in bound.step.roles for model in bound.step.context.models[role]]
    return replace(bound, fingerprint=compute_digest([bound.fingerprint, gateway.get_fingerprint_data(models)]))


def measure_signals(state: ShardState, bound: BoundStep) -> bool:
    """Add the step's `writes`, and return whether any row had to be measured."""
    context, rows = state.context, state.active_rows
    assert context is not None
    bound, gateway = bind_models(bound, context.gateway), context.gateway
    ranges = get_frame_ranges(state.names, rows)
    files = {bound.get_signals_file(context.signals_directory, state.names[start]): ranges[start] for start in ranges}
    measure = partial(measure_rows, bound, gateway and gateway.with_weight(state.weight))
    if context.is_stopped:
        measure = partial(defer_rows, bound)
    result, has_measured = load_or_measure(bound, rows, files, measure, context.stores_signals, context.max_failures)
    state.add_result(bound.name, result)
    return has_measured


def defer_comparison(state: ShardState, bound: BoundStep) -> None:
    """Mark every row as pending: in a stopped run, a comparison would miss the rows that are pending before it."""
    state.reject_rows(bound.name, pl.DataFrame([PENDING])[[0] * state.active_rows.height])


def attach_comparison(state: ShardState, bound: BoundStep) -> None:
    """Add the step's `compares`. A null does not replace the value of an existing column."""
    rows, results = state.active_rows, state.align_comparison_results().cast(pl.Schema(bound.step.compares))
    merged = [column.fill_null(rows[column.name]) if column.name in rows else column for column in results]
    state.active_rows = rows.with_columns(merged)


def apply_drop_rules(state: ShardState, bound: BoundStep) -> None:
    """Expand the step's `yields`, add its `derives`, and drop the rows that match a rule."""
    assert state.context is not None
    if column := bound.step.yields:
        rows = state.active_rows.explode(column, empty_as_null=True, keep_nulls=True)
        rows = rows.with_columns(row_id=_derive_ids(rows, pl.int_range(pl.len()).over("row_id")))
        state.active_rows = rows.drop(column).with_columns(rows[column].struct.unnest())
    if bound.step.derives:
        state.add_result(bound.name, derive_rows(bound, state.active_rows, state.context.max_failures))
    if bound.rules:
        reasons, rules = zip(*bound.rules, strict=True)
        bits = (rule.fill_null(False).cast(pl.UInt32) * (1 << bit) for bit, rule in enumerate(rules))
        with wrap_step_errors(bound.name, "apply its drop rules", has_rows=True):
            bitmask = state.active_rows.with_columns(rules=pl.sum_horizontal(bits).cast(pl.UInt32))["rules"]
        if (is_dropped := bitmask > 0).any():
            reason = pl.lit(pl.Series(reasons)).gather(pl.col("rules").bitwise_trailing_zeros())
            outcome = bitmask.filter(is_dropped).to_frame().with_columns(reason=reason, status=pl.lit("dropped"))
            state.move_rows(bound.name, is_dropped, outcome)
