"""Restricts a query's search to papers of some years, venues and fields of study."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from curation.retrieval.arrays import Arrays, DiskArray

FIELDS_OF_STUDY = (
    *("Agricultural and Food Sciences", "Art", "Biology", "Business", "Chemistry", "Computer Science", "Economics"),
    *("Education", "Engineering", "Environmental Science", "Geography", "Geology", "History", "Law", "Linguistics"),
    *("Materials Science", "Mathematics", "Medicine", "Philosophy", "Physics", "Political Science", "Psychology"),
    "Sociology",
)
"""The values that Semantic Scholar accepts."""
SEARCH_FILTERS = pl.Struct(
    {"min_year": pl.Int32, "max_year": pl.Int32, "venues": pl.List(pl.String), "fields": pl.List(pl.String)}
)
_ATTRIBUTES = pl.Schema({"year": pl.Int32(), "venue": pl.String(), "fields": pl.List(pl.String)})


class SearchFilters(NamedTuple):
    """A hashable `SEARCH_FILTERS` value. Both years are inclusive, and an empty field matches every paper."""

    min_year: int | None = None
    max_year: int | None = None
    venues: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()

    @classmethod
    def from_struct(cls, value: Mapping[str, Any] | None) -> Self:
        if not value:
            return cls()
        return cls(value["min_year"], value["max_year"], tuple(value["venues"] or ()), tuple(value["fields"] or ()))


class PassageMask(NamedTuple):
    """A query may retrieve a passage if `masks[mask_ids[query], group_ids[passage]]` is true."""

    mask_ids: np.ndarray
    group_ids: np.ndarray
    masks: np.ndarray


def _normalize_venue(venue: pl.Expr) -> pl.Expr:
    return venue.str.to_lowercase().str.replace_all(r"\b(?:the|and|(?:19|20)\d\d)\b|\W", "").replace("", None)


def build_groups(frames: Iterable[pl.DataFrame], passage_count: int) -> Arrays:
    """Group passages by their year, venue and fields. `frames` have `METADATA` for the first passages of the index.

    Group 0 has no metadata. It holds the remaining passages, which come from documents.
    """
    pattern = rf"\b(?:{'|'.join(FIELDS_OF_STUDY).lower()})\b"
    fields = pl.col("fields").str.to_lowercase().str.extract_all(pattern).list.unique().list.sort().list.join(",")
    groups: dict[tuple[Any, ...], int] = {(None, None, None): 0}
    group_ids = DiskArray(np.int32)
    for frame in frames:
        rows = frame.select("year", _normalize_venue(pl.col("venue")), fields.replace("", None)).iter_rows()
        group_ids.add(np.fromiter((groups.setdefault(row, len(groups)) for row in rows), np.int32))
        passage_count -= frame.height
    group_ids.add(np.zeros(passage_count, np.int32))
    attributes = pl.DataFrame(list(groups), _ATTRIBUTES | {"fields": pl.String}, orient="row")
    attributes.with_columns(pl.col("fields").str.split(",")).write_ipc(buffer := io.BytesIO())
    return {"group_ids": group_ids.to_array(), "attributes": np.frombuffer(buffer.getvalue(), np.uint8)}


class PassageGroups:
    def __init__(self, arrays: Arrays) -> None:
        self.group_ids = arrays["group_ids"]
        self.attributes = pl.read_ipc(arrays["attributes"].tobytes())

    def build_mask(self, filters: Sequence[SearchFilters]) -> PassageMask:
        """Return the mask for one `SearchFilters` per query."""
        distinct = {value: index for index, value in enumerate(dict.fromkeys(filters))}
        masks = [self.attributes.with_columns(mask=_match_filters(value))["mask"].to_numpy() for value in distinct]
        return PassageMask(np.array([distinct[value] for value in filters]), self.group_ids, np.stack(masks))


def _match_filters(filters: SearchFilters) -> pl.Expr:
    """A condition on a null attribute is true, so a corpus without that column is not filtered by it."""
    conditions = [pl.col("year").is_between(filters.min_year or 0, filters.max_year or 9999)]
    if filters.venues:
        venues = pl.select(_normalize_venue(pl.lit(pl.Series(filters.venues)))).to_series()
        conditions.append(pl.col("venue").is_in(venues.implode()))
    if filters.fields:
        fields = [field.lower() for field in filters.fields]
        conditions.append(pl.col("fields").list.eval(pl.element().is_in(fields)).list.any())
    return pl.all_horizontal(condition.fill_null(True) for condition in conditions)
