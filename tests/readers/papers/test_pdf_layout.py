"""Crops, cells, headings and symbols, on synthetic pages of 600 by 800 points."""

import random
from contextlib import suppress

import pytest

from curation.errors import RowError
from curation.readers.papers.reader import PaperReader, PaperSettings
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
)
from tests.helpers.synthetic_papers import FILLER, FONTS, build_pdf, draw_lines, draw_rectangle


@pytest.mark.parametrize("caption_top", [180, 285])
def test_table_keeps_header_row_and_empty_cells(read_pages, caption_top):
    table = draw_rule(195) + draw_row(208, "Site", "Days", "Loss", font="bold") + draw_rule(214)
    table += draw_row(228, "North", "21", "3") + draw_row(242, "South", "", "5") + draw_row(256, "East", "8", "1")
    caption = draw_lines(150, caption_top, "Table 1: Recovery by site.")
    (visual,) = read_pages(draw_paragraph(100) + table + draw_rule(264) + caption + draw_paragraph(320)).visuals
    assert visual.cells == "Site | Days | Loss\nNorth | 21 | 3\nSouth |  | 5\nEast | 8 | 1"
    assert get_size(visual) == pytest.approx((270, 70), abs=2)


def test_plot_keeps_title_that_resembles_heading(read_pages):
    figure = (
        draw_lines(150, 180, "Throughput", size=12, font="bold")
        + draw_rectangle(120, 190, 200, 50)
        + draw_rectangle(120, 270, 200, 50)
    )
    paper = read_pages(draw_paragraph(100) + figure + draw_lines(150, 340, "Figure 1: Rates.") + draw_paragraph(380))
    assert get_size(paper.visuals[0]) == pytest.approx((200, 149), abs=3)
    assert [section.headings for section in paper.sections] == [()]


@pytest.mark.parametrize("seed", range(6))
def test_neighboring_figures_get_separate_crops(read_pages, seed):
    generator = random.Random(seed)
    width, height, gap = generator.randint(100, 170), generator.randint(40, 120), generator.randint(14, 30)
    x_offset, y_offset = (width + gap, 0) if seed % 2 else (0, height + 20 + gap)
    page = draw_paragraph(100) + draw_paragraph(560)
    for index, color in enumerate(["1 0 0", "0 0 1"]):
        left, top = 70 + index * x_offset, 170 + index * y_offset
        page += draw_rectangle(left, top, width, height, color) + draw_lines(
            left, top + height + 16, f"Figure {index + 1}: Reef."
        )
    visuals = read_pages(page).visuals
    assert list(map(get_colors, visuals)) == [{RED}, {BLUE}]
    assert all(get_size(visual) == pytest.approx((width, height), abs=1) for visual in visuals)


def test_side_caption_gets_all_panels(read_pages):
    panels = draw_rectangle(200, 170, 280, 60) + draw_rectangle(200, 250, 280, 60, "0 0 1")
    caption = draw_lines(50, 178, "Fig. 1. Colour of the", "colonies before and", "after the storm.", size=8)
    (visual,) = read_pages(draw_paragraph(100) + caption + panels + draw_paragraph(350)).visuals
    assert get_size(visual) == pytest.approx((280, 140), abs=1)


def test_continued_figure_is_one_image(read_pages):
    first = draw_paragraph(100) + draw_rectangle(100, 170, 200, 90) + draw_lines(100, 280, "Figure 1. Colonies.")
    second = (
        draw_rectangle(100, 100, 200, 90, "0 0 1") + draw_lines(100, 210, "Figure 1. (continued)") + draw_paragraph(250)
    )
    (visual,) = read_pages(first, second).visuals
    assert (visual.caption, get_colors(visual)) == ("Colonies.", {RED, BLUE})


@pytest.mark.parametrize(
    "content",
    [
        "",
        draw_rectangle(50, 240, 400, 1, "0 0 0"),
        "q .7 .7 -.7 .7 120 300 cm BT /text 50 Tf (ACCEPTED DRAFT) Tj ET Q\n",
    ],
    ids=["blank", "rule", "watermark"],
)
def test_caption_without_content_is_counted_and_has_no_image(tmp_path, content):
    path = tmp_path / "paper.pdf"
    path.write_bytes(
        build_pdf(draw_paragraph(100) + content + draw_lines(50, 260, "Figure 1: Colour.") + draw_paragraph(600))
    )
    reader = PaperReader(PaperSettings())
    ((row,),) = (frame.to_dicts() for piece in reader.list_splits([str(path)]) for frame in reader.read(piece))
    assert (row["status"], row["image_count"], row["rejected_crops"]) == (None, 0, 1)
    assert (row["visuals"][0]["caption"], row["visuals"][0]["image"]) == ("Colour.", None)


