import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.engine.executors.executor import Executor
from curation.engine.scratch_file import InProcessScratch
from curation.errors import UsageError
from curation.readers.corpus import Corpus, CorpusSettings
from curation.readers.passages import split_passages
from curation.store.layout import Store
from tests.helpers.retrieval import PASSAGES, create_retriever, write_corpus
from tests.helpers.synthetic_papers import build_jats, sample_pdf


def read_corpus(path, **settings):
    return read_with_skipped(path, **settings)[0]


def read_with_skipped(path, **settings):
    scratch = InProcessScratch(str(path / "unused"))
    readers, skipped = Corpus(str(path), CorpusSettings(**settings)).list_readers(Executor(), scratch)
    return pl.concat(frame for read_frames in readers for frame in read_frames()), skipped


def test_every_table_format_gives_the_same_passages(tmp_path):
    frame = pl.DataFrame(PASSAGES).with_columns(paper_id=pl.col("paper_id").rank("dense"))
    frame.write_ndjson(tmp_path / "a.jsonl")
    frame.cast({"paper_id": pl.Float64}).write_parquet(tmp_path / "a.parquet")
    frame.rename({"paper_id": "Paper ID", "text": "Passage"}).write_csv(tmp_path / "a.csv")
    assert read_corpus(tmp_path / "a.jsonl").row(0) == ("2", PASSAGES[0]["title"], PASSAGES[0]["text"])
    assert read_corpus(tmp_path / "a.jsonl").equals(read_corpus(tmp_path / "a.parquet"))
    assert read_corpus(tmp_path / "a.jsonl").equals(read_corpus(tmp_path / "a.csv"))


def test_without_a_paper_id_titles_group_passages(tmp_path):
    rows = [{"id": 1, "title": "A", "text": "x"}, {"id": 2, "title": "A", "text": "y"}, {"id": 3, "text": "z"}]
    papers = read_corpus(write_corpus(tmp_path, [*rows, {"text": "w"}, {"id": 5, "text": " "}]))["paper"]
    assert papers[0] == papers[1] and papers[2] == "3" and (len(papers), papers.n_unique()) == (4, 3)


def test_placeholders_become_null(tmp_path):
    (tmp_path / "a.csv").write_text("Article Title,DOI,Abstract\nA,N/A,x\nB,N/A,y\n-,7.0,z\nD,10.1/d,NaN\n")
    rows = read_corpus(tmp_path / "a.csv")
    assert (rows["paper"].n_unique(), rows["title"].to_list(), rows.row(-1)) == (3, ["A", "B", None], ("7", None, "z"))


def test_lists_and_objects_become_prose(tmp_path):
    rows = [
        {"title": ["A"], "abstract": ["One.", "Two."]},
        {"title": "B", "abstract": [{"text": "One.", "section": "s"}, {"text": "Two."}]},
        {"metadata": {"title": "C"}, "abstract": {"Background": "One.", "Results": "Two."}},
        {"title": "D", "abstract": []},
        {"title": "E", "abstract": '["Quoted"] words.'},
    ]
    assert read_corpus(write_corpus(tmp_path, rows)).select("title", "text").rows() == [
        *((title, "One.\n\nTwo.") for title in "ABC"),
        ("E", '["Quoted"] words.'),
    ]


@pytest.mark.parametrize(
    ("text", "title", "passage"),
    [
        ('---\ntitle: "Reefs"\n---\n## Methods\n\nWe dived.', "Reefs", "We dived."),
        ("## Abstract\n\nWe dived. ![A reef](data:image/png;base64,AAAA)\n\n<!-- image -->", "a", "We dived."),
        ("We ran:\n```\n# References\n```\nIt worked.", "a", "We ran: ``` # References ``` It worked."),
        ("We dived.\n\nREFERENCES\n\n1. Doe J. Reefs. 2020.", "a", "We dived."),
    ],
)
def test_converter_markdown_gives_title_and_body(tmp_path, text, title, passage):
    (tmp_path / "a.md").write_text(text)
    assert read_corpus(tmp_path).select("title", "text").rows() == [(title, passage)]


