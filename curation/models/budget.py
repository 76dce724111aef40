"""Usage accounting and budget enforcement.

Each gateway keeps one spend file in the job's directory. Under a budget, no request is sent until that file covers its
maximum cost, so a killed job's files add up to at least its true cost. A gateway reads its peers' files after it writes
its own, so of two runs that reserve the same funds, at least one sees the other.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from curation.errors import BudgetExhausted, UsageError
from curation.models.prices import compute_cost
from curation.models.priority import PrioritySemaphore
from curation.models.request import Completion
from curation.models.spec import Model
from curation.store.layout import list_visible_files
from curation.store.paths import StoragePath

MAX_RESERVED_FRACTION = 1 / 10
"""Of the budget, for requests in flight. It bounds what a killed run leaves unusable."""
WRITE_AHEAD_FRACTION = 1 / 100
"""Of the budget, persisted in advance so that few requests wait for a write."""
TOLERANCE_USD = 1e-9


@dataclass
class Usage:
    """One step's totals. They are fractional only in `plan`, which scales a sample."""

    sent: float = 0
    cached: float = 0
    input_tokens: float = 0
    output_tokens: float = 0
    cost_usd: float = 0
    cached_input_tokens: float = 0
    """The part of `input_tokens` read from a prompt cache."""


class SpendRecord(NamedTuple):
    usd: float
    margin: float
    usage: dict[str, Usage]


@dataclass(frozen=True, slots=True)
class Reservation:
    bound_usd: float
    """The request's cost at its maximum token counts."""
    max_cost_usd: float
    """`bound_usd` times the margin: the largest factor by which a server has billed above such a bound."""
    batched: bool


