"""The `topics` step: clusters, names, and what names must not reveal."""

import numpy as np
import polars as pl
import pytest

import curation
from curation.similarity.topic_model import compute_layout, fit_topics
from curation.similarity.vectors import quantize_vectors
from curation.steps.queries.topic_names import extract_keywords, number_repeated_names
from tests.helpers.jobs import get_step, read_dataset, read_ledger
from tests.helpers.scripted_server import Answer, ScriptedServer, get_schema, get_text
from tests.helpers.topics import SUBJECTS, build_queries, run_steps, write_encoder

PRIVATE_WORDS = "zanthorpe quillfeather marrowgate vexley dunmore"
PRIVATE_ROWS = [
    {"query": f"{PRIVATE_WORDS} {word}", "user_id": f"private-{index % 2}", "subject": "private", "score": 0}
    for index, word in enumerate(PRIVATE_WORDS.split() * 4)
]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("topics"), PRIVATE_WORDS)


def build_clusters(sizes):
    generator, labels = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    vectors = generator.standard_normal((len(sizes), 48))[labels] + generator.standard_normal((len(labels), 48)) / 2
    return quantize_vectors(vectors), labels


@pytest.mark.parametrize("count", [None, 6])
def test_separate_clusters_become_topics_in_order_of_size(count):
    vectors, labels = build_clusters([120, 100, 80, 60, 40, 20])
    assert fit_topics(vectors, count).assign_topics(vectors).tolist() == labels.tolist()


@pytest.mark.parametrize(("row_count", "count", "expected"), [(1, None, 1), (3, 50, 3), (200, 1, 1), (200, 11, 11)])
def test_count_is_met_as_far_as_there_are_rows(row_count, count, expected):
    model = fit_topics(build_clusters([1] * row_count)[0].repeat(2, 0), count)
    points = compute_layout(model.centres)
    assert len(points) == len(set(model.topic_ids)) == expected and points.min() >= 0 and points.max() <= 1


def test_topics_are_named_by_keywords_unless_they_have_few_users(tmp_path, encoder):
    rows = [*build_queries(80), *PRIVATE_ROWS, {"query": "unknown tokens only", "subject": "unknown", "score": 0}]
    settings = {"encoder": encoder, "topics.count": 5, "datasets.queries.columns": ["subject"]}
    summary = run_steps(tmp_path, rows, ["topics"], settings)
    topics = read_dataset(summary, "queries").select("subject", "topic_id", "topic").unique()
    assert topics.height == topics["topic_id"].n_unique() == 6
    names = dict(topics.select("subject", "topic").rows())
    assert all(subject in names[subject].split(", ") for subject in SUBJECTS)
    assert names["private"] is None and names["unknown"] is None
    assert "1 of 5 topics have no name" in get_step(summary, "topics")["notes"][0]


def test_a_log_without_known_tokens_has_no_topics(tmp_path, encoder):
    rows = [{"query": "unknown tokens", "subject": "", "score": 0}]
    summary = run_steps(tmp_path, rows, ["topics", "sample"], {"encoder": encoder, "sample.count": 5})
    assert read_dataset(summary, "queries")["topic"].to_list() == [None]


def test_keywords_count_users_and_omit_personal_data():
    rows = [(f"corals and coral, mail marlowe@fenwick.org about the {index}", f"u{index}", None) for index in range(5)]
    rows += [("zanthorpe", "u0", None)] * 20 + [("quillfeather", None, "conversation")] * 20
    frame = pl.DataFrame(rows, dict.fromkeys(["query", "user_key", "conversation_id"], pl.String), orient="row")
    frame = frame.with_columns(topic_id=0, row_id=pl.format("r{}", pl.row_index()), parent_id=pl.lit(None, pl.String))
    assert sorted(extract_keywords(frame, 5).words[0]) == ["coral", "mail"]
    assert extract_keywords(frame, 6).words == {}


def test_repeated_names_are_numbered():
    assert number_repeated_names({0: "ice", 1: "fire", 2: "ice"}) == {0: "ice (0)", 1: "fire", 2: "ice (2)"}


def test_one_request_names_all_topics_and_forget_erases_it(tmp_path, encoder):
    def answer(body):
        titles = ["Write to marlowe@fenwick.org", "Title  one", "Title two", "Title three"]
        return dict(zip(get_schema(body)["properties"], titles, strict=True))

    rows, settings = [*build_queries(20), *PRIVATE_ROWS], {"encoder": encoder, "topics.count": 5}
    with ScriptedServer(answer) as server:
        model = f"topics=openai:namer@{server.url}"
        first, second = (run_steps(tmp_path, rows, ["topics"], settings, model=model) for _ in range(2))
    [request] = server.requests
    assert "coral" in get_text(request) and "zanthorpe" not in get_text(request) and "0x1" not in get_text(request)
    assert first["version"] == second["version"]
    names = set(read_ledger(first)["topic"].drop_nulls())
    assert len(names) == 4 and {"Title one", "Title two", "Title three"} < names and "@" not in str(names)
    assert "no usable name for 1 topics" in str(get_step(first, "topics")["notes"])
    curation.forget("user-0-0", out=tmp_path / "store")
    assert not any(b"Title" in file.read_bytes() for file in (tmp_path / "store/cache").rglob("*") if file.is_file())


def test_a_refusal_leaves_keyword_names_and_a_budget_stops_the_run(tmp_path, encoder):
    rows, settings = build_queries(40), {"encoder": encoder, "topics.count": 2}
    with ScriptedServer(lambda body: Answer(None, refusal="No.")) as server:
        settings["models.topics"] = {"model": f"openai:namer@{server.url}", "price": {"input": 1, "output": 1}}
        with pytest.raises(curation.Stopped):
            run_steps(tmp_path, rows, ["topics"], settings, budget=0)
        assert not server.requests
        assert read_ledger(run_steps(tmp_path, rows, ["topics"], settings))["topic"].null_count() == 0


def test_the_card_lists_each_datasets_topic_mix(tmp_path, encoder):
    settings = {"encoder": encoder, "topics.count": 5}
    settings["datasets.reefs"] = {"from": "queries", "shape": "queries", "steps": [], "where": {"subject": "coral"}}
    run_steps(tmp_path, [*build_queries(80), *PRIVATE_ROWS], ["topics"], settings)
    curation.publish("latest", tmp_path / "copy", out=tmp_path / "store")
    header, _, *lines, last = (
        (tmp_path / "copy/README.md").read_text().split("## Topics")[1].split("\n\n")[1].split("\n")
    )
    assert header == "| Topic | queries | reefs |" and last == "| (other topics) | 20.0% | 0.0% |"
    assert len(lines) == 4 and "coral" in lines[0] and lines[0].endswith("| 20.0% | 100.0% |")
