"""A result's cells as a lazy label pyramid: outlines at fine levels, and dots at coarse ones."""

from functools import lru_cache, partial
from typing import Any

import cv2
import numpy as np

from pathseg.review.cell_colours import CellColouring
from pathseg.review.cell_table import CellTable
from pathseg.review.pyramids import LazyArray, compute_level_boxes
from pathseg.typing import UInt8Array
from pathseg.utils.geometry import PixelBox

_MAX_OUTLINE_MPP = 1.5  # coarser levels show dots
_MAX_DILATED_MPP = 4.5
_FRACTION_BITS = 3  # of OpenCV's fixed-point coordinates


def build_cell_pyramid(table: CellTable, colouring: CellColouring) -> list[LazyArray]:
    """Return label images of the cells, from level 0 down. Only outlines in view are read."""

    @lru_cache(2)  # napari requests the coarsest level again at every camera move
    def draw_cells(downsample: int, box: PixelBox) -> UInt8Array:
        image = np.zeros(box.shape, np.uint8)
        mpp = downsample * table.mpp
        # napari shows a level at down to half its size, where a line of one pixel has gaps.
        is_dilated = mpp <= _MAX_DILATED_MPP and (mpp > _MAX_OUTLINE_MPP or not colouring.is_filled)
        origin = np.add((box.left, box.top), 1 if is_dilated else 0.5)  # dilation shifts by 0.5
        for group_index, rows in table.list_groups(box.scale_by(downsample, downsample)).items():
            labels = colouring.labels[rows]
            if mpp > _MAX_OUTLINE_MPP:
                _draw_dots(image, table.points[rows] // downsample - (box.left, box.top), labels)
            else:
                outlines = table.read_outlines(group_index)
                vertices = outlines / downsample - origin
                _draw_outlines(image, vertices, labels, is_filled=colouring.is_filled)
        if is_dilated:
            cv2.dilate(image, np.ones((2, 2), np.uint8), dst=image)
        return image

    return [
        LazyArray(box.shape, partial(draw_cells, 2**level))
        for level, box in enumerate(compute_level_boxes(table.box))
    ]


def _draw_dots(image: UInt8Array, points: Any, labels: UInt8Array) -> None:
    """Set the pixel at each of (N, 2) (x, y) `points` that lies in `image` to its label."""
    height, width = image.shape
    x, y = points.astype(int).T
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    image[y[is_inside], x[is_inside]] = labels[is_inside]


def _draw_outlines(
    image: UInt8Array, vertices: Any, labels: UInt8Array, *, is_filled: bool
) -> None:
    """Draw the closed polygons of (N, V, 2) (x, y) `vertices` on `image`, each with its label."""
    fixed_point = np.rint(vertices * 2**_FRACTION_BITS).astype(np.int32)
    for label in np.unique(labels).tolist():
        polygons = fixed_point[labels == label]
        if is_filled:
            cv2.fillPoly(image, polygons, color=label, shift=_FRACTION_BITS)
        else:
            cv2.polylines(image, polygons, isClosed=True, color=label, shift=_FRACTION_BITS)
