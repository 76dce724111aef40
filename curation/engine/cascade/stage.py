"""The driver's part of a cascade: it decides, before the step's stage, which rows the model must see."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from curation.engine.cascade.decision_store import DecisionStore, hash_keys
from curation.engine.cascade.estimates import estimate_decisions
from curation.engine.cascade.method import Cascade, NotCertifiedError
from curation.engine.cascade.operators import create_decision_task, read_keys
from curation.engine.cascade.permissions import explain_reject_only
from curation.engine.cascade.population import ShardedPopulation
from curation.engine.cascade.settings import CascadeSettings, Decision, Label
from curation.engine.hashing import compute_digest
from curation.engine.operators import bind_models
from curation.engine.pipeline import BoundStep
from curation.engine.shuffle import PartitionedFrame

if TYPE_CHECKING:
    from curation.engine.stage_runner import DatasetResult, StageRunner


def decide_rows(runner: StageRunner, bound: BoundStep, result: DatasetResult) -> PartitionedFrame:
    """Return each shard's input for `apply_decisions`, and record the outcome in the step's statistics."""
    settings, shards = bound.step.cascade, result.kept
    assert settings is not None
    if restriction := explain_reject_only(bound, runner.datasets):
        settings = settings.model_copy(update={"precision": 1.0})
    store = _open_decision_store(runner, bound, settings)
    keys = pl.concat(runner.executor.run([partial(read_keys, shard, bound) for shard in shards]), rechunk=True)
    population, sizes, call_weight = ShardedPopulation(runner, bound, result), [s.row_count for s in shards], 1.0
    if runner.dry_run:
        weights, labels = np.repeat([shard.weight for shard in shards], sizes), population.read_stored_labels()
        stored = store.read(keys)
        previous = stored if stored is not None and "decision" in stored.columns else store.read_largest()
        decisions, call_weight, note = estimate_decisions(keys["_key"], labels, weights, previous, settings.can_accept)
        runner.step_figures[bound.key] = {"notes": [note]}
    else:
        runner.decision_files.append(store.get_file(keys))
        rows = _load_or_decide(population, store, keys, settings)
        decisions = rows["decision"].to_numpy()
        runner.step_figures[bound.key] = _summarize_decisions(decisions, rows["fallback"][0], settings, restriction)
    tasks = [create_decision_task(part, call_weight) for part in np.split(decisions, np.cumsum(sizes)[:-1])]
    return PartitionedFrame(runner.executor, runner.scratch, tasks, len(tasks))


def _open_decision_store(runner: StageRunner, bound: BoundStep, settings: CascadeSettings) -> DecisionStore:
    """The directory's name extends that of the step's signals, so `gc` keeps it while a job uses those."""
    signals = bind_models(bound, runner.gateway).get_signals_file(runner.store.signals, "").parent
    encoder = bound.embedding and bound.embedding.fingerprint
    rules = [rule.meta.serialize(format="json") for _, rule in bound.rules]  # `ablate` disables rules, not settings.
    digest = compute_digest([bound.dataset, bound.step.settings.to_portable_dict(), rules, encoder, settings.precision])
    return DecisionStore(signals.parent / f"{signals.name}-cascade-{digest}")


def _load_or_decide(
    population: ShardedPopulation, store: DecisionStore, keys: pl.DataFrame, settings: CascadeSettings
) -> pl.DataFrame:
    """Return `keys` with `decision` and `fallback`, the reason why the model decides every row or else null."""
    stored = store.read(keys)
    if stored is not None and "decision" in stored.columns and stored.height == keys.height:
        return stored
    labels = population.read_stored_labels()
    if stored is None:
        # A row that has moved to another input frame has no stored signals, but its response is still cached.
        answered_keys = store.read_largest().filter(decision=Decision.MODEL.value)["_key"]
        stored = keys.filter(pl.col("_key").is_in(answered_keys.implode()) | pl.Series(labels != Label.UNANSWERED))
        store.write(keys, stored)
    is_known = keys["_key"].is_in(stored["_key"].implode()).to_numpy()
    if len(moved := np.flatnonzero(is_known & (labels == Label.UNANSWERED))):
        labels[moved] = population.fetch_labels(moved)
    labels[~is_known] = Label.UNANSWERED
    seed, fallback = hash_keys(stored["_key"], hash_keys(keys["_key"])), None
    try:
        decisions = Cascade(population, labels, settings, seed).decide_rows()
    except NotCertifiedError as error:
        decisions, fallback = np.full(keys.height, Decision.MODEL, np.int8), str(error)
    store.write(keys, rows := keys.with_columns(decision=decisions, fallback=pl.lit(fallback, pl.String)))
    return rows


def _summarize_decisions(
    decisions: np.ndarray, fallback: str | None, settings: CascadeSettings, restriction: str | None
) -> dict[str, Any]:
    model_count, accepted, rejected = np.bincount(decisions, minlength=len(Decision)).tolist()
    counts = {"certified": not fallback, "model": model_count, "accepted": accepted, "rejected": rejected}
    if fallback:
        return {"cascade": counts, "notes": [f"The cascade fell back to the model for every row: {fallback}."]}
    precision = f"precision {settings.precision:g}" if accepted else "precision 1"
    acceptance = f"may accept none, since {restriction}" if restriction else f"accepted {accepted:,}"
    note = (
        f"The cascade certified recall {settings.recall:g} and {precision} against the model, at confidence "
        f"{settings.confidence:g}. The model decided {model_count:,} of {len(decisions):,} rows; the classifier "
        f"rejected {rejected:,} and {acceptance}."
    )
    return {"cascade": counts | settings.model_dump(), "notes": [note]}