def test_introduction_without_heading_is_not_abstract(read_pages):
    abstract = draw_lines(50, 100, "Abstract", font="bold") + draw_paragraph(114, size=9)
    paper = read_pages(
        abstract + draw_paragraph(180, 8) + draw_lines(50, 300, "Results", font="bold") + draw_paragraph(314)
    )
    assert [(section.headings, len(section.paragraphs)) for section in paper.sections] == [
        (("Abstract",), 1),
        ((), 1),
        (("Results",), 1),
    ]


def test_numbered_headings_are_found_and_list_items_are_not(read_pages):
    page = draw_lines(50, 100, "1 Introduction", size=12, font="bold") + draw_paragraph(116)
    page += draw_lines(50, 180, "2. Samples were kept cold") + draw_paragraph(200)
    page += draw_lines(50, 270, "This result was not expected.", font="bold") + draw_paragraph(290)
    page += draw_lines(50, 360, "2 Methods", size=12, font="bold")
    page += f"BT /bold 10 Tf 50 420 Td (2.1 Sampling. ) Tj /text 10 Tf (Then {FILLER} so on) Tj ET\n"
    page += draw_lines(50, 392, WIDE_LINE, f"{FILLER} ended.")
    assert [section.headings for section in read_pages(page).sections] == [
        ("1 Introduction",),
        ("2 Methods", "2.1 Sampling"),
    ]


def test_symbols_under_false_codes_are_decoded(read_pages):
    # The font draws `+` and `=`, but maps them to `1` and `5`. The second page's stream serves as that map.
    encoding = "/Encoding <</Differences [49/plus 53/equal]>> /ToUnicode 6 0 R"
    font = f"/pi <</Type/Font /Subtype/Type1 /BaseFont/AdvP586B {encoding}>>"
    character_map = "2 beginbfchar <31> <0031> <35> <0035> endbfchar"
    text = (
        "BT /text 10 Tf 50 652 Td (Waves of Ca) Tj /text 7 Tf 4 Ts (2) Tj /pi 7 Tf (1) Tj "
        "/text 10 Tf 0 Ts ( were seen in n ) Tj /pi 10 Tf (5) Tj /text 10 Tf ( 15 cells.) Tj ET"
    )
    paper = read_pages(draw_paragraph(100) + text, character_map, extra_fonts=font)
    assert paper.sections[0].paragraphs[-1].text.endswith("Waves of Ca^2+ were seen in n = 15 cells.")


def test_lettered_subsections_nest_under_roman_sections(read_pages):
    page = draw_lines(200, 100, "I. INTRODUCTION") + draw_paragraph(116) + draw_lines(200, 180, "II. METHODS")
    page += draw_lines(50, 200, "A. Sampling", font="bold") + draw_paragraph(216)
    assert [section.headings for section in read_pages(page).sections] == [
        ("I. INTRODUCTION",),
        ("II. METHODS", "A. Sampling"),
    ]


def test_header_row_that_repeats_on_pages_is_no_page_header(read_pages):
    table = draw_row(100, "Site", "Days", "Loss") + draw_row(114, "North", "21", "3") + draw_paragraph(180)
    table_pages = [table + draw_lines(150, 135, f"Table {number}: Year {number}.") for number in (1, 2, 3)]
    text_pages = [
        draw_lines(50, 100, f"In {name} {WIDE_LINE}") + draw_paragraph(112) for name in ("May", "June", "July")
    ]
    visuals = read_pages(*text_pages, *table_pages).visuals
    assert [visual.cells for visual in visuals] == ["Site | Days | Loss\nNorth | 21 | 3"] * 3


FRAGMENTS = (
    *("Figure 1: A plot.", "Table 2", "TABLE IV", "Fig. 3a. x", "Figure 1 (continued)", "Supplementary Table S1. Data"),
    *("Abstract", "References", "1 Introduction", "2.1 Setup. Then", "A.1 Proof", "II. RESULTS", "B. Data", "Methods"),
    *("(3)", "12", ".", "3.", "Keywords: a", FILLER, f"{FILLER} end."),
)


