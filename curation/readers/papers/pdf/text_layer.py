"""Reads the words of one page, with positions and fonts, through PDFium."""

import ctypes
import math
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from curation.errors import RowError
from curation.readers.papers.pdf.characters import decode_raw_codes, normalize_word
from curation.readers.papers.pdf.geometry import Box, transform_point
from curation.readers.papers.pdf.lines import LINE_END_HYPHEN, Word
from curation.readers.papers.pdf.symbols import SYMBOL_FONT, SymbolDecoder

MAX_PAGE_CHARACTERS = 200_000
_WORD = re.compile(f"[^\\s\\x00-\\x1f]+{LINE_END_HYPHEN}?")
_LETTER = re.compile(r"[^\W_]")
_FONT_SUBSET = re.compile(r"^.{6}\+|\+[\da-f]{2}$")
"""A subset's tag, and the Unicode block by which some typesetters split a font, as in `+fb` for ligatures."""
_POSSIBLE_SYMBOL = re.compile(r"(?<!\S)\S(?!\S)|\d(?!\d)|[¼-þ]")
_POSSIBLE_SUPERSCRIPT = re.compile(r".[\d+−]")


def _bind_function(function: Any, result_type: Any = ctypes.c_int) -> Any:
    """Rebind a per-character PDFium function without argument conversion, which is most of the cost of a call.

    Pass each pointer as the result of `ctypes.byref`, because a Python `int` is passed as a 32-bit C `int`.
    """
    return ctypes.cast(function, ctypes.PYFUNCTYPE(result_type))


_new_tuple = tuple.__new__
_get_unicode = _bind_function(raw.FPDFText_GetUnicode, ctypes.c_uint)
_get_text_object = _bind_function(raw.FPDFText_GetTextObject, ctypes.c_void_p)
_load_origin = _bind_function(raw.FPDFText_GetCharOrigin)
_load_loose_box = _bind_function(raw.FPDFText_GetLooseCharBox)
_load_matrix = _bind_function(raw.FPDFText_GetMatrix)
_is_generated = _bind_function(raw.FPDFText_IsGenerated)
_get_font_size = _bind_function(raw.FPDFText_GetFontSize, ctypes.c_double)
_get_font = ctypes.cast(raw.FPDFTextObj_GetFont, ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p))


class _TextStyle(NamedTuple):
    font: str
    size: float
    angle: int
    """The page rotation under which the text is upright."""


