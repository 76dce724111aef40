"""A run that its budget stops has a ledger and a funnel, and makes no version."""

import json

import polars as pl
import pytest
from typer.testing import CliRunner

import curation
from curation.cli import app
from curation.store.layout import Store
from tests.helpers.jobs import answer_request, build_arguments, get_step, read_ledger, write_rows
from tests.helpers.scripted_server import ScriptedServer

RULES = ["traffic", "language", "privacy", "dedup"]


def build_options(server, directory, row_count):
    rows = [{"query": f"How does compound {n} fold proteins?", "user": f"u{n}"} for n in range(row_count)]
    log = write_rows(directory / "log.jsonl", [{"query": "Hi"}, *rows])
    model = f"openai:gpt-4.1@{server.url}"
    return {"recipe": "queries", "input": log, "out": directory / "out", "model": model, "skip": RULES}


def run_until_stopped(**options):
    with pytest.raises(curation.Stopped, match="budget") as error:
        curation.run(**options)
    return error.value.summary


def test_unfinished_rows_are_pending_and_the_previous_version_stays_latest(tmp_path):
    out = tmp_path / "out"
    with ScriptedServer() as server:
        first = curation.run(**build_options(server, tmp_path, 2))
        options = build_options(server, tmp_path, 40)
        summary = run_until_stopped(**options, budget=0.012)
        answered_count = len(server.requests)
        rows = {"read": 41, "kept": answered_count, "dropped": 1, "failed": 0, "pending": 40 - answered_count}
        assert 2 < answered_count < 40 and summary["rows"] == rows
        screen = get_step(summary, "screen")
        assert (screen["dropped"], screen["failed"], screen["pending"]) == ({}, 0, rows["pending"])
        assert curation.versions(out=out)["latest"] == Store(out).get_manifest("latest").version == first["version"]
        assert len(curation.versions(out=out)["versions"]) == 1

        audit = curation.audit(html=tmp_path / "audit.html", out=out)
        assert (audit["stopped"], audit["version"], audit["rows"]) == (True, None, rows)
        pending = read_ledger(summary).filter(status="pending")
        (trace,) = curation.why(pending["row_id"][0], out=out)["rows"]
        assert (trace["status"], trace["step"], trace["text"]) == ("pending", "screen", None)
        assert pending["row_id"][0] not in (tmp_path / "audit.html").read_text()

        curation.forget(row=pending["row_id"][0], out=out)
        assert curation.audit(out=out)["rows"] == rows | {"dropped": 2, "pending": rows["pending"] - 1}
        resumed = curation.run(**options)
    assert resumed["rows"] == {"read": 41, "kept": 39, "dropped": 2, "failed": 0}
    assert len(server.requests) == 39
    assert Store(out).get_manifest("latest").version == resumed["version"]


def test_the_command_prints_the_funnel_and_exits_with_status_1(tmp_path):
    with ScriptedServer() as server:
        options = build_options(server, tmp_path, 5)
        command = ["run", "queries", "--budget=0", *(f"--{name}={options[name]}" for name in ("input", "out", "model"))]
        command += [f"--skip={step}" for step in RULES]
        text, as_json = (CliRunner().invoke(app, command + extra) for extra in ([], ["--json"]))
    assert (text.exit_code, as_json.exit_code) == (1, 1)
    assert "0 kept, 1 dropped, 0 failed, 5 pending" in text.stdout and "Raise --budget" in text.stderr
    assert json.loads(as_json.stdout).items() >= {"stopped": True, "version": None}.items()
    with pytest.raises(curation.UsageError, match="made no version"):
        curation.export("latest", tmp_path / "export", out=options["out"])


def test_later_datasets_are_accounted_for_and_nothing_more_is_requested(tmp_path):
    prices = {f"models.{role}.price": {"input": 0, "output": 0} for role in ("screen", "rival", "judge")}
    prices["models.teacher.price"] = {"input": 1, "output": 1}
    with ScriptedServer(answer_request) as server:
        arguments = build_arguments(server, tmp_path, set=prices, skip=RULES, limit=30)
        summary = run_until_stopped(**arguments, budget=0)
    assert {body["model"] for body in server.requests} == {"screen"}
    children = read_ledger(summary).filter(pl.col("dataset") != "queries")
    assert children.height == summary["datasets"]["queries"]["rows"]
    assert set(children.filter(status="pending")["dataset"]) == {"sft", "dpo"}
    assert sum(step["pending"] for step in summary["funnel"]) == children.filter(status="pending").height
    assert curation.audit(html=tmp_path / "audit.html", out=tmp_path)["funnel"] == summary["funnel"]
