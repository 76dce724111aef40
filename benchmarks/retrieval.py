"""`retrieve`: its quality on PubMedQA, and its speed beside bm25s with its numba backend."""

import argparse
import json
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from curation.engine.executors.executor import Executor
from curation.engine.scratch_file import InProcessScratch
from curation.engine.step import Context
from curation.steps.reports.retrieve import Retrieve, RetrieveSettings
from curation.store.paths import resolve_path

METHODS = {
    "bm25": {},
    "dense": {"dense": "sentence-transformers/all-MiniLM-L6-v2"},
    "rerank": {"rerank": "cross-encoder/ms-marco-MiniLM-L6-v2", "candidates": 10, "passages": 10},
}
MIN_SCORE = RetrieveSettings().min_score
SEARCH_REPEATS = 3


def create_step(corpus: pl.DataFrame | Path, directory: Path, **settings: object) -> Retrieve:
    if isinstance(corpus, pl.DataFrame):
        corpus.write_parquet(directory / "corpus.parquet")
        corpus = directory / "corpus.parquet"
    step = Retrieve(
        RetrieveSettings(**settings), Context(corpus=str(corpus), indexes=resolve_path(directory / "indexes"))
    )
    step.check()
    step.build_indexes(Executor(), InProcessScratch(str(directory / "scratch")))
    step.setup()
    return step


def read_pubmedqa(shared: Path) -> tuple[pl.DataFrame, pl.DataFrame]:
    directory = shared / "data/corpus/pubmedqa"
    return pl.read_ndjson(directory / "passages.jsonl"), pl.read_ndjson(directory / "queries.jsonl")


def read_everyday_queries(shared: Path) -> pl.Series:
    return pl.read_ndjson(shared / "data/queries/other.jsonl")["text"].sample(1_000, seed=1)


def read_scholarqabench(shared: Path) -> list[dict]:
    return json.loads((shared / "data/reports/scholarqabench_human.json").read_bytes())


def score_quality(shared: Path, directory: Path, methods: list[str]) -> None:
    """The defaults were chosen on the first 500 questions, so models are scored on the last 500 only."""
    passages, questions = read_pubmedqa(shared)
    print("| Method | Questions | Own paper first | Kept | Own passages | Other passages |\n|---|---|---|---|---|---|")
    for method in methods:
        step = create_step(passages, directory, **METHODS[method])
        for question_subset in [questions, questions[500:]][method != "bm25" :]:
            results = step.measure(question_subset.select("query")).with_columns(
                source_paper=question_subset["paper_id"]
            )
            first = pl.col("sources").list.first().struct["id"].eq_missing(pl.col("source_paper")).mean()
            first, kept = results.select(first, (pl.col("retrieval_score") >= MIN_SCORE).mean()).row(0)
            sources = results.explode("sources").unnest("sources")
            source_paper = (
                sources.filter(pl.col("id") == pl.col("source_paper"))["passages"].list.len().sum()
                / question_subset.height
            )
            other = results["retrieved_passages"].mean() - source_paper
            print(
                f"| {method} | {question_subset.height} | {first:.1%} | {kept:.1%} | {source_paper:.1f} | {other:.1f} |"
            )


def score_evidence(shared: Path, directory: Path, methods: list[str]) -> None:
    """The share of queries that are kept, where the corpus can answer them and where it cannot."""
    passages, questions = read_pubmedqa(shared)
    everyday = read_everyday_queries(shared)

    def compute_kept_shares(corpus: pl.DataFrame, *groups: pl.Series, **settings: object) -> list[float]:
        step = create_step(corpus, directory, **settings)
        scores = [step.measure(item.to_frame("query"))["retrieval_score"] for item in groups]
        return [(item >= step.settings.min_score).mean() for item in scores]

    def score_corpus_subset(start: int, count: int, **settings: object) -> list[float]:
        source_paper, absent = (
            questions[start : start + count],
            questions[500:].filter(~pl.int_range(500, 1_000).is_between(start, start + count - 1)),
        )
        return compute_kept_shares(
            passages.join(source_paper, on="paper_id", how="semi"),
            source_paper["query"],
            everyday,
            absent["query"],
            **settings,
        )

    answers = read_scholarqabench(shared)[1::2]
    cited = [(item.get("title"), item["text"]) for answer in answers for item in answer["ctxs"]]
    cited = pl.DataFrame([row for row in cited if isinstance(row[1], str)], ["title", "text"], orient="row")
    rows = {
        "PubMedQA, 9 papers (30 passages), mean of 20": np.mean(
            [score_corpus_subset(500 + 9 * n, 9) for n in range(20)], 0
        ),
        "PubMedQA, 250 papers": score_corpus_subset(500, 250),
        "The same, `min_score=0.4`": score_corpus_subset(500, 250, min_score=0.4),
        **{f"The same, {name}": score_corpus_subset(500, 250, **METHODS[name]) for name in methods if name != "bm25"},
        f"ScholarQABench, {cited.height} passages": compute_kept_shares(
            cited, pl.Series([answer["input"] for answer in answers]), everyday, questions["query"][500:]
        ),
    }
    print("\n| Corpus | Its own questions | Everyday queries | Questions on other PubMedQA papers |\n|---|---|---|---|")
    for name, shares in rows.items():
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")


