"""The pictures of a result's labels: `overlay.png`, `preview.jpg` and the zoomable map."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from pathseg.inference.classes import LabelClass
from pathseg.results.file_names import LABELS_MAP_JS, OVERLAY_PNG, PREVIEW_JPEG, UNCERTAINTY_ZARR
from pathseg.results.integrity import is_intact
from pathseg.results.label_store import LabelStore
from pathseg.results.rendering import overlays
from pathseg.results.rendering.legends import PixelLength, add_legend
from pathseg.results.rendering.map_file import (
    MapWindow,
    build_thumbnail,
    select_windows,
    write_map_file,
)
from pathseg.results.rendering.map_layers import (
    MapLayer,
    Tile,
    build_class_layer,
    build_heatmap_layer,
    encode_tile,
)
from pathseg.results.rendering.previews import select_close_ups, write_preview
from pathseg.results.summary import Summary
from pathseg.slides.view import SlideView
from pathseg.typing import RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction

LABELS_TITLE = "Tissue classes"
_INTERIOR_SALIENCY = 0.02  # of any labelled pixel; a boundary between two classes adds 1


def write_label_images(
    directory: Path,
    view: SlideView,
    thumbnail: RgbImage,
    store: LabelStore,
    classes: Sequence[LabelClass],
    *,
    thumbnail_labels: UInt8Array,
    thumbnail_uncertainty: UInt8Array | None,
    pixel_length: PixelLength,
    parallel_map: MapFunction,
) -> None:
    """Write `overlay.png`, `preview.jpg` and the map of the labels into `directory`.

    `store` holds the labels of `view`, whose pixels have `pixel_length`. `thumbnail_labels` and
    `thumbnail_uncertainty` have the size of the view's `thumbnail`. `classes` are those of the
    labels 1, 2, ...
    """

    def draw_labels(rgb: RgbImage, box: PixelBox) -> RgbImage:
        labels = overlays.resize_labels(store.read(box), PixelBox.from_shape(rgb.shape))
        tinted = cv2.addWeighted(rgb, 0.5, overlays.overlay_labels(rgb, labels, classes), 0.5, 0)
        is_tinted = np.array([False, *(entry.is_visible for entry in key)])
        colours = overlays.colourise_labels(labels, classes)
        return cv2.copyTo(colours, _find_boundaries(labels) * is_tinted[labels], tinted)

    def encode_window(window: MapWindow) -> Tile:
        return encode_tile(store.read(window.box, window.level), window.extent)

    key = overlays.list_key_entries(classes)
    overlay = overlays.overlay_labels(thumbnail, thumbnail_labels, classes)
    thumbnail_pixel_length = pixel_length.scale_by(view.box.width / thumbnail.shape[1])
    pixel_counts = cv2.calcHist([thumbnail_labels], [0], None, [256], [0, 256]).ravel()
    present_key = [entry for label, entry in enumerate(key, 1) if pixel_counts[label]]
    overlays.write_rgb(
        directory / OVERLAY_PNG, add_legend(overlay, present_key, thumbnail_pixel_length)
    )

    is_interior = cv2.erode(thumbnail_labels, None) > 0
    is_class_boundary = (_find_boundaries(thumbnail_labels) > 0) & is_interior
    saliency = is_class_boundary + np.float32(_INTERIOR_SALIENCY) * is_interior
    close_ups = select_close_ups(saliency, view.box)
    write_preview(
        directory / PREVIEW_JPEG,
        overlay,
        view,
        close_ups,
        draw_labels,
        overlay_key=present_key,
        close_up_key=[],
        pixel_length=pixel_length,
    )

    windows = select_windows(view, thumbnail_labels > 0, close_ups)
    layers = build_label_layers(thumbnail_labels, thumbnail_uncertainty, classes, view.slide.box)
    layers[0]["tiles"] += parallel_map(encode_window, windows)
    write_map_file(
        directory / LABELS_MAP_JS,
        view,
        thumbnail,
        layers,
        thumbnail=build_thumbnail(overlay, key),
        windows=windows,
        parallel_map=parallel_map,
    )


def build_label_layers(
    labels: UInt8Array,
    uncertainty: UInt8Array | None,
    classes: Sequence[LabelClass],
    slide_box: PixelBox,
) -> list[MapLayer]:
    """Build the layers of (H, W) `labels` and their `uncertainty`, which cover `slide_box`."""
    layers = [build_class_layer(LABELS_TITLE, labels, classes, slide_box)]
    if uncertainty is not None:
        values = overlays.scale_uncertainty(uncertainty)
        colour_scale = overlays.UNCERTAINTY_SCALE
        layers.append(
            build_heatmap_layer("Uncertainty", values, labels > 0, colour_scale, slide_box)
        )
    return layers


def read_uncertainty(
    directory: Path, summary: Summary, shape: tuple[int, ...]
) -> UInt8Array | None:
    """Read the uncertainty of the result in `directory` at `shape`, if it has an intact store."""
    path = directory / UNCERTAINTY_ZARR
    recorded_size = summary.get("file_sizes", {}).get(UNCERTAINTY_ZARR)
    if UNCERTAINTY_ZARR not in summary["files"] or not is_intact(path, recorded_size):
        return None
    return LabelStore.open(path).read_resized(shape)


def _find_boundaries(labels: UInt8Array) -> UInt8Array:
    """Return an image that is non-zero at the labelled pixels that adjoin a different label."""
    return cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) * (labels > 0)
