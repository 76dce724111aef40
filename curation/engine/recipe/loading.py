"""Loads a recipe: YAML parsing, `extends`, command-line overrides and validation."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

import curation
from curation.engine.recipe.schema import (
    Recipe,
    wrap_sql,
)
from curation.errors import UsageError
from curation.models.spec import Model

MAX_RECIPE_BYTES = 1 << 20


def list_built_in_recipes() -> dict[str, Path]:
    package = Path(curation.__file__).parent
    directory = package / "pipelines" if (package / "pipelines").is_dir() else package.parent / "pipelines"
    return {file.stem: file for file in sorted(directory.glob("*.yaml"))}


def load_recipe(
    source: str | os.PathLike[str] | Mapping[str, Any], changes: Mapping[str, Any]
) -> tuple[Recipe, list[Path]]:
    """Return the recipe with `changes` (dotted key to value), and the base directories of its relative paths."""
    if isinstance(source, Mapping):
        name = Path(str(source.get("extends") or "recipe")).stem
        data, files = _extend_recipe(_copy_containers(source), name, Path.cwd(), [])
    elif isinstance(source, str | os.PathLike):
        data, files = _read_recipe(os.fspath(source), Path.cwd(), [])
    else:
        raise UsageError(f"`recipe` must be a name, a path or a dict, not a {type(source).__name__}.")
    changes = dict(changes)
    if default_models := changes.pop("models.*", None):
        changes = {f"models.{role}": default_models for role in _list_declared_roles(data)} | changes
    for key, value in sorted(changes.items(), key=lambda item: item[0].count(".")):  # Parents before children.
        path = key.split(".")
        if path[0] not in Recipe.model_fields:
            if len(path) == 1:
                raise UsageError(f"--set {key}: write STEP.KEY=VALUE, such as --set length.min_words=3.")
            path.insert(0, "steps")
        if key == "extends":
            raise UsageError("--set cannot change `extends`. Name the other recipe instead.")
        change = reduce(lambda inner, part: {part: inner}, reversed(path), value)
        data = _merge_values(data, _expand_shorthand(change))
    directories = [Path.cwd()] * isinstance(source, Mapping) + [file.parent for file in files]
    return validate_settings(Recipe, data, "", directories), directories


def _list_declared_roles(data: dict[str, Any]) -> list[str]:
    """Return the keys of `models` and each step's `role`. `data` has not been validated."""
    sections: list[dict] = [data[key] if isinstance(data.get(key), dict) else {} for key in ("models", "steps")]
    models, steps = sections
    return [*models, *(step["role"] for step in steps.values() if isinstance(step, dict) and "role" in step)]


def _read_recipe(name: str, directory: Path, visited_files: list[Path]) -> tuple[dict[str, Any], list[Path]]:
    file = list_built_in_recipes().get(name) or (directory / Path(name).expanduser()).resolve()
    if not file.is_file():
        choices = format_choices(name, list_built_in_recipes())
        raise UsageError(f"There is no recipe '{name}'. Give a YAML file, or {choices}")
    if file in visited_files:
        raise UsageError(f"{file} extends itself.")
    if file.stat().st_size > MAX_RECIPE_BYTES:
        raise UsageError(f"{file} is over 1 MB, which is too large for a recipe. Data goes in --input.")
    data = parse_yaml(file.read_bytes(), str(file))
    if not isinstance(data, dict):
        raise UsageError(f"{file} is not a recipe. `curation init` writes one to edit.")
    return _extend_recipe(data, file.stem, file.parent, [*visited_files, file])


def _extend_recipe(
    data: dict[str, Any], default_name: str, directory: Path, visited_files: list[Path]
) -> tuple[dict[str, Any], list[Path]]:
    data = {"name": default_name} | _expand_shorthand({key: value for key, value in data.items() if value is not None})
    if "extends" not in data:
        return data, visited_files
    base, files = _read_recipe(extends := str(data["extends"]), directory, visited_files)
    return _merge_values(base, data | {"extends": extends}), files