def test_random_pages_raise_only_row_errors(read_pages):
    read_count = 0
    for seed in range(40):
        generator, page, top = random.Random(seed), "", 0
        for _ in range(25):
            top += generator.choice([0, 12, 12, 14, 30, 60])
            left, size = generator.choice([50, 50, 320, -20]), generator.choice([10, 10, 10, 8, 12, 0.01, 40])
            if generator.random() < 0.15:
                page += draw_rectangle(left, top, generator.randint(0, 500), generator.choice([1, 50, 300]))
            else:
                page += draw_lines(
                    left, top, generator.choice(FRAGMENTS), size=size, font=generator.choice(list(FONTS))
                )
        with suppress(RowError):
            read_count += bool(read_pages(page).sections)
    assert read_count > 20


@pytest.mark.parametrize("caption_is_above", [True, False])
@pytest.mark.parametrize("is_split", [True, False])
def test_table_that_continues_without_caption_has_all_rows(read_pages, caption_is_above, is_split):
    def draw_rows(top, *names):
        return "".join(draw_row(top + 14 * index, name, "21", "3") for index, name in enumerate(names))

    first = draw_paragraph(100, 30) + draw_rows(620, "North", "South", "East")
    second = draw_rows(130, "West", "Bay", "Cape") + draw_paragraph(220, 30)
    if caption_is_above:
        first += draw_lines(150, 600, "Table 1: Recovery.")
        second = second if is_split else draw_paragraph(220, 30)
    else:
        first = first if is_split else draw_paragraph(100, 30)
        second += draw_lines(150, 180, "Table 1: Recovery.")
    (visual,) = read_pages(first, second).visuals
    first_names, second_names = ["North", "South", "East"], ["West", "Bay", "Cape"]
    expected = first_names + second_names if is_split else first_names if caption_is_above else second_names
    assert visual.cells.splitlines() == [f"{name} | 21 | 3" for name in expected]
    assert visual.image()


@pytest.mark.parametrize(("font", "labels"), [("bold", ["Figures 1-3"]), ("text", [])])
def test_plate_caption_needs_bold_label(read_pages, font, labels):
    plate = draw_rectangle(100, 170, 200, 90) + draw_lines(100, 280, "Figures 1-3. Colonies.", font=font)
    visuals = read_pages(draw_paragraph(100) + plate + draw_paragraph(320)).visuals
    assert [(visual.label, get_colors(visual)) for visual in visuals] == [(label, {RED}) for label in labels]


def test_tick_label_at_page_bottom_does_not_cut_figure(read_pages):
    figure = draw_rectangle(100, 500, 200, 260) + draw_lines(150, 745, "9", size=8)
    (visual,) = read_pages(draw_paragraph(100, 30) + draw_lines(100, 485, "Figure 1: Rates.") + figure).visuals
    assert get_size(visual) == pytest.approx((200, 260), abs=1)


def test_header_in_side_margin_is_excluded_from_crop(read_pages):
    header = draw_lines(480, 100, "journal.example")
    first_lines = [draw_lines(50, 100, f"In {month} {FILLER}") for month in ("May", "June", "July")]
    text_pages = [header + line + draw_paragraph(124) for line in first_lines]
    figure = draw_lines(170, 100, "(a)") + draw_rectangle(170, 85, 300, 90)
    figure += draw_lines(170, 195, "Figure 1: Rates.") + draw_paragraph(230)
    (visual,) = read_pages(*text_pages, header + figure).visuals
    assert get_size(visual) == pytest.approx((300, 90), abs=1)


def test_title_is_preferred_to_larger_journal_name(read_pages):
    title = "Recovery of coral colonies after storms in the northern reefs"
    page = draw_lines(150, 60, "Journal of Reef Ecology", size=13.9) + draw_lines(50, 120, title, size=13.4)
    assert read_pages(page + draw_paragraph(200)).title == title


def test_title_lines_in_different_fonts_are_joined(read_pages):
    page = draw_lines(50, 100, "Storm damage to", size=14, font="bold") + draw_lines(50, 117, "Acropora reefs", size=14)
    assert read_pages(page + draw_paragraph(200)).title == "Storm damage to Acropora reefs"


LEGEND_START, LEGEND_END = f"Colonies, where {FILLER} the", f"corals bleached while {FILLER} ended."


@pytest.mark.parametrize(
    ("first_page_lines", "second_page_lines"),
    [
        ([f"Figure 1. {LEGEND_START}", "Figure 1. Continued on next page"], [LEGEND_END]),
        ([f"Figure 1. {LEGEND_START}", "(legend continued on next page)"], [LEGEND_END]),
        (["Figure 1. Continued on next page"], [f"Figure 1. {LEGEND_START}", LEGEND_END]),
        (["Figure 1. (See legend on next page.)"], [f"Figure 1. {LEGEND_START}", LEGEND_END]),
    ],
)
def test_legend_on_next_page_is_caption_and_not_image(read_pages, first_page_lines, second_page_lines):
    first = draw_paragraph(100, 20) + draw_rectangle(50, 400, 200, 90) + draw_lines(50, 505, *first_page_lines, size=8)
    second = draw_lines(50, 100, "Figure 1. Continued", size=8) + draw_lines(50, 115, *second_page_lines, size=8)
    (visual,) = read_pages(first, second + draw_paragraph(170, 20)).visuals
    assert visual.caption == f"{LEGEND_START} {LEGEND_END}"
    assert get_size(visual) == pytest.approx((200, 90), abs=1)


