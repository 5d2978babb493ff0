"""The overlay and the zoomable map of a slide's quality mask."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from pathseg.inference.classes import LabelClass
from pathseg.preprocessing.quality_mask import QualityClass
from pathseg.results.components import find_quality_info
from pathseg.results.file_names import QC_MAP_JS, QC_MASK_PNG, QC_OVERLAY_PNG
from pathseg.results.rendering import overlays
from pathseg.results.rendering.legends import KeyEntry, PixelLength, add_legend
from pathseg.results.rendering.map_file import build_thumbnail, write_map_file
from pathseg.results.rendering.map_layers import Extent, MapLayer, build_layer, encode_tile
from pathseg.results.rendering.overlay_maps import get_slide_box
from pathseg.results.summary import Summary
from pathseg.slides.view import SlideView
from pathseg.typing import RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox

_MAX_LAYER_SIDE = 1600
_COLOURS = {
    QualityClass.TISSUE: "#009e73",
    QualityClass.PEN: "#00e5ff",
    QualityClass.FOREIGN_OBJECT: "#ff9100",
    QualityClass.FOLD: "#f0e442",
    QualityClass.OUT_OF_FOCUS: "#0040ff",
}
# Those of the labels 1, 2, ...
QUALITY_CLASSES = [LabelClass(name=value.key, colour=colour) for value, colour in _COLOURS.items()]
_KEY = [KeyEntry(value.key.replace("_", " "), colour) for value, colour in _COLOURS.items()]


def write_quality_images(
    directory: Path,
    view: SlideView,
    thumbnail: RgbImage,
    labels: UInt8Array,
    pixel_length: PixelLength,
) -> None:
    """Write the overlay of the quality mask `labels`, and the map's base image, into `directory`.

    Each class is outlined on `thumbnail`, which shows all of `view` in pixels of `pixel_length`.
    Usable tissue is not tinted, so that its stain shows.
    """
    size = PixelBox.from_shape(thumbnail.shape).shape[::-1]
    labels = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
    defect_labels = labels * (labels > QualityClass.TISSUE.value)
    overlay = overlays.overlay_labels(thumbnail, defect_labels, QUALITY_CLASSES)
    is_boundary = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    colours = overlays.colourise_labels(labels, QUALITY_CLASSES)
    overlay = cv2.copyTo(colours, labels * is_boundary, overlay)
    overlays.write_rgb(directory / QC_OVERLAY_PNG, add_legend(overlay, _KEY, pixel_length))

    write_map_file(
        directory / QC_MAP_JS, view, thumbnail, [], thumbnail=build_thumbnail(overlay, _KEY)
    )


def build_quality_layer(directory: Path, summary: Summary) -> MapLayer | None:
    """Build the map layer of the `qc-mask.png` in `directory`. It is hidden under an analysis.

    Returns None if the result has no such file, or has neither a defect nor a `qc` component.
    """
    quality = find_quality_info(summary)
    if quality is None or QC_MASK_PNG not in summary["files"]:
        return None
    if "qc" not in summary and quality["classes"][QualityClass.TISSUE.key]["fraction"] == 1:
        return None
    with Image.open(directory / QC_MASK_PNG, formats=["PNG"]) as image:
        image.thumbnail((_MAX_LAYER_SIDE, _MAX_LAYER_SIDE), Image.Resampling.NEAREST, None)
        labels = np.asarray(image.getchannel(0))
    tile = encode_tile(labels, Extent.from_box(get_slide_box(summary)))
    is_visible = summary.keys().isdisjoint(("labels", "cells"))
    return build_layer(
        "Quality", _KEY, [tile], opacity=overlays.LABEL_OPACITY, is_visible=is_visible
    )
