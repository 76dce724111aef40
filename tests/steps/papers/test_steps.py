import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.readers.types import PARAGRAPHS
from curation.steps.papers.question_checks import compute_answer_overlap, find_duplicate_questions, refers_to_prompt
from curation.steps.papers.reground import Reground, RegroundSettings
from curation.steps.papers.segments import find_nearest_visual, find_quote, split_segments
from curation.steps.papers.select import Select, SelectSettings
from tests.helpers.comparison import build_reason_expression, run_compare
from tests.helpers.paper_jobs import WORDS

TEXT = "Heat matters. Growth of the ﬁrst colony fell by 3.5% (p < 0.05). It then recovered."


@pytest.mark.parametrize(
    ("quote", "expected"),
    [
        ("growth of the first  colony fell by 3.5%", "Growth of the ﬁrst colony fell by 3.5%"),
        ("“colony fell by 3.5 % (p<0.05)”", "colony fell by 3.5% (p < 0.05)."),
        ("Growth of the first colony fell by 35%", None),
        ("Growth of the first colony fell by 3", None),
        ("Growth of the colony fell", None),
        ("Heat matters.", None),
    ],
)
def test_quote_is_matched_by_words_and_returned_verbatim(quote, expected):
    span = find_quote(quote, TEXT)
    assert (span and TEXT[slice(*span)]) == expected


def test_claim_is_linked_to_the_nearest_following_visual():
    sentences = ["One (Fig. 1).", "Two is long (Figure 2—figure supplement 1A).", "Three (Fig. 2).", "Four (Table 1)."]
    labels = ["Figure 1", "Figure 2", "Figure 2—figure supplement 1", "Table 1"]
    visuals = [{"label": label, "image": b"" if "Table" in label else b"x", "cells": ""} for label in labels]
    paragraph = {"text": (text := " ".join(sentences)), "visuals": [0, 1, 2, 3]}
    spans = [(text.index(sentence), text.index(sentence) + sentence.index("(")) for sentence in sentences]
    assert [find_nearest_visual(paragraph, visuals, *span) for span in spans] == [0, 2, 1, None]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("AB"), st.integers(4, 40), st.booleans()), max_size=30), st.integers(1, 30))
def test_segments_are_bounded_runs_in_one_section(shapes, max_count):
    paragraphs = [{"section": name, "text": "word " * size, "visuals": [0] * cites} for name, size, cites in shapes]
    segments = split_segments(paragraphs, 150, max_count)
    taken = [position for segment in segments for position in segment]
    assert taken == sorted(set(taken))
    assert len(segments) == max_count or (len(segments) < max_count and len(taken) == len(paragraphs))
    for segment in segments:
        assert len({shapes[index][0] for index in segment}) == 1
        assert len(segment) == 1 or sum(len(paragraphs[index]["text"]) for index in segment) <= 150


@pytest.mark.parametrize(
    ("question", "answer", "gives_away"),
    [
        ("Why did growth fall by 12 percent?", "By 12 percent", True),
        ("Do heated corals bleach?", "Yes, heated corals bleach.", True),
        ("Do heated corals bleach?", "Yes", True),
        (
            "What was the mean growth rate of heated corals in May?",
            "The mean growth rate of heated corals in May was 3",
            False,
        ),
        ("Which group grew fastest?", "A", False),
        ("What do heated corals lose?", "Their algae", False),
    ],
)
def test_question_that_contains_its_answer_is_flagged(question, answer, gives_away):
    assert (compute_answer_overlap(question, answer) > 0.8) == gives_away


@pytest.mark.parametrize(
    ("question", "points"),
    [
        ("What does this passage say of growth?", True),
        ("According to the text, how fast do corals grow?", True),
        ("Which bar in the figure is highest?", True),
        ("What rate is mentioned above?", True),
        ("What blocks the passage of ions?", False),
        ("What is lost in the text encoder?", False),
        ("Which site in Figure 2 is warmest in this study?", False),
    ],
)
def test_question_that_refers_to_the_prompt_is_flagged(question, points):
    assert refers_to_prompt(question, ["It grew."]) == points
    assert refers_to_prompt("Why?", ["The claim says so."])


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("The observation indicates that couples bear the highest burden.", True),
        ("According to the observation, it rose.", True),
        ("The provided observation confirms this.", True),
        ("The observation period was ten days.", False),
        ("The observation that corals bleach suggests heat stress.", False),
        ("It rose. This observation suggests heat stress.", False),
    ],
)
def test_reasoning_that_cites_the_vision_models_observation_is_flagged(step, expected):
    assert refers_to_prompt("Why?", [step]) == expected


