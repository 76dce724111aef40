import random

import polars as pl
import pytest
import yaml

import curation
from curation.engine import ingest
from curation.engine.splits import assign_splits
from tests.helpers import jobs, paper_jobs
from tests.helpers.releases import invoke_cli, read_all_text
from tests.helpers.scripted_server import ScriptedServer

SPLITS = {"validation": 0.2, "test": 0.3}
SETTINGS = {
    "input.keep": ["country", "plan"],
    "datasets.queries": {"steps": ["length"], "columns": ["country", "time"], "splits": SPLITS},
}


def build_rows(count, **values):
    common = {"country": "NZ", "plan": "unnamed-plan", "time": "2026-01-02T03:04:05Z"}
    return [{"user": f"user-{n}", "query": f"Why does moss grow on day {n}?"} | common | values for n in range(count)]


def run_queries(directory, rows, settings=None):
    log = jobs.write_rows(directory / "log.jsonl", rows)
    return curation.run("queries", log, set=SETTINGS | (settings or {}), out=directory / "store")


def list_ids(loaded):
    return {split: sorted(rows["id"]) for split, rows in loaded.items()}


def test_columns_and_splits_reach_the_version_every_export_and_the_published_copy(tmp_path, load):
    summary, store = run_queries(tmp_path, build_rows(60)), tmp_path / "store"
    expected = dict(jobs.read_dataset(summary, "queries").group_by("split").agg(pl.col("id").sort()).rows())
    assert expected.keys() == {"train", "validation", "test"}
    assert list_ids(load(summary["datasets"]["queries"]["path"])) == expected
    curation.publish("latest", tmp_path / "published", out=store)
    for format in ("trl", "open-instruct", "llama-factory"):
        curation.export("latest", tmp_path / format, format=format, out=store)
    for name in ("published", "trl", "open-instruct", "llama-factory"):
        loaded = load(tmp_path / name)
        assert list_ids(loaded) == expected
        assert (loaded["test"][0]["country"], loaded["test"][0]["time"].hour) == ("NZ", 3)
        assert "Why does moss" in str(loaded["test"][0])
    assert "unnamed-plan" not in "".join(
        read_all_text(tmp_path / name) for name in ("store/versions", "published", "trl")
    )
    with pytest.raises(curation.UsageError, match="Omit --validation"):
        curation.export("latest", tmp_path / "trl", validation=0.1, out=store)


def test_the_version_id_covers_named_columns_but_not_file_boundaries(tmp_path, monkeypatch):
    rows = build_rows(30)
    version = run_queries(tmp_path, rows)["version"]
    assert run_queries(tmp_path, build_rows(30, plan="other"))["version"] == version
    assert run_queries(tmp_path, build_rows(30, country="AU"))["version"] != version
    for index in range(3):
        jobs.write_rows(tmp_path / f"logs/{index}.jsonl", rows[index * 10 : index * 10 + 10])
    monkeypatch.setattr(ingest, "TASK_BYTES", 1)
    monkeypatch.setattr(ingest, "CHUNK_ROWS", 1)
    summary = curation.run("queries", tmp_path / "logs", set=SETTINGS, out=tmp_path / "other")
    assert summary["version"] == version and len(list(tmp_path.glob("other/versions/*/queries/*"))) > 3


def test_named_columns_are_scanned_and_erased(tmp_path):
    rows, store = build_rows(30), tmp_path / "store"
    run_queries(tmp_path, [*rows[:-1], rows[-1] | {"country": "jane.doe@mailbox.org"}])
    for command in (curation.export, curation.publish):
        with pytest.raises(curation.UsageError, match="email in country"):
            command("latest", tmp_path / "copy", out=store)
    assert invoke_cli("forget", "--user", "user-29", "--yes", "--out", store).exit_code == 0
    assert "jane.doe" not in read_all_text(store)
    exported = curation.export("latest", tmp_path / "copy", out=store)
    assert exported["datasets"]["queries"]["rows"].keys() == {"train", "validation", "test"}
    assert exported["version"] == run_queries(tmp_path / "fresh", rows[:-1])["version"]


@pytest.mark.parametrize(("recipe", "dataset"), [("filter-reports", "sft"), ("judge-pairs", "dpo")])
def test_columns_of_reports_and_pairs_are_kept(server, tmp_path, recipe, dataset):
    texts = {"report": "Ice melts [1].", "response_a": "THOROUGH [1].", "response_b": "HASTY [1].", "sources": ["Ice"]}
    file = jobs.write_rows(tmp_path / "rows.jsonl", [{"query": f"Why {n}?", "Stars": n} | texts for n in (2, 10)])
    settings = {"input.keep": ["stars"], f"datasets.{dataset}": {"where": "stars > 3", "columns": ["stars"]}}
    models = [f"judge=openai:judge-{name}@{server.url}" for name in "ab"]
    summary = curation.run(recipe, file, set=settings, model=models, skip="privacy", out=tmp_path / "store")
    assert jobs.read_dataset(summary, dataset)["stars"].to_list() == ["10"]
    with pytest.raises(curation.UsageError, match="`stars`, which no file has"):
        file = jobs.write_rows(file, [{"query": "Why?"} | texts])
        curation.run(recipe, file, set=settings, model=models, out=tmp_path / "store")


