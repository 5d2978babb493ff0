"""Features of small tissue patches, for detecting out-of-distribution appearance.

Model bundles store prototypes of the appearance features, so their definition must not change.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float32Array, Mask, RgbImage
from pathseg.utils.geometry import PixelBox
from pathseg.utils.optical_density import OPTICAL_DENSITY_TABLE

PATCH_SIZE = 64  # pixels
FEATURE_COUNT = 12
_MASK_SAMPLES_PER_SIDE = 4
_MIN_PATCH_DEVIATION = 6  # grey levels; a flatter patch is glass
_MIN_DISTINCT_HUE = 0.08
_TEXTURE_BAND_COUNT = 5
_MIN_DARK_FIELD_DENSITY = 2.4


def sample_patches(rgb: RgbImage, mask: Mask, *, max_count: int, downsample: int = 1) -> RgbImage:
    """Sample patches on a grid, pseudo-randomly but reproducibly, and drop the blank ones.

    Parameters
    ----------
    rgb : (H, W, 3) array
    mask : (H, W) mask
        The area that a patch must lie in.
    max_count : int
        The number of patches to draw.
    downsample : int
        The width of a patch's pixel, in pixels of `rgb`.

    Returns
    -------
    (N, PATCH_SIZE, PATCH_SIZE, 3) array
    """
    side = PATCH_SIZE * downsample
    step = side // _MASK_SAMPLES_PER_SIDE
    boxes = [
        box
        for box in PixelBox.from_shape(mask.shape).split(side)
        if box.area == side**2 and mask[box.slices][::step, ::step].all()
    ]
    patches = []
    for index in np.random.default_rng(0).permutation(len(boxes))[:max_count]:
        crop = rgb[boxes[index].slices]
        patch = cv2.resize(crop, (PATCH_SIZE, PATCH_SIZE), interpolation=cv2.INTER_AREA)
        _, deviations = cv2.meanStdDev(patch)
        if deviations.max() > _MIN_PATCH_DEVIATION:
            patches.append(patch)
    return np.array(patches, np.uint8).reshape(-1, PATCH_SIZE, PATCH_SIZE, 3)


def compute_appearance_features(patches: RgbImage) -> Float32Array:
    """Compute (N, FEATURE_COUNT) features of (N, PATCH_SIZE, PATCH_SIZE, 3) `patches`.

    The columns are: the log of the mean optical density; the means, then the deviations, of two
    hues; the square roots of the pink and brown fractions; four log ratios of texture bands; and
    the log of the middle band.
    """
    red, green, blue = np.moveaxis(OPTICAL_DENSITY_TABLE[patches[:, ::2, ::2]], 3, 0)
    density = (red + green + blue) / 3
    weights = (density + 1e-3) / (density + 1e-3).sum(axis=(1, 2), keepdims=True)

    def compute_weighted_mean(values: Float32Array) -> Float32Array:
        return (values * weights).sum(axis=(1, 2), keepdims=True)

    red_hue = (red - green) / (density + 0.1)
    blue_hue = (blue - green) / (density + 0.1)
    hue_means = [compute_weighted_mean(hue) for hue in (red_hue, blue_hue)]
    hue_deviations = [
        np.sqrt(compute_weighted_mean((hue - hue_mean) ** 2))
        for hue, hue_mean in zip((red_hue, blue_hue), hue_means, strict=True)
    ]
    is_pink = np.maximum(red_hue, blue_hue) < -_MIN_DISTINCT_HUE
    is_brown = (blue_hue > _MIN_DISTINCT_HUE) & (red_hue < 0)
    root_fractions = [
        np.sqrt(compute_weighted_mean(mask.astype(np.float32))) for mask in (is_pink, is_brown)
    ]
    log_density = np.log(compute_weighted_mean(density) + 0.05)
    stain_features = np.hstack([log_density, *hue_means, *hue_deviations, *root_fractions])
    bands = _measure_texture_bands(patches, _TEXTURE_BAND_COUNT)
    return np.c_[stain_features[..., 0], np.log(bands[:, 1:] / bands[:, :-1]), np.log(bands[:, 2])]


def is_dark_field_appearance(features: NDArray[np.floating]) -> Mask:
    """Test which rows of appearance `features` have a density that only fluorescence reaches."""
    return features[:, 0] > np.log(_MIN_DARK_FIELD_DENSITY)


def _measure_texture_bands(patches: RgbImage, band_count: int) -> Float32Array:
    """Return (N, `band_count`) mean absolute second differences of green, one per octave."""
    green = patches[..., 1].astype(np.float32)
    bands = []
    for _ in range(band_count):
        vertical = np.abs(np.diff(green, 2, axis=1)).mean(axis=(1, 2))
        horizontal = np.abs(np.diff(green, 2, axis=2)).mean(axis=(1, 2))
        bands.append(vertical + horizontal + 0.1)
        row_sums = green[:, ::2] + green[:, 1::2]
        green = (row_sums[:, :, ::2] + row_sums[:, :, 1::2]) * np.float32(0.25)
    return np.stack(bands, axis=1)
