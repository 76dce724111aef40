"""Rebuilds the prompts of a finished run's rows, by replaying its model steps against the response cache.

A row starts as it is in the input. Each step then adds its signals from the ledger. What the ledger omits, such as a
report or its sources, comes from the replay of a model step, or from another step's stored signals.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import polars as pl

from curation.auditing.finished_run import FinishedRun
from curation.engine import ledger, operators
from curation.engine.hashing import hash_columns
from curation.engine.pipeline import BoundStep
from curation.engine.recipe.class_loading import get_settings_class, load_built_in, load_custom_step
from curation.engine.recipe.loading import validate_settings
from curation.engine.step import Context, Row, Step
from curation.engine.step_errors import wrap_step_errors
from curation.engine.step_instances import unload_steps
from curation.engine.step_invocation import measure_rows
from curation.errors import UsageError
from curation.models.client import GatewayClient
from curation.models.event_loop import run_async
from curation.models.parsing.responses import parse_response
from curation.models.replay import Attempt, ReplayGateway
from curation.models.request import describe_request
from curation.models.spec import Model
from curation.readers.rereading import read_input_rows
from curation.steps.generic.annotate import Annotate
from curation.store.layout import list_visible_files, scan_parquet
from curation.store.records import StepRecord


@dataclass
class _ReplayedRow:
    frame: pl.DataFrame
    """One row."""
    prompts: list[Row] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.frame["row_id"][0]


def rebuild_prompts(finished: FinishedRun, origins: Collection[str], notes: list[str]) -> dict[str, list[Row]]:
    """Return, by row id, the prompts of the input rows `origins` and of the rows that derive from them.

    Append to `notes` what cannot be rebuilt. Raise `UsageError` if the input cannot be read.
    """
    if not finished.run.recipe["models"]:
        notes.append("The run has no model step, so there are no prompts.")
        return {}
    entries = finished.ledger.filter(ledger.ORIGIN.is_in(list(origins))).collect()
    replayer = _Replayer(finished, entries, notes)
    try:
        return replayer.replay_rows()
    finally:
        replayer.close()


class _Replayer:
    def __init__(self, finished: FinishedRun, entries: pl.DataFrame, notes: list[str]) -> None:
        if finished.run.bindings is None:
            raise UsageError(
                "--prompts needs a run of this release. Run the recipe again, which reuses the cached responses."
            )
        self._finished, self._entries, self._notes = finished, entries, notes
        self._bindings = bindings = finished.run.bindings
        self._models = {role: list(map(Model.model_validate, models)) for role, models in bindings.models.items()}
        self._gateway = ReplayGateway([model for role in self._models.values() for model in role], finished.store.cache)
        self._client = GatewayClient(self._gateway, self._gateway.config)
        self._steps: dict[str, BoundStep] = {}

    def close(self) -> None:
        unload_steps(list(self._steps.values()))
        run_async(self._gateway.close())

    def replay_rows(self) -> dict[str, list[Row]]:
        prompts, kept = dict[str, list[Row]](), dict[str | None, list[pl.DataFrame]]()
        for dataset in self._finished.run.kept:
            source = self._finished.get_source_dataset(dataset)
            frames = [operators.branch_rows(row, dataset) for row in kept[source]] if source else self._read_input()
            rows = [row for frame in frames for row in self._replay_dataset(dataset, frame)]
            prompts |= {row.id: row.prompts for row in rows}
            kept[dataset] = [row.frame for row in rows if self._entries.filter(row_id=row.id, status="kept").height]
        return prompts

    def _read_input(self) -> list[pl.DataFrame]:
        """Return the input rows that reached a step of `Bindings`, with the engine's columns."""
        run, entries = self._finished.run, self._entries.filter(pl.col("parent_id").is_null())
        names = [f"{step.dataset}.{step.name}" for step in run.steps]
        earlier_steps = names[: min(map(names.index, self._bindings.steps))]
        entries = entries.filter(~pl.format("{}.{}", "dataset", "step").is_in(earlier_steps).fill_null(False))
        if entries.is_empty():
            return []
        rows = read_input_rows(run, entries["row_id"].to_list())
        if missing_count := entries.height - rows.height:
            self._notes.append(f"{missing_count} of these rows are not in the input, so they have no prompts here.")
        return list(rows.join(entries.select("row_id", "parent_id", "user_key", "text_key"), "row_id").iter_slices(1))

    def _replay_dataset(self, dataset: str, frame: pl.DataFrame) -> Iterator[_ReplayedRow]:
        """Yield the rows that `frame` became in `dataset`, each as it was when it ended or was kept."""
        entries = self._entries.filter(frame.select(ledger.ORIGIN).item() == ledger.ORIGIN, dataset=dataset)
        rows = [_ReplayedRow(frame)] if entries.height else []
        for step in self._finished.run.list_steps(dataset):
            next_rows = []
            for row in rows:
                row_entry = entries.filter(row_id=row.id)
                # A row that a later step expands has no entry, but the rows that it became have its signals.
                for result in self._replay_step(step, row, row_entry if row_entry.height else entries.head(1)):
                    if entries.filter(row_id=result.id, step=step.name).height:
                        yield result
                    else:
                        next_rows.append(result)
            rows = next_rows
        yield from rows

    def _replay_step(self, record: StepRecord, row: _ReplayedRow, entry: pl.DataFrame) -> list[_ReplayedRow]:
        columns, row.frame = dict(row.frame.schema), row.frame.with_columns(entry.select(record.signals))
        if (key := f"{record.dataset}.{record.name}") not in self._bindings.steps:
            return [row]
        try:
            bound = self._steps[key] = self._steps.get(key) or self._bind_step(record, columns)
            if bound.decided_by_column in record.signals and row.frame[bound.decided_by_column][0] == "classifier":
                self._add_note(f"A row that the classifier of {record.name} decided has no prompt there.")
                return [row]
            if missing_columns := bound.step.reads.keys() - columns.keys():
                raise UsageError(f"The store no longer has its input {', '.join(sorted(missing_columns))}.")
            signals = self._ask_models(bound, row) if bound.step.roles else self._read_signals(bound, row.frame)
            if signals is None or entry.filter(row_id=row.id, step=record.name).height:
                return [row]
            context = operators.StageContext(self._finished.store.signals, None, 1, stores_signals=False)
            state = operators.ShardState({}, row.frame.with_columns(signals), context=context)
            operators.apply_drop_rules(state, bound)
        except UsageError as error:
            self._add_note(f"The step {record.name} cannot be replayed. {error}")
            return [row]
        return [_ReplayedRow(frame, [*row.prompts]) for frame in state.active_rows.iter_slices(1)] or [row]

    def _add_note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)

    def _bind_step(self, record: StepRecord, columns: dict[str, pl.DataType]) -> BoundStep:
        """Create the step without drop rules, since the ledger says where each row ended."""
        binding, name = self._bindings.steps[f"{record.dataset}.{record.name}"], record.name
        is_built_in = binding.uses.startswith("curation.steps.")
        with wrap_step_errors(name, "be loaded"):
            step_class = load_built_in(binding.uses) if is_built_in else load_custom_step(binding.uses, [])
        portable = self._finished.run.recipe["steps"][name]
        # The `where` of `annotate` is redacted, and its `cascade` requires one.
        omitted_keys = ("uses", "where", "cascade") if issubclass(step_class, Annotate) else ("uses",)
        values = {key: value for key, value in portable.items() if key not in omitted_keys} | binding.paths
        with wrap_step_errors(name, "start"):
            settings = validate_settings(get_settings_class(step_class), values, name, [])
            step = step_class(settings, Context(columns, self._models))
            for declared in ("reads", "writes", "derives"):
                setattr(step, declared, pl.Schema(getattr(step, declared)))
        return BoundStep(record.dataset, name, step, [], {}, binding.fingerprint)

    def _ask_models(self, bound: BoundStep, row: _ReplayedRow) -> pl.DataFrame | None:
        """Add the step's requests to `row.prompts`, and return its signals unless it rejects the row."""
        if type(bound.step).ask is Step.ask:
            return None
        bound, frames, selected = _list_candidates(bound, row.frame)
        result = [measure_rows(bound, self._client, frame, None) for frame in frames][selected]
        for attempts in self._gateway.pop_calls():
            row.prompts.append({"step": bound.name} | _describe_call(attempts))
        return result.select(list(bound.step.writes)) if result["status"][0] is None else None

    def _read_signals(self, bound: BoundStep, frame: pl.DataFrame) -> pl.DataFrame | None:
        if not bound.step.writes:
            return pl.DataFrame()
        files = list_visible_files(bound.get_signals_file(self._finished.store.signals, "").parent)
        key, row_id = frame.select(hash_columns("row_id", *bound.step.reads)).item(), int(frame["row_id"][0], 16)
        has_row_id = pl.col("_key").is_null() & (pl.col("_origin") == row_id)
        for is_match, file in product([pl.col("_key") == key, has_row_id], files):
            with suppress(pl.exceptions.PolarsError, OSError):  # A damaged file is a cache miss, as in a run.
                if (signals := scan_parquet([file]).filter(is_match).head(1).collect()).height:
                    return signals.select(list(bound.step.writes))
        return None


