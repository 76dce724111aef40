"""Finds the candidates for section headings: blocks, and openings of paragraphs, that have the form of a title."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from curation.readers.papers.document import is_body
from curation.readers.papers.pdf.blocks import SECTION_NUMBER, TextBlock
from curation.readers.papers.pdf.lines import TextLine
from curation.readers.papers.pdf.style import BodyStyle

ABSTRACT = re.compile(r"(?i:(a r t i c l e i n f o )?a ?b ?s ?t ?r ?a ?c ?t|summary)(\s*[.:—–-]\s*|$|\s+(?=[A-Z]))")
"""Elsevier prints two letter-spaced titles on one line."""
STANDARD_TITLE = re.compile(
    r"introduction|background|related work|(online |materials? and )?methods?|results?( and discussions?)?|discussion"
    r"|conclusions?|experiments|experimental( procedures| section)?|appendix( [a-z]\b.*)?|appendices",
    re.IGNORECASE,
)
_NOT_A_TITLE = re.compile(
    r"(theorem|lemma|proof|definition|corollary|proposition|remark|example|algorithm|listing|step|case|claim|input"
    r"|output|require|figure supplement|source (data|code)|additional file|doi)( \d|\.|:)|key ?words|index terms"
    r"|general terms|ccs concepts|acm (reference|class)|author keywords|categories and sub|continued$"
    r"|available online|.*(=|\d–\d+ \(|—figure \d)",
    re.IGNORECASE,
)
_OTHER_NUMBER = re.compile(r"\d\d?(\) (?=\d?[A-Z])|\.?(?=[A-Z]{4}))")
"""IEEE's `1) Data:`, and a number that PDFium joins to its title, as in `1INTRODUCTION`."""
_APPENDIX_LETTER = re.compile(r"[A-H]\s+(?=[A-Z])")
_LETTER_PREFIX = re.compile(r"^\(?[a-z][).] (?=[A-Z])")
_WORD_START = re.compile(r"(?<![^\s(“\"‘/-])[^\W\d]([a-z]{2}|[A-Z]{2})")
"""The terms of a formula, such as `Jx`, have none."""
_PLAIN_TITLE = re.compile(r"[A-Z][^.:=]{3,120}[\w)?]")
_CITATION = re.compile(r"\b(19|20)\d\d, \d|\b[A-Z]\. \w+, [A-Z]\. ")
_AUTHOR_LIST = re.compile(r"\^[\d,]+.*\^\d|\b[A-Z]\. ?[A-Z]|^[A-Z]\w+ [A-Z]\w+, [A-Z]")
_MAX_RUN_IN_WORDS = 35


class TitleStyle(NamedTuple):
    font: str
    size: int
    is_uppercase: bool
    is_run_in: bool


@dataclass(eq=False)
class Title:
    source: TextBlock
    """The block that starts with the title."""
    block: TextBlock
    """The words of the title. It is `source`, unless a paragraph continues on the title's line."""
    remainder: TextBlock | None = None
    is_anchored: bool = False
    """Whether a paragraph or another anchored title follows closely, unlike in a figure or table."""

    @classmethod
    def from_opening(cls, source: TextBlock, word_count: int) -> Title:
        """Return the first `word_count` words of `source` as a title."""
        head: list[TextLine] = []
        tail: list[TextLine] = []
        for line in source.lines:
            for lines, words in ((head, line.words[:word_count]), (tail, line.words[word_count:])):
                if words:
                    lines.append(line if len(words) == len(line.words) else TextLine(words))
            word_count = max(0, word_count - len(line.words))
        if not tail:
            return cls(source, source)
        return cls(source, TextBlock(source.page, head), TextBlock(source.page, tail, "prose"))

    @cached_property
    def number(self) -> str:
        return split_number(self.block)[0]

    @cached_property
    def text(self) -> str:
        """The title without its number."""
        return split_number(self.block)[1]

    @cached_property
    def style(self) -> TitleStyle:
        """A run-in title may fill its line, and then only its final punctuation identifies it."""
        is_run_in = bool(self.remainder) or self.text.endswith((".", ":"))
        is_uppercase = self.text.isupper() and len(self.text) > 5 and not is_run_in
        return TitleStyle(self.block.lines[0].font, round(self.block.size), is_uppercase, is_run_in)

    @cached_property
    def is_standard(self) -> bool:
        text = self.text.rstrip(".:")
        return bool(STANDARD_TITLE.fullmatch(text) or ABSTRACT.fullmatch(text)) or not is_body(text)


