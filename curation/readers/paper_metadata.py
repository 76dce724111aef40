"""Parses a corpus's optional bibliographic columns."""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from curation.readers.logs.turns import STRUCTURED_START, parse_structured

METADATA = pl.Schema(
    {"year": pl.Int32, "venue": pl.String, "fields": pl.String, "authors": pl.String, "citation_count": pl.Int64}
)
"""`fields` is the cell's text, in any list format. `authors` is the short form, such as `Doe et al.`."""
METADATA_COLUMNS = {
    "year": ("year", "publication_year", "pub_year", "publication_date", "published", "date"),
    "venue": ("venue", "journal", "conference", "booktitle"),
    "fields": ("fields_of_study", "field_of_study", "s2_fields_of_study", "fields", "field"),
    "authors": ("authors", "author"),
    "citation_count": ("citation_count", "cited_by_count", "n_citations"),
}
"""The accepted column names for each `METADATA` field, in order of priority."""
_INITIALS = re.compile(r"(?:[A-Z][.-]*){1,3}")


def parse_metadata(cells: Mapping[str, pl.Series]) -> pl.DataFrame:
    """Convert the text `cells` of each field to `METADATA`. An empty cell falls back to the `metadata` JSON column."""
    nested = pl.col("metadata").str.json_path_match
    rows = pl.DataFrame({name: cells[name] for name in (*METADATA, "metadata")}).select(
        pl.coalesce(name, *(nested(f"$.{key}") for key in keys)) for name, keys in METADATA_COLUMNS.items()
    )
    authors = {cell: format_authors(_parse_authors(cell)) for cell in rows["authors"].drop_nulls().unique()}
    return rows.with_columns(
        pl.col("year").str.extract(r"\b(1[6-9]\d\d|20\d\d)"),
        pl.coalesce(pl.col("venue").str.json_path_match("$.name"), "venue"),
        pl.Series("authors", map(authors.get, rows["authors"]), pl.String),
        pl.col("citation_count").str.extract(r"^(\d{1,9})\b"),
    ).cast(METADATA)


def _parse_authors(cell: str) -> list[Any]:
    if STRUCTURED_START.match(cell):
        try:
            return authors if isinstance(authors := parse_structured(cell), list) else [authors]
        except ValueError:
            return []
    names = re.split(r";| and | & ", cell)
    # A comma separates either two full names, or one author's surname and given names.
    return [name for part in names for name in (part.split(",") if " " in part.split(",")[0].strip() else [part])]


def format_authors(authors: list[Any]) -> str | None:
    """Return the first author's surname, with `et al.` if there are more. An author is a name or has a `name`."""
    names = [author.get("name") if isinstance(author, dict) else author for author in authors]
    if not (names := [name for name in names if isinstance(name, str) and name.strip(" ,")]):
        return None
    name, et_al, _ = names[0].partition(" et al")
    words = name.strip(" ,").partition(",")[0].split() or [name]
    surname = next((word for word in reversed(words) if not _INITIALS.fullmatch(word)), words[-1])
    return f"{surname} et al." if et_al or len(names) > 1 else surname
