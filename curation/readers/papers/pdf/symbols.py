"""Decodes symbol fonts whose glyphs are stored under the codes of unrelated characters.

In such a font `+` may have the code of `1` and `μ` that of `m`. The codes differ between fonts, so each glyph is
rendered once and compared with the glyphs of PDFium's built-in fonts.
"""

import ctypes
import math
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw
from PIL import Image, ImageFilter

SYMBOL_FONT = re.compile(r"^Adv|Math(ematical)?-?Pi|Greek|^Universal|^TeX_CM_Maths")
"""The font families that are known to use such codes."""
_SYMBOLS = "+×÷=±<>≤≥≈∼≠∞→←°′•∑∏√∈⊂⊗()[]{}/%*"
_GREEK_LETTERS = "αβγδεζηθκλμνξπρστφχψωΓΔΘΛΠΣΦΨΩ"
_ITALIC_SYMBOL_FONT = "Symbol-Italic"
"""No such font is built in, so `Symbol` is slanted."""
_TEMPLATES = [
    *(("Symbol", character, character) for character in _SYMBOLS + _GREEK_LETTERS),
    *((_ITALIC_SYMBOL_FONT, character, character) for character in _GREEK_LETTERS if character.islower()),
    *(("Times-Roman", character, character) for character in ".,·|©®†‡§"),
    ("Helvetica", "o", "°"),
    ("Times-Roman", "~", "∼"),
    ("Times-Roman", "–", "−"),
]
"""A built-in font, the character to draw in it, and the character that a similar glyph stands for."""
_LATIN_FONTS = ("Times-Roman", "Times-Italic", "Times-Bold", "Helvetica", "Helvetica-Oblique", "Helvetica-Bold")
_SYMBOL_FONT_CODES = str.maketrans("μΔΩ", "\u00b5\u2206\u2126")
_MIN_SIMILARITY = 0.7
_CODE_BONUS = 0.08
"""Added to the similarity of the character that the code names, so that a close result changes nothing."""
_MAX_GLYPHS = 500


class _Glyph(NamedTuple):
    pixels: np.ndarray
    """A blurred 24 by 24 image, centred and normalized to unit length."""
    elevation: float
    """The distance from the baseline to the glyph's centre, in font sizes."""
    extent: float
    """The greater of the width and the height, in font sizes."""

    def get_similarity(self, other: _Glyph) -> float:
        elevation_penalty = max(0, abs(self.elevation - other.elevation) - 0.12)
        extent_penalty = 0.2 * max(0, abs(math.log(self.extent / other.extent)) - 0.4)
        return float(self.pixels @ other.pixels) - elevation_penalty - extent_penalty


class SymbolDecoder:
    """Holds the results for one document."""

    def __init__(self) -> None:
        self.text_fonts: set[str] = set()
        self.characters: dict[tuple[str, str], str] = {}

    def decode(self, text_page: pdfium.PdfTextPage, text: str, fonts: Sequence[str]) -> str:
        """Return `text` with false characters replaced. `fonts` has the font name of each character."""
        for match in re.finditer(r"(?=(f[fil]|[A-Za-z]{3}|\d{3}))", text):  # A symbol font spells no word or number.
            if fonts[match.start()] not in self.text_fonts and len(set(fonts[slice(*match.span(1))])) == 1 < len(
                set(match[1])
            ):
                self.text_fonts.add(fonts[match.start()])
        symbol_fonts = set(filter(SYMBOL_FONT.search, set(fonts) - self.text_fonts))
        characters = list(text)
        for index, (font, character) in enumerate(zip(fonts, text, strict=True)):
            if font in symbol_fonts and character <= "ÿ" and character not in " \r\n":
                if (font, character) not in self.characters and len(self.characters) < _MAX_GLYPHS:
                    self.characters[font, character] = _recognize_glyph(_render_glyph(text_page, index), character)
                characters[index] = self.characters.get((font, character), character)
        return "".join(characters)


def _recognize_glyph(glyph: _Glyph | None, coded_character: str) -> str:
    """Return the most similar character, or U+FFFD if none is similar."""
    if glyph is None:
        return coded_character
    candidates = [(*template, 0.0) for template in _TEMPLATES]
    if coded_character.isprintable():
        candidates += [(font, coded_character, coded_character, _CODE_BONUS) for font in _LATIN_FONTS]
    similarity, character = max(
        (glyph.get_similarity(template) + bonus, character)
        for font, drawn_character, character, bonus in candidates
        if (template := _render_template(font, drawn_character))
    )
    if (coded_character, character) == ("0", "/"):  # TeX's prime, which is drawn at full size and raised
        return "′"
    return character if similarity >= _MIN_SIMILARITY else "\ufffd"


@cache
def _render_template(font: str, character: str) -> _Glyph | None:
    with pdfium.PdfDocument.new() as document:
        page = document.new_page(100, 100)
        font, slant = ("Symbol", 0.2) if font == _ITALIC_SYMBOL_FONT else (font, 0)
        text_object = raw.FPDFPageObj_NewTextObj(document, font.encode(), 20)
        code = ord(character.translate(_SYMBOL_FONT_CODES))
        raw.FPDFText_SetText(text_object, (ctypes.c_ushort * 2)(code, 0))
        raw.FPDFPageObj_Transform(text_object, 1, 0, slant, 1, 40, 40)
        raw.FPDFPage_InsertObject(page, text_object)
        text_page = page.get_textpage()
        return _render_glyph(text_page, 0) if text_page.count_chars() else None


def _render_glyph(text_page: pdfium.PdfTextPage, index: int) -> _Glyph | None:
    left, bottom, right, top = text_page.get_charbox(index)
    page, matrix, x, baseline = text_page.page, raw.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
    raw.FPDFText_GetMatrix(text_page, index, matrix)
    raw.FPDFText_GetCharOrigin(text_page, index, x, baseline)
    size = raw.FPDFText_GetFontSize(text_page, index) * matrix.d
    if size <= 0 or page.get_rotation() or min(right - left, top - bottom) <= 0:
        return None
    page_left, _, _, page_top = page.get_bbox()
    scale = 48 / max(right - left, top - bottom)
    width, height = max(1, round((right - left) * scale)), max(1, round((top - bottom) * scale))
    bitmap = pdfium.PdfBitmap.new_native(width, height, raw.FPDFBitmap_Gray)
    bitmap.fill_rect((255, 255, 255, 255), 0, 0, width, height)
    transform = raw.FS_MATRIX(scale, 0, 0, scale, (page_left - left) * scale, (top - page_top) * scale)
    raw.FPDF_RenderPageBitmapWithMatrix(bitmap, page, transform, raw.FS_RECTF(0, 0, width, height), 0)
    # Stretching a glyph to the square hides differences in width between typefaces. A thin glyph stays thin.
    stretched = bitmap.to_pil().resize((min(20, width), min(20, height)))
    is_bar = min(width, height) < 8  # It fills its box, and so shows no background.
    canvas = Image.new("L", (24, 24), 255 if is_bar else stretched.getextrema()[1])
    canvas.paste(stretched, (12 - stretched.width // 2, 12 - stretched.height // 2))
    pixels = np.asarray(canvas.filter(ImageFilter.GaussianBlur(1.2)), dtype=float).ravel()
    pixels -= pixels.mean()
    norm = np.linalg.norm(pixels)
    elevation = ((top + bottom) / 2 - baseline.value) / size
    extent = max(right - left, top - bottom) / size
    return _Glyph(pixels / norm, elevation, extent) if norm else None
