"""The request and response types that steps and all backends share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from curation.models.spec import Model

type Finish = Literal["stop", "truncated", "refused", "context_overflow", "request_too_large", "prompt_truncated"]
FINISH_REASONS: dict[str | None, Finish] = {
    **dict.fromkeys(("length", "max_tokens", "pause_turn"), "truncated"),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), "context_overflow"),
    **dict.fromkeys(("content_filter", "refusal"), "refused"),
}
SERVER_FAULTS = frozenset({"context_overflow", "request_too_large", "prompt_truncated"})
"""Values of `Completion.finish` that depend on the server's configuration, not on the model. They are never cached."""


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant"]
    text: str
    images: Sequence[bytes] = ()
    """PNG or JPEG files, shown before the text."""
    prefix_length: int | None = None
    """Marks the prompt up to this character of `text` for the provider's prompt cache. Set it if another request of
    this step is likely to repeat that prefix within minutes. It is in no cache key."""


@dataclass(frozen=True, slots=True)
class Request:
    model: Model
    messages: Sequence[Message]
    """Put text that many requests share first, so that servers can cache the prefix."""
    max_tokens: int
    """For the answer. Tokens for reasoning are added if the model needs them."""
    schema: dict[str, Any] | None = None
    """A JSON Schema object. Every backend requires all of its properties and allows no others."""
    weigh: str | None = None
    """An enum property of `schema` for which probabilities are returned. Its options must differ in the first token."""
    temperature: float = 0
    top_p: float = 1
    sample: int = 0
    """Distinguishes identical requests that must be sampled separately."""
    shortenable: bool = False
    """The step can shorten the prompt. If it leaves too few tokens for reasoning, `PROMPT_TOO_LONG` is raised."""


@dataclass(frozen=True, slots=True)
class Reply:
    """A complete, validated response, without reasoning text."""

    text: str = ""
    data: Any = None
    """The parsed JSON, if the request has a schema."""
    probabilities: dict[str, float] | None = None
    """For each option of `Request.weigh`, summing to 1, if the backend returns logprobs."""
    is_estimate: bool = field(default=False, compare=False)
    """Whether `plan` substituted it for an uncached response."""


@dataclass(frozen=True, slots=True)
class Completion:
    """What a backend returns to the gateway, not yet validated."""

    text: str
    finish: Finish
    input_tokens: int
    output_tokens: int
    probabilities: dict[str, float] | None = None
    cached_tokens: int = 0
    """The part of `input_tokens` read from the service's prompt cache."""
    cache_write_tokens: int = 0
    """The part of `input_tokens` written to that cache."""
    reasoned: bool = False
    """The server reported reasoning outside `text`."""


class Ask(Protocol):
    async def __call__(self, request: Request, expect: Callable[[], Reply] | None = None) -> Reply:
        """Send `request` through the gateway.

        Raise `RowDropped` (`truncated`, `refused`), `RowError` (such as `invalid_reply`) or `Stopped`. `plan` sends
        nothing and returns `expect()`: by default each enum's first option, or placeholder text of `max_tokens` / 2.
        """


def describe_request(request: Request) -> dict[str, Any]:
    """Return `request` as JSON, with the number of each message's images in place of their bytes."""
    messages = [{"role": item.role, "text": item.text, "images": len(item.images)} for item in request.messages]
    settings = {name: getattr(request, name) for name in ("schema", "max_tokens", "temperature", "sample")}
    return {"model": request.model.name, "messages": messages, **settings}


def estimate_tokens(text: str) -> int:
    return (len(text) + 3) // 4
