"""What a crop includes and excludes, and the forms of captions, on synthetic pages of 600 by 800 points."""

import pytest

from curation.readers.papers.pdf.characters import normalize_word
from tests.helpers.pdf_layouts import (
    BLUE,
    RED,
    WIDE_LINE,
    draw_paragraph,
    draw_row,
    draw_rule,
    draw_table,
    get_colors,
    get_size,
    open_image,
)
from tests.helpers.synthetic_papers import FILLER, draw_lines, draw_rectangle

TEXT_PAGE = draw_paragraph(140, 30)
TWO_COLUMN_PAGE = draw_lines(50, 140, *[FILLER] * 30) + draw_lines(320, 140, *[FILLER] * 30)
FIGURE = draw_rectangle(100, 200, 200, 90) + draw_lines(100, 310, "Figure 1. Reef.") + draw_paragraph(350, 9)


def draw_caption(label, text):
    return f"BT /bold 8 Tf 100 520 Td ({label} ) Tj /text 8 Tf ({text}) Tj ET\n"


@pytest.mark.parametrize(
    ("line", "label", "caption"),
    [
        (draw_lines(100, 280, "Chart 1. Ligands."), "Chart 1", "Ligands."),
        (draw_caption("Figure.", "Colonies."), "", "Colonies."),
        (draw_lines(100, 280, "Figure 1. -log10 of P."), "Figure 1", "-log10 of P."),
        (draw_lines(100, 280, "Figure 1 % Cover.", size=8), "Figure 1", "% Cover."),
        (draw_lines(100, 280, "Figure 2-1: Colonies."), "Figure 2-1", "Colonies."),
        (draw_lines(100, 280, "Figure 1 ~ Colonies."), "Figure 1", "Colonies."),
        (draw_lines(100, 280, "F I G U R E 1 2 Colonies."), "FIGURE 12", "Colonies."),
        (draw_lines(100, 280, "Fig. 1 pH of the bay.", size=8), "Fig. 1", "pH of the bay."),
        (draw_caption("figure 1", "Colonies of the reef."), "figure 1", "Colonies of the reef."),
    ],
)
def test_label_forms_are_read(read_pages, line, label, caption):
    (visual,) = read_pages(draw_paragraph(100) + draw_rectangle(100, 170, 200, 90) + line).visuals
    assert (visual.label, visual.caption, get_colors(visual)) == (label, caption, {RED})


@pytest.mark.parametrize("text", ["figure 1. The colonies grew.", "Figure 1 - such colonies grew.", "CHART-6: A Test"])
def test_mention_is_no_caption(read_pages, text):
    assert read_pages(draw_paragraph(100) + draw_rectangle(50, 170, 200, 90) + draw_lines(50, 280, text)).visuals == []


@pytest.mark.parametrize("size", [10, 9])
def test_word_table_at_end_of_sentence_stays_in_text(read_pages, size):
    text = draw_lines(50, 180, "The values are listed in the", "Table. Most colonies recovered.", size=size)
    paper = read_pages(draw_paragraph(100, 5) + text)
    assert paper.visuals == []
    assert "Most colonies recovered." in repr(paper.sections)


def test_private_use_digits_are_decoded():
    assert normalize_word("\uf639\uf6dc\uf63a\uf641\uf643\uf739") == "012909"


@pytest.mark.parametrize(
    ("top", "text", "is_joined"),
    [(298, "Source: Reef survey.", True), (296, f"(A) The {WIDE_LINE}.", True), (296, f"We saw {WIDE_LINE}.", False)],
    ids=["note", "panel", "methods"],
)
def test_small_print_below_caption_is_joined_if_legend(read_pages, top, text, is_joined):
    legend = draw_lines(50, 280, "Figure 1. Reef.", size=8) + draw_lines(50, top, text, size=8)
    (visual,) = read_pages(draw_paragraph(100) + draw_rectangle(100, 170, 200, 90) + legend).visuals
    assert visual.caption == (f"Reef. {text}" if is_joined else "Reef.")


