"""The one-pass report prompt, shared by teachers, rivals and the training data."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any

import polars as pl

from curation.citations.markers import escape_markers
from curation.errors import RowDropped, UsageError
from curation.models.request import Ask, Message, Reply, Request, estimate_tokens
from curation.models.spec import Model
from curation.readers.exchanges import Messages
from curation.readers.sources import Source
from curation.readers.types import MESSAGES
from curation.settings import Prompt
from curation.steps.prompts import load_prompt

MAX_TOKENS = 4096
_TAGS = re.compile(r"<(?=[|｜]|/?s>|\s*+/?\s*+(?:sources|question|report|sentence|(?:start|end)_of_turn)\b)", re.I)
_BRACKETED_TAGS = re.compile(r"\[(?=/?(?:INST|SYSTEM_PROMPT)\])")
_TURN = re.compile(r"^=== (user|assistant) ===\s*$", re.MULTILINE)
_SOURCE_LINE = re.compile(r"\n\[(\d+)\] ")
REPORT = load_prompt("reports", "report")


def escape_tags(text: str) -> str:
    """Escape anything in `text` that could close a prompt's tag or form a chat template's token."""
    return _BRACKETED_TAGS.sub("&#91;", _TAGS.sub("&lt;", text)) if "<" in text or "[" in text else text


def _format_line(text: str) -> str:
    text = escape_markers(text)
    is_single_spaced = text.isprintable() and "  " not in text  # Splitting costs more than all the rest of a prompt.
    return escape_tags(text.strip() if is_single_spaced else " ".join(text.split()))


def format_sources(sources: Iterable[Source], numbers: Iterable[int] | None = None) -> list[dict[str, Any]]:
    """Return the template values of each source: `number`, `title`, `passages` and `text` (the last two as lines).

    Citation markers inside a passage are escaped, because a model would copy them as citations of these sources.
    """
    formatted = []
    for number, source in zip(numbers or count(1), sources, strict=False):
        title, passages = _format_line(source["title"] or ""), list(map(_format_line, source["passages"]))
        text = "\n".join(filter(None, [title, *passages]))
        formatted.append({"number": number, "title": title, "passages": passages, "text": text})
    return formatted


@cache
def _split_turns(template: str) -> list[tuple[str, Prompt]]:
    """Split `template` into (role, prompt) turns at `=== assistant ===` and `=== user ===` lines."""
    parts = ["user", *_TURN.split(template)]
    return [(role, Prompt(text=text)) for role, text in zip(parts[::2], parts[1::2], strict=True) if text.strip()]


def build_messages(query: str, sources: Sequence[Source], template: str = REPORT.text) -> Messages:
    values = {"query": escape_tags(query), "sources": format_sources(sources)}
    return [{"role": role, "content": turn.render(**values)} for role, turn in _split_turns(template)]


def build_training_prompts(rows: pl.DataFrame) -> pl.Series:
    """Return each row's `prompt`: any `history`, then the report task, or the plain query if it has no sources.

    Few-shot turns of the template are omitted, so that a student is not trained on them. A `training_prompt` column
    replaces the task.
    """
    templates = pl.col("template") if "template" in rows.columns else pl.lit(REPORT.text)
    tasks = rows.select("query", "sources", templates).iter_rows()
    texts = [build_messages(*task)[-1]["content"] if task[1] else task[0] for task in tasks]
    content = pl.coalesce(pl.col("^training_prompt$"), pl.Series(texts, dtype=pl.String))
    turn = pl.struct(role=pl.lit("user"), content=content)
    history = [pl.col("history").fill_null([])] if rows.schema.get("history") == MESSAGES else []
    return rows.select(prompt=pl.concat_list(*history, turn)).to_series()


def check_prompt(setting: str, prompt: Prompt, **values: Any) -> None:
    """Raise `UsageError` if `prompt` uses an undefined variable or omits the query or the sources."""
    from jinja2 import TemplateError

    values |= {"query": "<the query>", "sources": format_sources([{"title": "A title", "passages": ["<the passage>"]}])}
    try:
        text = ["", *(turn.render(**values) for _, turn in _split_turns(prompt.text))][-1]
    except (TemplateError, TypeError) as error:
        raise UsageError(f"{setting}: {error}. Available variables: {', '.join(values)}.") from None
    if "<the query>" not in text or "<the passage>" not in text:
        raise UsageError(f"{setting} must show {{{{ query }}}}, and the number and text of each of `sources`.")


def fit_passages(
    query: str, sources: Sequence[Source], max_tokens: int, template: str = REPORT.text
) -> list[list[int]]:
    """Return the indices of each source's passages that fit in `max_tokens`, adding them round-robin by rank."""

    def count_tokens(text: str | None) -> int:
        # Three bytes a token, since numbers, formulas and other scripts take more tokens than prose does.
        return len((text or "").encode()) // 3 + 4

    empty_prompt = build_messages(query, [{"title": "", "passages": [""]}], template)
    max_tokens -= sum(count_tokens(turn["content"]) for turn in empty_prompt)
    indices: list[list[int]] = [[] for _ in sources]
    ranked = sorted((rank, paper) for paper, source in enumerate(sources) for rank in range(len(source["passages"])))
    for rank, paper in ranked:
        source = sources[paper]
        token_count = count_tokens(source["passages"][rank]) + (0 if indices[paper] else count_tokens(source["title"]))
        if token_count <= max_tokens:
            max_tokens -= token_count
            indices[paper].append(rank)
    if not any(indices):
        raise RowDropped("context_overflow" if any(source["passages"] for source in sources) else "no_sources")
    return indices


def select_passages(sources: Sequence[Source], indices: Sequence[Sequence[int]]) -> list[Source]:
    """Return `sources` with only the passages at `indices`, omitting sources that have none left."""
    pairs = zip(sources, indices, strict=True)
    return [source | {"passages": [source["passages"][rank] for rank in ranks]} for source, ranks in pairs if ranks]


async def write_report(
    ask: Ask, model: Model, prompt: Sequence[Mapping[str, Any]], max_tokens: int = MAX_TOKENS, temperature: float = 0
) -> str:
    """Return the text of the response of `model` to `prompt`."""
    messages = [Message(turn["role"], turn["content"]) for turn in prompt]
    request = Request(model, messages, max_tokens, temperature=temperature)
    return (await ask(request, expect=lambda: build_typical_reply(messages[-1].text, max_tokens // 2, model))).text


def build_typical_reply(prompt: str, tokens: int, model: Model) -> Reply:
    """Return the response that `plan` assumes: about `tokens` long, fully cited, and distinct for each model."""
    numbers = _SOURCE_LINE.findall(f"\n{prompt}") or ["1"]
    sentence = f"This sentence stands for one that {model.name} would write, with a finding taken from its source"
    sentences = range(max(1, tokens // estimate_tokens(f"{sentence} [1]. ")))
    return Reply(" ".join(f"{sentence} [{numbers[index % len(numbers)]}]." for index in sentences))
