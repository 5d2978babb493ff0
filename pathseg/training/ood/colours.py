"""Fitting the detector of other stains: prototypes of the training data's colours."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from pathseg.data.augmentation.stains import is_grey
from pathseg.inference.reliability import ColourDetector
from pathseg.preprocessing.quality_features import (
    FEATURE_COUNT,
    compute_appearance_features,
    sample_patches,
)
from pathseg.typing import RgbImage
from pathseg.utils.threads import run_with_opencv_seed

_PATCHES_PER_IMAGE = 9
_PROTOTYPE_COUNT = 48
_K_MEANS_ITERATIONS = 20
_FEATURE_SCALE_EPSILON = 0.01
_IN_DISTRIBUTION_PERCENTILE = 98
_MIN_DISTANCE_LIMIT = 2.0


def fit_colour_detector(images: Sequence[RgbImage]) -> ColourDetector | None:
    """Cluster the appearance of half of `images`, and set the distance limit on the other half.

    Returns None if there are too few patches.
    """
    # Among colour images, a grey one is only an augmentation.
    images = [image for image in images if not is_grey(image)] or images
    features_by_image = [
        compute_appearance_features(
            sample_patches(image, np.ones(image.shape[:2], np.bool_), max_count=_PATCHES_PER_IMAGE)
        )
        for image in images
    ]
    no_features = np.empty((0, FEATURE_COUNT), np.float32)
    fitting_features = np.concatenate(features_by_image[0::2] or [no_features])
    held_out_features = np.concatenate(features_by_image[1::2] or [no_features])
    if min(len(fitting_features), len(held_out_features)) < _PROTOTYPE_COUNT:
        return None

    scale = fitting_features.std(axis=0) + _FEATURE_SCALE_EPSILON
    run_k_means = partial(
        cv2.kmeans,
        np.float32(fitting_features / scale),
        _PROTOTYPE_COUNT,
        bestLabels=None,
        criteria=(cv2.TERM_CRITERIA_MAX_ITER, _K_MEANS_ITERATIONS, 0),
        attempts=1,
        flags=cv2.KMEANS_PP_CENTERS,
    )
    _, _, prototypes = run_with_opencv_seed(0, run_k_means)
    detector = ColourDetector(
        scale=scale.astype(float).round(4).tolist(),
        prototypes=prototypes.astype(float).round(2).tolist(),
        limit=1,
    )
    distances = detector.compute_distances(held_out_features)
    limit = float(np.percentile(distances, _IN_DISTRIBUTION_PERCENTILE))
    return detector.model_copy(update={"limit": round(max(limit, _MIN_DISTANCE_LIMIT), 2)})
