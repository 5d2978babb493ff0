"""A slide's background, estimated from its overview: glass of any tint, or a dark field."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.preprocessing.dark_field import find_nuclear_channel, is_dark_field
from pathseg.preprocessing.padding import (
    MIN_CHANNEL_RATIO,
    add_transition,
    find_black_surround,
    find_grey_surround,
    find_padding,
    get_neutral_edge_level,
)
from pathseg.typing import Mask, RgbImage
from pathseg.utils.optical_density import WHITE

Colour = NDArray[np.float64]  # (3,): red, green and blue, from 0 to 255

_SAMPLE_SIZE = 10_000  # pixels
_BRIGHTEST_SAMPLE_SIZE = 70_000
_MAX_FLAT_TEXTURE = 2  # grey levels
_FEATURELESS_SIDE = 9  # pixels of at least _COARSE_TEXTURE_MPP
_MAX_FEATURELESS_RANGE = 3  # grey levels
_MAX_GRADIENT_RANGE = 6  # grey levels, for a linear ramp such as vignetting
_MIN_INNER_GLASS_FRACTION = 0.1  # of the pixels inside a surround
_MIN_SURROUND_CONTRAST = 5  # grey levels
_MIN_GLASS_FRACTION = 0.01  # of the scanned pixels
_MODE_RADIUS = 0.03  # in natural-log units, as are the next two
_BRIGHTER_MARGIN = 0.05
_MAX_SHADE_HUE_OFFSET = 0.03
_MAX_SHADE_DENSITY = 0.25
_MAX_BRIGHTER_FRACTION = 0.05  # of the pixels of a candidate for glass
_MAX_CANDIDATE_COUNT = 6
_REFERENCE_GLASS_LEVEL = 243  # typical of scanners
_MAX_GAIN = 2.5
_COARSE_TEXTURE_MPP = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Background:
    """What lies behind the specimen, and which pixels of the overview were not scanned."""

    padding: Mask
    white: Colour  # of the glass; with no glass in view, of the brightest pixels
    has_glass: bool = False  # whether any is in view
    nuclear_channel: int | None = None  # None for brightfield

    @property
    def is_dark_field(self) -> bool:
        return self.nuclear_channel is not None

    @property
    def fill_colour(self) -> NDArray[np.uint8]:
        """The colour of an empty part of the scan."""
        if self.is_dark_field:
            return np.zeros(3, np.uint8)
        return np.rint(self.white).astype(np.uint8)

    @property
    def gains(self) -> Colour:
        """The factor for each channel that makes `white` neutral and bright."""
        level = max(self.white.max(), _REFERENCE_GLASS_LEVEL)
        return np.minimum(level / self.white, _MAX_GAIN)

    @property
    def balanced_level(self) -> float:
        """The grey level of `white` after `correct_white_balance`."""
        return float(np.min(self.white * self.gains))

    def correct_white_balance(self, rgb: RgbImage) -> RgbImage:
        """Multiply (H, W, 3) pixels by `gains`. Returns `rgb` itself if all gains are 1."""
        gains = self.gains
        if (gains == 1).all():
            return rgb
        return cv2.transform(rgb, np.diag(gains))

    def isolate_nuclear_channel(self, rgb: RgbImage) -> RgbImage:
        """Show fluorescence as the grey image of its nuclear stain. Brightfield is unchanged."""
        if self.nuclear_channel is None:
            return rgb
        return cv2.cvtColor(cv2.extractChannel(rgb, self.nuclear_channel), cv2.COLOR_GRAY2RGB)


def estimate_background(rgb: RgbImage, *, mpp: float) -> Background:
    """Estimate the background of an overview whose pixels are `mpp` µm wide."""
    texture = _measure_texture(rgb)
    padding = find_padding(rgb)
    scanned = ~add_transition(padding)
    if not scanned.any():
        padding = np.zeros_like(padding)
        scanned = ~padding
    step = max(1, round(np.sqrt(np.count_nonzero(scanned) / _SAMPLE_SIZE)))
    grid = np.s_[::step, ::step]
    if not scanned[grid].any():
        grid = np.s_[:, :]
    sample = np.ascontiguousarray(rgb[grid])
    if is_dark_field(sample, texture[grid], scanned[grid]):
        channel = find_nuclear_channel(sample[scanned[grid]])
        return Background(padding=padding, white=np.full(3, float(WHITE)), nuclear_channel=channel)

    surround = find_black_surround(rgb)
    if surround.any():
        padding |= surround
        scanned = ~add_transition(padding)
    is_flat = _add_coarse_texture(texture, rgb, mpp=mpp)[grid] <= _MAX_FLAT_TEXTURE
    is_featureless = is_flat & _find_featureless_pixels(rgb, mpp)[grid]
    edge_level = get_neutral_edge_level(rgb)
    if edge_level is not None and _has_other_glass(
        sample[scanned[grid]], is_featureless[scanned[grid]], edge_level
    ):
        padding |= find_grey_surround(rgb, edge_level)
        scanned = ~add_transition(padding)
    is_featureless &= scanned[grid]
    pixels = sample[scanned[grid]]
    glass = _find_glass(pixels, sample[is_featureless])
    if glass is None and padding.any():
        # Glass around a rectangular section cannot be told from a border by its outline.
        # Pure white is a fill value, and says nothing of the light.
        fill_pixels = sample[padding[grid]]
        glass = _find_glass(pixels, fill_pixels[fill_pixels.min(axis=1) < WHITE])
    if glass is None:
        return Background(padding=padding, white=estimate_brightest_colour(pixels))
    return Background(padding=padding, white=glass, has_glass=True)


def _measure_texture(rgb: RgbImage) -> NDArray[np.uint8]:
    """Measure the largest deviation from the local mean around each pixel, in grey levels."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    detail = cv2.absdiff(grey, cv2.blur(grey, (3, 3), borderType=cv2.BORDER_REPLICATE))
    return cv2.dilate(detail, np.ones((3, 3), np.uint8))


