"""Decides which text of a page cannot be part of a figure or table."""

import re
from collections.abc import Iterator

from curation.readers.papers.pdf.blocks import TextBlock
from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.lines import split_at_gaps
from curation.readers.papers.pdf.style import BodyStyle

_SEPARATOR = re.compile(
    r"Listing \d+[.:]|https://doi\.org/\S+\.[tg]\d{3}$|Appendix [A-Z]\d?\. |(?i:(\w+ ){0,2}figures( and tables)?)$"
)
"""The caption of a listing, the DOI that ends a figure or table, or a heading above the figures after the text."""
_SUBCAPTION = re.compile(r"\([a-h]\) [A-Z]")
_PLAIN_WORD = re.compile(r"(?<!\S)[A-Za-z][a-z]+[.,]?(?!\S)")
_OPERATOR = re.compile(r"[=(){}\[\]<>|;←-⋿]")


def find_obstacle_blocks(blocks: list[TextBlock], frames: list[Box], body: BodyStyle, text_area: Box) -> set[TextBlock]:
    """`frames` are the page's large graphics and ruled areas. Any text inside one may belong to a visual."""
    fragments = {*_find_split_lines(blocks, body), *_find_paragraph_ends(blocks, body)}

    def is_obstacle(block: TextBlock) -> bool:
        if block.role in ("caption", "margin"):
            return True
        if any(frame.contains(block.box) for frame in frames):
            return False
        if block.role not in ("prose", "other") or block in fragments or _SEPARATOR.match(block.text):
            return True
        if block.text.isdecimal() and block.size > 0.8 * body.size and block.box.get_y_gap(text_area) > 8:
            return True  # a page number
        if block.page.index == 0 and _is_front_matter(block, frames, body):
            return True
        if block.box.left > text_area.right and block.word_count > 3 * len(block.lines) > 3:
            return block.page.box.width < block.page.box.height  # a sidebar, unless the page holds a rotated table
        is_paragraph = block.role == "prose" or _is_small_print_paragraph(block, body)
        return is_paragraph and not _is_text_of_visual(block, frames, body)

    return set(filter(is_obstacle, blocks))


def _is_front_matter(block: TextBlock, frames: list[Box], body: BodyStyle) -> bool:
    """Whether `block`, on the first page, is a centered title or line of authors, an address or the abstract."""
    box, page = block.box, block.page.box
    is_centered = abs(box.center_x - page.center_x) < 15 and box.top < page.bottom / 3
    is_authors = is_centered and all(frame.top > box.bottom + 8 for frame in frames if frame.height > 60)
    is_abstract = block.word_count > 5 * len(block.lines) > 40
    return "@" in block.text or (block.size > 0.85 * body.size and (is_authors or is_abstract))


def _is_small_print_paragraph(block: TextBlock, body: BodyStyle) -> bool:
    """Whether `block` is a methods paragraph or a reference in another size than the body's."""
    span = body.get_span(block.page, block.box)
    if re.match(r"\[?\d+[.\]] [A-Z].*\b(19|20)\d\d\b", block.text) and block.word_count > 6 * len(block.lines) - 6 > 0:
        return 0.8 * span.width < block.box.width < 1.05 * body.width
    full_line_count = sum(line.box.width > 0.85 * span.width and not line.gap_count for line in block.lines)
    is_dense = full_line_count > (1 if block.size > body.size else 3) and block.word_count > 5 * len(block.lines)
    return is_dense and block.size > 0.75 * body.size and abs(block.box.left - span.left) < 3


def _is_text_of_visual(paragraph: TextBlock, frames: list[Box], body: BodyStyle) -> bool:
    """Whether `paragraph` is a subcaption, a table's last rows with its notes, a text panel, code or mathematics."""
    box, lines, span = paragraph.box, paragraph.lines, body.get_span(paragraph.page, paragraph.box)
    is_small = paragraph.size < 0.95 * body.size
    if _SUBCAPTION.match(paragraph.text) and (is_small or any(frame.overlaps(box.pad(20)) for frame in frames)):
        return True
    may_be_rows = len(lines) == 1 or any(line.gap_count for line in lines)
    if may_be_rows and any(frame.overlaps(lines[0].box, 6) for frame in frames):
        return True
    # Body text that wraps around a figure touches an edge of its column.
    is_panel = box.width < 0.75 * body.width and min(box.left - span.left, span.right - box.right) > 30
    return is_panel or (paragraph.page.index > 0 and _is_notation(paragraph, body))


