"""Generates reports for evaluation questions with the training prompt, and records each one's seconds and cost."""

import json
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import polars as pl

from curation.engine.hashing import compute_digest
from curation.engine.job import Job
from curation.engine.step import Row, Step
from curation.errors import RowError
from curation.evaluation.session import ROWS_IN_FLIGHT, GradingSession
from curation.models.event_loop import run_async
from curation.models.prices import get_price
from curation.models.request import Ask, Message, Request
from curation.models.spec import Model
from curation.readers.types import SOURCES
from curation.steps.reports.report_prompt import build_training_prompts, fit_passages, select_passages, write_report
from curation.steps.reports.teach import TeachSettings
from curation.store.layout import Store

GENERATION_MEASURES = ("seconds", "cost_usd")
MAX_REPORTS_IN_FLIGHT = 32
"""A higher number would add a server's queueing time to `seconds`."""
_QUESTION = pl.Schema(dict.fromkeys(("row_id", "source_id", "query", "reason"), pl.String) | {"sources": SOURCES})


class PromptFormat(NamedTuple):
    teach: TeachSettings
    layout: Step | None
    """The recipe's `ai2_layout`, which replaces the prompt of `teach`."""


def collect_questions(job: Job) -> list[Row]:
    """Return every question of `job`. One that a step rejected has its `reason`."""
    (result,) = job.results
    frames = [file.read() for file in [*result.kept, *result.rejected]]
    rows = pl.concat([_QUESTION.to_frame(), *frames], how="diagonal")
    return rows.filter(pl.col("query").str.strip_chars() != "").to_dicts()


def generate_reports(
    session: GradingSession, store: Store, model: Model, prompt_format: PromptFormat, questions: Sequence[Row]
) -> list[Row]:
    """Return `questions` with `report` and `GENERATION_MEASURES`. A row without a report has a `reason`.

    A cached response has the seconds and cost of the call that generated it, or None if a `run` made that call.
    """
    rows, settings = [_add_prompt(question, model, prompt_format) for question in questions], prompt_format.teach
    identity = compute_digest([model.get_fingerprint_data(), session.gateway.get_fingerprint_data([model])])
    file, timings = store.root / "timings" / f"{identity}.json", {}
    seconds: dict[str, float] = {}
    with suppress(FileNotFoundError, ValueError):
        timings = json.loads(file.read())

    async def generate_report(row: Row, _: Ask) -> Row:
        if row["reason"]:
            return row
        label, start = f"generate.{identity}.{row['key']}", time.perf_counter()
        try:
            ask = session.gateway.create_ask(label, " ".join(filter(None, (row["row_id"], row["user_key"]))))
            result = {
                "report": await write_report(ask, model, row["prompt"], settings.max_tokens, settings.temperature)
            }
        except RowError as error:
            result = {"reason": error.reason}
        seconds.setdefault(label, round(time.perf_counter() - start, 3))
        return row | result

    if not model.hosted and any(row["key"] not in timings for row in rows if not row["reason"]):
        _load_model(session, model)
    try:
        rows_in_flight = min(model.concurrency, ROWS_IN_FLIGHT if model.batch else MAX_REPORTS_IN_FLIGHT)
        rows = session.map_rows("generate", rows, generate_report, rows_in_flight)
    finally:
        for label, usage in session.gateway.get_usage().items():
            if label in seconds and usage.sent:
                timings[label.rpartition(".")[2]] = [seconds[label], usage.cost_usd if get_price(model) else None]
        file.write(json.dumps(timings).encode())
    return [row | dict(zip(GENERATION_MEASURES, timings.get(row["key"], [None, None]), strict=True)) for row in rows]


def _add_prompt(question: Row, model: Model, prompt_format: PromptFormat) -> Row:
    """Add the `prompt` that a dataset would have, its `key` for timings, and only the `sources` that it shows."""
    row: Row = question | {"report": None, "key": None}
    settings, template = prompt_format.teach, prompt_format.teach.prompt.text
    if row["reason"]:
        return row
    try:
        indices = fit_passages(row["query"], row["sources"] or [], model.context_tokens - settings.max_tokens, template)
    except RowError as error:
        return row | {"reason": error.reason}
    row["sources"] = select_passages(row["sources"], indices)
    frame = pl.DataFrame([row], {"query": pl.String, "sources": SOURCES}).with_columns(template=pl.lit(template))
    if prompt_format.layout:
        frame = frame.with_columns(citation_keys=pl.Series([list(compress(row["citation_keys"], indices))]))
        frame = frame.with_columns(prompt_format.layout.derive(frame))
    (prompt,) = build_training_prompts(frame).to_list()
    return row | {"prompt": prompt, "key": compute_digest([prompt, settings.max_tokens, settings.temperature])}


def _load_model(session: GradingSession, model: Model) -> None:
    """Send an uncached one-token request, so that no report's `seconds` includes loading the weights."""
    request = Request(model, [Message("user", secrets.token_hex(8))], 1)
    with suppress(RowError):
        run_async(session.gateway.create_ask("generate", "")(request))
