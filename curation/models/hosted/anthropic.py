"""Anthropic's messages and batch APIs. They return no logprobs, and newer models refuse sampling settings."""

import re
from dataclasses import replace

import orjson

from curation.models.hosted.adapter import ApiAdapter, Json, Results, build_content, encode_image, is_parameter_named
from curation.models.hosted.connection import Connection, infer_status
from curation.models.parsing.responses import add_schema_instruction
from curation.models.parsing.schema import make_schema_strict
from curation.models.request import FINISH_REASONS, Completion, Message, Request

_UNSUPPORTED = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "minItems", "maxItems", "uniqueItems"),
)


def _build_content(message: Message) -> str | list[Json]:
    if not message.images and message.prefix_length is None:
        return message.text
    sources = [{"type": "base64", "media_type": mime, "data": data} for mime, data in map(encode_image, message.images)]
    images = [{"type": "image", "source": source} for source in sources]
    return build_content(message, images, {"cache_control": {"type": "ephemeral"}})


class Anthropic(ApiAdapter):
    path = "messages"
    batches_path = "messages/batches"
    max_batch_lines = 100_000
    max_batch_bytes = 240_000_000
    _refuses_schema = False

    def build_headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def build_body(self, request: Request) -> Json:
        mode = request.model.structured_output or ("prompt" if self._refuses_schema else "json_schema")
        if request.schema and mode == "prompt":
            request = replace(add_schema_instruction(request), schema=None)
        messages = [message for message in request.messages if message.role != "system"]
        turns = [{"role": message.role, "content": _build_content(message)} for message in messages]
        body: Json = {"model": request.model.source, "max_tokens": request.max_tokens, "messages": turns}
        if system := [message for message in request.messages if message.role == "system"]:
            text = "\n\n".join(message.text for message in system)
            body["system"] = _build_content(Message("system", text, (), system[0].prefix_length))
        body |= request.model.options
        if request.schema:
            output_format = {"type": "json_schema", "schema": make_schema_strict(request.schema, _UNSUPPORTED)}
            body["output_config"] = body.get("output_config", {}) | {"format": output_format}
        return body

    def drop_refused_parameters(self, request: Request, body: Json, error_message: str) -> None:
        if request.schema and re.search(r"not support|unsupported|not permitted|unknown", error_message, re.I):
            names = ("output_config(?!.format.schema)", "output_format", "structured_outputs?")
            self._refuses_schema |= any(is_parameter_named(error_message, request, name) for name in names)

    def parse_completion(self, request: Request, response: Json) -> Completion:
        text = "".join(block["text"] for block in response["content"] if block["type"] == "text")
        usage = response["usage"]
        cached, stored = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
        input_tokens, finish = (
            usage["input_tokens"] + cached + stored,
            FINISH_REASONS.get(response["stop_reason"], "stop"),
        )
        thinking_tokens = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
        reasoned = bool(thinking_tokens) or any(block["type"].endswith("thinking") for block in response["content"])
        return Completion(text, finish, input_tokens, usage["output_tokens"], None, cached, stored, reasoned)

    def build_batch_line(self, key: str, body: Json) -> bytes:
        return orjson.dumps({"custom_id": key, "params": body})

    async def prepare_batch(self, connection: Connection, lines: list[bytes]) -> bytes:
        return b'{"requests":[%b]}' % b",".join(lines)

    async def fetch_batch_results(self, connection: Connection, state: Json) -> Results | None:
        if state["processing_status"] != "ended":
            return None
        results, path = {}, f"{self.batches_path}/{state['id']}/results"
        for line in map(orjson.loads, (await connection.send("GET", path)).splitlines()):
            result = line["result"]
            if result["type"] == "succeeded":
                results[line["custom_id"]] = 200, result["message"]
            elif result["type"] == "errored":
                results[line["custom_id"]] = infer_status(result["error"]["error"]["type"]), result["error"]
        return results
