"""What a rerun measures again, and what it reuses."""

import random

import polars as pl
import pytest
from pydantic import create_model

import curation
from curation import Settings
from curation.engine.executors.executor import Executor
from curation.engine.shuffle import PartitionedFrame
from curation.settings import Local, Location
from curation.store.layout import Store
from curation.store.paths import resolve_path
from tests.helpers.jobs import get_step, read_dataset, read_ledger, write_rows
from tests.helpers.scripted_server import Answer, ScriptedServer, get_text

CATCHING_STEP = """
import polars as pl
from curation import RowError, Step
from curation.models.request import Message, Request

class Catching(Step):
    reads = pl.Schema({"query": pl.String})
    writes = pl.Schema({"answer": pl.String})
    roles = ("teacher",)

    async def ask(self, row, ask):
        try:
            reply = await ask(Request(self.context.models["teacher"][0], [Message("user", row["query"])], 16))
        except RowError:
            return {"answer": None}
        return {"answer": reply.text}
"""


def write_log(path, queries):
    return write_rows(path, [{"query": query} for query in queries])


@pytest.mark.parametrize("layout", ["scattered", "leading", "separate file"])
def test_tolerated_failures_give_the_same_version_on_every_run(tmp_path, recipe, layout):
    failing, passing = [f"poison {n}" for n in range(300)], [f"query number {n}" for n in range(9700)]
    queries = passing if layout == "separate file" else failing + passing
    if layout == "scattered":
        random.Random(0).shuffle(queries)
    write_log(tmp_path / "logs/b.jsonl", queries)
    write_log(tmp_path / "logs/a.jsonl", failing if layout == "separate file" else [])
    first, second = (curation.run(recipe("Words"), tmp_path / "logs", out=tmp_path / "out") for _ in range(2))
    assert first["rows"] == second["rows"] == {"read": 10_000, "kept": 9700, "dropped": 0, "failed": 300}
    assert first["version"] == second["version"] is not None


def test_too_many_leading_failures_are_counted_without_aborting_the_run(tmp_path, recipe):
    source = write_log(tmp_path / "a.jsonl", [f"poison {n}" for n in range(300)] + ["a b c"] * 300)
    for _ in range(2):
        assert "300 of 600 rows failed" in curation.run(recipe("Words"), source, out=tmp_path / "out")["problem"]


def test_a_model_error_that_the_step_caught_is_not_stored(tmp_path):
    (tmp_path / "catching.py").write_text(CATCHING_STEP)
    file = tmp_path / "recipe.yaml"
    file.write_text("datasets: {queries: {steps: [catching]}}\nsteps: {catching: {uses: 'catching.py:Catching'}}")
    source, is_fixed = write_log(tmp_path / "a.jsonl", ["short", "long"]), False

    def respond(body):
        return "done" if is_fixed or get_text(body) == "short" else Answer("cut", finish="length")

    with ScriptedServer(respond) as server:

        def run_recipe(**options):
            summary = curation.run(file, source, out=tmp_path / "out", model=f"openai:m@{server.url}", **options)
            assert read_dataset(summary, "queries")["answer"].equals(read_ledger(summary)["answer"])
            return read_ledger(summary)["answer"].to_list(), summary["model_calls"]["sent"]

        assert run_recipe() == (["done", None], 2)
        is_fixed = True
        assert run_recipe() == (["done", None], 0)
        assert run_recipe(retry_failed=True) == (["done", "done"], 1)
        assert run_recipe() == (["done", "done"], 0)


def test_where_filters_the_first_dataset(tmp_path, recipe):
    rows = [{"query": f"a b {n}", "country": country} for n, country in enumerate(["US", "FR", None, "US"])]
    source = write_rows(tmp_path / "a.jsonl", [*rows, {"query": "short", "country": "US"}])
    settings = {"input.keep": ["country"], "datasets.queries.where": {"country": "US"}}
    summary = curation.run(recipe("Words"), source, out=tmp_path / "out", set=settings)
    assert read_dataset(summary, "queries")["query"].to_list() == ["a b 0", "a b 3"]
    assert summary["rows"] == {"read": 5, "kept": 2, "dropped": 3, "failed": 0}
    assert (get_step(summary, "read")["dropped"], get_step(summary, "words")["rows_in"]) == ({"filtered": 2}, 3)
    assert read_ledger(summary).filter(step="read", reason="filtered").height == 2
    curation.audit(html=tmp_path / "audit.html", out=tmp_path / "out")


