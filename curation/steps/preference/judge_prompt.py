"""Builds judge requests: the prompt for a pair of reports, and generic multiple-choice requests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from curation.citations import normalize_citations
from curation.engine.step import Row
from curation.errors import RowDropped
from curation.models.request import Message, Request
from curation.models.request_helpers import build_enum_schema, build_object_schema
from curation.models.spec import Model
from curation.readers.sources import Source
from curation.steps.preference.votes import OPTIONS
from curation.steps.reports.report_prompt import escape_tags, fit_passages, format_sources

_QUESTION = "Which report is better: the first, the second, or is it a tie?"


def wrap_in_tag(tag: str, text: str) -> str:
    return f"<{tag}>\n{escape_tags(text)}\n</{tag}>"


def build_choice_request(
    model: Model,
    instructions: str,
    text: str,
    choices: Mapping[str, Sequence[str]],
    weigh: str | None = None,
    prefix_length: int | None = None,
) -> Request:
    """Build a request for one option per key of `choices`."""
    schema = build_object_schema(**{name: build_enum_schema(*options) for name, options in choices.items()})
    messages = [Message("system", instructions), Message("user", text, prefix_length=prefix_length)]
    return Request(model, messages, max_tokens=16 + 16 * len(choices), schema=schema, weigh=weigh)


def _count_passages(sources: Sequence[Source]) -> int:
    return sum(len(source["passages"]) for source in sources)


def fit_sources(max_tokens: int, query: str, sources: Sequence[Source]) -> Sequence[Source]:
    """Return all `sources`, in order, with only the passages that fit in `max_tokens`."""
    if not _count_passages(sources):
        return sources
    pairs = zip(sources, fit_passages(query, sources, max_tokens), strict=True)
    return [source | {"passages": [source["passages"][rank] for rank in ranks]} for source, ranks in pairs]


@dataclass(frozen=True)
class JudgePrompt:
    instructions: str
    background: str
    """The question and the sources."""
    reports: Sequence[str]
    """The two reports, each wrapped in tags."""
    omitted_count: int = 0
    """The number of passages that did not fit."""
    pair: Row = field(default_factory=dict, repr=False)

    @classmethod
    def from_pair(cls, instructions: str, pair: Row, context_tokens: int) -> Self:
        """Omit passages to fit `context_tokens`, uncited sources first. Raise `RowDropped` if the reports exceed it."""
        query, reports, sources = pair["query"], (pair["report"], pair["rival_report"]), pair["sources"] or []
        if history := pair.get("history"):
            query = "\n\n".join([*(f"{turn['role']}: {turn['content']}" for turn in history), f"user: {query}"])
        max_tokens = context_tokens - len("".join([instructions, *reports]).encode()) // 3 - 64
        if max_tokens < len(query.encode()) // 3:
            raise RowDropped("context_overflow")
        kept = fit_sources(max_tokens, query, sources)
        if _count_passages(kept) < _count_passages(sources):
            ids = [source["id"] for source in sources]
            cited = normalize_citations(reports[0], ids).cited | normalize_citations(reports[1], ids).cited
            only_cited = [source if n in cited else source | {"passages": []} for n, source in enumerate(sources, 1)]
            kept = fit_sources(max_tokens, query, only_cited) if _count_passages(only_cited) else kept
        formatted = zip(format_sources(kept), sources, strict=True)
        listing = [f"[{s['number']}] {s['text']}" for s, full in formatted if s["passages"] or not full["passages"]]
        background = [wrap_in_tag("sources", "\n\n".join(listing))] if listing else []
        background.append(wrap_in_tag("question", query))
        tagged_reports = [wrap_in_tag("report", report) for report in reports]
        omitted_count = _count_passages(sources) - _count_passages(kept)
        return cls(instructions, "\n\n".join(background), tagged_reports, omitted_count, pair)

    def build_request(self, judge: Model, first: int, weigh: bool) -> Request:
        """Build the request in which report number `first` comes first."""
        one, other = self.reports if first == 1 else self.reports[::-1]
        prefix = f"{self.background}\n\n"
        text = f"{prefix}First report:\n{one}\n\nSecond report:\n{other}\n\n{_QUESTION}"
        choices, weighed_key = {"better": OPTIONS}, "better" if weigh else None
        return build_choice_request(judge, self.instructions, text, choices, weighed_key, len(prefix))
