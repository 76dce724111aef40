"""Selects the section headings among the candidate titles.

A document sets all headings of one level alike, so the decision is made for each style, not for each title.
"""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from curation.readers.papers.document import is_body
from curation.readers.papers.pdf.blocks import TextBlock
from curation.readers.papers.pdf.style import BodyStyle
from curation.readers.papers.pdf.titles import (
    ABSTRACT,
    STANDARD_TITLE,
    Title,
    TitleStyle,
    find_titles,
    iter_plain_titles,
    split_number,
)

ROMAN_NUMBER = re.compile("[IVX]+")
_PARAGRAPH_NUMBER = re.compile(r"\d+(\.\d+){2,} ")
"""The number of a run-in title such as `2.1.3 Data.`, which ACM's outlines treat as part of its paragraph."""


def select_headings(blocks: list[TextBlock], body: BodyStyle) -> list[Title]:
    """Return the titles that are headings, unless a figure or table turns out to contain them."""
    rows = _find_single_cell_rows(blocks)
    titles = [title for title in find_titles(blocks, body) if title.block not in rows]
    standard = [
        title
        for title in titles
        if title.is_standard and not title.remainder and (title.is_anchored or not is_body(title.text))
    ]
    numbered = _select_numbered([title for title in titles if title.number], standard, body)
    unnumbered = [title for title in titles if not title.number]
    known_styles = {title.style for title in (*numbered, *standard) if not title.style.is_run_in}
    known_fonts = {style.font for style in known_styles} - {body.font}
    if len(numbered) >= 3:  # Between numbered sections, a run-in title or a long line is mere emphasis.
        unnumbered = [
            title
            for title in unnumbered
            if not title.style.is_run_in
            and (title.block.word_count < 10 or (title.style in known_styles and body.is_larger(title.block.size)))
        ]
        styles = known_styles | _find_recurring_styles(unnumbered, blocks, known_fonts, min_count=3)
        plain_titles = []
    else:
        styles = known_styles | _find_recurring_styles(unnumbered, blocks, known_fonts, min_count=2)
        plain_titles = list(iter_plain_titles(blocks, body))
    selected = {*standard, *numbered, *(title for title in unnumbered if _has_style(title, styles, body))}
    headings: list[Title] = []
    for title in filter(selected.__contains__, titles):
        is_in_abstract = ABSTRACT.fullmatch(headings[-1].block.text) if headings else not title.block.page.index
        if title.number or not (title.remainder and is_in_abstract):  # A structured abstract has run-in titles.
            headings.append(title)
    return headings + (plain_titles if len(plain_titles) > 2 else [])


def _find_single_cell_rows(blocks: list[TextBlock]) -> set[TextBlock]:
    """Return the blocks that continue the first column of a table in its style."""
    rows = set()
    for previous, block in pairwise(blocks):
        above, line = previous.lines[-1], block.lines[0]
        is_below = 0 < line.baseline - above.baseline < 2 * line.size and abs(line.box.left - above.box.left) < 2
        if is_below and (previous.is_tabular or previous in rows) and above.words[0].style == line.words[0].style:
            rows.add(block)
    return {block for block in rows if not split_number(block)[0]}


def _find_recurring_styles(
    titles: list[Title], blocks: list[TextBlock], known_fonts: set[str], min_count: int
) -> set[TitleStyle]:
    """Return the styles in which `min_count` distinct titles open text. Bold run-in titles need not recur.

    A style that is neither bold nor in `known_fonts` must have short titles, and must be rare outside of them.
    """
    line_counts = Counter((line.font, round(line.size)) for block in blocks for line in block.lines)
    groups: dict[TitleStyle, dict[str, TextBlock]] = defaultdict(dict)
    for title in titles:
        if title.is_anchored and not title.text.endswith(":"):
            groups[title.style][title.text] = title.block
    styles = set()
    for style, group in groups.items():
        is_bold = all(block.lines[0].is_bold for block in group.values())
        is_recurring = len(group) >= min_count + style.is_run_in or (style.is_run_in and is_bold)
        is_short = statistics.median(block.word_count for block in group.values()) <= 12
        is_reserved = style.is_run_in or len(group) > 0.1 * line_counts[style.font, style.size]
        if is_recurring and (is_bold or style.font in known_fonts or (is_short and is_reserved)):
            styles.add(style)
    return styles


