"""Maps the JSON Schemas of `annotate` outputs to Polars types."""

from typing import Any

import polars as pl

from curation.engine.recipe.loading import format_choices
from curation.errors import RowError
from curation.models.request_helpers import Schema

FREE_TEXT_TOKENS = 256
_DTYPES = {"boolean": pl.Boolean(), "integer": pl.Int64(), "number": pl.Float64(), "string": pl.String()}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_KEYWORDS = {
    *("type", "enum", "title", "description", "items", "properties", "required", "additionalProperties"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "minItems", "maxItems", "uniqueItems"),
}


def get_dtype(schema: Any) -> pl.DataType:
    """Raise `ValueError` unless `schema` has one type, which may be nullable, and only supported keywords."""
    if not isinstance(schema, dict):
        raise ValueError("write a JSON Schema, such as {type: integer, minimum: 1, maximum: 5}")
    if unknown := sorted(map(str, schema.keys() - _KEYWORDS)):
        raise ValueError(f"'{unknown[0]}' is not supported. Use {format_choices(unknown[0], sorted(_KEYWORDS))}")
    declared = schema.get("type", [])
    types = {str(name) for name in (declared if isinstance(declared, list) else [declared])}
    types |= {_JSON_TYPES.get(type(option), "?") for option in schema.get("enum", []) if option is not None}
    match sorted(types - {"null"} - ({"integer"} if "number" in types else set())):
        case ["array"] if "items" in schema:
            return pl.List(get_dtype(schema["items"]))
        case ["object"] if schema.get("properties"):
            return pl.Struct({name: get_dtype(child) for name, child in schema["properties"].items()})
        case [name] if name in _DTYPES:
            return _DTYPES[name]
    raise ValueError(f"give one `type`: {', '.join(_DTYPES)}, array (with `items`) or object (with `properties`)")


def has_free_text(schema: Schema) -> bool:
    """Whether a value can hold a string that is not an `enum` option, and so could copy the row's text."""
    children = [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]
    return any(map(has_free_text, children)) or (get_dtype(schema) == pl.String and "enum" not in schema)


def estimate_max_tokens(schema: Schema) -> int:
    """Return an upper bound on the tokens of a typical value, with its punctuation."""
    if properties := schema.get("properties"):
        return 8 + sum(4 + len(name) + estimate_max_tokens(child) for name, child in properties.items())
    if items := schema.get("items"):
        return min(schema.get("maxItems", 16) * estimate_max_tokens(items), 4 * FREE_TEXT_TOKENS)
    if has_free_text(schema):
        return 4 + min(schema.get("maxLength", FREE_TEXT_TOKENS), 16 * FREE_TEXT_TOKENS)
    return 4 + max(len(str(option).encode()) for option in schema.get("enum", [2**32]))


def convert_value(value: Any, dtype: Any) -> Any:
    """Return `value` as Polars accepts it for `dtype`. JSON Schema's integers include 3.0 and have no size limit."""
    if isinstance(value, dict):
        return {field.name: convert_value(value[field.name], field.dtype) for field in dtype.fields}
    if isinstance(value, list):
        return [convert_value(item, dtype.inner) for item in value]
    if value is None or not dtype.is_numeric():
        return value
    if dtype.is_integer() and abs(value) >= 2**63:
        raise RowError("invalid_reply")
    return int(value) if dtype.is_integer() else float(value)
