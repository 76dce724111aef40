"""A run's model gateway. It answers each request from the cache, an identical request in flight, or a backend."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial

from curation.errors import BudgetExhausted, CurationError, RowDropped, RowError, Stopped, UsageError
from curation.models.backend_dispatch import MAX_REPAIR_ATTEMPTS, Backends
from curation.models.budget import BudgetTracker, Usage
from curation.models.cache.claims import KeyClaims
from curation.models.cache.identity import ModelIdentity
from curation.models.cache.keys import build_key_prefixes, compute_key, serialize_request
from curation.models.cache.response_cache import LENGTH, CacheEntry, ResponseCache
from curation.models.hosted.urls_and_keys import ApiKeys
from curation.models.parsing.responses import build_repair_request, build_typical_reply, parse_response
from curation.models.request import SERVER_FAULTS, Reply, Request
from curation.models.spec import Model, merge_engine_arguments
from curation.store.paths import StoragePath

SAVE_SECONDS = 0.4
SHORT_RESPONSE_TOKENS = 256
type _Fetched = tuple[CacheEntry, bool]
type RowCounts = tuple[int, int]
"""A task's unanswered rows and failed rows."""
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class GatewayConfig:
    models: list[Model]
    identities: list[ModelIdentity]
    cache: StoragePath
    spend_file: StoragePath
    budget: float | None
    dry_run: bool
    on_ray: bool
    retry_failed: bool
    api_keys: ApiKeys = field(repr=False)


def _is_cached_fault(request: Request, entry: CacheEntry) -> bool:
    """Return whether `entry` is a server or engine fault, which release 0.1 cached as if it were a response.

    Its `truncated` entries include those cut by `max_model_len`, or by reasoning within a short `max_tokens`.
    """
    if entry.finish == "truncated":
        return not request.model.hosted or request.max_tokens <= SHORT_RESPONSE_TOKENS
    return entry.finish in SERVER_FAULTS or (entry.finish == "stop" and not entry.text)


