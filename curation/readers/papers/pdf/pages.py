"""Opens a PDF and extracts the visible lines of each page."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from curation.errors import RowError
from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.lines import TextLine, Word, group_into_lines, normalize_label
from curation.readers.papers.pdf.page_objects import find_hidden_text
from curation.readers.papers.pdf.symbols import SymbolDecoder
from curation.readers.papers.pdf.text_layer import TextLayer

MAX_PAGES = 2_000
_MAX_OPEN_PAGES = 10
_SAMPLE_STEP = 25
_MIN_ROTATED_CHARACTERS = 200
"""Less rotated text than this may be a margin stamp or axis titles."""
_MAX_HEADER_CHARACTERS = 600
_LABEL_START = re.compile(r"(?:Table|T ?A ?B ?L ?E|F(?:ig|IG)\.|Figure|F ?I ?G ?U ?R ?E)\s[A-Z]?[\dIVX]")


@dataclass(eq=False)
class Page:
    index: int
    box: Box
    rotation: int
    """The rotation in degrees under which most of the text is upright."""
    lines: list[TextLine]
    """In drawing order."""
    foreign_text: list[Box] = field(default_factory=list)
    """The boxes of text that is neither in `lines` nor a graphic: line numbers, or lines in another orientation."""


@contextmanager
def open_pdf(data: bytes) -> Generator[pdfium.PdfDocument]:
    """Call this only in a `run_in_sandbox` process: PDFium is not thread-safe, even on different files."""
    try:
        with closing(pdfium.PdfDocument(data)) as document:
            yield document
    except pdfium.PdfiumError as error:
        is_encrypted = error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY)
        raise RowError("encrypted_pdf" if is_encrypted else "broken_pdf") from None


def read_pages(document: pdfium.PdfDocument) -> Iterator[tuple[pdfium.PdfPage, Page]]:
    """Yield each page while it is loaded, because loading a page of vector graphics again would be slow."""
    if len(document) > MAX_PAGES:
        raise RowError("too_many_pages")
    decoder = SymbolDecoder()
    type3_fonts: set[str] = set()
    # A Type 3 font is identified by its address, which is stable only while an open page uses it.
    open_pages: list[pdfium.PdfPage] = []
    for index in range(len(document)):
        pdf_page = document[index]
        new_fonts: set[str] = set()
        for page in _read_views(pdf_page, index, decoder):
            new_fonts |= {font for line in page.lines for font in line.fonts if font.startswith("Type3")} - type3_fonts
            yield pdf_page, page
        if new_fonts and len(open_pages) < _MAX_OPEN_PAGES:
            type3_fonts |= new_fonts
            open_pages.append(pdf_page)
        else:
            pdf_page.close()


def _read_views(pdf_page: pdfium.PdfPage, index: int, decoder: SymbolDecoder) -> Iterator[Page]:
    """Yield the page in the orientation of its text, and again in that of a caption that has another one."""
    layer, rotations = TextLayer(pdf_page), (pdf_page.get_rotation(), 0, 90, 180, 270)
    sample_counts = Counter(layer.get_style(offset).angle for offset in range(0, layer.length, _SAMPLE_STEP))
    label_angles = {layer.get_style(match.start()).angle for match in _LABEL_START.finditer(layer.text)}
    rotation = max(rotations, key=sample_counts.__getitem__)
    has_upright_text = sample_counts[layer.rotation] * _SAMPLE_STEP > _MAX_HEADER_CHARACTERS
    is_stamp = sample_counts[rotation] * _SAMPLE_STEP < _MIN_ROTATED_CHARACTERS or layer.rotation in label_angles
    if has_upright_text if rotation in label_angles else is_stamp:
        rotation = layer.rotation
    if rotation != layer.rotation:
        pdf_page.set_rotation(rotation)
        layer = TextLayer(pdf_page)
    yield (page := _read_view(pdf_page, index, layer, decoder))
    for angle in sorted(label_angles.intersection(rotations) - {rotation}):
        pdf_page.set_rotation(angle)
        view = _read_view(pdf_page, index, TextLayer(pdf_page), decoder)
        view.foreign_text = [line.box.rotate(angle - rotation, page.box) for line in page.lines]
        yield view


def _read_view(pdf_page: pdfium.PdfPage, index: int, layer: TextLayer, decoder: SymbolDecoder) -> Page:
    box = Box(0, 0, *pdf_page.get_size())

    def read_lines() -> list[TextLine]:
        words = list(layer.read_words(decoder))
        if any(style.font.startswith("Type3") for style in layer.distinct_styles.values()):
            words = list(_calibrate_type3_sizes(words))
        return [normalize_label(line) for line in group_into_lines(words) if line.box.overlaps(box)]

    lines = read_lines()
    overprinted = _find_overprinted_lines(lines)
    if overprinted and (hidden := find_hidden_text(pdf_page, overprinted)):
        layer.hide_objects(hidden)
        lines = read_lines()
    return Page(index, box, layer.rotation, lines)


def _find_overprinted_lines(lines: list[TextLine]) -> list[Box]:
    """Return the boxes of lines that are printed over other text. One of the two is probably invisible."""
    boxes = sorted((line.box for line in lines if line.box.width > 30), key=lambda box: box.top)
    return [
        Box.from_boxes([box, other])
        for index, box in enumerate(boxes)
        for other in boxes[index + 1 : index + 4]
        if box.overlaps(other, 0.6 * box.height) and box.get_x_gap(other) < -30
    ] + [line.box for line in lines if len(line.words) > 1 and line.words[0].box.get_x_gap(line.words[1].box) < -10]


def _calibrate_type3_sizes(words: list[Word]) -> Iterator[Word]:
    """A Type 3 font has no name and an arbitrary nominal size, so estimate its size from its character widths."""
    character_widths = defaultdict(list)
    for word in words:
        if word.font.startswith("Type3"):
            character_widths[word.font, word.size].append(word.box.width / len(word.text))
    sizes = {style: round(2.1 * statistics.median(widths)) for style, widths in character_widths.items()}
    for word in words:
        size = sizes.get((word.font, word.size))
        if size and not 0.5 < word.size / size < 2:
            box = word.box._replace(top=word.baseline - 0.75 * size, bottom=word.baseline + 0.22 * size)
            word = word._replace(size=size, box=box)
        yield word
