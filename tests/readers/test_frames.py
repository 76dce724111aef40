"""In-memory frames and `save_to_disk` directories as input, dict recipes, and `curation.load`."""

import asyncio
import copy
import json

import datasets
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import curation
from tests.helpers.jobs import write_rows
from tests.helpers.mock_s3 import MockS3, build_environment
from tests.helpers.scripted_server import ScriptedServer

ROWS = [
    {"id": 1, "user": "ann", "query": "Why do corals bleach in warm water?", "time": "2026-01-05T10:00:00Z"},
    {"id": 2, "user": "bob", "query": "zebra", "time": "2026-01-05T11:00:00Z"},
    {"id": None, "user": None, "query": "How do glaciers move across rock?", "time": None},
    {"id": 4, "user": "cy", "query": None, "time": "2026-01-06T10:00:00Z"},
]
RECIPE = {"extends": "queries", "datasets": {"queries": {"steps": ["length"]}}}


def save_dataset(directory):
    """The directory also has a cache file, which `datasets` writes there and which is not part of the data."""
    datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)).save_to_disk(directory, num_shards={"train": 2})
    datasets.load_from_disk(directory)["train"].map(lambda row: {"extra": 1})
    assert list(directory.glob("train/cache-*.arrow"))
    return directory


def write_feather(directory):
    pl.DataFrame(ROWS).write_ipc(file := directory.with_suffix(".arrow"))
    return file


INPUTS = {
    "polars": lambda _: pl.DataFrame(ROWS).cast({"user": pl.Categorical}),
    "lazy": lambda _: pl.LazyFrame(ROWS * 2).head(4),
    "pandas": lambda _: pd.DataFrame(ROWS),
    "pandas with an index and times": lambda _: (
        pd.DataFrame(ROWS).assign(time=lambda rows: pd.to_datetime(rows["time"])).set_index("id")
    ),
    "pandas of mixed types": lambda _: pd.DataFrame(ROWS).assign(id=[1, "2", None, 4.0]).join(pd.DataFrame([[], []])),
    "arrow": lambda _: pa.Table.from_pylist(ROWS),
    "arrow reader": lambda _: pa.Table.from_pylist(ROWS).to_reader(max_chunksize=1),
    "datasets": lambda _: datasets.Dataset.from_list(ROWS[::-1]).select([3, 2, 1, 0]),
    "save_to_disk": save_dataset,
    "feather": write_feather,
}


@pytest.fixture(scope="module")
def file_summary(tmp_path_factory):
    directory = tmp_path_factory.mktemp("frames")
    return curation.run(RECIPE, write_rows(directory / "log.jsonl", ROWS), out=directory / "out")


@pytest.mark.parametrize("name", INPUTS)
def test_the_version_is_that_of_the_same_rows_in_a_file(name, file_summary, tmp_path, caplog):
    summary = curation.run(RECIPE, INPUTS[name](tmp_path / "input"), out=tmp_path / "out")
    assert (summary["version"], summary["rows"]) == (file_summary["version"], file_summary["rows"])
    assert not list((tmp_path / "out/scratch").iterdir()) and "Skipped" not in caplog.text


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pl.DataFrame({"answer": ["42"]}), "^The input frame .*answer"),
        (pl.DataFrame(schema={"query": pl.String}), "no rows"),
        (pl.LazyFrame({"query": ["secret"]}).cast(pl.Int8), "cannot be written as Parquet"),
        (pd.DataFrame([["a", "b"]], columns=["query", "query"]), "same name"),
        (datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)), "splits train"),
        (ROWS, "`input` must be"),
        ([pl.DataFrame(ROWS)], "`input` must be"),
    ],
)
def test_a_bad_frame_is_a_usage_error(frame, message, tmp_path):
    with pytest.raises(curation.UsageError, match=message):
        curation.run(RECIPE, frame, out=tmp_path)
    assert not list(tmp_path.glob("scratch/*"))


def test_a_damaged_saved_dataset_is_refused(tmp_path):
    first, second = sorted(save_dataset(tmp_path / "saved").glob("train/data-*"))
    second.write_bytes(second.read_bytes()[:-60])
    with pytest.raises(curation.UsageError, match="truncated or damaged"):
        curation.run(RECIPE, tmp_path / "saved", out=tmp_path / "out")
    first.unlink()
    with pytest.raises(curation.UsageError, match="is missing"):
        curation.run(RECIPE, tmp_path / "saved", out=tmp_path / "out")


def test_pandas_values_that_parquet_cannot_hold_are_read_as_in_a_file(tmp_path):
    rows = [{"messages": [{"role": "user", "content": "Why do corals \ud83d bleach in warm water?"}], "metadata": {}}]
    expected = curation.run(RECIPE, write_rows(tmp_path / "log.jsonl", rows), out=tmp_path / "store")["version"]
    frame = pd.DataFrame(rows).assign(client=object())
    assert expected and curation.run(RECIPE, frame, out=tmp_path / "store")["version"] == expected


