"""Converts images to a format and size that every vision model accepts. Call it through `run_in_sandbox`."""

import ctypes
import io
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import accumulate
from typing import Any, cast

from PIL import Image, ImageOps

from curation.errors import RowError

MAX_SIDE = 1_568
MAX_PIXELS = 120_000_000
_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP")  # not EPS, for which Pillow would run a program


def convert_images(files: Sequence[bytes]) -> bytes:
    """Decode the files of one figure into a single image."""
    return _encode_grid(list(map(_decode_image, files)))


def _encode_grid(parts: Sequence[Image.Image]) -> bytes:
    """Arrange `parts` in a grid that is about square."""
    if len(parts) == 1:
        return _encode_image(parts[0])
    width, height = max(part.width for part in parts), max(part.height for part in parts)
    column_count = max(1, min(len(parts), round((len(parts) * height / width) ** 0.5)))
    rows = [parts[start : start + column_count] for start in range(0, len(parts), column_count)]
    tops = [0, *accumulate(max(part.height for part in row) for row in rows)]
    grid = Image.new("RGB", (column_count * width, tops[-1]), "white")
    for index, part in enumerate(parts):
        grid.paste(part, (index % column_count * width, tops[index // column_count]))
    return _encode_image(grid)


def render_crops(
    pdf: bytes, crops: Sequence[tuple[int, int, tuple[float, ...], Sequence[tuple[float, ...]]]]
) -> bytes | None:
    """Render the parts of one visual without their white edges. Return None if a part is blank.

    Each of `crops` is a page index, a rotation, a box (left, top, right, bottom) and the boxes to paint white.
    """
    from curation.readers.papers.pdf.pages import open_pdf

    parts = []
    with open_pdf(pdf) as document:
        for page_index, rotation, (left, top, right, bottom), masks in crops:
            scale = min(3, MAX_SIDE / max(right - left, bottom - top))
            with closing(document[page_index]) as page:
                page.set_rotation(rotation)
                bitmap = _render_page(page, scale, (left, page.get_height() - bottom, page.get_width() - right, top))
            pixels = bitmap.to_numpy()  # a view of the bitmap
            for mask in masks:
                x0, y0, x1, y1 = (
                    max(0, round((value - origin) * scale)) for value, origin in zip(mask, (left, top) * 2, strict=True)
                )
                pixels[y0:y1, x0:x1] = 255
            content_box = _find_content_box(pixels)
            if not content_box or content_box[3] - content_box[1] < 6 * scale:
                return None
            parts.append(bitmap.to_pil().crop(content_box))
    return _encode_grid(parts)


def _find_content_box(pixels: Any) -> tuple[int, int, int, int] | None:
    """Return the bounds of the pixels that are not white. `pixels` is an array of rows, columns and channels."""
    (rows,) = (pixels.min(axis=(1, 2)) < 255).nonzero()
    (columns,) = (pixels.min(axis=0).min(axis=1) < 255).nonzero()
    return (int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1) if len(rows) else None


def _render_first_page(pdf: bytes) -> Image.Image:
    from curation.readers.papers.pdf.pages import open_pdf

    with open_pdf(pdf) as document, closing(document[0]) as page:
        return _render_page(page, min(4, MAX_SIDE / max(page.get_size()))).to_pil()


def _render_page(page: Any, scale: float, crop: tuple[float, ...] = (0, 0, 0, 0)) -> Any:
    """Return a `PdfBitmap` of `page` without the margins `crop`."""
    from pypdfium2 import raw

    # `page.get_objects` would build a Python wrapper for each of the many paths of a plot.
    width, height = ctypes.c_uint(), ctypes.c_uint()
    page_objects = [raw.FPDFPage_GetObject(page.raw, index) for index in range(raw.FPDFPage_CountObjects(page))]
    for page_object in page_objects:
        if (object_type := raw.FPDFPageObj_GetType(page_object)) == raw.FPDF_PAGEOBJ_FORM:
            child_count = raw.FPDFFormObj_CountObjects(page_object)
            page_objects += [raw.FPDFFormObj_GetObject(page_object, index) for index in range(child_count)]
        elif object_type == raw.FPDF_PAGEOBJ_IMAGE and raw.FPDFImageObj_GetImagePixelSize(page_object, width, height):
            _check_pixel_count(width.value, height.value)
    try:
        return page.render(scale, crop=crop, may_draw_forms=False, draw_annots=False)
    except ValueError:  # less than a pixel wide
        raise RowError("broken_image") from None


def _check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise RowError("too_large")


def _decode_image(data: bytes) -> Image.Image:
    """Return RGB on white, at most `MAX_SIDE` pixels a side. Of a PDF, render the first page."""
    if data.startswith(b"%PDF"):
        return _render_first_page(data)
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        _check_pixel_count(*image.size)
        ratio = max(image.size) / MAX_SIDE
        image.draft("RGB", (int(image.width / ratio) or 1, int(image.height / ratio) or 1))
        ImageOps.exif_transpose(image, in_place=True)
        image = _downscale_image(image)
    except Image.DecompressionBombError:
        raise RowError("too_large") from None
    except OSError, ValueError, SyntaxError:
        raise RowError("broken_image") from None
    image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.HAMMING)
    return image


def _downscale_image(image: Image.Image) -> Image.Image:
    """Downscale by an integer factor, in strips, so that a large image is never in memory twice."""
    factor = max(1, max(image.size) // MAX_SIDE)

    def iter_strips() -> Iterator[Image.Image]:
        tops = range(0, image.height, 64 * factor)
        return (image.crop((0, top, image.width, min(top + tops.step, image.height))) for top in tops)

    parts = iter_strips()
    if image.mode.startswith(("I", "F")):  # 16 or 32 bits a pixel, which `convert` would clip to white
        max_value = max(cast(float, strip.convert("F").getextrema()[1]) for strip in iter_strips()) or 1
        parts = (strip.convert("F").point(lambda value: value * (255 / max_value)) for strip in parts)
    result = Image.new("RGB", (-(-image.width // factor), -(-image.height // factor)), "white")
    for index, part in enumerate(parts):
        flat = part.convert("RGBA" if part.has_transparency_data else "RGB").reduce(factor)
        result.paste(flat, (0, 64 * index), flat if flat.mode == "RGBA" else None)
    return result


def _encode_image(image: Image.Image) -> bytes:
    """Encode line art, which has few colours, as PNG, and other images as JPEG."""
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    file = io.BytesIO()
    image.save(file, "PNG" if image.getcolors(1_024) else "JPEG", quality=88, compress_level=3)
    return file.getvalue()
