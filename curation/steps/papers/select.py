"""The `select` step: keeps one copy of each paper that reports original research."""

import re
from typing import Any, Literal, get_args

import polars as pl
from pydantic import Field

from curation.engine.recipe.step_validation import require_columns
from curation.engine.shuffle import PartitionedFrame
from curation.engine.step import Row, Rules, Step
from curation.models.request import Ask
from curation.models.request_helpers import build_enum_schema
from curation.readers.types import PARAGRAPHS
from curation.settings import Prompt, Settings, Threshold
from curation.steps.papers.duplicates import DUPLICATE_SCHEMA, compute_sketches, find_duplicate_papers
from curation.steps.papers.prompting import build_request
from curation.steps.prompts import load_prompt

Kind = Literal["research", "survey", "position", "tutorial", "conceptual", "other"]

_KIND_BY_ARTICLE_TYPE: dict[str, Kind] = {
    "review-article": "survey",
    **dict.fromkeys(["editorial", "article-commentary", "reply"], "position"),
    **dict.fromkeys(["correction", "retraction", "expression-of-concern", "book-review", "news", "obituary"], "other"),
}
"""Publishers' article types that determine the kind without a request."""
_READER_NOTES = {
    "unread_images": "Broken or oversized images: {:,}. Their figures have captions only.",
    "untrusted_crops": "PDF figures and tables without a trusted crop: {:,}. They have no image.",
    "unread_files": "Included LaTeX files that were not found: {:,}. Their text is missing.",
}
_METADATA = ("title", "doi", "licence", "article_type", "format")
_READER_COUNTS = {"unread_images": "bad_images", "untrusted_crops": "rejected_crops", "unread_files": "missing_files"}
_OPENING_CHARS = 2_000


class SelectSettings(Settings):
    keep: Threshold[list[Kind]] = Field(default=["research"], min_length=1)
    """The kinds of paper to keep."""
    licences: Threshold[list[str] | None] = None
    """The licences to keep, such as `[CC-BY, CC0]`. A name without a version matches every version. Null keeps all."""
    min_similarity: Threshold[float] = Field(default=0.4, gt=0, le=1)
    """The minimum Jaccard similarity of word trigrams at which two papers are duplicates."""
    prompt: Prompt = load_prompt("papers", "select")
    """The instructions for classifying a paper."""


class Select(Step[SelectSettings]):
    reads = pl.Schema({**dict.fromkeys(_METADATA, pl.String()), "paragraphs": PARAGRAPHS, "image_count": pl.UInt32()})
    writes = pl.Schema({"paper_kind": pl.String})
    compares = DUPLICATE_SCHEMA
    derives = pl.Schema(dict.fromkeys(_READER_NOTES, pl.UInt32()))
    roles = ("teacher",)

    def check(self) -> None:
        require_columns(dict.fromkeys(_READER_COUNTS.values()), self.context.columns, "The step select")

    async def ask(self, row: Row, ask: Ask) -> Row:
        if row["article_type"] in _KIND_BY_ARTICLE_TYPE:
            return {"paper_kind": _KIND_BY_ARTICLE_TYPE[row["article_type"]]}
        paragraphs = row["paragraphs"]
        fields = {
            "title": (row["title"] or "")[:_OPENING_CHARS],
            "opening": "\n".join(item["text"] for item in paragraphs[:10])[:_OPENING_CHARS],
            "headings": "\n".join(dict.fromkeys(item["section"].rpartition(" > ")[2] for item in paragraphs))[:1_000],
        }
        model, kinds = self.context.models["teacher"][0], build_enum_schema(*get_args(Kind))
        reply = await ask(build_request(model, self.settings.prompt, fields, 24, kind=kinds))
        return {"paper_kind": reply.data["kind"]}

    def compare(self, rows: PartitionedFrame) -> PartitionedFrame:
        # A copy that is dropped for another reason must not displace one that would be kept.
        is_eligible = ~pl.any_horizontal(self._build_filters().values())
        sketches = rows.map(lambda part: compute_sketches(part.filter(is_eligible)))
        return find_duplicate_papers(sketches, self.settings.min_similarity, rows.row_count or 0)

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.select(**_READER_COUNTS)

    def drop_rules(self) -> Rules:
        return self._build_filters() | {"repeated_paper": pl.col("duplicate_of").is_not_null()}

    def summarize(self, ledger: pl.LazyFrame) -> dict[str, Any]:
        counts = ledger.select(pl.col(list(_READER_NOTES)).sum()).collect().row(0, named=True)
        return {"notes": [_READER_NOTES[name].format(count) for name, count in counts.items() if count]}

    def _build_filters(self) -> dict[str, pl.Expr]:
        rules = {"not_research": ~pl.col("paper_kind").is_in(self.settings.keep)}
        if self.settings.licences is not None:
            names = "|".join(re.escape(name.strip().replace(" ", "-")) for name in self.settings.licences)
            rules["licence"] = ~pl.col("licence").str.contains(rf"(?i)^({names})(-\d\.\d)?$").fill_null(False)
        return rules
