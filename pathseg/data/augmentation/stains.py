"""Augmentation of colour and sharpness, for the stains and scanners of other laboratories."""

import cv2
import numpy as np
from numpy.random import Generator

from pathseg.typing import Float32Array, RgbImage
from pathseg.utils.optical_density import OPTICAL_DENSITY_TABLE

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_GREY_PROBABILITY = 0.15  # among the images that lose their original stains
_BLUR_PROBABILITY = 0.25
_BLUR_OR_SHARPEN_PROBABILITY = 0.45
_JPEG_PROBABILITY = 0.25
_STRENGTH_RANGE = (0.4, 1.6)  # of the optical density, from faded to overstained
_LOG_STAIN_RATIO_SIGMA = 0.25
# Columns: the optical densities of haematoxylin, of eosin, and of the rest (Ruifrok and Johnston).
_STAIN_VECTORS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [-0.33, -0.08, 0.94]]).T
_STAIN_UNMIXING = np.linalg.inv(_STAIN_VECTORS)


def is_grey(pixels: RgbImage) -> bool:
    """Tell whether the (H, W, 3) `pixels` have no colour: red equals green everywhere."""
    return bool((pixels[..., 0] == pixels[..., 1]).all())


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Draw a number from `low` to `high` whose logarithm is uniformly distributed."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def augment_stains(pixels: RgbImage, rng: Generator, *, restain_probability: float) -> RgbImage:
    """Give (H, W, 3) `pixels` a random stain, exposure and sharpness.

    Grey images nearly always get a synthetic stain. Colour images get one at about
    `restain_probability`, so that a synthetic stain tells the network nothing about the class.
    """
    density = cv2.LUT(pixels, OPTICAL_DENSITY_TABLE)
    keeps_stains = rng.random() >= restain_probability
    if keeps_stains and not is_grey(pixels):
        density = _augment_original_stains(density, rng)
    elif rng.random() < _GREY_PROBABILITY:
        grey_density = density @ _LUMA_WEIGHTS * draw_log_uniform(rng, 0.6, 1.3)
        density = np.repeat(grey_density, 3).reshape(density.shape)
    else:
        density = _synthesise_stains(density, rng)
    return render_density(density, rng)


def render_density(density: Float32Array, rng: Generator) -> RgbImage:
    """Convert an (H, W, 3) optical `density` to pixels, with a random sharpness."""
    intensity = cv2.exp(-density) * 259 - 4  # the inverse of OPTICAL_DENSITY_TABLE
    return augment_sharpness(cv2.convertScaleAbs(cv2.max(intensity, 0)), rng)


def augment_intensity(pixels: RgbImage, rng: Generator) -> RgbImage:
    """Give (H, W, 3) `pixels` a random gamma, gain and sharpness, alike in all channels."""
    gamma = draw_log_uniform(rng, 0.7, 1.4)
    gain = draw_log_uniform(rng, 0.6, 1.4)
    curve = (np.arange(256) / 255) ** gamma * gain
    lookup_table = (curve * 255).clip(0, 255).astype(np.uint8)
    return augment_sharpness(cv2.LUT(pixels, lookup_table), rng)


def augment_sharpness(pixels: RgbImage, rng: Generator) -> RgbImage:
    """Randomly blur or sharpen (H, W, 3) `pixels`, and add JPEG artefacts."""
    draw = rng.random()
    if draw < _BLUR_PROBABILITY:
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.3, 1.3))
    elif draw < _BLUR_OR_SHARPEN_PROBABILITY:
        amount = rng.uniform(0.2, 1.0)
        blurred = cv2.GaussianBlur(pixels, (3, 3), 0)
        pixels = cv2.addWeighted(pixels, 1 + amount, blurred, -amount, 0)
    if rng.random() < _JPEG_PROBABILITY:
        quality = int(rng.integers(40, 90))
        encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
        pixels = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    return pixels


def _augment_original_stains(density: Float32Array, rng: Generator) -> Float32Array:
    """Vary the hue, saturation and strength of the stains of an (H, W, 3) optical `density`."""
    saturation = draw_log_uniform(rng, 0.6, 1.25)
    crosstalk = rng.normal(0, 0.04, (3, 3))
    mixing = saturation * np.eye(3) + (1 - saturation) * _LUMA_WEIGHTS + crosstalk
    stain_ratios = np.exp(rng.normal(0, _LOG_STAIN_RATIO_SIGMA, 3))
    mixing = mixing @ (_STAIN_VECTORS * stain_ratios) @ _STAIN_UNMIXING
    mixing *= draw_log_uniform(rng, *_STRENGTH_RANGE) * np.exp(rng.normal(0, 0.07, (3, 1)))
    offsets = rng.normal(-0.03, 0.05) + rng.normal(0, 0.02, 3)
    return cv2.transform(density, np.c_[mixing, offsets])


def _synthesise_stains(density: Float32Array, rng: Generator) -> Float32Array:
    """Split an (H, W, 3) optical `density` between a random haematoxylin and a random eosin."""
    total = cv2.transform(density, _LUMA_WEIGHTS[None])
    darkness = _normalise_moments(total)
    blueness = density[..., 0] - density[..., 1]
    blueness = _normalise_moments(blueness - darkness * np.mean(darkness * blueness))
    smooth_noise = cv2.resize(rng.standard_normal((8, 8), np.float32), total.shape[::-1])
    haematoxylin_logit = (
        rng.uniform(0.3, 1.2) * darkness
        + rng.uniform(0, 1.2) * blueness
        + rng.uniform(0, 0.4) * smooth_noise
        + rng.uniform(-1.6, 0.6)
    )
    haematoxylin_fraction = 1 / (1 + cv2.exp(-haematoxylin_logit))

    baseline = rng.uniform(0, 1) * min(float(total.min()), 0.5)
    strength = draw_log_uniform(rng, *_STRENGTH_RANGE)
    gamma = draw_log_uniform(rng, 0.75, 1.35)
    total = strength * cv2.pow(np.maximum(total - baseline, 1e-4), gamma)
    haematoxylin = np.array([rng.uniform(0.6, 1.05), 1, rng.uniform(0.3, 0.65)])
    eosin = np.array([rng.uniform(0.05, 0.4), 1, rng.uniform(0.25, 0.8)])
    background = rng.uniform(0, 0.1) + rng.normal(0, 0.015, 3)
    stain_matrix = np.c_[
        haematoxylin / (haematoxylin @ _LUMA_WEIGHTS), eosin / (eosin @ _LUMA_WEIGHTS), background
    ]
    concentrations = cv2.merge([total * haematoxylin_fraction, total * (1 - haematoxylin_fraction)])
    return cv2.transform(concentrations, stain_matrix)


def _normalise_moments(values: Float32Array) -> Float32Array:
    """Standardise `values`, without amplifying the noise of a nearly flat image."""
    mean, deviation = cv2.meanStdDev(values)
    return (values - mean.item()) / (deviation.item() + 0.02)
