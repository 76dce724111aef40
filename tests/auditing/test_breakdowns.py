"""Drop rates by kept columns and categorical signals, and which of their values are shown."""

import json
from pathlib import Path

import polars as pl

import curation


def get_values(result, name):
    breakdown = next(item for item in result["breakdowns"] if item["name"] == name)
    return {item["value"]: item for item in breakdown["values"]}


def read_categories(summary):
    return pl.read_parquet(Path(summary["ledger"]).parent / "categories")


def test_counts_of_all_values_add_up_to_the_funnel_of_each_dataset(job):
    result = curation.audit(job.summary["version"], out=job.out)
    values = get_values(result, "share").values()
    steps = [step for step in result["funnel"] if step["dataset"] != "queries" and step["dropped"]]
    assert {step["dataset"] for step in steps} == {"sft", "dpo"}
    for step in steps:
        counts = [item["steps"][f"{step['dataset']}.{step['name']}"] for item in values]
        assert sum(item["reached"] for item in counts) == step["rows_in"]
        assert sum(item["removed"] for item in counts) == sum(step["dropped"].values()) + step["failed"]


def test_only_values_of_many_users_that_pass_the_scan_are_stored_and_forget_erases_them(run_queries, tmp_path):
    prose = "a story " * 11
    groups = [("NO", 20, 5), ("US", 40, 40), ("Rare", 19, 19), ("Few", 30, 4), ("ada@example.org", 30, 30)]
    groups += [(prose, 30, 30), (None, 3, 3)]
    rows = [
        {"query": f"Is {group} times {index} a prime?", "user": f"{group}-{index % user_count}", "note": value}
        for group, (value, row_count, user_count) in enumerate(groups)
        for index in range(row_count)
    ]
    summary = run_queries(rows, skip=["traffic", "language", "dedup", "split"], set={"input.keep": ["note"]})
    assert set(read_categories(summary)["note"]) == {"NO", "US", "(other)", None}
    values = get_values(curation.audit(out=tmp_path / "store"), "note")
    assert {value: item["rows"] for value, item in values.items()} == {"NO": 20, "US": 40, "(other)": 109, None: 3}

    curation.forget(user="0-0", out=tmp_path / "store")
    assert read_categories(summary).filter(note="NO").height == 16
    assert '"NO"' not in json.dumps(curation.audit(out=tmp_path / "store"))


def test_repeats_of_one_text_without_user_ids_count_as_one_user(run_queries):
    rows = [{"query": "Why do corals bleach?", "note": "repeated"}] * 30
    rows += [{"query": f"Is {number} a prime?", "note": "shared"} for number in range(30)]
    assert set(read_categories(run_queries(rows, set={"input.keep": ["note"]}))["note"]) == {"shared", "(other)"}


def test_column_of_many_numbers_is_grouped_into_ranges(run_queries, tmp_path):
    rows = [{"query": f"Is {n} a prime?", "latency": n * 10 if n else None, "stars": n % 2} for n in range(100)]
    run_queries(rows, set={"input.keep": ["latency", "stars"]})
    result = curation.audit(out=tmp_path / "store")
    counts = {value: item["rows"] for value, item in get_values(result, "latency").items()}
    assert counts == {"500 to <1,000": 50, "200 to <500": 30, "(other)": 19, None: 1}
    assert list(get_values(result, "stars")) == ["0", "1"]
