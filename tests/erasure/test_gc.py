import shutil
import threading

import pytest

import curation
from curation.engine import finalization
from curation.store.layout import Store
from curation.store.paths import LocalPath
from curation.store.references import References
from curation.store.scratch import open_scratch_directory
from tests.helpers.encoders import write_static_encoder
from tests.helpers.jobs import answer_request, build_arguments, read_dataset, write_rows
from tests.helpers.scripted_server import ScriptedServer


@pytest.fixture
def run_night(tmp_path):
    def run(night, **settings):
        rows = [{"query": f"Why do corals bleach at site {night}{n}?", "user": f"user-{n}"} for n in range(3)]
        write_rows(tmp_path / f"logs/{night}.jsonl", rows)
        overrides = {"datasets.queries.steps": ["length"], **settings}
        return curation.run("queries", tmp_path / "logs", out=tmp_path / "out", set=overrides)

    return run


def list_versions(out):
    return {version["version"] for version in curation.versions(out=out)["versions"]}


def list_files(out):
    return {path for path in out.rglob("*") if path.is_file()}


def test_recent_tagged_published_and_exported_versions_stay(tmp_path, run_night):
    versions, out = [run_night(night)["version"] for night in range(6)], tmp_path / "out"
    curation.versions(versions[0], tag="first", out=out)
    curation.publish(versions[1], tmp_path / "published", out=out)
    curation.export(versions[2], tmp_path / "exported", out=out)
    files = list_files(out)
    preview = curation.gc(2, dry_run=True, out=out)
    assert list_files(out) == files and preview["versions"] == [versions[3]] and preview["bytes"] > 0
    assert curation.gc(2, out=out) == preview | {"done": True}
    assert list_versions(out) == set(versions) - {versions[3]}
    assert all(curation.verify(version, out=out)["ok"] for version in list_versions(out))
    result = curation.forget("user-0", out=out)
    assert len(result["versions"]) == 5 and len(result["copies"]) == 2
    curation.gc(1, out=out)
    assert run_night(6)["rows"] == {"read": 21, "kept": 14, "dropped": 7, "failed": 0}


def test_signals_and_parsed_input_of_deleted_logs_are_deleted(tmp_path, run_night):
    run_night(0), run_night(1)
    (tmp_path / "logs/0.jsonl").unlink()
    run_night(2)
    curation.gc(1, out=(out := tmp_path / "out"))
    assert len(list_files(out / "signals")) == len(list_files(out / "parsed")) == 2
    assert run_night(2)["steps"][0]["reused"]


def test_responses_and_referenced_indexes_stay(tmp_path):
    with ScriptedServer(answer_request) as server:
        curation.run(**build_arguments(server, tmp_path))
        files = list_files(tmp_path / "indexes") | list_files(tmp_path / "signals") | list_files(tmp_path / "cache")
        assert curation.gc(1, out=tmp_path)["bytes"] == 0 and files <= list_files(tmp_path)
        curation.run("queries", build_arguments(server, tmp_path)["input"], out=tmp_path, skip=["screen"])
        curation.gc(1, out=tmp_path)
        assert not list_files(tmp_path / "indexes") and not list(tmp_path.glob("signals/teach-*"))
        assert curation.run(**build_arguments(server, tmp_path))["model_calls"]["sent"] == 0


def test_a_job_that_commits_an_old_version_keeps_it(tmp_path, run_night, monkeypatch):
    old, commit_version = run_night(0)["version"], finalization.commit_version
    run_night(0, **{"length.min_words": 1})
    monkeypatch.setattr(
        finalization,
        "commit_version",
        lambda *arguments: (commit_version(*arguments), curation.gc(1, out=tmp_path / "out")),
    )
    assert run_night(0)["version"] == old
    assert curation.verify(old, out=tmp_path / "out")["ok"]


def test_a_job_waits_for_gc(tmp_path):
    store = Store(tmp_path).create()
    job = threading.Thread(target=References().acquire, args=(store, "run"))
    with open_scratch_directory(store, "gc-1"):
        job.start()
        job.join(0.3)
        assert job.is_alive()
    job.join()


def test_an_interrupted_gc_leaves_a_valid_store(tmp_path, run_night, monkeypatch):
    latest, out, delete = [run_night(night)["version"] for night in range(3)][-1], tmp_path / "out", LocalPath.delete

    def delete_once(path):
        is_garbage = "scratch" not in path.url and path.path.exists()
        delete(path)
        if is_garbage:
            raise KeyboardInterrupt

    for _ in range(7):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(LocalPath, "delete", delete_once)
            curation.gc(1, out=out)
        assert curation.verify(out=out)["ok"]
    curation.gc(1, out=out)
    assert [path.name for path in (out / "versions").iterdir()] == [latest] and len(list(out.glob("runs/*"))) == 1


