"""Turns captions and their regions into figures and tables."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from itertools import chain, pairwise
from typing import Literal

from curation.readers.papers.document import Visual, iter_mentions
from curation.readers.papers.image_conversion import render_crops
from curation.readers.papers.pdf.blocks import TextBlock, is_supplementary, is_table, parse_caption
from curation.readers.papers.pdf.candidates import choose_regions, find_candidate_regions
from curation.readers.papers.pdf.continuations import find_marker, get_legend
from curation.readers.papers.pdf.detached import RegionMap, assign_detached_figures, extend_table
from curation.readers.papers.pdf.elements import PageContent, build_page_content
from curation.readers.papers.pdf.frames import find_logos
from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.graphics import Graphics
from curation.readers.papers.pdf.pages import Page
from curation.readers.papers.pdf.regions import Region, expand_regions
from curation.readers.papers.pdf.style import BodyStyle
from curation.readers.papers.pdf.tables import format_cells
from curation.readers.papers.sandbox import run_in_sandbox

_ADDITIONAL_FILE = re.compile(r"Additional (data )?file \d+", re.IGNORECASE)
_UNUSUAL_SIDE_COST = 2
_MAX_PARTS = 4
"""More pages of one visual would be illegible in a single image."""


def _get_name(caption: TextBlock) -> tuple[str, ...]:
    """Return the series, kind and number, which are equal for `Fig. 2` and `FIGURE 2`."""
    match = parse_caption(caption)
    if match["unnumbered"]:
        return "", match["label"][0].lower(), "", ""
    return *next(iter(iter_mentions(match["label"])))[0], match.string[match.end("number") : match.end("label")]


def demote_false_captions(blocks: list[TextBlock], body: BodyStyle) -> None:
    """A line may start with the end of a sentence, `Fig. 1. Next, we`. The true caption has the usual style.

    The description of an additional file is no caption either.
    """

    def get_style(caption: TextBlock) -> tuple[str, int, str | None]:
        word = caption.lines[0].words[0]
        return word.font, round(word.size), parse_caption(caption)["delimiter"]

    def get_score(caption: TextBlock) -> tuple[bool, int]:
        style = font, size, delimiter = get_style(caption)
        font = font if style_counts[style] > 1 else caption.lines[0].font  # A mention may be bold too.
        return (font, size) != (body.font, round(body.size)) or delimiter == ":", style_counts[style]

    for previous, block in pairwise(blocks):
        if block.role == "caption" and _ADDITIONAL_FILE.fullmatch(previous.text):
            block.role = "other"
    _demote_cross_references([block for block in blocks if block.role == "caption"])
    captions = [block for block in blocks if block.role == "caption" and not find_marker(block)]
    style_counts = Counter(map(get_style, captions))
    best_scores = {_get_name(caption)[:3]: get_score(caption) for caption in sorted(captions, key=get_score)}
    for caption in captions:
        score = get_score(caption)
        if not score[0] and score < best_scores[_get_name(caption)[:3]] and not _is_bare_label(caption):
            caption.role = "prose"


def _is_bare_label(caption: TextBlock) -> bool:
    return caption.text == parse_caption(caption)["label"]


def _demote_cross_references(captions: list[TextBlock]) -> None:
    """A bare `Figure 2` inside another figure or table refers to a figure whose caption is on another page."""
    described = {(caption.page, _get_name(caption)) for caption in captions if get_legend(caption)}
    pages, names = {page for page, _ in described}, {name for _, name in described}
    for caption in filter(_is_bare_label, captions):
        if caption.page in pages and (name := _get_name(caption)) in names and (caption.page, name) not in described:
            caption.role = "other"


def locate_visuals(
    pages: dict[Page, list[TextBlock]], get_graphics: Callable[[Page], Graphics], body: BodyStyle
) -> dict[TextBlock, list[Region]]:
    """Return the regions of each caption that has any, and set the role of the blocks inside to `visual`."""
    text_boxes = [block.box for blocks in pages.values() for block in blocks if block.role in ("prose", "caption")]
    text_area = Box.from_boxes(text_boxes or [page.box for page in pages])
    caption_pages = [page for page, blocks in pages.items() if any(block.role == "caption" for block in blocks)]
    logos = find_logos([get_graphics(page).boxes for page in caption_pages], text_area)

    @cache
    def get_content(page: Page) -> PageContent:
        boxes, invisible_lines = get_graphics(page)
        boxes = [box for box in boxes if box not in logos]
        return build_page_content(pages[page], boxes, invisible_lines, body, text_area)

    contents = list(map(get_content, caption_pages))
    proposals = {
        caption: find_candidate_regions(caption, content, body) for content in contents for caption in content.captions
    }
    # The side on which most tables are nearest is the document's convention.
    table_proposals = [regions for caption, regions in proposals.items() if regions and is_table(caption)]
    table_sides = Counter(min(regions, key=lambda region: region.cost).side for regions in table_proposals)
    for region in chain.from_iterable(table_proposals):
        region.cost += _UNUSUAL_SIDE_COST * (1 - table_sides[region.side] / table_sides.total())
    region_map = RegionMap(pages, get_content, body)
    for content in contents:
        regions = choose_regions([proposals[caption] for caption in content.captions])
        expand_regions(regions, content, body)
        for region in regions:
            region_map.add_region(region)
    flow = sorted(
        (block for blocks in pages.values() for block in blocks if block.role != "margin"),
        key=lambda block: (block.page.index, body.get_span(block.page, block.box).left, block.box.top),
    )
    for caption in filter(is_table, proposals):
        parts = region_map.parts.get(caption)
        is_above = parts[0].side == "above" if parts else table_sides["above"] > table_sides["below"]
        extend_table(caption, flow[::-1] if is_above else flow, region_map)
        if is_above:
            region_map.parts.get(caption, []).reverse()
    # A region no higher than a line is a rule beside the caption.
    names = {_get_name(caption) for caption, parts in region_map.parts.items() if parts[0].box.height > body.size}
    figures = [c for c in proposals if not is_table(c) and _get_name(c) not in names and not is_supplementary(c)]
    if figures:
        assign_detached_figures(figures, region_map)
    for caption in proposals:
        if caption not in region_map.parts and parse_caption(caption)["unnumbered"]:
            caption.role = "prose"  # The word `Table` ended a sentence.
    return region_map.parts


def get_crop_box(region: Region) -> Box:
    """Return the region with a margin for ascenders and antialiasing, clipped to the page and clear of the caption."""
    (left, top, right, bottom), caption, page = region.box.pad(2), region.caption.box, region.page.box
    top = max(top, min(caption.bottom + 0.5, region.box.top)) if region.side == "below" else top
    bottom = min(bottom, caption.top - 0.5) if region.side == "above" else bottom
    return Box(max(left, 0), max(top, 0), min(right, page.right), min(bottom, page.bottom))


def build_visuals(
    data: bytes, captions: list[TextBlock], regions: dict[TextBlock, list[Region]], dehyphenate: Callable[[str], str]
) -> list[Visual]:
    visuals = []
    for group in _group_captions(captions, regions):
        caption = max(group, key=lambda caption: (not find_marker(caption), len(get_legend(caption))))
        legend = caption.text[parse_caption(caption).end() :] if find_marker(caption) else get_legend(caption)
        parts = [part for member in group for part in regions.get(member, [])]
        if not parts and is_supplementary(caption):  # an entry in a list of supplementary files
            continue
        kind: Literal["table", "figure"] = "table" if is_table(caption) else "figure"
        is_trusted = True
        for member in filter(find_marker, group):
            if kind == "figure" and (text := get_legend(member)) not in legend:
                legend = f"{legend} {text}".strip()
            elif member not in regions:  # The rest of the visual is lost, unless only its legend is on this page.
                is_trusted &= kind == "figure" and member.page is caption.page
        match = parse_caption(caption)
        visual = Visual(kind, "" if match["unnumbered"] else match["label"], dehyphenate(legend))
        is_trusted &= all(part.is_trusted for part in parts)
        if is_trusted and kind == "table":
            visual.cells = "\n".join(format_cells(part.page.lines, part.box) for part in parts)
        if is_trusted and 0 < len(parts) <= _MAX_PARTS:
            crops = [(part.page.index, part.page.rotation, get_crop_box(part), part.masks) for part in parts]
            visual.image = partial(run_in_sandbox, render_crops, data, crops)
        visuals.append(visual)
    return visuals


def _group_captions(captions: list[TextBlock], regions: dict[TextBlock, list[Region]]) -> list[list[TextBlock]]:
    """Group the captions of one visual: its continuations, and a legend that is printed apart from it."""
    groups: list[list[TextBlock]] = []
    groups_by_name: dict[tuple[str, ...], list[TextBlock]] = {}
    for caption in captions:
        group = groups_by_name.get(name := _get_name(caption))
        if group and (
            find_marker(caption)
            or caption not in regions
            or not any(map(get_legend, group))
            or not any(member in regions for member in group)
            or get_legend(caption) in group[0].text
        ):
            group.append(caption)
        else:  # A supplement may restart the numbering.
            groups.append([caption])
            groups_by_name[name] = groups[-1]
    return groups