def test_centered_caption_excludes_body_text_below_it(read_pages):
    caption = draw_lines(245, 280, "Figure 1. Reef") + draw_lines(50, 292, WIDE_LINE, WIDE_LINE)
    (visual,) = read_pages(draw_paragraph(100) + draw_rectangle(100, 170, 300, 90) + caption).visuals
    assert visual.caption == "Reef"


def test_caption_in_small_capitals_continues_after_formula(read_pages):
    caption = draw_lines(220, 160, "TABLE I", "RECOVERY OF ALL", size=8) + draw_lines(228, 178, "COLONIES Nr", size=6.4)
    (visual,) = read_pages(draw_paragraph(100) + caption + draw_table(190)).visuals
    assert visual.caption == "RECOVERY OF ALL COLONIES Nr"


def test_caption_excludes_next_column_on_its_baseline(read_pages):
    line = draw_lines(50, 280, "Figure 1. Reef colonies.") + draw_lines(320, 280, *[FILLER] * 5)
    (visual,) = read_pages(TWO_COLUMN_PAGE, draw_rectangle(50, 170, 200, 90) + line).visuals
    assert visual.caption == "Reef colonies."


def test_side_caption_excludes_header_row_on_its_baseline(read_pages):
    caption = draw_lines(20, 198, "Table 1 Recovery by", "site and year")
    table = draw_row(210, "Site", "Days", "Loss") + draw_row(222, "North", "21", "3") + draw_rule(195) + draw_rule(230)
    (visual,) = read_pages(draw_paragraph(100) + caption + table + draw_paragraph(320)).visuals
    assert (visual.caption, visual.cells) == ("Recovery by site and year", "Site | Days | Loss\nNorth | 21 | 3")


def test_cross_reference_inside_figure_is_no_caption(read_pages):
    first = draw_paragraph(100) + draw_lines(320, 240, "Figure 2", size=8) + FIGURE
    second = draw_rectangle(100, 100, 200, 90, "0 0 1") + draw_lines(100, 210, "Figure 2. Bay.")
    assert list(map(get_colors, read_pages(first, second).visuals)) == [{RED}, {BLUE}]


@pytest.mark.parametrize(
    "content",
    [
        draw_paragraph(100, 7) + draw_lines(65, 186, "The colonies grew as follows"),
        draw_lines(50, 130, WIDE_LINE, WIDE_LINE, "and the rate is") + draw_lines(200, 174, "r = a + b", "s = c + d"),
        draw_lines(120, 150, "ALGORITHM 1") + draw_rule(155) + draw_lines(120, 170, "x = 1", size=8) + draw_rule(185),
        draw_paragraph(100) + draw_lines(100, 190, "Figures", font="bold"),
        draw_paragraph(100) + draw_lines(100, 190, "https://doi.org/10.1000/reef.1.t001", size=8),
        draw_paragraph(100) + draw_rectangle(565, 210, 30, 60, "0 0 1") + draw_rectangle(300, 200, 200, 90),
    ],
    ids=["paragraph end", "unnumbered equation", "algorithm", "heading", "doi", "tab in margin"],
)
def test_adjacent_content_is_excluded_from_crop(read_pages, content):
    (visual,) = read_pages(TEXT_PAGE, content + FIGURE).visuals
    assert (get_colors(visual), get_size(visual)[1]) == ({RED}, pytest.approx(90, abs=1))


def test_authors_are_excluded_from_crop(read_pages):
    (visual,) = read_pages(draw_lines(255, 186, "A. Author and B. Author", size=9) + FIGURE).visuals
    assert get_size(visual) == pytest.approx((200, 90), abs=1)


def test_header_that_occurs_once_is_excluded_from_crop(read_pages):
    pages = [draw_lines(50, 60, "Journal of Reef Ecology", size=8) + TEXT_PAGE] * 2
    figure = draw_rectangle(100, 80, 200, 90) + draw_lines(100, 190, "Figure 1. Reef.")
    (visual,) = read_pages(*pages, draw_lines(100, 60, "Author and Author", size=8) + figure).visuals
    assert get_size(visual) == pytest.approx((200, 90), abs=1)