def test_continued_figure_with_missing_part_has_no_image(read_pages):
    first = draw_paragraph(100) + draw_rectangle(100, 170, 200, 90) + draw_lines(100, 280, "Figure 1. Colonies.")
    (visual,) = read_pages(first, draw_lines(100, 210, "Figure 1. (continued)") + draw_paragraph(250)).visuals
    assert visual.image() is None


@pytest.mark.parametrize(
    "caption", ["Continued growth of colonies.", "Colonies (continued on next page)", "Controls (cont.) and reefs."]
)
def test_word_continued_in_first_caption_is_kept(read_pages, caption):
    page = draw_paragraph(100) + draw_rectangle(100, 170, 200, 90) + draw_lines(100, 280, f"Figure 1. {caption}")
    (visual,) = read_pages(page).visuals
    assert (visual.caption, get_colors(visual)) == (caption, {RED})


@pytest.mark.parametrize("symbol_baseline", [271, 289], ids=["raised", "lowered"])
def test_caption_continues_after_inline_formula(read_pages, symbol_baseline):
    caption = draw_lines(100, 280, "Figure 1. Growth against") + draw_lines(203, symbol_baseline, "v")
    caption += draw_lines(210, 280, "t for the colonies of the") + draw_lines(100, 292, "northern reef.")
    (visual,) = read_pages(draw_paragraph(100) + draw_rectangle(100, 170, 200, 90) + caption).visuals
    assert visual.caption == "Growth against v t for the colonies of the northern reef."


def test_wrapped_figure_is_preferred_to_adjacent_formula(read_pages):
    page = draw_paragraph(100, 8) + draw_lines(50, 210, *[FILLER] * 7)
    page += draw_lines(230, 297, "x = y + z") + draw_lines(240, 307, "n + 1")
    page += draw_rectangle(350, 210, 90, 68) + draw_lines(350, 300, "Figure 1: Colonies.") + draw_paragraph(340, 8)
    (visual,) = read_pages(page).visuals
    assert (get_colors(visual), get_size(visual)) == ({RED}, pytest.approx((90, 68), abs=1))


def test_table_is_not_merged_into_figure_below_it(read_pages):
    def draw_table(left, top, number, width):
        table = draw_lines(left, top, f"Table {number}. Recovery of the colonies by site.", size=8)
        for row_index, cells in enumerate([("Site", "Days"), ("North", "21"), ("South", "8")]):
            for cell_left, cell in zip((left, left + width - 30), cells, strict=True):
                table += draw_lines(cell_left, top + 16 + 12 * row_index, cell, size=8)
        return table + "".join(draw_rectangle(left, top + offset, width, 0.6, "0 0 0") for offset in (5, 45))

    text_page = draw_lines(50, 100, *[FILLER] * 30) + draw_lines(320, 100, *[FILLER] * 30)
    page = draw_table(130, 80, 1, 340) + draw_lines(130, 137, "Note: days after the storm.", size=8)
    page += draw_table(50, 157, 2, 210) + draw_rectangle(50, 255, 210, 150) + draw_lines(50, 420, "Figure 1. Reef.")
    page += draw_rectangle(320, 200, 210, 170, "0 0 1") + draw_lines(320, 385, "Figure 2. Bay.")
    visuals = {visual.label: visual for visual in read_pages(text_page, page).visuals}
    assert visuals["Table 2"].cells == "Site | Days\nNorth | 21\nSouth | 8"
    assert get_size(visuals["Figure 1"]) == pytest.approx((210, 150), abs=1)


def test_continuation_of_other_width_gives_no_image_or_cells(read_pages):
    first = draw_paragraph(100, 30) + draw_lines(150, 600, "Table 1: Recovery.")
    first += draw_row(620, "North", "21", "3") + draw_row(634, "South", "8", "1")
    second = draw_row(130, "West", "21") + draw_row(144, "Bay", "4") + draw_paragraph(220, 30)
    (visual,) = read_pages(first, second).visuals
    assert (visual.image(), visual.cells) == (None, "")


