"""Imaging a scene: illumination, optics, noise, unscanned areas and compression."""

import cv2
import numpy as np
from numpy.random import Generator
from scene import (
    COLUMNS,
    GLASS,
    ROWS,
    SHAPE,
    SIDE,
    Scene,
    blur_image,
    fill_outlines,
    sample_key,
    sample_log_uniform,
    sample_noise,
    sample_outline,
)


def scan_scene(rng: Generator, scene: Scene) -> np.ndarray:
    """Return `scene` in 8-bit RGB. Areas that are left unscanned become glass in its labels."""
    stray_light = sample_log_uniform(rng, 0.005, 0.09)
    transmission = np.exp(-scene.density) * (1 - stray_light) + stray_light
    white = _sample_white(rng)
    intensity = transmission * _sample_illumination(rng)[..., None] * white
    sharpness = rng.random()
    if sharpness < 0.35:
        intensity = blur_image(intensity, rng.uniform(0.3, 0.9))
    elif sharpness < 0.5:
        intensity += (intensity - blur_image(intensity, 1)) * rng.uniform(0.2, 1)
    if rng.random() < 0.7:
        noise = rng.standard_normal((*SHAPE, rng.choice((1, 3))), np.float32)
        intensity += noise * sample_log_uniform(rng, 0.2, 4 if scene.mpp < 3 else 1.5)
    pixels = np.rint(intensity).clip(0, 255).astype(np.uint8)
    if rng.random() < 0.2:
        is_unscanned = _sample_unscanned_area(rng, scene)
        level = sample_key(rng, {0: 3, 255: 4, int(rng.integers(100, 250)): 1.5})
        pixels[is_unscanned] = level
        scene.labels[is_unscanned] = GLASS
    if rng.random() < 0.5:
        parameters = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))]
        pixels = cv2.imdecode(cv2.imencode(".jpg", pixels[..., ::-1], parameters)[1], 1)[..., ::-1]
    return pixels


def _sample_white(rng: Generator) -> np.ndarray:
    """Draw the colour of glass. Most overviews are white-balanced before the network sees them."""
    if rng.random() < 0.85:
        white = rng.choice((rng.uniform(238, 252), 256), p=(0.85, 0.15)) * np.exp(
            rng.normal(0, 0.005, 3)
        )
    else:
        white = rng.uniform(195, 250) * np.exp(rng.normal(0, 0.03, 3))
    return white.astype(np.float32)


def _sample_illumination(rng: Generator) -> np.ndarray:
    """Draw the (H, W) relative brightness: vignetting, and the shading of a scanner's tiles."""
    density = np.zeros(SHAPE, np.float32)
    if rng.random() < 0.3:
        x, y = rng.uniform(0.2, 0.8, 2).astype(np.float32) * SIDE
        squared_radii = ((COLUMNS - x) ** 2 + (ROWS - y) ** 2) / (SIDE**2 / 2)
        density += squared_radii ** rng.uniform(1, 2) * sample_log_uniform(rng, 0.02, 0.4)
    if rng.random() < 0.3:
        density += sample_noise(rng, 150) * rng.uniform(0, 0.02)
    if rng.random() < 0.3:
        period = sample_log_uniform(rng, 12, 150)
        amplitude = sample_log_uniform(rng, 0.004, 0.04)
        for coordinates in (COLUMNS, ROWS)[: rng.integers(1, 3)]:
            density += amplitude * (2 * (coordinates / period % 1) - rng.uniform(0, 1)) ** 2 / 2
    if rng.random() < 0.15:  # the streaks of a line scanner
        profile = sample_noise(rng, sample_log_uniform(rng, 2, 30))[:, :1]
        density += np.abs(profile * sample_noise(rng, 250)) * sample_log_uniform(rng, 0.005, 0.06)
    return np.exp(-density)


def _sample_unscanned_area(rng: Generator, scene: Scene) -> np.ndarray:
    kind = sample_key(rng, {"border": 3, "tiles": 3, "rotation": 1.5, "field stop": 1})
    if kind == "border":
        left, top, right, bottom = rng.uniform(0, 0.4 * SIDE, 4) * (rng.random(4) < 0.6)
        return (left > COLUMNS) | (top > ROWS) | (SIDE - right < COLUMNS) | (SIDE - bottom < ROWS)
    if kind == "tiles":  # a scanner skips the tiles in which it finds nothing
        count = rng.integers(3, 20)
        content = (scene.labels != GLASS).astype(np.float32)
        is_skipped = cv2.resize(content, (count, count), interpolation=cv2.INTER_AREA) < 0.02
        is_skipped &= rng.random(is_skipped.shape) < rng.uniform(0.7, 1.3)
        return cv2.resize(is_skipped.view(np.uint8), SHAPE, interpolation=cv2.INTER_NEAREST) > 0
    centre = rng.uniform(0.4, 0.6, 2) * SIDE
    if kind == "rotation":
        size = rng.uniform(0.6, 1.1, 2) * SIDE
        outline = cv2.boxPoints((tuple(centre), tuple(size), rng.uniform(0, 90)))
    else:
        outline = sample_outline(rng, centre, rng.uniform(0.4, 0.65) * SIDE, 0)
    return fill_outlines([outline]) < 0.5
