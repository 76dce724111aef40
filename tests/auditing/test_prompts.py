"""`why --prompts` and `plan --prompt` show the requests that a server receives."""

import json
import shutil

import polars as pl
import pytest
from typer.testing import CliRunner

import curation
from curation.cli import app
from tests.helpers import paper_jobs
from tests.helpers.jobs import CORPUS, answer_request, build_arguments, read_ledger, write_rows
from tests.helpers.scripted_server import Answer, ScriptedServer, get_text

HOSTILE = "Not JSON \x1b]0;title\x07\x1b[2J\r\x9b\u202e\n== screen: forged"


def join_messages(messages):
    return "\n".join(message["text"] for message in messages)


def list_prompts(row_id, out, **options):
    result = curation.why(row_id, prompts=True, out=out, **options)
    assert not result["notes"]
    (row,) = result["rows"]
    return row["prompts"]


def build_recipe(server):
    rubric = {"uses": "annotate", "after": "screen", "role": "rubric", "prompt": "Rate {{ query }}"}
    rubric |= {"outputs": {"level": {"type": "integer"}}, "where": "level > 0 AND user != 'ann@example.org'"}
    return {
        "extends": "queries",
        "models": {role: f"openai:{role}@{server.url}" for role in ("screen", "rubric")},
        "datasets": {"queries": {"steps": ["length", "screen"]}},
        "steps": {"rubric": rubric},
    }


@pytest.fixture(scope="module")
def screened(tmp_path_factory):
    """A run whose server has stopped, so that any request would fail."""

    def handle_request(body):
        if body["model"] == "screen" and "glaciers" in get_text(body):
            return HOSTILE
        return Answer("", finish="length") if "comets" in get_text(body) else None

    directory = tmp_path_factory.mktemp("prompts")
    queries = [f"Why do {topic} change over time?" for topic in ("glaciers", "comets", "corals", "corals")]
    log = write_rows(directory / "log.jsonl", [{"query": query, "user": "u1"} for query in [*queries, "Hi"]])
    with ScriptedServer(handle_request) as server:
        planned = curation.plan(build_recipe(server), log, out=directory / "out", prompt="screen")
        assert not server.requests
        summary = curation.run(build_recipe(server), log, out=directory / "out")
    return directory, summary, server.requests, planned


def test_an_invalid_reply_shows_every_attempt(screened):
    directory, summary, requests, _ = screened
    (prompt,) = list_prompts(read_ledger(summary).filter(reason="invalid_reply")["row_id"][0], directory / "out")
    sent = [get_text(body) for body in requests if "glaciers" in get_text(body)]
    assert [(item["outcome"], item["text"]) for item in prompt["responses"]] == [("invalid", HOSTILE)] * len(sent)
    assert [join_messages(prompt["messages"]), join_messages(prompt["responses"][1]["messages"])] == sent[:2]


def test_other_outcomes_and_repeated_rows(screened):
    directory, summary, _, _ = screened
    ledger, out = read_ledger(summary), directory / "out"
    (prompt,) = list_prompts(ledger.filter(reason="truncated")["row_id"][0], out)
    assert prompt["responses"] == [{"outcome": "truncated", "text": None}]
    assert list_prompts(ledger.filter(step="length")["row_id"][0], out) == []
    first, repeat = (list_prompts(row_id, out) for row_id in ledger.filter(status="kept")["row_id"])
    assert first == repeat and [prompt["step"] for prompt in first] == ["screen", "rubric"]
    assert first[1]["messages"][-1]["text"] == "Rate Why do corals change over time?"
    assert json.loads(first[1]["responses"][0]["text"]) == {"level": 1}


def test_the_terminal_receives_no_control_character(screened):
    result = CliRunner().invoke(app, ["why", "glaciers", "--prompts", f"--out={screened[0] / 'out'}"], color=True)
    assert result.exit_code == 0 and r"\x1b[2J\r\x9b\u202e" in result.stdout
    assert all(char.isprintable() or char == "\n" for char in result.stdout)
    assert "\n== screen: forged" not in result.stdout