def test_questions_repeat_only_within_a_paper_and_with_the_same_numbers():
    prefix = "How fast did the heated northern reef corals grow in the shallow lagoon during week"
    questions = [f"{prefix} 1?", f"{prefix} 2?", f"{prefix} 1, exactly?", f"{prefix} 1?"]
    rows = pl.DataFrame({"row_id": [*"abcd"], "parent_id": [*"pppq"], "question": questions}).with_row_index("order")
    assert find_duplicate_questions(rows, 0.8).select("order", "duplicate_of").rows() == [(2, "a")]


def build_paper(start, **overrides):
    paragraphs = [{"section": "A", "text": " ".join(WORDS[start : start + 400]), "visuals": []}]
    defaults = {"title": f"Title {start}", "doi": None, "licence": "CC-BY-4.0", "format": "jats", "image_count": 0}
    return defaults | {"paper_kind": "research", "paragraphs": paragraphs} | overrides


def run_select(papers, scratch, **options):
    step = Select(SelectSettings(**options))
    rows = pl.DataFrame(papers, schema_overrides={"paragraphs": PARAGRAPHS, "doi": pl.String})
    return run_compare(step, rows, scratch).select(build_reason_expression(step), "duplicate_of").rows()


def test_the_best_copy_of_a_paper_is_kept(tmp_path):
    papers = [
        build_paper(10, title="A misread title", format="pdf", image_count=2),
        build_paper(0, doi="10.1/a", image_count=2),
        build_paper(30, title="TITLE 0.", doi="10.1/preprint"),
        build_paper(500, title="Title 0", doi="10.1/b"),  # another paper by the same title
        build_paper(1000, doi="10.1/a"),  # a template's DOI
        build_paper(1500, title="Title 0", doi="10.1/a"),  # rewritten
    ]
    copy, kept = ("repeated_paper", "r1"), (None, None)
    assert run_select(papers, tmp_path) == [copy, kept, copy, kept, kept, copy]


def test_a_retitled_preprint_is_a_copy_and_a_companion_paper_is_not(tmp_path):
    papers = [
        build_paper(0, doi="10.1/a"),
        build_paper(20, doi="10.1/preprint"),
        build_paper(130, doi="10.1/companion"),
    ]
    assert run_select(papers, tmp_path) == [(None, None), ("repeated_paper", "r0"), (None, None)]


def test_a_paper_is_never_a_duplicate_of_a_dropped_paper(tmp_path):
    papers = [build_paper(100 * number, title="Versions") for number in range(5)]
    expected = [(None, None), ("repeated_paper", "r0"), (None, None), ("repeated_paper", "r2"), (None, None)]
    assert run_select(papers, tmp_path, min_similarity=0.45) == expected


def test_copy_with_an_allowed_licence_is_kept_over_a_better_copy(tmp_path):
    papers = [build_paper(0, licence="CC-BY-NC-4.0"), build_paper(0, format="pdf"), build_paper(500, licence=None)]
    papers.append(build_paper(1000, paper_kind="survey"))
    reasons = [reason for reason, _ in run_select(papers, tmp_path, licences=["cc by", "CC0"])]
    assert reasons == ["licence", None, "licence", "not_research"]


def test_the_mix_keeps_the_scarcest_kind_whole(tmp_path):
    step = Reground(RegroundSettings(mix={"TQA": 0.1, "VQA": 0.3}))
    rows = run_compare(step, pl.DataFrame({"kind": ["TQA"] * 20 + ["VQA"] * 9 + ["MQA"] * 5}), tmp_path)
    assert dict(rows.filter(build_reason_expression(step).is_null())["kind"].value_counts().rows()) == {
        "TQA": 3,
        "VQA": 9,
    }
