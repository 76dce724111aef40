"""Rectangles on a page."""

from collections.abc import Iterable
from typing import NamedTuple


class Box(NamedTuple):
    """A rectangle in points, measured from the top left corner of the upright page."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def from_boxes(cls, boxes: Iterable[Box]) -> Box:
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def area(self) -> float:
        return max(self.width, 0) * max(self.height, 0)

    @property
    def center_x(self) -> float:
        return (self.left + self.right) / 2

    def get_x_gap(self, other: Box) -> float:
        """Return the horizontal distance to `other`, or minus the width of their overlap."""
        return max(self.left, other.left) - min(self.right, other.right)

    def get_y_gap(self, other: Box) -> float:
        """Return the vertical distance to `other`, or minus the height of their overlap."""
        return max(self.top, other.top) - min(self.bottom, other.bottom)

    def overlaps(self, other: Box, tolerance: float = 0) -> bool:
        if self.top >= other.bottom or other.top >= self.bottom:  # the usual case, decided without a call
            return False
        return self.get_y_gap(other) < -tolerance and self.get_x_gap(other) < -tolerance

    def contains(self, other: Box) -> bool:
        return (
            self.top <= other.top
            and other.bottom <= self.bottom
            and self.left <= other.left
            and other.right <= self.right
        )

    def pad(self, margin: float) -> Box:
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def rotate(self, degrees: int, page: Box) -> Box:
        """Return the position of this box after `page` is rotated clockwise by a multiple of 90 `degrees`."""
        if degrees % 360 == 0:
            return self
        box = Box(page.bottom - self.bottom, self.left, page.bottom - self.top, self.right)
        return box.rotate(degrees - 90, Box(0, 0, page.bottom, page.right))


def transform_point(x: float, y: float, bounds: tuple[float, ...], rotation: int) -> tuple[float, float]:
    """Convert PDF user space to the coordinates of `Box`. `bounds` is the page's left, bottom, right and top."""
    left, bottom, right, top = bounds
    match rotation:
        case 0:
            return x - left, top - y
        case 90:
            return y - bottom, x - left
        case 180:
            return right - x, y - bottom
        case _:
            return top - y, right - x
