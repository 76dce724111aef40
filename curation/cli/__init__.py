"""The command line: one module per command, each a thin wrapper around the Python API."""

import importlib
import inspect
import json
import logging
import os
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NoReturn

import typer

from curation.engine.executors.process_tuning import tune_process
from curation.errors import CurationError, Stopped

_COMMANDS = [
    *("init", "plan", "run", "submit", "report"),
    *("versions", "audit", "why", "diff", "verify"),
    *("evaluate", "ablate", "calibrate"),
    *("export", "publish", "forget", "gc"),
]
_Verbose = Annotated[bool, typer.Option("--verbose", description="Print debug logs on stderr.")]


def _set_verbosity(verbose: bool) -> None:
    """Without `verbose`, `logging` prints warnings through its default handler."""
    if verbose and not (logger := logging.getLogger("curation")).handlers:
        logger.setLevel(logging.DEBUG)
        logger.addHandler(handler := logging.StreamHandler())
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%X"))


def _add_verbose_option(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def call(verbose: bool, **options: Any) -> None:
        _set_verbosity(verbose)
        command(**options)

    option = inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_Verbose)
    vars(call)["__signature__"] = inspect.Signature([*inspect.signature(command).parameters.values(), option])
    return call


app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for _name in _COMMANDS:
    app.command()(_add_verbose_option(getattr(importlib.import_module(f"curation.cli.{_name}"), _name)))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("curation"))
        raise typer.Exit


@app.callback()
def _handle_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, description="Show the version.")] = False,
    verbose: _Verbose = False,
) -> None:
    """Turns query logs into versioned SFT and DPO datasets, and papers into multimodal QA."""
    _set_verbosity(verbose)


def main() -> None:
    tune_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except SystemExit as error:
        if error.code != 130:
            raise
        _exit_with_error("Stopped. Run the same command to resume.", Stopped.status, error)
    except CurationError as error:
        _exit_with_error(str(error), error.status, error)
    except OSError as error:
        _exit_with_error(f"{error.filename or 'Error'}: {error.strerror or error}", 2, error)


def _exit_with_error(message: str, status: int, error: BaseException) -> NoReturn:
    """Print `message` and the error's notes (the run's log path), and exit without joining the run's threads."""
    while not hasattr(error, "__notes__") and error.__context__:  # Typer wraps `KeyboardInterrupt`.
        error = error.__context__
    print(message, *getattr(error, "__notes__", []), sep="\n", file=sys.stderr, flush=True)
    if status == Stopped.status and "--json" in sys.argv:
        print(json.dumps({"version": None, "stopped": True, "problem": message}), flush=True)
    os._exit(status)
