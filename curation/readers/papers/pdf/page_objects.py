"""Traverses the drawing objects of a page, including those inside forms."""

import ctypes
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from curation.readers.papers.pdf.geometry import Box, transform_point

_MAX_OBJECTS = 3_000

type Bounds = tuple[float, float, float, float]
"""Left, bottom, right and top in PDF user space."""


def iter_objects(page: pdfium.PdfPage, min_size: float = 0) -> Iterator[tuple[Any, pdfium.PdfMatrix, Box]]:
    """Yield each object other than a path with its matrix and clipped box. A dense form stays whole.

    Objects under a positive `min_size` are skipped. The box of an object that is clipped away has no area.
    """
    page_bounds, rotation = page.get_bbox(), page.get_rotation()
    objects = map(partial(raw.FPDFPage_GetObject, page.raw), range(raw.FPDFPage_CountObjects(page)))
    for page_object, matrix, bounds in _walk_objects(objects, pdfium.PdfMatrix(), page_bounds, min_size):
        left, bottom, right, top = bounds
        corners = [(left, bottom), (max(left, right), max(bottom, top))]
        points = (transform_point(x, y, page_bounds, rotation) for x, y in corners)
        yield page_object, matrix, Box.from_boxes(Box(*point, *point) for point in points)


def find_hidden_text(page: pdfium.PdfPage, overprinted: list[Box]) -> set[int]:
    """Return the addresses of text objects that are clipped away, or white and inside one of `overprinted`."""
    addresses, color = set(), [ctypes.c_uint() for _ in range(4)]
    for page_object, _, box in iter_objects(page):
        if raw.FPDFPageObj_GetType(page_object) == raw.FPDF_PAGEOBJ_TEXT:
            is_white = raw.FPDFPageObj_GetFillColor(page_object, *color) and all(part.value == 255 for part in color)
            if not box.area or (is_white and any(map(box.overlaps, overprinted))):
                addresses.add(ctypes.addressof(page_object.contents))
    return addresses


def _walk_objects(
    page_objects: Iterable[Any], parent_matrix: pdfium.PdfMatrix, clip: Bounds, min_size: float
) -> Iterator[tuple[Any, pdfium.PdfMatrix, Bounds]]:
    left, bottom, right, top = (ctypes.c_float() for _ in range(4))
    for page_object in islice(page_objects, _MAX_OBJECTS):
        object_type = raw.FPDFPageObj_GetType(page_object)
        if object_type == raw.FPDF_PAGEOBJ_PATH:
            continue
        raw.FPDFPageObj_GetBounds(page_object, left, bottom, right, top)
        if top.value - bottom.value < min_size and object_type == raw.FPDF_PAGEOBJ_TEXT:
            continue
        limits = [(left.value, bottom.value, right.value, top.value), *_get_clip_bounds(page_object)]
        lefts, bottoms, rights, tops = zip(clip, *(parent_matrix.on_rect(*limit) for limit in limits), strict=True)
        bounds = max(lefts), max(bottoms), min(rights), min(tops)
        if min(bounds[2] - bounds[0], bounds[3] - bounds[1]) < min_size > 0:
            continue
        raw.FPDFPageObj_GetMatrix(page_object, raw_matrix := raw.FS_MATRIX())
        matrix = pdfium.PdfMatrix.from_raw(raw_matrix).multiply(parent_matrix)
        if object_type == raw.FPDF_PAGEOBJ_FORM and raw.FPDFFormObj_CountObjects(page_object) < _MAX_OBJECTS:
            children = map(
                partial(raw.FPDFFormObj_GetObject, page_object), range(raw.FPDFFormObj_CountObjects(page_object))
            )
            yield from _walk_objects(children, matrix, bounds, min_size)
        else:
            yield page_object, matrix, bounds


def _get_clip_bounds(page_object: Any) -> Iterator[Bounds]:
    clip_path, x, y = raw.FPDFPageObj_GetClipPath(page_object), ctypes.c_float(), ctypes.c_float()
    for path_index in range(raw.FPDFClipPath_CountPaths(clip_path)):
        points = []
        for index in range(raw.FPDFClipPath_CountPathSegments(clip_path, path_index)):
            raw.FPDFPathSegment_GetPoint(raw.FPDFClipPath_GetPathSegment(clip_path, path_index, index), x, y)
            points.append((x.value, y.value))
        if points:
            xs, ys = zip(*points, strict=True)
            yield min(xs), min(ys), max(xs), max(ys)
