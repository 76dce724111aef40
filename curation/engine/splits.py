"""Assigns rows to the train, validation and test splits by a hash of their query or paper."""

from collections.abc import Mapping

import polars as pl

from curation.engine.hashing import hash_columns
from curation.engine.ledger import ORIGIN
from curation.store.records import Manifest

SPLITS = ("train", "validation", "test")
KEY_COLUMNS = ["outline", "query", "title", "row_id", "parent_id"]
"""The columns that `assign_splits` may read."""


def assign_splits(rows: pl.DataFrame, shares: Mapping[str, float]) -> pl.Series:
    """Return each row's `split`. Test and validation take opposite ends of the hash range, so neither moves the other.

    A query is hashed by its outline, which all its near-duplicates share, and a paper by its title, as in `reground`.
    """
    if "query" not in rows.columns:
        words = pl.col("title").str.normalize("NFKC").str.to_lowercase().str.extract_all(r"\w+")
        key = hash_columns(pl.coalesce(words.list.join(" "), ORIGIN))
    else:
        if rows.schema.get("outline") != pl.UInt64:
            from curation.similarity.normalization import compute_outlines

            rows = compute_outlines(rows["query"].fill_null("")).to_frame("outline")
        key = hash_columns("outline", pl.lit("splits"))  # Salted, since the `split` step hashes the outline too.
    draw = key // 2**32 / 2**32
    test = pl.when(draw < shares.get("test", 0)).then(pl.lit("test"))
    split = test.when(draw >= 1 - shares.get("validation", 0)).then(pl.lit("validation"))
    return rows.select(split=split.otherwise(pl.lit("train"))).to_series()


def count_split_rows(manifest: Manifest, dataset: str) -> dict[str, int]:
    """Return the row count of each split that the recipe gives `dataset`, including empty ones."""
    shares, files = manifest.recipe["datasets"][dataset].get("splits"), manifest.datasets[dataset].files
    names = [split for split in SPLITS if shares and split in ("train", *shares)]
    return {split: sum(file.rows for file in files if file.path.startswith(f"{dataset}/{split}-")) for split in names}
