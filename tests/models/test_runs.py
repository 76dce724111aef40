"""The gateway under whole runs of the recipe `queries`."""

import asyncio
import json
import re
import shutil
import subprocess

import pytest
from aiohttp import web

import curation
from curation.engine import progress
from curation.engine.pipeline import Registry
from curation.engine.pipeline_building import build_pipeline
from curation.engine.recipe.loading import load_recipe
from curation.readers import READERS
from curation.steps import SHAPES, STEPS
from curation.store.layout import Store
from tests.helpers.jobs import LOG, build_command, get_step, write_rows
from tests.helpers.releases import read_all_text
from tests.helpers.scripted_server import (
    ScriptedServer,
    build_completion,
    build_error,
    create_seeded_draws,
    get_schema,
    get_text,
)

KEY = "sk-dummy-0123456789"
RULES = ["traffic", "length", "language", "privacy", "dedup"]


def build_run_options(server, directory, rows=300, **overrides):
    log = write_rows(directory / "log.jsonl", [{"query": f"How does compound {n} fold proteins?"} for n in range(rows)])
    model = f"openai:gpt-4.1@{server.url}"
    return {"recipe": "queries", "input": log, "out": directory / "out", "model": model, "skip": RULES} | overrides


def answer_screen(body):
    ((name, field),) = get_schema(body)["properties"].items()
    return {name: field["enum"]["7" in body["messages"][-1]["content"]]}


def test_faults_do_not_change_the_version_and_the_plan_counts_calls_and_tokens(tmp_path):
    get_generator = create_seeded_draws()

    def handle_with_faults(body):
        draw = get_generator(body).random()
        if draw < 0.05:
            raise ConnectionError
        if draw < 0.3:
            return build_error(500 if draw < 0.1 else 429)
        return web.Response(text="{") if draw < 0.35 else answer_screen(body)

    with ScriptedServer(answer_screen) as server:
        planned = get_step(curation.plan(**build_run_options(server, tmp_path / "clean")), "screen")
        assert not server.requests
        clean = curation.run(**build_run_options(server, tmp_path / "clean"))
        assert planned["calls"] == clean["model_calls"]["sent"] == len(server.requests) == 300
        billed = sum(build_completion(body)["usage"]["prompt_tokens"] for body in server.requests)
        assert planned["input_tokens"] == pytest.approx(billed, rel=0.1)
        server.reply = handle_with_faults
        with_faults = curation.run(**build_run_options(server, tmp_path / "rough"))
    assert (with_faults["version"], with_faults["rows"]) == (clean["version"], clean["rows"])
    assert clean["rows"]["dropped"] > 0


def test_a_trial_run_calibrates_the_plans_token_counts(tmp_path):
    with ScriptedServer(answer_screen) as server:
        options = build_run_options(server, tmp_path, rows=60)
        curation.run(**options, limit=10)
        planned = curation.plan(**options)
        assert curation.run(**options)["cost_usd"] == pytest.approx(planned["cost_usd"], rel=0.02)


def test_a_model_without_a_price_is_named(tmp_path):
    with ScriptedServer(answer_screen) as server:
        options = build_run_options(server, tmp_path, rows=2, model=f"openai:mystery@{server.url}")
        for lines in (curation.plan(**options)["assumptions"], get_step(curation.run(**options), "screen")["notes"]):
            assert "No price is known for openai:mystery" in lines[-1]


def test_a_budget_resets_only_when_the_job_finishes(tmp_path):
    with ScriptedServer(answer_screen) as server:
        options = build_run_options(server, tmp_path, rows=40)
        for changes in ({"limit": 1}, {"skip": [*RULES, "screen"]}, {"budget": 1}):
            with pytest.raises(curation.Stopped):
                curation.run(**options, budget=0.012)
            assert 0 < len(server.requests) < 20
            curation.run(**options | changes)
    assert not list(tmp_path.glob("out/spend/*/*"))


def test_a_resumed_run_reports_and_keeps_its_spend_however_the_input_is_spelled(tmp_path):
    with ScriptedServer(answer_screen) as server:
        expected_cost = curation.run(**build_run_options(server, tmp_path / "clean", rows=40))["cost_usd"]
        options = build_run_options(server, tmp_path / "logs", rows=40, out=tmp_path / "out")
        (tmp_path / "link").symlink_to(tmp_path / "logs")
        request_counts = set()
        for path in ("logs/log.jsonl", "logs", "logs/../logs/*.jsonl", "link/log.jsonl"):
            with pytest.raises(curation.Stopped, match="budget"):
                curation.run(**options | {"input": tmp_path / path}, budget=0.012)
            request_counts.add(len(server.requests))
        summary = curation.run(**options)
    (request_count,) = request_counts
    assert summary["cost_usd"] == pytest.approx(expected_cost)
    assert 0 < summary["earlier_cost_usd"] <= 0.012
    (usage,) = Store(tmp_path / "out").get_run("latest").usage.values()
    assert (usage["earlier_sent"], usage["cost_usd"]) == (request_count - 40, pytest.approx(expected_cost))


