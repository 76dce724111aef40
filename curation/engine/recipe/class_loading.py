"""Loads the built-in or custom class that a recipe names."""

import importlib
import inspect
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from curation.engine.hashing import compute_digest
from curation.engine.recipe.code_digest import CodeDigest
from curation.errors import UsageError
from curation.settings import Settings

CUSTOM_MODULES: list[ModuleType] = []
"""Modules next to users' recipes. Ray's workers cannot import them, so they are pickled by value."""
IMPORTED_MODULES: set[ModuleType] = set()
"""The user's modules that classes in recipes refer to. They too are pickled by value, but never reloaded."""
_loaded_files: dict[str, set[str]] = {}
"""The module files that each `uses` value loaded."""
_lock = threading.RLock()
"""Loading removes custom modules from `sys.modules`, which concurrent runs in this process must not observe."""


def load_built_in(path: str) -> Any:
    module, _, name = path.partition(":")
    return getattr(importlib.import_module(module), name)


def is_in_memory(uses: str | type | None) -> bool:
    """Whether `uses` is a class, or names one that the running script or notebook defined."""
    return uses is not None and (not isinstance(uses, str) or uses.startswith("__main__:"))


def load_custom_step(path: str | type, directories: list[Path]) -> Any:
    """Load `file.py:Name` or `package.module:Name`, searching `directories` and the working directory first."""
    if not isinstance(path, str):
        return path
    if is_in_memory(path):
        if not hasattr(sys.modules["__main__"], name := path.partition(":")[2]):
            raise UsageError(f"uses: this process has not defined {name}. Define it in the script or notebook first.")
        return load_built_in(path)
    module_name, _, name = path.rpartition(":") if ":" in path else path.rpartition(".")
    roots = [*directories, Path.cwd()]
    relative = module_name if module_name.endswith(".py") else f"{module_name.replace('.', '/')}.py"
    file = next((root / relative for root in roots if (root / relative).is_file()), None)
    if file is None and module_name.endswith(".py"):
        raise UsageError(f"uses: there is no file {module_name} beside the recipe or in the working directory.")
    with _lock:
        return _reload_class(path, module_name, name, file, roots)


def _reload_class(path: str, module_name: str, name: str, file: Path | None, roots: list[Path]) -> Any:
    """Import all custom modules anew, since any of them may have been edited."""
    previous = {module.__name__: sys.modules.pop(module.__name__, module) for module in CUSTOM_MODULES}
    before, search_path = set(sys.modules), sys.path[:]
    sys.path[:0] = import_roots = [str(file.parent), *map(str, roots)] if file else []
    try:
        return getattr(_load_file(file) if file else importlib.import_module(module_name), name)
    except Exception as error:
        raise UsageError(f"uses: cannot load {path} ({type(error).__name__}: {error}). Write file.py:Class.") from None
    finally:
        sys.path[:] = search_path
        loaded = {key: sys.modules[key] for key in sys.modules.keys() - before if _is_custom(key, file, import_roots)}
        sys.modules.update(previous | loaded)
        CUSTOM_MODULES[:] = (previous | loaded).values()
        _loaded_files[path] = {str(module.__file__) for module in loaded.values()}


def _is_custom(name: str, file: Path | None, directories: list[str]) -> bool:
    """Return whether module `name` is `file` or is in one of `directories`, but not in an environment below one."""
    origin, package = getattr(sys.modules.get(name), "__file__", None) or "", name.partition(".")[0]
    prefixes = tuple(f"{Path(directory, package)}{end}" for directory in directories for end in ("/", ".py"))
    return origin == str(file) or (package != "curation" and origin.endswith(".py") and origin.startswith(prefixes))


def _load_file(file: Path) -> ModuleType:
    """The module's name includes a hash of its source, so that it shadows no other module."""
    source = file.read_bytes()
    name = f"{file.stem}_{compute_digest(source.hex())}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    exec(compile(source, file, "exec"), vars(module))
    return module


def compute_source_digest(path: str | type, subclass: type) -> str:
    """Hash the source of `subclass` and of the custom modules that `load_custom_step(path)` imported."""
    if not isinstance(path, str) or is_in_memory(path):  # A file on disk may differ from the code that was imported.
        digest = CodeDigest(subclass, get_settings_class(subclass))
        IMPORTED_MODULES.update(digest.modules)
        return digest.value
    with _lock:
        files = {inspect.getfile(subclass), *_loaded_files[path]}
    return compute_digest(sorted(Path(file).read_bytes().hex() for file in files))


def get_settings_class(subclass: type) -> type[Settings]:
    """Return the `S` of `Step[S]` or `Reader[S]`."""
    args = [arg for cls in subclass.__mro__ for base in vars(cls).get("__orig_bases__", ()) for arg in get_args(base)]
    return next((arg for arg in args if isinstance(arg, type) and issubclass(arg, Settings)), Settings)
