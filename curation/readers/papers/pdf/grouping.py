"""Groups lines into blocks, and identifies the body text among them."""

import re

from curation.readers.papers.pdf.blocks import SENTENCE_END, Role, TextBlock
from curation.readers.papers.pdf.caption_lines import (
    is_caption_continuation,
    is_caption_start,
    is_line_fragment,
    split_caption_line,
)
from curation.readers.papers.pdf.continuations import is_notice
from curation.readers.papers.pdf.line_breaks import LineBreak
from curation.readers.papers.pdf.lines import TextLine
from curation.readers.papers.pdf.pages import Page
from curation.readers.papers.pdf.style import BodyStyle

_EQUATION_NUMBER = re.compile(r"\([A-Z]?\.?\d{1,3}(\.\d+)?[a-z]?\)")


def build_blocks(page: Page, lines: list[TextLine], body: BodyStyle) -> list[TextBlock]:
    blocks: list[TextBlock] = []
    pending_lines = lines[::-1]
    while pending_lines:
        previous = blocks[-1] if blocks else None
        caption = previous if previous and previous.role == "caption" else None
        line, *remainder = split_caption_line(pending_lines.pop(), caption, page, body)
        pending_lines += remainder
        if caption:
            if is_line_fragment(caption.lines[-1], line):
                caption.lines[-1] = TextLine(caption.lines[-1].words + line.words)
                continue
            relation = "same" if is_caption_continuation(caption, line, body) else "new"
        else:
            relation = LineBreak(previous, line, body).classify() if previous else "new"
        if relation == "same":
            blocks[-1].lines.append(line)
        else:
            role: Role = "caption" if is_caption_start(line, body) else "other"
            blocks.append(TextBlock(page, [line], role, is_indented=relation == "indent"))
    for block in blocks:
        if block.role == "other":
            block.role = _classify_block(block, blocks, body)
    return blocks


def _classify_block(block: TextBlock, page_blocks: list[TextBlock], body: BodyStyle) -> Role:
    """Return `prose` or `formula` only for text that cannot be part of a figure or table."""
    if len(block.lines) == 1 and block.text[0] == "(" and is_notice(block.text):
        return "margin"
    box, span = block.box, body.get_span(block.page, block.box)
    last_word = block.lines[-1].words[-1]
    is_right_aligned = abs(last_word.box.right - span.right) < 4 and abs(last_word.size - body.size) < 0.6
    if is_right_aligned and _EQUATION_NUMBER.fullmatch(last_word.text) and block.word_count < 8:
        return "formula"
    if abs(block.size - body.size) > 0.06 * body.size or block.is_tabular:
        return "other"
    full_lines = [line for line in block.lines if line.box.width > 0.8 * body.width and not line.gap_count]
    indent = box.left - span.left
    is_dense = block.word_count > 3 * len(block.lines)
    fills_column = -3 < indent < 2.5 * body.size and span.right - box.right < 0.1 * body.width
    is_listing = indent > 2.5 * body.size and body.is_code(block.lines[0])
    if is_dense and not is_listing and (len(full_lines) > 1 or (full_lines and fills_column)):
        return "prose"
    if all(body.font not in line.fonts for line in block.lines):
        return "other"
    justified_count = sum(abs(line.box.width - box.width) < 1.5 for line in block.lines)
    is_justified = sum(box.right - line.box.right < 1.5 and not line.gap_count for line in block.lines) > 4
    if is_dense and (is_justified or (justified_count > 2 and min(abs(indent), abs(span.right - box.right)) < 3)):
        return "prose"  # wrapped around a figure
    is_sentence = block.text.endswith((".", ":")) or block.word_count > 4
    may_be_indented = block.word_count > 4 and (full_lines or len(block.lines) == 1) and SENTENCE_END.search(block.text)
    if is_sentence and -2 < indent < (2.5 * body.size if may_be_indented else 2):
        has_neighbor = any(other is not block and other.box.overlaps(span, 3) for other in page_blocks)
        return "other" if has_neighbor else "prose"
    return "other"
