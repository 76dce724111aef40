"""Flow control for one server: an adaptive concurrency limit, per-minute rate limits, and pauses."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from time import monotonic

from curation.models.priority import PrioritySemaphore
from curation.models.spec import Model

INITIAL_LIMIT = 256
CPU_BOUND_SECONDS = 0.15
"""If `limit` requests complete within this many seconds, the client is CPU-bound and `limit` is not raised."""
COOLDOWN_SECONDS = 5
MINUTE_SECONDS = 61
"""One second of margin, because the server's rate window is not aligned with the client's."""
logger = logging.getLogger(__name__)


class RateLimiter(PrioritySemaphore):
    """`async with` holds one of `limit` concurrency slots. The strictest limits among `models` apply."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._max_limit = min(model.concurrency for model in models)
        self._max_round_seconds = min(model.timeout_seconds for model in models) / 4  # Avoids queueing timeouts.
        self._request_interval = MINUTE_SECONDS / min(model.requests_per_minute or math.inf for model in models)
        self.token_interval = MINUTE_SECONDS / min(model.tokens_per_minute or math.inf for model in models)
        super().__init__(self._max_limit if models[0].batch else min(INITIAL_LIMIT, self._max_limit))
        self._name = models[0].model
        self._is_stopped = False
        self._unpaused = asyncio.Event()
        self._unpaused.set()
        self._schedule_lock = PrioritySemaphore()
        self._request_time = self._token_time = self._paused_until = self._cooldown_end = 0.0
        self._growth, self._last_overload_rate = 2.0, 0.0
        self._round_start, self._outcome_count, self._overload_count = monotonic(), 0, 0

    @property
    def is_throttling(self) -> bool:
        """False if `acquire` would not wait."""
        return bool(self._request_interval or self.token_interval) or not self._unpaused.is_set()

    @asynccontextmanager
    async def acquire(self, tokens: int) -> AsyncIterator[None]:
        """Space the exits from these blocks evenly, so that no interval exceeds the rate limits."""
        await self._unpaused.wait()  # All waiters resume together, even if the first causes another pause.
        async with self._schedule_lock:
            while (wait := max(self._request_time, self._token_time) - monotonic()) > 0 and not self._is_stopped:
                await asyncio.sleep(min(wait, 0.25))
            yield
            # Compensate for timers that fire about 1 ms late, which would cap the rate.
            start = monotonic() - 0.01
            self._request_time = max(self._request_time, start) + self._request_interval
            self._token_time = max(self._token_time, start) + self.token_interval * tokens

    def adjust_tokens(self, tokens: int) -> None:
        """Account for `tokens` more than the estimate that was passed to `acquire`."""
        self._token_time += self.token_interval * tokens

    def pause(self, seconds: float) -> None:
        if seconds and not self._is_stopped and (end_time := monotonic() + seconds) > self._paused_until:
            self._paused_until = end_time
            self._unpaused.clear()
            asyncio.get_running_loop().call_later(seconds, self._resume, end_time)
            if self._request_interval or self.token_interval:  # Queued requests have already passed `_unpaused`.
                self._request_time = max(self._request_time, end_time)

    def _resume(self, end_time: float) -> None:
        if end_time == self._paused_until:
            self._unpaused.set()

    def release_waiters(self) -> None:
        """Unblock `acquire`, so that its callers see that the run has stopped."""
        self._is_stopped = True
        self._unpaused.set()

    def record(self, is_overloaded: bool) -> None:
        """Count a response or an overload error. `limit` is updated once per round of `limit` outcomes."""
        self._outcome_count += 1
        self._overload_count += is_overloaded
        if self._outcome_count >= self.limit:
            now = monotonic()
            if self._outcome_count >= 32 or now - self._round_start >= 1:
                self._update_limit(self._overload_count / self._outcome_count, now - self._round_start, now)
                self._round_start, self._outcome_count, self._overload_count = now, 0, 0

    def _update_limit(self, overload_rate: float, seconds: float, now: float) -> None:
        # A constant rate of overload errors is not caused by this client, so it does not lower the limit again.
        if overload_rate > min(0.5, self._last_overload_rate + 0.1):
            self.limit = max(1, round(self.limit * (1 - overload_rate)))
            logger.info("%s is overloaded; the concurrency limit is now %d.", self._name, self.limit)
            self._growth, self._cooldown_end = (2, now) if overload_rate == 1 else (1.25, now + COOLDOWN_SECONDS)
        elif self.has_waiters and now >= self._cooldown_end and seconds * self._growth < self._max_round_seconds:
            max_limit = self._max_limit if seconds > CPU_BOUND_SECONDS else max(self.limit, INITIAL_LIMIT)
            self.limit = min(max_limit, self._max_limit, math.ceil(self.limit * self._growth))
        self._last_overload_rate = overload_rate