def test_widely_spaced_rows_are_one_table(read_pages):
    rows = "".join(draw_row(200 + 34 * index, f"Site{index}", "21", "3") for index in range(4))
    page = draw_paragraph(100) + draw_lines(150, 180, "Table 1: Recovery.") + rows + draw_paragraph(380)
    assert len(read_pages(page).visuals[0].cells.splitlines()) == 4


@pytest.mark.parametrize("plate_count", [2, 3])
def test_unlabelled_figures_after_text_are_paired_only_if_counts_match(read_pages, plate_count):
    legends = draw_lines(50, 500, "Figure 1. Reef.") + draw_lines(50, 530, "Figure 2. Bay.")
    plates = [draw_rectangle(100, 100, 300, 200, color) for color in ("1 0 0", "0 0 1", "0 1 0")[:plate_count]]
    visuals = read_pages(draw_paragraph(100, 30) + legends, *plates).visuals
    colors = [get_colors(visual) if visual.image() else None for visual in visuals]
    assert colors == ([{RED}, {BLUE}] if plate_count == 2 else [None, None])


@pytest.mark.parametrize(("caption_top", "color"), [(80, RED), (700, BLUE)])
def test_legend_at_page_edge_gets_figure_on_adjacent_page(read_pages, caption_top, color):
    before, after = (draw_rectangle(100, 100, 300, 200, c) + draw_paragraph(400, 9) for c in ("1 0 0", "0 0 1"))
    page = draw_lines(50, caption_top, "Figure 1. Reef.") + draw_paragraph(130, 40)
    (visual,) = read_pages(draw_paragraph(110, 30), before, page, after).visuals
    assert get_colors(visual) == {color}


def test_legend_takes_figure_that_announces_it(read_pages):
    notice = draw_lines(300, 720, "(legend on next page)", size=8)
    before, after = (draw_rectangle(100, 100, 300, 500, color) + notice for color in ("1 0 0", "0 0 1"))
    first, second = (draw_paragraph(130, 40) + draw_lines(50, 700, f"Figure {n}. Reef.") for n in (1, 2))
    visuals = read_pages(draw_paragraph(110, 30), before, first, after, second).visuals
    assert list(map(get_colors, visuals)) == [{RED}, {BLUE}]


def test_legend_continues_on_next_page_without_label(read_pages):
    first = draw_paragraph(100, 20) + draw_rectangle(50, 400, 200, 90)
    first += draw_lines(50, 505, "Figure 1. Reef.", LEGEND_START, size=8)
    paper = read_pages(first, draw_lines(50, 100, LEGEND_END, size=8) + draw_paragraph(170, 20))
    assert paper.visuals[0].caption == f"Reef. {LEGEND_START} {LEGEND_END}"


def test_caption_that_wraps_around_figure_is_whole(read_pages):
    caption = draw_lines(330, 180, "Figure 1. Colonies on the", *["reef and in the bay and on"] * 7, size=8)
    caption += draw_lines(50, 256.8, f"{WIDE_LINE} the end.", size=8)
    page = draw_paragraph(100) + draw_rectangle(50, 172, 260, 72) + caption + draw_paragraph(300)
    (visual,) = read_pages(page).visuals
    assert visual.caption.endswith("the end.")
    assert get_size(visual) == pytest.approx((260, 72), abs=1)


def test_caption_continues_in_smaller_font(read_pages):
    caption = draw_lines(50, 280, f"Figure 1. {FILLER}") + draw_lines(88, 292, FILLER)
    caption += draw_lines(88, 308, "reef_id, day_count.", size=9)
    (visual,) = read_pages(draw_paragraph(100) + draw_rectangle(100, 170, 200, 90) + caption).visuals
    assert visual.caption == f"{FILLER} {FILLER} reef_id, day_count."


@pytest.mark.parametrize(
    ("line", "labels"),
    [
        (draw_lines(50, 280, "F I G U R E 1 Colonies."), ["FIGURE 1"]),
        (draw_lines(50, 280, "Figure 1a-c. Colonies."), ["Figure 1a-c"]),
        (draw_lines(50, 280, "FIG. 1 (color online). Colonies."), ["FIG. 1"]),
        (draw_lines(50, 280, "Figure 1.b shows the colonies."), []),
        (f"BT /bold 10 Tf 50 520 Td (Figure 1 ) Tj /text 10 Tf (shows {FILLER}) Tj ET\n", []),
    ],
    ids=["letter-spaced", "panels", "color online", "panel mention", "bold mention"],
)
def test_caption_labels_are_distinguished_from_mentions(read_pages, line, labels):
    page = draw_paragraph(100) + draw_rectangle(50, 170, 200, 90) + line + draw_paragraph(330)
    assert [visual.label for visual in read_pages(page).visuals] == labels


