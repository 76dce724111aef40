"""Exception types. Messages are shown to users and logged, so they never quote an API key or a row's text."""


class CurationError(Exception):
    """An expected failure: the command prints the message and exits with `status`."""

    status = 2


class UsageError(CurationError):
    """Bad usage, recipe or input. The message shows the fix."""


class Stopped(CurationError):
    """The budget, an outage or Ctrl-C stopped the run. Running again resumes it."""

    status = 1
    summary: dict | None = None
    """The summary of a run that the budget stopped."""


class BudgetExhausted(Stopped):
    """A request does not fit the budget. Its row becomes `pending`, and the run writes a ledger but no version."""


class RowError(Exception):
    """Fails one row with `reason`. Other rows continue, and the next run retries the row."""

    status = "failed"

    def __init__(self, reason: str, **signals: object) -> None:
        super().__init__(reason)
        self.reason = reason
        self.signals = signals
        """The signals measured before the error, for the ledger."""


class RowDropped(RowError):
    """Drops one row for a `reason` that a retry would not change, such as a truncated response."""

    status = "dropped"
