"""Finds what is printed apart from its caption: a figure on another page, or the remaining rows of a table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from curation.readers.papers.pdf.blocks import TextBlock, is_table
from curation.readers.papers.pdf.continuations import is_notice
from curation.readers.papers.pdf.elements import PageContent
from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.pages import Page
from curation.readers.papers.pdf.regions import Region, expand_regions
from curation.readers.papers.pdf.style import BodyStyle

_MIN_PAGE_FRACTION = 0.05


@dataclass
class RegionMap:
    """The regions that have been assigned so far, in a document."""

    pages: dict[Page, list[TextBlock]]
    get_content: Callable[[Page], PageContent]
    body: BodyStyle
    parts: dict[TextBlock, list[Region]] = field(default_factory=dict)
    """By caption, in reading order."""

    def add_region(self, region: Region) -> None:
        """Append `region` to its caption's parts, and set the role of the blocks inside to `visual`."""
        self.parts.setdefault(region.caption, []).append(region)
        for block in self.pages[region.page]:
            if block.role != "caption" and region.box.pad(4).contains(block.box):
                block.role = "visual"

    def get_free_content(self, page: Page) -> PageContent:
        """Return the content of `page` with its assigned regions as obstacles."""
        content = self.get_content(page)
        boxes = [region.box for parts in self.parts.values() for region in parts if region.page is page]
        elements = [element for element in content.elements if not any(map(element.box.overlaps, boxes))]
        return replace(content, obstacles=content.obstacles + boxes, elements=elements)


def assign_detached_figures(captions: list[TextBlock], regions: RegionMap) -> None:
    """Give each of `captions` a graphic that has no caption of its own.

    In a manuscript, they are paired in order with the pages of graphics after the text, if the counts are equal.
    Otherwise a caption at the top or bottom of its column takes the graphic on its own or an adjacent page.
    """
    plates = [
        region
        for page, blocks in regions.pages.items()
        if page.index > captions[-1].page.index and not any(block.role in ("prose", "caption") for block in blocks)
        if (region := _find_free_figure(captions[-1], page, regions))
    ]
    is_list = all(second.page.index - first.page.index < 2 for first, second in pairwise(captions))
    has_inline_figures = any(not is_table(caption) and caption not in captions for caption in regions.parts)
    if (is_list or not has_inline_figures) and len(plates) == len(captions) > 1:
        for caption, region in zip(captions, plates, strict=True):
            regions.parts[caption] = []
            regions.add_region(replace(region, caption=caption))
        return
    for caption in captions:
        candidates = (_find_free_figure(caption, page, regions) for page in _iter_nearby_pages(caption, regions))
        if region := next(filter(None, candidates), None):
            regions.parts[caption] = []
            regions.add_region(region)


def _iter_nearby_pages(caption: TextBlock, regions: RegionMap) -> Iterator[Page]:
    """Yield the pages that may hold the figure of `caption`, the most probable first. A list of legends has none."""
    neighbors = [
        block
        for block in regions.pages[caption.page]
        if block.role in ("prose", "caption") and block is not caption and block.box.get_x_gap(caption.box) < 0
    ]
    is_first = all(block.box.top > caption.box.top for block in neighbors)
    is_last = all(block.box.top < caption.box.top for block in neighbors)
    is_listed = any(b.role == "caption" and b not in regions.parts for b in neighbors)
    if is_listed or not (is_first or is_last):
        return
    for offset in (0, -1, 1) if is_first or _is_announced(caption, regions) else (0, 1, -1):
        yield from (page for page in regions.pages if page.index == caption.page.index + offset > 0)


def _is_announced(caption: TextBlock, regions: RegionMap) -> bool:
    """Whether the page before `caption` has a notice such as `(legend on next page)`."""
    pages = (blocks for page, blocks in regions.pages.items() if page.index == caption.page.index - 1)
    return any(block.role == "margin" and is_notice(block.text) for blocks in pages for block in blocks)


def _find_free_figure(caption: TextBlock, page: Page, regions: RegionMap) -> Region | None:
    """Return the region of the unassigned graphics of `page`, if they form one large figure."""
    content = regions.get_free_content(page)
    boxes = [element.box for element in content.elements if element.is_large_graphic]
    if not boxes:
        return None
    box = Box.from_boxes(boxes)
    if any(box.overlaps(obstacle, 4) for obstacle in content.obstacles):
        return None
    region = Region(caption, page, "detached", page.box, box, box, cost=0)
    expand_regions([region], content, regions.body)
    return region if region.is_trusted and region.box.area > _MIN_PAGE_FRACTION * page.box.area else None


def extend_table(caption: TextBlock, flow: list[TextBlock], regions: RegionMap) -> None:
    """Add the rows that the table's region lacks. `flow` has all blocks, ordered from the caption to the rows."""
    parts = regions.parts.get(caption, [])
    while row := _find_next_row(caption, parts, flow, regions.body):
        area = regions.body.get_span(row.page, row.box)
        is_same_column = parts and area.get_x_gap(parts[-1].box) < 0
        if is_same_column:
            area = Box.from_boxes([area, parts[-1].box])
        area = area._replace(top=0, bottom=row.page.box.bottom)
        part = Region(caption, row.page, "detached", area, row.box, row.box, cost=0)
        if is_same_column and row.page is parts[-1].page:  # The rows are widely spaced.
            part = parts.pop()
            part.box = Box.from_boxes([part.box, row.box])
        content = regions.get_free_content(row.page)
        content.elements = [element for element in content.elements if element.box.overlaps(area)]
        expand_regions([part], content, regions.body)
        regions.add_region(part)
        parts = regions.parts[caption]
    for part in parts[1:]:
        part.is_complete &= abs(part.box.width - parts[0].box.width) < 0.1 * parts[0].box.width


def _find_next_row(caption: TextBlock, parts: list[Region], flow: list[TextBlock], body: BodyStyle) -> TextBlock | None:
    """Return the block that continues the last of `parts`. Without parts, it follows `caption` in another column."""
    page, box = (parts[-1].page, parts[-1].box) if parts else (caption.page, caption.box)
    page_blocks = ((index, block) for index, block in enumerate(flow[:-1]) if block.page is page)
    cells = {index: block for index, block in page_blocks if box.pad(4).contains(block.box)}
    if not cells or (row := flow[max(cells) + 1]).role != "other":
        return None
    styles = {(line.font, line.size) for cell in cells.values() for line in cell.lines}
    if parts and (row.lines[0].font, row.size) not in styles:
        return None
    is_in_other_column = row.page is not page or body.get_span(page, row.box).get_x_gap(box) > 0
    is_near = row.box.get_y_gap(box) < 3 * row.size and box.left - 4 < row.box.left < row.box.right < box.right + 4
    rows = flow[max(cells) + 1 : max(cells) + 3]  # The first may be a subheading, or the end of a cell.
    has_rows = any(
        b.page is row.page and b.box.get_y_gap(row.box) < 3 * row.size and _is_row(b, flow, body) for b in rows
    )
    return row if has_rows and (is_in_other_column or (parts and is_near)) else None


def _is_row(block: TextBlock, flow: list[TextBlock], body: BodyStyle) -> bool:
    """Whether `block` has several cells, or another block beside it in its column."""
    span = body.get_span(block.page, block.box)
    neighbors = (other for other in flow if other.page is block.page and other is not block)
    has_cells = any(line.gap_count for line in block.lines)
    return block.role == "other" and (has_cells or any(other.box.overlaps(span, 3) for other in neighbors))
