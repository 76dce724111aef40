"""Drops or masks rows whose text holds personal data or secrets."""

from typing import Literal

import polars as pl

from curation.engine.step import Context, Rules, Step
from curation.pii import SPANS, Kind, find_personal, mask
from curation.settings import Settings, Threshold
from curation.steps.generic.nested_text import find_matches, mask_strings

CONTACT_KINDS = ("email", "phone", "street_address", "profile", "name", "ip_address")
"""Kinds that published papers contain, such as a corresponding author's address."""
_OPTIONAL_COLUMNS = ("history", "earlier_turns", "report", "rival_report", "sources")
_IS_SOURCE_CONTACT = (pl.col("column") == "sources") & pl.col("kind").is_in(CONTACT_KINDS)


class PrivacySettings(Settings):
    action: Threshold[Literal["drop", "mask"]] = "drop"
    """`drop` removes a row that contains personal data. `mask` replaces the data with a label such as [EMAIL]."""
    ignore: tuple[Kind, ...] = ()
    """Kinds of personal data that are not flagged, such as `name` or `ip_address`."""
    allow: tuple[str, ...] = ()
    """Values that are not flagged, such as your help desk's email address. Matching is case-insensitive."""


class Privacy(Step[PrivacySettings]):
    """Finds personal data and secrets. It stores their kinds and positions, never their text.

    It checks the query and any earlier turns, reports and sources. Contact details in sources are masked and never
    drop a row.
    """

    version = 4
    reads = pl.Schema({"query": pl.String})
    writes = pl.Schema({"personal_kinds": pl.String(), "personal_spans": SPANS})
    bulky = ("personal_spans",)

    def __init__(self, settings: PrivacySettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        columns = self.context.columns
        self._other_columns = [name for name in _OPTIONAL_COLUMNS if name in columns]
        self.reads = pl.Schema({**self.reads, **{name: columns[name] for name in self._other_columns}})
        self.checks = tuple(self.reads)
        if "sources" in columns:
            self.writes = pl.Schema({**self.writes, "has_source_contacts": pl.Boolean()})
            self.derives = pl.Schema({"sources": columns["sources"]})
        if settings.action == "mask":
            self.derives = self.reads

    def measure(self, frame: pl.DataFrame) -> pl.DataFrame:
        spans = find_personal(frame["query"], self.settings.ignore, self.settings.allow)
        indices = (spans.list.len() > 0).arg_true()
        kinds = spans[indices].list.eval(pl.element().struct["kind"])
        matches = pl.DataFrame({"row_index": indices, "kind": kinds}).explode("kind")
        signals = spans.to_frame("personal_spans")
        if self._other_columns:
            other_matches = find_matches(frame[self._other_columns], self.settings.ignore, self.settings.allow)
            contact_indices = other_matches.filter(_IS_SOURCE_CONTACT)["row_index"].implode()
            signals = signals.with_columns(has_source_contacts=pl.row_index().is_in(contact_indices))
            matches = pl.concat([matches, other_matches.filter(~_IS_SOURCE_CONTACT).select(matches.columns)])
        by_row = matches.group_by("row_index").agg(pl.col("kind").unique().sort().str.join(","))
        personal_kinds = pl.repeat("", frame.height, eager=True).scatter(by_row["row_index"], by_row["kind"])
        return signals.with_columns(personal_kinds=personal_kinds).select(*self.writes)

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        derived = frame.select(*self.derives)
        if "query" in self.derives:
            derived = derived.with_columns(mask(frame["query"], frame["personal_spans"]))
        if names := [name for name in self._other_columns if name in self.derives]:
            has_match = (frame["personal_kinds"] != "") | frame.get_column("has_source_contacts", default=False)
            flagged = derived.select(pl.when(has_match).then(pl.col(names)))
            masked = mask_strings(flagged, self.settings.ignore, self.settings.allow)
            derived = derived.with_columns(masked[name].zip_with(has_match, derived[name]) for name in names)
        return derived

    def drop_rules(self) -> Rules:
        return {"personal_info": pl.col("personal_kinds") != ""} if self.settings.action == "drop" else {}
