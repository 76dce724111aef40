"""A synthetic corpus, and `retrieve` set up as the engine would set it up."""

import json

import polars as pl

from curation.engine.executors.executor import Executor
from curation.engine.step import Context
from curation.steps.reports.retrieve import Retrieve, RetrieveSettings
from curation.store.paths import resolve_path

PASSAGES = [
    {"paper_id": paper, "title": title, "text": text}
    for paper, title, text in [
        ("reef", "Reef heat stress", "Corals bleach when warm water makes them expel their symbiotic algae."),
        ("reef", "Reef heat stress", "Bleached corals regained their colour once the water had cooled for a month."),
        ("bees", "Hive decline", "Neonicotinoid insecticides impair how bees forage and find their way home."),
        ("bees", "Hive decline", "Colonies were given sugar water each morning throughout the field trial."),
        ("sleep", "Naps and recall", "A short nap after learning improved the recall of word pairs in adults."),
    ]
]


def write_corpus(directory, passages=PASSAGES):
    directory.mkdir(exist_ok=True)
    path = directory / "passages.jsonl"
    path.write_text("".join(json.dumps(passage) + "\n" for passage in passages))
    return path


def create_retriever(directory, corpus, columns=None, **settings):
    context = Context(columns=columns or {}, corpus=corpus and str(corpus), indexes=resolve_path(directory / "indexes"))
    step = Retrieve(RetrieveSettings(**settings), context)
    step.check()
    step.build_indexes(Executor(), resolve_path(directory / "scratch"))
    step.setup()
    return step


def search_queries(step, *queries):
    return step.measure(pl.DataFrame({"query": queries}, {"query": pl.String}))


def get_drop_reasons(step, signals):
    rules = [pl.when(getattr(rule, "expr", rule)).then(pl.lit(name)) for name, rule in step.drop_rules().items()]
    return signals.select(pl.coalesce(rules)).to_series().to_list()
