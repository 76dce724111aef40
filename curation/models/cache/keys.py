"""Response cache keys. They are stored data: any change here makes paid responses miss the cache."""

import hashlib

import orjson

from curation.models.cache.response_cache import KEY_DIGITS
from curation.models.request import Request
from curation.models.spec import Model

_IMPLICIT_REASONING_TOKENS = 8192
"""Release 0.1 keyed some hosted models that had no `reasoning_tokens` with this value."""


def build_key_prefixes(model: Model, cache_id: int) -> list[bytes]:
    """Serialize the settings of `model` that affect a response.

    New responses use the last prefix. An earlier one applies to a request that is already cached under it.
    """
    implicit = [_IMPLICIT_REASONING_TOKENS] if model.hosted and model.reasoning_tokens is None else []
    explicit_zero = ["disabled"] if model.reasoning_tokens == 0 else []  # Release 0.1 keyed 0 like an unset value.
    suffix = [model.structured_output, model.options, model.output_affecting_arguments]
    return [
        orjson.dumps([model.model, cache_id, model.context_tokens, tokens, *suffix], option=orjson.OPT_SORT_KEYS)
        for tokens in [*implicit, model.reasoning_tokens or 0, *explicit_zero]
    ]


def serialize_request(request: Request, attempt: int) -> bytes:
    messages = [
        (message.role, message.text, [hashlib.sha256(image).hexdigest() for image in message.images])
        for message in request.messages
    ]
    sampling = (request.max_tokens, float(request.temperature), float(request.top_p), request.sample, attempt)
    return orjson.dumps((messages, request.schema, request.weigh, sampling))


def compute_key(prefix: bytes, serialized: bytes) -> str:
    return hashlib.sha256(prefix + serialized).hexdigest()[:KEY_DIGITS]
