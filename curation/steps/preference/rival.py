"""The `rival` step: a second model responds to the teacher's prompt."""

from typing import Any

import polars as pl
from pydantic import Field

from curation.engine.step import CandidatePolicy, Context, Row, Step
from curation.errors import UsageError
from curation.models.request import Ask
from curation.models.spec import Model, pick_model
from curation.readers.types import SOURCES
from curation.settings import Settings, Threshold
from curation.steps.reports.candidates import MAX_CANDIDATES, MIN_REDRAW_TEMPERATURE, CandidateAsk, summarize_candidates
from curation.steps.reports.report_prompt import MAX_TOKENS, build_messages, write_report


class RivalSettings(Settings):
    max_tokens: int = Field(default=MAX_TOKENS, ge=1)
    """The maximum length of the rival's report, in tokens. A truncated report yields no pair."""
    temperature: float = Field(default=0, ge=0)
    """The sampling temperature for the rival's report."""
    allow_same_model: bool = False
    """If no other rival is configured, the teacher writes a second report at temperature 0.8 or more. For demos."""
    candidates: Threshold[int | None] = Field(default=None, ge=1, le=MAX_CANDIDATES, exclude_if=lambda count: not count)
    """The maximum number of the rival's reports per query. The default is `teach.candidates`."""


class Rival(Step[RivalSettings]):
    reads = pl.Schema({"query": pl.String(), "sources": SOURCES, "template": pl.String(), "teacher": pl.String()})
    writes = pl.Schema({"rival_report": pl.String(), "rival": pl.String()})
    bulky = ("rival_report",)
    roles = ("rival",)

    def __init__(self, settings: RivalSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        policies = (step.candidates for step in self.context.earlier_steps if step.candidates)
        teacher = next(policies, CandidatePolicy("report", 1))
        self.candidates = CandidatePolicy(
            "rival_report", settings.candidates or teacher.count, teacher.prefer, "rival_"
        )

    def _list_rivals(self, teacher: str) -> list[Model]:
        return [model for model in self.context.models["rival"] if model.name.casefold() != teacher.casefold()]

    def check(self) -> None:
        for teacher in self.context.models.get("teacher", []):
            if not (self._list_rivals(teacher.name) or self.settings.allow_same_model):
                raise UsageError(f"{teacher.name} cannot be its own rival. Name another with --model rival=SPEC.")

    async def ask(self, row: Row, ask: Ask) -> Row:
        rivals = self._list_rivals(row["teacher"])
        # The teacher was picked by the query's hash, so the rival needs a different key.
        rival = pick_model(rivals or self.context.models["rival"], f"rival\n{row['query']}")
        temperature = max(self.settings.temperature, 0 if rivals else MIN_REDRAW_TEMPERATURE)
        prompt = build_messages(row["query"], row["sources"], row["template"])
        free_tokens = rival.context_tokens - sum(len(turn["content"].encode()) for turn in prompt) // 3
        ask = CandidateAsk(ask, row.get("rival_candidate", 0), first_sample=1)
        max_tokens = max(1, min(self.settings.max_tokens, free_tokens))
        report = await write_report(ask, rival, prompt, max_tokens, temperature)
        return {"rival_report": report, "rival": rival.name, "rival_candidate_is_estimate": ask.is_estimate}

    def summarize(self, ledger: pl.LazyFrame) -> dict[str, Any]:
        return summarize_candidates(ledger, self.candidates)
