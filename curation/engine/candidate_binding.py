"""Finds the later steps that accept or reject each candidate of a step with a `CandidatePolicy`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import polars as pl

from curation.engine.hashing import compute_digest
from curation.engine.recipe.step_validation import Columns, get_added_columns
from curation.engine.step import CandidatePolicy, Context
from curation.errors import UsageError

if TYPE_CHECKING:
    from curation.engine.pipeline import BoundStep

_OUTCOME = dict.fromkeys(("status", "step", "reason"), pl.String())


@dataclass(frozen=True)
class Trial:
    """The steps that run on each candidate, before the selected one goes through the dataset's steps."""

    policy: CandidatePolicy
    """Its `prefer` is None if this dataset lacks that signal."""
    filters: list[BoundStep]
    filtered_column: str
    """The column that `filters` read. It takes the value of `policy.column`, if that is another column."""
    redrawing_steps: list[str]
    """The steps whose verdict depends on the candidate. A drop by any other step ends the row's draws."""
    signals: Columns
    """The fields that the ledger has for each candidate."""
    columns: Columns
    """The columns that a candidate has after the last filter, besides the row's own."""


def bind_trials(bound_steps: list[BoundStep], rebind: Callable[[str, Context], BoundStep | None]) -> list[BoundStep]:
    """Return a dataset's `bound_steps`, with a `trial` on each that draws several candidates.

    All such steps share the first one's filters, so that a rival's report is checked like the teacher's.
    """
    policies = {index: policy for index, bound in enumerate(bound_steps) if (policy := bound.step.candidates)}
    if all(policy.count == 1 for policy in policies.values()):
        return bound_steps
    first, result = min(policies), list(bound_steps)
    filters = _bind_filters(bound_steps[first], bound_steps[first + 1 :], rebind)
    for index, policy in policies.items():
        if policy.count > 1:
            result[index] = _bind_trial(bound_steps[index], policy, filters, policies[first].column)
    return result


def _list_inputs(bound: BoundStep) -> set[str]:
    return {*bound.step.reads, *(name for _, rule in bound.rules for name in rule.meta.root_names())}


def _bind_filters(
    first: BoundStep, later_steps: Sequence[BoundStep], rebind: Callable[[str, Context], BoundStep | None]
) -> list[BoundStep]:
    """Return the `later_steps` that can run on a single candidate, without the rules that compare rows.

    A step that reads a rival's columns is bound again without them, and is omitted if it requires them.
    """
    columns, filters = {**first.step.context.columns, **get_added_columns(first.step)}, []
    for later in later_steps:
        if later.step.yields:
            break
        bound = None if later.step.candidates else later
        if bound and (_list_inputs(bound) & later.step.context.columns.keys()) - columns.keys():
            bound = None
            with suppress(UsageError):
                bound = rebind(later.name, replace(later.step.context, columns=dict(columns)))
        if bound and bound.step.cascade:
            raise UsageError(
                f"{bound.name}.cascade would save nothing, since the step checks every one of {first.name}.candidates. "
                f"Remove it, or put the step before {first.name}."
            )
        if bound:
            compared = bound.step.compares.keys()
            rules = [(reason, rule) for reason, rule in bound.rules if compared.isdisjoint(rule.meta.root_names())]
            signals = {name: dtype for name, dtype in bound.signals.items() if name not in compared}
            filters.append(replace(bound, rules=rules, signals=signals))
            columns |= {**bound.step.writes, **bound.step.derives}
    while filters and not (filters[-1].rules or filters[-1].signals):
        filters.pop()
    return filters


def _bind_trial(bound: BoundStep, policy: CandidatePolicy, filters: list[BoundStep], filtered_column: str) -> BoundStep:
    step, dependent_columns, redrawing_steps = bound.step, {filtered_column}, [bound.name]
    for later in filters:
        if later.step.derives or _list_inputs(later) & dependent_columns:  # `derive` may read any column.
            dependent_columns |= get_added_columns(later.step).keys()
            redrawing_steps.append(later.name)
    step.reads = pl.Schema({**step.reads, policy.index_column: pl.UInt32()})
    step.writes = pl.Schema({**step.writes, policy.estimate_column: pl.Boolean()})
    signals = _OUTCOME | {name: dtype for item in (bound, *filters) for name, dtype in item.signals.items()}
    columns = {name: dtype for item in (bound, *filters) for name, dtype in get_added_columns(item.step).items()}
    columns |= {filtered_column: columns[policy.column], policy.index_column: pl.UInt32(), **_OUTCOME}
    if conflicts := {policy.index_column, policy.ledger_column} & {*step.context.columns, *signals}:
        raise UsageError(f"{bound.name}.candidates adds the column {min(conflicts)}, which rows have. Rename yours.")
    if policy.preferred_signal not in _list_sortable_signals(signals):
        policy = replace(policy, prefer=None)
    added = {policy.index_column: pl.UInt32(), policy.ledger_column: pl.List(pl.Struct(signals))}
    return replace(
        bound,
        signals=bound.signals | added,
        fingerprint=compute_digest([bound.fingerprint, str(step.writes)]),
        trial=Trial(policy, filters, filtered_column, redrawing_steps, signals, columns),
    )


def _list_sortable_signals(signals: Mapping[str, pl.DataType]) -> list[str]:
    return [name for name, dtype in signals.items() if dtype.is_numeric() or dtype == pl.Boolean]


def check_preferred_signals(bound_steps: Sequence[BoundStep]) -> None:
    """Raise `UsageError` if no dataset has the signal that `prefer` names. `bound_steps` are those of all datasets."""
    trials = [bound.trial for bound in bound_steps if bound.trial]
    choices = dict.fromkeys(name for trial in trials for name in _list_sortable_signals(trial.signals))
    for bound in bound_steps if trials else ():
        if (policy := bound.step.candidates) and policy.prefer and policy.preferred_signal not in choices:
            raise UsageError(
                f"{bound.name}.prefer: no later step measures a numeric signal '{policy.preferred_signal}' on a single "
                f"report. Enable the step that does, or use one of: {', '.join(choices)}."
            )
