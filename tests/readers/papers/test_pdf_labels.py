"""Forms of labels, in captions and in sentences, and the running headers that resemble text."""

import pytest

from curation.readers.papers.document import iter_mentions
from curation.readers.papers.pdf.parser import read_pdf
from tests.helpers.synthetic_papers import FILLER, build_pdf, draw_lines, draw_rectangle

PARAGRAPH = draw_lines(50, 100, FILLER.capitalize(), *[FILLER] * 5, "then it ended.")


@pytest.mark.parametrize(
    ("line", "label", "caption"),
    [
        ("Fig-1: Cover by site.", "Fig 1", "Cover by site."),
        ("Fig. (2). Cover by site.", "Fig. 2", "Cover by site."),
        ("F I G U R E 1 2 Cover by site.", "FIGURE 12", "Cover by site."),
        ("F I G U R E 2 5 year survival.", "FIGURE 2", "5 year survival."),
    ],
)
def test_label_is_normalized(line, label, caption):
    page = PARAGRAPH + draw_rectangle(50, 220, 200, 100) + draw_lines(50, 335, line, size=9)
    assert [(visual.label, visual.caption) for visual in read_pdf(build_pdf(page)).visuals] == [(label, caption)]


def test_citation_after_lowercase_noun_is_kept():
    page = draw_lines(50, 100, FILLER.capitalize(), FILLER, f"table (12). {FILLER}"[:58], FILLER)
    assert "table (12)." in read_pdf(build_pdf(page)).sections[0].paragraphs[0].text


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("See Fig-1, Table (2) and Chart 3.", ["1", "2", "3"]),
        ("A figure-8 coil, the periodic table (2), a weighting scheme (3) and CHART-6.", []),
    ],
)
def test_punctuated_mention_must_be_capitalized(text, numbers):
    assert [key[2] for key, _ in iter_mentions(text)] == numbers


def read_text(last_lines, size):
    pages = [
        draw_lines(50, 100, *(f"{FILLER} {name}{chr(97 + row)}" for row in range(25)))
        + draw_lines(50, 760, line, size=size)
        for name, line in zip("abcd", last_lines, strict=True)
    ]
    return str(read_pdf(build_pdf(*pages)).sections)


def test_footer_that_occurs_once_has_style_of_recurring_one():
    lines = ["Journal of Results", "Journal of Results", "Heat and the reef", "Authors of the paper"]
    assert "Heat" not in read_text(lines, size=9)
    assert "Heat" in read_text(lines, size=10)
