"""A run on a grown log does the new rows' work, and gives a fresh run's result."""

import gzip
import random
import threading
from itertools import product

import polars as pl
import pytest

import curation
from curation import Step
from curation.api._arguments import load_pipeline
from curation.engine import execution_mode, ingest, row_keys, signal_cache, step_instances
from curation.engine.input_cache import load_or_parse
from curation.engine.pipeline import BoundStep
from curation.readers.logs import LogReader
from curation.store import shared_files
from curation.store.layout import Store
from curation.store.paths import LocalPath
from curation.store.shared_files import SharedFiles
from tests.helpers.jobs import read_dataset, read_ledger, write_rows

SUBJECTS = ["coral reefs", "wheat yield", "sleep quality", "bone density", "soil carbon", "river fish", "lung tissue"]
CAUSES = ["rising heat", "air pollution", "long drought", "urban noise", "heavy metals"]


def generate_rows(night, count=12):
    """Queries repeat across nights, exactly or retyped, and a later night can hold the earlier time."""
    generator = random.Random(night)
    queries = [f"How does {generator.choice(CAUSES)} affect {generator.choice(SUBJECTS)}?" for _ in range(count)]
    return [
        {
            "id": f"{night}-{index}",
            "query": generator.choice([query, query.lower(), f"{query} please"]),
            "user": f"user-{generator.randrange(5)}",
            "time": f"2026-01-{generator.randint(1, 28):02}T10:00:01Z",
        }
        for index, query in enumerate(queries)
    ]


def run_rules(logs, out, **options):
    return curation.run("queries", logs, out=out, skip=["screen"], **options)


@pytest.fixture
def parsed_files(monkeypatch):
    names, read = [], LogReader.read
    monkeypatch.setattr(LogReader, "read", lambda self, split: names.append(split.url[-7:]) or read(self, split))
    return names


def test_each_night_parses_one_file_and_equals_a_fresh_run(tmp_path, parsed_files):
    kept_ids = []
    for night in range(4):
        write_rows(tmp_path / f"logs/{night}.jsonl", generate_rows(night))
        parsed_files.clear()
        nightly = run_rules(tmp_path / "logs", tmp_path / "nightly")
        assert parsed_files == [f"{night}.jsonl"]
        fresh = run_rules(tmp_path / "logs", tmp_path / f"fresh-{night}")
        assert nightly["version"] == fresh["version"]
        ledgers = [read_ledger(summary).drop("user_key", "text_key").sort("row_id") for summary in (nightly, fresh)]
        assert ledgers[0].equals(ledgers[1])
        kept_ids.append(set(ledgers[0].filter(status="kept")["row_id"]))
    assert kept_ids[0] - kept_ids[-1], "A new row must have changed an old verdict."


def test_unchanged_files_are_shared_and_stay_shared_after_forget(tmp_path, monkeypatch):
    def count_links(out):
        files = [*out.glob("versions/*/queries/*"), *out.glob("runs/*/ledger/*-kept-*")]
        return len(files), len({file.stat().st_ino for file in files})

    monkeypatch.setattr(ingest, "CHUNK_ROWS", 1)
    for night, subject in enumerate(SUBJECTS[:3]):
        rows = [{"query": f"How does {cause} affect {subject}?", "user": f"{night} {cause}"} for cause in CAUSES]
        write_rows(tmp_path / f"logs/{night}.jsonl", rows)
        run_rules(tmp_path / "logs", out := tmp_path / "out")
    assert count_links(out) == (12, 6)
    curation.forget(f"0 {CAUSES[0]}", out=out)
    assert count_links(out) == (12, 6)
    assert pl.read_parquet(out / "versions/*/queries/*").height == 4 + 9 + 14
    for file in out.glob("versions/*/queries/00001-*"):
        file.write_bytes(b"damaged")
    assert read_dataset(run_rules(tmp_path / "logs", out), "queries").height == 14