def test_the_version_that_a_sample_extends_stays(tmp_path, run_night):
    settings = {"datasets.queries.steps": ["sample"], "sample.count": 2, "sample.strategy": "random"}
    first = run_night(0, **settings)
    for night in (1, 2):
        summary = run_night(night, **settings, **{"sample.extend": first["version"]})
        curation.gc(1, out=tmp_path / "out")
    assert read_dataset(summary, "queries").equals(read_dataset(first, "queries"))


def test_a_control_keeps_the_ledger_that_forget_needs(tmp_path, run_night):
    out, settings = tmp_path / "out", {"datasets.queries.steps": ["length"]}
    rows = [{"query": f"Why do corals bleach{' so very often' * (n % 2)} at {n}?", "user": "ann"} for n in range(4)]
    log, to = write_rows(tmp_path / "old.jsonl", rows), tmp_path / "to"
    [variant] = curation.ablate("queries", log, vary="length.min_words=8", set=settings, out=out, to=to)["variants"]
    log.unlink(), shutil.rmtree(variant["export"]), run_night(0)
    with open_scratch_directory(Store(out), "ablate-1"):
        assert not curation.gc(1, out=out)["versions"]
    assert curation.gc(1, out=out)["versions"] == [variant["version"]]
    assert variant["controls"][0]["export"] in {copy["target"] for copy in curation.forget("ann", out=out)["copies"]}


def test_a_row_that_only_the_response_cache_holds_can_be_forgotten(tmp_path, run_night):
    with ScriptedServer(lambda body: {"kind": "scientific"}) as server:
        summary = run_night(0, **{"datasets.queries.steps": ["screen"], "models.screen": f"openai:a@{server.url}"})
    row_id = read_dataset(summary, "queries")["id"][0]
    (tmp_path / "logs/0.jsonl").unlink(), run_night(1), curation.gc(1, out=tmp_path / "out")
    assert curation.forget(row=row_id, out=tmp_path / "out")["replies"] == 1


def test_a_pool_shares_no_cascade_decisions_and_old_ones_are_deleted(tmp_path):
    rows, out = [{"query": f"{'errand' if n % 3 else 'enzyme'} {n}"} for n in range(330)], tmp_path / "out"
    rubric = {"uses": "annotate", "role": "screen", "prompt": "{{ query }}", "outputs": {"keep": {"type": "boolean"}}}
    with ScriptedServer(lambda body: {"keep": "enzyme" in body["messages"][-1]["content"]}) as server:
        recipe = {
            "encoder": write_static_encoder(tmp_path / "encoder", ["enzyme", "errand"], 16),
            "models": {"screen": f"openai:a@{server.url}"},
            "datasets": {"queries": {"steps": ["rubric"]}},
            "steps": {"rubric": rubric | {"where": "keep", "cascade": {"recall": 0.8, "precision": 0.8}}},
        }
        log = write_rows(tmp_path / "log.jsonl", rows[:300])
        [variant] = curation.ablate(recipe, log, vary="rubric.enabled=true", out=out, to=tmp_path / "to")["variants"]
        assert (variant["rows"], variant["pool_rows"]) == (100, 300)
        assert len(list(out.glob("signals/*-cascade-*/*"))) == 2
        assert curation.run(recipe, write_rows(log, rows), out=out)["rows"]["kept"] == 110
    curation.gc(1, out=out)
    assert len(list(out.glob("signals/*-cascade-*/*"))) == 1


def test_stray_files_and_missing_runs_cost_no_version(tmp_path, run_night):
    version, out = run_night(0)["version"], tmp_path / "out"
    (out / "versions/.DS_Store").touch(), (out / "runs/.DS_Store").touch()
    assert curation.gc(1, out=out)["bytes"] == 0
    shutil.rmtree(out / "runs")
    assert curation.gc(1, out=out)["bytes"] == 0 and list_versions(out) == {version}
    (out / "forgetting").touch()
    with pytest.raises(curation.UsageError, match="curation forget"):
        curation.gc(1, out=out)


@pytest.mark.parametrize("keep", [0, -1, "3"])
def test_keep_must_be_a_positive_integer(tmp_path, keep):
    with pytest.raises(curation.UsageError, match="at least 1"):
        curation.gc(keep, out=tmp_path)
