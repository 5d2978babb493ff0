"""Morphology, connected components and resampling of (H, W) boolean masks."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float32Array, Mask, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.jit import kernel

_MASK_INTENSITY = 255


def dilate_mask(mask: Mask, radius: int) -> Mask:
    """Dilate `mask` by a disc of `radius` pixels.

    The result equals that of `cv2.dilate`, but the time grows with the disc's radius, not its
    area: each row of the disc is a horizontal dilation, shifted up and down.
    """
    diameter = 2 * radius + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))
    dilated = np.zeros(mask.shape, np.uint8)
    widened = mask.view(np.uint8)
    previous_width = 1
    for row_offset in range(radius, -1, -1):
        row_width = int(disc[radius + row_offset].sum())
        if row_width != previous_width:
            widened = cv2.dilate(widened, np.ones((1, row_width - previous_width + 1), np.uint8))
            previous_width = row_width
        upper_rows = slice(None, -row_offset or None)
        lower_rows = slice(row_offset, None)
        dilated[lower_rows] |= widened[upper_rows]
        dilated[upper_rows] |= widened[lower_rows]
    return dilated.view(np.bool_)


def erode_mask(mask: Mask, radius: int) -> Mask:
    """Erode `mask` by a disc of `radius` pixels. The image's border does not erode it."""
    return ~dilate_mask(~mask, radius)


def compute_depths(mask: Mask) -> Float32Array:
    """Return each pixel's exact Euclidean distance to the nearest pixel outside `mask`."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def find_bounding_box(mask: Mask) -> PixelBox:
    """Return the smallest box around the true pixels of the (H, W) `mask`; empty if it has none."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return PixelBox(left=left, top=top, right=left + width, bottom=top + height)


def label_components(mask: Mask, connectivity: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Label the connected components of `mask`, with a `connectivity` of 4 or 8.

    Returns
    -------
    labels : (H, W) array
        The component of each pixel, from 1 to N, and 0 outside `mask`.
    areas : (N + 1,) array
        The pixel count of each label, including 0.
    """
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=connectivity)
    areas = np.zeros(label_count, np.int32)
    _count_label_areas(labels.ravel(), areas)
    return labels, areas


@kernel
def _count_label_areas(labels: NDArray[np.int32], areas: NDArray[np.int32]) -> None:
    """Add `np.bincount` of flat `labels` to `areas`, with one addition per run of equal values."""
    run_start = 0
    for index in range(1, len(labels) + 1):
        if index == len(labels) or labels[index] != labels[run_start]:
            areas[labels[run_start]] += index - run_start
            run_start = index


def fill_holes(mask: Mask, max_area: float, connectivity: int = 8) -> Mask:
    """Fill the holes of `mask` that have at most `max_area` pixels and do not touch the border."""
    hole_labels, areas = label_components(~mask, connectivity)
    is_hole = areas <= max_area
    border_labels = np.r_[hole_labels[0], hole_labels[-1], hole_labels[:, 0], hole_labels[:, -1]]
    is_hole[border_labels] = False
    return mask | is_hole[hole_labels]


def downsample_mask(mask: Mask, cell_size: int) -> Mask:
    """Max-pool `mask` over square cells of `cell_size` pixels, including partial cells."""
    padded = np.pad(mask, [(0, -length % cell_size) for length in mask.shape])
    cells = padded.reshape(len(padded) // cell_size, cell_size, -1, cell_size)
    return cells.max(axis=1).max(axis=2)


def upsample_mask(mask: Mask, full_box: PixelBox, crop_box: PixelBox) -> Mask:
    """Resize `mask` to the size of `full_box` with smooth edges, and return only `crop_box`."""
    return upsample_image(mask, full_box, crop_box) > _MASK_INTENSITY // 2


def upsample_image(image: NDArray[Any], full_box: PixelBox, crop_box: PixelBox) -> UInt8Array:
    """Resize `image` bilinearly to the size of `full_box`, and return only `crop_box`.

    `image` is (H, W) or (H, W, C) uint8, or a mask, whose values count as 0 and 255.
    """
    scale_x = image.shape[1] / full_box.width
    scale_y = image.shape[0] / full_box.height
    source_box = crop_box.scale_by(scale_x, scale_y).expand_by(1) & PixelBox.from_shape(image.shape)
    gain = _MASK_INTENSITY if image.dtype == np.bool_ else 1
    source = image[source_box.slices] * np.uint8(gain)
    if source.min() == source.max():
        return np.full((*crop_box.shape, *source.shape[2:]), source.max())
    output_to_source = np.array(
        [
            [scale_x, 0, (crop_box.left + 0.5) * scale_x - 0.5 - source_box.left],
            [0, scale_y, (crop_box.top + 0.5) * scale_y - 0.5 - source_box.top],
        ]
    )
    return cv2.warpAffine(
        source,
        output_to_source,
        (crop_box.width, crop_box.height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
