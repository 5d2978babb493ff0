"""Augmentation of illumination-corrected fundus photographs, for other cameras and eyes."""

import cv2
import numpy as np
from numpy.random import Generator

from pathseg.data.augmentation.stains import augment_sharpness, draw_log_uniform
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.ground_truth import ClassIndices
from pathseg.preprocessing.fundus import NEUTRAL_GREY
from pathseg.typing import Float32Array, RgbImage

_BACKGROUND_CLASS = 0
_VESSEL_CLASS = 1
_NOISE_PROBABILITY = 0.4
_SUPERSAMPLING = 4  # so that synthetic branches can be thinner than a pixel
_MAX_BRANCHES_PER_PIXEL = 1 / 2500
_BRANCH_STEP_PIXELS = 3.5
_VISIBLE_DARKENING = 8  # grey levels
_VESSEL_THRESHOLD = 0.3  # of the blurred vessel mask; below 0.5, it widens the vessels
_BRANCH_THRESHOLD = 0.36  # of the blurred visibility of the branches


def augment_fundus_photo(pixels: RgbImage, rng: Generator) -> RgbImage:
    """Vary the channel gains, noise and sharpness of (H, W, 3) `pixels`.

    Vessels show in green on every camera, whereas red and blue differ widely.
    """
    red_gain = draw_log_uniform(rng, 0.4, 1.8)
    blue_gain = draw_log_uniform(rng, 0.4, 1.8)
    mixing = np.diag([red_gain, 1, blue_gain])
    mixing[[0, 2], 1] = rng.normal(0, 0.15, 2)  # crosstalk from green
    mixing *= draw_log_uniform(rng, 0.6, 1.4)
    augmented = cv2.transform(pixels.astype(np.float32) - NEUTRAL_GREY, mixing) + NEUTRAL_GREY
    if rng.random() < _NOISE_PROBABILITY:
        noise = rng.standard_normal(augmented.shape, np.float32)
        augmented += cv2.GaussianBlur(noise, (3, 3), rng.uniform(0.3, 1)) * rng.uniform(0, 8)
    return augment_sharpness(cv2.convertScaleAbs(cv2.max(augmented, 0)), rng)


def simulate_low_resolution_camera(
    pixels: RgbImage, mask: ClassIndices, rng: Generator
) -> tuple[RgbImage, ClassIndices]:
    """Blur `pixels` and add faint branches, as from a camera with fewer pixels and less noise.

    Every vessel then appears wider. Annotators trace what they see, so class 1 of `mask`, the
    vessels, widens too.
    """
    branches = _draw_vessel_branches(mask, rng)
    sigma = rng.uniform(0.9, 1.6)
    channel_weights = np.array([rng.uniform(0.2, 0.7), 1, rng.uniform(0.2, 0.9)], np.float32)
    darkening = branches[..., None] * channel_weights
    contrast = rng.uniform(1, 1.5)
    blurred = cv2.GaussianBlur(pixels - darkening - NEUTRAL_GREY, (0, 0), sigma) * contrast

    is_vessel = mask == _VESSEL_CLASS
    is_vessel |= cv2.GaussianBlur(is_vessel.astype(np.float32), (0, 0), sigma) > _VESSEL_THRESHOLD
    branch_visibility = np.minimum(branches / _VISIBLE_DARKENING, 1)
    is_vessel |= cv2.GaussianBlur(branch_visibility, (0, 0), 0.8) > _BRANCH_THRESHOLD
    mask = np.where(is_vessel & (mask != UNANNOTATED), np.uint8(_VESSEL_CLASS), mask)
    return cv2.convertScaleAbs(cv2.max(blurred + NEUTRAL_GREY, 0)), mask


def _draw_vessel_branches(mask: ClassIndices, rng: Generator) -> Float32Array:
    """Return the grey levels by which thin random walks from the vessels darken the background."""
    canvas = np.zeros(np.multiply(mask.shape, _SUPERSAMPLING), np.uint8)
    vessel_positions = np.argwhere(mask == _VESSEL_CLASS)[:, ::-1]
    branch_count = 0
    if len(vessel_positions):
        branch_count = rng.poisson(mask.size * _MAX_BRANCHES_PER_PIXEL * rng.random())
    for _ in range(branch_count):
        turn_sigma = rng.uniform(0.2, 0.7)
        step_count = rng.integers(8, 30)
        turns = cv2.blur(rng.normal(0, turn_sigma, step_count), (1, 3)).ravel()
        angles = rng.uniform(0, 2 * np.pi) + turns.cumsum()
        steps = _BRANCH_STEP_PIXELS * np.c_[np.cos(angles), np.sin(angles)]
        origin = vessel_positions[rng.integers(len(vessel_positions))]
        path = origin + steps.cumsum(axis=0) - steps[0]
        darkening = int(draw_log_uniform(rng, 16, 50))
        thickness = int(rng.integers(4, 8))
        cv2.polylines(canvas, [np.int32(path * _SUPERSAMPLING)], False, darkening, thickness)
    branches = cv2.resize(canvas, mask.shape[::-1], interpolation=cv2.INTER_AREA)
    return np.where(mask == _BACKGROUND_CLASS, branches, 0).astype(np.float32)
