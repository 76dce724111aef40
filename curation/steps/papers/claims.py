"""The `claims` step: extracts atomic claims from a paper, each with a quote that occurs in its text."""

import polars as pl
from pydantic import Field

from curation.engine.step import Row, Rules, Step
from curation.errors import RowError
from curation.models.request import Ask
from curation.models.request_helpers import build_array_schema, build_enum_schema, build_object_schema, gather_in_order
from curation.models.spec import Model, pick_model
from curation.readers.types import PARAGRAPHS, VISUAL, VISUALS
from curation.settings import Prompt, Settings
from curation.steps.papers.prompting import TEXT, build_request, expect_data
from curation.steps.papers.segments import find_nearest_visual, find_quote, split_segments
from curation.steps.prompts import load_prompt

_CLAIM = pl.Struct(
    {"claim": pl.String, "quote": pl.String, "paragraph": pl.UInt32, "visual": pl.UInt32, "claim_flaw": pl.String}
)
_RESPONSE_ERRORS = ("truncated", "refused", "invalid_reply")
_FLAWS = (*_RESPONSE_ERRORS, "quote_not_found", "repeated_claim", "unstated_claim")
_CLEARED = {"paragraphs": pl.Null(), "visuals": pl.Null()}
_VERIFY = load_prompt("papers", "verify")


class ClaimsSettings(Settings):
    segment_chars: int = Field(default=2_500, ge=1)
    """The maximum characters in a segment. A longer paragraph forms its own segment."""
    max_segments: int = Field(default=12, ge=1)
    """The maximum number of segments read per paper."""
    per_segment: int = Field(default=3, ge=1, le=20)
    """The maximum number of claims per segment."""
    tokens_per_claim: int = Field(default=400, ge=32)
    """The maximum tokens of a response, divided by `per_segment`."""
    verify: bool = True
    """Make one more teacher request per claim, to check that the quoted paragraph states it."""
    prompt: Prompt = load_prompt("papers", "claims")
    """The instructions. Template variable: `most`, the maximum number of claims."""


class Claims(Step[ClaimsSettings]):
    """Expands a paper into one row per claim, which keeps only the claim's paragraph and visual."""

    version = 3
    reads = pl.Schema({"title": pl.String(), "paragraphs": PARAGRAPHS, "visuals": VISUALS})
    writes = pl.Schema({"claims": pl.List(_CLAIM)})
    yields = "claims"
    derives = pl.Schema({"section": pl.String(), "passage": pl.String(), "figure": VISUAL, **_CLEARED})
    bulky = ("claim", "quote", "claim_flaw", *derives)
    roles = ("teacher",)

    async def ask(self, row: Row, ask: Ask) -> Row:
        segments = split_segments(row["paragraphs"], self.settings.segment_chars, self.settings.max_segments)
        results = await gather_in_order(self._extract_claims(row, segment, ask) for segment in segments)
        claims = [claim for result in results for claim in result]
        seen = set()
        for claim in (claim for claim in claims if not claim.get("claim_flaw")):
            key = claim["paragraph"], claim["claim"].casefold()
            claim["claim_flaw"] = "repeated_claim" if key in seen else None
            seen.add(key)
        return {"claims": claims}

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        paragraph = pl.col("paragraphs").list.get("paragraph", null_on_oob=True).struct
        figure = pl.col("visuals").list.get("visual", null_on_oob=True)
        columns = frame.select(section=paragraph.field("section"), passage=paragraph.field("text"), figure=figure)
        return columns.with_columns(paragraphs=None, visuals=None)

    def drop_rules(self) -> Rules:
        return {flaw: pl.col("claim_flaw") == flaw for flaw in _FLAWS} | {"no_claims": pl.col("claim").is_null()}

    async def _extract_claims(self, paper: Row, segment: list[int], ask: Ask) -> list[Row]:
        """Return the claims in `segment`. An unusable response yields one dropped row and affects no other segment."""
        texts, limit = [paper["paragraphs"][index]["text"] for index in segment], self.settings.per_segment
        model = pick_model(self.context.models["teacher"], texts[0])
        fields = {"title": paper["title"], "text": "\n\n".join(texts)}
        schema = build_array_schema(build_object_schema(quote=TEXT, claim=TEXT), limit)
        max_tokens = limit * self.settings.tokens_per_claim
        request = build_request(model, self.settings.prompt, fields, max_tokens, None, {"most": limit}, claims=schema)
        words = max(texts, key=len).split()
        typical = [{"quote": " ".join(words[:30]), "claim": " ".join(words[:25]) + "." * n} for n in range(limit)]
        try:
            extracted = (await ask(request, expect_data(claims=typical))).data["claims"]
            items = [item for item in extracted if item["claim"].strip()]
            return await gather_in_order(self._locate_claim(item, paper, segment, model, ask) for item in items)
        except RowError as error:
            if error.reason not in _RESPONSE_ERRORS:
                raise
            return [{"paragraph": segment[0], "claim_flaw": error.reason}]

    async def _locate_claim(self, item: Row, paper: Row, segment: list[int], model: Model, ask: Ask) -> Row:
        claim = {"claim": " ".join(item["claim"].split()), "quote": item["quote"]}
        for index in segment:
            paragraph = paper["paragraphs"][index]
            if span := find_quote(item["quote"], paragraph["text"]):
                break
        else:
            return claim | {"claim_flaw": "quote_not_found"}
        visual = find_nearest_visual(paragraph, paper["visuals"], *span)
        claim |= {"quote": paragraph["text"][slice(*span)], "paragraph": index, "visual": visual}
        if self.settings.verify:
            fields = {"title": paper["title"], "text": paragraph["text"], "claim": claim["claim"]}
            schema = build_enum_schema("stated", "unstated")
            reply = await ask(build_request(model, _VERIFY, fields, 24, verdict=schema))
            claim["claim_flaw"] = None if reply.data["verdict"] == "stated" else "unstated_claim"
        return claim
