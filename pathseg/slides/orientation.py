"""The TIFF and EXIF Orientation tag, 1 to 8. Slides are always read in stored pixel order."""

from typing import Any

from numpy.typing import NDArray

_TRANSPOSED = {5, 6, 7, 8}
_ROWS_REVERSED = {3, 4, 7, 8}
_COLUMNS_REVERSED = {2, 3, 6, 7}
_INVERSES = {6: 8, 8: 6}  # any other orientation is its own inverse


def parse_orientation(tag_value: object) -> int:
    """Return the value of an Orientation tag, or 1 if it is missing or invalid."""
    return int(tag_value) if isinstance(tag_value, int) and 1 <= tag_value <= 8 else 1


def apply_orientation(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return stored (H, W, ...) `values` as a viewer that obeys `orientation` displays them."""
    if orientation in _TRANSPOSED:
        values = values.swapaxes(0, 1)
    row_step = -1 if orientation in _ROWS_REVERSED else 1
    column_step = -1 if orientation in _COLUMNS_REVERSED else 1
    return values[::row_step, ::column_step]


def undo_orientation(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return displayed `values` in stored order: the inverse of `apply_orientation`."""
    return apply_orientation(values, _INVERSES.get(orientation, orientation))
