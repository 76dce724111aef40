"""A semaphore with two priorities, for the queues that a request passes before it is sent."""

import asyncio
from collections import deque
from contextvars import ContextVar

has_priority: ContextVar[bool] = ContextVar("has_priority", default=False)
"""Whether the current task's request goes ahead of those without priority."""


class PrioritySemaphore:
    """Admits `limit` holders, first in first out within each value of `has_priority`."""

    def __init__(self, limit: int = 1) -> None:
        self.limit = limit
        """A change takes effect at the next release."""
        self._holder_count = 0
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._priority_waiters: deque[asyncio.Future[None]] = deque()

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiters or self._priority_waiters)

    async def __aenter__(self) -> None:
        if self._holder_count < self.limit and not self.has_waiters:
            self._holder_count += 1
            return
        waiter = asyncio.get_running_loop().create_future()
        (self._priority_waiters if has_priority.get() else self._waiters).append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():  # It was admitted before the cancellation arrived.
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._holder_count -= 1
        while self._holder_count < self.limit and (waiters := self._priority_waiters or self._waiters):
            if not (waiter := waiters.popleft()).done():
                self._holder_count += 1
                waiter.set_result(None)
