"""The operators that draw a row's candidates in rounds, and select one.

No row leaves the shard during the rounds: candidate N is held in a struct column, whose `status` is null while it
passes. The selected index then becomes an input of the drawing step, so the dataset's steps run once per row, on
signals that the rounds have cached.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from curation.engine.candidate_binding import Trial
from curation.engine.ledger import conform_to_schema
from curation.engine.operators import ShardState, apply_drop_rules, measure_signals
from curation.engine.pipeline import BoundStep

_NOT_DRAWN = "not_drawn"
_ROW_INDEX = "_row_index"
_STATUS = pl.col("status")


def iter_trial_operators(bound: BoundStep) -> Iterator[tuple[BoundStep, Callable[[ShardState], bool]]]:
    """Yield each operator of `bound.trial`, with the step that it runs."""
    if trial := bound.trial:
        for index in range(trial.policy.count):
            yield bound, partial(_draw_candidate, bound=bound, trial=trial, index=index)
            for later in trial.filters:
                yield later, partial(_apply_step, bound=later, trial=trial, index=index)


def _get_column_name(index: int) -> str:
    return f"_candidate_{index}"


def _needs_another_candidate(trial: Trial) -> pl.Expr:
    """Evaluated on the latest candidate. `plan` cannot know whether an uncached one passes, so it draws them all."""
    is_dropped = _STATUS.eq_missing("dropped") & pl.col("step").is_in(trial.redrawing_steps)
    if trial.policy.prefer:
        return is_dropped | _STATUS.is_null() | _STATUS.eq_missing("failed")
    return is_dropped | (_STATUS.is_null() & pl.col(trial.policy.estimate_column).fill_null(False))


def _draw_candidate(state: ShardState, bound: BoundStep, trial: Trial, index: int) -> bool:
    rows, policy, name = state.active_rows, trial.policy, _get_column_name(index)
    candidates = conform_to_schema(rows.with_columns(pl.lit(index).alias(policy.index_column)), trial.columns)
    if index:
        previous = rows[previous_name := _get_column_name(index - 1)].struct.unnest()
        status = pl.when(~_needs_another_candidate(trial)).then(pl.lit(_NOT_DRAWN))
        candidates = candidates.with_columns(previous.select(status=status))
        rows = rows.with_columns(previous.select(*trial.signals).to_struct(previous_name))
    state.active_rows = rows.with_columns(candidates.to_struct(name))
    has_measured = _apply_step(state, bound, trial, index)
    alias = pl.field(policy.column).alias(trial.filtered_column)
    state.active_rows = state.active_rows.with_columns(pl.col(name).struct.with_fields(alias))
    return has_measured


def _apply_step(state: ShardState, bound: BoundStep, trial: Trial, index: int) -> bool:
    """Run `bound` on the candidates of round `index` that have passed so far. Return whether it measured any."""
    name = _get_column_name(index)
    rows = state.active_rows.with_columns(state.active_rows[name].struct.unnest()).with_row_index(_ROW_INDEX)
    passing = replace(state, active_rows=rows.filter(_STATUS.is_null()), rejected_frames=[])
    if passing.active_rows.is_empty():
        return False
    has_measured = bool(bound.step.writes) and measure_signals(passing, bound)
    if passing.active_rows.height:
        apply_drop_rules(passing, bound)
    frames = [passing.active_rows, *passing.rejected_frames, rows.filter(_STATUS.is_not_null())]
    schema = {_ROW_INDEX: pl.UInt32(), **trial.columns}
    candidates = pl.concat(conform_to_schema(frame, schema) for frame in frames).sort(_ROW_INDEX).drop(_ROW_INDEX)
    state.active_rows = state.active_rows.with_columns(candidates.to_struct(name))
    return has_measured


def measure_selected_candidate(state: ShardState, bound: BoundStep) -> bool:
    """Replace the candidates' columns with the selected index and the ledger's list, then add the step's `writes`."""
    assert bound.trial and state.context
    rows, weight = state.active_rows, state.weight
    names = list(map(_get_column_name, range(bound.trial.policy.count)))
    state.active_rows = rows.drop(names).hstack(_select_candidates(rows.select(names), bound.trial))
    state.weight = weight if state.context.stores_signals else 0  # `plan` has counted these requests in the rounds.
    has_measured = measure_signals(state, bound)
    state.weight = weight
    return has_measured


def _select_candidates(rounds: pl.DataFrame, trial: Trial) -> pl.DataFrame:
    """Return each row's selected index and its list of candidates.

    A pending candidate is selected, since its row is unfinished. Then come those that passed, failed, or were dropped
    by the latest step. The preferred signal breaks ties, and then the earlier draw does.
    """
    policy, index = trial.policy, pl.col(trial.policy.index_column)
    frames = (
        column.struct.unnest().select(*trial.signals, pl.lit(number, pl.UInt32).alias(policy.index_column))
        for number, column in enumerate(rounds)
    )
    candidates = pl.concat(frame.with_row_index(_ROW_INDEX) for frame in frames).filter(_STATUS.ne_missing(_NOT_DRAWN))
    keys = [
        _STATUS.replace_strict({"pending": 0, "passed": 1, "failed": 2, "dropped": 3}),
        pl.col("step").replace_strict({item.name: -rank for rank, item in enumerate(trial.filters, 1)}, default=0),
    ]
    if policy.prefer:
        sign = 1 if policy.prefer.startswith("-") else -1
        keys.append((sign * pl.col(policy.preferred_signal).cast(pl.Float64)).fill_nan(None))
    return (
        candidates.with_columns(_STATUS.fill_null("passed"))
        .group_by(_ROW_INDEX, maintain_order=True)
        .agg(
            index.sort_by(*keys, index, nulls_last=True).first(),
            pl.struct(*trial.signals).alias(policy.ledger_column),
        )
        .drop(_ROW_INDEX)
    )
