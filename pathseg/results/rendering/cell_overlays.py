"""Overlays of cells on a slide's image: outlines, density maps and hot spots."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.inference.classes import LabelClass
from pathseg.results.rendering.legends import ColourScale, KeyEntry
from pathseg.results.rendering.map_layers import MapLayer, Marker, build_layer
from pathseg.results.summary import HotSpotSummary
from pathseg.typing import Float32Array, Float64Array, Mask, RgbImage, UInt8Array

MAX_OUTLINE_DOWNSAMPLE = 2.5  # of a thumbnail that still resolves single cells
_SUBPIXEL_BITS = 4
_DENSITY_SIGMA_PIXELS = 4.0
_MIN_VISIBLE_DENSITY = 0.5 / (2 * np.pi * _DENSITY_SIGMA_PIXELS**2)  # half the peak of one cell
_SATURATION_PERCENTILE = 99
_HOT_SPOT_CLASS = LabelClass(name="hot spot", colour="#ff0000")
DENSITY_SCALE = ColourScale("cell density", "0", "99th percentile")
POSITIVITY_SCALE = ColourScale("positive cells", "0", "100%")


def draw_outlines(
    image: RgbImage,
    outlines: NDArray[np.floating],
    class_indices: NDArray[np.int64],
    classes: Sequence[LabelClass],
) -> None:
    """Draw (N, vertices, 2) `outlines`, in its own pixels, on `image`, in place.

    Outline i has the colour of ``classes[class_indices[i]]``.
    """
    points = _convert_to_fixed_point(outlines)
    for class_index in np.unique(class_indices):
        cv2.polylines(
            image,
            points[class_indices == class_index],
            isClosed=True,
            color=classes[class_index].rgb,
            thickness=1,
            lineType=cv2.LINE_AA,
            shift=_SUBPIXEL_BITS,
        )


def rasterise_outlines(
    image: UInt8Array, outlines: Float64Array, class_indices: NDArray[np.int64]
) -> None:
    """Draw (N, vertices, 2) `outlines` into the (H, W) `image`, as their `class_indices` plus 1."""
    points = _convert_to_fixed_point(outlines)
    for class_index in np.unique(class_indices).tolist():
        cv2.polylines(
            image,
            points[class_indices == class_index],
            isClosed=True,
            color=class_index + 1,
            thickness=2,
            shift=_SUBPIXEL_BITS,
        )


def _convert_to_fixed_point(outlines: NDArray[np.floating]) -> NDArray[np.int32]:
    """Return OpenCV's fixed-point coordinates, which count from the centre of the first pixel."""
    return np.rint((outlines - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)


def list_cell_key_entries(classes: Sequence[LabelClass]) -> list[KeyEntry]:
    """Return the key of cell `classes`, all of which are drawn."""
    return [KeyEntry(cell_class.name, cell_class.colour) for cell_class in classes]


def count_points_per_pixel(
    points: Float64Array, shape: tuple[int, ...], weights: Mask | None = None
) -> Float32Array:
    """Count the (N, 2) `points`, x and y, in each pixel of an image of `shape`, (H, W, ...).

    With (N,) `weights`, only the points whose weight is true are counted.
    """
    height, width = shape[:2]
    x, y = np.minimum(points.astype(int), (width - 1, height - 1)).T
    counts = np.bincount(y * width + x, weights, height * width)
    return counts.astype(np.float32).reshape(height, width)


def compute_density_map(
    shape: tuple[int, ...], points: Float64Array, is_positive: Mask | None
) -> tuple[UInt8Array, Mask]:
    """Map the density of the cells at (N, 2) `points`, in pixels of an image of `shape`.

    With (N,) `is_positive`, map the local fraction of positive cells instead. Returns values from
    0 to 255, and the mask of the pixels near a cell.
    """

    def compute_density(weights: Mask | None) -> Float32Array:
        counts = count_points_per_pixel(points, shape, weights)
        return cv2.GaussianBlur(counts, (0, 0), _DENSITY_SIGMA_PIXELS)

    density = compute_density(None)
    has_cells = density > _MIN_VISIBLE_DENSITY
    fractions: NDArray[Any] = density
    if is_positive is not None:
        fractions = compute_density(is_positive) / np.maximum(density, 1e-9)
    elif has_cells.any():
        fractions = density / np.percentile(density[has_cells], _SATURATION_PERCENTILE)
    return cv2.convertScaleAbs(fractions, alpha=255), has_cells


def draw_hot_spots(
    overlay: RgbImage, hot_spots: Sequence[HotSpotSummary], *, zoom: float, radius: float
) -> None:
    """Circle the `hot_spots` on `overlay`, in place.

    `radius` is in level-0 pixels, and `zoom` is the number of overlay pixels per level-0 pixel.
    """
    for hot_spot in hot_spots:
        centre = (round(hot_spot["x"] * zoom), round(hot_spot["y"] * zoom))
        cv2.circle(overlay, centre, round(radius * zoom), _HOT_SPOT_CLASS.rgb, 2, cv2.LINE_AA)


def build_hot_spot_layer(hot_spots: Sequence[HotSpotSummary], radius: float) -> MapLayer:
    """Build a layer that circles each of `hot_spots`, with `radius` in level-0 pixels."""
    markers = [
        Marker(
            spot["x"], spot["y"], radius, f"{spot['percent_positive']:.0f}%", _HOT_SPOT_CLASS.colour
        )
        for spot in hot_spots
    ]
    return build_layer("Hot spots", list_cell_key_entries([_HOT_SPOT_CLASS]), markers=markers)
