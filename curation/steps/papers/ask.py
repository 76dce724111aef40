"""The `ask` step: writes a question, its answer and its reasoning from each claim."""

import re
from functools import partial
from typing import Literal

import polars as pl
from pydantic import Field

from curation.engine.shuffle import PartitionedFrame
from curation.engine.step import Context, Row, Rules, Step, ThresholdRule, to_expression
from curation.errors import RowDropped
from curation.models.request import Ask
from curation.models.request_helpers import build_array_schema, build_enum_schema
from curation.models.spec import Model, pick_model
from curation.readers.types import VISUAL
from curation.settings import Prompt, Settings, Threshold
from curation.steps.papers.duplicates import DUPLICATE_SCHEMA
from curation.steps.papers.prompting import TEXT, build_request, describe_visual, expect_data
from curation.steps.papers.question_checks import compute_answer_overlap, find_duplicate_questions, refers_to_prompt
from curation.steps.prompts import load_prompt

_ANSWER, _AGREE = load_prompt("papers", "answer"), load_prompt("papers", "agree")
_TEXT_COLUMNS = ("title", "claim", "passage", "kind", "visual_verdict", "observation")
_GENERATED = {"question": pl.String(), "answer": pl.String(), "reasoning": pl.List(pl.String)}
_FLAGS = dict.fromkeys(["points_at_material", "answer_confirmed", "answered_without_image"], pl.Boolean())
_STEPS = build_array_schema(TEXT, 6) | {"minItems": 1}
_AFFIRMATION = re.compile(r"yes\b", re.IGNORECASE)
"""A question that is answered with "yes" states its own answer, in whatever words."""
_STEP_NUMBER = re.compile(r"^(?:step \d[.:)]|\d[.)]) ", re.IGNORECASE)


class AskSettings(Settings):
    max_overlap: Threshold[float] = Field(default=0.8, ge=0, le=1)
    """Drop a question that contains more than this fraction of its short answer's words."""
    min_similarity: Threshold[float] = Field(default=0.8, gt=0, le=1)
    """Drop a question whose word overlap (Jaccard) with an earlier one on the same paper is at least this."""
    check: bool = False
    """Drop a question that the first `judge` model, which must accept images, answers wrongly from the evidence."""
    check_without_image: bool = False
    """Drop a `VQA` or `MQA` question that the first `judge` model answers from the paragraph, caption and cells."""
    depth: Literal["full", "short"] = "full"
    """The fields that `prompt` asks for. `short` has only `answer`, `question` and `steps`. `full` adds `short_answer`
    for the checks, and `text_evidence` and `visual_evidence`, which begin the reasoning."""
    max_tokens: int = Field(default=2_000, ge=32)
    """The maximum tokens for the question, reasoning and answer together."""
    prompt: Prompt = load_prompt("papers", "ask")
    """The instructions. Template variables: `kind`, `visual` (figure, table or none) and `verdict`, from `ground`."""


