"""Checks a claim against its cited sources, with a judge model or an entailment model."""

from collections.abc import Sequence
from typing import NamedTuple

from curation.errors import UsageError
from curation.models.encoders import Classifier
from curation.models.request import Ask, Message, Request
from curation.models.request_helpers import build_enum_schema, build_object_schema
from curation.models.spec import Model
from curation.readers.sources import Source
from curation.settings import Prompt
from curation.steps.prompts import load_prompt
from curation.steps.reports.evidence import compute_bigram_overlap, find_evidence
from curation.steps.reports.overstatement_rules import classify_overstatement
from curation.steps.reports.report_prompt import escape_tags, format_sources

KINDS = ("generalized", "timeless", "advice", "hedge_dropped", "number_changed")
PROMPT = load_prompt("reports", "faithfulness")

_SUPPORT_SCORES = {"full": 1.0, "partial": 0.5, "none": 0.0}
_SCHEMA = build_object_schema(
    support=build_enum_schema(*_SUPPORT_SCORES), overstatement=build_enum_schema("faithful", *KINDS)
)
_REPLY_TOKENS = 64
_PREMISE_CHARACTERS = 600


class Verdict(NamedTuple):
    supported: bool
    kind: str | None
    """One of `KINDS`, or None if the claim is not overstated."""
    score: float
    """The degree of support, from 0 to 1."""


async def judge_claim(
    ask: Ask, model: Model, claim: str, sources: Sequence[Source], prompt: Prompt = PROMPT
) -> Verdict:
    """Request a verdict on `claim`. A source that exceeds the context is reduced to its most relevant sentences."""
    max_chars = ((model.context_tokens - _REPLY_TOKENS) * 3 - len(prompt.text) - len(claim)) // max(len(sources), 1)
    fitted = list(sources)
    for index, source in enumerate(sources):
        if sum(map(len, source["passages"])) > max_chars:
            fitted[index] = source | {"passages": [find_evidence(claim, source["passages"]).build_excerpt(max_chars)]}
    text = prompt.render(query=escape_tags(claim), sources=format_sources(fitted))
    answer = (await ask(Request(model, [Message("user", text)], _REPLY_TOKENS, _SCHEMA))).data
    kind = answer["overstatement"] if answer["overstatement"] in KINDS else None
    return Verdict(answer["support"] == "full", kind, _SUPPORT_SCORES[answer["support"]])


class Entailment:
    """Scores support with an embedded NLI model and classifies overstatements with rules."""

    def __init__(self, name: str) -> None:
        self.classifier = Classifier(name)
        if "entailment" not in self.classifier.labels:
            raise UsageError(f"{name} has no label `entailment`. Set faithfulness.nli_model to an NLI cross-encoder.")

    def score(self, claims: Sequence[tuple[str, Sequence[str]]]) -> list[tuple[float, str | None]]:
        """Return the support score, from 0 to 1, and the overstatement kind of each (claim, passages) pair."""
        evidences = [find_evidence(claim, passages) for claim, passages in claims]
        premises = [evidence.build_excerpt(_PREMISE_CHARACTERS) for evidence in evidences]
        probabilities = self.classifier.classify(premises, [claim for claim, _ in claims])
        scores = []
        for (claim, passages), evidence, row in zip(claims, evidences, probabilities.tolist(), strict=True):
            by_label = dict(zip(self.classifier.labels, row, strict=True))
            # Small models call most true summaries neutral, so bigram overlap counts too, unless contradicted.
            support = (by_label["entailment"] + 2 * compute_bigram_overlap(claim, passages)) / 3
            scores.append((support * (1 - by_label.get("contradiction", 0)), classify_overstatement(claim, evidence)))
        return scores