def test_splits_are_stable_and_keep_near_duplicates_together():
    generator = random.Random(0)
    topics = [" ".join(generator.sample(paper_jobs.WORDS, 5)) for _ in range(2_000)]

    def assign_queries(template, shares=SPLITS, count=None):
        return assign_splits(pl.DataFrame({"query": [template.format(topic) for topic in topics[:count]]}), shares)

    splits = assign_queries("Effects of {}")
    assert splits.equals(assign_queries("the EFECTS of  {}?"))
    assert splits[:100].equals(assign_queries("Effects of {}", count=100))
    assert dict(splits.value_counts(normalize=True).rows()) == pytest.approx(SPLITS | {"train": 0.5}, abs=0.04)
    assert (assign_queries("Effects of {}", SPLITS | {"test": 0.1}) == "validation").equals(splits == "validation")


def test_an_empty_split_is_reported(tmp_path):
    summary = run_queries(tmp_path, build_rows(3), {"datasets.queries.splits": {"validation": 1e-6, "test": 0.5}})
    assert summary["datasets"]["queries"]["splits"]["validation"] == 0
    assert "validation empty" in invoke_cli("export", "latest", tmp_path / "to", "--out", tmp_path / "store").stdout


def test_a_query_is_on_one_side_in_all_datasets(server, tmp_path):
    settings = {"datasets.sft.splits": {"test": 0.5}, "datasets.dpo.where": "share IS NOT NULL"}
    settings |= {"datasets.sft.columns": ["scientific_score"]}
    summary = curation.run(**jobs.build_arguments(server, tmp_path, set=settings))
    sft, dpo = (set(jobs.read_dataset(summary, name).select("query", "split").rows()) for name in ("sft", "dpo"))
    assert sft < dpo and {split for _, split in sft} == {"train", "test"}
    files = curation.export("latest", tmp_path / "to", out=tmp_path)["datasets"]["sft"]["files"]
    assert pl.read_parquet(files["test"]).columns == ["id", "prompt", "completion", "scientific_score"]


def test_a_published_source_holds_out_what_its_derived_dataset_does(server, tmp_path, load):
    summary = curation.run(**jobs.build_arguments(server, tmp_path, set={"datasets.sft.splits": {"test": 0.5}}))
    curation.publish("latest", tmp_path / "published", out=tmp_path)
    queries, sft = (load(tmp_path / "published", name) for name in ("queries", "sft"))
    assert sorted(queries["test"]["query"]) == sorted(sft["test"]["query"])
    assert sorted([*queries["train"]["id"], *queries["test"]["id"]]) == sorted(
        jobs.read_dataset(summary, "queries")["id"]
    )


def test_a_paper_and_its_questions_are_on_one_side(tmp_path, load):
    settings = {"datasets.papers.splits": {"test": 0.5}, "datasets.qa.columns": ["title"]}
    with ScriptedServer(paper_jobs.answer_paper_request) as server:
        files = paper_jobs.write_papers(tmp_path / "input", 6)
        summary = paper_jobs.run_papers(server, files, tmp_path / "store", set=settings)
    expected = set(jobs.read_dataset(summary, "papers").select("title", "split").rows())
    assert len({split for _, split in expected}) > 1
    curation.export("latest", tmp_path / "exported", out=tmp_path / "store")
    curation.publish("latest", tmp_path / "published", out=tmp_path / "store")
    for loaded in (load(tmp_path / "exported"), load(tmp_path / "published")):
        assert {(title, split) for split, rows in loaded.items() for title in rows["title"]} == expected


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("queries: {columns: [qurey]}", "Did you mean query?"),
        ("sft: {columns: [user]}", "link a published row to its user"),
        ("sft: {columns: [messages]}", "use the name 'messages' themselves"),
        ("sft: {splits: {train: 0.9}}", "'validation' or 'test'"),
        ("sft: {splits: {test: 0.5, validation: 0.5}}", "less than 1"),
        ("queries: {splits: {test: 0.1}}, sft: {splits: {test: 0.2}}", "could be trained on"),
    ],
)
def test_invalid_columns_and_splits_are_rejected(server, tmp_path, section, message):
    with pytest.raises(curation.UsageError, match=message):
        curation.run(**jobs.build_arguments(server, tmp_path, set={"datasets": yaml.safe_load(f"{{{section}}}")}))