def test_listing_as_wide_as_paragraph_is_whole(read_pages):
    code = [" ".join(["rate(x) = f(x, y);"] * 6)] * 2
    listing = draw_lines(50, 90, *code, font="bold") + draw_lines(50, 132, *code, font="bold")
    (visual,) = read_pages(TEXT_PAGE, listing + draw_lines(200, 165, "Figure 1. Code.") + draw_paragraph(220)).visuals
    assert get_size(visual)[1] == pytest.approx(63, abs=3)


def test_subcaption_does_not_split_figure(read_pages):
    panel = draw_rectangle(100, 90, 200, 70, "0 0 1") + draw_lines(50, 174, f"(a) The {WIDE_LINE}", WIDE_LINE)
    assert get_colors(read_pages(TEXT_PAGE, panel + FIGURE).visuals[0]) == {RED, BLUE}


def test_caption_in_corner_of_figure_is_masked(read_pages):
    panels = draw_rectangle(200, 170, 280, 140) + draw_rectangle(50, 170, 130, 70, "0 0 1")
    caption = draw_lines(50, 285, "Fig. 1. Colour of the", "colonies before and", "after the storm.", size=8)
    (visual,) = read_pages(draw_paragraph(100) + panels + caption + draw_paragraph(350)).visuals
    assert get_size(visual) == pytest.approx((430, 140), abs=1)
    assert open_image(visual).crop((0, 240, 420, 420)).getextrema() == ((255, 255),) * 3


def test_touching_figures_are_split_between_captions(read_pages):
    figures = draw_rectangle(60, 170, 200, 90) + draw_rectangle(260, 170, 200, 90, "0 0 1")
    captions = draw_lines(125, 280, "Figure 1. Reef.") + draw_lines(330, 280, "Figure 2. Bay.")
    visuals = read_pages(draw_paragraph(100) + figures + captions).visuals
    assert list(map(get_size, visuals)) == [pytest.approx((200, 90), abs=4)] * 2


def test_table_does_not_take_panel_of_figure_below_it(read_pages):
    table = draw_lines(120, 100, "Table 1: Recovery.") + draw_table(110) + draw_rectangle(120, 157, 200, 28, "0 0 1")
    visuals = read_pages(TEXT_PAGE, table + FIGURE).visuals
    assert list(map(get_colors, visuals)) == [set(), {RED, BLUE}]


def test_caption_at_page_top_does_not_take_next_figure(read_pages):
    first = draw_paragraph(100, 20) + draw_rectangle(100, 400, 200, 200, "0 0 1")
    second = draw_lines(100, 130, "Figure 2. Bay.") + draw_rectangle(100, 140, 200, 50) + FIGURE
    visuals = read_pages(TEXT_PAGE, first, second).visuals
    assert {visual.label: get_colors(visual) for visual in visuals} == {"Figure 2": {BLUE}, "Figure 1": {RED}}


def test_notice_of_figure_on_previous_page_is_not_cropped(read_pages):
    first = draw_rectangle(50, 100, 200, 90) + draw_lines(50, 205, "Figure 1 (See legend on next page.)", size=8)
    second = draw_rectangle(45, 88, 400, 40, ".9 .9 .9") + draw_lines(50, 102, "(See figure on previous page.)", size=8)
    (visual,) = read_pages(TEXT_PAGE, first, second + draw_lines(50, 118, "Figure 1 Reef.", size=8) + TEXT_PAGE).visuals
    assert (visual.caption, get_size(visual)) == ("Reef.", pytest.approx((200, 90), abs=1))


def test_entry_in_list_of_supplementary_tables_is_omitted(read_pages):
    entries = draw_lines(50, 180, "File S1 Methods", "(DOC)", font="bold") + draw_lines(50, 210, "Table S1. Sites.")
    assert read_pages(draw_paragraph(100) + entries + draw_paragraph(300)).visuals == []
