"""Pixel boxes and pixel spacings. Only this module converts (x, y) to (row, column)."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class PixelBox:
    """A rectangle of pixels at one resolution; `right` and `bottom` are exclusive.

    The field names are stored in unsaved edits.

    >>> box = PixelBox(left=10, top=20, right=40, bottom=30)
    >>> box.shape
    (10, 30)
    >>> box.expand_by(5) & PixelBox(right=42, bottom=100)
    PixelBox(left=5, top=15, right=42, bottom=35)
    """

    left: int = 0
    top: int = 0
    right: int
    bottom: int

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> PixelBox:
        """Return the box that covers an array of `shape`, (H, W, ...)."""
        return cls(right=shape[1], bottom=shape[0])

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def shape(self) -> tuple[int, int]:
        """(height, width), as for an array."""
        return self.height, self.width

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        """The rows and columns of this box in an array of the whole image."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def get_slices_in(self, outer: PixelBox) -> tuple[slice, slice]:
        """Return the rows and columns of this box in an array that covers `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def __and__(self, other: PixelBox) -> PixelBox:
        """Return the intersection, which may have no area."""
        left = max(self.left, other.left)
        top = max(self.top, other.top)
        right = min(self.right, other.right)
        bottom = min(self.bottom, other.bottom)
        return PixelBox(left=left, top=top, right=max(left, right), bottom=max(top, bottom))

    def expand_by(self, margin: int) -> PixelBox:
        """Return this box with `margin` pixels added on each side."""
        return PixelBox(
            left=self.left - margin,
            top=self.top - margin,
            right=self.right + margin,
            bottom=self.bottom + margin,
        )

    def translate_by(self, x: int, y: int) -> PixelBox:
        """Return this box, moved `x` pixels to the right and `y` pixels down."""
        return PixelBox(
            left=self.left + x, top=self.top + y, right=self.right + x, bottom=self.bottom + y
        )

    def scale_by(self, x: float, y: float) -> PixelBox:
        """Multiply the coordinates by the factors `x` and `y`, and round outwards."""
        return PixelBox(
            left=int(self.left * x // 1),
            top=int(self.top * y // 1),
            right=-int(-self.right * x // 1),
            bottom=-int(-self.bottom * y // 1),
        )

    def resize_by(self, zoom: float) -> PixelBox:
        """Return a box at (0, 0) that is `zoom` times as large, rounded to 1 pixel or more."""
        return PixelBox(
            right=max(1, round(self.width * zoom)), bottom=max(1, round(self.height * zoom))
        )

    def align_to(self, step: int) -> PixelBox:
        """Return the smallest box around this one whose edges are multiples of `step`."""
        return PixelBox(
            left=self.left // step * step,
            top=self.top // step * step,
            right=-(-self.right // step) * step,
            bottom=-(-self.bottom // step) * step,
        )

    def iterate_grid_cells(self, width: int, height: int) -> Iterator[PixelBox]:
        """Yield the whole `width` x `height` cells that this box touches, row by row.

        The grid starts at (0, 0).
        """
        for top in range(self.top // height * height, self.bottom, height):
            for left in range(self.left // width * width, self.right, width):
                yield PixelBox(left=left, top=top, right=left + width, bottom=top + height)

    def split(self, size: int) -> list[PixelBox]:
        """Cut this box along a grid of `size` x `size` pixels that starts at (0, 0)."""
        return [cell & self for cell in self.iterate_grid_cells(size, size)]


@dataclass(frozen=True, slots=True)
class Spacing:
    """The width and height of a pixel: in µm, or, as a downsample, in pixels of a finer level."""

    x: float
    y: float

    @property
    def mean(self) -> float:
        """The geometric mean: the side of a square pixel of equal area."""
        return float((self.x * self.y) ** 0.5)
