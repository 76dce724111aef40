"""The settings and requests with which `teach` and `rival` draw several candidate reports."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from pydantic import Field

from curation.engine.step import CandidatePolicy
from curation.models.request import Ask, Reply, Request
from curation.settings import Settings, Threshold

MAX_CANDIDATES = 32
MIN_REDRAW_TEMPERATURE = 0.8


class CandidateSettings(Settings):
    """A default is not serialized, so a recipe without candidates has the fingerprints of one that predates them."""

    candidates: Threshold[int] = Field(default=1, ge=1, le=MAX_CANDIDATES, exclude_if=lambda count: count == 1)
    """The maximum number of reports per query. Another is drawn only while the report fails the later filters."""
    prefer: Threshold[str | None] = Field(default=None, pattern=r"^-?\w+$", exclude_if=lambda name: name is None)
    """Draw all `candidates`, and keep the passing one with the highest value of this signal, or `-NAME`'s lowest."""


@dataclass
class CandidateAsk:
    """Sends a report's requests as those of candidate `index`. Quotes and outlines are shared by all candidates."""

    ask: Ask
    index: int
    first_sample: int = 0
    """0 for the teacher and 1 for the rival. Samples rise by 2, so one model in both roles never repeats a request."""
    is_estimate: bool = False
    """Whether `plan` has substituted a typical response for an uncached one."""

    async def __call__(self, request: Request, expect: Callable[[], Reply] | None = None) -> Reply:
        if request.schema is None:
            temperature = max(request.temperature, MIN_REDRAW_TEMPERATURE if self.index else 0)
            request = replace(request, sample=self.first_sample + 2 * self.index, temperature=temperature)
        reply = await self.ask(request, expect)
        self.is_estimate |= reply.is_estimate
        if reply.is_estimate and request.schema is None and self.index:
            # Identical candidates would share the later steps' requests, which `plan` would then count once.
            return replace(reply, text=reply.text.replace(" [", f" in draw {self.index} ["))
        return reply


def summarize_candidates(ledger: pl.LazyFrame, policy: CandidatePolicy | None) -> dict[str, Any]:
    """Count the candidates drawn, and the kept rows whose first candidate did not pass."""
    if not policy or policy.count == 1:
        return {}
    candidates = pl.col(policy.ledger_column).list
    is_recovered = (pl.col("status") == "kept") & (candidates.first().struct["status"] != "passed")
    counts = ledger.select(candidates.len().sum(), is_recovered.sum().alias("recovered"), pl.len()).collect()
    drawn_count, recovered_count, row_count = counts.row(0)
    note = f"Drew {drawn_count:,} candidates for {row_count:,} rows. Redraws saved {recovered_count:,} of the rows."
    return {"candidates_drawn": drawn_count, "rows_recovered": recovered_count, "notes": [note] if row_count else []}
