"""Turns query logs into versioned SFT and DPO datasets, and papers into multimodal QA.

Each command is a function here, such as `curation.run`. Names load on first use, so the import is fast.
"""

import importlib
import pkgutil
from typing import Any

COMMANDS = [module.name for module in pkgutil.iter_modules([f"{__path__[0]}/api"]) if not module.name.startswith("_")]
_MODULES = {
    **{command: f"api.{command}" for command in COMMANDS},
    "load": "api._loading",
    "Step": "engine.step",
    "Resources": "engine.executors.executor",
    **dict.fromkeys(["Settings", "Threshold", "Prompt"], "settings"),
    **dict.fromkeys(["Request", "Message"], "models.request"),
    **dict.fromkeys(["CurationError", "UsageError", "Stopped", "RowError", "RowDropped"], "errors"),
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'curation' has no attribute '{name}'")
    return getattr(importlib.import_module(f"curation.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
