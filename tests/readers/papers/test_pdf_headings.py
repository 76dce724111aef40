"""Headings that are identified by their style or by a bookmark, on synthetic pages."""

import pytest

from curation.readers.papers.pdf.parser import analyze_layout, build_paper, read_pdf
from tests.helpers.synthetic_papers import FILLER, build_pdf, draw_lines

ITALIC_FONT = "/italic <</Type/Font /Subtype/Type1 /BaseFont/Times-Italic>>"
TITLE = draw_lines(50, 60, "Heat and the reef", size=18)
SENTENCE = FILLER.capitalize()


def draw_paragraph(top, line_count=4):
    return draw_lines(50, top, SENTENCE, *[FILLER] * (line_count - 2), "then it ended.")


def draw_run_in(top, title, font, separator=" "):
    line = f"BT /{font} 10 Tf 50 {800 - top} Td [({title}{separator})] TJ /text 10 Tf (Then the reef and) Tj ET\n"
    return line + draw_lines(50, top + 12, FILLER, FILLER, "then it ended.")


def draw_section(top, title, size=12, font="bold"):
    return draw_lines(50, top, title, size=size, font=font) + draw_paragraph(top + 16)


def read_headings(*pages, **options):
    paper = read_pdf(build_pdf(*pages, extra_fonts=ITALIC_FONT, **options))
    return [" > ".join(section.headings) for section in paper.sections]


@pytest.mark.parametrize(
    ("font", "count", "is_heading"), [("bold", 1, True), ("italic", 1, False), ("italic", 3, True)]
)
@pytest.mark.parametrize("separator", [". ", ") -700 ( "], ids=["full stop", "wide space"])
def test_run_in_style_must_be_bold_or_recur(font, count, is_heading, separator):
    titles = ["Study sites", "Colony growth", "Storm damage"][:count]
    page = "".join(draw_run_in(200 + 70 * index, title, font, separator) for index, title in enumerate(titles))
    expected = [f"Methods > {title}" for title in titles] if is_heading else []
    assert read_headings(draw_section(100, "Methods") + page) == ["Methods", *expected]


def test_run_in_title_that_fills_its_line_has_level_of_its_style():
    title = "Growth of colonies on the northern reef after storms"
    page = draw_section(100, "Results") + draw_run_in(200, "Study sites.", "bold")
    page += draw_lines(50, 270, f"{title}.", font="bold") + draw_paragraph(282)
    assert read_headings(page) == ["Results", "Results > Study sites", f"Results > {title}"]


def test_run_in_titles_of_abstract_are_no_headings():
    page = draw_lines(50, 100, "Abstract", size=12, font="bold") + draw_run_in(116, "Background.", "bold")
    page += draw_run_in(170, "Methods.", "bold") + draw_section(250, "Introduction")
    assert read_headings(page) == ["Abstract", "Introduction"]


def test_third_level_run_in_title_with_final_full_stop_in_number_is_heading():
    page = draw_section(100, "2.1. Methods") + draw_run_in(200, "2.1.1. Sites.", "italic")
    assert read_headings(page) == ["2.1. Methods", "2.1. Methods > 2.1.1. Sites"]


def test_parenthesized_number_is_heading_outside_introduction():
    page = draw_section(100, "I. INTRODUCTION", 10, "text") + draw_run_in(180, r"1\) New method:", "italic")
    page += draw_section(260, "II. METHODS", 10, "text") + draw_section(340, "A. Sampling", 10, "italic")
    page += draw_run_in(420, r"1\) Study sites:", "italic")
    assert read_headings(page)[::3] == ["I. INTRODUCTION", "II. METHODS > A. Sampling > 1) Study sites"]


def test_lettered_subsections_are_found():
    titles = ["(a) Study sites", "(b) Colony growth"]
    page = TITLE + draw_section(100, "1. Methods", 14)
    page += draw_section(180, titles[0]) + draw_section(260, titles[1])
    assert read_headings(page) == ["1. Methods", *(f"1. Methods > {title}" for title in titles)]


def test_smaller_methods_heading_ends_references():
    page = draw_section(100, "Results") + draw_section(180, "References") + draw_section(260, "ONLINE METHODS", 10)
    assert [headings.split(" > ")[-1] for headings in read_headings(page)] == ["Results", "ONLINE METHODS"]


def test_bookmark_adds_heading_that_layout_does_not_show():
    second = draw_run_in(100, "Study Sites", "text") + draw_lines(
        50, 170, "Storms damaged the reef and", FILLER, FILLER
    )
    bookmarks = [("(Methods)", 0), ("(Study sites)", 1), ("(Storms)", 1), ("(Absent)", 1), ("<FEFFD800>", 1)]
    data = build_pdf(draw_section(100, "Methods"), second, bookmarks=bookmarks)
    _, section = read_pdf(data).sections
    assert section.headings == ("Methods", "Study Sites")
    assert section.paragraphs[0].text.startswith("Then the reef")
    # The benchmark scores this path against the bookmarks.
    assert [section.headings for section in build_paper(data, analyze_layout(data)).sections] == [("Methods",)]


def test_section_sign_may_precede_number():
    page = draw_section(100, "\xa71 Introduction") + draw_section(180, "\xa72 Sampling")
    assert read_headings(TITLE + page) == ["§1 Introduction", "§2 Sampling"]


def test_uppercase_heading_in_body_font_is_separated_from_paragraph():
    page = draw_paragraph(100) + draw_lines(50, 170, "METHODS") + draw_paragraph(182)
    assert read_headings(page) == ["", "METHODS"]


