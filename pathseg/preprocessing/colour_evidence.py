"""What the colours of a white-balanced overview show, which supplements the quality network."""

import cv2
import numpy as np

from pathseg.typing import Float32Array, Mask, RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.morphology import find_bounding_box

_MAX_BLANK_RANGE = 3  # grey levels, within `_BLANK_WINDOW` pixels
_BLANK_WINDOW = 9
_MAX_BLANK_DEPTH = 10  # grey levels below the glass
_CLEAR_PIXEL_PENALTY = 2.5  # of a pixel that absorbs no light; it falls to 0 at `_CLEAR_DEPTH`
_CLEAR_DEPTH = 4  # grey levels below the glass
_DARK_LEVELS = (12, 110)  # of the brightest channel: too dark for glass, too bright for padding
_DARK_PIXEL_BONUS = 8.0
# By grey level: a pixel's colour, and its contrast against the glass around a pale fragment.
_CHROMA_LOGITS = np.interp(range(256), (4, 10, 30), (0, 4, 8)).astype(np.float32)
_CONTRAST_LOGITS = np.interp(range(256), (3, 9, 20), (0, 3, 5)).astype(np.float32)
_MAX_FRINGE_CHROMA = 45
_CONTRAST_WINDOW = 81  # pixels
_MIN_EOSIN_FRACTION = 0.3
_MIN_PURPLE_RATIO = 1.05  # of red and of blue to green
_GREY_PIXEL_BONUS = 2.0  # of artefacts, in a pixel that absorbs much light of all colours alike
_MIN_GREY_DEPTH = 50
_MAX_GREY_SATURATION = 0.1
_MIN_CHROMA = 14  # grey levels, of a pixel that has a colour
_MIN_SATURATION = 0.09


def find_content(rgb: RgbImage, glass_level: float) -> PixelBox:
    """Return the box around all pixels of `rgb` that are not bright and featureless."""
    green = cv2.blur(cv2.extractChannel(rgb, 1), (2, 2))
    window = np.ones((_BLANK_WINDOW, _BLANK_WINDOW), np.uint8)
    ranges = cv2.morphologyEx(green, cv2.MORPH_GRADIENT, window)
    return find_bounding_box((ranges > _MAX_BLANK_RANGE) | (green < glass_level - _MAX_BLANK_DEPTH))


def is_eosin_stained(rgb: RgbImage, glass_level: float) -> bool:
    """Whether much of what absorbs light is pink or purple. Colourless marks are then dirt."""
    red, green, blue = cv2.split(rgb[::4, ::4])
    is_pink = cv2.subtract(cv2.min(red, blue), green) >= _MIN_CHROMA
    is_absorbing = green < glass_level - _MAX_BLANK_DEPTH
    return bool(np.count_nonzero(is_pink) > _MIN_EOSIN_FRACTION * np.count_nonzero(is_absorbing))


def select_foreign_colours(rgb: RgbImage, glass_level: float) -> Mask:
    """Find the green and blue pixels of an H&E slide, which no stain explains; none in others."""
    red, green, _ = cv2.split(rgb)
    return (cv2.subtract(green, red) >= 2 * _MIN_CHROMA) & is_eosin_stained(rgb, glass_level)


def select_brown_pixels(rgb: RgbImage) -> Mask:
    """Find the pixels in the colour of DAB, which passes more green than red ink does."""
    red, green, blue = np.moveaxis(rgb.astype(np.int16), 2, 0)
    return (red - blue >= _MIN_CHROMA) & (green - blue > -_MIN_CHROMA // 2) & (red < 3 * green)


def select_purple_pixels(rgb: RgbImage) -> Mask:
    """Find the pixels that absorb green most, as haematoxylin and eosin do, at any brightness."""
    red, green, blue = cv2.split(rgb)
    return cv2.min(red, blue) > green * np.float32(_MIN_PURPLE_RATIO)


def compute_absorbance_logits(
    rgb: RgbImage, glass_level: float, *, uses_contrast: bool
) -> Float32Array:
    """Return the (H, W) evidence against glass. `uses_contrast` adds that of colourless tissue."""
    darkest, brightest = _compute_channel_extremes(rgb)
    depths = np.float32(glass_level) - darkest
    penalties = _CLEAR_PIXEL_PENALTY * np.clip(1 - depths / _CLEAR_DEPTH, 0, 1)
    is_dark = cv2.inRange(brightest, *_DARK_LEVELS) > 0
    logits = is_dark * np.float32(_DARK_PIXEL_BONUS) - penalties
    # The erosion removes the colour that JPEG spreads from tissue to the glass beside it.
    chroma = cv2.medianBlur(brightest - darkest, 3)
    chroma = np.where(chroma > _MAX_FRINGE_CHROMA, chroma, cv2.erode(chroma, None))
    logits += cv2.LUT(chroma, _CHROMA_LOGITS)
    if uses_contrast:
        window = np.ones((_CONTRAST_WINDOW, _CONTRAST_WINDOW), np.uint8)
        contrast = cv2.morphologyEx(cv2.medianBlur(darkest, 5), cv2.MORPH_BLACKHAT, window)
        # A section that is wider than the window differs from a shadow by its texture.
        texture = cv2.medianBlur(cv2.morphologyEx(darkest, cv2.MORPH_GRADIENT, window[:3, :3]), 5)
        depths = cv2.subtract(np.full_like(darkest, round(glass_level)), cv2.medianBlur(darkest, 5))
        logits += cv2.LUT(
            cv2.max(contrast, cv2.min(depths, cv2.add(texture, texture))), _CONTRAST_LOGITS
        )
    return logits


def compute_grey_logits(rgb: RgbImage, glass_level: float) -> Float32Array:
    """Return the (H, W) evidence for an artefact in dark grey pixels; none if all are grey."""
    darkest, brightest = _compute_channel_extremes(rgb)
    chroma = brightest - darkest
    depths = np.float32(glass_level) - darkest
    is_grey = (depths > _MIN_GREY_DEPTH) & (chroma < _MAX_GREY_SATURATION * depths)
    return is_grey * np.float32(_GREY_PIXEL_BONUS if chroma.any() else 0)


def select_coloured_pixels(rgb: RgbImage, glass_level: float) -> Mask:
    """Find the pixels whose colour is more than noise, and more than the fringe of a dark line."""
    darkest, brightest = _compute_channel_extremes(rgb)
    min_chroma = np.maximum(_MIN_CHROMA, _MIN_SATURATION * (np.float32(glass_level) - darkest))
    return cv2.medianBlur(brightest - darkest, 3) >= min_chroma


def _compute_channel_extremes(rgb: RgbImage) -> tuple[UInt8Array, UInt8Array]:
    """Return the darkest and the brightest channel of each pixel."""
    red, green, blue = cv2.split(rgb)
    return cv2.min(cv2.min(red, green), blue), cv2.max(cv2.max(red, green), blue)