def test_why_and_forget_take_the_frame_again(tmp_path):
    frame = pl.DataFrame(ROWS).with_columns(billing_account=pl.Series([None, None, "acct-93", None]))
    with ScriptedServer() as server:
        options = {"model": f"openai:m@{server.url}", "set": {"datasets.queries.steps": ["length", "screen"]}}
        curation.run(RECIPE, frame, out=tmp_path, **options)
    assert not any(b"zebra" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    for text, options in (("zebr", {}), ("corals", {"prompts": True})):
        with pytest.raises(curation.UsageError, match="Pass it again as `input`"):
            curation.why(text, out=tmp_path, **options)
    assert curation.why("zebr", input=frame, out=tmp_path)["rows"][0]["step"] == "length"
    (row,) = curation.why("corals", prompts=True, input=frame, out=tmp_path)["rows"]
    assert ROWS[0]["query"] in row["prompts"][0]["messages"][-1]["text"]

    preview = curation.forget("ann", yes=False, out=tmp_path)
    assert (preview["rows"], preview["unread_frame"], preview["unattributed_rows"]) == (1, True, 1)
    result = curation.forget("acct-93", input=frame, out=tmp_path)
    assert (result["rows"], result["unread_frame"], result["user_columns"]) == (1, False, ["billing_account"])
    assert curation.load(out=tmp_path).collect()["query"].to_list() == [ROWS[0]["query"]]


def test_a_budget_covers_every_run_of_a_frame(tmp_path):
    frame = pl.DataFrame({"query": [f"How does compound {n} fold proteins?" for n in range(40)]})
    with ScriptedServer() as server:
        options = {"model": f"openai:gpt-4.1@{server.url}", "set": {"datasets.queries.steps": ["screen"]}}
        request_counts = set()
        for _ in range(2):
            with pytest.raises(curation.Stopped):
                curation.run(RECIPE, frame, out=tmp_path, budget=0.012, **options)
            request_counts.add(len(server.requests))
    assert len(request_counts) == 1


def test_a_dict_recipe_is_validated_and_left_unchanged(tmp_path):
    recipe = RECIPE | {"input": {"paths": write_rows(tmp_path / "log.jsonl", ROWS)}, "steps": {"length": None}}
    original = copy.deepcopy(recipe)
    assert curation.plan(recipe, out=tmp_path)["rows"] == 4 and recipe == original
    with pytest.raises(curation.UsageError, match="Did you mean min_words"):
        curation.run(recipe | {"steps": {"length": {"min_wrds": 2}}}, out=tmp_path)
    with pytest.raises(curation.UsageError, match="`recipe` must be"):
        curation.run(pl.DataFrame(ROWS), out=tmp_path)
    with pytest.raises(curation.UsageError, match="sends only files"):
        curation.submit(RECIPE, pl.DataFrame(ROWS), out=tmp_path)


def test_load_and_the_summary_inside_an_event_loop(tmp_path):
    async def run_cell():
        return curation.run(RECIPE | {"name": "<b>"}, pl.DataFrame(ROWS), out=tmp_path / "<b>")

    summary, out = asyncio.run(run_cell()), tmp_path / "<b>"
    assert json.loads(json.dumps(summary)) == summary
    assert "too_short 2" in summary._repr_html_() and "<b>" not in summary._repr_html_()
    assert curation.load(summary["version"], "queries", out=out).collect().height == summary["rows"]["kept"] == 2
    assert curation.load("latest", "ledger", out=out).collect().height == 4
    with pytest.raises(curation.UsageError, match="Did you mean queries"):
        curation.load("latest", "querys", out=out)


def test_the_summary_reports_an_empty_split(tmp_path):
    summary = curation.run(RECIPE, pl.DataFrame(ROWS), out=tmp_path, set={"datasets.queries.splits": {"test": 1e-6}})
    assert summary["datasets"]["queries"]["splits"] == {"train": 2, "test": 0}
    assert "The test split of queries is empty" in summary._repr_html_()


def test_a_frame_and_load_with_a_store_on_s3(file_summary, monkeypatch):
    with MockS3() as bucket:
        for name, value in build_environment(bucket.url).items():
            monkeypatch.setenv(name, value)
        summary = curation.run(RECIPE, pd.DataFrame(ROWS), out=(out := "s3://bucket/store"))
        assert summary["version"] == file_summary["version"]
        assert not [key for key in bucket.objects if "scratch" in key]
        assert [curation.load("latest", name, out=out).collect().height for name in ("queries", "ledger")] == [2, 4]
