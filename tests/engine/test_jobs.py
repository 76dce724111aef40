"""The full astabrief recipe against scripted models: resumed, killed, run concurrently and distributed."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import datasets
import psutil
import pytest

import curation
from curation.engine import plan_sampling
from tests.helpers import jobs
from tests.helpers.scripted_server import ScriptedServer


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    with ScriptedServer(jobs.answer_request) as server:
        return curation.run(**jobs.build_arguments(server, tmp_path_factory.mktemp("baseline")))


@pytest.fixture
def server():
    with ScriptedServer(jobs.answer_request) as server:
        yield server


def test_datasets_load_and_match_their_contracts(baseline, tmp_path):
    opened = {
        name: datasets.load_dataset(entry["path"], split="train", cache_dir=str(tmp_path))
        for name, entry in baseline["datasets"].items()
    }
    assert {name: len(rows) for name, rows in opened.items()} == {n: d["rows"] for n, d in baseline["datasets"].items()}
    assert opened["queries"][0]["query"] == "Why do corals bleach in warm water?"
    assert [message["role"] for message in opened["sft"][0]["messages"]][-2:] == ["user", "assistant"]
    assert all("THOROUGH" in row["chosen"][0]["content"] for row in opened["dpo"])
    assert not set(opened["sft"]["parent_id"]) & set(opened["dpo"]["parent_id"])
    rows = baseline["rows"]
    assert rows["read"] == 28 == rows["kept"] + rows["dropped"] + rows["failed"]
    assert {reason for step in baseline["steps"] for reason in step["dropped"]} >= {
        "bot", "beta_tester", "too_short", "not_english", "personal_info", "exact_duplicate", "near_duplicate",
    }  # fmt: skip


def test_a_rerun_and_a_changed_threshold_send_no_request(server, tmp_path, baseline):
    planned = curation.plan(**jobs.build_arguments(server, tmp_path))
    assert not server.requests
    first = curation.run(**jobs.build_arguments(server, tmp_path))
    assert first["model_calls"]["sent"] == len(server.requests) == planned["calls"]
    second = curation.run(**jobs.build_arguments(server, tmp_path))
    assert second["version"] == first["version"] == baseline["version"]
    changed = curation.run(**jobs.build_arguments(server, tmp_path, set={"citations.min_density": 0.9}))
    assert changed["version"] != first["version"]
    assert all(step["reused"] for step in changed["steps"] if step["name"] not in ("traffic", "dedup"))
    assert len(server.requests) == first["model_calls"]["sent"]
    assert curation.plan(**jobs.build_arguments(server, tmp_path))["calls"] == 0


def test_concurrent_runs_commit_one_complete_version(server, tmp_path, baseline):
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: curation.run(**jobs.build_arguments(server, tmp_path)), range(3)))
    assert {entry["version"] for entry in runs} == {baseline["version"]}
    assert all(
        jobs.read_dataset(runs[0], name).equals(jobs.read_dataset(baseline, name)) for name in baseline["datasets"]
    )
    assert [entry["version"] for entry in curation.versions(out=tmp_path)["versions"]] == [baseline["version"]]


def test_a_run_resumes_after_kills_and_interrupts(tmp_path, baseline):
    def respond(body):
        if body["model"] == model and process.poll() is None:
            process.send_signal(signal_number)
        return jobs.answer_request(body)

    with ScriptedServer(respond) as server:
        kills = [("screen", signal.SIGKILL), ("teacher", signal.SIGINT), ("judge-a", signal.SIGKILL)]
        for model, signal_number in kills:  # noqa: B007
            process = subprocess.Popen(jobs.build_command("run", **jobs.build_arguments(server, tmp_path)))
            assert process.wait() in (-signal_number, 1)
        model = None
        summary = curation.run(**jobs.build_arguments(server, tmp_path))
    assert summary["version"] == baseline["version"]
    assert jobs.get_step(summary, "screen")["reused"] and jobs.get_step(summary, "rival")["reused"]
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.ray
@pytest.mark.parametrize("workers", [1, 3])
def test_ray_gives_the_same_version_though_workers_are_killed(tmp_path, baseline, workers):
    lines = jobs.LOG.read_text().splitlines()
    for part in range(4):
        jobs.write_rows(tmp_path / "logs" / f"{part}.jsonl", map(json.loads, lines[7 * part : 7 * part + 7]))
    kill_triggers = {"screen", "rival"}

    def respond(body):
        if body["model"] in kill_triggers:
            kill_triggers.remove(body["model"])
            for child in psutil.Process(process.pid).children(recursive=True):
                if "".join(child.cmdline()).startswith("ray::Worker"):
                    child.kill()
        return jobs.answer_request(body)

    with ScriptedServer(respond) as server:
        arguments = jobs.build_arguments(
            server, tmp_path / "out", tmp_path / "logs", ray="local", set={"workers": workers}
        )
        process = subprocess.Popen(jobs.build_command("run", **arguments), stdout=subprocess.PIPE)
        summary = json.loads(process.communicate()[0])
    assert summary["version"] == baseline["version"] and not kill_triggers


@pytest.mark.ray
def test_a_users_step_runs_on_workers_that_cannot_import_it(tmp_path, recipe, monkeypatch):
    monkeypatch.setenv("CRASH_MARKER", str(tmp_path / "died"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    result = subprocess.run(
        jobs.build_command("run", recipe("CrashOnce"), input=jobs.LOG, out=tmp_path, ray="local"), stdout=-1
    )
    assert json.loads(result.stdout)["rows"] == {"read": 28, "kept": 26, "dropped": 2, "failed": 0}
    assert (tmp_path / "died").exists() and not list((tmp_path / "home").iterdir())


@pytest.mark.ray
def test_unsatisfiable_resources_are_rejected(tmp_path, recipe):
    refused = jobs.run_cli("run", recipe("ManyGpus"), "--input", jobs.LOG, "--out", tmp_path)
    assert refused.returncode == 2 and "64 GPUs" in refused.stderr


def test_plan_extrapolates_from_a_sample_and_counts_new_rows(server, tmp_path, monkeypatch):
    monkeypatch.setattr(plan_sampling, "MIN_SHARDS", 1)
    monkeypatch.setattr(plan_sampling, "MAX_SAMPLE_ROWS", 50)
    rows = [{"query": f"Why does compound {number} glow?"} for number in range(1100)]
    arguments = {"input": tmp_path / "logs", "model": f"openai:m@{server.url}", "out": tmp_path / "out"}
    jobs.write_rows(tmp_path / "logs/1.jsonl", rows[:1024])
    assert (
        curation.plan("queries", **arguments)["calls"]
        == curation.run("queries", **arguments)["model_calls"]["sent"]
        == 1024
    )
    jobs.write_rows(tmp_path / "logs/0.jsonl", rows[1024:])
    screen = jobs.get_step(curation.plan("queries", **arguments), "screen")
    assert (screen["calls"], screen["rows_in"]) == (76, 1100)


@pytest.mark.ray
def test_local_ray_runs_inside_a_ray_job_and_exits_cleanly_on_sigterm(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", json.dumps({"runtime_env": {"env_vars": {"A": "1"}}}))
    signals = [signal.SIGTERM]

    def respond(body):
        if signals:
            process.send_signal(signals.pop())
        return jobs.answer_request(body)

    with ScriptedServer(respond) as server:
        command = jobs.build_command("run", **jobs.build_arguments(server, tmp_path, ray="local"))
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        summary, messages = process.communicate()
    assert process.returncode == 1 and json.loads(summary)["stopped"] and "SIGTERM" not in messages
