"""Calls a step's `measure`, `ask` and `derive`, so that an error on one row fails only that row."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from curation.engine import ledger, progress
from curation.engine.crashes import FrameFunction, isolate_crashes
from curation.engine.pipeline import BoundStep
from curation.engine.step import Row, Step
from curation.engine.step_errors import STEP_EXCEPTIONS, describe_error, wrap_step_errors
from curation.engine.step_instances import acquire_instance
from curation.errors import BudgetExhausted, CurationError, RowError, UsageError
from curation.models.request import Ask, Reply, Request

if TYPE_CHECKING:
    from curation.models.client import GatewayClient

OUTCOME = pl.Schema({"status": pl.String, "reason": pl.String})
"""Null for a row that is not rejected."""
PROVISIONAL = "_provisional"
"""A Boolean column: whether the row's result must not be stored, so that the next run measures it again."""
PROBE_ROWS = 256
"""A step is assumed to fail on a whole shard if it raises on this many leading rows and as many evenly spaced ones."""
MAX_FAILING_SHARD_ROWS = 50_000
"""A larger shard that fails as a whole stops the run, whatever `limits.max_failed` is: bisecting it takes minutes."""


def measure_rows(
    bound: BoundStep, gateway: GatewayClient | None, rows: pl.DataFrame, max_failures: float | None
) -> pl.DataFrame:
    """Return the step's `writes`, `OUTCOME` and `PROVISIONAL` for each row."""
    schema, has_failed = {**bound.step.writes, **OUTCOME}, pl.col("status").eq_missing("failed")
    with acquire_instance(bound) as step:
        if not (step.roles and gateway):
            measure = partial(_isolate_errors, bound, step.measure, step.writes, max_failures)
            result = isolate_crashes(bound.key, lambda frame: measure(frame.select(list(step.reads))), rows, schema)
            return result.with_columns(has_failed.alias(PROVISIONAL))
    ask_rows = partial(_ask_rows, bound, step, gateway)
    result = isolate_crashes(bound.key, ask_rows, rows, schema | {PROVISIONAL: pl.Boolean()})
    return result.with_columns(pl.col(PROVISIONAL) | has_failed)


def defer_rows(bound: BoundStep, rows: pl.DataFrame, max_failures: float | None) -> pl.DataFrame:
    """Replace `measure_rows` once the budget has stopped the run: every row is pending."""
    result = pl.DataFrame([ledger.PENDING], schema={**bound.step.writes, **OUTCOME})
    return result[[0] * rows.height].with_columns(pl.lit(True).alias(PROVISIONAL))


def derive_rows(bound: BoundStep, rows: pl.DataFrame, max_failures: float) -> pl.DataFrame:
    """Return the step's `derives` and `OUTCOME` for each row."""
    derive = partial(_isolate_errors, bound, bound.step.derive, bound.step.derives, max_failures)
    return isolate_crashes(f"{bound.key}.derive", derive, rows, {**bound.step.derives, **OUTCOME})


def _ask_rows(bound: BoundStep, step: Step, gateway: GatewayClient, rows: pl.DataFrame) -> pl.DataFrame:
    import asyncio

    from curation.models.event_loop import run_async

    owners = rows.select(pl.concat_str(ledger.ORIGIN, "user_key", separator=" ", ignore_nulls=True)).to_series()
    asks = [_TrackedAsk(gateway.create_ask(bound.key, owner)) for owner in owners]
    inputs = rows.select(list(step.reads)).to_dicts()

    unanswered_count, failed_count = len(inputs), 0

    async def ask_row(row: Row, ask: Ask) -> Row | BaseException:
        nonlocal unanswered_count, failed_count
        try:
            return await step.ask(row, ask)
        except RowError as error:
            failed_count += error.status == "failed"
            return error
        except CurationError:
            unanswered_count += 1
            raise
        except Exception:
            failed_count += 1
            raise
        finally:
            unanswered_count -= 1

    async def ask_all() -> list[Any]:
        # Every row completes even if one stops the run, because requests in flight are already paid for.
        return await asyncio.gather(*map(ask_row, inputs, asks, strict=True), return_exceptions=True)

    with progress.call_periodically(lambda: gateway.report_rows(unanswered_count, failed_count), progress.POLL_SECONDS):
        answers = run_async(ask_all())
    results = [_validate_answer(bound, answer) for answer in answers]
    with wrap_step_errors(bound.name, f"store what ask() returned as {dict(step.writes)}", has_rows=True):
        frame = pl.DataFrame(results, schema={**step.writes, **OUTCOME})
    return frame.with_columns(pl.Series(PROVISIONAL, [ask.has_raised for ask in asks], pl.Boolean))


