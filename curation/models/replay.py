"""A gateway that answers only from the response cache, and records each attempt of each request."""

from contextvars import ContextVar
from typing import NamedTuple

from curation.errors import RowError
from curation.models.cache.identity import ModelIdentity
from curation.models.cache.response_cache import CacheEntry
from curation.models.gateway import Gateway, GatewayConfig
from curation.models.reasoning import PROMPT_TOO_LONG
from curation.models.request import Reply, Request
from curation.models.spec import Model
from curation.store.paths import StoragePath


class Attempt(NamedTuple):
    key: str
    request: Request
    entry: CacheEntry | None
    """None if the cache has no response."""


_current_attempts: ContextVar[list[Attempt]] = ContextVar("current_attempts")


class ReplayGateway(Gateway):
    """Sends and writes nothing. Each of `models` must have its `cache_id`."""

    def __init__(self, models: list[Model], cache: StoragePath) -> None:
        identities = [ModelIdentity(model.cache_id or 0, cache, None, model.name, False) for model in models]
        spend_file = cache / "replay" / "unused.json"
        self.config = GatewayConfig(
            models, identities, cache, spend_file, None, dry_run=True, on_ray=False, retry_failed=False, api_keys={}
        )
        super().__init__(self.config)
        self._calls: list[list[Attempt]] = []

    def pop_calls(self) -> list[list[Attempt]]:
        """Return the attempts of each distinct request since the last call, in the order of asking."""
        calls, self._calls = self._calls, []
        return list({attempts[0].key: attempts for attempts in calls if attempts}.values())

    async def ask(self, step: str, owner_ids: str, request: Request, expected: Reply | None, weight: float) -> Reply:
        attempts: list[Attempt] = []
        self._calls.append(attempts)
        with _current_attempts.set(attempts):
            return await super().ask(step, owner_ids, request, expected, weight)

    def _record_attempt(self, key: str, request: Request, entry: CacheEntry | None) -> None:
        _current_attempts.get().append(Attempt(key, request, entry))

    def _estimate_request(self, step: str, key: str, request: Request, expected: Reply | None, weight: float) -> Reply:
        """The run may have replaced a `shortenable` request with a shorter one, which the step then asks for."""
        self._record_attempt(key, request, None)
        raise RowError(PROMPT_TOO_LONG if request.shortenable else "not_cached")
