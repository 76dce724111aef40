"""Compares two versions of a dataset, for `export --since`."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from curation.engine.hashing import hash_columns
from curation.engine.recipe.class_loading import load_built_in
from curation.publishing.data_files import list_extra_columns
from curation.steps import SHAPES
from curation.steps.papers.training_rows import get_context_settings, get_dataset_names
from curation.store.layout import Store
from curation.store.records import Manifest

REMOVED_IDS = "removed_ids.json"


def compare_rows(
    store: Store, old: Manifest, new: Manifest, dataset: str, context: Mapping[str, Any], has_kind: pl.Expr | None
) -> tuple[list[str], list[str]]:
    """Return the ids to add to and to remove from an export of `old`. A row whose content changed is in both.

    `context` and `has_kind` are the export's context overrides and its filter for questions on papers.
    """
    old_rows, new_rows = (_hash_rows(store, manifest, dataset, context, has_kind) for manifest in (old, new))
    added = new_rows.join(old_rows, on=["id", "digest"], how="anti")
    removed = old_rows.join(new_rows, on=["id", "digest"], how="anti")
    return added["id"].sort().to_list(), removed["id"].sort().to_list()


def _hash_rows(
    store: Store, manifest: Manifest, dataset: str, context: Mapping[str, Any], has_kind: pl.Expr | None
) -> pl.DataFrame:
    """Return each row's `id`, and a `digest` of everything that its exported form depends on."""
    if not (record := manifest.datasets.get(dataset)) or not record.rows:
        return pl.DataFrame(schema={"id": pl.String, "digest": pl.UInt64})
    rows, extra_columns = store.scan_dataset(manifest, dataset), sorted(list_extra_columns(manifest, dataset))
    columns = dict.fromkeys([*load_built_in(SHAPES[record.shape]).contract, *extra_columns])
    salt = " ".join(extra_columns)
    if record.shape == "qa":
        papers = _hash_rows(store, manifest, get_dataset_names(manifest)["papers"], context, None)
        rows = rows.filter(True if has_kind is None else has_kind)
        rows = rows.join(papers.lazy().select(paper_id="id", _paper="digest"), on="paper_id", how="left")
        columns["_paper"], salt = None, salt + get_context_settings(manifest, context).model_dump_json()
    elif record.shape != "papers":
        columns["_split"] = None
        rows = rows.with_columns(_split=pl.col("split") if "split" in record.contract else pl.lit(""))
    return rows.select("id", digest=hash_columns(*columns, pl.lit(salt))).collect(engine="streaming")
