"""OpenAI's chat and batch APIs, which DeepSeek, `vllm serve`, `llama-server` and others also implement."""

import io
import re
from functools import partial

import aiohttp
import orjson

from curation.models.hosted.adapter import (
    ApiAdapter,
    BatchFailed,
    Json,
    Results,
    build_content,
    encode_image,
    is_parameter_named,
)
from curation.models.hosted.connection import Connection
from curation.models.hosted.urls_and_keys import describe_server, get_base_url
from curation.models.parsing.logprobs import compute_option_probabilities
from curation.models.parsing.responses import add_schema_instruction
from curation.models.prompt_cache import compute_prefix_digest, list_prefixes
from curation.models.request import FINISH_REASONS, Completion, Message, Request, estimate_tokens
from curation.models.spec import Model
from curation.models.tokens import estimate_input_tokens

_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details")
_UNFINISHED = ("abort", "aborted", "error", "insufficient_system_resource")
_SAMPLING = ("temperature", "top_p", "logprobs")
_FORMATS = ("json_schema", "json_object", "prompt")
_UNSUPPORTED = re.compile(r"unsupported|not supported|instead", re.I)
_KNOWN_REFUSALS = {"api.openai.com": {"max_tokens"}, "api.deepseek.com": {"json_schema"}}
_ENDPOINT = "/v1/chat/completions"


def _build_content(message: Message, has_breakpoints: bool) -> str | list[Json]:
    if not message.images and (message.prefix_length is None or not has_breakpoints):
        return message.text
    urls = ["data:{};base64,{}".format(*encode_image(image)) for image in message.images]
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    if not has_breakpoints:
        return [*images, {"type": "text", "text": message.text}]
    return build_content(message, images, {"prompt_cache_breakpoint": {"mode": "explicit"}})


