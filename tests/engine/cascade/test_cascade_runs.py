"""Cascades in whole runs, on a synthetic log whose words predict a scripted model's answers."""

import random
from pathlib import Path

import polars as pl
import pytest

import curation
from curation.engine.executors.executor import Executor
from curation.errors import Stopped, UsageError
from tests.helpers.encoders import write_static_encoder
from tests.helpers.jobs import get_step, read_dataset, read_ledger, write_rows
from tests.helpers.scripted_server import ScriptedServer, get_schema

WORDS = {kind: [f"{kind}{letter}" for letter in "abcdefgh"] for kind in ("enzyme", "errand")}
TARGETS = {"recall": 0.9, "precision": 0.9}
RUBRIC = {
    "uses": "annotate",
    "prompt": "{{ query }}",
    "outputs": {"is_science": {"type": "boolean"}},
    "where": "is_science",
    "cascade": TARGETS,
}


def generate_rows(count):
    """A third of the rows are scientific. The first rows are the same for any `count`."""
    rng = random.Random(0)
    queries = (" ".join(rng.sample(WORDS["errand" if index % 3 else "enzyme"], 4)) for index in range(count))
    return [{"id": n, "user_id": f"user{n % 50}", "query": f"{query} {n}"} for n, query in enumerate(queries)]


def answer_request(body):
    is_science = "enzyme" in body["messages"][-1]["content"]
    answers = {"kind": "scientific" if is_science else "other", "is_science": is_science}
    return {name: answers[name] for name in get_schema(body)["properties"]}


@pytest.fixture
def server():
    with ScriptedServer(answer_request) as running:
        yield running


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_static_encoder(tmp_path_factory.mktemp("encoder"), [*WORDS["enzyme"], *WORDS["errand"]], 16)


@pytest.fixture
def run(server, encoder, tmp_path):
    def run_steps(steps, rows=None, command=curation.run, dataset=None, out="out", **options):
        model = {"model": f"openai:small@{server.url}", "price": {"input": 1, "output": 1}}
        datasets = {"queries": {"steps": list(steps)} | (dataset or {})}
        recipe = {"encoder": encoder, "models": {"screen": model}, "datasets": datasets, "steps": steps}
        log = write_rows(tmp_path / "log.jsonl", rows or generate_rows(1_200))
        return command(recipe, log, out=tmp_path / out, **{"ray": "off"} | options)

    return run_steps


def list_queries(server):
    return [body["messages"][-1]["content"] for body in server.requests]


def test_in_screen_the_classifier_only_rejects(run, server):
    summary = run({"screen": {"cascade": TARGETS}})
    ledger, figures = read_ledger(summary), get_step(summary, "screen")
    outcomes = dict(ledger.group_by("reason").agg(pl.col("screen_decided_by").unique()).rows())
    assert outcomes == {None: ["model"], "not_scientific": ["model"], "cascade_rejected": ["classifier"]}
    assert summary["rows"]["kept"] == 400
    assert summary["model_calls"] == {"sent": figures["cascade"]["model"], "cached": 0}
    assert len(server.requests) < 600
    assert "certified recall 0.9 and precision 1" in figures["notes"][0]
    rejected = ledger.filter(reason="cascade_rejected")
    assert rejected["scientific_score"].is_null().all()
    sample = pl.read_parquet(next(Path(summary["ledger"]).parent.glob("*/queries.parquet")))
    assert sample.join(rejected, on="row_id", how="semi")["query"].drop_nulls().is_empty()
    assert sample["query"].drop_nulls().len()


def test_accepted_rows_have_null_signals_and_reruns_pay_nothing_twice(run, server, tmp_path):
    first = run({"rubric": RUBRIC})
    kept = read_ledger(first).filter(status="kept")
    assert set(kept.select("rubric_decided_by", "is_science").rows()) == {("model", True), ("classifier", None)}
    assert read_dataset(first, "queries")["query"].to_list() == [row["query"] for row in generate_rows(1_200)[::3]]
    assert len(server.requests) < 300
    for decided_by, prompt_count in (("model", 1), ("classifier", 0)):
        row_id = kept.filter(rubric_decided_by=decided_by)["row_id"][0]
        assert len(curation.why(row_id, prompts=True, out=tmp_path / "out")["rows"][0]["prompts"]) == prompt_count
    assert run({"rubric": RUBRIC}, command=curation.plan)["calls"] == 0
    curation.gc(1, out=tmp_path / "out")
    second = run({"rubric": RUBRIC})
    assert (second["version"], second["model_calls"]["sent"]) == (first["version"], 0)
    assert get_step(second, "rubric")["reused"]
    run({"rubric": RUBRIC | {"cascade": None}})
    assert len(server.requests) == 1_200
    third = run({"rubric": RUBRIC | {"cascade": {}}})
    assert third["model_calls"]["sent"] == 0
    assert "lacked an answer" in get_step(third, "rubric")["notes"][0]


