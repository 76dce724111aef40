"""The `sample` step in whole runs: extending a version, dollar budgets and `plan`."""

import polars as pl
import pytest

import curation
from curation.engine import plan_sampling
from tests.helpers import jobs
from tests.helpers.scripted_server import ScriptedServer
from tests.helpers.topics import build_queries, run_steps, write_encoder

PRICE = {"input": 100, "output": 100}


@pytest.fixture
def server():
    with ScriptedServer(jobs.answer_request) as server:
        yield server


def read_ids(summary):
    return set(jobs.read_dataset(summary, "queries")["id"])


def test_a_grown_log_extends_a_version_even_after_forget(tmp_path):
    rows = build_queries(40)
    settings = {"encoder": write_encoder(tmp_path), "sample.count": 8, "sample.balance_by": "subject"}
    first = run_steps(tmp_path, rows, ["sample"], settings | {"sample.extend": "latest"})
    assert jobs.get_step(first, "sample")["dropped"] == {"not_sampled": 32}
    remaining_ids = read_ids(first) - {forgotten_id := min(read_ids(first))}
    curation.forget(row=forgotten_id, out=tmp_path / "store")
    settings |= {"sample.count": 12, "sample.extend": first["version"][:12], "datasets.queries.columns": ["subject"]}
    second = run_steps(tmp_path, rows + build_queries(200, seed=1), ["sample"], settings)
    assert remaining_ids < read_ids(second) and forgotten_id not in read_ids(second)
    assert jobs.read_dataset(second, "queries")["subject"].value_counts()["count"].to_list() == [3] * 4
    with pytest.raises(curation.UsageError, match=r"sample\.extend: 'missing' names no version"):
        run_steps(tmp_path, rows, ["sample"], settings | {"sample.extend": "missing"})


def test_a_version_without_a_sample_can_be_extended_and_an_unmet_share_is_noted(tmp_path):
    rows = build_queries(40)
    first = run_steps(tmp_path, rows, ["length"], {}, limit=4)
    settings = {"count": 12, "strategy": "random", "extend": "latest", "balance_by": "subject", "shares": {"corl": 0.5}}
    second = run_steps(tmp_path, rows, ["sample"], {"steps.sample": settings})
    assert read_ids(first) < read_ids(second)
    assert jobs.get_step(second, "sample")["notes"] == ["sample.shares gives 'corl' 6 rows, but it has 0."]


def build_arguments(server, directory, row_count, settings):
    """Return the arguments of a run with `screen`, then `sample`, then a priced `annotate` in a derived dataset."""
    recipe = {
        "datasets.queries.steps": ["screen", "sample"],
        "datasets.rated": {"from": "queries", "shape": "queries", "steps": ["annotate"]},
        "models.screen": f"openai:screen@{server.url}",
        "models.rubric": {"model": f"openai:rubric@{server.url}", "price": PRICE},
        "steps.annotate": {"preset": "harmful", "role": "rubric"},
        "sample.strategy": "random",
    }
    log = jobs.write_rows(directory / "log.jsonl", build_queries(row_count))
    return {"recipe": "queries", "input": log, "out": directory / "store", "set": recipe | settings}


def test_a_budget_buys_the_rows_that_plan_prices_and_a_rerun_sends_nothing(server, tmp_path):
    all_rows = jobs.get_step(curation.plan(**build_arguments(server, tmp_path, 40, {"sample.count": 40})), "annotate")
    arguments = build_arguments(server, tmp_path, 40, {"sample.budget": all_rows["cost_usd"] * 10.5 / 40})
    assert jobs.get_step(curation.plan(**arguments), "annotate")["calls"] == 10
    first, second = curation.run(**arguments), curation.run(**arguments)
    assert first["rows"]["kept"] == 10 and first["model_calls"]["sent"] == 50
    assert (second["version"], second["model_calls"]["sent"]) == (first["version"], 0)
    assert jobs.read_ledger(second).filter(pl.col("reason") == "not_sampled").height == 30


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sample.budget": 1e-9}, "one row costs about"),
        ({"models.rubric.price": None}, "needs the price of openai:rubric"),
        ({"models.rubric.price": {"input": 0, "output": 0}}, "no later step uses a paid model"),
    ],
)
def test_a_budget_that_cannot_be_converted_is_refused(server, tmp_path, settings, message):
    with pytest.raises(curation.UsageError, match=message):
        curation.plan(**build_arguments(server, tmp_path, 4, {"sample.budget": 5} | settings))


def test_plan_scales_count_and_prices_only_the_added_rows(server, tmp_path, monkeypatch):
    monkeypatch.setattr(plan_sampling, "MAX_SAMPLE_ROWS", 20)
    monkeypatch.setattr(plan_sampling, "MAX_UNSAMPLED_ROWS", 0)
    for count in (3, 50, 500):
        plan = curation.plan(**build_arguments(server, tmp_path, 100, {"sample.count": count}))
        assert [jobs.get_step(plan, name)["rows_in"] for name in ("sample", "annotate")] == [100, min(count, 100)]
    curation.run(**build_arguments(server, tmp_path, 100, {"sample.count": 10}))
    assert curation.plan(**build_arguments(server, tmp_path, 100, {"sample.count": 15}))["calls"] == 5