class AskQuestion(Step[AskSettings]):
    """The teacher receives the vision model's `observation` instead of the image."""

    version = 3
    reads = pl.Schema({**dict.fromkeys(_TEXT_COLUMNS, pl.String()), "figure": VISUAL})
    writes = pl.Schema({**_GENERATED, "teacher": pl.String(), "answer_overlap": pl.Float64(), **_FLAGS})
    compares = DUPLICATE_SCHEMA
    bulky = tuple(_GENERATED)

    def __init__(self, settings: AskSettings, context: Context | None = None) -> None:
        super().__init__(settings, context)
        self.roles = ("teacher", "judge") if settings.check or settings.check_without_image else ("teacher",)

    async def ask(self, row: Row, ask: Ask) -> Row:
        model = pick_model(self.context.models["teacher"], row["claim"])
        data = await self._generate_question(row, model, ask)
        steps = [_STEP_NUMBER.sub("", _collapse_whitespace(step)) for step in data["steps"] if step.strip()]
        texts = {name: _collapse_whitespace(text) for name, text in data.items() if name != "steps"}
        if not (steps and all(texts.values())):
            raise RowDropped("incomplete_question")
        question, answer = texts["question"], texts["answer"]
        # A complete answer repeats the question's words, and has details that a correct attempt may omit.
        short_answer = texts.get("short_answer", answer)
        reasoning = [*(texts[name] for name in ("text_evidence", "visual_evidence") if name in texts), *steps]
        is_dependent = refers_to_prompt(question, [*reasoning, answer])
        return {
            "question": question,
            "answer": answer,
            "reasoning": reasoning,
            "teacher": model.name,
            "answer_overlap": 1.0 if _AFFIRMATION.match(answer) else compute_answer_overlap(question, short_answer),
            "points_at_material": is_dependent,
            **({} if is_dependent else await self._run_checks(row, question, short_answer, ask)),
        }

    def compare(self, rows: PartitionedFrame) -> PartitionedFrame:
        is_invalid = pl.any_horizontal(map(to_expression, self._build_filters().values()))
        valid = rows.map(lambda part: part.remove(is_invalid).select("order", "row_id", "parent_id", "question"))
        return valid.by("parent_id").map(partial(find_duplicate_questions, min_similarity=self.settings.min_similarity))

    def drop_rules(self) -> Rules:
        return self._build_filters() | {"repeated_question": pl.col("duplicate_of").is_not_null()}

    def _build_filters(self) -> dict[str, pl.Expr | ThresholdRule]:
        return {
            "gives_away_answer": self.above("answer_overlap", "max_overlap"),
            "not_self_contained": pl.col("points_at_material"),
            "unconfirmed_answer": ~pl.col("answer_confirmed"),
            "image_not_needed": pl.col("answered_without_image"),
        }

    async def _generate_question(self, row: Row, model: Model, ask: Ask) -> Row:
        figure, claim = row["figure"], row["claim"]
        visual_fields = {figure["kind"]: describe_visual(figure), "observation": row["observation"]} if figure else {}
        fields = {"title": row["title"], "text": row["passage"], **visual_fields, "claim": claim}
        variables = {"kind": row["kind"], "visual": figure and figure["kind"], "verdict": row["visual_verdict"]}
        # The response that `plan` assumes. Its keys are also the schema's, in the order that the model writes them.
        question, steps = f"{claim} {len(claim)}?", [claim] * 3
        typical = {"answer": "A typical reply", "question": question, "steps": steps}
        if self.settings.depth == "full":
            evidence = {"text_evidence": claim * 2} | ({"visual_evidence": claim * 2} if figure else {})
            solution = {**evidence, "steps": steps, "answer": claim * 3}
            typical = {"short_answer": "A typical reply", "question": question, **solution}
        schema = dict.fromkeys(typical, TEXT) | {"steps": _STEPS}
        prompt, max_tokens = self.settings.prompt, self.settings.max_tokens
        request = build_request(model, prompt, fields, max_tokens, None, variables, **schema)
        return dict((await ask(request, expect_data(**typical))).data)

    async def _run_checks(self, row: Row, question: str, answer: str, ask: Ask) -> Row:
        """Return the signals of the enabled `judge` checks, up to the first that drops the row."""
        figure, signals = row["figure"], {}
        visual_fields = {figure["kind"]: describe_visual(figure)} if figure else {}
        fields = {"text": row["passage"], **visual_fields, "question": question}
        if self.settings.check:
            evidence = fields | {"text": None} if row["visual_verdict"] == "shows" else fields
            image = figure and figure["image"]
            signals["answer_confirmed"] = await self._reproduce_answer(evidence, image, answer, ask, "same")
        if self.settings.check_without_image and row["kind"] != "TQA" and all(signals.values()):
            signals["answered_without_image"] = await self._reproduce_answer(fields, None, answer, ask, "different")
        return signals

    async def _reproduce_answer(
        self, fields: Row, image: bytes | None, answer: str, ask: Ask, planned_verdict: str
    ) -> bool:
        """Whether the judge's answer to the question in `fields` matches `answer`. `plan` assumes `planned_verdict`."""
        model = self.context.models["judge"][0]
        request = build_request(model, _ANSWER, fields, 300, image, answer=TEXT)
        attempt = (await ask(request, expect_data(answer=answer))).data["answer"]
        answers = {"question": fields["question"], "reference": answer, "attempt": attempt}
        request = build_request(model, _AGREE, answers, 24, verdict=build_enum_schema("same", "different"))
        return bool((await ask(request, expect_data(verdict=planned_verdict))).data["verdict"] == "same")


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
