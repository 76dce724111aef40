"""Draws paragraphs and tables on synthetic PDF pages, and inspects the crops."""

import io

from PIL import Image

from tests.helpers.synthetic_papers import FILLER, draw_lines, draw_rectangle

RED, BLUE = (255, 0, 0), (0, 0, 255)
WIDE_LINE = f"{FILLER} {FILLER}"


def draw_paragraph(top, line_count=4, size=10):
    return draw_lines(50, top, WIDE_LINE.capitalize(), *[WIDE_LINE] * (line_count - 2), f"{FILLER} ended.", size=size)


def draw_row(top, *cells, font="text"):
    return "".join(draw_lines(120 + 90 * index, top, cell, font=font) for index, cell in enumerate(cells) if cell)


def draw_rule(top):
    return draw_rectangle(110, top, 270, 0.6, "0 0 0")


def draw_table(top):
    rows = draw_row(top + 13, "Site", "Days", "Loss") + draw_row(top + 27, "North", "21", "3")
    return draw_rule(top) + rows + draw_rule(top + 35)


def open_image(visual):
    return Image.open(io.BytesIO(visual.image())).convert("RGB")


def get_colors(visual):
    return {color for _, color in open_image(visual).getcolors(1 << 20)} & {RED, BLUE}


def get_size(visual):
    """Return the size in points of a crop that is small enough to be rendered at scale 3."""
    return tuple(length / 3 for length in open_image(visual).size)
