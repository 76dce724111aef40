"""Builds sections and paragraphs from classified blocks."""

import re
from collections.abc import Callable, Iterator
from itertools import combinations

from curation.readers.papers.document import Paragraph, Section, is_body
from curation.readers.papers.pdf.blocks import SENTENCE_END, TextBlock
from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.heading_levels import assign_levels
from curation.readers.papers.pdf.style import BodyStyle
from curation.readers.papers.pdf.titles import ABSTRACT, STANDARD_TITLE, split_number

_FOOTNOTE_MARK = re.compile(r"[*∗†‡§¶©]|\d{1,2} ?[A-Za-z]|Permission to|Copyright")
_KEYWORDS = re.compile(
    r"key ?words|index terms|general terms|ccs concepts|acm reference|categories and subject|citation:", re.IGNORECASE
)
_FIRST_REFERENCE = re.compile(r"\[1\] ?(a\) )?([A-Z]\.[ -]|[A-Z]\w+, [A-Z]\.)")
_MAX_ABSTRACT_WORDS = 450
_MAX_NOTE_WORDS = 250
"""More small print on the first page is an abstract, under an author list that resembles a paragraph."""


def sort_into_reading_order(blocks: list[TextBlock]) -> list[TextBlock]:
    """Keep a page's drawing order, unless two of its paragraphs are drawn in reverse."""
    paragraphs = [block for block in blocks if block.role == "prose"][:100]
    if not any(_is_read_before(later, earlier) for earlier, later in combinations(paragraphs, 2)):
        return blocks
    bands: list[list[TextBlock]] = []
    for block in sorted(blocks, key=lambda block: block.box.top):
        # A block that bridges the columns above it, or that lies in one column under such a block, starts a band.
        if bands and not any(_is_spanning(other.box, paragraphs) for other in (block, bands[-1][-1])):
            bands[-1].append(block)
        else:
            bands.append([block])
    right_edges = sorted(
        {block.box.right for block in paragraphs if not _is_spanning(block.box, paragraphs) and len(block.lines) > 2}
    )
    return [
        block
        for band in bands
        for block in sorted(band, key=lambda block: sum(right < block.box.left + 2 for right in right_edges))
    ]


def _is_read_before(block: TextBlock, other: TextBlock) -> bool:
    """Whether `block` is above `other` in its column, or beside it in an earlier column."""
    if block.box.get_x_gap(other.box) < -20:
        return block.box.bottom <= other.box.top
    is_beside = block.box.right < other.box.left and block.box.get_y_gap(other.box) < -3 * block.size
    return is_beside and min(len(block.lines), len(other.lines)) > 3


def _is_spanning(box: Box, paragraphs: list[TextBlock]) -> bool:
    """Whether `box` extends over two paragraphs that are in different columns."""
    boxes = [block.box for block in paragraphs if block.box.get_x_gap(box) < -10 and len(block.lines) > 2]
    return bool(boxes) and max(other.left for other in boxes) > min(other.right for other in boxes)


def build_sections(blocks: list[TextBlock], body: BodyStyle, dehyphenate: Callable[[str], str]) -> list[Section]:
    notes = _find_title_page_notes(blocks, body)
    flow = [block for block in blocks if block not in notes and _is_in_flow(block, body)]
    abstract, flow = _split_front_matter(list(_insert_references_heading(flow)), body)
    sections = [Section(("Abstract",)), Section(())]
    for block in abstract:
        _append_text(sections[0], block)
    if abstract and (word := ABSTRACT.match(sections[0].paragraphs[0].text)):
        sections[0].paragraphs[0].text = sections[0].paragraphs[0].text[word.end() :]
    levels = assign_levels(flow)
    path: list[TextBlock] = []
    body_path = path
    for block in flow:
        is_excluded = bool(path) and not is_body(split_number(path[-1])[1])
        if is_excluded and path[-1].page.index == 0 < block.page.index:  # A note on the title page ends with it.
            path, is_excluded = body_path, False
            sections.append(Section(_format_path(path, dehyphenate)))
        body_path = body_path if is_excluded else path
        if block.role == "heading":
            if is_excluded and _is_subordinate(block, path[-1]):
                continue
            path = [*(outer for outer in path if levels[outer] < levels[block] and is_body(outer.text)), block]
            sections.append(Section(_format_path(path, dehyphenate)))
        elif not is_excluded and is_body(re.split("[.:]", block.text)[0]) and not _KEYWORDS.match(block.text):
            _append_text(sections[-1], block)
    for section in sections:
        texts = (dehyphenate(paragraph.text).strip() for paragraph in section.paragraphs)
        section.paragraphs = [Paragraph(text) for text in texts if text]
    return [section for section in sections if section.paragraphs]


def _insert_references_heading(flow: list[TextBlock]) -> Iterator[TextBlock]:
    """Many physics and chemistry journals print the references without a heading."""
    for previous, block in zip([None, *flow], flow, strict=False):
        if block.page.index and _FIRST_REFERENCE.match(block.text) and previous and previous.role != "heading":
            heading = TextBlock(block.page, block.lines[:1], "heading")
            heading.text = "References"
            yield heading
        yield block


