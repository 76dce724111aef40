"""Opening a run's gateway, and the client through which the engine and the commands use it."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import asdict
from typing import Protocol

from curation.errors import BudgetExhausted, UsageError
from curation.models.budget import Usage
from curation.models.cache.identity import resolve_identities
from curation.models.event_loop import run_async
from curation.models.gateway import Gateway, GatewayConfig, RowCounts
from curation.models.hosted.urls_and_keys import read_keys
from curation.models.prices import get_price
from curation.models.request import Ask, Reply, Request
from curation.models.spec import Model, merge_engine_arguments
from curation.models.spend_directory import read_earlier_usage
from curation.store.paths import StoragePath


def _get_max_in_flight(model: Model) -> int:
    if not model.hosted:  # Models that share GPUs are swapped once per this many rows.
        return 16_384 if model.backend == "vllm" else 512
    return (2 if model.batch else 4) * model.concurrency


def check_models(models: Iterable[Model], budget: float | None = None, dry_run: bool = False) -> None:
    """Raise `UsageError` for a model that cannot be used. A dry run needs no API key, server or GPU."""
    models = list(models)
    sources: dict[str, str] = {}
    for model in models:
        if sources.setdefault(model.name, model.source) != model.source:
            raise UsageError(f"Two models are named {model.name}. Rename the directory of one, or link to it.")
        if budget is not None and get_price(model) is None:
            raise UsageError(
                f"A budget needs the price of {model.model}, which is not known. Give it in dollars per million "
                "tokens, or 0 for a self-hosted server: --set 'models.ROLE.price={input: 2, output: 8}'"
            )
        if not model.hosted and (model.batch or model.base_url):
            raise UsageError(f"{model.model} is embedded, so it takes no server or batch mode. Use openai:NAME@URL.")
    if dry_run:
        return
    if hosted := [model for model in models if model.hosted]:
        from curation.models.hosted.preflight import check_reachable

        read_keys(hosted)
        run_async(check_reachable(hosted))
    if embedded := [model for model in models if not model.hosted]:
        from curation.models.embedded import check_embedded_models

        check_embedded_models(embedded)


class GatewayInterface(Protocol):
    """Implemented by `Gateway` in this process, and by `RemoteGateway` on Ray."""

    async def ask(
        self, step: str, owner_ids: str, request: Request, expected: Reply | None, weight: float
    ) -> Reply: ...
    async def get_usage(self) -> dict[str, Usage]: ...
    async def get_budget_error(self) -> BudgetExhausted | None: ...
    async def report_rows(self, task_id: str, counts: RowCounts) -> None: ...
    async def pop_row_counts(self) -> dict[str, RowCounts]: ...
    async def release(self) -> None: ...
    async def close(self) -> None: ...


class GatewayClient:
    """A synchronous handle on a gateway. On Ray it can be pickled and sent to workers."""

    def __init__(self, gateway: GatewayInterface, config: GatewayConfig) -> None:
        self._gateway = gateway
        self._dry_run = config.dry_run
        self._weight: float = 1
        self._task_id = ""
        self.first_requests: dict[str, Request] = {}
        """In a dry run, each step's first request within the task."""
        self._models = list(zip(config.models, merge_engine_arguments(config.models), config.identities, strict=True))
        self._earlier_usage = read_earlier_usage(config.spend_file.parent)
        self.max_rows_in_flight = max([512, *map(_get_max_in_flight, config.models)])
        """The number of rows in flight that saturates the models."""

    def with_weight(self, weight: float) -> GatewayClient:
        """Return a client whose usage is multiplied by `weight`, which scales the sample of a `plan`."""
        client = copy(self)
        client._weight = weight
        return client

    def with_task_id(self, task_id: str) -> GatewayClient:
        """Return a client whose `report_rows` counts toward `task_id`."""
        client = copy(self)
        client._task_id, client.first_requests = task_id, {}
        return client

    def report_rows(self, unanswered_count: int, failed_count: int) -> None:
        run_async(self._gateway.report_rows(self._task_id, (unanswered_count, failed_count)))

    def pop_row_counts(self) -> dict[str, RowCounts]:
        """Return each task's latest `report_rows` since the last call."""
        return run_async(self._gateway.pop_row_counts())

    def get_budget_error(self) -> BudgetExhausted | None:
        """Return the error with which the budget stopped the gateway, if it has."""
        return run_async(self._gateway.get_budget_error())

    def create_ask(self, step: str, owner_ids: str) -> Ask:
        """Return an `Ask` that records usage under `step`, and whose cached responses are erased with `owner_ids`."""

        async def ask(request: Request, expect: Callable[[], Reply] | None = None) -> Reply:
            if self._dry_run:
                self.first_requests.setdefault(step, request)
            expected = expect() if self._dry_run and expect else None
            return await self._gateway.ask(step, owner_ids, request, expected, self._weight)

        return ask

    def get_usage(self) -> dict[str, Usage]:
        return run_async(self._gateway.get_usage())

    def get_job_usage(self) -> dict[str, dict[str, float]]:
        """Return `get_usage` plus the tokens and cost of the runs that this one resumes, but not their call counts."""
        usage, job_usage = self.get_usage(), {}
        for step in self._earlier_usage | usage:
            earlier, totals = self._earlier_usage.get(step, Counter()), asdict(usage.get(step, Usage()))
            totals |= {name: totals[name] + earlier[name] for name in totals.keys() - {"sent", "cached"}}
            job_usage[step] = totals | {"earlier_sent": earlier["sent"], "earlier_cost_usd": earlier["cost_usd"]}
        return job_usage

    def get_fingerprint_data(self, models: Iterable[Model]) -> list[object]:
        """Return each model's `cache_id`, with its engine arguments if another role changes them."""
        data: list[object] = []
        for model in models:
            merged, cache_id = next((merged, item.cache_id) for known, merged, item in self._models if known == model)
            arguments = merged.output_affecting_arguments
            data.append(cache_id if arguments == model.output_affecting_arguments else [cache_id, arguments])
        return data

    def describe_model(self, model: Model) -> dict[str, object]:
        """Return the settings with which `model` finds its cached responses. They omit its URL."""
        merged, identity = next((merged, identity) for known, merged, identity in self._models if known == model)
        local = {"model": model.model, "engine": merged.output_affecting_arguments, "cache_id": identity.cache_id}
        return model.to_portable_dict() | local

    def release(self) -> None:
        """Free the GPUs and memory of embedded models."""
        run_async(self._gateway.release())


@contextmanager
def open_gateway(
    models: Iterable[Model],
    cache: StoragePath,
    spend: StoragePath,
    budget: float | None = None,
    dry_run: bool = False,
    on_ray: bool = False,
    retry_failed: bool = False,
) -> Iterator[GatewayClient]:
    """Open a run's gateway. `budget` caps all runs that share the directory `spend`.

    A `dry_run` gateway sends and writes nothing. With `retry_failed`, a request whose cached response is truncated,
    refused or invalid is sent again, once per run.
    """
    models = list(models)
    api_keys = {} if dry_run else read_keys(models)
    identities = resolve_identities(merge_engine_arguments(models), api_keys, cache, dry_run)
    spend_file = spend / f"{uuid.uuid4().hex}.json"
    config = GatewayConfig(models, identities, cache, spend_file, budget, dry_run, on_ray, retry_failed, api_keys)
    if on_ray:
        from curation.models.ray_gateway import RemoteGateway
    gateway: GatewayInterface = RemoteGateway(config) if on_ray else Gateway(config)
    try:
        yield GatewayClient(gateway, config)
    finally:
        run_async(gateway.close())
