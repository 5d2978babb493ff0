"""Crop positions that lie on labelled pixels, however sparse the labels and rare the class."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from pathseg.data.augmentation.geometry import PixelPosition
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.ground_truth import ClassIndices

_ANCHORS_PER_GROUP = 256


class AnchorSampler:
    """Draws labelled pixels of `masks`, from a fixed sample of each class of each mask.

    In `balanced_fraction` of the draws all classes are equally likely. In the others, all labelled
    pixels are.
    """

    def __init__(self, masks: Sequence[ClassIndices], balanced_fraction: float) -> None:
        rng = np.random.default_rng(0)
        self._groups = []  # for each class of each mask: the mask's index, and (N, 2) positions
        group_sizes = []
        for mask_index, mask in enumerate(masks):
            class_areas = np.bincount(mask.ravel())[:UNANNOTATED]
            for class_index in np.flatnonzero(class_areas):
                flat_indices = rng.choice(np.flatnonzero(mask == class_index), _ANCHORS_PER_GROUP)
                rows, columns = np.divmod(flat_indices, mask.shape[1])
                self._groups.append((mask_index, np.c_[columns, rows]))
                group_sizes.append((class_index, class_areas[class_index]))

        group_classes, group_areas = np.array(group_sizes, np.int64).reshape(-1, 2).T
        class_totals = np.bincount(group_classes, group_areas)
        class_count = max(1, len(set(group_classes)))
        total_area = max(1, int(group_areas.sum()))
        balanced_probabilities = group_areas / class_totals[group_classes] / class_count
        probabilities = (
            balanced_fraction * balanced_probabilities
            + (1 - balanced_fraction) * group_areas / total_area
        )
        self._thresholds = np.cumsum(probabilities)[:-1]

    def draw_anchor(self, rng: Generator) -> tuple[int, PixelPosition]:
        """Return the index of a mask, and the (x, y) of one of its labelled pixels."""
        mask_index, positions = self._groups[np.searchsorted(self._thresholds, rng.random())]
        return mask_index, positions[rng.integers(len(positions))]
