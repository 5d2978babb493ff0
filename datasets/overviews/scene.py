"""A synthetic slide while it is being drawn, and the random shapes that all its parts use.

Lengths are in pixels unless a name says otherwise. Densities are natural-log optical densities, so
layers add. The literal ranges in this directory are empirical.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

SIDE = 320
SHAPE = (SIDE, SIDE)
GLASS, TISSUE, PEN, FOREIGN_OBJECT, FOLD = range(5)
UNLABELLED = 255
ROWS, COLUMNS = np.indices(SHAPE, np.float32)
_SUBPIXEL_BITS = 4


@dataclass
class Scene:
    """The (H, W, 3) optical `density` and the (H, W) `labels` of a slide, at `mpp` µm per pixel."""

    density: np.ndarray
    labels: np.ndarray
    mpp: float

    def add_layer(self, amount: np.ndarray, absorbance: np.ndarray) -> None:
        """Add an (H, W) `amount` of a dye whose red, green and blue densities are `absorbance`."""
        self.density += apply_dye(amount, absorbance)


def apply_dye(amount: np.ndarray, absorbance: np.ndarray) -> np.ndarray:
    """Return the (H, W, 3) density of an (H, W) `amount` of a dye."""
    return cv2.merge([amount * float(value) for value in absorbance])


def blend_layers(lower: np.ndarray, upper: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """Interpolate from the (H, W, 3) `lower` to `upper` by the (H, W) `opacity`."""
    return cv2.blendLinear(lower, upper, 1 - opacity, opacity)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_key[Key](rng: Generator, weights: Mapping[Key, float]) -> Key:
    """Draw a key of `weights` with a probability proportional to its value."""
    probabilities = np.array(list(weights.values()), np.float64)
    return list(weights)[rng.choice(len(weights), p=probabilities / probabilities.sum())]


def sample_noise(rng: Generator, wavelength: float) -> np.ndarray:
    """Draw (H, W) smooth noise of about unit variance."""
    count = min(SIDE, int(SIDE / wavelength) + 2)
    values = rng.standard_normal((count, count), np.float32)
    return cv2.resize(values, SHAPE, interpolation=cv2.INTER_CUBIC)


def sample_fractal_noise(rng: Generator, wavelength: float, roughness: float = 0.4) -> np.ndarray:
    """Sum octaves of noise, each a third as long and `roughness` times as strong as the last."""
    noise = sample_noise(rng, wavelength)
    amplitude = roughness
    while (wavelength := wavelength / 3) >= 2.5:
        noise += amplitude * sample_noise(rng, wavelength)
        amplitude *= roughness
    return noise


def apply_ramp(level: np.ndarray, width: float) -> np.ndarray:
    """Map `level` to 0 below zero and to 1 above it, with a linear transition of `width`."""
    return np.clip(level / float(width) + 0.5, 0, 1)


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian filter, which is approximated by two box filters if `sigma` is large."""
    if sigma <= 3:
        return cv2.GaussianBlur(image, (0, 0), sigma)
    size = (2 * round(1.22 * sigma) + 1,) * 2
    return cv2.blur(cv2.blur(image, size), size)


def distort_image(
    rng: Generator, image: np.ndarray, wavelength: float, amplitude: float
) -> np.ndarray:
    """Displace the pixels of `image` by smooth noise."""
    x = COLUMNS + amplitude * sample_noise(rng, wavelength)
    y = ROWS + amplitude * sample_noise(rng, wavelength)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def sample_curve(rng: Generator, length: float, turn: float, *, count: int = 48) -> np.ndarray:
    """Draw (count, 2) points of a smooth curve whose direction varies by about `turn` radians."""
    knots = rng.normal(0, turn, (1, rng.integers(2, 7)))
    angles = cv2.resize(knots, (count, 1), interpolation=cv2.INTER_CUBIC)[0]
    angles += rng.uniform(0, 2 * np.pi)
    points = np.cumsum(np.c_[np.cos(angles), np.sin(angles)] * length / count, axis=0)
    return points - points[count // 2] + rng.uniform(0.05, 0.95, 2) * SIDE


def sample_outline(
    rng: Generator, centre: np.ndarray, radius: float, irregularity: float
) -> np.ndarray:
    """Draw the points of a closed curve around `centre`; a circle if `irregularity` is 0."""
    angles = np.linspace(0, 2 * np.pi, 64)
    log_radii = sum(
        rng.normal(0, irregularity / (order - 1)) * np.cos(order * angles + rng.uniform(0, 7))
        for order in range(2, 6)
    )
    return centre + np.c_[np.cos(angles), np.sin(angles)] * radius * np.exp(log_radii)[:, None]


def fill_outlines(outlines: list[np.ndarray]) -> np.ndarray:
    """Return the (H, W) coverage, from 0 to 1, of the polygons `outlines`."""
    canvas = np.zeros(SHAPE, np.uint8)
    for outline in outlines:
        cv2.fillPoly(canvas, [_to_fixed_point(outline)], 255, cv2.LINE_AA, _SUBPIXEL_BITS)
    return canvas / np.float32(255)


def draw_curves(curves: list[np.ndarray], width: float) -> np.ndarray:
    """Return the (H, W) coverage, from 0 to 1, of `curves` that are `width` pixels wide."""
    canvas = np.zeros(SHAPE, np.uint8)
    points = [_to_fixed_point(curve) for curve in curves]
    cv2.polylines(canvas, points, False, 255, max(1, round(width)), cv2.LINE_AA, _SUBPIXEL_BITS)
    return canvas * np.float32(min(1, width) / 255)


def offset_curve(points: np.ndarray, distances: np.ndarray | float) -> np.ndarray:
    """Move each of the (N, 2) `points` of a curve along its normal by its signed distance."""
    tangents = np.gradient(points, axis=0)
    normals = tangents[:, ::-1] * (1, -1) / (np.hypot(*tangents.T)[:, None] + 1e-9)
    return points + normals * np.reshape(distances, (-1, 1))


def sample_band(rng: Generator, points: np.ndarray, width: float, *, taper: float) -> np.ndarray:
    """Return the outline of a band of varying width along `points`. `taper` narrows its ends."""
    count = len(points)
    variation = cv2.resize(rng.normal(0, 0.25, (1, 8)), (count, 1), interpolation=cv2.INTER_CUBIC)
    half_widths = width / 2 * np.exp(variation[0]) * np.sin(np.linspace(0.05, 3.09, count)) ** taper
    return np.r_[offset_curve(points, half_widths), offset_curve(points, -half_widths)[::-1]]


def _to_fixed_point(points: np.ndarray) -> np.ndarray:
    return np.rint(points * 2**_SUBPIXEL_BITS).astype(np.int32)