class Gateway:
    """Runs on one event loop. It opens no cache, server or engine until the first request."""

    def __init__(self, config: GatewayConfig) -> None:
        self._config = config
        merged_models = merge_engine_arguments(config.models)
        self._known_models = [
            (vars(model), identity, build_key_prefixes(merged, identity.cache_id))
            for model, merged, identity in zip(config.models, merged_models, config.identities, strict=True)
        ]
        self._cache = ResponseCache(config.cache)
        self._budget = BudgetTracker(config.spend_file, config.budget)
        self._backends = Backends(config, self._budget)
        self._load_batches = partial(self._backends.load_batches, self._cache)
        self._claims = KeyClaims(config.cache / "claims", config.spend_file.name, self._cache, self._load_batches)
        self._identity_saves: dict[ModelIdentity, asyncio.Task[None]] = {}
        self._in_flight: dict[str, asyncio.Task[_Fetched]] = {}
        self._requested_keys: set[str] = set()
        """Kept only in a dry run, and under `retry_failed`, which does not retry this run's own failures."""
        self._interrupted_keys: set[str] = set()
        self._startup: asyncio.Task[None] | None = None
        self._background_tasks: list[asyncio.Task[None]] = []
        self._closing = asyncio.Event()
        self._stop_error: CurationError | None = None
        self._row_counts: dict[str, RowCounts] = {}

    async def ask(self, step: str, owner_ids: str, request: Request, expected: Reply | None, weight: float) -> Reply:
        """Return the first valid response among the request's attempts, each of which has its own immutable entry."""
        self._startup = self._startup or asyncio.create_task(self._start())
        if not self._background_tasks:
            await asyncio.shield(self._startup)
        identity, (*earlier_prefixes, prefix) = self._find_model(request.model)
        serialized = serialize_request(request, 0)
        prefix = next((other for other in earlier_prefixes if compute_key(other, serialized) in self._cache), prefix)
        attempt_request, invalid_count, key = request, 0, ""
        failure: RowError | None = None
        for attempt in itertools.count(1):
            previous_key, key = key, compute_key(prefix, serialized)
            entry, is_cached = await self._cache.get(key), True
            if entry is None:
                if failure and (not self._config.retry_failed or previous_key in self._requested_keys):
                    raise failure
                if self._config.dry_run:
                    return self._estimate_request(step, key, attempt_request, expected, weight)
                if not (is_cached := key in self._in_flight):
                    fetch = self._fetch(step, owner_ids, key, attempt_request, identity)
                    self._in_flight[key] = asyncio.create_task(fetch)
                entry, is_from_peer = await asyncio.shield(self._in_flight[key])
                is_cached |= is_from_peer
            if is_cached:
                await self._save_identity(identity)
            self._record_attempt(key, attempt_request, entry)
            failure, is_fault = None, _is_cached_fault(request, entry)
            if is_cached and not is_fault:
                self._budget.usage[step].cached += weight
            if entry.finish != "stop":
                failure = None if is_fault else RowDropped("truncated" if entry.finish == LENGTH else entry.finish)
            elif reply := parse_response(request, entry.text, entry.probabilities):
                return reply
            else:
                attempt_request = build_repair_request(request, entry.text)
                invalid_count += not is_fault
                if not is_fault and invalid_count % (1 + MAX_REPAIR_ATTEMPTS) == 0:
                    failure = RowError("invalid_reply")
            serialized = serialize_request(attempt_request, attempt)
        raise AssertionError("unreachable")

    def _record_attempt(self, key: str, request: Request, entry: CacheEntry | None) -> None:
        """A hook for `ReplayGateway`."""

    def _find_model(self, model: Model) -> tuple[ModelIdentity, list[bytes]]:
        for settings, identity, prefixes in self._known_models:
            if settings == vars(model):
                return identity, prefixes
        raise UsageError(f"A step uses {model.model}, which has no role in this run. Add it to `models`.")

    async def _save_identity(self, identity: ModelIdentity) -> None:
        """Record the model in the store at its first response, so that a mistyped URL leaves no record."""
        if not self._config.dry_run:
            if (task := self._identity_saves.get(identity)) is None:
                task = self._identity_saves[identity] = asyncio.create_task(asyncio.to_thread(identity.save))
            try:
                await asyncio.shield(task)
            except OSError as error:
                raise _wrap_save_error(error) from None

    def _estimate_request(self, step: str, key: str, request: Request, expected: Reply | None, weight: float) -> Reply:
        reply = build_typical_reply(request, expected)
        if key in self._requested_keys:
            self._budget.usage[step].cached += weight
        else:
            completion = self._backends.estimate_completion(step, request, reply)
            self._budget.record_usage(step, request.model, completion, weight)
            self._requested_keys.add(key)
        return replace(reply, is_estimate=True)

    async def _fetch(self, step: str, owner_ids: str, key: str, request: Request, identity: ModelIdentity) -> _Fetched:
        """Return the entry for `key`, and whether a concurrent run supplied it."""
        try:
            if self._config.retry_failed:
                self._requested_keys.add(key)
            while not self._stop_error and not await self._claims.acquire(key):
                if entry := await self._cache.get(key):
                    return entry, True
            if self._stop_error:
                raise copy(self._stop_error)
            completion = await self._backends.fetch_completion(step, key, request)
            await self._save_identity(identity)
            finish = LENGTH if completion.finish == "truncated" else completion.finish
            self._cache.put(key, entry := CacheEntry(owner_ids, finish, completion.text, completion.probabilities))
            return entry, False
        except BaseException as error:
            if not isinstance(error, RowError):
                self._interrupted_keys.add(key)
            if isinstance(error, CurationError):
                self._stop(error)
                await self._budget.wait_until_idle()  # `error` ends the run, which cancels the requests in flight.
            raise
        finally:
            self._claims.release(key)
            del self._in_flight[key]

    def _stop(self, error: CurationError) -> None:
        if not self._stop_error:
            logger.info("The gateway sends no more requests: %s", error)
            self._stop_error = error
            self._claims.abort()
            self._backends.stop(error)

    async def _start(self) -> None:
        await self._cache.load()
        if self._config.dry_run:
            return
        await self._load_batches()
        actions = (self._cache.save, self._budget.save, partial(self._cache.merge, max_files=32))
        loops = [self._run_periodically(action, SAVE_SECONDS) for action in actions]
        loops.append(self._run_periodically(self._claims.synchronize, 0))
        self._background_tasks = list(map(asyncio.create_task, loops))

    async def _run_periodically(self, action: Callable[[], Awaitable[None]], interval_seconds: float) -> None:
        closing = asyncio.create_task(self._closing.wait())
        try:
            while not closing.done():
                await asyncio.wait([closing], timeout=interval_seconds)
                await action()
        except Exception as error:  # Stop paying for responses that cannot be saved.
            self._stop(_wrap_save_error(error))

    async def get_usage(self) -> dict[str, Usage]:
        """Save the spend file first, so that `close` does not recreate it after the job has deleted it."""
        if self._background_tasks:
            await self._budget.save()
        return {step: replace(usage) for step, usage in self._budget.usage.items()}

    async def get_budget_error(self) -> BudgetExhausted | None:
        return self._stop_error if isinstance(self._stop_error, BudgetExhausted) else None

    async def report_rows(self, task_id: str, counts: RowCounts) -> None:
        """Relay a running task's progress. The gateway is the only object that both workers and the driver reach."""
        self._row_counts[task_id] = counts

    async def pop_row_counts(self) -> dict[str, RowCounts]:
        row_counts, self._row_counts = self._row_counts, {}
        return row_counts

    async def release(self) -> None:
        await self._backends.release()

    async def close(self) -> None:
        if self._stop_error and self._in_flight:  # Responses in flight are already paid for.
            await asyncio.wait(self._in_flight.values(), timeout=5)
        self._stop(Stopped("The run has ended."))
        for task in (tasks := list(self._in_flight.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._closing.set()
        await asyncio.gather(*self._background_tasks)
        try:
            if self._background_tasks:
                await self._save()
        except OSError as error:
            raise _wrap_save_error(error) from None
        finally:
            await self._backends.close(self._interrupted_keys | self._cache.unsaved_keys)

    async def _save(self) -> None:
        results = await asyncio.gather(self._cache.save(), self._budget.save(), return_exceptions=True)
        await self._claims.close()
        for error in filter(None, results):
            raise error
        await self._cache.merge(max_files=3)
        await asyncio.to_thread(self._backends.save_statistics)


def _wrap_save_error(error: Exception) -> CurationError:
    message = f"Cannot save responses: {error}. Fix the store and run again to resume."
    return error if isinstance(error, CurationError) else Stopped(message)
