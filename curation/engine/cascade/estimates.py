"""What `plan` assumes about cascades."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from curation.engine.cascade.settings import MIN_ROWS, Decision, Label
from curation.engine.pipeline import BoundStep

CALLS_PER_ROOT_ROW = 20
"""In simulations, training and certification took about this many calls times the square root of the row count."""
ASSUMED_KEPT_SHARE = 0.5
MAX_SUGGESTED_SHARE = 0.25
"""A cascade is suggested where it would take at most this share of a step's calls."""


def estimate_overhead(row_count: float) -> float:
    return CALLS_PER_ROOT_ROW * math.sqrt(row_count)


def estimate_decisions(
    keys: pl.Series, labels: np.ndarray, weights: np.ndarray, previous: pl.DataFrame, can_accept: bool
) -> tuple[np.ndarray, float, str]:
    """Return decisions for a dry run's sampled rows, the weight of each call, and the assumption made.

    A row keeps its decision in `previous`. Of the new rows, the same share as there is rejected. The others go through
    the step, and the weight scales their calls to the estimate.
    """
    joined = keys.to_frame().join(previous, on="_key", how="left", maintain_order="left")["decision"]
    decisions = joined.fill_null(Decision.MODEL.value).to_numpy(writable=True)
    is_new = joined.is_null().to_numpy() & (labels == Label.UNANSWERED)
    new_count = weights[is_new].sum()
    unanswered_count = weights[labels == Label.UNANSWERED].sum()
    if not new_count:
        return (
            decisions,
            1,
            "The cascade's earlier decisions are assumed to stand; any change of rows needs a new sample.",
        )
    if unanswered_count < MIN_ROWS:
        return decisions, 1, f"The cascade needs {MIN_ROWS:,} rows without an answer, so the model decides them all."
    if previous.height:
        rejected_share, model_share = (
            np.mean(previous["decision"].to_numpy() == decision) for decision in (Decision.REJECT, Decision.MODEL)
        )
        decisions[np.flatnonzero(is_new)[1:][np.diff(np.arange(is_new.sum()) * rejected_share // 1) > 0]] = (
            Decision.REJECT
        )
        call_count = estimate_overhead(weights.sum()) / 3 + model_share * new_count
        assumption = "The cascade is assumed to treat new rows as it did earlier ones, and to need a new sample."
    else:
        call_count = estimate_overhead(weights.sum()) + (0 if can_accept else ASSUMED_KEPT_SHARE * new_count)
        kept = "" if can_accept else f", and about every kept row, taken as {ASSUMED_KEPT_SHARE:.0%} of them"
        assumption = f"The cascade is assumed to ask about {estimate_overhead(weights.sum()):,.0f} rows{kept}."
    call_weight = min(call_count, unanswered_count) / weights[is_new & (decisions == Decision.MODEL)].sum()
    return (
        decisions,
        call_weight,
        f"{assumption} If it certifies nothing, the step takes {unanswered_count:,.0f} calls.",
    )


def suggest_cascades(bound_steps: Sequence[BoundStep], estimates: Sequence[dict[str, Any]]) -> list[str]:
    """Return a message for each step that has no cascade, though its estimated `calls` are many enough to gain."""
    messages = []
    candidate_filters = {other.key for bound in bound_steps if bound.trial for other in bound.trial.filters}
    for bound, estimate in zip(bound_steps, estimates, strict=True):
        is_possible = "cascade" in type(bound.step.settings).model_fields and bound.rules and not bound.step.cascade
        overhead, call_count = estimate_overhead(estimate["rows_in"]), estimate["calls"]
        if is_possible and bound.key not in candidate_filters and 0 < overhead <= MAX_SUGGESTED_SHARE * call_count:
            kept = ", plus one for each kept row," if bound.step.checks else ""
            cost = f" (${estimate['cost_usd']:,.2f})" if estimate["cost_usd"] else ""
            messages.append(
                f"{bound.name}: A cascade would pay if the text predicts which rows the step drops: about "
                f"{overhead:,.0f} calls{kept} instead of {call_count:,}{cost}. Try --set '{bound.name}.cascade={{}}'."
            )
    return messages
