import hashlib
import shutil

import polars as pl
import pytest

import curation
from tests.helpers.jobs import get_step, read_dataset, read_ledger
from tests.helpers.paper_jobs import (
    answer_paper_request,
    build_paper_arguments,
    extract_tag_content,
    has_image,
    run_papers,
    write_paper,
    write_papers,
)
from tests.helpers.scripted_server import Answer, ScriptedServer, get_schema, get_text
from tests.helpers.synthetic_papers import build_jats


def test_papers_yield_questions_and_only_new_papers_cause_requests(tmp_path):
    directory = write_papers(tmp_path / "in", 3)
    with ScriptedServer(answer_paper_request) as server:
        planned = curation.plan(**build_paper_arguments(server, directory, tmp_path / "out"))
        first = run_papers(server, directory, tmp_path / "out", set={"reground.test_share": 0.5})
        assert all(has_image(body) == (body["model"] == "vision") for body in server.requests)
        assert not any(
            "Counts of" in get_text(body) for body in server.requests if "claims" in get_schema(body)["properties"]
        )
        moved = shutil.move(directory, tmp_path / "moved")
        again = run_papers(server, moved, tmp_path / "out", set={"reground.test_share": 0.5})
        write_paper(moved / "00", 7)
        grown = run_papers(server, moved, tmp_path / "out")
    qa, papers = read_dataset(first, "qa"), read_dataset(first, "papers")
    assert (
        qa["location"].to_list() == ['Section "Part 0"', 'Section "Part 1", Figure 1', 'Section "Part 2", Figure 2'] * 3
    )
    assert set(qa["kind"]) == {"TQA", "VQA", "MQA"}
    assert qa["paper_id"].unique(maintain_order=True).to_list() == papers["id"].to_list()
    assert qa.select("paper_id", "split").n_unique() == 3
    assert planned["calls"] >= first["model_calls"]["sent"]
    assert (again["version"], again["model_calls"]) == (first["version"], {"sent": 0, "cached": 0})
    assert grown["model_calls"] == {"sent": first["model_calls"]["sent"] // 3, "cached": 0}


def test_no_version_is_created_without_questions(tmp_path):
    with ScriptedServer() as server:
        summary = run_papers(server, write_papers(tmp_path / "in", 2), tmp_path / "out")
    assert summary["version"] is None and summary["problem"] == "No row was kept in qa."


def test_a_bad_paper_or_image_fails_alone(tmp_path):
    directory = write_papers(tmp_path / "in", 1)
    (directory / "0000/f1.png").write_bytes(b"no image")
    (directory / "cut.xml").write_bytes(cut := build_jats("<p>Text.</p>")[:-9])
    (directory / "metadata.json").write_text("{}")
    (directory / "review.xml").write_bytes(build_jats("<p>Others found much.</p>").replace(b"research-", b"review-"))
    with ScriptedServer(answer_paper_request) as server:
        summary = run_papers(server, directory, tmp_path / "out")
    assert summary["rows"] == {"read": 4, "kept": 1, "dropped": 2, "failed": 1}
    failed = read_ledger(summary).filter(status="failed").select("source_id", "reason").rows()
    assert failed == [(f"sha256:{hashlib.sha256(cut).hexdigest()}", "broken_xml")]
    assert get_step(summary, "select")["notes"][0].startswith("Broken or oversized images: 1.")
    assert read_dataset(summary, "qa")["visual"].to_list() == [None, None, 1]


@pytest.mark.parametrize(
    ("field", "reply", "reason"),
    [
        ("claims", {"claims": [{"quote": "Nobody wrote these words.", "claim": "A."}]}, "quote_not_found"),
        ("claims", Answer('{"claims": [', finish="length"), "truncated"),
        ("stated", {"verdict": "unstated"}, "unstated_claim"),
        ("observation", {"observation": "It falls.", "verdict": "contradicts"}, "contradicted"),
        ("steps", {"short_answer": "It rose", "question": "Why it rose?"}, "gives_away_answer"),
        ("steps", {"question": "What is this passage on?"}, "not_self_contained"),
        ("steps", {"visual_evidence": "The observation says that it rose."}, "not_self_contained"),
        ("steps", {"answer": "It rose, as the claim states."}, "not_self_contained"),
        ("steps", {"question": "Did it go up?", "answer": "Yes, it rose markedly."}, "gives_away_answer"),
        ("steps", {"answer": ""}, "incomplete_question"),
        ("steps", {"visual_evidence": " "}, "incomplete_question"),
        ("same", {"verdict": "different"}, "unconfirmed_answer"),
    ],
)
def test_invalid_question_is_dropped_and_the_others_are_kept(tmp_path, field, reply, reason):
    file = write_paper(tmp_path / "in", 0)
    word = file.read_text().split("We found that ")[2].split()[0]  # of the second section

    def answer_with_flaw(body):
        if f"'{field}'" not in str(get_schema(body)) or word not in get_text(body):
            return answer_paper_request(body)
        return answer_paper_request(body) | reply if field == "steps" else reply

    with ScriptedServer(answer_with_flaw) as server:
        summary = run_papers(server, file, tmp_path / "out", set={"ask.check": True})
    assert read_ledger(summary).filter(dataset="qa")["reason"].sort().to_list() == [None, None, reason]
    assert read_dataset(summary, "qa")["paragraph"].to_list() == [0, 2]


def test_a_paper_cannot_close_a_prompts_tags(tmp_path):
    (tmp_path / "a.xml").write_bytes(
        build_jats("<p>We saw &lt;image&gt; and &lt;/text&gt; at p &lt; 0.05 too. Fine.</p>")
    )
    with ScriptedServer(answer_paper_request) as server:
        summary = run_papers(server, tmp_path / "a.xml", tmp_path / "out")
    assert extract_tag_content("text", server.requests[1]) == "We saw ‹image> and ‹/text> at p < 0.05 too. Fine."
    assert read_dataset(summary, "qa")["quote"].item() == "We saw <image> and </text> at p < 0.05 too."


def test_scratch_stores_an_image_once_for_all_its_claims(tmp_path, monkeypatch):
    monkeypatch.setattr("curation.engine.scratch_file.MAX_MEMORY_BYTES", 0)
    file, sizes = write_paper(tmp_path / "in", 0, sections=2, side=400), []

    def answer_with_many_claims(body):
        reply = answer_paper_request(body)
        if reply and "claims" in reply:
            return {"claims": [reply["claims"][0] | {"claim": f"Claim {n} of a b c d{n}"} for n in range(20)]}
        if reply and "steps" in reply:
            sizes.append(max(path.stat().st_size for path in (tmp_path / "out").rglob("*.arrow")))
        return reply

    with ScriptedServer(answer_with_many_claims) as server:
        summary = run_papers(server, file, tmp_path / "out", set={"claims.per_segment": 20})
    image = read_dataset(summary, "papers").select(pl.col("visuals").list.first().struct.field("image")).item()
    assert get_step(summary, "ask")["rows_in"] == 40
    assert len(image) < max(sizes) < 2 * len(image)
