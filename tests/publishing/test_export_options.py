import json
import shlex

import polars as pl
import pytest

import curation
from tests.helpers.jobs import write_rows
from tests.helpers.releases import invoke_cli, read_stored_rows

SETTINGS = {"input.keep": ["country"], "datasets.queries": {"steps": ["length"], "columns": ["country"]}}


def create_version(directory, countries):
    rows = [
        {"user": f"u{n}", "query": f"Why does moss grow on day {n}?", "country": code} for n, code in countries.items()
    ]
    return curation.run("queries", write_rows(directory / "log.jsonl", rows), set=SETTINGS, out=directory / "store")[
        "version"
    ]


def read_export(directory):
    return [row for file in sorted(directory.glob("*/*.parquet")) for row in pl.read_parquet(file).to_dicts()]


def test_an_export_since_a_version_updates_that_versions_export(tmp_path):
    old, store = create_version(tmp_path, {1: "NZ", 2: "NZ", 3: "NZ"}), tmp_path / "store"
    new = create_version(tmp_path, {1: "NZ", 3: "AU", 4: "NZ"})
    for name, version in {"old": old, "new": new}.items():
        curation.export(version, tmp_path / name, out=store)
    assert curation.export(new, tmp_path / "delta", since=old, out=store)["removed"] == {"queries": 2}
    removed = json.loads((tmp_path / "delta/removed_ids.json").read_text())["ids"]["queries"]
    added, retained = (
        read_export(tmp_path / "delta"),
        [row for row in read_export(tmp_path / "old") if row["id"] not in removed],
    )
    assert (len(added), len(retained)) == (2, 1)
    assert sorted([*retained, *added], key=str) == sorted(read_export(tmp_path / "new"), key=str)
    assert "no new row" in invoke_cli("export", new, tmp_path / "delta", "--since", new, "--out", store).stdout
    assert read_export(tmp_path / "delta") == []
    with pytest.raises(curation.UsageError, match="holds a whole export"):
        curation.export(new, tmp_path / "old", since=old, out=store)


def test_forget_renews_an_increment_and_a_withdrawn_version_is_no_base(tmp_path):
    old, store = create_version(tmp_path, {1: "NZ", 2: "NZ"}), tmp_path / "store"
    create_version(tmp_path, {1: "AU", 2: "NZ", 3: "NZ"})
    curation.export("latest", tmp_path / "delta", since=old, out=store)
    printed = invoke_cli("forget", "--user", "u1", "--yes", "--out", store).stdout
    command = printed[printed.index("curation export") :].splitlines()[0]
    assert invoke_cli(*shlex.split(command)[1:]).exit_code == 0
    assert [row["prompt"][0]["content"] for row in read_export(tmp_path / "delta")] == ["Why does moss grow on day 3?"]
    with pytest.raises(curation.UsageError, match="`forget` withdrew"):
        curation.export("latest", tmp_path / "delta", since=old, out=store)


@pytest.mark.parametrize("omit", [[], ["location"], ["reasoning"], ["reasoning", "location"]])
def test_questions_are_selected_by_kind_and_targets_omit_parts(papers, tmp_path, omit):
    curation.export("latest", tmp_path, kind=["vqa", "MQA"], omit=omit, out=papers)
    rows, stored = read_export(tmp_path), read_stored_rows(papers, "qa")
    expected = {(row["id"], row["kind"], row["paper_id"]) for row in stored if row["kind"] != "TQA"}
    assert {(row["id"], row["kind"], row["paper_id"]) for row in rows} == expected and 0 < len(rows) < len(stored)
    assert {row["licence"] for row in rows} == {row["licence"] for row in read_stored_rows(papers, "papers")}
    prompt, target = (rows[0][name][0]["content"][-1]["text"] for name in ("prompt", "completion"))
    assert ("Location:" in target) == ("Say where" in prompt) == ("location" not in omit)
    assert ("Reasoning:" in target) == ("step by step" in prompt) == ("reasoning" not in omit)
    assert "Answer: " in target


def test_an_increment_of_questions_is_empty_for_the_same_version(papers, tmp_path):
    result = curation.export("latest", tmp_path, since="latest", kind="TQA", out=papers)
    assert (result["datasets"], result["removed"]) == ({}, {"qa": 0})


@pytest.mark.parametrize("format", ["trl", "open-instruct", "llama-factory"])
@pytest.mark.parametrize("recipe", ["filter-reports", "queries"])
def test_media_tags_are_neutralised(tmp_path, recipe, format):
    tags = ["<image>", "<video>", "<audio>", "<|image_pad|>", "<start_of_image>", "[IMG]"]
    text = f"Is a <b> tag like {' '.join(tags)}"
    rows = write_rows(tmp_path / "rows.jsonl", [{"query": f"{text}?", "report": f"{text} [1].", "sources": [text]}])
    curation.run(
        recipe, rows, set={"datasets.queries.steps": []} if recipe == "queries" else None, out=tmp_path / "store"
    )
    curation.export("latest", tmp_path / "to", format=format, out=tmp_path / "store")
    exported = str(read_export(tmp_path / "to"))
    assert "Is a <b> tag like ‹image>" in exported and not any(tag in exported for tag in tags)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"kind": "VQ"}, "Did you mean VQA"), ({"omit": "answer"}, "location"), ({"kind": "VQA"}, "questions on papers")],
)
def test_invalid_options_are_rejected(reports, tmp_path, options, message):
    with pytest.raises(curation.UsageError, match=message):
        curation.export("latest", tmp_path, out=reports, **options)
