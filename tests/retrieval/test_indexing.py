"""Indexes are built by many tasks, and their files do not depend on how the work was divided."""

import numpy as np
import polars as pl

from curation.engine.executors.executor import Executor
from curation.engine.step import Context
from curation.models.encoders import load_encoder
from curation.readers.corpus import PASSAGES
from curation.retrieval import dense
from curation.retrieval.index import build_search_text
from curation.retrieval.index_building import build_index
from curation.steps.reports.retrieve import Retrieve, RetrieveSettings
from curation.store.paths import resolve_path
from tests.helpers.encoders import write_static_encoder
from tests.helpers.retrieval import search_queries


class ReversedExecutor(Executor):
    """Runs tasks last to first, and records how many each call had."""

    def __init__(self):
        super().__init__()
        self.task_counts = []

    def iter_completed(self, tasks, overlap=1):
        self.task_counts.append(len(tasks))
        return ((index, tasks[index]()) for index in reversed(range(len(tasks))))


def test_files_built_by_many_tasks_equal_those_of_one(tmp_path, monkeypatch):
    monkeypatch.setattr(dense, "PASSAGES_PER_TASK", 4)
    rows = [(f"paper{row // 6}", f"title{row // 6}", f"term{row} shared term{row % 5}") for row in range(30)]
    passages = pl.DataFrame(rows, PASSAGES, orient="row")
    (corpus := tmp_path / "corpus").mkdir()
    for index, part in enumerate(passages.rename({"paper": "paper_id"}).iter_slices(6)):
        part.write_parquet(corpus / f"{index}.parquet")
    texts = build_search_text(passages).to_list()
    encoder = write_static_encoder(tmp_path / "encoder", texts)
    context = Context(corpus=str(corpus), indexes=resolve_path(tmp_path / "indexes"), encoder=encoder)
    step, executor = Retrieve(RetrieveSettings(dense=True), context), ReversedExecutor()
    step.check()
    step.build_indexes(executor, resolve_path(tmp_path / "scratch"))
    step.setup()

    assert [count for count in executor.task_counts if count > 1] == [5, 8]
    for name, expected in build_index([passages]).items():
        if name not in ("starts", "holders", "strengths"):  # Their order follows the terms' first occurrences.
            np.testing.assert_array_equal(step.index.arrays[name], expected)
    np.testing.assert_allclose(step.vectors.vectors, load_encoder(encoder).encode(texts), atol=1e-3)
    assert search_queries(step, "term17")["sources"][0][0]["passages"][0] == "term17 shared term2"
    assert not step.resources.gpus