class OpenAI(ApiAdapter):
    path = "chat/completions"
    batches_path = "batches"
    max_batch_lines = 50_000
    max_batch_bytes = 190_000_000

    def __init__(self, model: Model) -> None:
        self._name = describe_server(model)
        self._refused = set(_KNOWN_REFUSALS.get(get_base_url(model).hostname or "", ()))
        self._bills_cache_writes = False
        """Such a server, as OpenAI from GPT-5.6, writes every long prompt unless it gets explicit breakpoints."""

    def build_headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def build_body(self, request: Request) -> Json:
        body: Json = {"model": request.model.source}
        if request.schema:
            accepted_mode = next(mode for mode in _FORMATS if mode not in self._refused)
            mode = request.model.structured_output or accepted_mode
            if mode == "json_schema":
                schema = {"name": "reply", "schema": request.schema, "strict": True}
                body["response_format"] = {"type": mode, mode: schema}
            else:
                request = add_schema_instruction(request)
                if mode == "json_object":
                    body["response_format"] = {"type": mode}
        if has_breakpoints := self._bills_cache_writes and "prompt_cache_options" not in self._refused:
            body["prompt_cache_options"] = {"mode": "explicit"}
            if prefixes := list_prefixes(request):
                body["prompt_cache_key"] = compute_prefix_digest(prefixes[-1])
        body["messages"] = [
            {"role": message.role, "content": _build_content(message, has_breakpoints)} for message in request.messages
        ]
        body["max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"] = request.max_tokens
        if "temperature" not in self._refused:
            body["temperature"] = request.temperature
        if request.top_p != 1 and "top_p" not in self._refused:
            body["top_p"] = request.top_p
        if request.weigh and "logprobs" not in self._refused:
            body |= {"logprobs": True, "top_logprobs": 5 if "top_logprobs" in self._refused else 10}
        return body | request.model.options

    def drop_refused_parameters(self, request: Request, body: Json, error_message: str) -> None:
        is_named = partial(is_parameter_named, error_message, request)
        refused = {name for name in _SAMPLING if name in body and is_named(name.replace("logprobs", "log_probs"))}
        if body.get("top_logprobs") == 10 and is_named("top_logprobs"):  # Some servers allow fewer alternatives.
            refused = refused - {"logprobs"} | {"top_logprobs"}
        if "max_tokens" in body and is_named("max_completion_tokens") and _UNSUPPORTED.search(error_message):
            refused.add("max_tokens")
        if "prompt_cache_options" in body and is_named("prompt_cache"):
            refused.add("prompt_cache_options")
        mode = body.get("response_format", {}).get("type")
        if mode in _FORMATS and (is_named("response_format") or is_named(mode)):
            refused.add(mode)
        self._refused |= refused
        self.implies_reasoning |= not refused.isdisjoint({"temperature", "max_tokens"})

    def parse_completion(self, request: Request, response: Json) -> Completion:
        choice = response["choices"][0]
        message, usage = choice["message"], response.get("usage") or {}
        if (reason := (choice.get("finish_reason") or "").lower()) in _UNFINISHED:
            raise LookupError(reason)
        text = message.get("content") or ""
        reasoned = any(map(message.get, _REASONING_FIELDS))
        if not isinstance(text, str):
            reasoned |= any(part["type"] == "thinking" for part in text)
            text = "".join(part["text"] for part in text if part["type"] == "text")
        scores = None
        if request.schema and request.weigh and (tokens := (choice.get("logprobs") or {}).get("content")):
            has_alternatives = all(token.get("top_logprobs") is not None for token in tokens)
            options = request.schema["properties"][request.weigh]["enum"]
            scores = compute_option_probabilities(tokens, request.weigh, options) if has_alternatives else None
        input_tokens = usage.get("prompt_tokens") or estimate_input_tokens(request)
        details = usage.get("prompt_tokens_details") or {}
        cached_tokens = details.get("cached_tokens") or usage.get("cache_read_input_tokens") or 0
        if cached_tokens > input_tokens:  # This server counts cached tokens separately.
            input_tokens += cached_tokens
        # Some services omit reasoning from `completion_tokens`, but not from `total_tokens` or the bill.
        visible_tokens = usage.get("completion_tokens") or estimate_tokens(text)
        output_tokens = max(visible_tokens, (usage.get("total_tokens") or 0) - input_tokens)
        reasoning_tokens = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        reasoned |= bool(reasoning_tokens) or output_tokens > visible_tokens
        finish = FINISH_REASONS.get("content_filter" if message.get("refusal") else reason, "stop")
        cache_write_tokens = details.get("cache_write_tokens") or 0
        self._bills_cache_writes |= cache_write_tokens > 0
        return Completion(
            text, finish, input_tokens, output_tokens, scores, cached_tokens, cache_write_tokens, reasoned
        )

    def build_batch_line(self, key: str, body: Json) -> bytes:
        return orjson.dumps({"custom_id": key, "method": "POST", "url": _ENDPOINT, "body": body})

    async def prepare_batch(self, connection: Connection, lines: list[bytes]) -> bytes:
        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field("file", io.BytesIO(b"\n".join([*lines, b""])), filename="requests.jsonl")
        file = await connection.send_json("POST", "files", form)
        return orjson.dumps({"input_file_id": file["id"], "endpoint": _ENDPOINT, "completion_window": "24h"})

    async def fetch_batch_results(self, connection: Connection, state: Json) -> Results | None:
        if state["status"] == "failed":
            codes = {str(error.get("code")) for error in (state.get("errors") or {}).get("data") or []}
            raise BatchFailed(
                f"{self._name} refused a batch ({', '.join(sorted(codes))}). If it exceeded your account's queue "
                "limit, set a lower max_concurrency. Run again to resume."
            )
        if state["status"] not in ("completed", "expired", "cancelled"):
            return None
        results = {}
        for file in filter(None, [state.get("output_file_id"), state.get("error_file_id")]):
            for line in map(orjson.loads, (await connection.send("GET", f"files/{file}/content")).splitlines()):
                if response := line.get("response"):
                    results[line["custom_id"]] = response["status_code"], response["body"]
        return results
