"""Generates schemas/ and docs/settings.md from the code. Run `python -m scripts.generate`; a test checks the result."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import create_model

from curation.api.init import describe_settings
from curation.engine.recipe.class_loading import get_settings_class, load_built_in
from curation.engine.recipe.schema import DatasetSection, InputSection, Limits, Recipe, StepSection
from curation.models.spec import Model
from curation.readers import READERS
from curation.settings import Prompt, Settings
from curation.steps import SHAPES, STEPS
from curation.store.records import Manifest, Run

ROOT = Path(__file__).parent.parent
TEXT = {"type": "string"}


def load_settings_classes(registry: dict[str, str]) -> dict[str, type[Settings]]:
    return {name: get_settings_class(load_built_in(path)) for name, path in registry.items()}


def build_recipe_schema() -> dict[str, Any]:
    """Return the schema of a recipe file: any key may come from `extends`, and the short forms are allowed."""
    steps = {
        name: (
            create_model(f"{name}_step", __base__=(StepSection, settings_class), __config__={"extra": "forbid"}) | None,
            None,
        )
        for name, settings_class in load_settings_classes(STEPS).items()
    }
    inputs: Any = str | list[str]
    for name, settings_class in load_settings_classes(READERS).items():
        inputs |= create_model(f"{name}_input", __base__=(InputSection, settings_class), __config__={"extra": "forbid"})
    schema = create_model(
        "Recipe",
        __base__=Recipe,
        input=(inputs, None),
        models=(dict[str, str | Model | list[str | Model]], None),
        steps=(create_model("steps", __config__={"extra": "allow"}, **steps) | None, None),
    ).model_json_schema()
    for definition in [schema, *schema["$defs"].values()]:
        definition.pop("required", None)
        if "paths" in definition.get("properties", {}):
            definition["properties"]["paths"]["type"] = ["string", "array"]
    schema["$defs"]["Prompt"] = TEXT | {"description": "The path of a Jinja template."}
    return schema


def build_column_schema(dtype: pl.DataType) -> dict[str, Any]:
    if isinstance(dtype, pl.List):
        return {"type": "array", "items": build_column_schema(dtype.inner)}
    if isinstance(dtype, pl.Struct):
        return {
            "type": "object",
            "properties": {field.name: build_column_schema(field.dtype) for field in dtype.fields},
        }
    types = {"integer": dtype.is_integer(), "number": dtype.is_float(), "boolean": dtype == pl.Boolean, "string": True}
    return {"type": [next(name for name, matches in types.items() if matches), "null"]}


def iter_schemas() -> Iterator[tuple[str, dict[str, Any]]]:
    yield "recipe", build_recipe_schema()
    yield "manifest", Manifest.model_json_schema()
    yield "run", Run.model_json_schema()
    for name, path in SHAPES.items():
        columns = {"id": TEXT} | {
            key: build_column_schema(dtype) for key, dtype in load_built_in(path).contract.items()
        }
        yield f"dataset-{name}", {"title": name, "type": "object", "properties": columns, "required": list(columns)}


def render_table(title: str, settings_class: type[Settings]) -> Iterator[str]:
    rows = []
    for name, default, description in describe_settings(settings_class):
        field = settings_class.model_fields[name]
        default_text = (
            "built in" if field.annotation is Prompt else "" if default is None else f"`{json.dumps(default)}`"
        )
        rows.append(
            " | ".join(cell.replace("|", r"\|") for cell in (f"`{field.alias or name}`", default_text, description))
        )
    if rows:
        yield from (f"\n{title}\n", "| Setting | Default | Meaning |", "|---|---|---|", *(f"| {row} |" for row in rows))


def render_settings_page() -> Iterator[str]:
    yield "# Settings\n\nGenerated from the code by `python -m scripts.generate`. See also [recipes](recipes.md)."
    yield from render_table("## A recipe", Recipe)
    yield from render_table("### `datasets.NAME`", DatasetSection)
    yield from render_table("### `limits`", Limits)
    yield from render_table("### `models.ROLE`", Model)
    yield from render_table("## `input`", InputSection)
    for name, settings_class in load_settings_classes(READERS).items():
        yield from render_table(f"### With the `{name}` reader", settings_class)
    yield from render_table("## Every step", StepSection)
    for name, settings_class in load_settings_classes(STEPS).items():
        yield from render_table(f"### `{name}`", settings_class)


def generate_files() -> dict[Path, str]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    files = {ROOT / f"schemas/{name}.json": json.dumps(dialect | schema, indent=1) for name, schema in iter_schemas()}
    files[ROOT / "docs/settings.md"] = "\n".join(render_settings_page())
    return {file: f"{text}\n" for file, text in files.items()}


if __name__ == "__main__":
    for file, text in generate_files().items():
        file.write_text(text, encoding="utf-8")
