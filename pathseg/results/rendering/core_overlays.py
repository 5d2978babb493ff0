"""The overlay and the zoomable map of a tissue microarray, with the name of each core."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import shapely
from PIL import Image, ImageDraw, ImageFont

from pathseg.results.cores import Core
from pathseg.results.file_names import CORES_MAP_JS, CORES_OVERLAY_PNG
from pathseg.results.rendering.legends import KeyEntry, PixelLength, add_legend
from pathseg.results.rendering.map_file import build_thumbnail, write_map_file
from pathseg.results.rendering.map_layers import Marker, build_layer
from pathseg.results.rendering.overlays import write_rgb
from pathseg.slides.view import SlideView
from pathseg.typing import RgbImage
from pathseg.utils.geometry import PixelBox

_PRESENT_COLOUR = "#00795c"
_MISSING_COLOUR = "#9a9a9a"
_KEY = [KeyEntry("core", _PRESENT_COLOUR), KeyEntry("missing core", _MISSING_COLOUR)]
_MIN_IMAGE_SIDE = 1600  # a smaller thumbnail is enlarged, so that the names are legible
_MIN_FONT_SIZE = 9
_MAX_FONT_SIZE = 24
_FONT_SIZES_PER_DIAMETER = 4


def write_core_images(
    directory: Path,
    view: SlideView,
    thumbnail: RgbImage,
    cores: Sequence[Core],
    pixel_length: PixelLength,
) -> None:
    """Write the overlay and the map of `cores` into `directory`.

    `thumbnail` shows all of `view`, in pixels of `pixel_length`.
    """
    overlay = _draw_cores(thumbnail, view.slide.box, cores)
    overlay_pixel_length = pixel_length.scale_by(thumbnail.shape[1] / overlay.shape[1])
    write_rgb(directory / CORES_OVERLAY_PNG, add_legend(overlay, _KEY, overlay_pixel_length))
    layer = build_layer("Cores", _KEY, markers=[_build_marker(core) for core in cores])
    write_map_file(
        directory / CORES_MAP_JS, view, thumbnail, [layer], thumbnail=build_thumbnail(overlay, _KEY)
    )


def _build_marker(core: Core) -> Marker:
    centre = core.geometry.centroid
    radius = math.sqrt(core.geometry.area / math.pi)
    colour = _MISSING_COLOUR if core.is_missing else _PRESENT_COLOUR
    return Marker(round(centre.x, 1), round(centre.y, 1), round(radius, 1), core.name, colour)


def _draw_cores(thumbnail: RgbImage, slide_box: PixelBox, cores: Sequence[Core]) -> RgbImage:
    """Draw `cores` on `thumbnail`, which shows all of `slide_box`. Missing ones are grey."""
    box = PixelBox.from_shape(thumbnail.shape)
    box = box.resize_by(max(1, _MIN_IMAGE_SIDE / max(box.shape)))
    image = Image.fromarray(cv2.resize(thumbnail, (box.width, box.height)))
    if not cores:
        return np.asarray(image)
    scale = np.array([box.width / slide_box.width, box.height / slide_box.height])
    outlines = [shapely.transform(core.geometry, lambda points: points * scale) for core in cores]
    diameter = float(np.median(shapely.length(outlines))) / np.pi
    font_size = int(np.clip(diameter / _FONT_SIZES_PER_DIAMETER, _MIN_FONT_SIZE, _MAX_FONT_SIZE))
    font = ImageFont.load_default(font_size)
    drawing = ImageDraw.Draw(image)
    for core, outline in zip(cores, outlines, strict=True):
        for ring in shapely.get_rings(shapely.get_parts(outline)):
            colour, width = (_MISSING_COLOUR, 1) if core.is_missing else (_PRESENT_COLOUR, 2)
            drawing.line(list(ring.coords), colour, width)
    for core, outline in zip(cores, outlines, strict=True):
        position = (outline.centroid.x, max(outline.bounds[1], font_size / 2))
        colour = _MISSING_COLOUR if core.is_missing else "black"
        drawing.text(position, core.name, colour, font, "mm", stroke_width=2, stroke_fill="white")
    return np.asarray(image)
