"""Separating the pixels of a tissue class into glands or nests, each with its lumen."""

from collections.abc import Sequence

import cv2
import numpy as np

from pathseg.cells.splitting import split_by_watershed
from pathseg.measurement.stored_labels import select_labels
from pathseg.settings.schema import MeasurementSettings
from pathseg.typing import Float32Array, InstanceLabels, Mask, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.morphology import compute_depths, dilate_mask

MAX_LUMEN_UM = 600.0  # the width and height of the largest hole that counts as a lumen
_MAX_DEPTH_UM = 150.0  # a wider part of an object is never a neck
_DEPTH_OFFSET_UM = 4.0  # added to each depth, so that thin parts are not split at every pixel
# Of a lumen that is not enclosed: its area, the fraction of its outline that the gland lines, and
# the fraction of its area in the convex hull of that lining.
_MIN_OPEN_LUMEN_UM2 = 100
_MIN_LINED_FRACTION = 0.6
_MIN_SURROUNDED_FRACTION = 0.7


def separate_objects(
    labels: UInt8Array,
    *,
    object_labels: Sequence[int],
    lumen_labels: Sequence[int],
    pixel_um: Sequence[float],
    settings: MeasurementSettings,
) -> tuple[InstanceLabels, Mask]:
    """Divide the (H, W) `labels` that are among `object_labels` into objects.

    Lumens are filled first. A watershed on the depth below the outline then cuts each neck that
    is narrower than `settings.neck_ratio` times the smaller of the two parts that it joins.

    Parameters
    ----------
    lumen_labels
        The labels of a lumen's content. Without any, each hole in an object is a lumen.
    pixel_um
        The width and height of a pixel.

    Returns
    -------
    object_ids : (H, W) array
        From 1, with 0 for the background.
    is_lumen : (H, W) array
    """
    is_class = select_labels(labels, object_labels)
    is_lumen = _find_lumens(labels, is_class, lumen_labels, pixel_um)
    is_object = is_class | is_lumen
    depths_um = _compute_depths_um(is_object, pixel_um)
    object_ids = split_by_watershed(
        np.log1p(depths_um / np.float32(_DEPTH_OFFSET_UM)),
        is_object,
        min_prominence=-np.log(settings.neck_ratio),
        max_height=np.log1p(_MAX_DEPTH_UM / _DEPTH_OFFSET_UM),
        min_area=settings.min_object_um2 / np.prod(pixel_um),
    )
    return object_ids, is_lumen


def _find_lumens(
    labels: UInt8Array, is_class: Mask, lumen_labels: Sequence[int], pixel_um: Sequence[float]
) -> Mask:
    """Return the holes of `is_class` that are lumens, and the open spaces that it lines."""
    _, hole_ids, statistics, _ = cv2.connectedComponentsWithStats(
        (~is_class).view(np.uint8), connectivity=4
    )
    is_hole = (statistics[:, 2:4] * pixel_um <= MAX_LUMEN_UM).all(axis=1)
    is_hole[np.r_[0, hole_ids[0], hole_ids[-1], hole_ids[:, 0], hole_ids[:, -1]]] = False
    if not lumen_labels:
        return is_hole[hole_ids]
    # Stroma that a ring of touching glands encloses is not a lumen.
    is_space = select_labels(labels, [0, *lumen_labels]) & ~is_class
    is_hole &= 2 * np.bincount(hole_ids[is_space], minlength=len(is_hole)) > statistics[:, 4]
    is_lumen = is_hole[hole_ids]
    return is_lumen | _find_open_lumens(is_space & ~is_lumen, is_class, pixel_um)


def _find_open_lumens(is_space: Mask, is_class: Mask, pixel_um: Sequence[float]) -> Mask:
    """Return the spaces that one gland lines and surrounds, apart from a gap or the image's edge.

    A cleft between two glands, and the space over a surface, fail one of the two conditions.
    """
    _, space_ids, statistics, _ = cv2.connectedComponentsWithStats(is_space.view(np.uint8))
    _, gland_ids = cv2.connectedComponents(is_class.view(np.uint8))
    is_lumen = (statistics[:, 2:4] * pixel_um <= MAX_LUMEN_UM).all(axis=1)
    is_lumen &= statistics[:, 4] * np.prod(pixel_um) >= _MIN_OPEN_LUMEN_UM2
    is_lumen[0] = False
    for space_id in np.flatnonzero(is_lumen):
        left, top, width, height, area = statistics[space_id]
        box = PixelBox(left=left, top=top, right=left + width, bottom=top + height)
        box = box.expand_by(1) & PixelBox.from_shape(is_space.shape)
        space = space_ids[box.slices] == space_id
        is_outline = dilate_mask(space, 1) & ~space
        lining_counts = np.bincount(gland_ids[box.slices][is_outline], minlength=2)
        gland_id = lining_counts[1:].argmax() + 1
        is_lumen[space_id] = lining_counts[gland_id] > _MIN_LINED_FRACTION * lining_counts.sum()
        if is_lumen[space_id]:
            lining = is_outline & (gland_ids[box.slices] == gland_id)
            hull = cv2.convexHull(cv2.findNonZero(lining.view(np.uint8)))
            is_in_hull = cv2.fillConvexPoly(np.zeros(box.shape, np.uint8), hull, 1)
            is_lumen[space_id] = is_in_hull[space].sum() >= _MIN_SURROUNDED_FRACTION * area
    return is_lumen[space_ids]


def _compute_depths_um(mask: Mask, pixel_um: Sequence[float]) -> Float32Array:
    """Return each pixel's distance to the background, on a grid of square pixels."""
    size = mask.shape[::-1]
    square_size = tuple(np.rint(np.multiply(size, pixel_um) / min(pixel_um)).astype(int).tolist())
    square_mask = cv2.resize(mask.view(np.uint8), square_size, None, 0, 0, cv2.INTER_NEAREST_EXACT)
    depths = compute_depths(square_mask.view(np.bool_)) * np.float32(min(pixel_um))
    return cv2.resize(depths.clip(max=_MAX_DEPTH_UM), size, None, 0, 0, cv2.INTER_LINEAR)
