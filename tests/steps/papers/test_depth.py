"""Reasoning depth, the image that visual questions need, and the short requests of `scimdr-small`."""

import hashlib
import json

import pytest

import curation
from tests.helpers.jobs import read_dataset, read_ledger
from tests.helpers.paper_jobs import (
    answer_paper_request,
    build_paper_arguments,
    extract_tag_content,
    has_image,
    run_papers,
    write_paper,
)
from tests.helpers.scripted_server import ScriptedServer, get_schema, get_text

TABLE_SECTION = (
    '<sec><title>Part {0}</title><p>We found that {1} colonies grew by 7 percent (<xref rid="t{0}">Table {0}</xref>).'
    ' Nothing else changed.</p><table-wrap id="t{0}"><label>Table {0}</label><caption><p>Growth.</p></caption>'
    "<table><tr><td>{1}</td><td>7</td></tr></table></table-wrap></sec>"
)


@pytest.fixture
def paper(tmp_path):
    """Five sections: one without a visual, two with a figure, and two with a table that has no image."""
    file = write_paper(tmp_path / "in", 0)
    tables = TABLE_SECTION.format(3, "heated northern") + TABLE_SECTION.format(4, "shaded")
    file.write_text(file.read_text().replace("</body>", f"{tables}</body>"))
    return file


def answer_by_section(body):
    """The first figure and the first table show their claims wholly, and the others partly."""
    reply = answer_paper_request(body)
    if reply and "observation" in reply:
        reply["verdict"] = "shows" if "Figure 1" in get_text(body) or "Table 3" in get_text(body) else "partly"
    return reply


def test_reasoning_goes_from_the_text_through_the_visual_to_the_complete_answer(tmp_path, paper):
    def answer_completely(body):
        reply = answer_by_section(body)
        if reply and "steps" in reply:  # Nearly all its words are the question's, which must not count as a leak.
            reply["answer"] = f"{reply['question'].rstrip('?')}: rise."
        return reply

    with ScriptedServer(answer_completely) as server:
        qa = read_dataset(run_papers(server, paper, tmp_path / "out"), "qa")
    text, visual, steps = "It was counted.", "Bars rise.", ["It was measured.", "It went up."]
    assert qa["reasoning"].to_list() == [[text, *steps]] + [[text, visual, *steps]] * 4
    assert qa["answer"].str.ends_with(": rise.").all()
    for body in server.requests:
        if "steps" in (fields := list(get_schema(body)["properties"])):
            described = [line.partition(":")[0] for line in body["messages"][0]["content"].splitlines()]
            assert [name for name in described if name.isidentifier()] == fields


def test_only_a_question_with_an_image_is_visual_and_a_text_table_stays_evidence(tmp_path, paper):
    with ScriptedServer(answer_by_section) as server:
        qa = read_dataset(run_papers(server, paper, tmp_path / "out"), "qa")
    assert qa.select("kind", "visual").rows() == [("TQA", None), ("VQA", 0), ("MQA", 1), ("TQA", 2), ("TQA", 3)]
    assert qa["location"][3] == 'Section "Part 3", Table 3'


@pytest.mark.parametrize("check", [False, True])
def test_a_visual_question_that_is_answered_without_its_image_is_dropped(tmp_path, paper, check):
    def answer_as_judge(body):
        if body["model"] != "judge":
            return answer_by_section(body)
        if "verdict" in get_schema(body)["properties"]:
            return {"verdict": "same" if extract_tag_content("attempt", body) == "It rose" else "different"}
        return {"answer": "Unknown" if "Figure 2" in get_text(body) and not has_image(body) else "It rose"}

    options = {"set": {"ask.check_without_image": True, "ask.check": check}}
    with ScriptedServer(answer_as_judge) as server:
        planned = curation.plan(**build_paper_arguments(server, paper, tmp_path / "out", **options))
        summary = run_papers(server, paper, tmp_path / "out", **options)
    ledger = read_ledger(summary).filter(dataset="qa")
    assert ledger.select("kind", "answered_without_image", "reason").sort("kind").rows() == [
        ("MQA", False, None),
        *[("TQA", None, None)] * 3,
        ("VQA", True, "image_not_needed"),
    ]
    attempts = [body for body in server.requests if body["model"] == "judge" and "<figure>" in get_text(body)]
    texts = [get_text(body) for body in attempts if not has_image(body)]
    assert len(texts) == 2 and all("<text>" in text and "<observation>" not in text for text in texts)
    assert planned["calls"] >= summary["model_calls"]["sent"]


def compute_request_digest(requests):
    """Cover the text, key order and token limit of each request, but not image bytes, which depend on zlib."""
    keys = [json.dumps([get_text(body), has_image(body), body | {"messages": None}]) for body in requests]
    return hashlib.sha256("\n".join(sorted(keys)).encode()).hexdigest()[:16]


def test_the_small_recipe_sends_the_requests_of_version_0_2(tmp_path, paper):
    with ScriptedServer(answer_by_section) as server:
        qa = read_dataset(
            run_papers(server, paper, tmp_path / "out", recipe="scimdr-small", set={"ask.check": True}), "qa"
        )
    assert qa["reasoning"].to_list() == [["It was measured.", "It went up."]] * 5
    assert compute_request_digest(server.requests) == "97cf81d1d2b11cc4"  # Recorded with that version's scimdr.
