"""Divides a page into obstacles, which no crop may cover, and elements, from which crops are assembled."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from curation.readers.papers.pdf.blocks import TextBlock
from curation.readers.papers.pdf.frames import find_ruled_areas, is_rule, select_graphics, trim_graphic
from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.lines import TextLine, split_at_gaps
from curation.readers.papers.pdf.obstacles import find_algorithms, find_equations, find_obstacle_blocks
from curation.readers.papers.pdf.style import BodyStyle

_NUMBER_OR_DOI = re.compile(r"\d+|doi:\S+")


class Element(NamedTuple):
    box: Box
    kind: Literal["graphic", "rule", "label", "text"]
    """A `label` is a narrow mark, or short text in another size than the body's. `text` may belong to no visual."""

    @property
    def is_large_graphic(self) -> bool:
        return self.kind == "graphic" and min(self.box.width, self.box.height) > 20


@dataclass
class PageContent:
    captions: list[TextBlock]
    obstacles: list[Box]
    elements: list[Element]


def build_page_content(
    blocks: list[TextBlock], graphics: list[Box], invisible_lines: set[TextLine], body: BodyStyle, text_area: Box
) -> PageContent:
    """`text_area` is the extent of the body text over all pages."""
    # A tick label resembles a page number, and the DOI in a table's frame recurs like a footer.
    tall_graphics = [box.pad(2) for box in graphics if box.height > 60]
    blocks = [
        b for b in blocks if not (_NUMBER_OR_DOI.fullmatch(b.text) and any(g.contains(b.box) for g in tall_graphics))
    ]
    graphics = select_graphics(graphics, blocks, text_area)
    blocks = [block for block in blocks if not invisible_lines.issuperset(block.lines)]
    ruled_areas = find_ruled_areas(graphics, blocks)
    frames = [box for box in graphics if box.height > 20 and box.width > 40] + ruled_areas
    frames = [frame.pad(2) for frame in frames]
    obstacle_blocks = find_obstacle_blocks(blocks, frames, body, text_area)
    obstacles = [*find_algorithms(graphics, blocks), *set(find_equations(blocks, graphics, frames, body))]
    elements: list[Element] = []
    for block in blocks:
        if block in obstacle_blocks:
            # The box of a paragraph that wraps around a figure would cover the figure.
            is_wrapped = block.role == "prose" and sum(x.box.width < 0.8 * block.box.width for x in block.lines) > 3
            obstacles += [line.box.pad(1) for line in block.lines] if is_wrapped else [block.box]
        else:
            elements += _iter_text_elements(block, invisible_lines, body)
    for box in (trim_graphic(box, obstacles) for box in graphics + ruled_areas if box.area):
        elements.append(Element(box, "rule" if is_rule(box) else "graphic" if box.width > 25 else "label"))
    captions = [block for block in blocks if block.role == "caption"]
    return PageContent(captions, obstacles, _remove_text_remnants(elements, obstacles))


def _iter_text_elements(block: TextBlock, invisible_lines: set[TextLine], body: BodyStyle) -> Iterator[Element]:
    for line in (line for line in block.lines if line not in invisible_lines):
        is_paragraph = len(line.words) > 6 and not line.gap_count and len(block.lines) > 1 and not body.is_code(line)
        is_text = is_paragraph or 0.94 < line.size / body.size < 1.1 or block.page.index == 0
        for words in split_at_gaps(line.words, line.size):
            yield Element(Box.from_boxes(word.box for word in words), "text" if is_text else "label")


def _remove_text_remnants(elements: list[Element], obstacles: list[Box]) -> list[Element]:
    """Accents, fraction bars and underlines remain as graphics when the text of a paragraph is erased."""
    padded_obstacles = [box.pad(4.5) for box in obstacles]

    def is_in_obstacle(element: Element) -> bool:
        is_long_rule = element.kind == "rule" and element.box.width > 100
        return any(box.contains(element.box) for box in (obstacles if is_long_rule else padded_obstacles))

    return [element for element in elements if not is_in_obstacle(element)]
