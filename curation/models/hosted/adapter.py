"""The interface that the OpenAI and Anthropic adapters implement, and their shared helpers."""

import base64
import re
from typing import Any, Protocol

from curation.errors import Stopped
from curation.models.hosted.connection import Connection
from curation.models.request import Completion, Message, Request

Json = dict[str, Any]
Results = dict[str, tuple[int, Any]]
"""The HTTP status and body of each completed request in a batch, by key."""


class BatchFailed(Stopped):
    """The service ran none of a batch."""


class ApiAdapter(Protocol):
    path: str
    batches_path: str
    max_batch_lines: int
    max_batch_bytes: int
    implies_reasoning: bool = False
    """The server has refused a parameter that only reasoning models refuse."""

    def build_headers(self, key: str | None) -> dict[str, str]: ...
    def build_body(self, request: Request) -> Json: ...
    def build_batch_line(self, key: str, body: Json) -> bytes: ...

    def parse_completion(self, request: Request, response: Json) -> Completion:
        """Raise `LookupError`, `TypeError` or `AttributeError` if `response` has an unexpected structure."""

    def drop_refused_parameters(self, request: Request, body: Json, error_message: str) -> None:
        """Omit from later bodies the parameters of `body` that `error_message` refuses."""

    async def prepare_batch(self, connection: Connection, lines: list[bytes]) -> bytes:
        """Return the body of the POST to `batches_path` that submits `lines`. Nothing is billed before that POST."""

    async def fetch_batch_results(self, connection: Connection, state: Json) -> Results | None:
        """Return None if `state`, the service's batch object, shows that the batch is running."""


def is_parameter_named(error_message: str, request: Request, name: str) -> bool:
    """Return whether `error_message` contains `name`, in any case, and cannot be quoting it from `request`."""
    pattern = re.compile(name.replace("_", "[_ -]?") + "(?![a-z])", re.I)
    return bool(pattern.search(error_message)) and not any(pattern.search(message.text) for message in request.messages)


def build_content(message: Message, image_parts: list[Json], mark: Json) -> list[Json]:
    """Return `image_parts` and the parts of the text, with `mark` in the last part of the message's prefix."""
    text, length = message.text, message.prefix_length
    if length is not None and not text[length:].strip():  # Anthropic refuses a blank part.
        length = len(text)
    if length is None or not text[:length].strip():
        prefix, rest = image_parts, text
    else:
        prefix, rest = [*image_parts, {"type": "text", "text": text[:length]}], text[length:]
    if prefix and length is not None:
        prefix = [*prefix[:-1], prefix[-1] | mark]
    return [*prefix, {"type": "text", "text": rest}] if rest.strip() else prefix


def encode_image(image: bytes) -> tuple[str, str]:
    """Return the media type and the base64 encoding of `image`."""
    return "image/png" if image.startswith(b"\x89PNG") else "image/jpeg", base64.b64encode(image).decode()
