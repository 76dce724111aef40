"""Document-wide layout: the style of the body text, its columns, and what repeats in the margins."""

import re
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise, takewhile

from curation.readers.papers.document import LABEL
from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.lines import TextLine
from curation.readers.papers.pdf.pages import Page

_MARGIN_FRACTION = 0.14
_MONOSPACE_FONT = re.compile(r"mono|courier|consol|typewriter|^(cm|sf|ec|tx)[a-z]{0,2}tt|mon[l-]", re.IGNORECASE)


@dataclass(frozen=True)
class BodyStyle:
    size: float
    font: str
    line_spacing: float
    """The distance between baselines, in font sizes."""
    width: float
    columns: tuple[list[Box], list[Box]]
    """The columns of pages with even and odd indices."""
    page_width: float

    @classmethod
    def from_pages(cls, pages: list[Page]) -> BodyStyle:
        all_lines = [line for page in pages for line in page.lines]
        lines = list(takewhile(lambda line: line.text.lower() != "references", all_lines))
        lines = lines if len(lines) > len(all_lines) / 5 else all_lines
        lines = [line for line in lines if not line.gap_count and len(line.words) > 4] or lines
        size = Counter(line.size for line in lines).most_common(1)[0][0]
        lines = [line for line in lines if abs(line.size - size) < 0.3]
        font = Counter(line.font for line in lines).most_common(1)[0][0]
        steps = Counter(round(step) for a, b in pairwise(lines) if (step := b.baseline - a.baseline) > 1)
        line_spacing = steps.most_common(1)[0][0] / max(size, 1) if steps else 1.2
        widths = sorted(line.box.width for line in lines)
        width = widths[len(widths) * 2 // 3]
        even, odd = (
            _find_columns([page for page in pages if page.index % 2 == parity], size, width) for parity in (0, 1)
        )
        page_width = statistics.median_low(page.box.width for page in pages)
        return cls(size, font, min(line_spacing, 2.6), width, (even or odd, odd or even), page_width)

    def get_span(self, page: Page, box: Box) -> Box:
        """Return `box` widened to the columns that it overlaps."""
        columns = [column for column in self.columns[page.index % 2] if column.get_x_gap(box) < -min(12, box.width / 2)]
        return Box.from_boxes(columns or [box])._replace(top=box.top, bottom=box.bottom)

    def is_aligned(self, page: Page, box: Box) -> bool:
        """Whether `box` starts at the left edge of its column, or is centered in it."""
        span = self.get_span(page, box)
        return box.left - span.left < self.size or abs(box.center_x - span.center_x) < self.size

    def is_larger(self, size: float) -> bool:
        """Whether the font `size` is visibly above the body's."""
        return size > 1.08 * self.size

    def is_code(self, line: TextLine) -> bool:
        return bool(_MONOSPACE_FONT.search(line.font)) and not _MONOSPACE_FONT.search(self.font)

    def is_emphasized(self, line: TextLine) -> bool:
        """Whether the size or font of `line` differs from the body text's, as a heading's does."""
        return self.is_larger(line.size) or line.fonts.get(self.font, 0) <= 0.25 * sum(line.fonts.values())


def _find_columns(pages: list[Page], size: float, width: float) -> list[Box]:
    left_counts = Counter(
        round(line.box.left)
        for page in pages
        for line in page.lines
        if abs(line.size - size) < 1.5 and 0.85 < line.box.width / width < 1.1
    )
    columns: list[Box] = []
    for left, line_count in left_counts.most_common():
        column = Box(left, 0, left + width, 0)
        if line_count >= 3 and all(column.get_x_gap(other) > 0 for other in columns):
            columns.append(column)
    return columns


def remove_line_numbers(page: Page, previous: Box | None) -> Box | None:
    """Remove a manuscript's line numbers: ascending integers to the left or right of all other text.

    Return their extent, to be passed as `previous`: a page of figures has too few numbers to identify them by itself.
    """
    words = [word for line in page.lines for word in line.words]
    numbers = [word for word in words if word.text.isdecimal() and len(word.text) < 6]
    if len(numbers) < len(page.lines) / 4 and not previous:
        return None
    boxes = [word.box for word in words if not word.text.isdecimal() and 0.1 < word.box.top / page.box.bottom < 0.9]
    text_area = Box.from_boxes(boxes or [page.box])
    numbers = [word for word in numbers if word.box.get_x_gap(text_area) > 0]
    if sum(int(b.text) - int(a.text) == 1 for a, b in pairwise(numbers)) >= max(3, len(page.lines) / 4):
        previous = Box.from_boxes(word.box for word in numbers) if len(numbers) > 15 else previous
    else:
        numbers = [word for word in numbers if previous and word.box.get_x_gap(previous) < 0]
    if removed := set(numbers):
        page.foreign_text += [word.box for word in numbers]
        kept_words = ([word for word in line.words if word not in removed] for line in page.lines)
        page.lines = [TextLine(line_words) for line_words in kept_words if line_words]
    return previous


def find_headers_and_footers(pages: list[Page], body: BodyStyle) -> set[TextLine]:
    """Find page numbers, and outermost lines that recur at one height apart from their digits."""
    occurrences: dict[str, list[tuple[Page, TextLine]]] = defaultdict(list)
    for page in pages:
        baselines = sorted(line.baseline for line in page.lines)
        for line in page.lines:
            in_margin = not _MARGIN_FRACTION < line.baseline / page.box.bottom < 1 - _MARGIN_FRACTION
            is_outermost = not baselines[0] + 3 < line.baseline < baselines[-1] - 3
            is_distinctive = len(line.text) > 8 or (line.text.isalpha() and line.size > body.size)
            is_distinctive |= line.text.isdecimal() and line.baseline > 0.94 * page.box.bottom
            if (is_outermost or (in_margin and is_distinctive and line.gap_count < 4)) and not re.match(
                LABEL, line.text
            ):
                occurrences[re.sub(r"[\d\s\ue000-\uf8ff]+", "", line.text)].append((page, line))
    min_page_count = max(2, min(len(pages) // 3, 3))
    margin_lines = {
        line
        for matches in occurrences.values()
        for _, line in matches
        if len({page for page, other in matches[:50] if abs(other.baseline - line.baseline) < 3}) >= min_page_count
        or (len(line.words) == 1 and line.text.isdecimal() and line.baseline > 0.85 * pages[0].box.bottom)
    }
    # The header rows and notes of tables recur too, but within the area of the body text.
    text_area = _find_text_area(pages, margin_lines, body)
    inner_lines = {line for line in margin_lines if text_area.get_y_gap(line.box) < -2}
    columns = Box.from_boxes([*body.columns[0], *body.columns[1]] or [pages[0].box])
    side_lines = {line for line in inner_lines if columns.get_x_gap(line.box) > 0}
    margin_lines -= inner_lines
    # In a short paper, the header of odd pages may occur once. It has the position and style of the other header.
    styles = {(round(line.baseline), line.font, line.size) for line in margin_lines if len(line.text) > 8}
    styles = {style for style in styles if style[1:] != (body.font, body.size)}
    unlabelled_lines = (x for page in pages for x in page.lines if len(x.text) > 8 and not re.match(LABEL, x.text))
    margin_lines.update(line for line in unlabelled_lines if (round(line.baseline), line.font, line.size) in styles)
    for page in pages:  # A page number shares the baseline of the header.
        baselines = [line.baseline for line in page.lines if line in margin_lines]
        margin_lines.update(
            line for line in page.lines if any(abs(line.baseline - y) < 2 for y in baselines) and len(line.words) < 5
        )
    return margin_lines | side_lines


def _find_text_area(pages: list[Page], margin_lines: set[TextLine], body: BodyStyle) -> Box:
    """Return the vertical extent of the text on a typical page. It is empty if there are too few pages to tell."""
    page_lines = ([line for line in page.lines if len(line.words) > 5 and line not in margin_lines] for page in pages)
    extents = [Box.from_boxes(line.box for line in lines) for lines in page_lines if lines]
    if len(extents) < 3:
        return Box(0, 0, 0, 0)
    tops = sorted(extent.top for extent in extents)
    body_lines = (line for page in pages[1:] for line in page.lines if line.size == body.size)
    body_top = min((line.box.top for line in body_lines if len(line.words) > 5), default=0)
    top = max(tops[len(tops) // 4], min(body_top, tops[-1]))
    return Box(0, top, 0, statistics.median_low(extent.bottom for extent in extents))
