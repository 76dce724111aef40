import json

import polars as pl
import pytest
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import curation
from tests.helpers.jobs import write_rows
from tests.helpers.releases import invoke_cli, read_stored_rows


def read_exported_rows(result, name, split="train"):
    return pl.read_parquet(result["datasets"][name]["files"][split]).to_dicts()


def to_sharegpt(turn):
    return {"from": {"user": "human", "assistant": "gpt"}[turn["role"]], "value": turn["content"]}


CONVERTERS = {
    "trl": (
        lambda row: {"prompt": row["messages"][:1], "completion": row["messages"][1:]},
        lambda row: {name: row[name] for name in ("prompt", "chosen", "rejected")},
    ),
    "open-instruct": (
        lambda row: {"messages": row["messages"]},
        lambda row: {name: row["prompt"] + row[name] for name in ("chosen", "rejected")},
    ),
    "llama-factory": (
        lambda row: {"conversations": list(map(to_sharegpt, row["messages"]))},
        lambda row: (
            {"conversations": list(map(to_sharegpt, row["prompt"]))}
            | {name: to_sharegpt(row[name][0]) for name in ("chosen", "rejected")}
        ),
    ),
}


@pytest.mark.parametrize("format", CONVERTERS)
def test_each_trainer_gets_its_columns(store, tmp_path, load, format):
    result = curation.export("latest", tmp_path / "to", format=format, validation=0, out=store)
    assert list(result["datasets"]) == ["sft", "dpo"]
    for name, convert in zip(result["datasets"], CONVERTERS[format], strict=True):
        expected = [{"id": row["id"]} | convert(row) for row in read_stored_rows(store, name)]
        assert read_exported_rows(result, name) == expected == load(tmp_path / "to", name)["train"].to_list()


def test_export_deletes_the_stale_files_of_the_previous_export(store, tmp_path):
    target = tmp_path / "to"
    curation.export("latest", target, format="llama-factory", validation=0.5, out=store)
    info = json.loads((target / "dataset_info.json").read_text())
    assert set(info) == {"sft", "sft_validation", "dpo", "dpo_validation"} and not info["sft"]["ranking"]
    assert info["dpo"] == {
        "file_name": "dpo/train.parquet",
        "formatting": "sharegpt",
        "ranking": True,
        "columns": {"messages": "conversations", "chosen": "chosen", "rejected": "rejected"},
    }
    (target / "sft/notes.txt").write_text("mine")
    curation.export("latest", target, validation=0, out=store)
    remaining = {str(file.relative_to(target)) for file in target.rglob("[!.]*.*")}
    assert remaining == {"README.md", "sft/train.parquet", "dpo/train.parquet", "sft/notes.txt"}


def test_validation_split_is_stable_and_groups_equal_queries(tmp_path):
    def list_validation_numbers(count):
        queries = [f"{spelling} rise {n}?" for n in range(count) for spelling in ("Why do seas", "why  do SEAS")]
        rows = [
            {"id": query, "query": query, "report": "Seas rise as ice melts [1].", "sources": ["Ice"]}
            for query in queries
        ]
        curation.run("filter-reports", write_rows(tmp_path / "rows.jsonl", rows[::-1]), out=tmp_path / "store")
        result = curation.export("latest", tmp_path / "to", validation=0.2, out=tmp_path / "store")
        ids = {row["id"] for row in read_exported_rows(result, "sft", "validation")}
        return sorted(
            int(row["query"].split()[-1][:-1])
            for row in read_stored_rows(tmp_path / "store", "sft")
            if row["id"] in ids
        )

    few, many = list_validation_numbers(100), list_validation_numbers(300)
    assert few == [n for n in many if n < 100] and many[::2] == many[1::2]
    assert 40 < len(many) / 2 < 80


def test_rows_that_a_trainer_would_truncate_are_counted(tmp_path):
    rows = [
        {"query": f"Why {words}?", "report": f"Seas rise{' and rise' * (words // 2)} [1].", "sources": ["Ice melts."]}
        for words in (10, 1_200, 5_000)
    ]
    curation.run("filter-reports", write_rows(tmp_path / "rows.jsonl", rows), out=tmp_path / "store")
    word_tokenizer = Tokenizer(models.WordLevel({"?": 0}, "?"))
    word_tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    word_tokenizer.enable_truncation(100)
    word_tokenizer.save(str(tmp_path / "tokenizer.json"))
    for tokenizer in (None, tmp_path):
        tokens = curation.export("latest", tmp_path / "to", tokenizer=tokenizer, out=tmp_path / "store")
        tokens = tokens["datasets"]["sft"]["tokens"]
        assert tokens["cut_by_default"] == {"trl": 2, "open-instruct": 0, "llama-factory": 1}
    longest = read_stored_rows(tmp_path / "store", "sft")[-1]["messages"]
    assert tokens["longest"] == sum(len(turn["content"].split()) + 5 for turn in longest)
    assert (
        "would ruin 2 of these. Set max_length to 8192"
        in invoke_cli("export", "latest", tmp_path / "to", "--out", tmp_path / "store").stdout
    )


def test_questions_are_expanded_with_their_images(papers, tmp_path, load):
    result = curation.export("latest", tmp_path / "trl", out=papers)
    split_ids = {split: {row["id"] for row in read_exported_rows(result, "qa", split)} for split in ("train", "test")}
    assert all(row["id"] in split_ids[row["split"]] for row in read_stored_rows(papers, "qa"))
    for loaded in (load(tmp_path / "trl"), load(tmp_path / "trl/qa")):
        row = loaded["test"][0]
        assert [part["type"] for part in row["prompt"][0]["content"]].count("image") == len(row["images"]) == 2
        assert isinstance(row["images"][0], Image.Image)
    result = curation.export("latest", tmp_path / "llama", format="llama-factory", set="context=evidence", out=papers)
    counts = [
        (row["conversations"][0]["value"].count("<image>"), len(row["images"]))
        for row in read_exported_rows(result, "qa")
    ]
    assert set(counts) == {(0, 0), (1, 1)}
    assert json.loads((tmp_path / "llama/dataset_info.json").read_text())["qa"]["columns"]["images"] == "images"
    with pytest.raises(curation.UsageError, match="has only papers and qa"):
        curation.export("latest", tmp_path / "other", format="open-instruct", out=papers)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("to", {"format": "tlr"}, "trl"),
        ("to", {"validation": 5}, "--validation"),
        ("to", {"validation": float("nan")}, "--validation"),
        ("to", {"set": "contxt=full"}, "context"),
        ("store/versions/new", {}, "part of the store"),
        ("store/store.json", {}, "is a file"),
        ("project", {}, "README.md was not written by curation"),
        ("gs://bucket/data", {}, "Give a directory"),
        ("", {}, "The target is empty"),
    ],
)
def test_bad_usage_writes_nothing(store, tmp_path, monkeypatch, target, options, message):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "project/README.md", ["mine"])
    before = set(tmp_path.rglob("*"))
    with pytest.raises(curation.UsageError, match=message):
        curation.export("latest", target, out=store, **options)
    assert set(tmp_path.rglob("*")) == before