def _format_path(path: list[TextBlock], dehyphenate: Callable[[str], str]) -> tuple[str, ...]:
    return tuple(dehyphenate(heading.text).rstrip(".:") for heading in path)


def _is_subordinate(heading: TextBlock, excluded: TextBlock) -> bool:
    """Whether `heading` is a part of the back matter under `excluded`. A reference can resemble a heading."""
    if split_number(heading)[0] or STANDARD_TITLE.fullmatch(heading.text):
        return False
    return heading.size < excluded.size - 0.5 or heading.text.endswith(".") > excluded.text.endswith(".")


def _find_title_page_notes(blocks: list[TextBlock], body: BodyStyle) -> set[TextBlock]:
    """Return the small print under the first page's paragraphs: addresses, dates and the imprint."""
    first_page = [block for block in blocks if block.page.index == 0]
    paragraphs = [block.box for block in first_page if block.role == "prose" and len(block.lines) > 2]
    notes = set()
    for block in first_page:
        if block.role == "other" and block.size < 0.95 * body.size and block.box.top > 0.6 * block.page.box.bottom:
            bottoms = [box.bottom for box in paragraphs if box.get_x_gap(block.box) < 0]
            if bottoms and max(bottoms) < block.box.top:
                notes.add(block)
    return notes if sum(block.word_count for block in notes) <= _MAX_NOTE_WORDS else set()


def _is_in_flow(block: TextBlock, body: BodyStyle) -> bool:
    """Whether `block` is running text. Abstracts and methods may be in small print; footnotes and sidebars are out."""
    if block.role != "other":
        return block.role in ("prose", "formula", "heading")
    scale = block.size / max(body.size, 1)
    if scale < 0.95 and _FOOTNOTE_MARK.match(block.text) and block.box.top > 0.6 * block.page.box.bottom:
        return False
    return (0.75 if _is_paragraph(block, body) else 0.85) <= scale <= 1.25 or bool(ABSTRACT.match(block.text))


def _is_paragraph(block: TextBlock, body: BodyStyle) -> bool:
    is_wide = block.box.width > 0.6 * body.width and not block.is_tabular
    return is_wide and len(block.lines) > 2 and block.word_count > 4 * len(block.lines)


def _split_front_matter(flow: list[TextBlock], body: BodyStyle) -> tuple[list[TextBlock], list[TextBlock]]:
    """Return the blocks of the abstract and those after it. The title and the authors are dropped."""
    front = [block for block in flow if block.page.index < flow[0].page.index + 3]
    is_introduction = [block.role == "heading" and block.text.lower().endswith("introduction") for block in front]
    first_section = [*is_introduction, True].index(True)
    start = next((index for index, block in enumerate(front[:first_section]) if ABSTRACT.match(block.text)), None)
    if start is None:
        first_text = (
            index
            for index, block in enumerate(front[:first_section])
            if (block.role == "prose" or _is_paragraph(block, body))
            and len(re.findall(r"\b[a-z]{2}", block.text)) > block.word_count / 2
        )
        start = next(first_text, first_section if first_section < len(front) else 0)
        while start and flow[start - 1].role == "heading" and flow[start - 1].size < 1.5 * body.size:
            start -= 1
        return [], flow[start:]
    first = start + bool(ABSTRACT.fullmatch(flow[start].text))
    end, word_count = first, 0
    for block in flow[first:]:
        if block.role == "heading" and not word_count and not split_number(block)[0] and end < first_section:
            return [], flow[start:]  # a structured abstract with its own subheadings
        if block.role == "heading" or _KEYWORDS.match(block.text):
            break
        # An introduction without a heading differs from the abstract in size, font or width.
        if word_count > 30 and SENTENCE_END.search(flow[end - 1].text):
            reference = max(flow[first:end], key=lambda other: len(other.lines))
            has_other_font = all(reference.lines[-1].font not in line.fonts for line in block.lines)
            has_other_width = (
                len(block.lines) > 2 and abs(block.box.width - reference.box.width) > 0.07 * reference.box.width
            )
            has_other_style = abs(block.size - reference.size) > 0.4 or has_other_font or has_other_width
            if has_other_style or word_count + block.word_count > _MAX_ABSTRACT_WORDS:
                break
        end, word_count = end + 1, word_count + block.word_count
    return flow[first:end], flow[end:]


def _append_text(section: Section, block: TextBlock) -> None:
    """Add `block` as a paragraph, or to the paragraph that a column break, a visual or a formula interrupted."""
    paragraphs = section.paragraphs
    may_continue = paragraphs and not block.is_indented
    if may_continue and (not SENTENCE_END.search(paragraphs[-1].text[-40:]) or block.text[0].islower()):
        paragraphs[-1].text += f" {block.text}"
    else:
        paragraphs.append(Paragraph(block.text))
