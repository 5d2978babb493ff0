"""Synthetic images of smooth regions, for methods that cluster colours."""

import cv2
import numpy as np
from scipy import ndimage

CLASS_COLOURS = np.array([[70, 40, 120], [170, 90, 160], [235, 170, 200]])  # from dark to light


def generate_class_image(seed=0, shape=(200, 260), colours=CLASS_COLOURS, noise=22, dtype=np.uint8):
    """Return labels from 1, and an image of their `colours` with Gaussian `noise`."""
    rng = np.random.default_rng(seed)
    scores = ndimage.gaussian_filter(rng.normal(size=(*shape, len(colours))), (12, 12, 0))
    class_indices = scores.argmax(axis=2)
    image = rng.normal(colours[class_indices], noise).clip(0, np.iinfo(dtype).max).astype(dtype)
    return class_indices + 1, image


def generate_texture(seed: int, shape: tuple[int, int], sigma: float) -> np.ndarray:
    """Return noise of unit variance, smoothed over `sigma` pixels."""
    texture = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=shape), (0, 0), sigma)
    return texture / texture.std()


def generate_continuum(shape: tuple[int, int]) -> np.ndarray:
    """Return an image of two stains in smoothly varying amounts, without distinct classes."""
    amounts = np.dstack([generate_texture(seed, shape, 4) for seed in (0, 1)])
    densities = np.exp(0.45 * amounts) @ [[0.5, 0.55, 0.2], [0.05, 0.5, 0.2]]
    return (255 * np.exp(-densities)).astype(np.uint8)
