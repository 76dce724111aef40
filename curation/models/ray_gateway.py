"""The gateway as one Ray actor. Each process buffers its calls to the actor, which buffers the results."""

import asyncio
import itertools
import logging
import uuid
from collections import defaultdict
from contextlib import suppress
from logging.handlers import QueueHandler
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import ActorDiedError, RayError

from curation.errors import BudgetExhausted, Stopped
from curation.models.budget import Usage
from curation.models.event_loop import raise_gc_threshold, run_async
from curation.models.gateway import Gateway, GatewayConfig, RowCounts
from curation.models.ray_nodes import pin_to_node
from curation.models.request import Reply, Request
from curation.store import retries

BUFFER_SECONDS = 0.01
MAX_RESTARTS = 3
type Call = tuple[str, str, Request, Reply | None, float]
"""The arguments of `Gateway.ask`."""
type Result = tuple[int, Reply | Exception]
logger = logging.getLogger("curation")


class GatewayActor(Gateway):
    """Returns results in completion order, so that a slow call delays no other."""

    def __init__(self, config: GatewayConfig) -> None:
        super().__init__(config)
        raise_gc_threshold()
        self._instance_id = uuid.uuid4().hex
        self._results: dict[str, asyncio.Queue[Result]] = defaultdict(asyncio.Queue)
        self._tasks: set[asyncio.Task[None]] = set()
        self._log_records: asyncio.Queue[logging.LogRecord | None] = asyncio.Queue()
        logger.setLevel(logging.INFO)
        logger.addHandler(QueueHandler(self._log_records))

    async def get_log_record(self) -> logging.LogRecord | None:
        return await self._log_records.get()

    async def shut_down(self) -> int:
        """Close the gateway, end the log with None, and return the number of S3 retries."""
        try:
            await self.close()
        finally:
            self._log_records.put_nowait(None)
        return retries.pop_retry_count()

    async def submit(self, channel_id: str, calls: dict[int, Call]) -> None:
        for call_id, call in calls.items():
            task = asyncio.create_task(self._run_call(channel_id, call_id, call))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _run_call(self, channel_id: str, call_id: int, call: Call) -> None:
        try:
            self._results[channel_id].put_nowait((call_id, await self.ask(*call)))
        except Exception as error:
            self._results[channel_id].put_nowait((call_id, error))

    async def collect(self, channel_id: str, instance_id: str | None) -> tuple[str, list[Result]]:
        """Wait for results. If `instance_id` is stale, return at once, so that the channel resends its calls."""
        if instance_id != self._instance_id:
            return self._instance_id, []
        first = await (queue := self._results[channel_id]).get()
        await asyncio.sleep(BUFFER_SECONDS)
        return self._instance_id, [first, *(queue.get_nowait() for _ in range(queue.qsize()))]


class _Channel:
    """One process's calls to the actor. Pending calls are sent again after the actor restarts."""

    def __init__(self, actor: ActorHandle) -> None:
        self._actor = actor
        self._name = uuid.uuid4().hex
        self._instance_id: str | None = None
        self._call_ids = itertools.count()
        self._pending: dict[int, tuple[Call, asyncio.Future[Reply | Exception]]] = {}
        self._unsent: dict[int, Call] = {}
        self._collector: asyncio.Task[None] | None = None

    async def ask(self, call: Call) -> Reply:
        loop, call_id = asyncio.get_running_loop(), next(self._call_ids)
        self._pending[call_id] = call, (future := loop.create_future())
        if not self._unsent:
            loop.call_later(BUFFER_SECONDS, self._send)
        self._unsent[call_id] = call
        if self._collector is None or self._collector.done():
            self._collector = asyncio.create_task(self._collect())
        if isinstance(result := await future, Exception):
            raise result
        return result

    def _send(self) -> None:
        calls, self._unsent = self._unsent, {}
        try:
            if calls and self._instance_id:
                self._actor.submit.remote(self._name, calls)
        except Exception as error:  # For example, a request that cannot be pickled.
            self._set_results([(call_id, error) for call_id in calls])

    def _set_results(self, results: list[Result]) -> None:
        for call_id, result in results:
            if (pending := self._pending.pop(call_id, None)) and not pending[1].done():
                pending[1].set_result(result)

    async def _collect(self) -> None:
        while self._pending:
            try:
                instance_id, results = await self._actor.collect.remote(self._name, self._instance_id)
            except RayError as error:
                stop = Stopped(f"The model gateway was lost ({type(error).__name__}). Run again to resume.")
                instance_id, results = self._instance_id, [(call_id, stop) for call_id in self._pending]
            self._set_results(results)
            if instance_id != self._instance_id:
                self._instance_id = instance_id
                self._unsent = {call_id: call for call_id, (call, _) in self._pending.items()}
                self._send()


_channels: dict[str, _Channel] = {}
_log_tasks: dict[str, asyncio.Task[None]] = {}


async def _forward_log_records(actor: ActorHandle) -> None:
    """Emit the actor's log records in the driver, since Ray's own log forwarding is off."""
    with suppress(RayError):
        while record := await actor.get_log_record.remote():
            if logger.isEnabledFor(record.levelno):
                logger.handle(record)


class RemoteGateway:
    """A picklable proxy for `GatewayActor`. A run without models starts no actor."""

    def __init__(self, config: GatewayConfig) -> None:
        strategy = pin_to_node(ray.get_runtime_context().get_node_id())
        options = {"num_cpus": 0, "max_concurrency": 100_000, "max_restarts": MAX_RESTARTS, "max_task_retries": -1}
        actor_class = ray.remote(scheduling_strategy=strategy, **options)(GatewayActor)
        self._name = config.spend_file.name
        self._actor: ActorHandle | None = actor_class.remote(config) if config.models else None
        run_async(self._start_log_forwarding())

    async def _start_log_forwarding(self) -> None:
        if self._actor:
            _log_tasks[self._name] = asyncio.create_task(_forward_log_records(self._actor))

    async def ask(self, step: str, owner_ids: str, request: Request, expected: Reply | None, weight: float) -> Reply:
        if self._name not in _channels:
            _channels[self._name] = _Channel(self._actor)
        return await _channels[self._name].ask((step, owner_ids, request, expected, weight))

    async def _call(self, method: str, *arguments: Any) -> Any:
        with suppress(ActorDiedError):
            return self._actor and await getattr(self._actor, method).remote(*arguments)

    async def get_usage(self) -> dict[str, Usage]:
        return await self._call("get_usage") or {}

    async def get_budget_error(self) -> BudgetExhausted | None:
        return await self._call("get_budget_error")

    async def report_rows(self, task_id: str, counts: RowCounts) -> None:
        await self._call("report_rows", task_id, counts)

    async def pop_row_counts(self) -> dict[str, RowCounts]:
        return await self._call("pop_row_counts") or {}

    async def release(self) -> None:
        await self._call("release")

    async def close(self) -> None:
        try:
            retries.add_retries(await self._call("shut_down") or 0)
        finally:
            _channels.pop(self._name, None)
            if self._actor:
                await asyncio.wait([_log_tasks.pop(self._name)], timeout=5)
                ray.kill(self._actor)