@pytest.mark.parametrize("state", ["1 g", "0 0 1 1 re W n"], ids=["white", "clipped"])
def test_invisible_text_over_caption_is_ignored(read_pages, state):
    hidden = f"q {state}\n{draw_lines(50, 280, 'Hidden words that nobody sees')}Q\n"
    page = draw_paragraph(100) + draw_rectangle(50, 170, 200, 90) + hidden + draw_lines(50, 280, "Figure 1. Colonies.")
    paper = read_pages(page)
    assert paper.visuals[0].caption == "Colonies."
    assert "Hidden" not in repr(paper)


def test_rotated_table_beside_upright_text_is_read(read_pages):
    table = draw_lines(120, 180, "Table 1: Recovery.") + draw_rule(195) + draw_row(208, "Site", "Days", "Loss")
    table += draw_row(222, "North", "21", "3") + draw_rule(230)
    paper = read_pages(draw_lines(50, 100, *[FILLER] * 40) + f"q 0 1 -1 0 1000 150 cm\n{table}Q")
    assert paper.visuals[0].cells == "Site | Days | Loss\nNorth | 21 | 3"
    assert get_size(paper.visuals[0]) == pytest.approx((270, 36), abs=2)
    assert paper.sections[0].paragraphs[0].text.count(FILLER) == 40


def test_banner_is_excluded_from_crop(read_pages):
    banner = draw_rectangle(0, 0, 600, 45, "0 0 1") + draw_lines(50, 25, "Journal of Reef Ecology")
    figure = draw_rectangle(100, 70, 200, 90) + draw_lines(100, 180, "Figure 1. Reef.") + draw_paragraph(220)
    (visual,) = read_pages(banner + draw_paragraph(80, 20), banner + figure).visuals
    assert get_colors(visual) == {RED}


def test_line_numbers_are_removed_from_page_of_figure(read_pages):
    text = draw_lines(20, 100, *map(str, range(1, 21))) + draw_paragraph(100, 20)
    text += draw_lines(50, 400, "Figure 1. Reef.")
    figure = draw_rectangle(50, 100, 200, 90) + draw_lines(20, 210, "21") + draw_lines(50, 210, "Figure 1")
    (visual,) = read_pages(text, figure).visuals
    assert (visual.caption, get_size(visual)) == ("Reef.", pytest.approx((200, 90), abs=1))


def test_supplement_list_and_reporting_form_are_omitted(read_pages):
    form = draw_lines(50, 80, "Corresponding author(s): A. Author") + draw_lines(50, 120, "Reporting Summary", size=16)
    paper = read_pages(draw_paragraph(100, 9) + draw_lines(50, 300, "Table S1. Sites."), form + draw_paragraph(150))
    assert (paper.visuals, len(paper.sections[0].paragraphs), len(paper.sections)) == ([], 1, 1)


def test_numbered_heading_in_body_font_is_found(read_pages):
    page = draw_lines(50, 100, "1. Methods", font="bold") + draw_paragraph(116)
    page += draw_lines(50, 180, "1.1. Sampling") + draw_paragraph(192)
    assert read_pages(page).sections[-1].headings == ("1. Methods", "1.1. Sampling")


def test_third_level_run_in_title_stays_in_its_paragraph(read_pages):
    page = draw_lines(50, 100, "1.1 Methods", size=12, font="bold") + draw_paragraph(116)
    page += draw_lines(50, 180, "1.1.1 Sites.", font="bold") + draw_paragraph(192)
    page += f"BT /bold 10 Tf 50 540 Td (1.1.2 Days. ) Tj /text 10 Tf (Then {FILLER} so on) Tj ET\n"
    (section,) = read_pages(page + draw_lines(50, 272, WIDE_LINE, f"{FILLER} ended.")).sections
    assert section.headings == ("1.1 Methods",)
    assert section.paragraphs[-1].text.startswith("1.1.2 Days. Then")


def test_equation_above_figure_is_excluded_from_crop(read_pages):
    equation = draw_lines(200, 170, "x = a if p < 1", "x = b if p < 2", "x = c if p < 3") + draw_lines(494, 182, "(4)")
    figure = draw_rectangle(150, 206, 200, 90) + draw_lines(150, 315, "Figure 1. Reef.")
    (visual,) = read_pages(draw_paragraph(100) + equation + figure + draw_paragraph(350, 9)).visuals
    assert get_size(visual) == pytest.approx((200, 90), abs=1)


