"""Prepares a version's manifest and recipe for publication."""

import re
from typing import Any

import polars as pl
import yaml

from curation.engine.recipe.class_loading import get_settings_class, load_built_in
from curation.models.spec import Model
from curation.pii import find_personal, mask
from curation.readers import READERS
from curation.settings import Settings
from curation.steps import STEPS
from curation.steps.generic.nested_text import map_strings
from curation.store.records import Manifest

_DIRECTORIES = re.compile(r"^(\w+:)?(?:~\w*|\.\.?|[A-Za-z]:)?[/\\](?:[^\n]*[/\\])?(?=[^\s/\\]+[/\\]?\Z)")


def strip_paths(manifest: Manifest) -> Manifest:
    """Reduce each path in the recipe, such as a model's, to its last component, and mask input file names."""
    names = pl.Series([file.name for file in manifest.inputs], dtype=pl.String)
    masked = zip(manifest.inputs, mask(names, find_personal(names)), strict=True)
    inputs = [file.model_copy(update={"name": name}) for file, name in masked]
    recipe = map_strings(manifest.recipe, lambda text: _DIRECTORIES.sub(r"\1", text))
    return manifest.model_copy(update={"recipe": recipe, "inputs": inputs})


def render_recipe(manifest: Manifest) -> str:
    """Return YAML that resolves to the version's recipe, with only the settings that differ from the defaults."""
    recipe: dict[str, Any] = manifest.recipe | {"name": manifest.name}
    recipe["input"] = _drop_defaults(recipe["input"], _load_settings(READERS[recipe["input"]["reader"]]))
    recipe["models"] = {
        role: [{"model": spec["model"]} | _drop_defaults(spec, Model) for spec in specs]
        for role, specs in recipe["models"].items()
    }
    recipe["steps"] = {
        name: _drop_defaults(step, _load_settings(STEPS[uses]))
        if (uses := step.get("uses", name)) in STEPS
        else {"uses": "FILE.py:CLASS"} | step
        for name, step in recipe["steps"].items()
    }
    return yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True)


def _load_settings(import_path: str) -> type[Settings]:
    return get_settings_class(load_built_in(import_path))


def _drop_defaults(values: dict[str, Any], settings_class: type[Settings]) -> dict[str, Any]:
    """`Local` settings are null in both a manifest and the portable defaults, so they are dropped too."""
    defaults = settings_class.model_construct().to_portable_dict()
    return {
        key: {name: item for name, item in value.items() if item is not None} if isinstance(value, dict) else value
        for key, value in values.items()
        if value != defaults.get(key)
    }
