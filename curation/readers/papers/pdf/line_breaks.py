"""Decides whether a line continues the block before it. Captions have their own rules."""

import re
from typing import Literal

from curation.readers.papers.pdf.blocks import SECTION_NUMBER, SENTENCE_END, TextBlock
from curation.readers.papers.pdf.caption_lines import is_caption_start
from curation.readers.papers.pdf.lines import TextLine
from curation.readers.papers.pdf.style import BodyStyle

_SUBSECTION_START = re.compile(r"\d{1,2}(\.\d{1,2})+\.? [A-Z]")
_MAX_HEADING_LINES = 4


class LineBreak:
    """The break between the last line of `block` and `line`."""

    def __init__(self, block: TextBlock, line: TextLine, body: BodyStyle) -> None:
        self.block, self.line, self.body = block, line, body
        self.last = last = block.lines[-1]
        self.is_after_short_line = last.box.width < 0.85 * body.width
        self.is_after_sentence = bool(SENTENCE_END.search(last.text))
        self.is_emphasized, self.was_emphasized = body.is_emphasized(line), body.is_emphasized(last)
        has_gaps = last.gap_count or line.gap_count
        self.is_run_on = last.words[-1].style == line.words[0].style and not (self.is_after_short_line or has_gaps)
        """A run-in title may have another style than its paragraph, and may end on either line."""

    def classify(self) -> Literal["same", "indent", "new"]:
        if self._is_detached() or self._starts_caption() or self._ends_heading() or self._starts_numbered_heading():
            return "new"
        line, last, body = self.line, self.last, self.body
        if self.is_after_sentence and not line.words[0].text.islower():
            if self.is_emphasized and line.font != last.font and line.box.width < 0.85 * body.width:
                return "new"
            if 0.6 * line.size < line.box.left - last.box.left < 5 * line.size and not self.was_emphasized:
                return "indent"
            if self.is_after_short_line and last.box.right < line.box.right - 0.15 * body.width:
                return "new"
        return "same"

    def _is_detached(self) -> bool:
        """Whether the lines differ in size or position, or text follows directly below a table."""
        line, last, body = self.line, self.last, self.body
        step = (line.baseline - last.baseline) / max(line.size, 1)
        spacing = body.line_spacing if line.size >= 0.9 * body.size else max(1.3, min(body.line_spacing, 1.5))
        is_small_capitals = line.text.isupper() and last.text.isupper()
        return (
            (abs(line.size - last.size) > (0.25 * last.size if is_small_capitals else 0.6) and not self.is_run_on)
            or not 0 < step < 1.22 * spacing
            or line.box.get_x_gap(last.box) > 0
            or (len(line.words) > 7 and line.font not in last.fonts and last.gap_count > line.gap_count == 0)
        )

    def _starts_caption(self) -> bool:
        has_new_font = self.line.words[0].font not in self.last.fonts
        is_separate = self.is_after_short_line or self.is_after_sentence or has_new_font
        return is_separate and is_caption_start(self.line, self.body)

    def _ends_heading(self) -> bool:
        line, last, lines, is_short = self.line, self.last, self.block.lines, self.is_after_short_line
        may_be_heading = len(lines) <= _MAX_HEADING_LINES and all(map(self.body.is_emphasized, lines))
        has_new_font = line.font != last.font and not self.is_run_on
        is_mid_sentence = line.text[0].islower() and line.words[0].text.islower()  # unlike `mRNA`
        if may_be_heading and has_new_font and not is_mid_sentence and (is_short or not self.is_emphasized):
            return True
        if not line.text[0].isupper():
            return False
        is_narrow = len(lines) == 1 and last.box.width < min(0.4 * self.body.width, line.box.width / 1.2)
        is_above_subheading = self.was_emphasized and is_narrow and abs(line.box.left - last.box.left) < 2
        is_uppercase = len(last.text) > 6 and last.text.isupper() and not line.text.isupper()
        is_uppercase_title = is_uppercase and (self.was_emphasized or is_narrow)
        is_plain_title = len(lines) == 1 and not self.was_emphasized and bool(_SUBSECTION_START.match(last.text))
        return is_above_subheading or (is_short and (is_uppercase_title or is_plain_title))

    def _starts_numbered_heading(self) -> bool:
        line = self.line
        is_subsection = _SUBSECTION_START.match(line.text) and line.words[1].font != self.body.font
        if is_subsection and (self.is_after_sentence or self.is_after_short_line):
            return True
        is_numbered = self.is_emphasized and bool(SECTION_NUMBER.match(line.text))
        return is_numbered and (self.was_emphasized or self.is_after_sentence)
