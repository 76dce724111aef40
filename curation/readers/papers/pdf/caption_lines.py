"""Decides which lines start and continue a caption."""

import re

from curation.readers.papers.document import LABEL
from curation.readers.papers.pdf.blocks import CAPTION, SENTENCE_END, TextBlock
from curation.readers.papers.pdf.lines import LINE_END_HYPHEN, TextLine, split_at_gaps
from curation.readers.papers.pdf.pages import Page
from curation.readers.papers.pdf.style import BodyStyle

_OPEN_END = re.compile(r"(\b(of|the|and|in|to|for|with|by)|[,\x02-])$")


def can_start_caption(line: TextLine) -> bool:
    """Distinguish `Table 2: Results` from `Table 2 shows` by the delimiter, the next word or the label's font."""
    if not (match := CAPTION.match(line.text)):
        return False
    if (match["kind"] or "").lower().endswith("s"):  # `Figures 1–3.` labels a plate
        return bool(match["range"] and match["delimiter"]) and TextLine(line.words[:1]).is_bold
    remainder = line.text[match.end() :]
    if line.text[0].islower() and remainder and line.words[0].font == line.font:
        return False  # Only a font of small capitals may store a label in lowercase.
    if match["delimiter"] or not remainder:
        return True
    if line.words[0].font != line.font:
        return not re.match(r"([a-z]+s|and|for|in|of) ", remainder)
    return (line.gap_count < 3 or match["kind"].isupper()) and not re.match(r"(?!cont)[a-z-]{2,}\b|[,;)&]", remainder)


def is_caption_start(line: TextLine, body: BodyStyle) -> bool:
    """Exclude a caption that a figure merely depicts, and `Figure 2 (left) shows` in the body's style."""
    label = line.words[0]
    if not can_start_caption(line) or max(label.size, line.size) < 0.55 * body.size:
        return False
    if label.text.islower():
        return label.font != body.font
    if abs(line.size - body.size) > 0.3 or line.font != body.font or label.text.isupper():
        return True
    if label.font == body.font and label.text in ("Figure.", "Table."):
        return False
    opening = r"([^\w\s] )?([(\d]|[a-z]+\b)" if label.font == body.font else r"([-–] )?[a-z]+\b"
    return not re.match(rf"{LABEL}([–-]\d+)? (?!\W*cont|\W+ [\d(]){opening}", line.text)


def split_caption_line(line: TextLine, caption: TextBlock | None, page: Page, body: BodyStyle) -> list[TextLine]:
    """Separate a line of `caption`, or a first line, from the next column's text or a panel letter on its baseline."""
    if not line.gap_count or not (caption or is_caption_start(line, body)):
        return [line]
    groups = split_at_gaps(line.words, 1.3 * line.size)
    count = len(groups[0]) + len(groups[1]) * (len(groups[0]) < 3 and not caption)
    if count == len(line.words):
        return [line]
    head, tail = TextLine(line.words[:count]), TextLine(line.words[count:])
    right = max(other.box.right for other in [head, *(caption.lines if caption else [])])
    is_next_column = any(right < column.left < tail.box.left + 2 for column in body.columns[page.index % 2])
    is_foreign = (count > 2 or caption is not None) and (is_next_column or tail.size > head.size + 1)
    if caption and caption.lines[0].text[0] == "T":  # A side caption shares baselines with its table's rows.
        last = caption.lines[-1]
        is_next_line = abs(head.box.left - last.box.left) < 2 and head.baseline - last.baseline < 1.42 * last.size
        is_foreign |= is_next_line and head.size == last.size and len(last.words) > 2
    return [head, tail] if is_foreign and tail.box.left > right else [line]


def is_line_fragment(line: TextLine, fragment: TextLine) -> bool:
    """Whether `fragment` continues `line` after a radical, a fraction or stacked indices, which split a line."""
    offset, gap = abs(fragment.baseline - line.baseline), fragment.box.left - line.box.right
    is_adjacent = -6 * line.size < gap < line.size and fragment.box.left > line.box.left + 4 * line.size
    max_offset = 0.95 if fragment.box.width < 6 * line.size else 0.3
    return is_adjacent and offset < max_offset * line.size and not can_start_caption(fragment)


