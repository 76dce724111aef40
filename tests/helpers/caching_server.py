"""A scripted server with the providers' documented prompt caching, at four characters a token.

A model's name ends in its rules. All cache from 1,024 tokens, bill a read at 0.1 times the input price, and make an
entry readable only once its response is sent. No entry is evicted early or missed through routing.

- `anthropic`: only at `cache_control`, for 5 minutes. A write costs 1.25 times.
- `explicit` (OpenAI from GPT-5.6): at `prompt_cache_breakpoint`, and at the prompt's end unless the mode is `explicit`,
  for 30 minutes. A write costs 1.25 times.
- `automatic` (earlier OpenAI models): at every 128 tokens, for 5 minutes. A write is free, and breakpoints are refused.
"""

import asyncio
import hashlib
import json
import time
from collections import Counter
from itertools import pairwise

from aiohttp import web

from tests.helpers.scripted_server import ScriptedServer, build_completion, build_error

MIN_CHARACTERS, BLOCK_CHARACTERS = 4 * 1024, 4 * 128
TTL_SECONDS = {"anthropic": 300, "explicit": 1800, "automatic": 300}
WRITE_FACTORS = {"anthropic": 1.25, "explicit": 1.25, "automatic": 1}
READ_FACTOR = 0.1


def parse_prompt(body):
    """Return the prompt's text, starting with its schema, and the offsets of its marks."""
    text, offsets = json.dumps(body.get("response_format") or body.get("output_config")), []
    for content in [body.get("system", ""), *(message["content"] for message in body["messages"])]:
        for part in [{"text": content}] if isinstance(content, str) else content:
            text += part["text"]
            if "cache_control" in part or "prompt_cache_breakpoint" in part:
                offsets.append(len(text))
    return text, offsets


class CachingServer(ScriptedServer):
    """`reply(model, text)` returns the response's JSON data."""

    def __init__(self, reply, latency_seconds=0.0):
        super().__init__(reply)
        self.latency_seconds = latency_seconds
        self.billed_tokens = Counter()
        """By model, in tokens at the full input price."""
        self.cached_tokens = 0
        self._expiry_times = {}

    def list_routes(self):
        return [*super().list_routes(), web.post("/v1/messages", self.chat)]

    async def answer(self, body):
        model, rules = body["model"], body["model"].rpartition("-")[2]
        if rules == "automatic" and "prompt_cache_options" in body:
            return build_error(400, "prompt_cache_options is not supported on this model.")
        self.requests.append(body)
        text, offsets = parse_prompt(body)
        if rules == "automatic":
            offsets = range(0, len(text) + 1, BLOCK_CHARACTERS)
        elif rules == "explicit" and body.get("prompt_cache_options") != {"mode": "explicit"}:
            offsets.append(len(text))
        digest, keys = hashlib.sha256(model.encode()), {}
        for start, end in pairwise([0, *offsets]):
            digest.update(text[start:end].encode())
            if end >= MIN_CHARACTERS:
                keys[end // 4] = digest.digest()
        now = time.monotonic()
        cached = max((count for count, key in keys.items() if self._expiry_times.get(key, 0) > now), default=0)
        written = max(keys, default=0) - cached
        uncached = len(text) // 4 - cached - written
        self.billed_tokens[model] += uncached + READ_FACTOR * cached + WRITE_FACTORS[rules] * written
        self.cached_tokens += cached
        await asyncio.sleep(self.latency_seconds)
        self._expiry_times |= dict.fromkeys(keys.values(), time.monotonic() + TTL_SECONDS[rules])
        content = json.dumps(self.reply(model, text))
        if rules == "anthropic":
            usage = {"cache_read_input_tokens": cached, "cache_creation_input_tokens": written}
            usage |= {"input_tokens": uncached, "output_tokens": 6}
            blocks = [{"type": "text", "text": content}]
            return web.json_response({"content": blocks, "stop_reason": "end_turn", "usage": usage})
        details = {"cached_tokens": cached} | ({"cache_write_tokens": written} if rules == "explicit" else {})
        usage = {"prompt_tokens": len(text) // 4, "completion_tokens": 6, "prompt_tokens_details": details}
        return web.json_response(build_completion(body, content) | {"usage": usage})

    def build_spec(self, model):
        return f"{'anthropic' if model.endswith('anthropic') else 'openai'}:{model}@{self.url}"
