"""Hashes a step class that has no source file of its own, such as one defined in a notebook.

The hash covers the code in memory: the class, its settings class, and the user's functions, classes and global values
that they refer to. It omits file names and line numbers, so running the same cell again does not change it.
"""

import dis
import hashlib
import pickle
import sys
import sysconfig
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import polars as pl
from pydantic import BaseModel

from curation.engine.hashing import compute_digest

_LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib") + "/", f"{Path(__file__).parents[2]}/")
_WRAPPERS = (staticmethod, classmethod, property, cached_property)


class CodeDigest:
    def __init__(self, *classes: type) -> None:
        self.modules: set[ModuleType] = set()
        """The user's imported modules that the code is in."""
        self._root_module = classes[0].__module__
        self._visited: dict[int, tuple[int, Any]] = {}
        self.value = compute_digest(self._describe(classes))

    def _is_user_code(self, module_name: str | None) -> bool:
        if module_name == "__main__" or (module := sys.modules.get(module_name or "")) is None:
            return True
        file = getattr(module, "__file__", None) or ""
        if not file.endswith(".py") or file.startswith(_LIBRARY_DIRECTORIES) or "-packages/" in file:
            return module_name == self._root_module
        self.modules.add(module)
        return True

    def _describe(self, value: Any) -> Any:
        """Return JSON that differs when `value` would behave differently."""
        match value:
            case None | bool() | int() | float() | str() | bytes():
                return repr(value)
            case tuple():
                return [self._describe(item) for item in value]
            case set() | frozenset():  # The order of a set of strings changes with each process.
                return [self._describe(item) for item in sorted(value, key=repr)]
            case CodeType():
                code = (value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, value.co_varnames)
                return self._describe(code)
            case ModuleType() if not self._is_user_code(value.__name__):
                return value.__name__
            case FunctionType() | type() if not self._is_user_code(value.__module__):
                return [value.__module__, value.__qualname__, self._describe(getattr(value, "__wrapped__", None))]
        if id(value) in self._visited:
            return self._visited[id(value)][0]
        self._visited[id(value)] = len(self._visited), value  # The reference keeps the id from being reused.
        return self._describe(self._list_parts(value))

    def _list_parts(self, value: Any) -> tuple:
        match value:
            case list():
                return tuple(value)
            case dict():
                return tuple(value.items())
            case ModuleType():
                return tuple(item for item in vars(value).items() if not item[0].startswith("__"))
            case FunctionType():
                names = [name for name in _list_global_names(value.__code__) if name in value.__globals__]
                cells = [cell.cell_contents for cell in value.__closure__ or () if _has_contents(cell)]
                defaults = (value.__defaults__, value.__kwdefaults__)
                return value.__code__, defaults, cells, {name: value.__globals__[name] for name in names}
            case type():
                return value.__bases__, tuple(item for item in vars(value).items() if _is_behaviour(value, *item))
            case property():
                return value.fget, value.fset
            case partial() | cached_property():
                return value.func, getattr(value, "args", ()), getattr(value, "keywords", {})
            case MethodType():
                return value.__func__, value.__self__
            case pl.DataFrame() | pl.Series():  # Their pickled form depends on the chunks.
                rows = pl.DataFrame(value)
                return str(rows.schema), _hash_object(rows.hash_rows().to_numpy() if rows.width else None)
            case _ if hasattr(type(value), "__get__") and hasattr(value, "__wrapped__"):
                return (value.__wrapped__,)
            case _ if self._is_user_code(type(value).__module__) and hasattr(value, "__dict__"):
                return type(value), vars(value)
        return type(value), _hash_object(value)


def _list_global_names(code: CodeType) -> list[str]:
    """Unlike `co_names`, omit attribute names, which a notebook's unrelated variables may share."""
    names = [item.argval for item in dis.get_instructions(code) if item.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    return names + [
        name for inner in code.co_consts if isinstance(inner, CodeType) for name in _list_global_names(inner)
    ]


def _has_contents(cell: Any) -> bool:
    return cell != type(cell)()


def _is_behaviour(owner: type, name: str, value: Any) -> bool:
    """Exclude the interpreter's bookkeeping. A settings class counts by its methods: its values are hashed anyway."""
    if isinstance(value, (FunctionType, *_WRAPPERS)):
        return not name.startswith("__annotate")
    return not (issubclass(owner, BaseModel) or name.startswith(("__", "_abc_")))


def _hash_object(value: Any) -> str | None:
    """Return None for an object that cannot be pickled, such as a connection."""
    try:
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    except pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError:
        return None
