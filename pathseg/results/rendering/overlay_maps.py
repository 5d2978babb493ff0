"""Maps that are built from a result's overlay images, for results that have no map files.

pathseg 0.3 and earlier stored no image of the slide without an overlay, and drew no key. The
constants here describe what those releases drew, so they must not follow the present ones.
"""

from pathlib import Path

import numpy as np
from PIL import Image

from pathseg.inference.classes import get_summary_classes
from pathseg.results.components import COMPONENTS
from pathseg.results.file_names import LABELS_ZARR
from pathseg.results.label_store import LabelStore
from pathseg.results.rendering.cell_overlays import DENSITY_SCALE, POSITIVITY_SCALE
from pathseg.results.rendering.label_images import (
    LABELS_TITLE,
    build_label_layers,
    read_uncertainty,
)
from pathseg.results.rendering.legends import ColourKey, KeyEntry
from pathseg.results.rendering.map_file import SlideMap
from pathseg.results.rendering.map_layers import Extent, build_layer, encode_tile
from pathseg.results.rendering.overlays import colourise_labels
from pathseg.results.summary import ComponentName, Summary
from pathseg.typing import RgbImage
from pathseg.utils.geometry import PixelBox

_LABEL_OPACITY = 0.4
_ROUNDING_TOLERANCE = 2
_MAX_OUTLINE_DOWNSAMPLE = 2.5
_SINGLE_CLASS_COLOUR = "#00e63c"
_GRADE_KEY = [
    KeyEntry("Negative", "#2f6fe0"),
    KeyEntry("1+", "#f2d21b"),
    KeyEntry("2+", "#f58a1f"),
    KeyEntry("3+", "#e0201b"),
]


def read_rgb(path: Path) -> RgbImage:
    """Read the PNG file `path` as (H, W, 3) RGB."""
    with Image.open(path, formats=["PNG"]) as image:
        return np.asarray(image.convert("RGB"))


def get_slide_box(summary: Summary) -> PixelBox:
    """Return the level-0 pixels of the input of `summary`."""
    return PixelBox(right=summary["input"]["width"], bottom=summary["input"]["height"])


def get_overlay_key(summary: Summary, name: ComponentName, overlay: RgbImage) -> ColourKey:
    """Return the key of `overlay`, of the component `name`. It is empty if the image has one."""
    if name not in ("labels", "cells") or COMPONENTS[name].map_file in summary["files"]:
        return []
    if name == "labels":
        return [KeyEntry(area["name"], area["colour"]) for area in summary["classes"]]
    cells = summary["cells"]
    mpp, analysis_mpp = cells["input"]["mpp"], cells["settings"]["analysis_mpp"]
    grid_width = cells["input"]["width"] * (mpp[0] / analysis_mpp if mpp and analysis_mpp else 1)
    if overlay.shape[1] * _MAX_OUTLINE_DOWNSAMPLE < round(grid_width):
        return POSITIVITY_SCALE if cells["ihc"] else DENSITY_SCALE
    if cells["ihc"]:
        return _GRADE_KEY
    if len(cells["classes"]) == 1:
        return [KeyEntry(cells["classes"][0]["name"], _SINGLE_CLASS_COLOUR)]
    return [KeyEntry(entry["name"], entry["colour"]) for entry in cells["classes"]]


def build_opaque_map(title: str, overlay: RgbImage, key: ColourKey, summary: Summary) -> SlideMap:
    """Build a map whose one layer is all of `overlay`."""
    tile = encode_tile(overlay, Extent.from_box(get_slide_box(summary)))
    return SlideMap(tiles=[], layers=[build_layer(title, key, [tile])], close_ups=[])


def separate_label_overlay(directory: Path, summary: Summary, overlay: RgbImage) -> SlideMap:
    """Build the map of the labels in `directory`, by subtracting their tint from `overlay`."""
    classes = get_summary_classes(summary)
    labels = LabelStore.open(directory / LABELS_ZARR).read_resized(overlay.shape)
    uncertainty = read_uncertainty(directory, summary, overlay.shape)
    is_tinted = labels > 0
    tint = np.float32(_LABEL_OPACITY) * colourise_labels(labels, classes)[is_tinted]
    pixels = (overlay[is_tinted] - tint) / np.float32(1 - _LABEL_OPACITY)
    if np.any(np.abs(pixels - pixels.clip(0, 255)) > _ROUNDING_TOLERANCE):
        # A repair has drawn the overlay again, in another way.
        return build_opaque_map(LABELS_TITLE, overlay, [], summary)
    image = overlay.copy()
    image[is_tinted] = pixels.round().clip(0, 255)
    slide_box = get_slide_box(summary)
    return SlideMap(
        tiles=[encode_tile(image, Extent.from_box(slide_box))],
        layers=build_label_layers(labels, uncertainty, classes, slide_box),
        close_ups=[],
    )