def test_columns_can_be_named(tmp_path):
    path = write_corpus(tmp_path, [{"snip": "Some words.", "from": "a"}])
    with pytest.raises(UsageError, match=r"snip, from.*retrieve\.text_column"):
        Corpus(str(path), CorpusSettings()).check()
    assert read_corpus(path, text_column="snip", paper_column="from").rows() == [("a", None, "Some words.")]


def test_a_long_row_is_split_into_passages(tmp_path):
    path = write_corpus(
        tmp_path, [{"id": "a", "text": "Short."}, {"id": "b", "text": "Five words stand in here. " * 400}]
    )
    assert read_corpus(path).group_by("paper", maintain_order=True).len().rows() == [("a", 1), ("b", 10)]


def test_a_directory_of_documents(tmp_path, monkeypatch):
    notes = "---\nkey: value\n---\n# Naps\n\nNaps help\nrecall.\n\n## References\n\n1. Doe"
    (tmp_path / "a.md").write_text(notes, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "Field notes.TXT").write_text("Bees forage.")
    (tmp_path / "b.pdf").write_bytes(sample_pdf())
    (tmp_path / "c.xml").write_bytes(build_jats("<p>Reefs recover.</p>"))
    (tmp_path / "copy.xml").write_bytes(build_jats("<p>Reefs recover, says a second version.</p>"))
    (tmp_path / "broken.pdf").write_bytes(b"%PDF-1.4 and no more")
    (tmp_path / "data.csv").write_text("x,y\n1,2\n")
    monkeypatch.setattr("curation.readers.corpus._DOCUMENTS_PER_TASK", 1)
    passages, skipped = read_with_skipped(tmp_path)
    texts = dict(passages.group_by("title").agg("text").rows())
    assert texts.keys() == {"Naps", "Field notes", "A made-up study", "Heat and the made-up reef"}
    assert (texts["Naps"], texts["A made-up study"]) == (["Naps help recall."], ["Reefs recover."])
    assert "data.csv" in skipped[0] and skipped[1] == "broken.pdf was skipped: broken pdf."


def test_an_empty_corpus_error_lists_skipped_files(tmp_path):
    (tmp_path / "a.txt").write_bytes("café".encode("latin-1"))
    with pytest.raises(UsageError, match=r"holds no text\. a\.txt was skipped: not UTF-8"):
        create_retriever(tmp_path / "store", tmp_path)


@pytest.mark.parametrize(("name", "is_changed"), [("paper.PDF", True), ("paper.txt", False)])
def test_digest_depends_on_pdf_reader_only_if_corpus_has_pdf(tmp_path, monkeypatch, name, is_changed):
    (tmp_path / name).write_bytes(sample_pdf())
    before = Corpus(str(tmp_path), CorpusSettings()).digest
    monkeypatch.setattr("curation.readers.corpus.PDF_READER_VERSION", -1)
    assert (Corpus(str(tmp_path), CorpusSettings()).digest != before) == is_changed


def test_a_store_in_the_directory_is_no_part_of_the_corpus(tmp_path):
    write_corpus(tmp_path)
    before = Corpus(str(tmp_path), CorpusSettings()).digest
    (Store(tmp_path / "out").create().indexes / "skipped.txt").write(b"Words.")
    assert Corpus(str(tmp_path), CorpusSettings()).digest == before


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from(["Cells grow.", "and", "al.", "\n", "x" * 500]), max_size=80).map(" ".join), max_size=4
    )
)
def test_splitting_preserves_text_and_bounds_each_passage(section):
    passages = split_passages(section, 20)
    assert "".join("".join(passages).split()) == "".join("".join(section).split())
    assert all(0 < len(passage) <= 25 * 20 for passage in passages)
