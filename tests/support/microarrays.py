"""Drawn tissue microarrays, whose cores have known names and centres."""

from itertools import product

import cv2
import numpy as np

GLASS = 242
PINK = (205, 130, 185)
RADIUS = 12


def draw_microarray(
    shape=(5, 6), *, pitch=36, degrees=0.0, bend=0.0, missing=(), pale=(), fragmented=(), seed=0
):
    """Return an image, and the centre (x, y) of each (row, column), counted from 0.

    The grid is rotated by `degrees`, and the ends of its rows are raised by `bend` pitches.
    """
    rng = np.random.default_rng(seed)
    angle = np.radians(degrees)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    positions = list(product(range(shape[0]), range(shape[1])))
    points = np.array(positions, float)[:, ::-1].copy()
    points[:, 1] -= bend * (2 * points[:, 0] / max(1, shape[1] - 1) - 1) ** 2
    points = points @ rotation * pitch
    points += 3 * RADIUS - points.min(axis=0)
    width, height = (points.max(axis=0) + 3 * RADIUS).astype(int)
    y, x = np.indices((height, width)) + 0.5
    image = np.full((height, width, 3), GLASS, float)
    for position, (centre_x, centre_y) in zip(positions, points, strict=True):
        if position in missing:
            continue
        is_tissue = np.hypot(x - centre_x, y - centre_y) < RADIUS
        if position in fragmented:
            is_tissue &= np.minimum(np.abs(x - centre_x), np.abs(y - centre_y)) > RADIUS / 5
        strength = (0.1 if position in pale else 1) * rng.uniform(0.6, 1.2, (is_tissue.sum(), 1))
        image[is_tissue] = GLASS + strength * (np.array(PINK) - GLASS)
    image = cv2.GaussianBlur(image, (0, 0), 0.5) + rng.normal(0, 0.7, image.shape)
    return image.round().astype(np.uint8), dict(zip(positions, points, strict=True))
