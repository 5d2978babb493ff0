"""Flattening the tiles and layers of a stored map into one figure."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from pathseg.errors import ResultError, UsageError
from pathseg.results.rendering.figures import MapFigure
from pathseg.results.rendering.legends import ColourKey, ColourScale, KeyEntry, PixelLength
from pathseg.results.rendering.map_layers import Extent, MapLayer, Tile, decode_tile, get_layer_key
from pathseg.results.rendering.overlay_maps import get_slide_box
from pathseg.results.rendering.slide_map import read_slide_map
from pathseg.results.summary import Summary
from pathseg.typing import RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.optical_density import WHITE

_FIGURE_SIDE = 1600
_MARKER_THICKNESS = 2


def render_map_figure(
    directory: Path,
    summary: Summary,
    overlay: bool | str | Sequence[str] = True,
    region: Sequence[float] | None = None,
) -> MapFigure:
    """Draw `region`, a level-0 box or by default all, of the map of the result in `directory`.

    `overlay` has the titles of the layers to draw, or is True for those that the report shows.
    """
    slide_map = read_slide_map(directory, summary)
    # An opaque layer is an overlay image that includes the slide.
    opaque_layers = [layer for layer in slide_map["layers"] if _is_opaque(layer)]
    layers = _select_layers(slide_map["layers"], overlay)
    if not slide_map["tiles"]:
        if not opaque_layers or overlay is False:
            raise ResultError(
                f"{directory}: the result holds no picture of the slide without its overlay. Run "
                "its command again with overwrite=True to store one."
            )
        layers = layers or opaque_layers[:1]
    box = _select_box(region, get_slide_box(summary))
    extent = Extent.from_box(box)
    shape = box.resize_by(_FIGURE_SIDE / max(box.shape)).shape
    image = np.full((*shape, 3), WHITE, np.uint8)
    _paste_tiles(image, extent, slide_map["tiles"], None)
    for layer in layers:
        _draw_layer(image, extent, layer)
    return MapFigure(image, extent, _merge_keys(layers), PixelLength.from_input(summary["input"]))


def _select_box(region: Sequence[float] | None, slide_box: PixelBox) -> PixelBox:
    """Return the part of `slide_box` inside `region`, (x, y, width, height)."""
    if region is None:
        return slide_box
    if len(region) == len(Extent._fields) and np.isfinite(region).all():
        box = Extent(*region).get_box() & slide_box
        if box.area:
            return box
    raise UsageError(
        f"region must be (x, y, width, height) inside the slide's {slide_box.width} x "
        f"{slide_box.height} level-0 pixels; got {region}.",
        parameter="region",
    )


def _is_opaque(layer: MapLayer) -> bool:
    return any("jpeg" in tile for tile in layer["tiles"])


def _select_layers(layers: list[MapLayer], overlay: bool | str | Sequence[str]) -> list[MapLayer]:
    if isinstance(overlay, bool):
        return [
            layer for layer in layers if overlay and layer["is_visible"] and not _is_opaque(layer)
        ]
    layers_by_title = {layer["title"].casefold(): layer for layer in layers}
    titles = [overlay] if isinstance(overlay, str) else overlay
    for title in titles:
        if title.casefold() not in layers_by_title:
            choices = ", ".join(map(repr, layers_by_title))
            raise UsageError(
                f"The result has no layer {title!r}. Its layers are {choices}.", parameter="overlay"
            )
    return [layers_by_title[title.casefold()] for title in titles]


def _merge_keys(layers: Sequence[MapLayer]) -> ColourKey:
    """Return the colour scale of the top heat map among `layers`, or else all their classes."""
    entries: list[KeyEntry] = []
    for key in map(get_layer_key, reversed(layers)):
        if isinstance(key, ColourScale):
            return key
        entries[:0] = key
    return entries


def _draw_layer(image: RgbImage, extent: Extent, layer: MapLayer) -> None:
    if _is_opaque(layer):
        _paste_tiles(image, extent, layer["tiles"], None)
        return
    palette = np.zeros((256, 4), np.uint8)  # premultiplied RGBA
    for index, colour in enumerate(layer["palette"]):
        if not layer["classes"] or KeyEntry(*layer["classes"][index]).is_visible:
            palette[index + 1] = [*bytes.fromhex(colour[1:]), 255]
    colours = np.zeros((*image.shape[:2], 4), np.uint8)
    _paste_tiles(colours, extent, layer["tiles"], palette)
    weighted = colours * np.float32(layer["opacity"])
    image[:] = np.rint(image * (1 - weighted[..., 3:] / 255) + weighted[..., :3]).clip(0, 255)
    zoom, _ = extent.compute_zoom(image.shape)
    for x, y, radius, _, colour in layer["markers"]:
        centre = (round((x - extent.x) * zoom), round((y - extent.y) * zoom))
        rgb = list(bytes.fromhex(colour[1:]))
        cv2.circle(image, centre, round(radius * zoom), rgb, _MARKER_THICKNESS, cv2.LINE_AA)


def _paste_tiles(
    canvas: UInt8Array, extent: Extent, tiles: Sequence[Tile], palette: UInt8Array | None
) -> None:
    """Paste `tiles` into `canvas`, which shows `extent`, from coarse to fine."""
    zoom_x, zoom_y = extent.compute_zoom(canvas.shape)
    canvas_box = PixelBox.from_shape(canvas.shape)
    for tile in sorted(tiles, key=lambda tile: -tile["extent"][2] / tile["shape"][1]):
        x, y, width, height = tile["extent"]
        left, top = (x - extent.x) * zoom_x, (y - extent.y) * zoom_y
        target = Extent(left, top, width * zoom_x, height * zoom_y)
        box = target.get_box() & canvas_box
        if not box.area:
            continue
        pixels = decode_tile(tile) if palette is None else palette[decode_tile(tile)]
        if target.width < pixels.shape[1]:  # an affine warp would alias
            reduced_size = (max(1, round(target.width)), max(1, round(target.height)))
            pixels = cv2.resize(pixels, reduced_size, interpolation=cv2.INTER_AREA)
        scale_x, scale_y = target.width / pixels.shape[1], target.height / pixels.shape[0]
        # OpenCV's coordinates count from the centre of the first pixel.
        transform = np.array(
            [
                [scale_x, 0, left - box.left + (scale_x - 1) / 2],
                [0, scale_y, top - box.top + (scale_y - 1) / 2],
            ]
        )
        canvas[box.slices] = cv2.warpAffine(
            pixels, transform, box.shape[::-1], borderMode=cv2.BORDER_REPLICATE
        )
