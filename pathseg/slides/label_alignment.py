"""Checks that a mask, a map or annotations are in the coordinate frame of their image."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.slides.errors import UnusableInputError
from pathseg.slides.orientation import apply_orientation, undo_orientation
from pathseg.slides.slide import Slide
from pathseg.slides.view import SlideView
from pathseg.utils.geometry import PixelBox, Spacing

_THUMBNAIL_SIDE = 512
_BAND_SIGMAS = (2, 12)  # thumbnail pixels: finer is texture, coarser is illumination
_MAX_LABEL_COUNT = 8
_MIN_FIT_RATIO = 2  # real masks fit at least 20 times better in the correct orientation


def check_single_scene(image: Slide) -> None:
    """Raise `UnusableError` if labels could refer to more than one scene of `image`."""
    if image.scene_count > 1:
        raise UnusableInputError(
            f"the image has {image.scene_count} scenes, and labels or maps do not state their "
            "scene. Export each scene as a file of its own."
        )


def check_orientation(image: Slide, labels: NDArray[Any], label_orientation: int) -> None:
    """Raise `UnusableError` unless (H, W) `labels` lie on `image` in stored pixel order.

    Labels whose Orientation tag, `label_orientation`, differs from the image's may have been drawn
    on the displayed image. Their shape or their boundaries must then rule that out.
    """
    if label_orientation == image.orientation:
        return
    alternative = undo_orientation(apply_orientation(labels, label_orientation), image.orientation)
    if np.array_equal(alternative, labels):
        return
    tags = (
        f"the file's Orientation tag is {label_orientation}, but its image's is {image.orientation}"
    )
    remedy = "apply the tags to the pixels of both files, as `mogrify -auto-orient FILE` does"
    if alternative.shape != labels.shape:
        stored_fit = float((labels.shape[0] > labels.shape[1]) == _is_portrait(image.box))
        alternative_fit = 1 - stored_fit
    else:
        thumbnail = _read_thumbnail(image)
        stored_fit = _measure_fit(thumbnail, labels)
        alternative_fit = _measure_fit(thumbnail, alternative)
    if alternative_fit > stored_fit * _MIN_FIT_RATIO:
        raise UnusableInputError(
            f"{tags}, and the file fits the image only as displayed. pathseg reads pixels in "
            f"stored order, so {remedy}."
        )
    if stored_fit <= alternative_fit * _MIN_FIT_RATIO:
        raise UnusableInputError(
            f"{tags}, and the contents do not show which way fits. If both are stored in the "
            f"same order, remove the tags; otherwise {remedy}."
        )


def _is_portrait(box: PixelBox) -> bool:
    return box.height > box.width


def _read_thumbnail(image: Slide) -> NDArray[np.float32]:
    downsample = max(1, max(image.box.shape) / _THUMBNAIL_SIDE)
    view = SlideView.from_mpp(image, slide_mpp=Spacing(1, 1), mpp=downsample)
    return np.atleast_3d(view.read(view.box).values).astype(np.float32)


def _measure_fit(thumbnail: NDArray[np.float32], labels: NDArray[Any]) -> float:
    """Measure the variance of the band-passed `thumbnail` that a fit to `labels` explains."""
    height, width = thumbnail.shape[:2]
    rows = ((np.arange(height) + 0.5) * labels.shape[0] / height).astype(int)
    columns = ((np.arange(width) + 0.5) * labels.shape[1] / width).astype(int)
    sampled = labels[np.ix_(rows, columns)]
    distinct_labels = np.unique(sampled)
    if len(distinct_labels) > _MAX_LABEL_COUNT:  # instance IDs
        indicators = np.atleast_3d(sampled > 0)
    else:
        indicators = sampled[..., None] == distinct_labels
    predictors = _apply_band_pass(indicators.astype(np.float32))
    coefficients = np.linalg.lstsq(predictors, _apply_band_pass(thumbnail), rcond=1e-3)[0]
    return float(np.square(predictors @ coefficients).mean())


def _apply_band_pass(planes: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return a difference of Gaussians of (H, W, C) `planes`, as (H * W, C)."""
    fine, coarse = (cv2.GaussianBlur(planes, (0, 0), sigma) for sigma in _BAND_SIGMAS)
    return (fine - coarse).reshape(-1, planes.shape[2])
