"""Corrections to whole connected components of the quality network's labels."""

import cv2
import numpy as np

from pathseg.preprocessing.quality_mask import QualityClass
from pathseg.typing import Mask, RgbImage, UInt8Array
from pathseg.utils.morphology import dilate_mask, label_components

_MIN_SEED_COUNT = 4
_MIN_SEED_FRACTION = 0.08  # of an artefact
_MIN_PALE_SEED_UM2 = 5000  # of a fragment without colour, which could be dirt
_MIN_STAIN_RADIUS_UM = 100
_MIN_STAIN_TEXTURE = 2  # grey levels
_MIN_UNKNOWN_STAIN_RATIO = 0.25  # to the tissue's area


def apply_hysteresis(labels: UInt8Array, is_seed: Mask, is_coloured: Mask, mpp: float) -> None:
    """Relabel, in place, the components of `labels` of which the network is not sure.

    Such an artefact becomes tissue if it adjoins certain tissue. Such tissue becomes glass.
    `is_seed` marks the pixels that are certain, and `is_coloured` those that have a colour.
    """
    is_artefact = labels > int(QualityClass.TISSUE)
    is_tissue = labels == int(QualityClass.TISSUE)
    candidates = is_tissue
    if is_artefact.any():
        marks, areas = label_components(is_artefact, 8)
        seed_counts = np.bincount(marks[is_seed & is_artefact], minlength=len(areas))
        is_uncertain = seed_counts < np.maximum(_MIN_SEED_COUNT, _MIN_SEED_FRACTION * areas)
        candidates = is_tissue | (is_artefact & is_uncertain[marks])

    fragments, areas = label_components(candidates, 8)
    seed_counts, coloured_counts = (
        np.bincount(fragments[is_seed & mask], minlength=len(areas))
        for mask in (is_tissue, is_tissue & is_coloured)
    )
    min_coloured_count, min_pale_count = (
        min(max(_MIN_SEED_COUNT, area / mpp**2), _MIN_SEED_FRACTION * labels.size)
        for area in (0, _MIN_PALE_SEED_UM2)
    )
    has_seeds = (coloured_counts >= min_coloured_count) | (seed_counts >= min_pale_count)
    is_certain = has_seeds[fragments]
    labels[candidates & is_certain] = QualityClass.TISSUE
    labels[is_tissue & ~is_certain] = QualityClass.GLASS


def keep_unknown_stain(labels: UInt8Array, is_artefact: Mask, rgb: RgbImage, mpp: float) -> None:
    """Relabel, in place, wide artefacts that have the texture of tissue and are much of it.

    They are a stain with the colour of a pen or of dirt, such as trichrome or silver, or a field
    of very dense H&E. Only the pixels of `is_artefact` are considered.
    """
    min_count = _MIN_UNKNOWN_STAIN_RATIO * np.count_nonzero(labels == int(QualityClass.TISSUE))
    if np.count_nonzero(is_artefact) <= min_count:
        return
    green = cv2.extractChannel(rgb, 1)
    texture = cv2.medianBlur(cv2.absdiff(green, cv2.medianBlur(green, 5)), 9)
    is_stain = is_artefact & (texture >= _MIN_STAIN_TEXTURE)
    if np.count_nonzero(is_stain) > max(min_count, np.count_nonzero(is_artefact) / 2):
        marks, areas = label_components(is_artefact, 8)
        is_textured = 2 * np.bincount(marks[is_stain], minlength=len(areas)) > areas
        solid = dilate_mask(is_artefact, 3).view(np.uint8)
        radii = cv2.distanceTransform(np.pad(solid, 1), cv2.DIST_L2, 3)
        is_centre = radii[1:-1, 1:-1] > min(_MIN_STAIN_RADIUS_UM / mpp, min(labels.shape) / 6)
        is_wide = np.bincount(marks[is_centre], minlength=len(areas)) > 0
        labels[(is_textured & is_wide)[marks]] = QualityClass.TISSUE