def test_a_rerun_hashes_and_encodes_only_the_new_file(tmp_path, monkeypatch):
    hashed, encoded = [], []
    encode, hash_texts = shared_files.encode_checked_parquet, row_keys.hash_texts
    monkeypatch.setattr(ingest, "CHUNK_ROWS", 1)
    monkeypatch.setattr(row_keys, "MIN_CACHED_ROWS", 1)
    monkeypatch.setattr(
        row_keys,
        "hash_texts",
        lambda *arguments: hash_texts(*arguments).map_batches(lambda keys: hashed.extend(keys) or keys, pl.UInt64),
    )
    monkeypatch.setattr(
        shared_files,
        "encode_checked_parquet",
        lambda rows, *arguments, **options: encoded.extend(rows["source_id"]) or encode(rows, *arguments, **options),
    )
    for night in (1, 2, 0):  # The last file comes first, which moves every other row's index in the dataset.
        rows = [{"id": night, "query": f"How does {cause} affect {SUBJECTS[night]}?"} for cause in CAUSES]
        write_rows(tmp_path / f"logs/{night}.jsonl", rows)
        hashed.clear(), encoded.clear()
        summary = run_rules(tmp_path / "logs", tmp_path / "out")
        assert len(hashed) == len(CAUSES) and set(encoded) == {str(night)}
    assert summary["version"] == run_rules(tmp_path / "logs", tmp_path / "fresh")["version"]
    assert curation.verify(out=tmp_path / "out")["ok"]


def test_cached_keys_follow_a_changed_user(tmp_path, monkeypatch):
    monkeypatch.setattr(row_keys, "MIN_CACHED_ROWS", 1)
    user_keys = []
    for user in ("first", "second", None):
        log = write_rows(tmp_path / "a.jsonl", [{"query": "Why do corals bleach?", "user": user}])
        user_keys += read_ledger(run_rules(log, tmp_path / "out"))["user_key"].to_list()
    assert len(set(user_keys)) == 3 and user_keys[2] is None


@pytest.mark.parametrize(
    "other",
    [
        {"a": ["y", "x"], "b": [[1], None]},
        {"a": ["x", None], "b": [[1], None]},
        {"a": ["x", "y"], "b": [[1], []]},
        {"a": ["x", "y"], "b": [[1.0], None]},
        {"a": ["x", "y"], "c": [[1], None]},
    ],
)
def test_only_equal_rows_share_a_file(tmp_path, other):
    rows, directory = pl.DataFrame({"a": ["x", "y"], "b": [[1], None]}), LocalPath(str(tmp_path))
    SharedFiles().encode(rows).write(directory / "first.parquet")
    shared = SharedFiles((directory,))
    assert shared.encode(pl.concat(rows.iter_slices(1), rechunk=False)).source == directory / "first.parquet"
    assert shared.encode(pl.DataFrame(other)).source is None


def test_rows_that_differ_in_any_small_value_have_different_hashes():
    """`compute_rows_digest` and the group cache rely on this property of Polars' hash."""
    values = [[None, 0, 1, 2], [None, 0, 1, 2], [None, False, True], [None, False, True], [None, "", "a"]]
    values += [[None, "", "a"], [None, 0.0, 1.0], [None, [], [None], [0], [0, 0]], [None, {"a": None}, {"a": 0}]]
    rows = pl.DataFrame({str(index): list(column) for index, column in enumerate(zip(*product(*values), strict=True))})
    assert rows.hash_rows().n_unique() == rows.height


def test_nested_labels_with_equal_codes_have_different_digests():
    def compute_digest(label):  # The categories are freed on return, so each label gets code 0.
        dtype = pl.List(pl.Categorical(pl.Categories("digest-test")))
        return shared_files.compute_rows_digest(pl.DataFrame({"labels": [[label]]}, schema={"labels": dtype}))

    assert compute_digest("bio") == compute_digest("bio") != compute_digest("biology")


def test_a_custom_step_can_convert_its_whole_frame(tmp_path):
    class Convert(Step):
        derives = pl.Schema({"column_count": pl.Int64})

        def derive(self, frame):
            return frame.select(column_count=pl.repeat(frame.to_arrow().num_columns, pl.len()))

    recipe = {"datasets": {"queries": {"steps": ["convert"]}}, "steps": {"convert": {"uses": Convert}}}
    summary = curation.run(recipe, write_rows(tmp_path / "a.jsonl", generate_rows(0)), out=tmp_path / "out")
    assert summary["rows"]["kept"] == 12


