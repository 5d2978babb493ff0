"""Conversion of polygons to masks, and of pixel boxes to polygons."""

import math

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.typing import Float64Array, Mask
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.jit import kernel


def convert_box_to_polygon(box: PixelBox, downsample: Spacing) -> shapely.Polygon:
    """Return the level-0 rectangle under `box`, whose pixels span `downsample` level-0 pixels."""
    bounds = box.scale_by(downsample.x, downsample.y)
    return shapely.box(bounds.left, bounds.top, bounds.right, bounds.bottom)


def rasterise_geometry(geometry: shapely.Geometry, box: PixelBox, downsample: Spacing) -> Mask:
    """Return the mask of the pixels of `box` whose centres lie in `geometry`.

    `geometry` is valid, and in level-0 pixels. A pixel of `box` spans `downsample` of those.
    """
    vertices, ring_indices = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(geometry)), return_index=True
    )
    vertices = vertices / (downsample.x, downsample.y) - (box.left + 0.5, box.top + 0.5)
    mask = np.zeros(box.shape, np.bool_)
    fill_rings(vertices, ring_indices, mask)
    return mask


@kernel
def fill_rings(vertices: Float64Array, ring_indices: NDArray[np.intp], mask: Mask) -> None:
    """Fill closed rings into the empty (H, W) `mask`, in place, by the even-odd rule.

    `vertices` is (N, 2), as x and y with pixel centres at integers. `ring_indices` is (N,): the
    ring of each vertex. Each edge's crossings of the rows are marked, and then accumulated.
    """
    height, width = mask.shape
    for edge in range(len(vertices) - 1):
        if ring_indices[edge] != ring_indices[edge + 1]:
            continue
        x0, y0 = vertices[edge]
        x1, y1 = vertices[edge + 1]
        for y in range(max(0, math.ceil(min(y0, y1))), min(height, math.ceil(max(y0, y1)))):
            x = max(0, math.ceil(x0 + (y - y0) * (x1 - x0) / (y1 - y0)))
            if x < width:
                mask[y, x] ^= True
    for y in range(height):
        for x in range(1, width):
            mask[y, x] ^= mask[y, x - 1]
