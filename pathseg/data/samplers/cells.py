"""Training crops for a nucleus model, with the per-pixel targets of its network."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.random import Generator

from pathseg.data.augmentation.cell_stains import restain_cells
from pathseg.data.augmentation.geometry import Crop, PixelPosition, draw_affine_crop
from pathseg.data.augmentation.stains import augment_intensity, augment_stains, is_grey
from pathseg.data.cell_targets import UNKNOWN_ID, compute_targets, label_nuclei
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.examples import Example
from pathseg.data.samplers.anchors import AnchorSampler
from pathseg.data.samplers.base import CropSampler, DatasetMixture, group_by_dataset, is_data_scarce
from pathseg.settings.schema import DatasetSettings, TrainSettings

_ANCHOR_PROBABILITY = 0.75  # that a crop is centred near a cell that has a class
# Antigen retrieval swells nuclei, so some of the restained crops are enlarged.
_ENLARGEMENT_PROBABILITY = 0.15
_ENLARGEMENT = 1.5
_MAX_UNKNOWN_FRACTION = 0.15  # of a crop that is restained, which needs its nuclei's outlines


class _PositionSampler:
    """Draws one of the `examples` of a data set and, if it has classes, mostly a cell in it."""

    def __init__(self, examples: Sequence[Example], balanced_fraction: float) -> None:
        self._examples = examples
        class_masks = [example.mask[..., 1] for example in examples]
        has_classes = any((mask != UNANNOTATED).any() for mask in class_masks)
        self._anchors = AnchorSampler(class_masks, balanced_fraction) if has_classes else None

    def draw_position(self, rng: Generator) -> tuple[Example, PixelPosition | None]:
        if self._anchors and rng.random() < _ANCHOR_PROBABILITY:
            example_index, anchor = self._anchors.draw_anchor(rng)
            return self._examples[example_index], anchor
        return self._examples[int(rng.integers(len(self._examples)))], None


class CellCropSampler(CropSampler):
    """Draws crops of `examples` at about `mpp` µm per pixel, by the weights in `datasets`.

    `pathseg.data.cell_targets` describes the mask of an example.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        settings: TrainSettings,
        datasets: Mapping[str, DatasetSettings],
        *,
        mpp: float,
    ) -> None:
        self._settings = settings
        self._mpp = mpp
        self.is_scarce = is_data_scarce(examples)
        sampler_by_dataset = {
            name: _PositionSampler(group, settings.balanced_share)
            for name, group in group_by_dataset(examples).items()
        }
        self._mixture = DatasetMixture(sampler_by_dataset, datasets)

    def draw_batch(
        self, rng: Generator, *, crop_count: int, crop_size: int, augment: bool = True
    ) -> Crop:
        """Return (N, H, W, 3) pixels and their (N, H, W, 7) targets; see `TargetChannel`."""
        crops = [self._draw_training_crop(rng, crop_size, augment) for _ in range(crop_count)]
        return np.stack([pixels for pixels, _ in crops]), np.stack([target for _, target in crops])

    def _draw_training_crop(self, rng: Generator, crop_size: int, augment: bool) -> Crop:
        is_restained = augment and rng.random() < self._settings.dab_share
        is_enlarged = is_restained and rng.random() < _ENLARGEMENT_PROBABILITY
        mpp = self._mpp / _ENLARGEMENT if is_enlarged else self._mpp
        example, anchor = self._mixture.draw_sampler(rng).draw_position(rng)
        pixels, mask = draw_affine_crop(
            example, rng, crop_size, anchor, mpp=mpp, scale_range=self._settings.scale_range
        )
        if is_enlarged:  # the size of a nucleus no longer agrees with its class
            mask[..., 1] = UNANNOTATED
        instance_ids = label_nuclei(mask)
        targets = compute_targets(mask, instance_ids)
        if not augment:
            return pixels, targets
        if is_grey(pixels):  # it may be fluorescence, which no synthetic stain resembles
            return augment_intensity(pixels, rng), targets
        is_outlined = np.mean(mask[..., 0] == UNKNOWN_ID) < _MAX_UNKNOWN_FRACTION
        if is_restained and is_outlined and instance_ids.any():
            return restain_cells(pixels, instance_ids, rng), targets
        return augment_stains(pixels, rng, restain_probability=0), targets
