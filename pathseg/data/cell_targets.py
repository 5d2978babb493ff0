"""The per-pixel targets of a nucleus network, computed from the mask of a cell example.

A mask is (H, W, 2) uint16: the identifier of each nucleus, 0 for the background or one of the
reserved identifiers below; and the class index.
"""

from enum import IntEnum

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.measure import label

from pathseg.data.class_mapping import UNANNOTATED
from pathseg.typing import Mask, UInt8Array

MAX_INSTANCE_ID = 2**16 - 3
CENTRE_ID = MAX_INSTANCE_ID + 1  # the centre of a nucleus whose outline is unknown
UNKNOWN_ID = MAX_INSTANCE_ID + 2  # either a nucleus or the background

_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_CONTACT_WINDOW = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
_CONTACT_WEIGHT = 3
# A smaller nucleus has more weight per pixel, or else missing it would hardly raise the loss.
_UNIT_WEIGHT_AREA_PIXELS = 110
_MAX_SIZE_WEIGHT = 3
_MAX_DEPTH_PIXELS = 99
_CENTRE_DEPTH = 200
_FULL_WEIGHT_AREA_PIXELS = 16  # the class weights of a larger nucleus sum to those of this area


class TargetChannel(IntEnum):
    """The channels of the uint8 targets."""

    FOREGROUND = 0  # 1 in a nucleus, 0 outside, or UNANNOTATED
    DEPTH = 1  # the distance to the nucleus boundary, scaled to 255 at its deepest pixel
    DIRECTION_X = 2  # towards the centroid, from 1 for -1 to 255 for +1; 0 if there is none
    DIRECTION_Y = 3
    SHAPE_WEIGHT = 4  # of the losses on the foreground and the depth
    CLASS = 5
    CLASS_WEIGHT = 6  # inversely proportional to the area, so that each nucleus counts once


def label_nuclei(mask: NDArray[np.integer]) -> NDArray[np.uint16]:
    """Number the outlined nuclei of `mask` from 1. A crop's reflected border repeats its own."""
    identifiers = mask[..., 0]
    labels = label(identifiers * (identifiers <= MAX_INSTANCE_ID), connectivity=1)
    return np.asarray(labels, np.uint16)


def compute_targets(mask: NDArray[np.integer], instance_ids: NDArray[np.uint16]) -> UInt8Array:
    """Return the (H, W, 7) targets of `mask`, whose `label_nuclei` are `instance_ids`."""
    is_nucleus = instance_ids > 0
    is_interior = is_nucleus & (cv2.morphologyEx(instance_ids, cv2.MORPH_GRADIENT, _CROSS) == 0)
    distances = cv2.distanceTransform(is_interior.view(np.uint8), cv2.DIST_L2, 5)

    # These arrays have one element for each pixel of a nucleus.
    pixel_indices = np.flatnonzero(is_nucleus)
    pixel_ids = instance_ids.take(pixel_indices).astype(np.intp)
    depths = np.minimum(distances.take(pixel_indices) + 0.5, _MAX_DEPTH_PIXELS)
    max_depth_by_id = np.zeros(instance_ids.max() + 1, np.float32)
    np.maximum.at(max_depth_by_id, pixel_ids, depths)
    max_depths = max_depth_by_id[pixel_ids]
    areas = np.bincount(pixel_ids)[pixel_ids]
    y_offsets, x_offsets = (
        np.bincount(pixel_ids, coordinates)[pixel_ids] / areas - coordinates
        for coordinates in np.divmod(pixel_indices, mask.shape[1])
    )
    direction_scale = 127 / np.maximum(np.sqrt(x_offsets**2 + y_offsets**2), max_depths / 2)

    is_centre = mask[..., 0] == CENTRE_ID
    is_unknown = mask[..., 0] == UNKNOWN_ID
    planes = np.zeros((len(TargetChannel), *instance_ids.shape), np.uint8)
    planes[TargetChannel.FOREGROUND] = (is_nucleus | is_centre) + is_unknown * np.uint8(UNANNOTATED)
    planes[TargetChannel.DEPTH] = is_centre * np.uint8(_CENTRE_DEPTH)
    contact_weights = _find_contacts(instance_ids) * np.uint8(_CONTACT_WEIGHT - 1)
    planes[TargetChannel.SHAPE_WEIGHT] = (contact_weights + 1) * ~is_unknown
    planes[TargetChannel.CLASS] = mask[..., 1]
    planes[TargetChannel.CLASS_WEIGHT] = 255
    size_weights = np.minimum(_UNIT_WEIGHT_AREA_PIXELS / areas, _MAX_SIZE_WEIGHT)
    for channel, values in {
        TargetChannel.SHAPE_WEIGHT: np.maximum(
            size_weights, planes[TargetChannel.SHAPE_WEIGHT].take(pixel_indices)
        ),
        TargetChannel.DEPTH: depths / max_depths * 255,
        TargetChannel.DIRECTION_X: x_offsets * direction_scale + 128,
        TargetChannel.DIRECTION_Y: y_offsets * direction_scale + 128,
        TargetChannel.CLASS_WEIGHT: np.minimum(_FULL_WEIGHT_AREA_PIXELS / areas, 1) * 255,
    }.items():
        planes[channel].put(pixel_indices, values.round().astype(np.uint8))
    return np.asarray(cv2.merge(list(planes)), np.uint8)


def _find_contacts(instance_ids: NDArray[np.uint16]) -> Mask:
    """Return the pixels that have two different nuclei within `_CONTACT_WINDOW`."""
    max_ids = cv2.dilate(instance_ids, _CONTACT_WINDOW)
    # The background wraps to the largest value, so the erosion finds the smallest identifier.
    min_ids = cv2.erode(instance_ids - np.uint16(1), _CONTACT_WINDOW) + np.uint16(1)
    return np.asarray(max_ids != min_ids)