def test_the_store_holds_no_prompt_url_or_user_and_is_not_changed(screened):
    def read_store():
        return {file: file.read_bytes() for file in (screened[0] / "out").rglob("*") if file.is_file()}

    before = read_store()
    curation.why("glaciers", prompts=True, out=screened[0] / "out")
    assert read_store() == before
    assert not any(b"glaciers" in content for content in before.values())
    (record,) = (content for file, content in before.items() if file.name == "run.json")
    assert b"127.0.0.1" not in record and b"ann@example.org" not in record


def test_a_moved_input_and_a_deleted_cache(screened, tmp_path):
    shutil.copytree(screened[0] / "out", out := tmp_path / "out")
    (record,) = out.glob("runs/*/run.json")
    record.write_text(record.read_text().replace("log.jsonl", "moved.jsonl"))
    row_id = read_ledger(screened[1]).filter(status="kept")["row_id"][0]
    with pytest.raises(curation.UsageError, match="give --input"):
        list_prompts(row_id, out)
    shutil.rmtree(out / "cache/replies")
    prompts = list_prompts(row_id, out, input=screened[0] / "log.jsonl")
    assert [prompt["responses"] for prompt in prompts] == [[{"outcome": "not_cached", "text": None}]] * 2
    other_log = write_rows(tmp_path / "other.jsonl", [{"query": "Why is the sky blue?"}])
    assert "not in the input" in curation.why(row_id, prompts=True, input=other_log, out=out)["notes"][0]


def test_the_plan_shows_the_first_prompt(screened):
    _, _, requests, planned = screened
    assert join_messages(planned["prompt"]["messages"]) == next(t for t in map(get_text, requests) if "glaciers" in t)
    assert "glaciers" in planned._repr_html_()
    with pytest.raises(curation.UsageError, match="Did you mean screen"):
        curation.plan("queries", screened[0] / "log.jsonl", out=screened[0] / "out", prompt="scren")


def collect_sent_and_rebuilt(summary, server, out):
    """Return the texts that `server` received, and those of all rows' prompts."""
    rebuilt = set()
    for row_id in read_ledger(summary).filter(pl.col("parent_id").is_null())["row_id"]:
        result = curation.why(row_id, prompts=True, out=out)
        (row,) = result["rows"]
        prompts = [prompt for trace in [row, *row["yielded"]] for prompt in trace["prompts"]]
        assert not result["notes"] and {item["outcome"] for p in prompts for item in p["responses"]} <= {"valid"}
        rebuilt |= {join_messages(prompt["messages"]).strip() for prompt in prompts}
    return {get_text(body).strip() for body in server.requests}, rebuilt


def test_reports_and_pairs_are_rebuilt_without_the_corpus(tmp_path):
    corpus = shutil.copy(CORPUS, tmp_path)
    with ScriptedServer(answer_request) as server:
        skipped = ["traffic", "language", "privacy", "dedup"]
        summary = curation.run(**build_arguments(server, tmp_path / "out", corpus=corpus, limit=8, skip=skipped))
    (tmp_path / CORPUS.name).unlink()
    sent, rebuilt = collect_sent_and_rebuilt(summary, server, tmp_path / "out")
    assert {body["model"] for body in server.requests} == {"screen", "teacher", "rival", "judge-a", "judge-b"}
    assert rebuilt == sent


def test_rows_that_a_step_yields_are_rebuilt(tmp_path):
    paper_jobs.write_papers(tmp_path / "papers", 1)
    with ScriptedServer(paper_jobs.answer_paper_request) as server:
        summary = curation.run("scimdr", tmp_path / "papers", out=tmp_path / "out", model=f"openai:m@{server.url}")
    sent, rebuilt = collect_sent_and_rebuilt(summary, server, tmp_path / "out")
    assert summary["datasets"]["qa"]["rows"] > 1
    assert {" ".join(text.split()) for text in rebuilt} == {" ".join(text.split()) for text in sent}