def split_number(heading: TextBlock) -> tuple[str, str]:
    """Return the section number, which may be empty, and the title."""
    match = SECTION_NUMBER.match(heading.text) or _OTHER_NUMBER.match(heading.text)
    words = heading.lines[0].words
    if not match and len(words) > 1 and words[1].box.left - words[0].box.right > 0.6 * heading.size:
        match = _APPENDIX_LETTER.match(heading.text)
    return (match[0].strip("§. |"), heading.text[match.end() :]) if match else ("", heading.text)


def count_number_words(heading: TextBlock) -> int:
    """Return how many words precede the title: the section number, and the `|` that some journals put after it."""
    return heading.text.removesuffix(split_number(heading)[1]).count(" ")


def find_titles(blocks: list[TextBlock], body: BodyStyle) -> list[Title]:
    titles: dict[TextBlock, Title] = {}
    for index, block in reversed(list(enumerate(blocks))):
        if block.role not in ("prose", "other") or block.size < 0.68 * body.size:
            continue
        following = blocks[index + 1 : index + 4]
        if word_count := _count_run_in_words(block, body):
            title = Title.from_opening(block, word_count)
            title.is_anchored = block.role == "prose" or _is_wide_text(block, body)
        elif len(block.lines) <= 4 and len(block.text) <= 220:
            title = Title(block, block)
        else:
            continue
        if _has_title_form(title, body) and _is_prominent(title, following, body) and _ends_line(title, following):
            title.is_anchored |= not title.remainder and _is_followed_by_text(title, following, titles, body)
            titles[block] = title
    return list(reversed(titles.values()))


def _count_run_in_words(block: TextBlock, body: BodyStyle) -> int:
    """Return the length of the phrase that opens `block` in a font of its own, or 0.

    The phrase ends with punctuation or a wide space, where the font changes.
    """
    first_words = block.lines[0].words
    if all(word.font == body.font for word in first_words[:3]):
        return 0
    start = count_number_words(block)
    words = [word for line in block.lines[:4] for word in line.words][:_MAX_RUN_IN_WORDS]
    for index, (last, following) in enumerate(pairwise(words[start:]), start + 1):
        is_spaced = 0.7 * following.size < following.box.left - last.box.right < 1.3 * following.size
        is_genus = re.fullmatch(r"[A-Z]\.", last.text) and following.text.islower()  # C. elegans
        if (last.text.endswith((".", ":", "?")) and not is_genus) or (is_spaced and following.text[0].isupper()):
            fonts = TextLine(words[start:index]).fonts
            if fonts.get(following.font, 0) <= 0.25 * sum(fonts.values()):
                is_in_title_font = TextLine(words[index:]).font in fonts.keys() - {body.font}
                return 0 if is_in_title_font else index
    return 0


def _has_title_form(title: Title, body: BodyStyle) -> bool:
    block, number, text = title.block, title.number, title.text
    first = block.lines[0]
    is_justified = bool(number) and len(block.lines) > 1 and body.is_larger(block.size)
    if not is_justified and sum(line.gap_count for line in block.lines) > count_number_words(block):
        return False
    is_emphasized = text.isupper() or all(map(body.is_emphasized, block.lines)) or bool(number and title.remainder)
    if title.is_standard:
        is_small_capitals = first.is_bold and body.is_larger(block.size)  # Such a font stores lower-case letters.
        return (text[0].isupper() or is_small_capitals) and (is_emphasized or not text.endswith("."))
    text = _LETTER_PREFIX.sub("", text)
    has_word = re.search(r"[^\W\d]{2}", text) if number else re.match(r"[\w“\"‘]", text) and _WORD_START.search(text)
    if not has_word or re.search(r"[,;]$|[=≜⊢≈]|@.*\.\w|://|\d.*\((19|20)\d\d\)\.$", text):
        return False
    if not number[:1].isdigit() and (_CITATION.search(text) or (block.page.index == 0 and _AUTHOR_LIST.search(text))):
        return False
    if number:
        is_superscript = first.words[0].size < 0.8 * block.size  # an affiliation or a footnote
        if is_superscript or number == "0" or re.match(r"\(\W|\[[^]]{4}|[a-z]+\b(?!-)", text):
            return False
        is_short = len(block.lines) < 3 and block.lines[-1].box.width < 0.9 * body.width
        return is_emphasized or ("." in number and is_short and text[0].isupper() and not text.endswith("."))
    is_excluded = _NOT_A_TITLE.match(text) or body.is_code(first) or re.match(r"[a-z-]+(?!\S)", text)
    return is_emphasized and not is_excluded


