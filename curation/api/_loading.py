"""`curation.load`, which has no command of its own."""

import polars as pl

from curation.api._arguments import DEFAULT_OUT, PathLike
from curation.auditing.finished_run import FinishedRun
from curation.engine.recipe.loading import format_choices
from curation.errors import UsageError
from curation.store.layout import Store

LEDGER = "ledger"


def load(version: str = "latest", dataset: str | None = None, *, out: PathLike = DEFAULT_OUT) -> pl.LazyFrame:
    """Return a version's `dataset`, which may be omitted if there is only one, or with `"ledger"` its run's ledger.

    For the ledger, `version` may also be a run's id, and `latest` is the last run even if it made no version.
    """
    store = Store(out).open()
    if store.forgetting.get_size() is not None:
        raise UsageError(f"A `curation forget` has not finished in {store.root}. Run it again first.")
    if version is None:
        raise UsageError("`version` is None, so the run made no version. Its summary's `problem` gives the reason.")
    if dataset == LEDGER:
        return FinishedRun(store, store.get_run(version)).ledger
    manifest = store.get_manifest(version)
    if dataset is None and len(manifest.datasets) == 1:
        (dataset,) = manifest.datasets
    if dataset is None or dataset not in manifest.datasets:
        raise UsageError(f"Set `dataset` to {format_choices(dataset or '', [*manifest.datasets, LEDGER])}")
    return store.scan_dataset(manifest, dataset)
