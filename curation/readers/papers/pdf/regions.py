"""Grows the region of each caption over its figure or table.

All regions of a page grow from their captions at once, nearest element first, and never over an obstacle or each
other. Neighbouring visuals therefore part at the widest gap between them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product
from typing import Literal

from curation.readers.papers.pdf.blocks import TextBlock, is_table
from curation.readers.papers.pdf.elements import Element, PageContent
from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.pages import Page
from curation.readers.papers.pdf.style import BodyStyle

type Side = Literal["above", "below", "left", "right", "detached"]

MIN_HEIGHT = 14
_MAX_GAPS = {"graphic": 70, "rule": 25, "label": 30, "text": 15}
"""The vertical distance in points over which a region takes in an element of each kind."""
_MAX_TABLE_GAPS = {"graphic": 22, "rule": 22, "label": 26, "text": 15}
_TOUCHING_DISTANCE = 4
_MAX_ELEMENTS = 4_000


@dataclass(eq=False)
class Region:
    caption: TextBlock
    page: Page
    side: Side
    """`detached` is on another page or in another column than the caption."""
    search_area: Box
    """The space on `side` of the caption, within its columns and up to the next obstacle."""
    content: Box
    """The extent of all elements in `search_area`."""
    box: Box
    cost: float
    is_complete: bool = True
    masks: list[Box] = field(default_factory=list)
    """The text inside `box` that is erased from the image."""

    @cached_property
    def is_table(self) -> bool:
        return is_table(self.caption)

    @property
    def is_trusted(self) -> bool:
        return self.is_complete and self.box.height >= MIN_HEIGHT and self.box.width >= 50


def expand_regions(regions: list[Region], page: PageContent, body: BodyStyle) -> None:
    """Extend each `box` over its elements, and clear `is_complete` where the result is doubtful."""
    remaining = _grow_regions(regions, page.elements[:_MAX_ELEMENTS], page, partial(_is_in_column_reach, body))
    # A label inside a graphic in another column is taken only with that graphic.
    frames = [element.box for element in remaining if element.is_large_graphic]
    remaining = [e for e in remaining if e.is_large_graphic or not any(box.contains(e.box) for box in frames)]
    remaining = _grow_regions(regions, remaining, page, _is_in_lateral_reach)
    for region in regions:
        if region.side in ("left", "right") and not region.is_table:
            other_boxes = [other.box for other in regions if other is not region]
            _expand_around_caption(region, remaining, page.obstacles + other_boxes)
            remaining = [element for element in remaining if not region.box.contains(element.box)]
        # A graphic that the crop cuts or adjoins, and that belongs to no other caption, is a lost part.
        has_lost_part = any(e.is_large_graphic and e.box.overlaps(region.box.pad(8)) for e in remaining)
        region.is_complete &= not has_lost_part and len(page.elements) <= _MAX_ELEMENTS


def _grow_regions(
    regions: list[Region], elements: list[Element], page: PageContent, is_in_reach: Callable[[Region, Element], bool]
) -> list[Element]:
    """Add elements to `regions` until none is in reach, and return those that are left."""
    rejected: set[tuple[Region, Element]] = set()
    has_grown = True
    while has_grown:
        elements = [e for e in elements if not any(region.box.contains(e.box) for region in regions)]
        pairs = [pair for pair in product(regions, elements) if is_in_reach(*pair) and pair not in rejected]
        candidates = [(_get_growth_distance(region, element), region, element) for region, element in pairs]
        has_grown = False
        for distance, region, element in sorted(candidates, key=lambda item: (item[0], -item[2].box.area)):
            if has_grown and distance > _TOUCHING_DISTANCE:  # The distances are stale.
                break
            box = Box.from_boxes([region.box, element.box])
            if is_clear(box, [*page.obstacles, *(other.box for other in regions if other is not region)]):
                region.box, has_grown = box, True
            else:
                rejected.add((region, element))
    return elements


def _get_growth_distance(region: Region, element: Element) -> float:
    """A large graphic between a table and a figure more probably belongs to the figure."""
    return get_distance(element.box, region.box) * (3 if element.is_large_graphic and region.is_table else 1)


def _is_in_column_reach(body: BodyStyle, region: Region, element: Element) -> bool:
    box, area = element.box, region.search_area
    if box.overlaps(region.box):
        return True
    if not (box.overlaps(area) and area.left <= box.center_x <= area.right):
        return False
    max_gap: float = _MAX_GAPS[element.kind]
    if region.is_table:
        max_gap = max(40 if box.height > 40 else _MAX_TABLE_GAPS[element.kind], body.line_spacing * body.size)
    elif region.side == "above" and region.page.index and area.top < 0.13 * region.page.box.bottom:
        max_gap = max(max_gap, _MAX_GAPS["label"])  # No paragraph precedes the figure in its column.
    if region.box.height < 2 * MIN_HEIGHT and element.kind != "text":  # only a header row or a label so far
        max_gap = max(max_gap, 40)
    return box.get_y_gap(region.box) < max_gap


def _is_in_lateral_reach(region: Region, element: Element) -> bool:
    """Whether `element` is the rest of a visual that is wider than its caption's column."""
    if element.box.get_y_gap(region.box) >= (15 if element.is_large_graphic else 8):
        return False
    max_gap = 90 if element.is_large_graphic and not region.is_table else 0 if element.kind == "text" else 25
    return element.box.get_x_gap(region.box) < max_gap


def _expand_around_caption(region: Region, elements: list[Element], obstacles: list[Box]) -> None:
    """Add the panels above or below a caption that is set into a corner of its figure, and mask the caption."""
    caption, box = region.caption.box, region.box
    obstacles = [obstacle for obstacle in obstacles if obstacle != caption]
    for panel in (element.box for element in elements if element.is_large_graphic):
        is_near = panel.get_x_gap(caption) < 0 and panel.get_y_gap(region.box) < 15
        if is_near and is_clear(grown := Box.from_boxes([box, panel]), obstacles):
            box = grown
    if box == region.box:
        return
    for element in sorted(elements, key=lambda element: get_distance(element.box, box)):
        grown = Box.from_boxes([box, element.box])
        if element.kind != "text" and element.box.overlaps(box.pad(20)) and is_clear(grown, obstacles):
            box = grown
    region.box, region.masks = box, [line.box.pad(1.5) for line in region.caption.lines]


def is_clear(box: Box, obstacles: list[Box]) -> bool:
    return not any(box.overlaps(obstacle, 4) for obstacle in obstacles)


def get_distance(a: Box, b: Box) -> float:
    return max(a.get_y_gap(b), 0) + 0.3 * max(a.get_x_gap(b), 0)
