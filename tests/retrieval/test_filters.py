import polars as pl
import pytest

from curation.readers.corpus import Corpus, CorpusSettings
from curation.steps.reports.retrieve import REWRITTEN
from tests.helpers.encoders import write_static_encoder
from tests.helpers.retrieval import create_retriever, write_corpus

TEXT = "Corals bleach and expel zooxanthellae"
PAPERS = [
    *(
        {"paper_id": f"old{index}", "text": f"{TEXT} {index}.", "year": 1999, "journal": "Cell", "fields": ["Physics"]}
        for index in range(20)
    ),
    {"paper_id": "long", "text": "Bees forage in meadows. " * 400, "year": 2022},
    {"paper_id": "empty", "text": None, "year": 2022},
    {"paper_id": "new", "text": f"{TEXT} in summer.", "year": 2022, "journal": "The Lancet", "fields": ["Medicine"]},
    {"paper_id": "mid", "text": f"{TEXT} in winter.", "year": 2010, "journal": "Cell Reports", "fields": ["Biology"]},
]
NO_FILTERS = {"min_year": None, "max_year": None, "venues": [], "fields": []}


def search_papers(step, *filters):
    rows = [{"query": "?x", "search_phrase": TEXT, "search_filters": NO_FILTERS | value} for value in filters]
    result = step.measure(pl.DataFrame(rows, step.reads))
    return [{source["id"] for source in sources} for sources in result["sources"]]


@pytest.mark.parametrize("dense", [False, True])
def test_filters_apply_before_the_best_passages_are_chosen(tmp_path, dense):
    dense = dense and write_static_encoder(tmp_path / "encoder", ["Corals"])
    corpus = write_corpus(tmp_path / "corpus", PAPERS)
    step = create_retriever(tmp_path, corpus, REWRITTEN, passages=2, candidates=2, dense=dense)
    cases = [
        ({"min_year": 2000}, {"new", "mid"}),
        ({"min_year": 2010, "max_year": 2010}, {"mid"}),
        ({"venues": ["LANCET", "Nature"]}, {"new"}),
        ({"fields": ["Biology", "Law"]}, {"mid"}),
        ({"min_year": 2000, "venues": ["Cell"]}, set()),
        ({"min_year": 2023}, set()),
    ]
    *results, unfiltered = search_papers(step, *(filters for filters, _ in cases), {})
    assert results == [expected for _, expected in cases]
    assert len(unfiltered) == 2


def test_a_filter_does_not_exclude_papers_without_that_metadata(tmp_path):
    write_corpus(tmp_path / "corpus", [{"paper_id": "table", "text": f"{TEXT}.", "field": "q-bio.PE"}])
    (tmp_path / "corpus/document.md").write_text(f"# Reefs\n\n{TEXT} at once.")
    step = create_retriever(tmp_path, tmp_path / "corpus", REWRITTEN)
    filtered, unfiltered = search_papers(step, {"min_year": 2020, "venues": ["Cell"], "fields": ["Law"]}, {})
    assert filtered == unfiltered
    assert len(filtered) == 2


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"publicationDate": "2021-03-04", "citationCount": 12}, {"year": 2021, "citation_count": 12}),
        ({"metadata": {"year": 2020, "journal": "Cell"}}, {"year": 2020, "venue": "Cell"}),
        ({"year": "N/A", "journal": {"name": "Cell"}}, {"year": None, "venue": "Cell"}),
        ({"authors": [{"name": "Ann B. Doe"}, {"name": "Bo Li"}]}, {"authors": "Doe et al."}),
        ({"authors": ["Ann Doe"]}, {"authors": "Doe"}),
        ({"authors": "Doe, Ann"}, {"authors": "Doe"}),
        ({"authors": "Doe, A. and Li, B."}, {"authors": "Doe et al."}),
        ({"authors": "Doe AB, Li B"}, {"authors": "Doe et al."}),
        ({"authors": "Doe et al."}, {"authors": "Doe et al."}),
        ({"authors": []}, {"authors": None}),
    ],
)
def test_metadata_formats(tmp_path, columns, expected):
    corpus = Corpus(str(write_corpus(tmp_path, [{"text": TEXT, **columns}])), CorpusSettings())
    assert pl.concat(corpus.iter_metadata()).select(*expected).to_dicts() == [expected]