def test_signals_with_content_keys_are_reused(tmp_path, monkeypatch):
    log = write_rows(tmp_path / "a.jsonl", generate_rows(0))
    with monkeypatch.context() as patch:  # As release 0.3 wrote them.
        patch.setattr(signal_cache, "_build_key", signal_cache._hash_inputs)
        first = run_rules(log, tmp_path / "out")
    second = run_rules(log, tmp_path / "out")
    assert second["version"] == first["version"]
    assert all(step["reused"] for step in second["steps"] if step["name"] in ("length", "language", "privacy"))


def test_measured_input_counts_less_toward_starting_ray(tmp_path, monkeypatch):
    def choose_address(**options):
        pipeline = load_pipeline("queries", store, input=tmp_path / "logs", skip=["screen"], **options)
        splits = pipeline.reader.list_splits(pipeline.recipe.input.paths)
        return execution_mode.choose_ray_address(pipeline, store, splits, None, False)

    log, store = write_rows(tmp_path / "logs/0.jsonl", generate_rows(0)), Store(tmp_path / "out")
    monkeypatch.setattr(execution_mode, "IN_PROCESS_BYTES", log.stat().st_size // 2)
    assert choose_address() == "local"
    run_rules(tmp_path / "logs", tmp_path / "out", ray="off")
    assert choose_address() == "off"
    assert choose_address(set={"privacy.ignore": ["name"]}) == "local"
    write_rows(tmp_path / "logs/1.jsonl", generate_rows(1))
    assert choose_address() == "local"


def test_changed_bytes_or_settings_are_parsed_again(tmp_path, parsed_files):
    padding = [{"query": f"What limits the growth of strain {number} in cold water?"} for number in range(200)]
    for word in ("acids", "salts"):  # The size and both ends of the file stay the same.
        log = write_rows(tmp_path / "a.jsonl", [*padding, {"query": f"Why do {word} corrode steel?"}, *padding])
        queries = read_dataset(run_rules(log, tmp_path / "out"), "queries")
        assert queries.filter(pl.col("query").str.contains(word)).height == 1
    run_rules(log, tmp_path / "out", set={"input.turn": "last"})
    assert len(parsed_files) == 3


def test_parsed_input_is_unreadable_and_erased(tmp_path):
    rows = [*generate_rows(0), {"query": "Mail the results to zq.private@example.org", "user": "user-0"}]
    log = tmp_path / "a.jsonl.gz"
    log.write_bytes(gzip.compress(write_rows(tmp_path / "a.jsonl", rows).read_bytes()))
    run_rules(log, out := tmp_path / "out")
    [file] = (out / "parsed").iterdir()
    assert b"private" not in file.read_bytes() and b"query" not in file.read_bytes()
    curation.forget("user-0", out=out)
    assert not (out / "parsed").exists() and not (out / "comparisons").exists()


@pytest.mark.parametrize("content", [None, b"", b"damaged" * 9])
def test_parsing_resumes_at_a_missing_or_damaged_frame(tmp_path, content):
    frames, directory = [pl.DataFrame({"text": [name]}) for name in "abc"], LocalPath(str(tmp_path))
    list(load_or_parse(b"k" * 32, lambda: iter(frames), directory))
    file = sorted(tmp_path.iterdir())[1]
    file.unlink() if content is None else file.write_bytes(content)
    for parse in (lambda: iter(frames), None):
        assert pl.concat(load_or_parse(b"k" * 32, parse, directory))["text"].to_list() == ["a", "b", "c"]


def test_threads_measure_concurrently_on_separate_instances(monkeypatch):
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 2)
    bound = BoundStep("queries", "step", Step(curation.Settings()), [], {}, "")
    instances, barrier = [], threading.Barrier(2, timeout=30)

    def hold_instance():
        with step_instances.acquire_instance(bound) as step:
            barrier.wait()
            instances.append(step)

    threads = [threading.Thread(target=hold_instance) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(instances) == 4 and len(set(map(id, instances))) == 2
