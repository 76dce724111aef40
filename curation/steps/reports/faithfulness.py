"""The `faithfulness` step: checks each cited statement against the passages that it cites."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, Literal

import polars as pl
from pydantic import Field

from curation.citations import parse_report
from curation.engine.executors.executor import Resources
from curation.engine.step import Context, Row, Rules, Step
from curation.models import encoders
from curation.models.cache.weights_digest import identify_checkpoint
from curation.models.request import Ask
from curation.models.request_helpers import gather_in_order
from curation.readers.sources import Source
from curation.readers.types import SOURCES
from curation.settings import Prompt, Settings, Threshold
from curation.steps.reports.citations import Share
from curation.steps.reports.overstatement import PROMPT, Entailment, Verdict, judge_claim
from curation.steps.reports.report_prompt import check_prompt

_RATES = dict.fromkeys(("support_score", "support_rate", "overstatement_rate"), pl.Float64())
_SENTENCES = pl.List(pl.Struct({"sentence": pl.String(), "supported": pl.Boolean(), "kind": pl.String()}))


class FaithfulnessSettings(Settings):
    checker: Literal["nli", "judge"] = "nli"
    """`nli` uses an embedded entailment model and wording rules. `judge` uses the first `judge` model."""
    nli_model: str = "cross-encoder/nli-deberta-v3-xsmall"
    """An NLI cross-encoder: a Hugging Face Hub model name or a local directory."""
    nli_support: Share = 0.15
    """The minimum score at which `nli` counts a statement as supported."""
    prompt: Prompt = Field(default_factory=lambda: PROMPT)
    """The prompt for the `judge` checker. Template variables: `sources`, and `query` (the statement)."""
    min_support_rate: Threshold[Share | None] = 0.3
    """The minimum fraction of cited statements that their sources support."""
    max_overstatement_rate: Threshold[Share | None] = 0.25
    """The maximum fraction of cited statements that overstate their sources."""


class Faithfulness(Step[FaithfulnessSettings]):
    version = 2
    reads = pl.Schema({"report": pl.String(), "sources": SOURCES})
    writes = pl.Schema({**_RATES, "unfaithful_sentences": _SENTENCES})

    def __init__(self, settings: FaithfulnessSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        if settings.checker == "judge":
            self.roles = ("judge",)
        else:
            self.resources = Resources(gpus=1, gpus_optional=True)

    def check(self) -> None:
        if self.roles:
            check_prompt("faithfulness.prompt", self.settings.prompt)
        else:
            encoders.check_encoder(self.settings.nli_model)

    def get_fingerprint_data(self) -> str | None:
        return None if self.roles else identify_checkpoint(self.settings.nli_model)

    def setup(self) -> None:
        if not self.roles:
            self.entailment = Entailment(self.settings.nli_model)

    def measure(self, frame: pl.DataFrame) -> pl.DataFrame:
        reports = [_extract_claims(row) for row in frame.iter_rows(named=True)]
        all_claims = chain.from_iterable(reports)
        pairs = [(claim, [text for source in cited for text in source["passages"]]) for claim, cited in all_claims]
        scored = self.entailment.score(pairs)
        verdicts = (Verdict(score >= self.settings.nli_support, kind, score) for score, kind in scored)
        signals = [_compute_signals(claims, list(islice(verdicts, len(claims)))) for claims in reports]
        return pl.from_dicts(signals, self.writes)

    async def ask(self, row: Row, ask: Ask) -> Row:
        judge, claims = self.context.models["judge"][0], _extract_claims(row)
        verdicts = await gather_in_order(judge_claim(ask, judge, *claim, self.settings.prompt) for claim in claims)
        return _compute_signals(claims, verdicts)

    def drop_rules(self) -> Rules:
        overstated = self.above("overstatement_rate", "max_overstatement_rate")
        return {"unsupported": self.below("support_rate", "min_support_rate"), "overstated": overstated}

    def summarize(self, ledger: pl.LazyFrame) -> dict[str, Any]:
        kinds = ledger.select(pl.col("unfaithful_sentences").explode().struct.field("kind")).drop_nulls()
        return {"overstatements": dict(kinds.group_by("kind").len().sort("kind").collect().rows())}


def _extract_claims(row: Row) -> list[tuple[str, list[Source]]]:
    """Return each cited statement with its sources, omitting those whose sources have no text."""
    sources = row["sources"] or []
    parsed = parse_report(row["report"] or "", [source["id"] for source in sources])
    cited_sources = ([sources[number - 1] for number in statement.cites] for statement in parsed.statements)
    claims = zip(map(parsed.get_claim_text, parsed.statements), cited_sources, strict=True)
    return [(claim, cited) for claim, cited in claims if any(source["passages"] for source in cited)]


def _compute_signals(claims: Sequence[tuple[str, Any]], verdicts: Sequence[Verdict]) -> Row:
    """`support_score` weights each claim by its length, since a longer claim states more."""
    pairs = [(claim, verdict) for (claim, _), verdict in zip(claims, verdicts, strict=True)]
    sentences = [{"sentence": claim, "supported": verdict.supported, "kind": verdict.kind} for claim, verdict in pairs]
    length = sum(len(claim) for claim, _ in pairs)
    return {
        "support_score": round(sum(len(claim) * verdict.score for claim, verdict in pairs) / length, 4)
        if length
        else None,
        "support_rate": sum(verdict.supported for verdict in verdicts) / len(claims) if claims else None,
        "overstatement_rate": sum(bool(verdict.kind) for verdict in verdicts) / len(claims) if claims else None,
        "unfaithful_sentences": [sentence for sentence in sentences if sentence["kind"] or not sentence["supported"]],
    }
