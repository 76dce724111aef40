"""What a worker does to one shard of a step that has a cascade."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from curation.engine.cascade.settings import REJECTED_REASON, Decision, Label
from curation.engine.hashing import hash_columns, parse_hex_ids
from curation.engine.ledger import ORIGIN_NUMBER, conform_to_schema
from curation.engine.operators import ShardState, StageContext, apply_drop_rules, measure_signals
from curation.engine.pipeline import BoundStep
from curation.engine.shard import Shard

_INDEX = "_index"


def list_rule_columns(bound: BoundStep) -> list[str]:
    """Return the columns that the step's drop rules read."""
    return sorted({name for _, rule in bound.rules for name in rule.meta.root_names()})


def read_keys(shard: Shard, bound: BoundStep) -> pl.DataFrame:
    """Return `_key`, a hash of all that decides a row, and the two keys by which `forget` finds it."""
    columns = sorted({"row_id", *bound.step.reads, *list_rule_columns(bound)} - bound.step.writes.keys())
    rows = shard.read(list({*columns, ORIGIN_NUMBER, "user_key"}))
    user = parse_hex_ids(pl.col("user_key"))
    return rows.select(_key=hash_columns(*columns), _origin=ORIGIN_NUMBER, _user=user)


def label_rows(shard: Shard, indices: np.ndarray, bound: BoundStep, context: StageContext) -> tuple[np.ndarray, bool]:
    """Apply the step to the rows at `indices`. Return each one's `Label`, and whether any lacked stored signals."""
    state = ShardState(shard.names, shard.read()[indices].with_row_index(_INDEX), context=context)
    has_measured = _ask_model(state, bound)
    labels = np.full(len(indices), Label.KEPT, np.int8)
    by_status = {"dropped": Label.DROPPED.value, "failed": Label.FAILED.value, "pending": Label.UNANSWERED.value}
    for rows in state.rejected_frames:
        labels[rows[_INDEX].to_numpy()] = rows["status"].replace_strict(by_status).to_numpy()
    return labels, has_measured


def read_stored_labels(shard: Shard, bound: BoundStep, context: StageContext) -> np.ndarray:
    return label_rows(shard, np.arange(shard.row_count), bound, replace(context, is_stopped=True))[0]


def create_decision_task(decisions: np.ndarray, call_weight: float = 1) -> partial[pl.DataFrame]:
    """Return the task that supplies one shard's `comparison_results` to `apply_decisions`."""
    return partial(pl.DataFrame, {"decision": decisions, "call_weight": call_weight})


def apply_decisions(state: ShardState, bound: BoundStep) -> bool:
    """Apply the classifier's decisions, and the step itself to the other rows. An accepted row has null signals.

    Without `comparison_results` the model decides every row. In a dry run, each call counts `call_weight` times.
    """
    decision, weight = pl.repeat(Decision.MODEL.value, pl.len()), state.weight
    if (results := state.comparison_results) is not None:
        decision, weight = pl.lit(results["decision"]), weight * results["call_weight"][0]
    decided_by = pl.when(decision == Decision.MODEL.value).then(pl.lit("model")).otherwise(pl.lit("classifier"))
    rows = state.active_rows.with_columns(decided_by.alias(bound.decided_by_column)).with_row_index(_INDEX)
    model_rows, accepted_rows, rejected_rows = (rows.filter(decision == value.value) for value in Decision)
    model_state = replace(state, active_rows=model_rows, weight=weight)  # It shares `rejected_frames`.
    has_measured = bool(model_rows.height) and _ask_model(model_state, bound)
    if rejected_rows.height:
        outcome = {"status": "dropped", "reason": REJECTED_REASON, "step": bound.name}
        state.rejected_frames.append(rejected_rows.with_columns(pl.lit(v).alias(k) for k, v in outcome.items()))
    schema = {**rows.schema, **bound.step.writes}
    kept = pl.concat(conform_to_schema(frame, schema) for frame in (model_state.active_rows, accepted_rows))
    state.active_rows = kept.sort(_INDEX).drop(_INDEX)
    return has_measured


def _ask_model(state: ShardState, bound: BoundStep) -> bool:
    has_measured = measure_signals(state, bound)
    if state.active_rows.height:
        apply_drop_rules(state, bound)
    return has_measured