def _has_style(title: Title, styles: set[TitleStyle], body: BodyStyle) -> bool:
    """Whether `title` has one of `styles` and the position of a heading. A species name may change its main font."""
    block = title.block
    if not any(title.style._replace(font=font) in styles for font in block.lines[0].fonts):
        return False
    if title.style.is_run_in:
        return title.is_anchored and not title.text.endswith(":")
    return title.is_anchored or (block.page.index > 0 and body.is_aligned(block.page, block.box))


def _select_numbered(titles: list[Title], standard: list[Title], body: BodyStyle) -> list[Title]:
    """Return the titles whose style prevails for their kind of number, and those that continue their sequence.

    This excludes list items and table rows.
    """
    is_roman = has_roman_numbers(titles)
    standard_styles = {title.style for title in titles if title.is_standard} | {title.style for title in standard}
    sections = [title for title in standard if not title.text.lower().startswith("appendi")]
    has_unnumbered_sections = sum(bool(STANDARD_TITLE.fullmatch(title.block.text)) for title in sections) > 1
    paragraph_titles = [title for title in titles if _PARAGRAPH_NUMBER.match(title.block.text)]
    if sum(bool(title.remainder) for title in paragraph_titles) > len(paragraph_titles) / 4:
        titles = [title for title in titles if title not in paragraph_titles]
    groups: dict[tuple[int, bool, bool, bool], list[Title]] = defaultdict(list)
    for title in titles:
        number = title.number
        may_be_list_item = "." not in number and (has_unnumbered_sections or title.remainder)
        if is_roman if ")" in number else not may_be_list_item or title.style in standard_styles:
            key = number.count("."), number[0].isdigit(), ")" in number, bool(ROMAN_NUMBER.fullmatch(number))
            groups[key].append(title)
    references_page = next((t.block.page.index for t in standard if t.text.lower().startswith("references")), math.inf)
    prevailing: set[Title] = set()
    for group in groups.values():
        scores = Counter[tuple[str, int]]()
        for title in group:
            may_be_reference = "." not in title.number and title.block.page.index >= references_page
            scores[title.style[:2]] += title.is_anchored * (6 if title.is_standard else not may_be_reference)
        (font, size), score = scores.most_common(1)[0]
        prevailing.update(t for t in group if score and t.style.size == size and font in t.block.lines[0].fonts)
    styles = {title.style for title in (*standard, *prevailing)}
    sequence: list[Title] = []
    for title in titles:
        is_next = "." in title.number and sequence and _is_next_number(sequence[-1].number, title.number)
        is_appendix = title.style in styles and not title.number[0].isdigit()
        if ")" in title.number and (not sequence or sequence[-1].number == "I"):
            continue  # In the introduction, `1)` starts a list of contributions.
        if title in prevailing or is_next or (is_appendix and not title.remainder):
            sequence.append(title)
    return sequence


def has_roman_numbers(titles: list[Title]) -> bool:
    return any(title.number in ("II", "III") for title in titles)


def _is_next_number(previous: str, number: str) -> bool:
    """Whether `number` is the first subsection of `previous`, or the successor of it or of one of its parents."""
    parent, _, last = number.rpartition(".")
    return previous == parent if last == "1" else f"{previous}.".startswith(f"{parent}.{int(last) - 1}.")


def mark_certain_headings(titles: Iterable[Title], body: BodyStyle) -> None:
    """Set the role of the titles that cannot be labels in a figure or table, so that no crop covers them."""
    for title in titles:
        is_certain = title.is_anchored or title.number or title.is_standard or body.is_larger(title.block.size)
        if is_certain and not title.remainder:
            title.block.role = "heading"


def split_headings(blocks: list[TextBlock], titles: Iterable[Title]) -> list[TextBlock]:
    """Return `blocks` with each of `titles` as a block of role `heading`, unless it lies in a figure or table."""
    parts = {}
    for title in titles:
        if title.source.role != "visual":
            title.block.role = "heading"
            parts[title.source] = [title.block, title.remainder] if title.remainder else [title.block]
    return [part for block in blocks for part in parts.get(block, [block])]
