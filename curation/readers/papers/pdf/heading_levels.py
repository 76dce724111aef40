"""Nests the headings of a document."""

from itertools import pairwise

from curation.readers.papers.pdf.blocks import TextBlock
from curation.readers.papers.pdf.headings import ROMAN_NUMBER, has_roman_numbers
from curation.readers.papers.pdf.titles import ABSTRACT, STANDARD_TITLE, Title, TitleStyle, split_number


def assign_levels(flow: list[TextBlock]) -> dict[TextBlock, float]:
    """Return a level for each heading in `flow`, lower for an outer one: from its number, or else from its style."""
    titles = [Title(block, block) for block in flow if block.role == "heading"]
    is_roman = has_roman_numbers(titles)
    levels: dict[TextBlock, float] = {}
    style_levels: dict[TitleStyle, float] = {}
    for title in titles:
        if number := title.number:
            is_subsection = is_roman and not ROMAN_NUMBER.fullmatch(number)
            levels[title.block] = number.count(".") + is_subsection * (1 + (number[0].isdigit() and "." not in number))
            style_levels.setdefault(title.style, levels[title.block])
    top_size = next((style.size for style, level in style_levels.items() if level == 0), None)
    styles = sorted(
        dict.fromkeys(title.style for title in titles if not ABSTRACT.fullmatch(title.block.text)),
        key=lambda style: (style.is_run_in, -style.size, not style.is_uppercase),
    )
    # A style that is larger than that of `Methods`, such as a sidebar's, does not enclose the sections.
    top_index = min((styles.index(t.style) for t in titles if STANDARD_TITLE.fullmatch(t.text)), default=0)
    for title in titles:
        style = title.style
        if style not in styles:  # only the abstract's
            level: float = 0
        elif top_size is None:
            level = max(styles.index(style) - top_index, 0)
        else:
            is_top = style.size > top_size or (title.is_standard and style.size == top_size)
            level = style_levels.get(style, 0 if is_top else 10 + styles.index(style))
        levels.setdefault(title.block, level)
    _promote_enclosing_headings(levels, flow)
    return levels


def _promote_enclosing_headings(levels: dict[TextBlock, float], flow: list[TextBlock]) -> None:
    """If a heading has no text before the next one of its level, the paper has one style for two levels."""
    sections = {block for block in levels if STANDARD_TITLE.fullmatch(block.text)}
    if any(first in sections and levels[first] == levels.get(second) for first, second in pairwise(flow)):
        levels |= {block: levels[block] - 0.5 for block in sections}
    for first, second in pairwise(flow):
        is_adjacent = first.page is second.page and 0 < second.box.top - first.box.bottom < 3 * first.size
        if is_adjacent and first in levels and levels[first] == levels.get(second) and not split_number(first)[0]:
            levels[first] -= 0.25
