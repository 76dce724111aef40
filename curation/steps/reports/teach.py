"""The `teach` step: a teacher model writes a cited report from the row's sources."""

from typing import Any, Literal

import polars as pl
from pydantic import Field

from curation.engine.step import CandidatePolicy, Context, Row, Step
from curation.errors import UsageError
from curation.models.request import Ask
from curation.models.spec import pick_model
from curation.readers.types import SOURCES
from curation.settings import Prompt
from curation.steps.reports import report_prompt
from curation.steps.reports.candidates import CandidateAsk, CandidateSettings, summarize_candidates
from curation.steps.reports.multi_step import MultiStep, MultiStepSettings
from curation.steps.reports.report_prompt import REPORT, build_messages, check_prompt, fit_passages, select_passages

_INDICES = pl.List(pl.List(pl.UInt32))


class TeachSettings(CandidateSettings, MultiStepSettings):
    mode: Literal["one_pass", "multi_step"] = "one_pass"
    """`one_pass` makes one request. `multi_step` extracts quotes, outlines the report, then writes each section."""
    prompt: Prompt = Field(default_factory=lambda: REPORT)
    """The one-pass prompt, which is the dataset's prompt in both modes. Template variables: `query`, `sources`."""


class Teach(Step[TeachSettings]):
    """Narrows `sources` to the passages in the prompt, and adds `template` so that later steps can render it again.

    `passages_shown` is null if all passages fit.
    """

    version = 2
    reads = pl.Schema({"query": pl.String(), "sources": SOURCES})
    writes = pl.Schema(
        {"report": pl.String(), "teacher": pl.String(), "passages_shown": _INDICES, "verbatim_quotes": pl.Float64()}
    )
    derives = pl.Schema({"sources": SOURCES, "template": pl.String()})
    bulky = ("report", "passages_shown", "sources", "template")
    roles = ("teacher",)

    def __init__(self, settings: TeachSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        self.candidates = CandidatePolicy("report", settings.candidates, settings.prefer)

    def check(self) -> None:
        check_prompt("teach.prompt", self.settings.prompt)
        self.settings.check_prompts()
        for model in [*self.context.models.get("teacher", []), *self.context.models.get("rival", [])]:
            if model.context_tokens <= self.settings.max_tokens:
                raise UsageError(
                    f"{model.name} has {model.context_tokens} context_tokens, which leaves no tokens for sources. "
                    f"Try --set teach.max_tokens={model.context_tokens // 4}."
                )

    def get_fingerprint_data(self) -> int | None:
        """Return the smallest context of any rival, because rivals receive the same prompt."""
        return min((model.context_tokens for model in self.context.models.get("rival", [])), default=None)

    async def ask(self, row: Row, ask: Ask) -> Row:
        settings, query = self.settings, row["query"]
        ask = CandidateAsk(ask, row.get("candidate", 0))
        teacher = pick_model(self.context.models["teacher"], query)
        context_tokens = min(teacher.context_tokens, self.get_fingerprint_data() or teacher.context_tokens)
        indices = fit_passages(query, row["sources"] or [], context_tokens - settings.max_tokens, settings.prompt.text)
        sources = select_passages(row["sources"], indices)
        verbatim = None
        if settings.mode == "multi_step":
            report, verbatim = await MultiStep(settings, ask, teacher, query).write(sources)
        else:
            prompt = build_messages(query, sources, settings.prompt.text)
            report = await report_prompt.write_report(ask, teacher, prompt, settings.max_tokens, settings.temperature)
        subset = None if sources == row["sources"] else indices
        signals = {"report": report, "teacher": teacher.name, "passages_shown": subset, "verbatim_quotes": verbatim}
        return signals | {"candidate_is_estimate": ask.is_estimate}

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        narrowed = frame.select(pl.when(pl.col("passages_shown").is_not_null()).then("sources"), "passages_shown")
        selected = [indices and select_passages(sources, indices) for sources, indices in narrowed.iter_rows()]
        sources = pl.coalesce(pl.Series(selected, dtype=SOURCES), "sources")
        return frame.select(sources=sources, template=pl.lit(self.settings.prompt.text))

    def summarize(self, ledger: pl.LazyFrame) -> dict[str, Any]:
        return summarize_candidates(ledger, self.candidates)
