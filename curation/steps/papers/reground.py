"""The `reground` step: adds each question's evidence location and its paper's train or test split."""

import math
from typing import Annotated, Literal

import polars as pl
from pydantic import Field, field_validator

from curation.engine.hashing import hash_columns
from curation.engine.recipe.step_validation import require_columns
from curation.engine.shuffle import PartitionedFrame
from curation.engine.step import Context, Rules, Step
from curation.settings import Settings, Threshold
from curation.steps.papers.duplicates import extract_words
from curation.steps.ranks import add_ranks

Kind = Literal["TQA", "VQA", "MQA"]
_DERIVE_READS = dict.fromkeys(["title", "figure"])  # not in `reads`, which would send images through `compare`


class ContextSettings(Settings):
    context: Threshold[Literal["full", "selection", "evidence"]] = "full"
    """The paper content in a training row: all (`full`), the evidence with distractors (`selection`), or `evidence`."""
    max_tokens: Threshold[int | None] = Field(default=None, ge=1)
    """The maximum text per row, at three bytes per token. The evidence is kept even if it exceeds this limit."""
    max_images: Threshold[int | None] = Field(default=None, ge=0)
    """The maximum images per row: by default unlimited, or 8 for `selection`. The evidence is always kept."""
    passages: Threshold[int] = Field(default=6, ge=1)
    """The number of paragraphs in a `selection`."""


class RegroundSettings(ContextSettings):
    test_share: Threshold[float] = Field(default=0.05, ge=0, le=1)
    """The fraction of papers whose questions form the test split."""
    mix: Threshold[dict[Kind, Annotated[float, Field(ge=0)]] | None] = None
    """The ratio of question kinds, such as `{TQA: 1, VQA: 1, MQA: 2}`, reached by dropping rows. Null keeps all."""

    @field_validator("mix")
    @classmethod
    def _validate_mix(cls, mix: dict[Kind, float] | None) -> dict[Kind, float] | None:
        if mix is not None and not any(mix.values()):
            raise ValueError("give at least one kind a share above 0")
        return mix


class Reground(Step[RegroundSettings]):
    """Computes the location without a model. `export` adds the paper's content, so that it is stored once."""

    reads = pl.Schema({"kind": pl.String, "section": pl.String})
    derives = pl.Schema({"location": pl.String, "split": pl.String})
    bulky = ("location",)

    def __init__(self, settings: RegroundSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        if settings.mix:
            self.compares = pl.Schema({"beyond_mix": pl.Boolean})

    def check(self) -> None:
        require_columns(_DERIVE_READS, self.context.columns, "The step reground")

    def compare(self, rows: PartitionedFrame) -> PartitionedFrame:
        draws = pl.col("order"), pl.col("kind").fill_null("").alias("group"), hash_columns("row_id").alias("value")
        ranks, counts = add_ranks(rows.map(lambda part: part.select(draws)))
        quotas = _compute_quotas(counts, self.settings.mix or {})
        quota = pl.col("group").replace_strict(quotas, default=0, return_dtype=pl.Int64)
        return ranks.map(lambda part: part.select("order", beyond_mix=pl.col("lower_count") >= quota))

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        section, label = pl.format('Section "{}"', "section"), pl.col("figure").struct.field("label")
        # Hash the title, so that a paper keeps its split when a better copy of it is added.
        draw = hash_columns(pl.coalesce(extract_words(pl.col("title")).list.join(" "), "parent_id")) // 2**32 / 2**32
        return frame.select(
            location=pl.concat_str(section, label, separator=", ", ignore_nulls=True),
            split=pl.when(draw < self.settings.test_share).then(pl.lit("test")).otherwise(pl.lit("train")),
        )

    def drop_rules(self) -> Rules:
        return {"kind_mix": pl.col("beyond_mix")} if self.settings.mix else {}


def _compute_quotas(counts: dict[str, int], mix: dict[Kind, float]) -> dict[Kind, int]:
    """Return the rows to keep of each kind. The scarcest kind is kept whole; a kind without rows is ignored."""
    scale = min((counts[kind] / share for kind, share in mix.items() if share and kind in counts), default=0)
    return {kind: math.ceil(share * scale - 1e-9) for kind, share in mix.items()}