@dataclass(slots=True)
class _TrackedAsk:
    """Records whether a request raised, even if the step caught it. Only the response cache decides what is resent."""

    ask: Ask
    has_raised: bool = False

    async def __call__(self, request: Request, expect: Callable[[], Reply] | None = None) -> Reply:
        try:
            return await self.ask(request, expect)
        except BaseException:
            self.has_raised = True
            raise


def _validate_answer(bound: BoundStep, answer: Any) -> Row:
    """An omitted signal is null, unless `answer` also has an unknown key, which suggests a typo."""
    if isinstance(answer, BaseException):
        return _convert_error(bound, answer)
    names = set(bound.step.writes)
    if not isinstance(answer, dict) or (names - answer.keys() and answer.keys() - names):
        raise UsageError(f"The step {bound.name} must return a dict from ask(), with the keys {sorted(names)}.")
    return {name: answer.get(name) for name in names}


def _isolate_errors(
    bound: BoundStep, function: FrameFunction, schema: pl.Schema, max_failures: float | None, rows: pl.DataFrame
) -> pl.DataFrame:
    """Return `function(rows)` with `OUTCOME`. Where it raises, bisect `rows` to find the failing ones.

    Raise `UsageError` if `rows` has more than `max_failures` rows and all appear to fail. None disables this check.
    """
    pending, results, result_schema = [rows], [], {**schema, **OUTCOME}
    may_abort = max_failures is not None and rows.height > min(max_failures, MAX_FAILING_SHARD_ROWS)
    while pending:
        frame = pending.pop()
        try:
            result = function(frame)
        except CurationError:
            raise
        except STEP_EXCEPTIONS as error:
            if frame.height > 1 and not isinstance(error, ImportError):
                pending += [frame[frame.height // 2 :], frame[: frame.height // 2]]
                continue
            results.append(pl.DataFrame([outcome := _convert_error(bound, error)], schema=result_schema))
            if may_abort and len(results) >= PROBE_ROWS and not isinstance(error, RowError):
                probes = rows.reverse().gather_every(rows.height // PROBE_ROWS).iter_slices(1)
                if all(_is_failing(function, probe) for probe in probes):
                    raise UsageError(f"The step {bound.name} fails on every row: {outcome['reason']}.") from None
                may_abort = False
        else:
            may_abort = False
            results.append(ledger.conform_to_schema(_cast_result(bound, result, frame.height, schema), result_schema))
    return pl.concat(results)


def _is_failing(function: FrameFunction, rows: pl.DataFrame) -> bool:
    try:
        function(rows)
    except STEP_EXCEPTIONS:
        return True
    return False


def _cast_result(bound: BoundStep, result: Any, row_count: int, schema: pl.Schema) -> pl.DataFrame:
    if isinstance(result, pl.DataFrame) and result.height == row_count:
        with suppress(pl.exceptions.PolarsError):
            return result.select(pl.col(name).cast(dtype) for name, dtype in schema.items())
    raise UsageError(f"The step {bound.name} must return a DataFrame with one row per input row, as {dict(schema)}.")


def _convert_error(bound: BoundStep, error: BaseException) -> Row:
    """Return the row's `OUTCOME`, or raise if `error` stops the run. The message is omitted: it may quote the row."""
    if isinstance(error, RowError):
        return error.signals | {"status": error.status, "reason": error.reason}
    if isinstance(error, BudgetExhausted):
        return ledger.PENDING
    if isinstance(error, CurationError) or not isinstance(error, STEP_EXCEPTIONS):
        raise error
    if isinstance(error, ImportError):
        raise UsageError(f"The step {bound.name} cannot import {error.name}. Install it on every node.")
    return {"status": "failed", "reason": describe_error(error)}