def test_damaged_files_in_the_cache_do_not_stop_a_run(tmp_path):
    with ScriptedServer(answer_screen) as server:
        options = build_run_options(server, tmp_path, rows=5)
        version = curation.run(**options)["version"]
        for content in (b"", b"\xff\x00[", b"[1]\n", b"{}"):
            shutil.rmtree(tmp_path / "out/signals")
            for file in tmp_path.glob("out/cache/**/*"):
                if file.is_file():
                    file.write_bytes(content)
            assert curation.plan(**options)["calls"] == 5
            assert curation.run(**options)["version"] == version


def test_progress_counts_rows_within_a_task_and_names_each_step_once(tmp_path, monkeypatch):
    def is_reported():
        pattern = r"screen, split: [\d.,]+ rows/s, \d+ s left, \$0.\d\d spent, 1 failed"
        return any(re.fullmatch(pattern, label) and counts == [2, 3] for label, *counts in reports)

    async def handle_request(body):
        while "2 fold" in get_text(body) and not is_reported():
            await asyncio.sleep(0.01)
        return "Not JSON." if "1 fold" in get_text(body) else None

    reports = []
    monkeypatch.setattr(progress, "POLL_SECONDS", 0.01)
    with ScriptedServer(handle_request) as server:
        summary = curation.run(
            **build_run_options(server, tmp_path, rows=3), progress=lambda *item: reports.append(item)
        )
    labels = [label for label, *_ in reports]
    assert [*dict.fromkeys(label.partition(":")[0] for label in labels)] == [
        "read",
        "screen, split",
        "samples",
        "write",
    ]
    assert not get_step(summary, "split")["reused"]


def test_a_role_takes_settings_and_a_models_path_is_in_no_version(tmp_path):
    def run(directory):
        changes = ["models.screen.price={input: 0, output: 1000000}", "models.screen.max_concurrency=1"]
        model = f"openai:{directory}/tuned@{server.url}"
        return curation.run(**build_run_options(server, tmp_path, rows=1, model=model, set=changes, budget=30))

    with ScriptedServer(answer_screen) as server:
        first, second = run("/home/me"), run("/data")
    assert [body["model"] for body in server.requests] == ["/home/me/tuned", "/data/tuned"]
    assert (first["version"], first["cost_usd"]) == (second["version"], 6)


def test_a_revision_changes_the_fingerprint():
    def compute_fingerprints(**engine):
        changes = {"models.screen": {"model": "vllm:a/b", "engine": engine}}
        catalog = Registry(READERS, STEPS, SHAPES)
        return [
            node.fingerprint for node in build_pipeline(*load_recipe("queries", changes), catalog, None).bound_steps
        ]

    expected = compute_fingerprints()
    assert expected == compute_fingerprints(tensor_parallel_size=2) != compute_fingerprints(revision="v2")


@pytest.mark.model
def test_estimated_tokens_are_near_those_of_a_real_tokenizer(tmp_path):
    def plan_tokens(model):
        return curation.plan("queries", LOG, out=tmp_path, model=model, skip=RULES, limit=50)["input_tokens"]

    assert plan_tokens("openai:m@http://127.0.0.1:9") == pytest.approx(
        plan_tokens("local:HuggingFaceTB/SmolLM2-135M-Instruct"), rel=0.1
    )


def test_a_key_that_the_server_echoes_is_not_printed_or_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("DUMMY_KEY", KEY)

    def handle_request(body):
        return build_error(401, f"Bad key {KEY}") if len(server.requests) == 5 else answer_screen(body)

    with ScriptedServer(handle_request) as server:
        recipe = tmp_path / "recipe.yaml"
        model = {"model": f"openai:m@{server.url}", "key_env": "DUMMY_KEY"}
        recipe.write_text(json.dumps({"extends": "queries", "models": {"screen": [model]}}))
        options = build_run_options(server, tmp_path, rows=10, recipe=recipe, model=[])
        stopped = subprocess.run(build_command("run", **options), capture_output=True, text=True)
        resumed = curation.run(**options)
    assert (stopped.returncode, len(server.requests), resumed["rows"]["failed"]) == (1, 11, 0)
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"
    *_, problem, log_line = stopped.stderr.splitlines()
    assert json.loads(stopped.stdout) == {"version": None, "stopped": True, "problem": problem}
    assert log_line.startswith("Log: ")
    assert KEY not in stopped.stdout + stopped.stderr + json.dumps(resumed)
    assert KEY not in read_all_text(tmp_path)