def _is_notation(block: TextBlock, body: BodyStyle) -> bool:
    words = [word for line in block.lines for word in line.words]
    if 4 * sum(word.font == body.font and len(word.text) > 2 for word in words) > len(words):
        return False
    has_few_words = 2 * len(_PLAIN_WORD.findall(block.text)) < len(words) < 6 * len(_OPERATOR.findall(block.text))
    return has_few_words or all(map(body.is_code, block.lines))


def _get_fragments(blocks: list[TextBlock], body: BodyStyle) -> list[TextBlock]:
    """Return the unclassified blocks that have the size of body text or of its indices."""
    return [block for block in blocks if block.role == "other" and 0.65 * body.size < block.size < 1.1 * body.size]


def find_equations(blocks: list[TextBlock], graphics: list[Box], frames: list[Box], body: BodyStyle) -> Iterator[Box]:
    """Yield the extent of each equation that has a number, or that completes the sentence above it."""
    blocks = [block for block in blocks if not any(frame.contains(block.box) for frame in frames)]
    fragments = _get_fragments(blocks, body)
    brackets = [box for box in graphics if box.width < 15 and 15 < box.height < 80]
    parts = [box for box in (*(block.box for block in fragments), *brackets) if not any(map(box.overlaps, frames))]
    paragraphs = [block for block in blocks if block.role == "prose" and not block.text.endswith(".")]
    lead_ins = [block.box for block in paragraphs if block.lines[-1].box.width < 0.95 * body.width]
    captions = [block.box for block in blocks if block.role == "caption"]
    for block in blocks:
        if block.role == "formula" or (block in fragments and "=" in block.text and block.size > 0.85 * body.size):
            box, span = block.box, body.get_span(block.page, block.box)
            for _ in range(4):  # An equation has up to this many rows above and below its main one.
                box = Box.from_boxes(
                    [box, *(part for part in parts if box.get_y_gap(part) < 6 and span.get_x_gap(part) < 0)]
                )
            is_captioned = any(_is_below(caption, [box], 20) for caption in captions)
            if block.role == "formula" or (_is_below(box, lead_ins, 15) and not is_captioned):
                yield box


def _find_split_lines(blocks: list[TextBlock], body: BodyStyle) -> Iterator[TextBlock]:
    """Yield the parts of body lines that inline formulas split into several blocks."""
    fragments = _get_fragments(blocks, body)
    for block in fragments:
        span, first = body.get_span(block.page, block.box), block.lines[0]
        if (first.font, first.size) == (body.font, body.size) and abs(first.box.left - span.left) < 3:
            band = span._replace(top=first.box.top, bottom=first.box.bottom)
            parts = [other for other in fragments if other.box.overlaps(band, 3)]
            words = [word for part in parts for line in part.lines if line.box.overlaps(band, 3) for word in line.words]
            words.sort(key=lambda word: word.box.left)
            is_full = len(words) > 6 and abs(words[-1].box.right - span.right) < 3
            if is_full and len(split_at_gaps(words, body.size)) == 1:
                yield from parts


def _find_paragraph_ends(blocks: list[TextBlock], body: BodyStyle) -> Iterator[TextBlock]:
    """Yield the short sentences in the body's style that directly follow a paragraph or an equation."""
    paragraphs = [b.box for b in blocks if b.role == "formula" or (b.role == "prose" and len(b.lines) > 1)]
    for block in _get_fragments(blocks, body):
        if (block.lines[0].font, block.size) == (body.font, body.size) and not block.is_tabular:
            indent = block.box.left - body.get_span(block.page, block.box).left
            if block.word_count > 3 and -3 < indent < 25 and _is_below(block.box, paragraphs, 1.3 * body.size):
                yield block


def _is_below(box: Box, others: list[Box], max_gap: float) -> bool:
    return any(other.top < box.top and other.get_x_gap(box) < 0 and other.get_y_gap(box) < max_gap for other in others)


def find_algorithms(graphics: list[Box], blocks: list[TextBlock]) -> Iterator[Box]:
    """Yield the extent of each `Algorithm 1`, which has a rule below its title and one at its end."""
    rules = sorted((box for box in graphics if box.width > 100 and box.height < 15), key=lambda box: box.top)
    for box in (block.lines[0].box for block in blocks if re.match(r"(Algorithm|ALGORITHM) \d", block.text)):
        below = [rule for rule in rules if rule.top > box.top + 2 and rule.get_x_gap(box) < 0]
        below = [rule for rule in below if abs(rule.width - below[0].width) < 3][:2]
        above = [rule for rule in rules if -8 < rule.top - box.top <= 2 and rule.get_x_gap(box) < 0]
        if len(below) == 2 and (above or below[0].top < box.bottom + 20):
            yield Box.from_boxes([box, *above, *below]).pad(1)
