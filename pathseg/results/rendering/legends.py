"""The colour key and the scale bar of a map, and drawing both on a raster image."""

import math
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pathseg.results.summary import InputInfo
from pathseg.typing import RgbImage, UInt8Array
from pathseg.utils.geometry import Spacing

_MIN_FONT_SIZE = 9
_IMAGE_SIDE_PER_FONT_SIZE = 60
_MAX_KEY_ENTRY_COUNT = 16
_MAX_NAME_LENGTH = 32
_MAX_LEGEND_AREA_FRACTION = 0.25
_SCALE_BAR_WIDTH_FRACTION = 0.2


class KeyEntry(NamedTuple):
    """One class of a map, with its colour as "#rrggbb"."""

    name: str
    colour: str
    is_visible: bool = True


class ColourScale(NamedTuple):
    """The key of a heat map: its quantity, and the values at both ends of the viridis scale."""

    quantity: str
    low: str
    high: str


type ColourKey = Sequence[KeyEntry] | ColourScale


class PixelLength(NamedTuple):
    """The width of a pixel of a map: in µm or, if the slide has no scale, in level-0 pixels."""

    value: float
    is_micrometres: bool

    @classmethod
    def from_grid(cls, mpp: Spacing | None, downsample: Spacing) -> PixelLength:
        """Return the length for grid pixels of `mpp` µm and `downsample` level-0 pixels."""
        return cls((mpp or downsample).x, is_micrometres=mpp is not None)

    @classmethod
    def from_input(cls, input_info: InputInfo) -> PixelLength:
        """Return the length of a level-0 pixel of the input of a summary."""
        mpp = input_info["mpp"]
        return cls(mpp[0] if mpp else 1, is_micrometres=mpp is not None)

    def scale_by(self, factor: float) -> PixelLength:
        """Return the length of a pixel that is `factor` times as wide."""
        return self._replace(value=self.value * factor)


class ScaleBar(NamedTuple):
    """A bar of `width` pixels, which stand for the length in `label`."""

    width: float
    label: str


def choose_scale_bar(image_width: float, pixel_length: PixelLength) -> ScaleBar:
    """Return the longest bar of 1, 2 or 5 times a power of ten within a fifth of `image_width`.

    >>> choose_scale_bar(1600, PixelLength(8.0, is_micrometres=True))
    ScaleBar(width=250.0, label='2 mm')
    """
    max_length = image_width * _SCALE_BAR_WIDTH_FRACTION * pixel_length.value
    power = 10.0 ** math.floor(math.log10(max_length))
    length = power * max((factor for factor in (2, 5) if factor * power <= max_length), default=1)
    if not pixel_length.is_micrometres:
        label = f"{length:g} px"
    else:
        label = f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    return ScaleBar(length / pixel_length.value, label)


def sample_colour_scale(count: int) -> UInt8Array:
    """Return `count` evenly spaced colours of the viridis scale, as (count, 3) RGB."""
    values = np.linspace(0, 255, count).round().astype(np.uint8)
    return cv2.applyColorMap(values[:, None], cv2.COLORMAP_VIRIDIS)[:, 0, ::-1].copy()


