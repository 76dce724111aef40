"""Scores a model's answers to a version's questions on papers: location, reasoning and final answer."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count, islice
from typing import Any

import polars as pl

from curation.engine.step import Row
from curation.errors import RowError, UsageError
from curation.evaluation.grader import Grader
from curation.evaluation.intervals import compute_mean_interval
from curation.evaluation.session import ROWS_IN_FLIGHT, GradingSession
from curation.models.request import Ask, Message, Request
from curation.models.spec import Model
from curation.readers.columns import pick_column
from curation.readers.papers.document import find_mention_offsets, iter_mentions, strip_heading_number
from curation.readers.tables import list_table_splits, read_records
from curation.readers.values import to_text
from curation.steps.papers.prompting import wrap_in_tags
from curation.steps.papers.reground import ContextSettings
from curation.steps.papers.training_rows import build_training_row, iter_papers_with_questions
from curation.store.layout import Store
from curation.store.records import Manifest

WEIGHTS = {"location": 0.3, "reasoning": 0.3, "answer": 0.4}
_GRADES = {"reasoning": ("sound", "partly", "unsound"), "answer": ("right", "partly", "wrong")}
_RESPONSE_COLUMNS = ("response", "answer", "output", "completion", "prediction")
_MIN_OUTPUT_TOKENS = 1_024
"""The lowest `max_tokens` for an answer. A version whose targets may be longer raises it."""


def read_answers(path: str) -> dict[str, str]:
    """Return the responses in `path` by question id."""
    answers: dict[str, str] = {}
    for split in list_table_splits([path], ("id", *_RESPONSE_COLUMNS)):
        fix = "Give each record a question's `id` and the model's whole `response`."
        pick = partial(pick_column, split.columns, where=path, fix=fix)
        key = str(pick(["id"], required=True))
        text = str(pick(_RESPONSE_COLUMNS[:1]) or pick(_RESPONSE_COLUMNS, required=True))
        for record in (record for records in read_records(split) for record in records):
            if (question := (to_text(record.get(key)) or "").strip()) in answers and question:
                raise UsageError(f"{path} answers one question twice. Score each model's answers by themselves.")
            answers[question] = to_text(record.get(text)) or ""
    return answers


def select_questions(rows: pl.LazyFrame, answers: Mapping[str, str] | None, limit: int | None) -> list[Row]:
    """Select whole splits, so that no question is skipped: those with an id in `answers`, else test, else train."""
    is_selected = pl.col("split") == "test" if answers is None else pl.col("id").is_in(list(answers))
    splits = rows.filter(is_selected).select("split").unique().collect()["split"].to_list()
    if answers is not None and not splits:
        raise UsageError("No answer has the `id` of a question of this version. Use the ids that `export` writes.")
    columns = ["id", "kind", "split", "question", "location", "reasoning", "answer"]
    return rows.filter(pl.col("split").is_in(splits or ["train"])).select(columns).collect()[:limit].to_dicts()


def generate_answers(
    session: GradingSession,
    model: Model,
    store: Store,
    manifest: Manifest,
    questions: list[Row],
    settings: ContextSettings,
) -> tuple[dict[str, str], dict[str, int]]:
    """Return responses by id and failure counts by reason. The prompt is the training row's, with images first."""
    answers: dict[str, str] = {}
    failures: Counter[str] = Counter()
    max_tokens = max(_MIN_OUTPUT_TOKENS, manifest.recipe["steps"].get("ask", {}).get("max_tokens", 0))

    async def answer_question(row: Row, ask: Ask) -> None:
        example, numbers = build_training_row(row, row["paper"], settings), count(1)
        text = "".join(part["text"] or f"[Image {next(numbers)}] " for part in example["messages"][0]["content"])
        message = Message("user", text, [image["bytes"] for image in example["images"]])
        try:
            answers[row["id"]] = (await ask(Request(model, [message], max_tokens))).text
        except RowError as error:
            failures[error.reason] += 1

    papers = iter_papers_with_questions(store, manifest, pl.col("id").is_in([row["id"] for row in questions]))
    rows = (question | {"paper": paper} for paper, group in papers for question in group)
    while chunk := list(islice(rows, 4 * ROWS_IN_FLIGHT)):
        session.map_rows("answer", chunk, answer_question)
    return answers, dict(failures)


def score_location(location: str, response: str) -> float:
    """Give half for the section and half for the figure or table, divided by the number of figures named."""
    section, _, label = location.removeprefix('Section "').rpartition('"')
    text = re.split(r"(?im)^\W*(?:reasoning|answer)\W*:", response)[0]
    heading = section.rpartition(" > ")[2]
    patterns = [r"\W+".join(re.findall(r"\w+", strip_heading_number(heading)))]
    if number := heading.removesuffix(strip_heading_number(heading)).strip(". "):
        patterns.append(rf"sec\w*\.? {re.escape(number)}(?!\.\d)")
    section_score = float(any(re.search(rf"(?i)\b{pattern}\b", text) for pattern in patterns if pattern))
    if not (label := label.removeprefix(", ")):
        return section_score
    visual_count = len({name for name, _ in iter_mentions(text.replace(section, ""))})
    return (section_score + bool(find_mention_offsets(label, text)) / max(1, visual_count)) / 2


def score_answers(session: GradingSession, judge: Model, questions: Sequence[Row], answers: Mapping[str, str]) -> Row:
    """A question without a response scores 0. One with an invalid grade is excluded from the graded measures."""
    ungraded: Counter[str] = Counter()

    async def score_answer(row: Row, ask: Ask) -> Row:
        scores: dict[str, Any] = dict.fromkeys(WEIGHTS, 0.0)
        if response := answers.get(row["id"], "").strip():
            reference = "\n".join([*row["reasoning"], f"Answer: {row['answer']}"])
            text = wrap_in_tags({"question": row["question"], "reference": reference, "response": response})
            grader = Grader(judge, ask, ungraded)
            grades = await grader.try_grade(grader.grade_all("answer", text, _GRADES))
            scores = {"location": score_location(row["location"], response)}
            scores |= {name: grades and 1 - options.index(grades[name]) / 2 for name, options in _GRADES.items()}
        overall = None if None in scores.values() else sum(scores[name] * weight for name, weight in WEIGHTS.items())
        return {"id": row["id"], "kind": row["kind"], **scores, "overall": overall}

    scores = session.map_rows("evaluate", questions, score_answer)
    groups = {kind: [row for row in scores if kind in (row["kind"], "all")] for kind in ("TQA", "VQA", "MQA", "all")}
    return {
        "questions": len(questions),
        "splits": sorted({row["split"] for row in questions}),
        "unanswered": sum(not answers.get(row["id"], "").strip() for row in questions),
        "ungraded": dict(ungraded),
        "kinds": {
            kind: {name: compute_mean_interval(row[name] for row in group) for name in (*WEIGHTS, "overall")}
            for kind, group in groups.items()
            if group
        },
        "scores": scores,
    }