def test_standard_title_encloses_headings_of_same_style():
    page = draw_section(100, "Introduction") + draw_lines(50, 180, "Results", size=12, font="bold")
    page += draw_section(200, "Sites") + draw_section(280, "Storms")
    assert read_headings(page) == ["Introduction", "Results > Sites", "Results > Storms"]


def test_paragraph_that_starts_with_lowercase_term_is_separated_from_heading():
    page = (
        draw_section(100, "Methods")
        + draw_section(180, "Sites", 10)
        + draw_lines(50, 260, "10x libraries", font="bold")
    )
    page += draw_lines(50, 272, f"mRNA of {FILLER}"[:55], FILLER, "then it ended.")
    assert read_headings(page) == ["Methods", "Methods > Sites", "Methods > 10x libraries"]


@pytest.mark.parametrize("title", ["Growth of C. elegans", "C. elegans growth"])
def test_abbreviated_genus_neither_ends_nor_numbers_title(title):
    page = draw_section(100, "Methods") + draw_run_in(200, f"{title}.", "bold")
    assert read_headings(page) == ["Methods", f"Methods > {title}"]


def test_number_stays_with_title_that_starts_like_caption():
    page = TITLE + draw_section(100, "1 Introduction") + draw_lines(50, 180, "2", size=12, font="bold")
    page += draw_lines(70, 180, "Tabletop trials", size=12, font="bold") + draw_paragraph(196)
    assert read_headings(page)[-1] == "2 Tabletop trials"


def test_appendices_do_not_make_lettered_subsections_list_items():
    page = draw_section(100, "I. INTRODUCTION", 10, "text") + draw_section(180, "II. METHODS", 10, "text")
    page += draw_section(260, "A. Sampling", 10, "italic")
    page += draw_section(340, "APPENDIX A", 10, "text") + draw_section(420, "APPENDIX B", 10, "text")
    assert "II. METHODS > A. Sampling" in read_headings(page)


def test_heading_encloses_adjacent_heading_of_same_style():
    page = TITLE + draw_section(100, "Methods", 14) + draw_lines(50, 180, "Field work", size=12, font="bold")
    page += draw_section(200, "Sites") + draw_section(280, "Storms")
    assert read_headings(page)[1:] == ["Methods > Field work > Sites", "Methods > Field work > Storms"]


@pytest.mark.parametrize("text", ["A. B. Author and C. Author", "Jx Jy + Kz"])
def test_authors_and_formulas_in_style_of_headings_are_no_headings(text):
    page = TITLE + draw_section(100, text)
    page += draw_section(180, "Methods") + draw_section(260, "Results")
    assert read_headings(page) == ["", "Methods", "Results"]


def test_references_heading_in_small_capitals_ends_body():
    assert read_headings(draw_section(100, "Results") + draw_section(180, "references")) == ["Results"]


@pytest.mark.parametrize(
    ("metadata_title", "expected"),
    [
        ("(Heat and the Northern Reef)", "Heat and the northern reef"),
        ("(Microsoft Word - draft of the northern reef.doc)", "Journal of Made-up Results"),
        ("<FEFFD800>", "Journal of Made-up Results"),
    ],
)
def test_metadata_selects_title_that_is_printed(metadata_title, expected):
    page = draw_lines(50, 40, "Journal of Made-up Results", size=18)
    page += draw_lines(50, 80, "Heat and the northern reef", size=12) + draw_section(120, "Results")
    assert read_pdf(build_pdf(page, title=metadata_title)).title == expected


def test_right_column_that_is_drawn_first_is_read_second():
    right = draw_lines(320, 100, "Introduction", size=12, font="bold") + draw_lines(320, 116, SENTENCE, *[FILLER] * 4)
    sections = read_pdf(build_pdf(TITLE + right + draw_section(100, "Abstract"), draw_paragraph(100))).sections
    assert [section.headings for section in sections] == [("Abstract",), ("Introduction",)]
    assert sections[0].paragraphs[0].text.count("ended") == 1


def test_funding_note_on_title_page_does_not_exclude_next_page():
    first = TITLE + draw_section(100, "Introduction") + draw_section(180, "Funding")
    assert read_headings(first, draw_paragraph(300)) == ["Introduction", "Introduction"]


def test_small_print_under_first_page_text_is_left_out():
    page = TITLE + draw_section(100, "Introduction") + draw_lines(50, 700, "E-mail address: a@example.org", size=9)
    assert "E-mail" not in str(read_pdf(build_pdf(page)).sections)


def test_abstract_title_may_share_line_with_article_info():
    page = TITLE + draw_lines(50, 100, "a r t i c l e i n f o") + draw_lines(250, 100, "a b s t r a c t")
    assert read_headings(page + draw_paragraph(116) + draw_section(200, "Introduction")) == ["Abstract", "Introduction"]


def test_references_without_heading_are_left_out():
    second = draw_section(100, "Results") + draw_lines(50, 180, "[1] A. Author and B. Author, and others,", size=9)
    second += draw_section(200, "C. Author, J. Reefs 2021, 31, 2105882", 10) + draw_section(300, "Appendix")
    sections = read_pdf(build_pdf(TITLE + draw_section(100, "Introduction"), second)).sections
    assert [section.headings for section in sections] == [("Introduction",), ("Results",), ("Appendix",)]
    assert "Author" not in str(sections)
