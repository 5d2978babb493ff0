"""The interface of a crop sampler, and operations on its batches."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.random import Generator

from pathseg.data.augmentation.geometry import Crop
from pathseg.data.examples import Example
from pathseg.settings.schema import DatasetSettings, TrainSettings
from pathseg.typing import UInt8Array

VALIDATION_PIXEL_COUNT = 1_200_000  # in the crops on which a training's progress is measured
_SCARCE_PIXEL_COUNT = 3_000_000


class CropSampler(Protocol):
    """A source of training batches. `is_scarce` tells whether it has few pixels to draw from."""

    is_scarce: bool

    def draw_batch(
        self, rng: Generator, *, crop_count: int, crop_size: int, augment: bool = True
    ) -> Crop:
        """Return (crop_count, crop_size, crop_size, 3) pixels and their targets.

        Without `augment` the colours stay as they are; crops are still rotated and flipped.
        """


class DatasetMixture[Sampler]:
    """Draws one of `sampler_by_dataset` at random, in proportion to the weights in `datasets`.

    A data set that is not part of a mixture has the name "" and the weight 1.
    """

    def __init__(
        self, sampler_by_dataset: Mapping[str, Sampler], datasets: Mapping[str, DatasetSettings]
    ) -> None:
        self._samplers = list(sampler_by_dataset.values())
        weights = [datasets[name].weight if name else 1.0 for name in sampler_by_dataset]
        self._thresholds = np.cumsum(weights)[:-1] / sum(weights)

    def draw_sampler(self, rng: Generator) -> Sampler:
        """Return the sampler of a random data set."""
        return self._samplers[np.searchsorted(self._thresholds, rng.random())]


def group_by_dataset(examples: Sequence[Example]) -> dict[str, list[Example]]:
    """Return the `examples` of each data set, by its name."""
    groups: dict[str, list[Example]] = {}
    for example in examples:
        groups.setdefault(example.dataset, []).append(example)
    return groups


def is_data_scarce(examples: Sequence[Example]) -> bool:
    """Tell whether `examples` have so few pixels that a network would soon overfit."""
    pixel_count = sum(example.mask.shape[0] * example.mask.shape[1] for example in examples)
    return pixel_count < _SCARCE_PIXEL_COUNT


def draw_crops(
    sampler: CropSampler,
    rng: Generator,
    pixel_count: float,
    settings: TrainSettings,
    *,
    augment: bool = True,
) -> Crop:
    """Draw two or more crops of `settings.crop_size`, with about `pixel_count` pixels in all."""
    crop_count = max(2, int(pixel_count) // settings.crop_size**2)
    return sampler.draw_batch(
        rng, crop_count=crop_count, crop_size=settings.crop_size, augment=augment
    )


def join_crops_2x2(batch: UInt8Array) -> UInt8Array:
    """Tile the crops of an (N, H, W, ...) `batch` into an (N / 4, 2 H, 2 W, ...) one.

    In a small crop the network always sees its own padding, and comes to rely on it. That causes
    seams on a slide, where it mostly sees none.
    """
    top_left, top_right, bottom_left, bottom_right = np.split(batch, 4)
    top = np.concatenate([top_left, top_right], axis=2)
    bottom = np.concatenate([bottom_left, bottom_right], axis=2)
    return np.concatenate([top, bottom], axis=1)