@pytest.mark.parametrize("is_reordered", [False, True])
def test_a_grown_log_needs_only_a_new_sample(run, server, is_reordered):
    first = run({"rubric": RUBRIC}, generate_rows(1_400))
    rows = generate_rows(1_600)[:: -1 if is_reordered else 1]
    assert 0 < run({"rubric": RUBRIC}, rows, curation.plan)["calls"] < 500
    second = run({"rubric": RUBRIC}, rows)
    answered_ids = [
        set(read_ledger(summary).filter(rubric_decided_by="model")["row_id"]) for summary in (first, second)
    ]
    assert answered_ids[0] < answered_ids[1]
    assert len(set(list_queries(server))) == len(server.requests) == len(answered_ids[1]) < 400
    assert second["rows"]["kept"] == 534


def test_neither_a_budget_stop_nor_the_worker_count_changes_the_result(run, server, monkeypatch):
    expected, expected_queries = run({"rubric": RUBRIC}, out="other"), sorted(list_queries(server))
    server.requests.clear()
    monkeypatch.setattr(Executor, "__len__", lambda _: 5)
    with pytest.raises(Stopped) as stop:
        run({"rubric": RUBRIC}, budget=expected["cost_usd"] * 0.7)
    assert server.requests
    assert stop.value.summary["rows"]["pending"] == 1_200 - len(server.requests)
    assert run({"rubric": RUBRIC})["version"] == expected["version"]
    assert sorted(list_queries(server)) == expected_queries


@pytest.mark.parametrize(
    ("steps", "dataset", "reason"),
    [
        ({"rubric": RUBRIC, "later": {"uses": "filter", "where": "is_science"}}, {}, "later reads is_science"),
        ({"rubric": RUBRIC}, {"columns": ["is_science"]}, "the dataset queries needs is_science"),
        ({"rubric": RUBRIC | {"where": "is_science AND query != ''"}}, {}, "`where` also reads query"),
    ],
)
def test_the_classifier_accepts_no_row_whose_signals_are_needed(run, steps, dataset, reason):
    summary = run(steps, dataset=dataset)
    assert read_ledger(summary).filter(status="kept")["is_science"].to_list() == [True] * 400
    assert reason in get_step(summary, "rubric")["notes"][0]


def test_unpredictable_answers_fall_back_to_the_model(run, server):
    server.reply = lambda body: {"is_science": random.Random(body["messages"][-1]["content"]).random() < 0.5}
    summary = run({"rubric": RUBRIC})
    assert len(server.requests) == 1_200
    assert read_ledger(summary)["rubric_decided_by"].unique().to_list() == ["model"]
    assert "does not predict" in get_step(summary, "rubric")["notes"][0]


def test_forget_erases_stored_decisions(run, tmp_path):
    run({"rubric": RUBRIC})
    curation.forget(user="user7", out=tmp_path / "out")
    (file,) = (tmp_path / "out/signals").glob("*-cascade-*/*")
    assert pl.read_parquet(file).height == 1_200 - 24


def test_plan_suggests_and_estimates_a_cascade(run):
    rows = generate_rows(10_000)
    estimate = run({"rubric": RUBRIC | {"cascade": None}}, rows, curation.plan)
    assert any("about 2,000 calls instead of 10,000" in line for line in estimate["assumptions"])
    assert run({"rubric": RUBRIC}, rows, curation.plan)["calls"] == 2_000


def test_a_cascade_needs_a_condition_on_an_output(run):
    with pytest.raises(UsageError, match="set a `where` that reads an output"):
        run({"rubric": RUBRIC | {"where": None}})


@pytest.mark.ray
def test_ray_gives_the_same_version(run):
    assert run({"rubric": RUBRIC}, ray="local", out="other")["version"] == run({"rubric": RUBRIC})["version"]
