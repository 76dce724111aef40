"""Use of a provider's prompt cache: which prefixes to mark, and when to send the requests that share one.

Writing a prefix costs 1.25 times the input price and reading it 0.1 times, so a mark pays if a read follows in 28% of
cases. An entry is readable only once its first response has begun, and may expire after five minutes without a read.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import lru_cache

import orjson

from curation.models.priority import has_priority
from curation.models.request import Completion, Request
from curation.models.spec import Model
from curation.models.tokens import estimate_input_tokens

MIN_MARKED_TOKENS = 512
"""The lowest minimum of any provider. A mark below a model's own minimum is ignored and costs nothing."""
MIN_CACHED_TOKENS = 1024
"""The minimum of most models, which `plan` assumes."""
MAX_TRACKED_PREFIXES = 2**16


def prefers_concurrent_requests(model: Model) -> bool:
    """Whether requests that share a prefix should be sent together, unmarked.

    Another batch may take a day, and the requests of one run in any order, so all may write the prefix. A self-hosted
    engine keeps a prefix only while its requests are close in the queue.
    """
    return model.batch or not model.hosted or (model.price is not None and not model.price.input)


def list_prefixes(request: Request) -> list[Request]:
    """Return `request` cut at each of its marks, shortest first."""
    messages = request.messages
    return [
        replace(request, messages=[*messages[:index], replace(message, text=message.text[: message.prefix_length])])
        for index, message in enumerate(messages)
        if message.prefix_length is not None
    ]


def compute_prefix_digest(prefix: Request) -> str:
    """Providers put the schema before the messages, so it is part of every prefix."""
    digest = hashlib.sha256(orjson.dumps([prefix.model.model, prefix.schema]))
    for message in prefix.messages:
        for part in (message.role.encode(), *message.images, message.text.encode()):
            digest.update(part)
    return digest.hexdigest()[:32]


@dataclass(slots=True)
class _Prefix:
    is_long: bool | None = None
    """For a preamble, the messages before a request's last: whether it can be cached. None until it has been seen."""
    written: asyncio.Event | None = None
    """For a marked prefix: set once its first request has ended. None until that request has begun."""


class PromptCache:
    def __init__(self) -> None:
        self._get_prefix = lru_cache(MAX_TRACKED_PREFIXES)(lambda key: _Prefix())

    def select_marks(self, request: Request) -> Request:
        """Return `request` with a mark after a preamble that repeats, and without a last mark that would not pay."""
        *preamble, last = request.messages
        if last.prefix_length is not None and (
            prefers_concurrent_requests(request.model)
            or estimate_input_tokens(list_prefixes(request)[-1]) < MIN_MARKED_TOKENS
        ):
            request = replace(request, messages=[*preamble, last := replace(last, prefix_length=None)])
        if preamble:
            state = self._get_prefix(hash((request.model.model, *[(item.text, *item.images) for item in preamble])))
            if state.is_long is None:
                state.is_long = estimate_input_tokens(replace(request, messages=preamble)) >= MIN_MARKED_TOKENS
            elif state.is_long:
                preamble[-1] = replace(preamble[-1], prefix_length=len(preamble[-1].text))
                request = replace(request, messages=[*preamble, last])
        return request

    @asynccontextmanager
    async def schedule(self, prefix: Request) -> AsyncIterator[None]:
        """Admit the first request with `prefix` at once. Hold the others until it ends, and then give them priority."""
        state = self._get_prefix(compute_prefix_digest(prefix))
        if state.written:
            await state.written.wait()
            with has_priority.set(True):
                yield
        else:
            state.written = asyncio.Event()
            try:
                yield
            finally:
                state.written.set()

    def estimate_usage(self, request: Request, completion: Completion) -> Completion:
        """Return `completion` with the cache reads and writes that `plan` expects for `request`."""
        cached_tokens = marked_tokens = 0
        for prefix in list_prefixes(self.select_marks(request)):
            token_count = completion.input_tokens * estimate_input_tokens(prefix) // estimate_input_tokens(request)
            if token_count >= MIN_CACHED_TOKENS:
                state, marked_tokens = self._get_prefix(compute_prefix_digest(prefix)), token_count
                cached_tokens = token_count if state.written else cached_tokens
                state.written = asyncio.Event()
        return replace(completion, cached_tokens=cached_tokens, cache_write_tokens=marked_tokens - cached_tokens)
