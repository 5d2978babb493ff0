"""Random rotation, scaling and flipping of a training example."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pathseg.data.examples import Example
from pathseg.typing import RgbImage, UInt8Array

type Crop = tuple[RgbImage, UInt8Array]  # pixels, and their mask or targets
type PixelPosition = NDArray[np.int64]  # x, y

_RESCALE_PROBABILITY = 0.7  # interpolation blurs, so the other crops keep the source's pixels
_FREE_ROTATION_PROBABILITY = 0.5  # among the rescaled crops
_LOG_ASPECT_SIGMA = 0.06
_SHIFT_OVERSHOOT = 1.3  # shifts are clipped, so crops at the image's border become more likely
_MAX_ANCHOR_OFFSET = 0.35  # as a fraction of the crop's side
_MAX_CROP_RADIUS = 0.75  # likewise; just over half the diagonal
_WINDOW_FRACTION_RANGE = (0.3, 0.6)  # likewise


def draw_affine_crop(
    example: Example,
    rng: Generator,
    crop_size: int,
    anchor: PixelPosition | None,
    *,
    mpp: float,
    scale_range: float,
) -> Crop:
    """Draw a rotated, scaled and flipped square of `example`, reflected past its border.

    The crop has `crop_size` pixels per side, each of `mpp` µm to within a factor of about
    `scale_range`. It is centred near `anchor`, a pixel of `example`, or else anywhere.
    """
    angle = rng.integers(4) * np.pi / 2
    step = np.full(2, mpp / example.mpp)  # source pixels per crop pixel, along x and y
    if rng.random() < _RESCALE_PROBABILITY:
        log_scale = rng.uniform(-1, 1) * np.log(scale_range)
        step *= np.exp(log_scale + rng.normal(0, _LOG_ASPECT_SIGMA, 2))
        free_angle = rng.uniform(0, np.pi / 2)
        if rng.random() < _FREE_ROTATION_PROBABILITY:
            angle += free_angle
    step[0] *= rng.choice((-1, 1))
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * step

    source_size = np.array(example.mask.shape[1::-1])
    source_centre = (source_size - 1) / 2
    mean_step = np.abs(step).mean()
    max_shift = np.abs(source_size - crop_size * mean_step) / 2
    shift = rng.uniform(-_SHIFT_OVERSHOOT, _SHIFT_OVERSHOOT, 2) * max_shift
    if anchor is not None:
        offset = rng.uniform(-_MAX_ANCHOR_OFFSET, _MAX_ANCHOR_OFFSET, 2) * crop_size * mean_step
        shift = anchor - source_centre + offset
    centre = source_centre + np.clip(shift, -max_shift, max_shift)
    crop_to_source = np.c_[linear, np.round(centre - linear @ np.full(2, (crop_size - 1) / 2))]
    # OpenCV's warp reflects only once, which is too little for a small tile.
    crop_radius = crop_size * np.abs(step).max() * _MAX_CROP_RADIUS
    padding = max(0, int(np.ceil(crop_radius - source_size.min())))
    crop_to_source[:, 2] += padding

    def transform_image(image: UInt8Array, interpolation: int) -> UInt8Array:
        if padding:
            image = cv2.copyMakeBorder(image, *[padding] * 4, cv2.BORDER_REFLECT)
        return cv2.warpAffine(
            image,
            crop_to_source,
            (crop_size, crop_size),
            flags=interpolation | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REFLECT,
        )

    pixels = transform_image(example.pixels, cv2.INTER_LINEAR)
    return pixels, transform_image(example.mask, cv2.INTER_NEAREST)


def reflect_random_window(crop: Crop, rng: Generator) -> Crop:
    """Fill `crop` with reflections of a random part of it, as a small field is padded."""
    crop_size = len(crop[1])
    side = round(crop_size * rng.uniform(*_WINDOW_FRACTION_RANGE))
    top, left = rng.integers(crop_size - side, size=2).tolist()
    borders = (top, crop_size - side - top, left, crop_size - side - left)
    pixels, mask = (
        cv2.copyMakeBorder(
            image[top : top + side, left : left + side], *borders, cv2.BORDER_REFLECT
        )
        for image in crop
    )
    return pixels, mask