class TextLayer:
    def __init__(self, page: pdfium.PdfPage) -> None:
        self.text_page = page.get_textpage()
        self.address, self.length = ctypes.byref(self.text_page.raw.contents), self.text_page.count_chars()
        if self.length > MAX_PAGE_CHARACTERS:
            raise RowError("too_large")
        self.rotation, self.bounds = page.get_rotation(), page.get_bbox()
        self.matrix, self.rect, self.font_name = (
            (ctypes.c_float * 6)(),
            raw.FS_RECTF(),
            ctypes.create_string_buffer(128),
        )
        self.x, self.y = ctypes.c_double(), ctypes.c_double()
        self.x_address, self.y_address, self.rect_address = map(ctypes.byref, (self.x, self.y, self.rect))
        self.styles: dict[int | None, _TextStyle] = {None: _TextStyle("", 0, -1)}
        """By the address of the text object. A space that PDFium generated has none."""
        self.distinct_styles: dict[tuple[int | None, float, bytes], _TextStyle] = {}
        """By font address, font size and matrix without its translation."""
        self.text = self._read_characters()

    def hide_objects(self, addresses: set[int]) -> None:
        """Exclude the text objects at `addresses` from `read_words`."""
        self.styles |= dict.fromkeys(addresses, self.styles[None])

    def get_style(self, index: int) -> _TextStyle:
        text_object = _get_text_object(self.address, index)
        if (style := self.styles.get(text_object)) is None:
            if _is_generated(self.address, index):  # It has the object of a neighbour, but not its matrix.
                return self.styles[None]
            _load_matrix(self.address, index, self.matrix)
            key = _get_font(text_object), _get_font_size(self.address, index), bytes(self.matrix)[:16]
            style = self.distinct_styles.get(key) or self._read_style(index, *key[:2])
            self.styles[text_object] = self.distinct_styles[key] = style
        return style

    def _read_style(self, index: int, font_address: int | None, font_size: float) -> _TextStyle:
        a, b, c, d = self.matrix[:4]
        raw.FPDFText_GetFontInfo(self.text_page, index, self.font_name, len(self.font_name), None)
        font = self.font_name.value.decode("latin-1") or f"Type3-{font_address}"
        font = _FONT_SUBSET.sub("", font)
        angle = round(math.degrees(math.atan2(b, a)) / 15) * 15 % 360
        return _TextStyle(font, round(abs(font_size) * math.hypot(c, d), 1), angle)

    def read_words(self, decoder: SymbolDecoder) -> Iterator[Word]:
        """Yield the upright words. Axis titles, margin stamps and watermarks at other angles are skipped."""
        text = decode_raw_codes(self.text, lambda index: self.get_style(index).font)
        if any(
            map(SYMBOL_FONT.search, {self.get_style(match.start()).font for match in _POSSIBLE_SYMBOL.finditer(text)})
        ):
            text = decoder.decode(self.text_page, text, [self.get_style(index).font for index in range(self.length)])
        address, rotation, bounds, styles, rect = self.address, self.rotation, self.bounds, self.styles, self.rect
        x, y, x_address, y_address, rect_address = self.x, self.y, self.x_address, self.y_address, self.rect_address
        page_left, _, _, page_top = bounds
        for match in _WORD.finditer(text):  # This loop takes most of the time on a page of text.
            word, (start, end) = match[0], match.span()
            is_alphabetic = word.isalpha()
            # A leading bracket or symbol may be in another font, so the first letter gives the style.
            index = letter.start() if not is_alphabetic and (letter := _LETTER.search(text, start, end)) else start
            font, size, angle = styles.get(_get_text_object(address, index)) or self.get_style(index)
            if angle != rotation:
                continue
            _load_origin(address, index, x_address, y_address)
            _load_loose_box(address, end - 1, rect_address)
            if rotation:
                left, baseline = transform_point(x.value, y.value, bounds, rotation)
                corner = (rect.right, rect.top) if rotation == 90 else (rect.left, rect.bottom)
                right = transform_point(*corner, bounds, rotation)[0]
            else:
                left, baseline, right = x.value - page_left, page_top - y.value, rect.right - page_left
            if index != start:
                left = self._get_origin(start)[0]
            box = _new_tuple(
                Box, (left, baseline - 0.75 * size, right if right > left else left + 1, baseline + 0.22 * size)
            )
            if not is_alphabetic and _POSSIBLE_SUPERSCRIPT.search(word):
                word = self._mark_superscripts(match, box)
            if not word.isascii():
                word = normalize_word(word)
            yield _new_tuple(Word, (word, box, baseline, size, font))

    def _read_characters(self) -> str:
        """Return one character for each index. The bulk call omits control codes, which would shift the indices."""
        text = self.text_page.get_text_range().replace("\ufffe", LINE_END_HYPHEN)
        if len(text) == self.length:
            return text
        return "".join([chr(min(_get_unicode(self.address, index), 0x10FFFF)) for index in range(self.length)])

    def _mark_superscripts(self, word: re.Match[str], box: Box) -> str:
        """Insert `^` where the baseline rises above the word's, because `103` is not `10^3`."""
        start, end = word.span()
        if _get_text_object(self.address, start) == _get_text_object(self.address, end - 1):
            return word[0]
        baselines = [self._get_origin(index)[1] for index in range(start, end)]
        limit = baselines[0] - max(0.2 * box.height, 1)
        marks = ("^" * (current < limit <= previous) for previous, current in pairwise(baselines))
        return word[0][0] + "".join(mark + character for mark, character in zip(marks, word[0][1:], strict=True))

    def _get_origin(self, index: int) -> tuple[float, float]:
        _load_origin(self.address, index, self.x_address, self.y_address)
        return transform_point(self.x.value, self.y.value, self.bounds, self.rotation)