@pytest.mark.parametrize(
    "notice", ["(legend continued on next page)", "(Figure legend continued at the bottom of the next page.)"]
)
def test_announced_legend_is_found_at_bottom_of_next_page(read_pages, notice):
    first = draw_paragraph(100, 20) + draw_rectangle(50, 400, 200, 90)
    first += draw_lines(50, 505, "Figure 1. Reef.", f"(A) {FILLER}.", notice, size=8)
    paper = read_pages(first, draw_paragraph(120, 30) + draw_lines(50, 700, f"(B) {FILLER}.", size=8))
    assert paper.visuals[0].caption == f"Reef. (A) {FILLER}. (B) {FILLER}."


def test_header_cell_is_not_part_of_caption(read_pages):
    table = draw_lines(120, 180, f"Table 1: {FILLER}", "the end.") + draw_lines(120, 204, "Site", "name")
    table += draw_row(204, "", "Days", "Loss") + draw_row(230, "North", "21", "3") + draw_row(244, "South", "8", "1")
    (visual,) = read_pages(draw_paragraph(100) + table + draw_paragraph(320)).visuals
    assert (visual.caption, visual.cells.splitlines()[0]) == (f"{FILLER} the end.", "Site | Days | Loss")


def test_run_in_section_titles_are_headings(read_pages):
    page = ""
    for top, title in ((100, "1. Introduction."), (180, "2. Methods.")):
        page += f"BT /bold 10 Tf 50 {800 - top} Td ({title} ) Tj /text 10 Tf (Then {FILLER} so on) Tj ET\n"
        page += draw_lines(50, top + 12, WIDE_LINE, WIDE_LINE, f"{FILLER} ended.")
    assert [section.headings for section in read_pages(page).sections] == [("1. Introduction",), ("2. Methods",)]


def test_headings_set_off_only_by_blank_lines_are_found(read_pages):
    titles = ["Study Sites", "Colony Growth", "Storm Damage"]
    page = "".join(
        draw_lines(50, 120 * index + 100, title) + draw_paragraph(120 * index + 124, 6)
        for index, title in enumerate(titles)
    )
    paper = read_pages(draw_paragraph(200, 30), page)
    assert [section.headings for section in paper.sections] == [(), *((title,) for title in titles)]


def test_reference_is_no_numbered_heading(read_pages):
    page = (
        draw_lines(50, 100, "Results", font="bold")
        + draw_paragraph(116, 9)
        + draw_lines(50, 250, "References", font="bold")
    )
    page += draw_lines(50, 280, "2.0. Reefs 38, 12 (2022).", font="bold") + draw_paragraph(296)
    assert [section.headings for section in read_pages(page).sections] == [("Results",)]


def test_small_run_in_title_is_heading(read_pages):
    title = "Growth of Colonies on the Northern Reef After the Storm Season"
    page = draw_lines(50, 100, "Results", size=12, font="bold") + draw_lines(50, 116, *[FILLER.capitalize()] * 9)
    page += draw_lines(50, 250, f"{title}.", size=8, font="bold") + draw_lines(50, 261, *[FILLER] * 5)
    assert read_pages(page).sections[-1].headings == ("Results", title)


def test_caption_with_wide_line_spacing_is_whole(read_pages):
    lines = [f"Figure 1. {WIDE_LINE} {FILLER[:20]}", f"{WIDE_LINE} ended.", "Bars show errors."]
    caption = "".join(draw_lines(50, 280 + 14 * index, line, size=8) for index, line in enumerate(lines))
    (visual,) = read_pages(draw_paragraph(100) + draw_rectangle(100, 170, 200, 90) + caption).visuals
    assert visual.caption.endswith("ended. Bars show errors.")


def test_paragraph_between_caption_and_table_is_legend(read_pages):
    legend = draw_lines(50, 180, "Table 1: Recovery.") + draw_paragraph(198, 3)
    (visual,) = read_pages(draw_paragraph(100) + legend + draw_table(230) + draw_paragraph(320)).visuals
    assert visual.caption.endswith("ended.")
    assert get_size(visual) == pytest.approx((270, 36), abs=2)


def test_paragraph_below_bold_figure_title_is_legend(read_pages):
    figure = draw_rectangle(100, 170, 200, 90) + draw_lines(50, 280, "Figure 1. Reef.", size=9, font="bold")
    (visual,) = read_pages(draw_paragraph(100) + figure + draw_paragraph(293, 3)).visuals
    assert visual.caption.startswith("Reef. The water")


