import asyncio

import polars as pl
import pytest

from curation.engine.step import Context
from curation.models.request import Reply
from curation.models.spec import Model
from curation.readers.sources import to_sources
from curation.readers.types import SOURCES
from curation.steps.reports.evidence import find_evidence
from curation.steps.reports.faithfulness import Faithfulness, FaithfulnessSettings
from curation.steps.reports.overstatement_rules import classify_overstatement
from tests.helpers.retrieval import get_drop_reasons

PASSAGE = (
    "The drug lowered blood pressure by 12.4% in rats. Salt may worsen kidney damage. "
    "Nurses checked the pulse twice a day. Recovery took 3 weeks."
)
ROW = {
    "report": "Nurses checked the pulse twice a day [1]. Salt worsens kidney damage [1]. "
    "Whales sing at night [1]. A title says so [2]. This cites nothing.",
    "sources": to_sources([PASSAGE, {"title": "Only a title"}]),
}


@pytest.mark.parametrize(
    ("claim", "kind"),
    [
        ("The drug lowered blood pressure by about 12% in rats.", None),
        ("The drug lowered blood pressure by 21% in rats.", "number_changed"),
        ("Recovery took three weeks.", None),
        ("Recovery took 3 months.", "number_changed"),
        ("The drug lowered blood pressure.", "generalized"),
        ("The drug lowers blood pressure in rats.", "timeless"),
        ("Salt could worsen kidney damage.", None),
        ("Salt worsens kidney damage.", "hedge_dropped"),
        ("Nurses should check the pulse twice a day.", "advice"),
        ("Whales should always sing 5 songs.", None),
    ],
)
def test_rules_classify_the_overstatement_kind(claim, kind):
    assert classify_overstatement(claim, find_evidence(claim, [PASSAGE])) == kind


def test_excerpt_contains_the_sentences_that_cover_the_claim():
    evidence = find_evidence("Recovery from kidney damage is slow.", ["Filler here. " * 500 + PASSAGE])
    assert evidence.build_excerpt(60) == "Salt may worsen kidney damage. Recovery took 3 weeks."


def test_the_judge_is_asked_about_each_cited_statement_that_has_passages():
    async def ask(request):
        sentence = request.messages[0].text.partition("<sentence>")[2]
        kind = "hedge_dropped" if "Salt" in sentence else "faithful"
        return Reply(data={"support": "none" if "Whales" in sentence else "full", "overstatement": kind})

    step = Faithfulness(FaithfulnessSettings(checker="judge"), Context(models={"judge": [Model(model="openai:a")]}))
    step.check()
    rows = [asyncio.run(step.ask(ROW | change, ask)) for change in ({}, {"report": "No citation."})]
    assert rows[0] == {
        "support_score": round((37 + 27) / (37 + 27 + 21), 4),  # The statements' lengths.
        "support_rate": 2 / 3,
        "overstatement_rate": 1 / 3,
        "unfaithful_sentences": [
            {"sentence": "Salt worsens kidney damage.", "supported": True, "kind": "hedge_dropped"},
            {"sentence": "Whales sing at night.", "supported": False, "kind": None},
        ],
    }
    ledger = pl.from_dicts(rows, step.writes)
    assert get_drop_reasons(step, ledger) == ["overstated", None] and rows[1]["support_rate"] is None
    assert step.summarize(ledger.lazy()) == {"overstatements": {"hedge_dropped": 1}}


@pytest.mark.model
def test_an_embedded_model_finds_the_unsupported_sentence():
    step = Faithfulness(FaithfulnessSettings(nli_model="cross-encoder/nli-deberta-v3-xsmall"))
    step.setup()
    frame = pl.from_dicts([ROW | {"report": "No citation."}, ROW], {"report": pl.String, "sources": SOURCES})
    empty, sentences = step.measure(frame)["unfaithful_sentences"].to_list()
    reports = [f"{claim} [1]." for claim in ("Recovery took 3 weeks", "Recovery was slow", "Whales sing at night")]
    scores = step.measure(pl.from_dicts([ROW | {"report": report} for report in reports], frame.schema))[
        "support_score"
    ]
    assert scores[0] > 0.5 > scores[1] >= scores[2]
    assert [sentence["kind"] for sentence in sentences] == ["hedge_dropped", None] and not sentences[1]["supported"]
    assert empty == step.measure(frame[:1])["unfaithful_sentences"][0].to_list() == []
