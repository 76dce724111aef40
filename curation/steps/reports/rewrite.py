"""The `rewrite` step: a model turns a request into a search phrase, keywords and filters."""

import re
from typing import Any

import polars as pl
from pydantic import Field

from curation.engine.step import Context, Row, Rules, Step
from curation.errors import RowError, UsageError
from curation.models.request import Ask, Message, Reply, Request, estimate_tokens
from curation.models.request_helpers import build_array_schema, build_enum_schema, build_object_schema
from curation.readers.logs.conversations import EARLIER_TURNS, list_earlier_turns
from curation.retrieval.filters import FIELDS_OF_STUDY
from curation.settings import Prompt, Settings
from curation.steps.prompts import load_prompt
from curation.steps.reports.report_prompt import escape_tags
from curation.steps.reports.retrieve import REWRITTEN

_REPLY_TOKENS = 384
_TEXT = {"type": "string"}
_FOLLOW_UP_PROPERTIES = {"question": _TEXT, "kind": build_enum_schema("research", "other")}
_SEARCH_PROPERTIES = {
    **dict.fromkeys(("phrase", "keywords", "years"), _TEXT),
    "venues": build_array_schema(_TEXT, 8),
    "fields": build_array_schema(build_enum_schema(*FIELDS_OF_STUDY), 4),
}
_YEARS = re.compile(r"((?:1[6-9]|20)\d\d)?\s*([-–])?\s*((?:1[6-9]|20)\d\d)?")


class RewriteSettings(Settings):
    role: str = "screen"
    """The role whose last model rewrites."""
    prompt: Prompt = Field(default_factory=lambda: load_prompt("reports", "rewrite"))
    """The instructions. Template variables: `query`, `earlier_turns`, and `year` (of the query's time, or none)."""


class Rewrite(Step[RewriteSettings]):
    """Adds the columns that `retrieve` searches with. Only a follow-up turn's `query` is replaced."""

    writes = pl.Schema({**REWRITTEN, "standalone_query": pl.String(), "follow_up_kind": pl.String()})
    derives = pl.Schema({"query": pl.String})
    bulky = ("search_phrase", "search_keywords", "standalone_query")

    def __init__(self, settings: RewriteSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        self.roles, columns = (settings.role,), self.context.columns
        optional_columns = {name: columns[name] for name in ("time", *EARLIER_TURNS) if name in columns}
        self.reads = pl.Schema({"query": pl.String(), **optional_columns})

    def check(self) -> None:
        from jinja2 import TemplateError

        try:
            text = self.settings.prompt.render(query="<the query>", earlier_turns=["<a turn>"], year=2020)
        except (TemplateError, TypeError) as error:
            raise UsageError(f"rewrite.prompt: {error}. Available variables: query, earlier_turns, year.") from None
        if "<the query>" not in text:
            raise UsageError("rewrite.prompt must show {{ query }}.")
        for step in self.context.earlier_steps if "earlier_turns" in self.reads else ():
            if "query" in step.checks and "earlier_turns" not in step.checks:
                raise UsageError(
                    f"{type(step).__name__} checks `query` for personal data but not `earlier_turns`, which `rewrite` "
                    "sends to a model. Add that column to its `reads` and `checks`, or set input.earlier_turns=0."
                )

    async def ask(self, row: Row, ask: Ask) -> Row:
        query, turns, time = row["query"], list(map(escape_tags, list_earlier_turns(row))), row.get("time")
        text = self.settings.prompt.render(query=escape_tags(query), earlier_turns=turns, year=time and time.year)
        schema = build_object_schema(**(_FOLLOW_UP_PROPERTIES if turns else {}), **_SEARCH_PROPERTIES)
        max_tokens = _REPLY_TOKENS + (2 * estimate_tokens(query) if turns else 0)
        model = self.context.models[self.settings.role][-1]
        # `plan` searches with this response, so it must find what the conversation's own words find.
        typical = {"phrase": " ".join([*turns, query]), "keywords": "", "years": "", "venues": [], "fields": []}
        typical |= {"question": query, "kind": "research"} if turns else {}
        answer = (
            await ask(Request(model, [Message("user", text)], max_tokens, schema), lambda: Reply(data=typical))
        ).data
        if turns and not answer["question"].strip():
            raise RowError("invalid_reply")
        return {
            "search_phrase": _clean_text(answer["phrase"]),
            "search_keywords": _clean_text(answer["keywords"]),
            "search_filters": _parse_filters(answer, " ".join([*turns, query])),
            "standalone_query": answer["question"].strip() if turns else None,
            "follow_up_kind": answer["kind"] if turns else None,
        }

    def derive(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.select(query=pl.coalesce("standalone_query", "query"))

    def drop_rules(self) -> Rules:
        """`screen` judges a follow-up together with its earlier turns, so it keeps one that changes the subject."""
        return {"not_scientific": pl.col("follow_up_kind") == "other"}


def _clean_text(text: str) -> str | None:
    return " ".join(text.split()) if re.search(r"\w", text) else None


def _parse_filters(answer: dict[str, Any], request: str) -> dict[str, Any]:
    """Return a `SEARCH_FILTERS` value. Malformed years are ignored, as is a venue with no word of `request`."""
    min_year = max_year = None
    if match := _YEARS.fullmatch(answer["years"].strip()):
        first, dash, last = match.groups()
        min_year, max_year = (year and int(year) for year in (first, last if dash else last or first))
    if min_year and max_year:
        min_year, max_year = sorted((min_year, max_year))
    words = set(re.findall(r"\w+", request.casefold())) - {"the", "of", "and", "on", "in", "for"}
    venues = [venue.strip() for venue in answer["venues"] if words & set(re.findall(r"\w+", venue.casefold()))]
    return {"min_year": min_year, "max_year": max_year, "venues": venues, "fields": sorted(set(answer["fields"]))}