def is_caption_continuation(caption: TextBlock, line: TextLine, body: BodyStyle) -> bool:
    """Decide by the position of `line`: on the caption's last baseline, in the next column, or below."""
    first, last = caption.lines[0], caption.lines[-1]
    size = max(line.size, last.size, first.size * _is_uppercase(line), 1)
    step = (line.baseline - last.baseline) / size
    ends_sentence = SENTENCE_END.search(last.text)
    if is_caption_start(line, body) and (ends_sentence or step < 0.5 or step > 1.5):
        return False
    is_label_only = last is first and CAPTION.fullmatch(first.text)
    if abs(step) < 0.3:  # The label and the text are drawn separately, or an accent splits the line.
        return bool(is_label_only) or line.box.get_x_gap(last.box) < 0
    if is_label_only:
        is_next_line = 0 < step < max(2.4, 1.3 * body.line_spacing)
        return is_next_line and line.gap_count < 2 and line.box.get_x_gap(last.box) < 3 * size
    if step < 0:
        return _starts_second_column(caption, line, body)
    max_step = max(1.5, 1.15 * body.line_spacing)
    if len(caption.lines) > 1 and (previous_step := (last.baseline - caption.lines[-2].baseline) / size) > 0.8:
        max_step = min(max(max_step, 1.05 * previous_step * (len(first.words) > 7)), 1.3 * previous_step)
    if not ends_sentence and step < 1.4 * max_step and _continues_full_line(caption, line, body):
        return True
    if step > max_step or line.box.get_x_gap(last.box) > 0:
        return False
    is_body_line = abs(line.size - body.size) < 0.3 and body.font in line.fonts and line.box.width > 0.85 * body.width
    is_centered = abs(last.box.center_x - line.box.center_x) < last.size
    if is_body_line and last.box.width < (0.9 if is_centered else 0.75 if ends_sentence else 0) * line.box.width:
        return False
    if ends_sentence:
        return _starts_next_sentence(caption, line)
    if step < 1.35 and abs(line.box.left - first.box.left) < 2 and line.gap_count < 2:
        return abs(line.size - last.size) < (0.35 * size if len(line.words) < 5 else 1.6)
    return _is_same_size(line, last) and not _has_cells(line)


def _has_cells(line: TextLine) -> bool:
    """A justified line may have one gap after a sentence, which is narrower than most gaps between cells."""
    return line.gap_count > (len(line.words) > 6 and len(split_at_gaps(line.words, 2.5 * line.size)) == 1)


def _is_same_size(line: TextLine, other: TextLine) -> bool:
    """Small capitals have two sizes."""
    return abs(line.size - other.size) < 0.6 or (_is_uppercase(line) and _is_uppercase(other))


def _is_uppercase(line: TextLine) -> bool:
    """A formula in a line of small capitals keeps its lowercase letters."""
    return sum(map(str.isupper, line.text)) > 3 * sum(map(str.islower, line.text))


def _starts_second_column(caption: TextBlock, line: TextLine, body: BodyStyle) -> bool:
    """Whether `line` continues a caption that is set in two columns under a full-width figure."""
    first, last = caption.lines[0], caption.lines[-1]
    is_beside = abs(line.baseline - first.baseline) < 3 and 0 < line.box.left - last.box.right < 0.5 * body.width
    is_caption_text = len(line.words) > 5 and not line.gap_count and (line.font, line.size) != (body.font, body.size)
    return is_beside and is_caption_text and last is not first and _is_same_size(line, last)


def _continues_full_line(caption: TextBlock, line: TextLine, body: BodyStyle) -> bool:
    """Whether `line` goes on in mid-sentence, although a formula or code alters its spacing or size."""
    first, last = caption.lines[0], caption.lines[-1]
    is_last_line = line.text.endswith(".") and line.size <= last.size
    is_hyphenated = last.text.endswith(LINE_END_HYPHEN)
    has_same_size = abs(line.size - last.size) < 1.6 or is_last_line or is_hyphenated
    is_body_line = line.size == body.size and not (is_last_line and line.box.width < 0.9 * body.width)
    is_wide = last is not first or (first.box.width > 0.95 * body.width and not is_body_line)
    is_full = is_wide and abs(last.box.right - first.box.right) < 3 * last.size
    is_aligned = abs(line.box.left - last.box.left) < 2 and has_same_size
    is_mid_sentence = not line.text[0].isupper() or bool(_OPEN_END.search(last.text))
    is_justified = abs(line.box.right - last.box.right) < 1 and line.text[0].islower() and line.font == last.font
    return is_full and is_aligned and is_mid_sentence and (is_justified or not _has_cells(line))


def _starts_next_sentence(caption: TextBlock, line: TextLine) -> bool:
    """Whether `line` is more of `caption`, and not a header cell that follows it."""
    first, last = caption.lines[0].box, caption.lines[-1].box
    fits_last_line = line.box.width < min(0.3 * first.width, first.width - last.width)
    if fits_last_line and "table" in caption.lines[0].text[:25].lower() and not SENTENCE_END.search(line.text):
        return False
    left, _, right, _ = line.box
    offsets = left - first.left, left - last.left, line.box.center_x - last.center_x, right - last.right
    return _is_same_size(line, caption.lines[-1]) and not _has_cells(line) and min(map(abs, offsets)) < 2 * line.size