def add_legend(
    image: RgbImage, key: ColourKey, pixel_length: PixelLength, *, is_required: bool = False
) -> RgbImage:
    """Return a copy of `image` with `key` and a scale bar in the corner that has the most glass.

    The size of the image is kept. A legend that would cover over a quarter of it is left out,
    unless it `is_required` to tell images apart.
    """
    font_size = max(_MIN_FONT_SIZE, max(image.shape[:2]) // _IMAGE_SIDE_PER_FONT_SIZE)
    font_size = min(font_size, max(_MIN_FONT_SIZE, min(image.shape[:2]) // 16))
    scale_bar = choose_scale_bar(image.shape[1], pixel_length)
    legend = _render_legend(key, scale_bar, font_size)
    image = image.copy()
    is_too_large = legend.size > _MAX_LEGEND_AREA_FRACTION * image.size
    if not is_required and (is_too_large or np.greater(legend.shape, image.shape).any()):
        return image
    legend = legend[: image.shape[0], : image.shape[1]]
    height, width = legend.shape[:2]
    corners = [
        image[rows, columns]
        for rows in (slice(-height, None), slice(height))
        for columns in (slice(width), slice(-width, None))
    ]
    max(corners, key=lambda corner: corner.mean())[:] = legend
    return image


def _render_legend(key: ColourKey, scale_bar: ScaleBar, font_size: int) -> RgbImage:
    """Draw a line for each entry of `key`, and then `scale_bar`, on white."""
    font = _load_font(font_size)
    line_height = round(1.4 * font_size)
    margin = font_size // 2
    lines = _list_key_lines(key)
    bar_width = round(scale_bar.width)
    bar_label = scale_bar.label if _find_font_file() else scale_bar.label.replace("µ", "u")
    line_widths = [
        (swatch.shape[1] * font_size // len(swatch) + margin) + font.getlength(text)
        for swatch, text in lines
    ]
    content_width = max(bar_width + margin + font.getlength(bar_label), 0, *line_widths)
    size = (math.ceil(content_width) + 2 * margin, (len(lines) + 1) * line_height + margin)
    legend = Image.new("RGB", size, "white")
    drawing = ImageDraw.Draw(legend)
    centre_y = (margin + line_height) // 2
    for swatch, text in lines:
        swatch_width = swatch.shape[1] * font_size // len(swatch)
        swatch_image = Image.fromarray(swatch).resize((swatch_width, font_size))
        legend.paste(swatch_image, (margin, centre_y - font_size // 2))
        drawing.text((swatch_width + 2 * margin, centre_y), text, "black", font, anchor="lm")
        centre_y += line_height
    half_thickness = max(1, font_size // 8)
    bar_top, bar_bottom = centre_y - half_thickness, centre_y + half_thickness
    drawing.rectangle((margin, bar_top, margin + max(0, bar_width - 1), bar_bottom), "black")
    drawing.text((bar_width + 2 * margin, centre_y), bar_label, "black", font, anchor="lm")
    return np.asarray(legend)


def _list_key_lines(key: ColourKey) -> list[tuple[RgbImage, str]]:
    """Return the swatch, at any height, and the text of each line of `key`."""
    if isinstance(key, ColourScale):
        gradient = np.tile(sample_colour_scale(64), (16, 1, 1))
        return [(gradient, f"{key.quantity}: {key.low} to {key.high}")]
    entries = [entry for entry in key if entry.is_visible]
    if len(entries) > _MAX_KEY_ENTRY_COUNT:
        omitted_count = len(entries) - _MAX_KEY_ENTRY_COUNT
        entries[_MAX_KEY_ENTRY_COUNT:] = [KeyEntry(f"and {omitted_count} more", "#ffffff")]
    if hidden_names := [entry.name for entry in key if not entry.is_visible]:
        entries.append(KeyEntry(f"no tint: {', '.join(hidden_names)}", "#ffffff"))
    return [
        (
            np.frombuffer(bytes.fromhex(entry.colour[1:]), np.uint8).reshape(1, 1, 3),
            " ".join(entry.name.split())[:_MAX_NAME_LENGTH],
        )
        for entry in entries
    ]


def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    path = _find_font_file()
    return ImageFont.truetype(path, size) if path else ImageFont.load_default(size)


@cache
def _find_font_file() -> Path | None:
    """Locate matplotlib's DejaVu Sans without importing it. Pillow's own font has few letters."""
    spec = find_spec("matplotlib")
    if spec is None or spec.origin is None:
        return None
    path = Path(spec.origin).with_name("mpl-data") / "fonts" / "ttf" / "DejaVuSans.ttf"
    return path if path.is_file() else None  # some distributions unbundle it
