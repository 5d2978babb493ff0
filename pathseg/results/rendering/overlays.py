"""Overlays of labels and of heat maps on a slide's image, and writing them as PNG."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.inference.classes import LabelClass
from pathseg.results.rendering.legends import ColourScale, KeyEntry, PixelLength, add_legend
from pathseg.typing import Float32Array, Float64Array, Mask, RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.optical_density import WHITE

LABEL_OPACITY = 0.4
HEATMAP_OPACITY = 0.7
UNCERTAINTY_SCALE = ColourScale("error probability", "0", "50%")


def list_key_entries(classes: Sequence[LabelClass]) -> list[KeyEntry]:
    """Return the key of tissue `classes`. Those that are `is_tinted` are visible, or else all."""
    has_tinted_class = any(label_class.is_tinted for label_class in classes)
    return [
        KeyEntry(
            label_class.name, label_class.colour, label_class.is_tinted or not has_tinted_class
        )
        for label_class in classes
    ]


def overlay_labels(
    rgb: RgbImage, labels: UInt8Array, classes: Sequence[LabelClass], *, tint_all: bool = False
) -> RgbImage:
    """Blend the (H, W, 3) `rgb` with the colours of its (H, W) `labels`.

    Label k has the colour of ``classes[k - 1]``; a pixel with label 0 is unchanged. So is one of a
    class that is not `is_tinted`, unless `tint_all` is set or no class would be tinted.
    """
    is_tinted = np.zeros(256, np.uint8)
    is_tinted[1 : len(classes) + 1] = [entry.is_visible for entry in list_key_entries(classes)]
    mask = labels if tint_all else cv2.LUT(labels, is_tinted)
    colours = colourise_labels(labels, classes)
    blended = cv2.addWeighted(rgb, 1 - LABEL_OPACITY, colours, LABEL_OPACITY, 0)
    return cv2.copyTo(blended, mask, rgb.copy())


def colourise_labels(labels: UInt8Array, classes: Sequence[LabelClass]) -> RgbImage:
    """Map (H, W) `labels` to (H, W, 3) colours: k to that of ``classes[k - 1]``, and 0 to black."""
    palette = np.zeros((256, 1, 3), np.uint8)
    palette[1 : len(classes) + 1, 0] = [label_class.rgb for label_class in classes]
    return cv2.LUT(cv2.merge([labels] * 3), palette)


def overlay_heatmap(rgb: RgbImage, values: UInt8Array, mask: UInt8Array) -> RgbImage:
    """Draw (H, W) `values` over `rgb` in grey, from purple at 0 to yellow at 255, inside `mask`."""
    grey = cv2.merge([cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)] * 3)
    colours = cv2.cvtColor(cv2.applyColorMap(values, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)
    blended = cv2.addWeighted(grey, 1 - HEATMAP_OPACITY, colours, HEATMAP_OPACITY, 0)
    return cv2.copyTo(blended, mask, grey)


def scale_uncertainty(uncertainty: UInt8Array) -> UInt8Array:
    """Convert `uncertainty`, in 255ths, to values from 0 to 255 on `UNCERTAINTY_SCALE`."""
    return cv2.add(uncertainty, uncertainty)


def write_uncertainty_overlay(
    path: Path,
    thumbnail: RgbImage,
    uncertainty: UInt8Array,
    labels: UInt8Array,
    pixel_length: PixelLength,
) -> None:
    """Write a PNG of `uncertainty`, in 255ths, over `thumbnail` wherever `labels` is not 0.

    All three have one size, and pixels of `pixel_length`.
    """
    overlay = overlay_heatmap(thumbnail, scale_uncertainty(uncertainty), labels)
    write_rgb(path, add_legend(overlay, UNCERTAINTY_SCALE, pixel_length))


def write_heatmaps(
    path: Path,
    thumbnail: RgbImage,
    class_maps: dict[str, Float32Array],
    is_analysed: Mask,
    *,
    extent_in_patches: Float64Array,
    pixel_length: PixelLength,
) -> None:
    """Write a PNG with a panel for each class's (rows, columns) patch probabilities.

    `is_analysed` marks the patches to show. `thumbnail` spans `extent_in_patches` rows and columns,
    which may be fractional, and its pixels have `pixel_length`.
    """
    column_count = math.ceil(len(class_maps) ** 0.5)
    row_count = math.ceil(len(class_maps) / column_count)
    height = max(1, thumbnail.shape[0] // column_count)
    width = max(1, thumbnail.shape[1] // column_count)
    background = cv2.resize(thumbnail, (width, height), interpolation=cv2.INTER_AREA)
    patch_rows = ((np.arange(height) + 0.5) * extent_in_patches[0] / height).astype(int)
    patch_columns = ((np.arange(width) + 0.5) * extent_in_patches[1] / width).astype(int)
    patch_indices = np.ix_(patch_rows, patch_columns)
    mask = is_analysed[patch_indices].view(np.uint8)

    panel_pixel_length = pixel_length.scale_by(thumbnail.shape[1] / width)
    canvas = np.full((height * row_count, width * column_count, 3), WHITE, np.uint8)
    panel_boxes = PixelBox.from_shape(canvas.shape).iterate_grid_cells(width, height)
    for box, (class_name, probabilities) in zip(panel_boxes, class_maps.items(), strict=False):
        values = np.rint(probabilities * 255).astype(np.uint8)[patch_indices]
        panel = overlay_heatmap(background, values, mask)
        key = ColourScale(class_name, "0", "1")
        canvas[box.slices] = add_legend(panel, key, panel_pixel_length, is_required=True)
    write_rgb(path, canvas)


def resize_labels(labels: UInt8Array, size: PixelBox) -> UInt8Array:
    """Resize (H, W) `labels` to the shape of `size`, with smooth boundaries.

    The mask of each label is interpolated, and each pixel takes the label with the most coverage.
    """
    if labels.shape == size.shape:
        return labels
    interpolation = cv2.INTER_AREA if labels.shape[1] > size.width else cv2.INTER_LINEAR
    resized = np.zeros(size.shape, np.uint8)
    max_coverage = np.zeros(size.shape, np.uint8)
    for label in range(int(labels.max()) + 1):
        coverage = cv2.resize(
            (labels == label) * np.uint8(255), size.shape[::-1], interpolation=interpolation
        )
        # Labels increase, so this is a masked assignment, which NumPy would not vectorise.
        np.maximum(resized, (coverage > max_coverage).view(np.uint8) * np.uint8(label), out=resized)
        np.maximum(max_coverage, coverage, out=max_coverage)
    return resized


def write_rgb(path: Path, image: RgbImage) -> None:
    """Write the (H, W, 3) RGB `image` to `path` as PNG."""
    write_png(path, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))


def write_png(path: Path, image: NDArray[np.integer]) -> None:
    """Write an (H, W) or (H, W, 3) BGR `image`, of 8 or 16 bits, to `path` as PNG."""
    # cv2.imwrite would hide a full disk, and cannot take every path on Windows.
    _, content = cv2.imencode(".png", image)
    path.write_bytes(content.data)
