import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from curation.engine.step import Context
from curation.errors import UsageError
from curation.readers.types import SOURCES
from curation.steps.reports.retrieve import Retrieve, RetrieveSettings
from tests.helpers.retrieval import PASSAGES, create_retriever, get_drop_reasons, search_queries, write_corpus

CORALS = "Why do corals bleach in warm water?"


@pytest.fixture
def step(tmp_path):
    return create_retriever(tmp_path, write_corpus(tmp_path))


def test_passages_are_grouped_by_paper_best_first(step):
    row = search_queries(step, CORALS).row(0, named=True)
    assert [(source["id"], source["title"]) for source in row["sources"]] == [("reef", "Reef heat stress")]
    assert row["sources"][0]["passages"] == [PASSAGES[0]["text"], PASSAGES[1]["text"]]
    assert row["retrieval_score"] == row["sources"][0]["score"]
    assert (row["retrieved_papers"], row["retrieved_passages"]) == (1, 2)


def test_queries_without_evidence_are_dropped(step):
    signals = search_queries(
        step, CORALS, "How much water should I pack for a weekend of hiking?", "the of", "?", "", None
    )
    assert signals.schema == step.writes
    assert get_drop_reasons(step, signals) == [None, *["no_evidence"] * 5]


def test_no_rows_and_no_matches_keep_the_schema(step):
    assert (
        search_queries(step).schema
        == search_queries(step, "zzzz").schema
        == search_queries(step, "the").schema
        == step.writes
    )


def test_case_accents_and_endings_do_not_matter(step):
    assert search_queries(step, "CÓRALS BLEACH: warm water").equals(search_queries(step, CORALS))
    assert search_queries(step, "foraging bee insecticide")["sources"][0][0]["passages"] == [PASSAGES[2]["text"]]


def test_min_share_of_best_omits_weak_passages(tmp_path):
    padded = create_retriever(tmp_path, write_corpus(tmp_path), min_share_of_best=0)
    assert [source["id"] for source in search_queries(padded, CORALS)["sources"][0]] == ["reef", "bees"]


def test_a_title_does_not_make_all_of_a_long_paper_match(tmp_path):
    rows = [{"title": "Corals bleach in warm water", "text": f"Site {n} lies to the north."} for n in range(30)]
    step = create_retriever(tmp_path, write_corpus(tmp_path, rows + PASSAGES))
    assert {source["id"]: len(source["passages"]) for source in search_queries(step, CORALS)["sources"][0]}.get(
        "reef"
    ) == 2
    assert search_queries(step, CORALS)["retrieved_passages"][0] == 6


def test_repeated_passage_is_returned_once(tmp_path):
    step = create_retriever(
        tmp_path, write_corpus(tmp_path, [*PASSAGES, PASSAGES[0] | {"paper_id": "copy"}]), passages=2
    )
    other, corals = search_queries(step, PASSAGES[-1]["text"], CORALS)["sources"]
    assert other[0]["passages"][0] == PASSAGES[-1]["text"]
    assert corals[0]["passages"] == [PASSAGES[0]["text"], PASSAGES[1]["text"]]


def test_score_is_stable_when_the_corpus_grows(tmp_path, step):
    filler = [
        {"text": f"Sample {n} of alloy {n % 97} was annealed and its hardness was measured twice."}
        for n in range(20_000)
    ]
    large = create_retriever(tmp_path, write_corpus(tmp_path / "large", PASSAGES + filler))
    assert search_queries(large, CORALS)["retrieval_score"][0] == pytest.approx(
        search_queries(step, CORALS)["retrieval_score"][0], abs=0.05
    )
    assert get_drop_reasons(large, search_queries(large, "Does annealing change the hardness of alloys?")) == [None]


def test_results_do_not_depend_on_the_other_rows(step):
    queries = [CORALS, "nothing here", "Do neonicotinoids harm bees?"] * 200
    assert search_queries(step, *queries).equals(
        pl.concat([search_queries(step, query) for query in queries[:3]] * 200)
    )


