"""The FROC of the Camelyon16 challenge (Ehteshami Bejnordi et al., JAMA 318(22), 2017).

It differs from the FROC of connected regions in what counts as a lesion, and in interpolating the
curve. The constants are those of the challenge's evaluation script.
"""

import cv2
import numpy as np

from pathseg.metrics.objects import FROC_FALSE_POSITIVE_RATES, label_components
from pathseg.metrics.overlap import Counts, divide_or_nan
from pathseg.typing import Float64Array, InstanceLabels, Mask
from pathseg.utils.morphology import compute_depths, fill_holes

_MARGIN_UM = 37.5  # so that lesions less than 75 µm apart are one
_MIN_MAJOR_AXIS_UM = 275  # isolated tumour cells measure under 200 µm without their margin


def label_metastases(truth: Mask, mpp: float) -> tuple[InstanceLabels, Mask]:
    """Number the lesions of the (H, W) `truth`, which has `mpp` µm per pixel, from 1.

    Each is dilated, and its holes are filled. Also returns, for each lesion, whether it is scored:
    isolated tumour cells are not.
    """
    if not truth.any():
        return np.zeros(truth.shape, np.int32), np.zeros(0, np.bool_)
    from scipy.ndimage import find_objects

    is_lesion = fill_holes(compute_depths(~truth) * mpp < _MARGIN_UM, np.inf, connectivity=4)
    lesion_ids = label_components(is_lesion)
    major_axes = [
        _measure_major_axis(lesion_ids[slices] == identifier)
        for identifier, slices in enumerate(find_objects(lesion_ids), start=1)
    ]
    return lesion_ids, np.array(major_axes) * mpp >= _MIN_MAJOR_AXIS_UM


def _measure_major_axis(mask: Mask) -> float:
    """Return the length of the ellipse that has the second moments of `mask`, in pixels."""
    moments = cv2.moments(mask.view(np.uint8), binaryImage=True)
    scatter = [[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]
    return 4 * float(np.sqrt(np.linalg.eigvalsh(scatter)[-1] / moments["m00"]))


def compute_camelyon16_froc(counts: Counts) -> Float64Array:
    """Return the mean sensitivity at `FROC_FALSE_POSITIVE_RATES`; NaN if no lesion is scored.

    `counts` are those of `count_detections`, with shape (..., 3, 256). The curve is linear between
    its operating points, and constant after the last.
    """
    mean_detected_counts = np.empty(counts.shape[:-2])
    for index in np.ndindex(mean_detected_counts.shape):
        detected, false_positives = np.pad(counts[index][:2, ::-1], ((0, 0), (1, 0))).cumsum(axis=1)
        allowed_counts = np.multiply(FROC_FALSE_POSITIVE_RATES, counts[index][2, 1])
        mean_detected_counts[index] = np.interp(allowed_counts, false_positives, detected).mean()
    return divide_or_nan(mean_detected_counts, counts[..., 2, 0])