def test_rule_ends_table_caption(read_pages):
    table = draw_lines(120, 180, "Table 1: Recovery") + draw_rule(183) + draw_lines(120, 193, "Northern sites")
    (visual,) = read_pages(draw_paragraph(100) + table + draw_table(197) + draw_paragraph(320)).visuals
    assert (visual.caption, visual.cells.splitlines()[0].strip("| ")) == ("Recovery", "Northern sites")


def test_recurring_logo_is_excluded_from_crop(read_pages):
    logo = draw_rectangle(100, 30, 120, 20, "0 0 1")
    figures = [draw_rectangle(100, 100, 200, 90) + draw_lines(100, 210, f"Figure {n}. Reef.") for n in (1, 2)]
    paper = read_pages(draw_paragraph(110, 30), *(logo + figure + draw_paragraph(250) for figure in figures))
    assert list(map(get_colors, paper.visuals)) == [{RED}, {RED}]


def test_sideways_footer_is_excluded_from_rotated_table(read_pages):
    table = draw_lines(70, 300, "Table 1: Recovery.") + draw_rectangle(70, 310, 300, 0.6, "0 0 0")
    table += "".join(draw_row(325 + 14 * index, "North", "21", "3") for index in range(3))
    page = f"q 0 1 -1 0 800 0 cm\n{table}Q\n" + draw_rectangle(300, 745, 60, 6, "0 0 1")
    (visual,) = read_pages(draw_paragraph(100, 30), page).visuals
    assert get_colors(visual) == set()


def test_algorithm_beside_figure_is_excluded_from_crop(read_pages):
    text_page = draw_lines(50, 100, *[FILLER] * 30) + draw_lines(300, 100, *[FILLER] * 30)
    page = draw_lines(50, 112, "Algorithm 1 Sampling", font="bold") + draw_lines(60, 130, "x = 1", "y = 2", size=8)
    page += "".join(draw_rectangle(50, top, 230, 0.6, "0 0 0") for top in (100, 116, 148))
    page += draw_rectangle(300, 100, 210, 90) + draw_lines(300, 205, "Figure 1. Reef.")
    assert get_size(read_pages(text_page, page).visuals[0]) == pytest.approx((210, 90), abs=1)


def test_description_of_additional_file_is_no_caption(read_pages):
    entry = draw_lines(50, 180, "Additional file 1", size=12, font="bold") + draw_lines(50, 196, "Table S1. Sites.")
    assert read_pages(draw_paragraph(100) + entry + draw_table(210)).visuals == []


def test_legend_among_inline_figures_is_not_paired_with_appended_page(read_pages):
    inline = draw_paragraph(100, 20) + draw_rectangle(100, 400, 200, 90) + draw_lines(100, 510, "Figure 1. Reef.")
    pages = [inline]
    for number in (2, 3):
        legend = draw_paragraph(100, 30) + draw_lines(50, 700, f"Figure {number}. Bay.")
        pages += [legend, draw_paragraph(100) + draw_rectangle(100, 200, 300, 200)]
    forms = [draw_rectangle(100, 100, 300, 200, "0 0 1")] * 2
    assert list(map(get_colors, read_pages(*pages, *forms).visuals)) == [{RED}] * 3


@pytest.mark.parametrize("text", ["author@example.org", "Listing 2. The sampling script."])
def test_affiliation_or_listing_above_figure_is_excluded_from_crop(read_pages, text):
    figure = draw_lines(150, 185, text, size=9) + draw_rectangle(100, 192, 200, 90)
    page = draw_paragraph(100) + figure + draw_lines(100, 300, "Figure 1. Reef.") + draw_paragraph(340)
    assert get_size(read_pages(page).visuals[0]) == pytest.approx((200, 90), abs=1)


def test_margin_stamp_does_not_rotate_page_of_figure(read_pages):
    stamp = f"q 0 1 -1 0 590 20 cm BT /text 4 Tf ({FILLER * 6}) Tj ET Q\n"
    page = stamp + draw_rectangle(100, 100, 200, 90) + draw_lines(100, 210, "Figure 1. Reef.")
    (visual,) = read_pages(draw_paragraph(100, 30), page).visuals
    assert get_size(visual) == pytest.approx((200, 90), abs=1)


def test_arrow_before_label_is_ignored(read_pages):
    caption = "BT /bold 8 Tf 100 520 Td (b ) Tj /text 8 Tf (Fig. 1 Colonies.) Tj ET\n"
    (visual,) = read_pages(draw_paragraph(100) + draw_rectangle(100, 170, 200, 90) + caption).visuals
    assert (visual.label, visual.caption) == ("Fig. 1", "Colonies.")