def test_a_user_id_in_where_stays_out_of_the_store(tmp_path, recipe):
    source = write_rows(tmp_path / "a.jsonl", [{"query": "a b c", "user": user} for user in ("u-4711", "u-4712")])
    summary = curation.run(recipe("Words"), source, out=tmp_path / "out", set="datasets.queries.where.user=u-4711")
    assert summary["rows"]["kept"] == 1
    assert not [file for file in (tmp_path / "out").rglob("*.json") if "u-4711" in file.read_text()]


def test_many_small_files_share_signal_files_and_are_measured_about_once(tmp_path, recipe, monkeypatch):
    from curation.engine import input_bundles

    monkeypatch.setattr(input_bundles, "MEAN_BUNDLE_SPLITS", 32)
    logs, out, trace_file = tmp_path / "logs", tmp_path / "out", tmp_path / "trace_file"
    queries = {f"{number:04}.jsonl": f"query number {number}" for number in range(300)}
    added = ["0000.jsonl", "0150.jsonl", "0299.jsonl"]
    for names in (queries.keys() - added, added):
        trace_file.write_text("")
        for name in names:
            write_log(logs / name, [queries[name]])
        summary = curation.run(recipe("Words"), logs, out=out, set=f"words.trace_file={trace_file}")
        assert sorted(trace_file.read_text().splitlines()) == sorted(queries[name] for name in names)
    assert len(list(out.glob("signals/*/*"))) < 20
    inputs = Store(out).get_manifest("latest").inputs
    assert [(file.name, file.rows) for file in inputs] == [(name, 1) for name in queries]
    single_file = write_log(tmp_path / "all.jsonl", queries.values())
    single_file_run = curation.run(
        recipe("Words"), single_file, out=tmp_path / "whole", set=f"words.trace_file={trace_file}"
    )
    assert summary["version"] == single_file_run["version"]
    whole_digest = Store(tmp_path / "whole").get_manifest("latest").inputs[0].digest
    assert sum(int(file.digest, 16) for file in inputs) % 2**64 == int(whole_digest, 16)
    limited = curation.run(recipe("Words"), logs, out=out, limit=70)
    assert read_dataset(limited, "queries")["query"].to_list() == list(queries.values())[:70]


@pytest.mark.parametrize("seed", range(20))
def test_adding_a_file_renames_at_most_one_bundle(seed):
    from curation.engine.input_bundles import bundle_splits
    from curation.engine.reader import FileSplit

    def get_names(splits):
        bundles = bundle_splits(splits)
        assert [split for bundle in bundles for split in bundle.splits] == splits
        return {split: bundle.name for bundle in bundles for split in bundle.splits}

    generator = random.Random(seed)
    splits = [FileSplit(f"/logs/{n:04}", generator.choices([100, 60_000, 10**6], [80, 19, 1])[0]) for n in range(500)]
    index = generator.randrange(len(splits))
    before, after = get_names(splits[:index] + splits[index + 1 :]), get_names(splits)
    assert len({name for split, name in before.items() if after[split] != name}) <= 1


def test_local_settings_are_in_no_fingerprint():
    inner = create_model("Inner", __base__=Settings, url=(Local[str], "a"), size=(int | None, None))
    fields = {"timeout": (Local[float], 1), "file": (Location | None, None), "files": (tuple[Location, ...], ())}
    outer = create_model("Outer", __base__=Settings, inner=(inner, inner()), sizes=(list[int], []), **fields)
    for settings in (outer(), outer(timeout=2, file="a", files=["b", "c"])):
        assert settings.get_fingerprint_data() == settings.to_portable_dict() == {"inner": {"size": None}, "sizes": []}
    assert outer(timeout=2).model_dump()["timeout"] == 2


def test_shuffle_partitions_do_not_depend_on_the_polars_release(tmp_path):
    frame = pl.DataFrame({"number": [*range(7), None], "text": [*"abcdefg", None]})
    partitioned = PartitionedFrame(Executor(), resolve_path(tmp_path), [lambda: frame], 3)
    assert partitioned.by("number").collect(lambda part: part["number"].to_list()) == [
        [0, 2, 5, None],
        [1, 4],
        [3, 6],
    ]
    assert partitioned.by("number", "text").collect(lambda part: part["number"].to_list())[2] == [0, 3, 6]