def measure_speed(shared: Path, directory: Path, size: int) -> None:
    """Each passage is four of PubMedQA's sentences, drawn at random, and a rare word. Both search on one thread."""
    import bm25s

    passages, questions = read_pubmedqa(shared)
    sentences = passages["text"].str.extract_all(r"[^.]+\.").explode().drop_nulls()
    sentences = sentences.filter(sentences.str.len_chars() > 60)
    random = np.random.default_rng(0)
    parts = [sentences.gather(random.integers(len(sentences), size=size)) for _ in range(4)]
    rare = pl.Series(random.integers(size // 2, size=size)).cast(pl.String)
    corpus = pl.select(paper_id=pl.int_range(size) // 5, text=pl.concat_str(*parts, pl.lit(" gene"), rare))
    corpus.write_parquet(directory / "corpus.parquet")
    create_step(shared / "data/corpus/pubmedqa/passages.jsonl", directory).measure(
        questions[:1]
    )  # compiles the kernels

    def measure_call(work):
        wall, cpu = time.perf_counter(), time.process_time()
        return work(), np.array([time.perf_counter() - wall, time.process_time() - cpu])

    def build_peer_index():
        peer = bm25s.BM25(backend="numba")
        peer.index(bm25s.tokenize(texts, show_progress=False), show_progress=False)
        return peer

    def search_peer(queries):
        tokens = bm25s.tokenize(queries.to_list(), show_progress=False)
        return peer.retrieve(tokens, corpus=texts, k=step.settings.passages, show_progress=False)

    def compare_searches(queries):
        searches = partial(step.measure, queries.to_frame("query")), partial(search_peer, queries)
        times = [[measure_call(search)[1] for search in searches] for _ in range(1 + SEARCH_REPEATS)]
        return np.median(times[1:], 0)  # The first call compiles kernels and maps pages.

    step, our_index = measure_call(lambda: create_step(directory / "corpus.parquet", directory))
    texts = corpus["text"].to_list()
    peer, their_index = measure_call(build_peer_index)
    query_sets = {
        "PubMedQA questions": questions["query"],
        "ScholarQABench questions": pl.Series([answer["input"] for answer in read_scholarqabench(shared)]),
        "everyday queries": read_everyday_queries(shared),
    }
    results = {f"{len(queries):,} {name}": compare_searches(queries) for name, queries in query_sets.items()}
    print("\nTarget for queries: 2 times.")
    print(f"\n| {size:,} passages | retrieve, s (CPU) | bm25s, s (CPU) | Ratio (CPU) |\n|---|---|---|---|")
    for name, (ours, theirs) in ({"Index": (our_index, their_index)} | results).items():
        cells = [f"{wall:.3g} ({cpu:.3g})" for wall, cpu in (ours, theirs, theirs / ours)]
        print(f"| {name} | {' | '.join(cells)} |")


def main(shared: Path, size: int = 1_000_000, methods: tuple[str, ...] = ("bm25",)) -> None:
    with tempfile.TemporaryDirectory() as directory:
        if methods:
            score_quality(shared, Path(directory), list(methods))
        if "bm25" in methods:
            score_evidence(shared, Path(directory), list(methods))
        if size:
            measure_speed(shared, Path(directory), size)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, required=True)
    parser.add_argument("--size", type=int, default=1_000_000, help="passages for the speed test; 0 skips it")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=["bm25"], help="whose quality to measure")
    main(**vars(parser.parse_args()))
