"""The tiles and layers of a slide's zoomable map, in the form that the report's script reads.

A map has the slide's own image and any number of overlays. Each is a list of tiles, from coarse to
fine: the first covers the whole slide, and later ones replace parts of it.
"""

import base64
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, NotRequired, TypedDict

import cv2
import imagecodecs
import numpy as np
import simplejpeg

from pathseg.inference.classes import LabelClass
from pathseg.results.rendering.legends import ColourKey, ColourScale, KeyEntry, sample_colour_scale
from pathseg.results.rendering.overlays import HEATMAP_OPACITY, LABEL_OPACITY, list_key_entries
from pathseg.typing import Mask, RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox

_JPEG_QUALITY = 75
_ZLIB_LEVEL = 4
_HEATMAP_COLOUR_COUNT = 16


class Extent(NamedTuple):
    """A rectangle in level-0 pixels."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def from_box(cls, box: PixelBox) -> Extent:
        """Return the extent of `box`, which is in level-0 pixels."""
        return cls(box.left, box.top, box.width, box.height)

    def get_box(self) -> PixelBox:
        """Return the smallest box of whole pixels that contains this extent."""
        return PixelBox(
            left=math.floor(self.x),
            top=math.floor(self.y),
            right=math.ceil(self.x + self.width),
            bottom=math.ceil(self.y + self.height),
        )

    def compute_zoom(self, shape: tuple[int, ...]) -> tuple[float, float]:
        """Return the pixels per level-0 pixel, in x and y, if this extent has `shape`."""
        return shape[1] / self.width, shape[0] / self.height


class Tile(TypedDict):
    """An image of `extent`, in base64: either a JPEG, or zlib-compressed palette indices."""

    extent: Sequence[float]
    shape: Sequence[int]
    jpeg: NotRequired[str]
    indices: NotRequired[str]


class Marker(NamedTuple):
    """A labelled circle, in level-0 pixels. `colour` is "#rrggbb"."""

    x: float
    y: float
    radius: float
    label: str
    colour: str


class MapLayer(TypedDict):
    """An overlay that can be switched off. Index 0 of a tile is transparent.

    It has `classes` or a `colour_scale`, which are the `KeyEntry` or `ColourScale` tuples. Index k
    has the colour ``palette[k - 1]``.
    """

    title: str
    tiles: list[Tile]
    palette: list[str]
    classes: Sequence[KeyEntry]
    colour_scale: ColourScale | None
    markers: Sequence[Marker]
    opacity: float
    is_visible: bool


def encode_jpeg(image: RgbImage) -> bytes:
    """Encode `image` at the quality of a preview."""
    contiguous_image = np.ascontiguousarray(image)
    return simplejpeg.encode_jpeg(contiguous_image, quality=_JPEG_QUALITY, colorsubsampling="420")


def encode_tile(image: UInt8Array, extent: Extent) -> Tile:
    """Encode an (H, W, 3) RGB `image`, or an (H, W) one of palette indices, that shows `extent`."""
    tile = Tile(extent=[round(value, 3) for value in extent], shape=image.shape[:2])
    if image.ndim == 3:
        tile["jpeg"] = base64.b64encode(encode_jpeg(image)).decode()
    else:
        content = imagecodecs.zlibng_encode(image.tobytes(), _ZLIB_LEVEL)
        tile["indices"] = base64.b64encode(content).decode()
    return tile


def decode_tile(tile: Tile) -> UInt8Array:
    """Undo `encode_tile`."""
    if "jpeg" in tile:
        return simplejpeg.decode_jpeg(base64.b64decode(tile["jpeg"]))
    content = imagecodecs.zlibng_decode(
        base64.b64decode(tile["indices"]), out=math.prod(tile["shape"])
    )
    return np.frombuffer(content, np.uint8).reshape(tile["shape"])


def build_layer(
    title: str,
    key: ColourKey,
    tiles: Iterable[Tile] = (),
    *,
    markers: Sequence[Marker] = (),
    opacity: float = 1.0,
    is_visible: bool = True,
) -> MapLayer:
    """Build a layer whose `tiles` and `markers` have the colours of `key`."""
    if isinstance(key, ColourScale):
        colours = sample_colour_scale(_HEATMAP_COLOUR_COUNT)
        palette = [f"#{colour.tobytes().hex()}" for colour in colours]
    else:
        palette = [entry.colour for entry in key]
    return MapLayer(
        title=title,
        tiles=list(tiles),
        palette=palette,
        classes=[] if isinstance(key, ColourScale) else key,
        colour_scale=key if isinstance(key, ColourScale) else None,
        markers=markers,
        opacity=opacity,
        is_visible=is_visible,
    )


def build_class_layer(
    title: str,
    labels: UInt8Array,
    classes: Sequence[LabelClass],
    slide_box: PixelBox,
    *,
    is_visible: bool = True,
) -> MapLayer:
    """Build a layer of (H, W) `labels`, which cover `slide_box`. Label k is ``classes[k - 1]``."""
    tile = encode_tile(labels, Extent.from_box(slide_box))
    key = list_key_entries(classes)
    return build_layer(title, key, [tile], opacity=LABEL_OPACITY, is_visible=is_visible)


def build_heatmap_layer(
    title: str, values: UInt8Array, mask: Mask, colour_scale: ColourScale, slide_box: PixelBox
) -> MapLayer:
    """Build a hidden layer of (H, W) `values` from 0 to 255, which cover `slide_box`, in `mask`."""
    indices = cv2.convertScaleAbs(values, alpha=(_HEATMAP_COLOUR_COUNT - 1) / 255, beta=1) * mask
    tile = encode_tile(indices, Extent.from_box(slide_box))
    return build_layer(title, colour_scale, [tile], opacity=HEATMAP_OPACITY, is_visible=False)


def get_layer_key(layer: MapLayer) -> ColourKey:
    """Return the key of `layer`, whose tuples are plain lists if it was read from JSON."""
    if layer["colour_scale"]:
        return ColourScale(*layer["colour_scale"])
    return [KeyEntry(*entry) for entry in layer["classes"]]