def _copy_containers(value: Any) -> Any:
    """Copy the mappings and sequences of a recipe as dicts and lists, which loading changes in place."""
    if isinstance(value, Mapping):
        return {key: _copy_containers(item) for key, item in value.items()}
    return list(map(_copy_containers, value)) if isinstance(value, list | tuple) else value


def _expand_shorthand(data: dict[str, Any]) -> dict[str, Any]:
    """Wrap a single model or path in a list, and replace an empty step section with a mapping."""

    def to_list(value: Any) -> list:
        return value if isinstance(value, list) else [value]

    if isinstance(roles := data.get("models"), dict):  # A mapping without `model` holds settings for every model.
        overrides = {role: item for role, item in roles.items() if isinstance(item, dict) and "model" not in item}
        data["models"] = {role: to_list(models) for role, models in roles.items()} | overrides
    if isinstance(data.get("input"), str | list):
        data["input"] = {"paths": data["input"]}
    if isinstance(data.get("input"), dict) and "paths" in data["input"]:
        data["input"]["paths"] = to_list(data["input"]["paths"])
    for section in data["datasets"].values() if isinstance(data.get("datasets"), dict) else ():
        if isinstance(section, dict) and "where" in section:
            section["where"] = wrap_sql(section["where"])
    if isinstance(data.get("steps"), dict):
        data["steps"] = {name: {} if section is None else section for name, section in data["steps"].items()}
    return data


def _merge_values(base: Any, change: Any) -> Any:
    if isinstance(base, dict) and isinstance(change, dict):
        return base | {key: _merge_values(base.get(key), value) for key, value in change.items()}
    if isinstance(base, list) and isinstance(change, dict):  # settings for each model of a role
        models = [model.model_dump(exclude_unset=True) if isinstance(model, Model) else model for model in base]
        return [_merge_values({"model": model} if isinstance(model, str) else model, change) for model in models]
    return change


class _Loader(yaml.SafeLoader):
    """Rejects duplicate keys and aliases, and parses `no` as a string (the language code), not as false."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        first: dict[str, yaml.Node] = {}
        for key, _ in node.value:
            if first.setdefault(str(key.value), key) is not key:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="a recipe has no aliases; use `extends`", problem_mark=self.get_mark())
        return super().compose_node(parent, index)


_Loader.add_constructor(
    "tag:yaml.org,2002:bool", lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value)
)


def parse_yaml(text: str | bytes, location: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:  # Its message quotes the line, which may hold an API key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{location}{line}: {error.problem}.") from None
    except yaml.YAMLError, RecursionError, TypeError, ValueError:
        raise UsageError(f"{location} is not YAML that can be read.") from None


def validate_settings[M: BaseModel](model_class: type[M], data: Any, location: str, directories: list[Path]) -> M:
    """Return `data` as `model_class`, or raise `UsageError` with one line per validation error."""
    try:
        return model_class.model_validate(data, context={"directories": directories})
    except ValidationError as error:
        lines = []
        for detail in error.errors():
            message = re.sub("^Value error, ", "", detail["msg"])
            if detail["type"] == "extra_forbidden":
                keys = _list_keys(model_class, detail["loc"][:-1])
                message = f"no such setting; use {format_choices(str(detail['loc'][-1]), keys)}"
            lines.append(f"{'.'.join(map(str, filter(str, [location, *detail['loc']])))}: {message}")
        raise UsageError("\n".join(lines)) from None


def _list_keys(model_class: Any, path: tuple) -> list[str]:
    """Return the valid keys of the section at `path`."""
    if not (isinstance(model_class, type) and issubclass(model_class, BaseModel)):
        return [key for inner in get_args(model_class) for key in _list_keys(inner, path)]
    fields = {field.alias or name: field for name, field in model_class.model_fields.items()}
    for depth, part in enumerate(path):
        if part in fields:
            return _list_keys(fields[part].annotation, path[depth + 1 :])
    return list(fields)


def format_choices(name: str, choices: Iterable[str]) -> str:
    """Format the end of an error message about the unknown `name`, with the closest of `choices`."""
    closest = difflib.get_close_matches(name, names := list(choices), n=1)
    suggestion = f" Did you mean {closest[0]}?" if closest else ""
    return f"one of: {', '.join(names) or '(there are none)'}.{suggestion}"
