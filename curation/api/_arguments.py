"""The arguments that several commands accept, and their conversion to a pipeline. Imports nothing heavy."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from curation.engine.progress import ProgressCallback, ignore_progress
from curation.errors import UsageError

if TYPE_CHECKING:
    from curation.engine.pipeline import Pipeline
    from curation.engine.recipe.schema import Recipe
    from curation.store.layout import Store
    from curation.store.paths import StoragePath

DEFAULT_OUT = "curation-store"
PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike] | None
RecipeSource = PathLike | Mapping[str, Any]
Input = Any
"""`Paths`, or a Polars, pandas or Arrow frame, or a `datasets.Dataset`."""
Strings = str | Iterable[str] | None
Overrides = Mapping[str, Any] | Iterable[str] | None


@dataclass
class RunArguments:
    """The arguments of `run`, `plan` and `submit`."""

    recipe: RecipeSource
    input: Input = None
    _: KW_ONLY
    corpus: PathLike | None = None
    out: PathLike = DEFAULT_OUT
    model: Strings = None
    set: Overrides = None
    skip: Strings = None
    limit: int | None = None
    budget: float | None = None
    ray: str | None = None
    retry_failed: bool = False
    progress: ProgressCallback = ignore_progress


def accept_fields[**P, T](arguments_class: Callable[P, T]) -> Callable[[Callable[[T], Any]], Callable[P, Any]]:
    """Turn a function of one dataclass instance into a function whose parameters are the dataclass's fields."""

    def decorate(function: Callable[[T], Any]) -> Callable[P, Any]:
        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> Any:
            return function(arguments_class(*args, **kwargs))

        parameters = inspect.signature(arguments_class).parameters.values()
        vars(call)["__signature__"] = inspect.signature(function).replace(parameters=list(parameters))
        return call

    return decorate


def to_list(value: Any) -> list[str]:
    """Convert None, one string or path, or an iterable of them to a list of strings."""
    return [os.fspath(item) for item in ([value] if isinstance(value, str | os.PathLike) else value or [])]


def is_frame(value: Input) -> bool:
    """Tell a frame from paths without importing its library."""
    return any(hasattr(type(value), name) for name in ("columns", "column_names", "schema"))


def resolve_input_paths(value: Input) -> list[str]:
    """Return the absolute paths that `value` names, or `FRAME_PATH` if it is a frame."""
    if is_frame(value):
        from curation.readers.frames import FRAME_PATH

        return [FRAME_PATH]
    try:
        if not isinstance(value, Mapping):
            return list(map(to_absolute_path, to_list(value)))
    except TypeError, ValueError:
        pass
    raise UsageError("`input` must be a path, a list of paths, or one Polars, pandas, Arrow or `datasets` frame.")


def open_input(value: Input, store: Store, directory: StoragePath | None = None) -> AbstractContextManager[None]:
    """Make `resolve_input_paths(value)` readable during the block."""
    from curation.readers.frames import provide_frame

    return provide_frame(value, store.create(), directory) if is_frame(value) else nullcontext()


def to_absolute_path(path: PathLike) -> str:
    return str(path) if "://" in str(path) else str(Path(path).expanduser().absolute())


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Convert a mapping, or `KEY=VALUE` strings with YAML values, to a dict."""
    from curation.engine.recipe.loading import parse_yaml

    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed = {}
    for key, separator, value in (text.partition("=") for text in to_list(overrides)):
        if not separator:
            raise UsageError(f"--set {key}: write STEP.KEY=VALUE, such as --set length.min_words=3.")
        parsed[key] = parse_yaml(value, f"--set {key}")
    return parsed


def resolve_recipe(arguments: RunArguments) -> tuple[Recipe, list[Path]]:
    """Return the recipe with `arguments` applied, and the directories that its relative paths are resolved in."""
    from curation.engine.recipe.loading import load_recipe
    from curation.models.model_arguments import parse_role_specs

    if arguments.limit is not None and arguments.limit < 1:
        raise UsageError("--limit must be 1 or more.")
    overrides = parse_overrides(arguments.set)
    overrides |= {f"steps.{step}.enabled": False for step in to_list(arguments.skip)}
    overrides |= {f"models.{role}": models for role, models in parse_role_specs(to_list(arguments.model)).items()}
    if paths := resolve_input_paths(arguments.input):
        overrides["input.paths"] = paths
    if arguments.corpus:
        overrides["corpus"] = to_absolute_path(arguments.corpus)
    if arguments.budget is not None:
        overrides["budget"] = arguments.budget
    recipe, directories = load_recipe(arguments.recipe, overrides)
    if recipe.input.reader == "papers" and is_frame(arguments.input):
        raise UsageError("The `papers` reader takes files, not a frame. Set `input` to their paths.")
    return recipe, directories


def load_pipeline(recipe: RecipeSource, store: Store, **arguments: Any) -> Pipeline:
    """Build the pipeline of `recipe`. `arguments` are fields of `RunArguments`."""
    from curation.engine.pipeline import Registry
    from curation.engine.pipeline_building import build_pipeline
    from curation.readers import READERS
    from curation.steps import SHAPES, STEPS

    registry = Registry(READERS, STEPS, SHAPES)
    return build_pipeline(*resolve_recipe(RunArguments(recipe, **arguments)), registry, store.indexes)
