"""Blocks of text, and the syntax of captions and section numbers."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from curation.readers.papers.document import LABEL
from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.lines import TextLine
from curation.readers.papers.pdf.pages import Page

CAPTION = re.compile(
    rf"(?P<label>{LABEL}(?:—figure supplement \d+|(?P<range>[–-]\d+)|[a-z](?:[–-][a-z])?(?=[.:]))?"
    r"|(?P<unnumbered>Figure|FIGURE|Table|TABLE)(?=[.:] [A-Z]))"
    r"(?P<delimiter>\s*[.:|—](?!(?<!—)\d|(?<=\.)[a-z]\b)(?:[-–—](?!\d)|\s[-–—](?=\s))?"
    r"|\s+[-–−](?=\s)|\s+[^\w\s(\[,;&=<>+*%#$±“\"](?=\s[A-Z]))?"
    r"(?:\s+|$|(?(delimiter)|(?!)))"
)
SENTENCE_END = re.compile(r"[.!?:][\"”’)\]]?(\s?\^?[\d,–]*)$")
SECTION_NUMBER = re.compile(
    r"(?:(?:§ ?)?\d{1,2}(?:\.\d{1,2})*\.?|[A-Z](?:\.\d{1,2})+\.?|[IVX]+\.|[A-Z]\.(?! [a-z]{4}))\s+(?:\| )?(?=\S)"
)
_WORD = re.compile(r"[^\W\d]{2,}")

type Role = Literal["prose", "formula", "heading", "caption", "legend", "margin", "visual", "other"]


@dataclass(eq=False)
class TextBlock:
    """Consecutive lines in one style. `lines` must be complete before `text` or `box` is read."""

    page: Page
    lines: list[TextLine]
    role: Role = "other"
    is_indented: bool = False

    @cached_property
    def text(self) -> str:
        return " ".join(line.text for line in self.lines)

    @cached_property
    def box(self) -> Box:
        return Box.from_boxes(line.box for line in self.lines)

    @property
    def size(self) -> float:
        """The size of the first line. In a paragraph it is that of the second, which follows any run-in title."""
        return self.lines[len(self.lines) > 2].size

    @property
    def is_tabular(self) -> bool:
        return 2 * sum(line.gap_count > 0 for line in self.lines) > len(self.lines)

    @property
    def word_count(self) -> int:
        return len(_WORD.findall(self.text))


def parse_caption(caption: TextBlock) -> re.Match[str]:
    match = CAPTION.match(caption.text)
    assert match
    return match


def is_table(caption: TextBlock) -> bool:
    match = parse_caption(caption)
    return (match["kind"] or match["unnumbered"])[0] in "Tt"


def is_supplementary(caption: TextBlock) -> bool:
    return bool(re.match(r"(?i:suppl)|\S+ ?S\d", parse_caption(caption)["label"]))
