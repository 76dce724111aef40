"""Conversion of a model's text to a validated `Reply`, and the request that follows an invalid response."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import orjson

from curation.models.parsing.enum_extraction import extract_verdicts, find_stated_options, has_trailing_hedge
from curation.models.parsing.latex_repair import repair_backslashes
from curation.models.parsing.schema import Schema, make_schema_strict, normalize_value
from curation.models.request import Message, Reply, Request

_OPEN, _CLOSE = r"(?:<think(?:ing)?>|\[THINK\])", r"(?:</think(?:ing)?>|\[/THINK\])"
_BLOCK = re.compile(rf"{_OPEN}.*?{_CLOSE}|\A{_OPEN}.*", re.S)
# Some chat templates open the block themselves, so the response has only the closing tag.
# A server that strips special tokens leaves only the names of gpt-oss's channels.
_UNOPENED_BLOCK = re.compile(rf"\A.*(?:{_CLOSE}|<\|channel\|>final<\|message\|>)|\Aanalysis.*assistantfinal", re.S)
_MARKERS = ("think>", "thinking>", "THINK]", "<|channel|>", "assistantfinal")
_SCHEMA_INSTRUCTION = "Reply with one json object and nothing else. It must fit this JSON Schema: "
_FENCE = re.compile(r"```(?:json)?\s*(.*)```", re.S)
_BRACES = re.compile(r"\{[^{}]*\}")


def strip_reasoning(text: str) -> str:
    text = text.strip()
    is_json = text.startswith("{") and text.endswith("}")  # A tag inside JSON is quoted text.
    if is_json or not any(marker in text for marker in _MARKERS):
        return text
    return _UNOPENED_BLOCK.sub("", _BLOCK.sub("", text)).strip()


@lru_cache(maxsize=256)
def _build_validator(schema: bytes) -> Any:
    import jsonschema_rs

    return jsonschema_rs.validator_for(make_schema_strict(orjson.loads(schema)))


def _parse_json(text: str) -> Any:
    fenced = _FENCE.fullmatch(text)
    with suppress(ValueError):
        return orjson.loads(repair_backslashes(fenced[1] if fenced else text))
    return None


def _iter_embedded_objects(text: str) -> Iterator[Any]:
    """Yield the outermost JSON objects in the prose `text`."""
    text, decoder, end = repair_backslashes(text), json.JSONDecoder(), 0
    while (start := text.find("{", end)) >= 0:
        end = start + 1
        with suppress(ValueError, RecursionError):
            end = decoder.raw_decode(text, start)[1]
            yield orjson.loads(text[start:end])


def _extract_data(text: str, schema: Schema) -> Any:
    """Return the one value in `text` that satisfies `schema`, or None."""
    is_valid, data = _build_validator(orjson.dumps(schema)).is_valid, _parse_json(text)
    if data is not None and is_valid(data):
        return data
    if isinstance(data, dict | list):
        data = normalize_value(data, schema, schema)
        return data if is_valid(data) else None
    objects = (normalize_value(value, schema, schema) for value in _iter_embedded_objects(text))
    candidates = list(filter(is_valid, objects))
    prose = _BRACES.sub(" ", text)
    if candidates:
        data = candidates[0]
        is_consistent = all(candidate == data for candidate in candidates) and all(
            find_stated_options(prose, name, child, len(data) == 1) <= {data[name], None}
            for name, child in schema.get("properties", {}).items()
        )
        return data if is_consistent and not has_trailing_hedge(text.partition("{")[0]) else None
    return extract_verdicts(text, schema) if "{" not in text else None


def parse_response(request: Request, text: str, probabilities: dict[str, float] | None) -> Reply | None:
    """Return the reply, or None if `text` is empty or has no unambiguous value that satisfies `request.schema`."""
    if request.schema is None:
        return Reply(text) if text else None
    data = _extract_data(text, request.schema)
    return None if data is None else Reply(text, data, probabilities)


def add_schema_instruction(request: Request) -> Request:
    """Return `request` with its schema at the end of the system message."""
    instruction = _SCHEMA_INSTRUCTION + orjson.dumps(request.schema).decode()
    first, *rest = request.messages
    if first.role == "system":
        return replace(request, messages=[replace(first, text=f"{first.text}\n\n{instruction}"), *rest])
    return replace(request, messages=[Message("system", instruction), *request.messages])


def build_repair_request(request: Request, invalid_text: str) -> Request:
    """Return the next attempt's request: unchanged after malformed JSON, otherwise with the schema in its prompt."""
    is_malformed = invalid_text.startswith("{") and _parse_json(invalid_text) is None
    return request if is_malformed or request.schema is None else add_schema_instruction(request)


def build_default_value(schema: dict[str, Any]) -> Any:
    if "enum" in schema:
        return schema["enum"][0]
    match schema.get("type"):
        case "object":
            return {name: build_default_value(child) for name, child in schema.get("properties", {}).items()}
        case "array":
            return [build_default_value(schema.get("items", {}))] * max(1, schema.get("minItems", 1))
        case "integer" | "number":
            return schema.get("minimum", 1)
        case "boolean":
            return True
    return "text"


def build_typical_reply(request: Request, expected: Reply | None) -> Reply:
    """Return the reply that a dry run substitutes for an uncached response."""
    if expected is None and request.schema is None:
        return Reply("The " * (request.max_tokens // 2))
    reply = expected or Reply(data=build_default_value(request.schema or {}))
    return reply if reply.text else replace(reply, text=orjson.dumps(reply.data).decode())
