"""The `judge` step: keeps a pair only if the judges agree on a winner."""

from typing import Any

import polars as pl
from pydantic import Field

from curation.engine.shuffle import PartitionedFrame
from curation.engine.step import Context, Row, Rules, Step
from curation.errors import UsageError
from curation.models.request import Ask
from curation.readers.types import MESSAGES, SOURCES
from curation.settings import Location, Threshold
from curation.steps.preference.agreement import compute_judge_statistics
from curation.steps.preference.calibration import require_agreement
from curation.steps.preference.ensemble import EnsembleSettings, JudgeEnsemble, is_in_bias_sample
from curation.steps.preference.votes import VOTES, select_by_winner
from curation.steps.ranks import add_ranks

_OUTCOME = {"votes": VOTES, "winner": pl.Int8(), "no_winner": pl.String(), "in_bias_sample": pl.Boolean()}
_PASSES = {"citations_pass": pl.Boolean(), "rival_citations_pass": pl.Boolean()}


class JudgeSettings(EnsembleSettings):
    balance_lengths: bool = False
    """Drop the pairs with the most unequal lengths until the chosen report is longer as often as shorter."""
    labelled_pairs: Threshold[Location | None] = None
    """A file of human-labelled pairs. The judges are tested on it before any other pair is requested."""
    min_agreement: Threshold[float | None] = Field(default=None, gt=0, le=1)
    """The minimum agreement with the labels, over the `labelled_pairs` for which the judges find a winner."""


class Judge(Step[JudgeSettings]):
    version = 2
    reads = pl.Schema({"query": pl.String(), "report": pl.String(), "rival_report": pl.String(), "sources": SOURCES})
    writes = pl.Schema({**_OUTCOME, "length_ratio": pl.Float64(), "unjudged_passages": pl.UInt32()})
    roles = ("judge",)

    def __init__(self, settings: JudgeSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        self.ensemble = JudgeEnsemble(settings, self.context.models.get("judge", []))
        if self.context.columns.get("history") == MESSAGES:
            self.reads = pl.Schema({**self.reads, "history": MESSAGES})
        has_citation_verdicts = _PASSES.keys() <= self.context.columns.keys()
        self.winner_passes = select_by_winner(*_PASSES).fill_null(True) if has_citation_verdicts else pl.lit(True)
        if {"teacher", "rival"} <= self.context.columns.keys():
            self.derives = pl.Schema({"writers": pl.List(pl.String)})
        if settings.balance_lengths:
            self.reads = pl.Schema({**self.reads, **(_PASSES if has_citation_verdicts else {})})
            self.compares = pl.Schema({"length_surplus": pl.Boolean})

    def check(self) -> None:
        self.ensemble.check()
        if (self.settings.labelled_pairs is None) != (self.settings.min_agreement is None):
            raise UsageError("judge.labelled_pairs and judge.min_agreement go together. Set both, or neither.")

    async def prepare(self, ask: Ask) -> None:
        if self.settings.labelled_pairs and self.settings.min_agreement:
            await require_agreement(self.ensemble, self.settings.labelled_pairs, self.settings.min_agreement, ask)

    async def ask(self, row: Row, ask: Ask) -> Row:
        prompt = self.ensemble.build_prompt(row)
        vote_count, omitted_count = await self.ensemble.collect_votes(prompt, ask)
        ratio = len(row["report"]) / len(row["rival_report"])
        signals = {"length_ratio": ratio, "unjudged_passages": omitted_count, "in_bias_sample": is_in_bias_sample(row)}
        return vote_count.to_signals() | signals

    def compare(self, rows: PartitionedFrame) -> PartitionedFrame:
        """Flag the most unequal pairs of the more common sign. `lead` is positive if the winner is longer."""
        lead = pl.col("length_ratio").log() * pl.col("winner").replace_strict({1: 1, 2: -1}, return_dtype=pl.Int8)
        kept = pl.col("winner").is_not_null() & self.winner_passes
        keys = {"group": lead.sign().cast(pl.Int8), "value": lead.abs()}
        ranks, counts = add_ranks(rows.map(lambda part: part.filter(kept).select("order", "row_id", **keys)), "row_id")
        is_surplus = (pl.col("group") != 0) & (pl.col("lower_count") >= min(counts.get(1, 0), counts.get(-1, 0)))
        return ranks.map(lambda part: part.select("order", length_surplus=is_surplus))

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.select(writers=pl.concat_list("teacher", "rival"))

    def drop_rules(self) -> Rules:
        rules = {reason: pl.col("no_winner") == reason for reason in ("disagreement", "position", "tie")}
        rules["winner_fails_citations"] = pl.col("winner").is_not_null() & ~self.winner_passes
        return rules | ({"length_balance": pl.col("length_surplus")} if self.settings.balance_lengths else {})

    def summarize(self, ledger: pl.LazyFrame) -> dict[str, Any]:
        return compute_judge_statistics(ledger, [judge.name for judge in self.ensemble.judges])