def test_sources_on_the_row_are_used_unchanged(tmp_path):
    input_sources = [{"id": "x", "title": None, "passages": ["Mine."], "score": 17.5}]
    frame = pl.DataFrame(
        {"query": [CORALS] * 3, "sources": [input_sources, None, []]}, {"query": pl.String, "sources": SOURCES}
    )
    alone = create_retriever(tmp_path, None, columns=frame.schema)
    assert alone.derive(frame.hstack(alone.measure(frame)))["sources"].to_list() == [input_sources, [], []]
    assert "Mine." not in alone.measure(frame).write_json()
    assert get_drop_reasons(alone, alone.measure(frame)) == [None, "no_evidence", "no_evidence"]
    mixed = create_retriever(tmp_path, write_corpus(tmp_path), columns=frame.schema)
    signals = mixed.derive(frame.hstack(mixed.measure(frame)))
    assert [sources[0]["id"] for sources in signals["sources"]] == ["x", "reef", "reef"]


@pytest.mark.parametrize(("corpus", "message"), [(None, "Give --corpus"), ("missing.jsonl", "does not exist")])
def test_a_missing_corpus_is_refused(corpus, message):
    with pytest.raises(UsageError, match=message):
        Retrieve(RetrieveSettings(), Context(corpus=corpus)).check()


def test_fingerprint_depends_on_content_not_path(tmp_path, step):
    def get_fingerprint(path):
        return Retrieve(RetrieveSettings(), Context(corpus=str(path))).get_fingerprint_data()

    moved = write_corpus(tmp_path / "elsewhere").rename(tmp_path / "other.jsonl")
    assert get_fingerprint(moved) == step.get_fingerprint_data()
    moved.write_text(moved.read_text().replace("warm", "cold"))
    assert get_fingerprint(moved) != step.get_fingerprint_data()
    json.dumps(step.get_fingerprint_data())


def test_the_index_is_built_once_even_by_racing_runs(tmp_path):
    corpus = write_corpus(tmp_path)
    with ThreadPoolExecutor(3) as pool:
        steps = list(pool.map(lambda _: create_retriever(tmp_path, corpus), range(3)))
    assert all(search_queries(step, CORALS).equals(search_queries(steps[0], CORALS)) for step in steps)
    (index,) = (tmp_path / "indexes").glob("*.arrow")
    built = index.stat().st_mtime_ns
    create_retriever(tmp_path, corpus, passages=3)
    assert index.stat().st_mtime_ns == built


def test_a_worker_needs_only_the_index(tmp_path, step):
    driver = Retrieve(step.settings, step.context)
    driver.check()
    worker = pickle.loads(pickle.dumps(driver))
    (tmp_path / "passages.jsonl").unlink()
    worker.setup()
    assert search_queries(worker, CORALS).equals(search_queries(step, CORALS))


@pytest.mark.model
def test_dense_search_matches_synonyms_and_rerank_drops_irrelevant_hits(tmp_path):
    corpus = write_corpus(tmp_path)
    queries = "Can pesticides hurt pollinators such as honeybees?", "Who won the football cup?"
    plain = create_retriever(tmp_path, corpus)
    assert get_drop_reasons(plain, search_queries(plain, *queries)) == ["no_evidence"] * 2
    dense = create_retriever(tmp_path, corpus, dense="sentence-transformers/all-MiniLM-L6-v2", dense_weight=0.8)
    signals = search_queries(dense, *queries)
    assert (signals["sources"][0][0]["id"], get_drop_reasons(dense, signals)) == ("bees", [None, "no_evidence"])
    reranked = create_retriever(tmp_path, corpus, rerank="cross-encoder/ms-marco-MiniLM-L6-v2")
    signals = search_queries(reranked, CORALS, "Is warm water good for sore feet?", "zzzz")
    assert (signals["sources"][0][0]["id"], get_drop_reasons(reranked, signals)) == (
        "reef",
        [None, "no_evidence", "no_evidence"],
    )
    assert search_queries(reranked, "zzzz").schema == reranked.writes
