"""Dispatch of uncached requests to hosted servers and embedded engines."""

import asyncio
from collections.abc import Container, Set
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

from curation.errors import CurationError, RowError
from curation.models.budget import BudgetTracker
from curation.models.parsing.responses import build_repair_request, strip_reasoning
from curation.models.parsing.schema import make_schema_strict
from curation.models.prompt_cache import PromptCache, list_prefixes
from curation.models.reasoning import ReasoningTracker
from curation.models.request import SERVER_FAULTS, Completion, Reply, Request, estimate_tokens
from curation.models.spec import Model
from curation.models.tokens import TokenCalibration

if TYPE_CHECKING:
    from curation.models.embedded import Engines
    from curation.models.gateway import GatewayConfig
    from curation.models.hosted.retrying_client import RetryingClient

MAX_REPAIR_ATTEMPTS = 4
"""How many times a request is repeated after an invalid response, and likewise after an empty one."""

_get_server_key = attrgetter("model", "base_url", "key_env", "batch")


class Backends:
    def __init__(self, config: GatewayConfig, budget: BudgetTracker) -> None:
        self._config = config
        self._budget = budget
        self._calibration = TokenCalibration(config.cache)
        self._reasoning = ReasoningTracker(config.cache)
        self._prompt_cache = PromptCache()
        self._servers: dict[tuple, RetryingClient] = {}
        self._engines: Engines | None = None

    async def fetch_completion(self, step: str, key: str, request: Request) -> Completion:
        """Return the model's answer without reasoning text. Raise `RowError` for a result that must not be cached."""
        original = request
        for _ in range(1 + MAX_REPAIR_ATTEMPTS):
            if request.schema and (schema := make_schema_strict(request.schema)) != request.schema:
                request = replace(request, schema=schema)  # Cache keys use the original schema.
            if request.model.hosted:
                completion = await self._send(step, key, self._prompt_cache.select_marks(request))
            else:
                completion = await self._reasoning.fetch_completion(request, partial(self._generate, step))
            self._reasoning.record_usage(step, request, completion)
            if completion.finish in SERVER_FAULTS:
                raise RowError(completion.finish)
            if request.model.hosted:
                self._calibration.record(step, request, completion.input_tokens)
            if completion.finish != "stop":
                return replace(completion, text="")
            if text := strip_reasoning(completion.text):
                return completion if text == completion.text else replace(completion, text=text)
            request = build_repair_request(original, "")
        raise RowError("empty_response")

    async def _send(self, step: str, key: str, request: Request) -> Completion:
        server = self._get_server(request.model)
        if request.model.batch or not (prefixes := list_prefixes(request)):
            return await server.fetch_completion(step, key, request)
        async with self._prompt_cache.schedule(prefixes[-1]):
            return await server.fetch_completion(step, key, request)

    async def _generate(self, step: str, request: Request) -> Completion:
        if self._engines is None:
            from curation.models.embedded import Engines

            self._engines = Engines([model for model in self._config.models if not model.hosted], self._config.on_ray)
        completion = await self._engines.generate(request)
        self._budget.record_usage(step, request.model, completion)
        return completion

    def _get_server(self, model: Model) -> RetryingClient:
        """Roles that name the same model and server share one `Server`, and so its rate limits."""
        if (server_key := _get_server_key(model)) not in self._servers:
            from curation.models.hosted.request_sender import RequestSender
            from curation.models.hosted.retrying_client import RetryingClient

            models = [other for other in self._config.models if _get_server_key(other) == server_key]
            endpoint = RequestSender(models, self._config.api_keys, self._budget, self._config.cache)
            self._servers[server_key] = RetryingClient(endpoint, self._reasoning)
        return self._servers[server_key]

    def estimate_completion(self, step: str, request: Request, reply: Reply) -> Completion:
        """Return the token counts that `plan` expects if `request` is answered with `reply`."""
        output_tokens = estimate_tokens(reply.text) + self._reasoning.estimate_tokens(step, request)
        completion = Completion("", "stop", self._calibration.estimate(step, request), output_tokens)
        return self._prompt_cache.estimate_usage(request, completion) if request.model.hosted else completion

    async def load_batches(self, cached_keys: Container[str]) -> None:
        for server in {self._get_server(model) for model in self._config.models if model.hosted and model.batch}:
            await server.endpoint.batches.load(cached_keys)

    def save_statistics(self) -> None:
        self._calibration.save()
        self._reasoning.save()

    def stop(self, error: CurationError) -> None:
        for server in self._servers.values():
            server.endpoint.stop(error)

    async def release(self) -> None:
        if self._engines:
            await self._engines.release()

    async def close(self, unsaved_keys: Set[str]) -> None:
        """Close every backend. A batch keeps its record if it has a result for one of `unsaved_keys`."""
        if self._engines:
            await self._engines.close()
        for server in self._servers.values():
            await server.endpoint.close()
            await asyncio.to_thread(server.endpoint.batches.delete_finished, unsaved_keys)
