"""The file that holds the zoomable map of one component of a result.

It is a script, because a page that is opened from a `file:` URL may load nothing else. Each of its
two lines passes a JSON object to the page: first the thumbnail, so that the front page reads only
that, and then the map.

The slide is stored as an overview, as tiles of the tissue at the finest resolution that a fixed
budget allows, and as a few close-ups at the resolution of the analysis. So neither the file's size
nor the time to write it grows with the slide.
"""

import base64
import json
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import cv2
import numpy as np

from pathseg.preprocessing.overview import read_thumbnail
from pathseg.results.rendering.legends import ColourKey, ColourScale, KeyEntry
from pathseg.results.rendering.map_layers import (
    Extent,
    MapLayer,
    Tile,
    encode_jpeg,
    encode_tile,
)
from pathseg.slides.contrast_stretch import ContrastStretch
from pathseg.slides.view import SlideView
from pathseg.typing import Mask, RgbImage
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.threads import MapFunction

_LINE_START = b"slideMaps.push("
_LINE_END = b");\n"
_TILE_SIZE = 512
_MAX_DETAIL_TILE_COUNT = 48
_FIRST_DETAIL_LEVEL = 1  # level 0 would read every pixel of the analysis a second time
_MIN_CLOSE_UP_GAIN = 1.3  # in resolution, relative to the overview
_MIN_DETAIL_GAIN = 1.6  # likewise, for tiles of all tissue, which take more space
_CLOSE_UP_MARGIN = 128
THUMBNAIL_SIZE = PixelBox(right=360, bottom=240)


class Thumbnail(TypedDict):
    """A small JPEG, in base64, of the whole slide with its overlay; and the key of that overlay."""

    jpeg: str
    key: ColourKey


class SlideMap(TypedDict):
    """The `tiles` of the slide's image, the `layers` over it, and the extents of its close-ups."""

    tiles: list[Tile]
    layers: list[MapLayer]
    close_ups: list[Extent]


class MapWindow(NamedTuple):
    """A part of the map that is finer than the overview.

    `box` is in pixels of `level`, each of which spans ``2**level`` pixels of the analysis grid.
    """

    level: int
    box: PixelBox
    extent: Extent

    @classmethod
    def from_box(cls, view: SlideView, level: int, box: PixelBox) -> MapWindow:
        """Return the window of `box`, at `level` of the analysis grid of `view`."""
        x, y = view.downsample.x * 2**level, view.downsample.y * 2**level
        return cls(level, box, Extent(box.left * x, box.top * y, box.width * x, box.height * y))


def select_windows(
    view: SlideView, has_content: Mask, close_ups: Sequence[PixelBox]
) -> list[MapWindow]:
    """Return the windows of a map of `view`, from coarse to fine.

    `has_content` has the size of the overview, and marks what is worth a closer look. `close_ups`
    are boxes of `view`.
    """
    overview_downsample = view.box.width / has_content.shape[1]
    if overview_downsample < _MIN_CLOSE_UP_GAIN:
        return []
    windows = []
    level_count = math.floor(math.log2(overview_downsample / _MIN_DETAIL_GAIN)) + 1
    for level in range(_FIRST_DETAIL_LEVEL, level_count):
        boxes = _list_occupied_tiles(_get_level_box(view, level), has_content)
        if len(boxes) <= _MAX_DETAIL_TILE_COUNT:
            windows = [MapWindow.from_box(view, level, box) for box in boxes]
            break
    close_up_boxes = [box.expand_by(_CLOSE_UP_MARGIN) & view.box for box in close_ups]
    return windows + [MapWindow.from_box(view, 0, box) for box in close_up_boxes]


def write_map_file(
    path: Path,
    view: SlideView,
    overview: RgbImage,
    layers: Sequence[MapLayer],
    *,
    thumbnail: Thumbnail,
    windows: Sequence[MapWindow] = (),
    parallel_map: MapFunction = map,
) -> None:
    """Write the map of `view` to `path`: its image `overview`, its `windows`, and `layers`."""
    stretch = None
    if windows and view.slide.channels:
        stretch = ContrastStretch.from_pixels(read_thumbnail(view, parallel_map).values)
    slide_map = SlideMap(
        tiles=[
            encode_tile(overview, Extent.from_box(view.slide.box)),
            *parallel_map(partial(_read_tile, view, stretch), windows),
        ],
        layers=list(layers),
        close_ups=[window.extent for window in windows if window.level == 0],
    )
    with path.open("wb") as file:
        for record in ({"thumbnail": thumbnail}, slide_map):
            file.write(_LINE_START + json.dumps(record, separators=(",", ":")).encode() + _LINE_END)


def build_thumbnail(overlay: RgbImage, key: ColourKey) -> Thumbnail:
    """Reduce `overlay`, an image of the whole slide in the colours of `key`, to a thumbnail."""
    box = PixelBox.from_shape(overlay.shape)
    zoom = min(1, THUMBNAIL_SIZE.width / box.width, THUMBNAIL_SIZE.height / box.height)
    image = cv2.resize(overlay, box.resize_by(zoom).shape[::-1], interpolation=cv2.INTER_AREA)
    return Thumbnail(jpeg=base64.b64encode(encode_jpeg(image)).decode(), key=key)


def read_map_thumbnail(path: Path) -> Thumbnail:
    """Read the thumbnail of the map file `path`. Raises `ValueError` if the file is damaged."""
    with path.open("rb") as file:
        thumbnail = _parse_line(file.readline())["thumbnail"]
    key = thumbnail["key"]
    if key and isinstance(key[0], str):
        return Thumbnail(jpeg=thumbnail["jpeg"], key=ColourScale(*key))
    return Thumbnail(jpeg=thumbnail["jpeg"], key=[KeyEntry(*entry) for entry in key])


def read_map_file(path: Path) -> SlideMap:
    """Read the map in the file `path`. Raises `ValueError` if the file is damaged."""
    with path.open("rb") as file:
        file.readline()
        return _parse_line(file.readline())


def _parse_line(line: bytes) -> Any:
    return json.loads(line.removeprefix(_LINE_START).removesuffix(_LINE_END))


def _get_level_box(view: SlideView, level: int) -> PixelBox:
    return view.box.scale_by(0.5**level, 0.5**level)


def _list_occupied_tiles(level_box: PixelBox, has_content: Mask) -> list[PixelBox]:
    """Return the tiles of `level_box` with content, each trimmed to the bounds of that content."""
    zoom_x = has_content.shape[1] / level_box.width
    zoom_y = has_content.shape[0] / level_box.height
    boxes = []
    for tile in level_box.split(_TILE_SIZE):
        mask_box = tile.scale_by(zoom_x, zoom_y)
        left, top, width, height = cv2.boundingRect(has_content[mask_box.slices].astype(np.uint8))
        if width:
            bounds = PixelBox(right=width, bottom=height).expand_by(2)
            bounds = bounds.translate_by(mask_box.left + left, mask_box.top + top)
            boxes.append(bounds.scale_by(1 / zoom_x, 1 / zoom_y) & tile)
    return boxes


def _read_tile(view: SlideView, stretch: ContrastStretch | None, window: MapWindow) -> Tile:
    factor = 2**window.level
    downsample = Spacing(view.downsample.x * factor, view.downsample.y * factor)
    level_view = SlideView(view.slide, _get_level_box(view, window.level), downsample=downsample)
    pixels = level_view.read(window.box).values
    return encode_tile(stretch.convert_to_rgb(pixels) if stretch else pixels, window.extent)
