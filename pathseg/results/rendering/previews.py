"""`preview.jpg`: the overlay of the whole slide, beside close-ups of its most informative areas."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from pathseg.results.rendering.legends import ColourKey, PixelLength, add_legend
from pathseg.results.rendering.map_layers import encode_jpeg
from pathseg.slides.contrast_stretch import ContrastStretch
from pathseg.slides.view import SlideView
from pathseg.typing import Float32Array, RgbImage
from pathseg.utils.geometry import PixelBox
from pathseg.utils.optical_density import WHITE

PREVIEW_HEIGHT = 384
_MIN_PREVIEW_HEIGHT = 128
_MAX_ASPECT_RATIO = 1.5
_PANEL_GAP_PIXELS = 8
_MAX_CLOSE_UP_COUNT = 3
_MAX_SALIENCY_SIDE = 256
_MIN_CLOSE_UP_DISTANCE = _MAX_SALIENCY_SIDE // 16  # in pixels of the downsampled saliency map
_MIN_SALIENCY = 1e-6

# Draws the result on an image of a box of the view, which may have been enlarged.
type DrawFunction = Callable[[RgbImage, PixelBox], RgbImage]


def write_preview(
    path: Path,
    overlay: RgbImage,
    view: SlideView,
    close_ups: Sequence[PixelBox],
    draw_result: DrawFunction,
    *,
    overlay_key: ColourKey,
    close_up_key: ColourKey,
    pixel_length: PixelLength,
) -> None:
    """Write a JPEG of `overlay`, which shows all of `view`, and of the squares `close_ups`.

    `draw_result` draws on each close-up. `pixel_length` is that of `view`.
    """
    height = min(PREVIEW_HEIGHT, max(_MIN_PREVIEW_HEIGHT, *overlay.shape[:2]))
    panel = _fit_to_height(overlay, height)
    panels = [
        add_legend(panel, overlay_key, pixel_length.scale_by(view.box.width / panel.shape[1]))
    ]
    for box in close_ups:
        pixels = view.read(box).values
        if view.slide.channels:
            pixels = ContrastStretch.from_pixels(pixels).convert_to_rgb(pixels)
        panel = draw_result(cv2.resize(pixels, (height, height)), box)
        panels.append(np.full((height, _PANEL_GAP_PIXELS, 3), WHITE, np.uint8))
        panels.append(add_legend(panel, close_up_key, pixel_length.scale_by(box.width / height)))
    path.write_bytes(encode_jpeg(np.hstack(panels)))


def _fit_to_height(image: RgbImage, height: int) -> RgbImage:
    """Resize `image` to `height` rows. A very wide one is made smaller, and padded with white."""
    zoom = min(height / image.shape[0], _MAX_ASPECT_RATIO * height / image.shape[1])
    box = PixelBox.from_shape(image.shape).resize_by(zoom)
    resized = cv2.resize(image, (box.width, box.height), interpolation=cv2.INTER_AREA)
    top_padding = (height - box.height) // 2
    bottom_padding = height - box.height - top_padding
    return np.pad(resized, ((top_padding, bottom_padding), (0, 0), (0, 0)), constant_values=WHITE)


def select_close_ups(saliency: Float32Array, view_box: PixelBox) -> list[PixelBox]:
    """Return up to three separate squares of `view_box`; only one in a small image.

    They lie at the maxima of `saliency`, a 2-D map of the whole view at any size.
    """
    side = min(PREVIEW_HEIGHT, max(1, max(view_box.shape) // 2), *view_box.shape)
    max_count = _MAX_CLOSE_UP_COUNT if side == PREVIEW_HEIGHT else 1
    map_box = view_box.resize_by(min(1, _MAX_SALIENCY_SIDE / max(view_box.shape)))
    map_side = max(1, round(side * map_box.width / view_box.width))
    min_distance = max(map_side, _MIN_CLOSE_UP_DISTANCE)
    scores = cv2.resize(saliency, (map_box.width, map_box.height), interpolation=cv2.INTER_AREA)
    scores = cv2.blur(scores, (map_side, map_side), borderType=cv2.BORDER_CONSTANT)
    view_size = view_box.shape[::-1]
    close_ups = []
    for _ in range(max_count):
        _, max_score, _, (x, y) = cv2.minMaxLoc(scores)
        if max_score < _MIN_SALIENCY:
            break
        centre = np.array([x + 0.5, y + 0.5]) * view_size / map_box.shape[::-1]
        left, top = (centre - side / 2).clip(0, np.subtract(view_size, side)).astype(int)
        close_ups.append(PixelBox(right=side, bottom=side).translate_by(int(left), int(top)))
        suppressed_rows = slice(max(0, y - min_distance), y + min_distance)
        suppressed_columns = slice(max(0, x - min_distance), x + min_distance)
        scores[suppressed_rows, suppressed_columns] = 0
    return close_ups
