"""Chooses the side of each caption on which its figure or table lies."""

import math
from itertools import combinations, product
from operator import attrgetter

from curation.readers.papers.pdf.blocks import TextBlock, is_supplementary, is_table
from curation.readers.papers.pdf.continuations import find_marker
from curation.readers.papers.pdf.elements import Element, PageContent
from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.regions import MIN_HEIGHT, Region, Side, get_distance, is_clear
from curation.readers.papers.pdf.style import BodyStyle

_MAX_CAPTION_GAP = 130
_MAX_COMBINATIONS = 4_096
_SHARED_CONTENT_COST = 4
_NO_REGION_COST = 12


def find_candidate_regions(caption: TextBlock, page: PageContent, body: BodyStyle) -> list[Region]:
    """Return a region for each side of `caption` that has content. Its `box` is only the nearest element."""
    span, regions = _get_span(caption, page, body), []
    for side, area in _get_search_areas(caption, span, page).items():
        elements = [e for e in page.elements if _is_on_side(e.box, caption.box, side, area)]
        elements = [element for element in elements if is_clear(element.box, page.obstacles)]
        if any(element.kind != "rule" for element in elements) and (
            region := _build_region(caption, side, area, elements)
        ):
            regions.append(region)
    if side_regions := [region for region in regions if _is_beside_side_caption(region, regions, span)]:
        for region in regions:
            region.cost += 5 * (region not in side_regions)
    return regions


def _get_span(caption: TextBlock, page: PageContent, body: BodyStyle) -> Box:
    """Return the caption's box widened to its columns, up to another caption or text that wraps around the visual."""
    box, caption_boxes = caption.box, [other.box for other in page.captions]
    span = Box.from_boxes([box, body.get_span(caption.page, box)])
    if caption.page.box.width > 1.2 * body.page_width:  # A landscape page has no columns.
        span = Box.from_boxes(line.box for line in caption.page.lines)._replace(top=box.top, bottom=box.bottom)
    for other in page.obstacles:
        is_caption = other in caption_boxes
        max_gap = 100 if is_caption and other.get_x_gap(span) < -30 else 30 if is_caption or other.height > 30 else 0
        if other.get_y_gap(box) < max_gap and other.left >= box.right:
            span = span._replace(right=min(span.right, (other.left + box.right) / 2 if is_caption else other.left))
        elif other.get_y_gap(box) < max_gap and other.right <= box.left:
            span = span._replace(left=max(span.left, (other.right + box.left) / 2 if is_caption else other.right))
    return span


def _get_search_areas(caption: TextBlock, span: Box, page: PageContent) -> dict[Side, Box]:
    box, bounds = caption.box, caption.page.box
    in_column = [other for other in page.obstacles if other != box and other.get_x_gap(span) < -8]
    in_row = [other for other in page.obstacles if other != box and other.get_y_gap(box) < 0]
    top = max((other.bottom for other in in_column if other.bottom < box.top + 4), default=0)
    bottom = min((other.top for other in in_column if other.top > box.bottom - 4), default=bounds.bottom)
    left = max((other.right for other in in_row if other.right <= box.left), default=0)
    right = min((other.left for other in in_row if other.left >= box.right), default=bounds.right)
    return {
        "above": span._replace(top=top, bottom=box.top),
        "below": span._replace(top=box.bottom, bottom=bottom),
        "left": box._replace(left=left, right=box.left),
        "right": box._replace(left=box.right, right=right),
    }


def _is_on_side(box: Box, caption: Box, side: Side, area: Box) -> bool:
    if not box.overlaps(area):
        return False
    if side in ("left", "right"):
        return box.right < caption.left + 2 if side == "left" else box.left > caption.right - 2
    is_neighbor = box.get_x_gap(caption) >= 0 and box.get_x_gap(area) >= -min(15, box.width / 2)  # only its edge
    return not is_neighbor and (box.bottom < caption.top + 4 if side == "above" else box.top > caption.bottom - 4)


def _build_region(caption: TextBlock, side: Side, area: Box, elements: list[Element]) -> Region | None:
    content = Box.from_boxes(element.box for element in elements)
    nearest = min((element.box for element in elements), key=lambda box: get_distance(box, caption.box))
    gap, cost = max(nearest.get_y_gap(caption.box), 0), _get_content_cost(caption, side, elements)
    if cost is None:
        return None
    cost += gap / 12 + 2 * (content.get_x_gap(caption.box) > 0)
    if side in ("left", "right"):
        gap, cost = nearest.get_x_gap(caption.box), cost + 1.5
        area = area._replace(top=0, bottom=caption.page.box.bottom)
    is_plausible = gap < _MAX_CAPTION_GAP and content.height >= MIN_HEIGHT
    return Region(caption, caption.page, side, area, content, nearest, cost) if is_plausible else None


def _get_content_cost(caption: TextBlock, side: Side, elements: list[Element]) -> float | None:
    """Return how unlike a figure or table `elements` are, or None if they cannot be one."""
    rule_count = sum(element.kind == "rule" for element in elements)  # A footnote has one rule.
    has_graphics = rule_count > (not is_table(caption)) or any(element.kind == "graphic" for element in elements)
    has_large_graphic = any(element.is_large_graphic for element in elements)
    cost = 0 if has_graphics else 3
    # A supplementary caption may be an entry in a list of files.
    if is_table(caption):
        has_cells = len(elements) > 3 + len({round(element.box.bottom) for element in elements})
        if is_supplementary(caption) and not (has_graphics or has_cells):
            return None
        return cost if has_cells or has_large_graphic else cost + 3
    # Text alone beside a figure's caption is a formula, and next to a continued legend it is more of the legend.
    if not has_large_graphic and (side in ("left", "right") or find_marker(caption) or is_supplementary(caption)):
        return None
    return cost + 3 * (side == "below")


def _is_beside_side_caption(region: Region, regions: list[Region], span: Box) -> bool:
    """Whether `region` lies beside its narrow caption, in the same column. A table that adjoins it does not."""
    box, content = region.caption.box, region.content
    if region.side not in ("left", "right") or content.get_x_gap(span) >= -40:
        return False
    is_adjoined = any(
        r.box.get_x_gap(box) < 0 and r.box.get_y_gap(box) < 8 and r.content.overlaps(content) for r in regions
    )
    return not (is_adjoined and is_table(region.caption))


def choose_regions(proposals: list[list[Region]]) -> list[Region]:
    """Choose at most one region for each caption, at the lowest total cost."""
    options: list[list[Region | None]] = [[*sorted(regions, key=attrgetter("cost")), None] for regions in proposals]
    if math.prod(map(len, options)) > _MAX_COMBINATIONS:
        options = [regions[: 2 if len(options) <= 12 else 1] for regions in options]

    def get_total_cost(choice: tuple[Region | None, ...]) -> float:
        regions = [region for region in choice if region]
        cost = sum(region.cost for region in regions) + _NO_REGION_COST * (len(choice) - len(regions))
        return cost + sum(_get_conflict_cost(a, b) for a, b in combinations(regions, 2))

    return [region for region in min(product(*options), key=get_total_cost) if region]


def _get_conflict_cost(a: Region, b: Region) -> float:
    if a.box.overlaps(b.box, 1):
        return 100
    if a.side == b.side or not (a.content.overlaps(b.content, 5) and a.search_area.overlaps(b.search_area)):
        return 0
    # If a figure has captions above and below it, the upper one belongs to the previous page.
    is_one_figure = {a.side, b.side} == {"above", "below"} and not (is_table(a.caption) or is_table(b.caption))
    return _NO_REGION_COST if is_one_figure else _SHARED_CONTENT_COST
