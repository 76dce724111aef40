"""Reduces the graphics of a page to the boxes that may belong to its figures and tables."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, pairwise, permutations

from curation.readers.papers.pdf.blocks import TextBlock, is_table
from curation.readers.papers.pdf.geometry import Box

_MAX_RULE_THICKNESS = 3.5


def is_rule(box: Box) -> bool:
    return 0 < box.height <= _MAX_RULE_THICKNESS and box.width > 30


def find_logos(graphics_by_page: list[list[Box]], text_area: Box) -> set[Box]:
    """Return the graphics above or below `text_area` that have the same position on several pages."""
    counts = Counter(box for box in chain.from_iterable(graphics_by_page) if box.get_y_gap(text_area) > 8)
    return {box for box, count in counts.items() if count > 1 and not is_rule(box)}


def select_graphics(graphics: list[Box], blocks: list[TextBlock], text_area: Box) -> list[Box]:
    """Return `graphics` without the page's decorations, and cut so that each belongs to at most one caption."""
    margins = [block.box for block in blocks if block.role == "margin"]
    captions = [block for block in blocks if block.role == "caption"]
    graphics = [box for box in graphics if not _is_page_decoration(box, margins, text_area)]
    if captions:
        page, has_only_tables = captions[0].page.box, all(map(is_table, captions))
        graphics = [box for box in graphics if not _is_in_side_margin(box, page, has_only_tables, text_area)]
    return list(_split_between_captions([_exclude_captions(box, captions) for box in graphics], captions))


def _is_in_side_margin(box: Box, page: Box, has_only_tables: bool, text_area: Box) -> bool:
    """Whether `box` is a stamp, a tab or a sidebar, or the header of a page that was rotated for its table."""
    if page.width > page.height:
        return has_only_tables and (box.right < 0.1 * page.width or box.left > 0.9 * page.width)
    is_sidebar = box.left > text_area.right and box.width > 80 and box.height > 60
    is_at_edge = box.right < 0.055 * page.width or box.left > 0.935 * page.width
    return is_sidebar or (is_at_edge and box.get_x_gap(text_area) > 0)


def _is_page_decoration(box: Box, margins: list[Box], text_area: Box) -> bool:
    """Whether `box` is a logo or rule of the header or footer, a margin stamp or a column separator."""
    if box.get_x_gap(text_area) > 0 and any(m.get_x_gap(text_area) > 0 > m.get_x_gap(box) for m in margins):
        return True
    margins = [margin for margin in margins if margin.get_x_gap(text_area) < 0 or margin.get_y_gap(text_area) > 0]
    max_gap = 5 if is_rule(box) or box.get_y_gap(text_area) > 0 else 0
    if box.height < 40 and any(box.get_y_gap(margin) < max_gap for margin in margins):
        return True
    if box.top < 2 and box.height < 80 and box.get_y_gap(text_area) > 0 and margins:  # a banner
        return True
    if box.get_y_gap(text_area) > 3 and is_rule(box) and box.width > 0.9 * text_area.width and margins:
        return True
    is_separator = box.width < 4 and box.height > 0.6 * text_area.height
    return is_separator or (box.get_x_gap(text_area) > 14 and box.width < 25) or box.contains(text_area)


def _exclude_captions(box: Box, captions: list[TextBlock]) -> Box:
    """Reduce a frame or a background that includes a caption to its largest part beside the caption."""
    for caption in captions:
        if box.height > 10 and box.overlaps(caption.box, 4):
            box = _subtract_box(box, caption.box)
    return box


def trim_graphic(box: Box, obstacles: list[Box]) -> Box:
    """Remove the edge of a graphic that reaches slightly into a paragraph's box."""
    trimmed = box
    for obstacle in obstacles if min(box.width, box.height) > 40 else ():
        if trimmed.overlaps(obstacle, 4):
            trimmed = _subtract_box(trimmed, obstacle)
    return trimmed if trimmed.width > box.width - 16 and trimmed.height > box.height - 16 else box


def _subtract_box(box: Box, other: Box) -> Box:
    """Return the largest part of `box` on one side of `other`. It is empty if all parts are thin strips."""
    left, top, right, bottom = other.pad(1.5)
    parts = [box._replace(bottom=top), box._replace(top=bottom), box._replace(right=left), box._replace(left=right)]
    parts = [part for part in parts if min(part.width, part.height) > 12]
    return max(parts, key=lambda part: part.area, default=box._replace(bottom=box.top))


def _split_between_captions(graphics: list[Box], captions: list[TextBlock]) -> Iterator[Box]:
    """Cut a graphic that lies directly above two adjacent captions. The bounds of their figures touch or overlap."""
    pairs = [
        (a.box, b.box)
        for a, b in permutations(captions[:20], 2)
        if a.box.right < b.box.left and a.box.get_y_gap(b.box) < 8
    ]
    for box in graphics:
        for left, right in sorted(pairs, key=lambda pair: pair[0].right + pair[1].left):
            if box.height > 20 and -4 < left.top - box.bottom < 30 and max(map(box.get_x_gap, (left, right))) < -15:
                middle = (left.right + right.left) / 2
                yield box._replace(right=middle - 1)
                box = box._replace(left=middle + 1)
        yield box


def find_ruled_areas(graphics: list[Box], blocks: list[TextBlock]) -> list[Box]:
    """Return the areas between consecutive rules of equal extent, such as a table's header and body."""
    rules_by_extent: list[list[Box]] = []
    for rule in sorted((box for box in graphics if is_rule(box) and box.width > 80), key=lambda box: box.top)[:200]:
        for rules in rules_by_extent:
            if abs(rules[0].left - rule.left) < 3 and abs(rules[0].right - rule.right) < 3:
                rules.append(rule)
                break
        else:
            rules_by_extent.append([rule])
    areas = (Box.from_boxes(pair) for rules in rules_by_extent for pair in pairwise(rules))
    return [area for area in areas if _is_filled_with_text(area, blocks)]


def _is_filled_with_text(area: Box, blocks: list[TextBlock]) -> bool:
    inner = [block for block in blocks if block.box.overlaps(area, 3)]
    boxes = [line.box for block in inner for line in block.lines if line.box.overlaps(area, 3)]
    if not boxes or any(block.role in ("caption", "margin") for block in inner):
        return False
    extent, max_width = Box.from_boxes(boxes), max(box.width for box in boxes)
    return max_width <= area.width + 6 and extent.top - area.top < 14 and area.bottom - extent.bottom < 14
