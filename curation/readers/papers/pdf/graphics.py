"""Finds the graphics of a page in a rendering of it, which accounts for clipping, masks and white fills."""

import ctypes
from typing import NamedTuple

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw
from scipy import ndimage

from curation.readers.papers.pdf.geometry import Box
from curation.readers.papers.pdf.lines import TextLine, split_at_gaps
from curation.readers.papers.pdf.page_objects import iter_objects
from curation.readers.papers.pdf.pages import Page

_MAX_SIDE = 1_200
_MIN_CONTRAST = 12
_FAINT_GRAY = 190
_MAX_DECODED_PIXELS = 200_000
_MIN_WATERMARK_HEIGHT = 150
_RUN_SHIFTS = (1, 2, 4, 8, 16, 28)
"""Their sum, plus one, is the length in pixels from which a horizontal run counts as a rule."""


class Graphics(NamedTuple):
    boxes: list[Box]
    """The connected marks other than upright text."""
    invisible_lines: set[TextLine]
    """The lines that leave no mark, such as text that an included figure clips."""


def find_graphics(pdf_page: pdfium.PdfPage, page: Page) -> Graphics:
    scale = min(1, _MAX_SIDE / max(page.box.right, page.box.bottom))
    graphics = _deactivate_objects(pdf_page, page)
    bitmap = pdf_page.render(scale, grayscale=True, draw_annots=False, may_draw_forms=False)
    gray = bitmap.to_numpy().reshape(bitmap.height, bitmap.width)
    background = max(200, int(np.bincount(gray[::8, ::8].ravel()).argmax()))
    mask = gray < background - _MIN_CONTRAST

    def get_slices(box: Box) -> tuple[slice, slice]:
        rows = slice(max(0, int(box.top * scale - 0.6)), max(0, int(box.bottom * scale + 1.6)))
        return rows, slice(max(0, int(box.left * scale - 0.6)), max(0, int(box.right * scale + 1.6)))

    invisible_lines = {line for line in page.lines if not mask[get_slices(line.box)].any()}
    rules = _find_horizontal_runs(mask)  # A table's rules may touch its text, and must survive erasing it.
    for line in page.lines:
        for words in split_at_gaps(line.words, 0.6 * line.size):
            is_level = all(word.baseline == words[0].baseline and word.size == words[0].size for word in words)
            for box in [words[0].box._replace(right=words[-1].box.right)] if is_level else [word.box for word in words]:
                mask[get_slices(box)] = False
    mask |= rules
    for box in page.foreign_text:
        mask[get_slices(box.pad(1))] = False
    for _ in range(2):  # Connect marks that are up to two pixels apart.
        mask[1:] |= mask[:-1]
        mask[:, 1:] |= mask[:, :-1]
    has_marks = mask.any(axis=1)
    row_indices = np.flatnonzero(has_marks | np.r_[True, has_marks[:-1]])  # One blank row separates as well as many.
    for kept_rows, columns in ndimage.find_objects(ndimage.label(mask[row_indices])[0]):
        rows = slice(int(row_indices[kept_rows.start]), int(row_indices[kept_rows.stop - 1]) + 1)
        box = Box(columns.start / scale, rows.start / scale, (columns.stop - 2) / scale, (rows.stop - 2) / scale)
        # The letters of a watermark that could not be hidden are faint.
        is_faint = (
            min(box.width, box.height) > 12
            and max(box.width, box.height) < 120
            and gray[rows, columns].min() > _FAINT_GRAY
        )
        if max(box.width, box.height) > 2 and not is_faint:
            graphics.append(box)
    return Graphics(graphics, invisible_lines)


def _find_horizontal_runs(mask: np.ndarray) -> np.ndarray:
    # A run of 60 pixels fills at least 6 whole bytes. A run that the right edge cuts may be shorter.
    row_indices = np.flatnonzero(((np.packbits(mask, axis=1) == 255).sum(axis=1) >= 6) | mask[:, -1])
    runs, result = mask[row_indices], np.zeros_like(mask)
    for shift in _RUN_SHIFTS:
        runs[:, :-shift] &= runs[:, shift:]
    for shift in _RUN_SHIFTS:
        runs[:, shift:] |= runs[:, :-shift]
    result[row_indices] = runs
    return result


def _deactivate_objects(pdf_page: pdfium.PdfPage, page: Page) -> list[Box]:
    """Hide diagonal watermarks, and large images and dense forms that are clear of paragraphs. Return their boxes.

    Rendering such an image or form takes longer than all other work on its page, and its bounds are enough.
    """
    image_boxes, width, height = [], ctypes.c_uint(), ctypes.c_uint()
    for page_object, matrix, box in iter_objects(pdf_page, min_size=20):
        is_image = raw.FPDFImageObj_GetImagePixelSize(page_object, width, height)
        if is_image or raw.FPDFPageObj_GetType(page_object) == raw.FPDF_PAGEOBJ_FORM:
            is_slow = not is_image or width.value * height.value > _MAX_DECODED_PIXELS
            if is_slow and not any(
                box.overlaps(line.box) for line in page.lines if len(line.words) > 4 and not line.gap_count
            ):
                raw.FPDFPageObj_SetIsActive(page_object, False)
                image_boxes.append(box)
        elif (
            raw.FPDFPageObj_GetType(page_object) == raw.FPDF_PAGEOBJ_TEXT
            and 0.3 * abs(matrix.a) < abs(matrix.b) < 3 * abs(matrix.a)
            and box.height > _MIN_WATERMARK_HEIGHT
        ):
            raw.FPDFPageObj_SetIsActive(page_object, False)
    return image_boxes
