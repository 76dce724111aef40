"""Scans rows for personal data and secrets before they leave the store. Findings name rows and kinds, never text."""

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

import polars as pl

from curation.errors import UsageError
from curation.pii import Kind
from curation.publishing.data_files import (
    list_dataset_files,
    list_extra_columns,
    map_parquet_files,
    read_publishable_rows,
)
from curation.steps.generic.nested_text import find_matches, flatten_strings
from curation.steps.generic.privacy import CONTACT_KINDS
from curation.store.layout import Store
from curation.store.paths import StoragePath
from curation.store.records import Manifest

SECRETS = ("password", "api_key")
_IS_SECRET = pl.col("kind").is_in(SECRETS)
_MAX_EXAMPLES = 20
_ONLY_MASKS = rf"^\W*(\[({'|'.join(get_args(Kind)).upper()})\]\W*)+$"
"""A mask label such as `[PASSWORD]` can itself match the password pattern."""


@dataclass
class Findings:
    count: int = 0
    """The number of rows with a finding."""
    kinds: Counter[str] = field(default_factory=Counter)
    examples: list[dict[str, Any]] = field(default_factory=list)

    def add(self, dataset: str, hits: pl.DataFrame) -> None:
        rows = hits.group_by("id", maintain_order=True).agg(
            columns=pl.col("column").unique(maintain_order=True), kinds=pl.col("kind").unique(maintain_order=True)
        )
        self.count += rows.height
        self.kinds.update(kind for kinds in rows["kinds"].to_list() for kind in kinds)
        self.examples += [{"dataset": dataset} | row for row in rows[: _MAX_EXAMPLES - len(self.examples)].to_dicts()]


def scan_version(
    store: Store, manifest: Manifest, allow: Collection[str], row_ids: Mapping[str, Collection[str] | None]
) -> Findings:
    """Raise `UsageError` for a secret in any text, or personal data in users' text. Return the other findings.

    `row_ids` maps each dataset to scan to its rows, or to None for all. `allow` has exempt values and row ids.
    """
    privacy = manifest.recipe["steps"].get("privacy", {})
    ignore = [kind for kind in privacy.get("ignore", []) if kind not in SECRETS]
    allow, refused, reported = [*privacy.get("allow", []), *allow], Findings(), Findings()

    def scan_file(file: StoragePath, ids: Collection[str] | None) -> pl.DataFrame:
        rows = read_publishable_rows(file)
        return _find_hits(rows if ids is None else rows.filter(pl.col("id").is_in(ids)), ignore, allow, pool)

    with ThreadPoolExecutor(os.process_cpu_count()) as pool:  # One pool, since each thread compiles the patterns.
        for name, ids in row_ids.items():
            is_refused = _match_refused_hits(manifest, name)
            for hits in map_parquet_files(partial(scan_file, ids=ids), list_dataset_files(store, manifest, name)):
                refused.add(name, hits.filter(is_refused))
                reported.add(name, hits.filter(~is_refused))
    _raise_if_found(refused)
    return reported


def scan_manifest(manifest: Manifest, allow: Collection[str]) -> None:
    """Raise `UsageError` if the recipe holds a secret."""
    settings = re.sub(r"\\.", " ", manifest.model_dump_json())  # An escaped line break would hide a word boundary.
    allow, refused = [*manifest.recipe["steps"].get("privacy", {}).get("allow", []), *allow], Findings()
    hits = _find_hits(pl.DataFrame({"id": "recipe", "settings": settings}), [], allow)
    refused.add("manifest", hits.filter(_IS_SECRET))
    _raise_if_found(refused)


def _match_refused_hits(manifest: Manifest, dataset: str) -> pl.Expr:
    """Select the hits that are secrets, or that are in text from the input."""
    settings, column = manifest.recipe["input"], pl.col("column")
    # A prompt repeats its sources, which are checked in the `sources` column.
    is_quoted_source = pl.col("role").eq_missing("user") & pl.col("in_sources") & (column != "query")
    if manifest.datasets[dataset].shape == "papers":
        is_input = ~pl.col("kind").is_in([*CONTACT_KINDS, "date_of_birth"])
    elif settings["reader"] in ("pairs", "reports"):
        is_input = pl.lit(True)
    else:
        # In a row of `qa`, extra columns come from the paper, which may hold its authors' contact details.
        extra = {*list_extra_columns(manifest, dataset)} - {"sources"} if settings["reader"] != "papers" else set()
        is_input = column.is_in(["query", *extra, *["sources"] * bool(settings.get("sources"))])
        is_input |= pl.col("role").eq_missing("user")
    return _IS_SECRET | (is_input & ~is_quoted_source)


def _find_hits(rows: pl.DataFrame, ignore: list, allow: list[str], pool: Executor | None = None) -> pl.DataFrame:
    hits = find_matches(rows.drop("id", "parent_id", "paper_id", strict=False), ignore, allow, pool)
    hits = hits.with_columns(pl.col("value").str.replace_all(r"\s", ""), id=rows["id"][hits["row_index"]])
    hits = hits.filter(~pl.col("value").str.contains(_ONLY_MASKS), ~pl.col("id").is_in(allow))
    rows = rows.filter(pl.col("id").is_in(hits["id"].implode()))
    sources = flatten_strings(rows.select(pl.selectors.by_name("sources", require_all=False)))
    sources = sources.with_columns(id=rows["id"][sources["row_index"]])
    cited = sources.group_by("id").agg(cited=pl.col("text").str.replace_all(r"\s", "").str.join(""))
    in_sources = pl.col("cited").str.contains(pl.col("value"), literal=True).fill_null(False)
    hits = hits.join(cited, on="id", how="left", maintain_order="left")
    return hits.select("id", "column", "kind", "role", in_sources=in_sources)


def _raise_if_found(findings: Findings) -> None:
    if count := findings.count:
        lines = [f"Nothing was written: rows hold a secret, or personal data in users' text ({count:,} in all)."]
        for row in findings.examples:
            lines.append(f"  {row['dataset']} {row['id']}: {', '.join(row['kinds'])} in {', '.join(row['columns'])}")
        lines += ["  …"] * (count > len(findings.examples))
        raise UsageError(
            "\n".join(lines) + "\nRun the recipe with its privacy step, remove a column from its `columns`, or "
            "remove a row with `curation forget --row ID`. If a row is harmless, give --allow ID."
        )