def _list_candidates(bound: BoundStep, row: pl.DataFrame) -> tuple[BoundStep, list[pl.DataFrame], int]:
    """Return a step that reads the candidate's index, `row` for each candidate drawn, and the selected index."""
    if not (policy := bound.step.candidates) or policy.ledger_column not in row.columns:
        return bound, [row], 0
    (step := copy(bound.step)).reads = pl.Schema({**bound.step.reads, policy.index_column: pl.UInt32()})
    indices = range(len(row[policy.ledger_column][0]))
    frames = [row.with_columns(pl.lit(index).alias(policy.index_column)) for index in indices]
    return replace(bound, step=step), frames, row[policy.index_column][0]


def _describe_call(attempts: list[Attempt]) -> dict[str, Any]:
    """An attempt has `messages` only if they differ from the previous attempt's."""
    first, responses = attempts[0].request, []
    messages = first.messages
    for _, request, entry in attempts:
        response: dict[str, Any] = {"outcome": "not_cached", "text": None}
        if entry and entry.finish == "stop":
            outcome = "valid" if parse_response(first, entry.text, None) else "invalid"
            response = {"outcome": outcome, "text": entry.text, "probabilities": entry.probabilities}
        elif entry:
            response["outcome"] = "truncated" if entry.finish == "length" else entry.finish
        if request.messages != messages:
            messages, response["messages"] = request.messages, describe_request(request)["messages"]
        responses.append(response)
    return describe_request(first) | {"responses": responses}
