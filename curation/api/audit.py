from typing import Any

from curation.api._arguments import DEFAULT_OUT, PathLike
from curation.api.run import summarize_run
from curation.auditing.examples import build_examples
from curation.auditing.finished_run import FinishedRun
from curation.auditing.page import render_page, wrap_in_iframe
from curation.auditing.statistics import compute_statistics
from curation.errors import UsageError
from curation.store.layout import Store
from curation.store.paths import resolve_path
from curation.store.records import StepRecord

_KEYS_WITH_PATHS = ("path", "ledger", "log", "html", "datasets", "steps")
"""The page is meant to be shared, so it omits the store's paths."""


class AuditResult(dict[str, Any]):
    """A run's statistics. A notebook displays it as the audit page."""

    _finished: FinishedRun

    def _render_page(self) -> bytes:
        data = {key: value for key, value in self.items() if key not in _KEYS_WITH_PATHS}
        run = self._finished.run
        conditions = {f"{step.dataset}.{step.name}": _get_condition(run.recipe, step) for step in run.steps}
        return render_page(
            data | {"kept": run.kept, "conditions": conditions, "examples": build_examples(self._finished)}
        )

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self._render_page())


def _get_condition(recipe: dict[str, Any], step: StepRecord) -> str | None:
    """Return the SQL condition of a `filter` or `annotate` step, or of a dataset's `where`."""
    if step.name in recipe["steps"]:
        return recipe["steps"][step.name].get("where")
    return recipe["datasets"][step.dataset]["where"].get("$sql") if step.name == "where" else None


def audit(version: str = "latest", *, html: PathLike | None = None, out: PathLike = DEFAULT_OUT) -> dict[str, Any]:
    """Return a run's summary with its statistics, and write the audit page to `html`. A notebook displays the page.

    `version` may also be a run's id, and `latest` is the last run even if it made no version.
    """
    store = Store(out)
    finished = FinishedRun(store, run := store.get_run(version))
    result = AuditResult(run=run.id, recipe=run.name, started=run.started)
    result |= summarize_run(store, run) | compute_statistics(finished)
    result._finished = finished
    if html is not None:
        try:
            resolve_path(html).write(result._render_page())
        except OSError as error:
            raise UsageError(f"Cannot write {html}: {error.strerror}. Set --html to a file path.") from None
        result["html"] = str(resolve_path(html))
    return result
