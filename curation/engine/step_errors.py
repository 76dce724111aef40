"""Reports where a step's code raised, without a traceback."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from curation.errors import CurationError, UsageError

STEP_EXCEPTIONS = (Exception, pl.exceptions.PanicException)


class SettingError(UsageError):
    """A setting does not fit the step's columns. `wrap_step_errors` prefixes the step's name."""


def describe_error(error: BaseException) -> str:
    """Return the error's type and the file and line in the step that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    engine_paths = (str(Path(__file__).parent), contextmanager.__code__.co_filename)
    frame = next((frame for frame in frames if not frame.filename.startswith(engine_paths)), frames[-1])
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"


@contextmanager
def wrap_step_errors(step: str, action: str, has_rows: bool = False) -> Iterator[None]:
    """Convert an error that no single row caused to `UsageError`. With `has_rows`, omit its message for privacy."""
    try:
        yield
    except SettingError as error:
        raise UsageError(f"{step}: {error}") from None
    except CurationError, MemoryError:
        raise
    except STEP_EXCEPTIONS as error:
        message = f"The step {step} cannot {action}: {describe_error(error)}"
        if has_rows and isinstance(error, OSError):  # such as a full disk
            raise
        if has_rows:
            raise UsageError(f"{message}.") from None
        raise UsageError(f"{message}: {error}") from error