class BudgetTracker:
    def __init__(self, file: StoragePath, limit_usd: float | None) -> None:
        self.file = file
        self.limit_usd = limit_usd
        self.usage: dict[str, Usage] = defaultdict(Usage)
        self.batch_usd = 0.0
        """The maximum cost of pending batches, which is persisted in their own records."""
        self._peer_costs: dict[StoragePath, float] = {}
        self._peer_usd = self._spent_usd = self._reserved_usd = self._persisted_usd = 0.0
        self._reservation_count = 0
        self._overrun_factor = 1.0
        self._written_record = self._serialize(0.0)
        self._released = asyncio.Event()
        self._idle = asyncio.Event()
        self._reserve_lock = PrioritySemaphore()
        self._save_lock = asyncio.Lock()
        records = read_spend_records(file.parent, strict=limit_usd is not None)
        self._merge_records(records)
        if previous := records.get(file):  # Ray has restarted this gateway.
            self._spent_usd = previous.usd
            self.usage.update(previous.usage)

    def _merge_records(self, records: dict[StoragePath, SpendRecord]) -> None:
        """A deleted file still counts, because its run finished concurrently with this one."""
        self._overrun_factor = max([self._overrun_factor, *(record.margin for record in records.values())])
        self._peer_costs |= {file: record.usd for file, record in records.items() if file != self.file}
        self._peer_usd = sum(self._peer_costs.values())

    def _build_stop_error(self, max_cost_usd: float) -> BudgetExhausted:
        usd = self._spent_usd + self._peer_usd + self.batch_usd
        return BudgetExhausted(
            f"The budget of ${self.limit_usd:g} is exhausted: ${usd:.4f} is spent or owed, and the next request may "
            f"cost ${max_cost_usd:.4f}. Raise --budget and run again to resume."
        )

    def record_usage(self, step: str, model: Model, completion: Completion, weight: float = 1) -> float:
        """Add `completion` to the usage of `step`, `weight` times, and return its cost."""
        cache_tokens, usage = (completion.cached_tokens, completion.cache_write_tokens), self.usage[step]
        cost_usd = compute_cost(model, completion.input_tokens, completion.output_tokens, *cache_tokens)
        usage.sent += weight
        usage.input_tokens += weight * completion.input_tokens
        usage.cached_input_tokens += weight * completion.cached_tokens
        usage.output_tokens += weight * completion.output_tokens
        usage.cost_usd += weight * cost_usd
        return cost_usd

    async def reserve(self, bound_usd: float, batched: bool) -> Reservation:
        """Wait until `bound_usd` fits the budget. `release_reservation` must follow."""
        if self.limit_usd is not None and bound_usd:
            async with self._reserve_lock:
                while not self._can_reserve(max_cost_usd := bound_usd * self._overrun_factor, batched, self.limit_usd):
                    if not self._reservation_count:
                        raise self._build_stop_error(max_cost_usd)
                    self._released.clear()
                    await self._released.wait()
        return self.reserve_unchecked(bound_usd, batched)

    def _can_reserve(self, max_cost_usd: float, batched: bool, limit_usd: float) -> bool:
        total_usd = self._reserved_usd + max_cost_usd
        is_below_cap = batched or not self._reserved_usd or total_usd <= limit_usd * MAX_RESERVED_FRACTION
        return is_below_cap and self._peer_usd + self.batch_usd + self._spent_usd + total_usd <= limit_usd

    def reserve_unchecked(self, bound_usd: float, batched: bool) -> Reservation:
        self._update_totals(reservation := Reservation(bound_usd, bound_usd * self._overrun_factor, batched), 1)
        return reservation

    def release_reservation(self, reservation: Reservation, cost_usd: float) -> None:
        self._update_totals(reservation, -1)
        self._spent_usd += cost_usd
        if cost_usd > reservation.max_cost_usd > 0:
            self._overrun_factor = max(self._overrun_factor, 1.25 * cost_usd / reservation.bound_usd)
        self._released.set()
        if self._reserved_usd < TOLERANCE_USD:
            self._idle.set()

    async def wait_until_idle(self) -> None:
        """Wait until no paid request is in flight, except in a batch. Each is bounded by its `timeout_seconds`."""
        while self._reserved_usd >= TOLERANCE_USD:
            self._idle.clear()
            await self._idle.wait()

    def _update_totals(self, reservation: Reservation, sign: int) -> None:
        self._reservation_count += sign
        delta_usd = sign * reservation.max_cost_usd
        if reservation.batched:
            self.batch_usd += delta_usd
        else:
            self._reserved_usd = round(self._reserved_usd + delta_usd, 12) if self._reservation_count else 0

    async def persist_reservations(self) -> None:
        """Wait until the spend file covers the current spend and reservations."""
        required_usd = self._spent_usd + self._reserved_usd
        if self.limit_usd is not None and required_usd > self._persisted_usd:
            async with self._save_lock:
                if min(required_usd, self._spent_usd + self._reserved_usd) > self._persisted_usd:
                    await self._write()

    async def confirm_reservation(self, reservation: Reservation) -> None:
        """Persist `reservation`. Raise `BudgetExhausted` if concurrent runs' reservations exceed the budget."""
        await self.persist_reservations()
        is_shared = self._peer_usd and reservation.max_cost_usd and not reservation.batched
        if is_shared and self.limit_usd is not None and not self._can_reserve(0, True, self.limit_usd + TOLERANCE_USD):
            raise self._build_stop_error(reservation.max_cost_usd)

    async def save(self) -> None:
        async with self._save_lock:
            await self._write()

    def _serialize(self, cost_usd: float) -> bytes:
        usage = {step: usage for step, usage in self.usage.items() if usage.sent}
        return orjson.dumps({"usd": cost_usd, "margin": self._overrun_factor, "usage": usage})

    async def _write(self) -> None:
        advance_usd = (self.limit_usd or 0) * WRITE_AHEAD_FRACTION if self._reserved_usd else 0
        cost_usd = self._spent_usd + self._reserved_usd + advance_usd
        if (record := self._serialize(cost_usd)) != self._written_record:
            self._persisted_usd = min(self._persisted_usd, cost_usd)
            await asyncio.to_thread(self.file.write, record)
            if self.limit_usd is not None:
                self._merge_records(await asyncio.to_thread(read_spend_records, self.file.parent, strict=True))
            self._persisted_usd, self._written_record = cost_usd, record


def read_spend_records(directory: StoragePath, strict: bool) -> dict[StoragePath, SpendRecord]:
    """Read every run's spend file. A damaged file raises `UsageError` if `strict`, and is skipped otherwise."""
    records = {}
    for file in list_visible_files(directory):
        try:
            record = orjson.loads(file.read())
            usage = {step: Usage(**counts) for step, counts in record["usage"].items()}
            records[file] = SpendRecord(float(record["usd"]), float(record["margin"]), usage)
        except FileNotFoundError:  # Its run has just finished.
            pass
        except ValueError, LookupError, TypeError, AttributeError:
            if strict:
                raise UsageError(f"{file} is damaged. Delete it, and lower any budget by what its run spent.") from None
    return records
