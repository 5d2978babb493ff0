"""Composites of several examples: mosaics of similar tiles, and one crop pasted over another."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from pathseg.data.augmentation.geometry import Crop
from pathseg.data.augmentation.stains import is_grey
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.examples import Example
from pathseg.typing import UInt8Array

_MOSAIC_SHAPE = (3, 3)  # in tiles
_NEIGHBOUR_COUNT = 12
_BLOB_THRESHOLD = 0.15  # of smooth noise with zero mean
_BLOB_EDGE_SLOPE = 12


class MosaicBuilder:
    """Joins similar single-class `tiles`, to simulate a large region of one tissue.

    Reflecting one tile also fills a crop, but a network can learn the symmetry, not the tissue.
    """

    def __init__(self, tiles: Sequence[Example]) -> None:
        groups = defaultdict(list)
        for tile in tiles:
            groups[tile.pixels.shape, tile.mpp, is_grey(tile.pixels), get_main_label(tile)].append(
                tile
            )
        self._neighbours_by_tile_id: dict[int, list[Example]] = {}
        for group in groups.values():
            features = np.array([_compute_appearance_features(tile) for tile in group])
            features /= features.std(axis=0) + 1e-6
            for tile, tile_features in zip(group, features, strict=True):
                distances = np.square(features - tile_features).sum(axis=1)
                nearest = np.argsort(distances)[:_NEIGHBOUR_COUNT]
                self._neighbours_by_tile_id[id(tile)] = [group[index] for index in nearest]

    def build_mosaic(self, tile: Example, rng: Generator) -> Example:
        """Join randomly flipped tiles that have the class and the appearance of `tile`."""
        neighbours = self._neighbours_by_tile_id[id(tile)]
        indices = rng.integers(len(neighbours), size=_MOSAIC_SHAPE).tolist()
        flip_codes = rng.integers(-1, 2, size=_MOSAIC_SHAPE).tolist()

        def join_images(images: Sequence[UInt8Array]) -> UInt8Array:
            rows = [
                cv2.hconcat(
                    [cv2.flip(images[index], code) for index, code in zip(*row, strict=True)]
                )
                for row in zip(indices, flip_codes, strict=True)
            ]
            return cv2.vconcat(rows)

        return replace(
            tile,
            pixels=join_images([neighbour.pixels for neighbour in neighbours]),
            mask=join_images([neighbour.mask for neighbour in neighbours]),
        )


def get_main_label(tile: Example) -> int:
    """Return the most frequent label of `tile`. Its blank regions may have another."""
    return int(np.bincount(tile.mask.ravel()).argmax())


def _compute_appearance_features(tile: Example) -> list[float]:
    """Return the mean colour, the contrast and the fineness of the texture."""
    grey = tile.pixels.mean(axis=2)
    fineness = np.abs(cv2.Laplacian(grey, cv2.CV_64F)).mean() / (grey.std() + 1)
    return [*tile.pixels.mean(axis=(0, 1)), grey.std(), fineness]


def paste_random_blob(background: Crop, foreground: Crop, rng: Generator) -> Crop:
    """Blend a random blob of `foreground` into `background`, in grey if only one has colour.

    Where two classes are blended, the mask is `UNANNOTATED`.
    """
    background_pixels, background_mask = background
    foreground_pixels, foreground_mask = foreground
    noise = rng.standard_normal((3, 3), np.float32)
    blob = cv2.resize(noise - noise.mean(), background_mask.shape, interpolation=cv2.INTER_CUBIC)
    layers = [background_pixels, foreground_pixels]
    if is_grey(background_pixels) != is_grey(foreground_pixels):
        layers = [cv2.merge([cv2.cvtColor(layer, cv2.COLOR_RGB2GRAY)] * 3) for layer in layers]
    opacity = np.clip(0.5 + (blob - _BLOB_THRESHOLD) * _BLOB_EDGE_SLOPE, 0, 1)
    mask = np.where(opacity > 0.5, foreground_mask, background_mask)
    is_blended = (opacity > 0.1) & (opacity < 0.9)
    mask[is_blended & (foreground_mask != background_mask)] = UNANNOTATED
    return cv2.blendLinear(layers[0], layers[1], 1 - opacity, opacity), mask
