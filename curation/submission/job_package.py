"""Builds the job package: a directory with the local files that a submitted job needs. It contains no API key."""

import json
import re
import shutil
import sys
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

from curation.engine.executors.node_checks import filter_set_variables, list_local_paths
from curation.engine.executors.session import get_s3_environment
from curation.engine.recipe.class_loading import CUSTOM_MODULES, get_settings_class, load_built_in, load_custom_step
from curation.engine.recipe.loading import list_built_in_recipes, validate_settings
from curation.engine.recipe.schema import Recipe
from curation.settings import Settings
from curation.steps import STEPS
from curation.submission import entry_point

ENTRY_MODULE = "curation_job"
MAX_FILE_BYTES = 32 << 20
"""A larger file that a setting names is not copied, so the cluster must be able to read its path."""
_PROMPT_NAME = re.compile(r"""["']([\w-][\w/-]*\.(?:txt|md|jinja|j2))["']""")


def write_job_package(package: Path, recipe: Recipe, directories: list[Path], options: dict[str, Any]) -> None:
    """Write `recipe` as one file that includes its base recipes and prompts. `options` are passed to `curation.run`."""
    data = _dump_explicit_fields(recipe)
    data.pop("extends", None)
    key_variables = []
    for name, section in recipe.steps.items():
        if not section.enabled or not (section.uses or name in STEPS):
            continue
        uses = section.uses or name
        step_class = load_built_in(STEPS[uses]) if uses in STEPS else load_custom_step(uses, directories)
        settings = validate_settings(get_settings_class(step_class), section.model_extra, name, directories)
        key_variables += filter_set_variables(step_class.list_key_variables(settings))
        common = {key: value for key, value in data["steps"][name].items() if key not in (section.model_extra or {})}
        bundled = _copy_local_files(_dump_explicit_fields(settings), list_local_paths(settings), package)
        data["steps"][name] = common | bundled
        if (module := sys.modules[step_class.__module__]) in CUSTOM_MODULES:
            file = Path("steps", name, Path(str(module.__file__)).name)
            _copy_module(module, package / file)
            data["steps"][name]["uses"] = f"{file}:{step_class.__name__}"
    for module in CUSTOM_MODULES:
        source = Path(str(module.__file__))
        if module.__spec__:  # A step's file imported it by this name.
            depth = module.__name__.count(".") + 1 + (source.name == "__init__.py")
            _copy_module(module, package.joinpath(*source.parts[-depth:]))
    sample_directories = tuple({f"{file.parent}/" for file in list_built_in_recipes().values()})
    sample_paths = [path for path in list_local_paths(recipe) if path.startswith(sample_directories)]
    data = _copy_local_files(data, sample_paths, package)
    (package / entry_point.RECIPE_FILE).write_text(yaml.safe_dump(data, sort_keys=False), encoding="utf-8")
    config = {"release": version("curation"), "options": options, "key_variables": key_variables}
    config["s3"] = get_s3_environment()
    (package / entry_point.CONFIG_FILE).write_text(json.dumps(config), encoding="utf-8")
    shutil.copy(entry_point.__file__, package / f"{ENTRY_MODULE}.py")


def _dump_explicit_fields(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", by_alias=True, exclude_unset=True)


def _copy_local_files(value: Any, paths: list[str], package: Path) -> Any:
    """Copy the small files among `paths` into `package`, and return `value` with their paths replaced."""
    if isinstance(value, dict):
        return {key: _copy_local_files(item, paths, package) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy_local_files(item, paths, package) for item in value]
    if value in paths and (file := Path(value)).is_file() and file.stat().st_size <= MAX_FILE_BYTES:
        copy = Path("files", str(len(list(package.glob("files/*")))), file.name)
        _copy_file(file, package / copy)
        return str(copy)
    return value


def _copy_module(module: ModuleType, target: Path) -> None:
    """Copy `module` and the adjacent prompt files that its source names."""
    source = Path(str(module.__file__))
    _copy_file(source, target)
    for name in _PROMPT_NAME.findall(source.read_text(encoding="utf-8", errors="replace")):
        if (source.parent / name).is_file():
            _copy_file(source.parent / name, target.parent / name)


def _copy_file(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
