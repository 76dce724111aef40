"""The stages of reading a PDF, in order."""

import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import pairwise

from curation.errors import RowError
from curation.readers.papers.document import Paper, find_doi, find_licence, link_by_label
from curation.readers.papers.pdf.blocks import TextBlock
from curation.readers.papers.pdf.bookmarks import locate_bookmarks, read_bookmarks
from curation.readers.papers.pdf.caption_lines import can_start_caption
from curation.readers.papers.pdf.continuations import (
    append_overflowing_legend,
    join_continued_legends,
    join_legend_paragraphs,
    split_captions_at_rules,
    split_wrapped_captions,
)
from curation.readers.papers.pdf.graphics import Graphics, find_graphics
from curation.readers.papers.pdf.grouping import build_blocks
from curation.readers.papers.pdf.headings import mark_certain_headings, select_headings, split_headings
from curation.readers.papers.pdf.lines import LINE_END_HYPHEN
from curation.readers.papers.pdf.pages import Page, open_pdf, read_pages
from curation.readers.papers.pdf.paper_title import find_paper_title
from curation.readers.papers.pdf.regions import Region
from curation.readers.papers.pdf.sections import build_sections, sort_into_reading_order
from curation.readers.papers.pdf.style import BodyStyle, find_headers_and_footers, remove_line_numbers
from curation.readers.papers.pdf.visuals import build_visuals, demote_false_captions, locate_visuals

_MIN_CHARACTERS_PER_PAGE = 60


@dataclass
class Layout:
    pages: list[Page]
    blocks: list[TextBlock]
    """In reading order."""
    body: BodyStyle
    regions: dict[TextBlock, list[Region]]
    metadata_title: str = ""
    bookmarks: dict[int, set[str]] = field(default_factory=dict)


def analyze_layout(data: bytes) -> Layout:
    """Infer the structure from the pages alone. The bookmarks are read, but not applied."""
    pages, graphics, line_number_box = [], {}, None
    with open_pdf(data) as document:
        for pdf_page, page in read_pages(document):
            if _is_reporting_form(page):
                break
            line_number_box = remove_line_numbers(page, line_number_box)
            pages.append(page)
            if any(map(can_start_caption, page.lines)):
                graphics[page] = find_graphics(pdf_page, page)

        def load_graphics(page: Page) -> Graphics:
            with closing(document[page.index]) as pdf_page:
                pdf_page.set_rotation(page.rotation)
                return find_graphics(pdf_page, page)

        layout = _build_layout(pages, lambda page: graphics.get(page) or load_graphics(page))
        layout.bookmarks = read_bookmarks(document)
        with suppress(UnicodeDecodeError):  # an unpaired surrogate
            layout.metadata_title = document.get_metadata_value("Title")
        return layout


def _is_reporting_form(page: Page) -> bool:
    """Whether `page` starts the checklist that Nature's journals append to a paper."""
    texts = [line.text for line in page.lines]
    return page.index > 0 and "Reporting Summary" in texts and any("Corresponding author(s)" in text for text in texts)


def _build_layout(pages: list[Page], get_graphics: Callable[[Page], Graphics]) -> Layout:
    # A scan often has one line of real text that repeats on each page, such as a library's stamp.
    distinct_lines = {(line.text, round(line.baseline / 10)) for page in pages for line in page.lines}
    if sum(len(text) for text, _ in distinct_lines) < _MIN_CHARACTERS_PER_PAGE * max(len(pages), 1):
        raise RowError("scanned_pdf")
    body, page_blocks = BodyStyle.from_pages(pages), {}
    margin_lines = find_headers_and_footers(pages, body)
    for page in pages:
        blocks = build_blocks(page, [line for line in page.lines if line not in margin_lines], body)
        if any(block.role == "caption" for block in blocks):
            blocks = list(join_legend_paragraphs(join_continued_legends(blocks), body))
            blocks = list(split_wrapped_captions(split_captions_at_rules(blocks, get_graphics(page).boxes)))
        page_blocks[page] = sort_into_reading_order(blocks)
        page_blocks[page] += [TextBlock(page, [line], "margin") for line in page.lines if line in margin_lines]
    blocks = [block for page in pages for block in page_blocks[page]]
    demote_false_captions(blocks, body)
    for page, next_page in pairwise(pages):
        append_overflowing_legend(page_blocks[page], page_blocks[next_page], body)
    titles = select_headings(blocks, body)
    mark_certain_headings(titles, body)
    regions = locate_visuals(page_blocks, get_graphics, body)
    return Layout(pages, split_headings(blocks, titles), body, regions)


def read_pdf(data: bytes) -> Paper:
    layout = analyze_layout(data)
    layout.blocks = split_headings(layout.blocks, list(locate_bookmarks(layout.blocks, layout.bookmarks)))
    return build_paper(data, layout)


def build_paper(data: bytes, layout: Layout) -> Paper:
    blocks, dehyphenate = layout.blocks, _build_dehyphenator(layout.pages)
    first_page = [block for block in blocks if block.page is blocks[0].page]
    titles = find_paper_title(first_page, layout.body, layout.metadata_title)
    sections = build_sections([block for block in blocks if block not in titles], layout.body, dehyphenate)
    visuals = build_visuals(data, [block for block in blocks if block.role == "caption"], layout.regions, dehyphenate)
    link_by_label(sections, visuals)
    # A DOI in the running text is another paper's.
    imprint = [block.text for block in first_page if block.role == "margin"]
    imprint += [block.text for block in first_page if block.role != "prose" or len(block.lines) <= 2]
    return Paper(
        title=dehyphenate(" ".join(block.text for block in titles)) or None,
        sections=sections,
        visuals=visuals,
        doi=find_doi(" ".join(imprint)),
        licence=find_licence(dehyphenate(" ".join(block.text for block in first_page))),
    )


def _build_dehyphenator(pages: list[Page]) -> Callable[[str], str]:
    """Return a function that joins words broken at line ends. The paper's vocabulary shows which keep the hyphen."""
    full_text = " ".join(line.text for page in pages for line in page.lines).lower()
    vocabulary = set(re.findall(r"[\w-]+", re.sub(rf"\b\w+{LINE_END_HYPHEN} \w+", "", full_text)))

    def join_parts(match: re.Match[str]) -> str:
        head, tail = match[1].lower(), match[2].lower()
        is_compound = (
            f"{head}-{tail}" in vocabulary
            or not match[2][0].islower()
            or ({head, tail} <= vocabulary and min(len(head), len(tail)) > 3)
        )
        return f"{match[1]}-{match[2]}" if is_compound and head + tail not in vocabulary else match[1] + match[2]

    return lambda text: re.sub(rf"\b(\w+){LINE_END_HYPHEN} (\w+)", join_parts, text).replace(LINE_END_HYPHEN, "-")
