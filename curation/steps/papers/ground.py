"""The `ground` step: checks each claim against its figure or table, which determines the question kind."""

import polars as pl
from pydantic import Field

from curation.engine.recipe.step_validation import require_columns
from curation.engine.step import Row, Rules, Step
from curation.models.request import Ask
from curation.models.request_helpers import build_enum_schema
from curation.models.spec import pick_model
from curation.readers.types import VISUAL
from curation.settings import Prompt, Settings
from curation.steps.papers.prompting import TEXT, build_request, describe_visual, expect_data
from curation.steps.prompts import load_prompt

_KINDS = {"shows": "VQA", "partly": "MQA", "unrelated": "TQA", "contradicts": None}


class GroundSettings(Settings):
    max_tokens: int = Field(default=1_000, ge=32)
    """The maximum tokens for the observation and the verdict."""
    prompt: Prompt = load_prompt("papers", "ground")
    """The instructions for the vision model."""


class Ground(Step[GroundSettings]):
    """A claim without a visual is `TQA` and needs no request. A table without an image is evidence for `TQA`."""

    version = 3
    reads = pl.Schema({"claim": pl.String(), "figure": VISUAL})
    writes = pl.Schema({"kind": pl.String, "visual_verdict": pl.String, "observation": pl.String})
    derives = pl.Schema({"visual": pl.UInt32(), "figure": VISUAL})
    bulky = ("observation",)
    roles = ("vision",)

    def check(self) -> None:
        require_columns(self.derives, self.context.columns, "The step ground")  # `derive` reads what it replaces

    async def ask(self, row: Row, ask: Ask) -> Row:
        if not (figure := row["figure"]):
            return {"kind": "TQA"}
        model, verdicts = pick_model(self.context.models["vision"], figure["caption"]), build_enum_schema(*_KINDS)
        fields = {figure["kind"]: describe_visual(figure), "claim": row["claim"]}
        prompt, max_tokens, image = self.settings.prompt, self.settings.max_tokens, figure["image"]
        request = build_request(model, prompt, fields, max_tokens, image, observation=TEXT, verdict=verdicts)
        typical = expect_data(observation="word " * (max_tokens // 5), verdict="shows")
        data = (await ask(request, typical)).data
        kind = _KINDS[data["verdict"]] if image else "TQA"
        return {"kind": kind, "visual_verdict": data["verdict"], "observation": data["observation"]}

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        is_evidence = pl.col("visual_verdict") != "unrelated"
        return frame.select(pl.when(is_evidence).then(name).alias(name) for name in self.derives)

    def drop_rules(self) -> Rules:
        return {"contradicted": pl.col("visual_verdict") == "contradicts"}