def _is_prominent(title: Title, following: list[TextBlock], body: BodyStyle) -> bool:
    """Whether `title` is bold, in capitals, or about as large as the body text or the small print that it opens."""
    block, paragraph = title.block, next(iter(following), None)
    is_large = block.size >= 0.87 * body.size
    if is_large or block.lines[0].is_bold or title.text.isupper() or title.is_standard or title.remainder:
        return True
    return (
        paragraph is not None
        and not title.number
        and paragraph.box.width > 0.9 * body.width
        and paragraph.lines[0].font != block.lines[0].font
        and abs(block.box.left - paragraph.box.left) < 2
        and _is_paragraph(paragraph, body)
    )


def _ends_line(title: Title, following: list[TextBlock]) -> bool:
    """Exclude a term of a formula, which other terms adjoin. A subsection's title may contain a formula."""
    box = title.block.box
    neighbors = (other.lines[0].box for other in following if other.page is title.block.page)
    is_adjoined = any(box.get_y_gap(other) < -2 and box.get_x_gap(other) < 8 for other in neighbors)
    return not is_adjoined or title.style.is_run_in or title.is_standard or "." in title.number


def _is_wide_text(block: TextBlock, body: BodyStyle) -> bool:
    return block.word_count > 6 and block.box.width > 0.6 * body.width and not block.is_tabular


def _is_paragraph(block: TextBlock, body: BodyStyle) -> bool:
    return block.role == "other" and _is_wide_text(block, body) and block.size > 0.78 * body.size


def _is_followed_by_text(
    title: Title, following: list[TextBlock], titles: dict[TextBlock, Title], body: BodyStyle
) -> bool:
    block = title.block
    for other in following:
        is_below = other.page is block.page and other.box.bottom > block.box.top
        if is_below and other.box.get_x_gap(block.box) < 3 * body.size:
            if other.box.top - block.box.bottom > (1.2 + body.line_spacing) * max(body.size, block.size):
                return False
            is_centered = abs(block.box.center_x - other.box.center_x) < body.size
            is_indented = block.box.left - other.box.left > 2 * body.size
            if is_indented and not (is_centered or title.number or body.is_aligned(block.page, block.box)):
                return False
            if (next_title := titles.get(other)) and next_title.is_anchored:
                return other.size <= block.size + 0.5 or bool(next_title.remainder)
            if other.role == "prose" or _is_paragraph(other, body):
                return not other.lines[0].words[0].text.islower() or bool(title.number) or block.lines[0].is_bold
    return False


def iter_plain_titles(blocks: list[TextBlock], body: BodyStyle) -> Iterator[Title]:
    """Yield the short lines in the body's style that only blank lines distinguish from it."""
    min_gap = 0.8 * body.line_spacing * body.size
    for previous, block, following in zip(blocks, blocks[1:], blocks[2:], strict=False):
        box, first = block.box, block.lines[0]
        if block.role not in ("prose", "other") or (first.font, first.size) != (body.font, body.size):
            continue
        is_title = len(block.lines) < 3 and _PLAIN_TITLE.fullmatch(block.text) and not block.is_tabular
        is_spaced = box.get_y_gap(previous.box) > min_gap and min_gap < following.box.top - box.bottom < 3 * min_gap
        opens_text = following.role == "prose" and len(following.lines) > 1 and following.text[0].isupper()
        if is_title and is_spaced and opens_text and abs(box.left - following.box.left) < 2 and block.page.index:
            yield Title(block, block, is_anchored=True)