def _add_coarse_texture(
    texture: NDArray[np.uint8], rgb: RgbImage, *, mpp: float
) -> NDArray[np.uint8]:
    """Raise `texture` to that at the scale of cells: pale tissue is smooth in finer pixels."""
    zoom = mpp / _COARSE_TEXTURE_MPP
    if zoom > 0.75 or min(texture.shape) * zoom < 3:
        return texture
    coarse = _measure_texture(cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA))
    return np.maximum(texture, cv2.resize(coarse, texture.shape[::-1]))


def _find_featureless_pixels(rgb: RgbImage, mpp: float) -> Mask:
    """Find where green is constant or a linear ramp, over several cells' widths."""
    green = cv2.extractChannel(rgb, 1)
    height, width = green.shape
    zoom = min(1.0, mpp / _COARSE_TEXTURE_MPP)
    size = (max(1, round(width * zoom)), max(1, round(height * zoom)))
    smooth = cv2.blur(cv2.resize(green, size, interpolation=cv2.INTER_AREA), (3, 3))
    window = np.ones((_FEATURELESS_SIDE, _FEATURELESS_SIDE), np.uint8)
    ranges = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, window)
    curvature = cv2.dilate(cv2.absdiff(smooth, cv2.blur(smooth, (5, 5))), window)
    ranges = cv2.resize(ranges, (width, height))
    is_linear = cv2.resize(curvature, (width, height)) <= 1
    return (ranges <= _MAX_FEATURELESS_RANGE) | (is_linear & (ranges <= _MAX_GRADIENT_RANGE))


def _has_other_glass(pixels: RgbImage, is_featureless: Mask, edge_level: int) -> bool:
    """Tell whether the (N, 3) `pixels` hold much glass of another colour than grey `edge_level`.

    If so, that grey is a fill around a rotated or cropped scan, and not the glass itself.
    """
    distances = _reduce_channels(np.maximum, np.abs(pixels.astype(np.int16) - edge_level))
    is_inside = distances > _MIN_SURROUND_CONTRAST
    candidates = pixels[is_inside & is_featureless]
    if is_inside.all() or len(candidates) < _MIN_INNER_GLASS_FRACTION * is_inside.sum():
        return False
    return _find_glass(pixels[is_inside], candidates) is not None


def _find_glass(pixels: RgbImage, flat_pixels: RgbImage) -> Colour | None:
    """Find the commonest colour of `flat_pixels` that hardly any of `pixels` exceeds.

    A specimen only absorbs light, so this holds for glass of any tint and fails for smooth tissue.
    Both arrays are (N, 3). Returns None if no glass is in view.
    """
    candidates = flat_pixels
    for _ in range(_MAX_CANDIDATE_COUNT):
        if len(candidates) < max(1, _MIN_GLASS_FRACTION * len(pixels)):
            return None
        colour = _find_mode(candidates)
        glass_count = min(len(_select_shades(flat_pixels, colour)), len(pixels))
        is_brighter = _reduce_channels(np.logical_or, pixels > colour * np.exp(_BRIGHTER_MARGIN))
        if (
            glass_count >= max(1, _MIN_GLASS_FRACTION * len(pixels))
            and np.count_nonzero(is_brighter) <= _MAX_BRIGHTER_FRACTION * glass_count
            and colour.min() > MIN_CHANNEL_RATIO * colour.max()
        ):
            return colour
        exceeds = _reduce_channels(np.logical_or, candidates > colour * np.exp(_MODE_RADIUS))
        candidates = candidates[exceeds]
    return None


def _select_shades(pixels: RgbImage, colour: Colour) -> RgbImage:
    """Select those of the (N, 3) `pixels` that have the hue of `colour`, and a like brightness."""
    densities = np.log((colour.astype(np.float32) + 1) / (pixels + np.float32(1)))
    hue_offsets = _reduce_channels(np.maximum, densities) - _reduce_channels(np.minimum, densities)
    is_near = np.abs(densities[:, 1]) <= _MAX_SHADE_DENSITY
    return pixels[is_near & (hue_offsets <= _MAX_SHADE_HUE_OFFSET)]


def _find_mode(pixels: RgbImage) -> Colour:
    """Find the median of the densest cluster of (N, 3) colours."""
    bins = (pixels >> 3).astype(np.int32) @ np.array([1024, 32, 1], np.int32)
    centre = pixels[bins == np.bincount(bins).argmax()].mean(axis=0)
    is_near = np.abs(pixels - centre) <= _MODE_RADIUS * centre + 1
    cluster = pixels[_reduce_channels(np.logical_and, is_near)]
    return np.median(cluster, axis=0) if len(cluster) else centre


def estimate_brightest_colour(pixels: RgbImage) -> Colour:
    """Estimate the light from (N, 3) `pixels` without glass, by each channel's upper limit."""
    if not len(pixels):
        return np.full(3, float(WHITE))
    brightest = np.percentile(pixels[:: len(pixels) // _BRIGHTEST_SAMPLE_SIZE + 1], 99.9, axis=0)
    return np.maximum(brightest, max(1, MIN_CHANNEL_RATIO * brightest.max()))


def _reduce_channels[Scalar: np.generic](
    operation: np.ufunc, values: NDArray[Scalar]
) -> NDArray[Scalar]:
    """Reduce (N, 3) `values` to (N,), several times faster than `operation.reduce` does."""
    return operation(operation(values[:, 0], values[:, 1]), values[:, 2])
