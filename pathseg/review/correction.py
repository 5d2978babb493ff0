"""Propagating a corrective stroke: its pixels are clamped, and the labels near it are solved again.

This is one alpha-expansion move towards the stroke's label, on a coarse grid of sites, followed by
a dense CRF along the new boundary.
"""

import math
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.fields.builders import grid_field
from pathseg.fields.dense.window_crf import window_crf
from pathseg.fields.inference import solve
from pathseg.review.encoder import FEATURE_STRIDE, load_default_encoder
from pathseg.review.linear_head import LinearHead
from pathseg.typing import Float32Array, Mask, RgbImage, UInt8Array
from pathseg.utils.morphology import dilate_mask, label_components

CORRECTION_RADIUS = 192  # label pixels around a stroke that are solved again
_SITE_SIDE = 4  # label pixels along one site of the graph cut
_CLAMP_COST = 1e4

# The terms of a site's log odds of taking the stroke's label; tuned on ebhi-seg and wsss4luad.
_SIMILARITY_WEIGHT = 0.5
_MAX_SIMILARITY = 4
_PROXIMITY_WEIGHT = 0.8
_PROXIMITY_SCALE = 40  # label pixels
_CERTAINTY_WEIGHT = 0.55
_CHANGE_PENALTY = 0.2
_DISTANCE_PENALTY_SCALE = 140  # label pixels
_ERROR_PROBABILITY_RANGE = (0.02, 0.5)

_CUT_WEIGHT = 2.0
_CUT_COLOUR_SIGMA = 25.0
_MIN_SITE_COVERAGE = 0.1  # the fraction of a site that a stroke must cover to clamp it

# The training examples of the similarity classifier.
_MIN_EXAMPLE_COVERAGE = 0.05
_MAX_EXAMPLE_ERROR = 0.2
_MIN_NEGATIVE_DISTANCE = 24  # label pixels from the stroke
_NEGATIVE_EXAMPLE_COUNT = 500
_POSITIVE_EXAMPLE_COUNT = 200  # under the stroke, and as many again with its label elsewhere

_CUT_LOGIT = 2.0  # the dense CRF's unary on either side of the cut
_STROKE_LOGIT = 20.0


def propagate_stroke(
    rgb: RgbImage,
    labels: UInt8Array,
    uncertainty: UInt8Array,
    *,
    stroke_mask: Mask,
    locked_mask: Mask,
    label: int,
) -> Mask:
    """Return the (H, W) mask of the pixels that take the stroke's `label`.

    A pixel tends to take it if it is near the stroke, resembles it, and had an uncertain label.
    The new boundary follows the image's edges.

    Parameters
    ----------
    rgb : (H, W, 3) array
    labels : (H, W) array
        The current labels; 0 is not tissue.
    uncertainty : 2-D array
        The probability of a wrong label, from 0 to 255, over the same area at any resolution.
    stroke_mask, locked_mask : (H, W) arrays
        The pixels under the stroke, and those under earlier strokes, which keep their labels.
    """
    grid_size = (math.ceil(rgb.shape[1] / _SITE_SIDE), math.ceil(rgb.shape[0] / _SITE_SIDE))
    can_change = (labels != label) & ~locked_mask
    is_stroke_on_background = np.mean(labels[stroke_mask] == 0) > 0.5
    if not is_stroke_on_background:
        can_change &= labels > 0
    labelled_sites = _average_to_size(labels == label, grid_size) > 0.5
    stroke_sites = _average_to_size(stroke_mask, grid_size) > _MIN_SITE_COVERAGE
    distance = cv2.distanceTransform((~stroke_sites).view(np.uint8), cv2.DIST_L2, 3) * _SITE_SIDE
    error = (_average_to_size(uncertainty, grid_size) / 255).clip(*_ERROR_PROBABILITY_RANGE)
    similarity = _compute_similarity(rgb, labels, stroke_mask, label, distance, error)

    log_odds = _compute_log_odds(cv2.resize(similarity, grid_size), distance, error)
    log_odds[_average_to_size(can_change, grid_size) < 0.5] = -_CLAMP_COST
    log_odds[labelled_sites | stroke_sites] = _CLAMP_COST
    switched_sites = _solve_graph_cut(log_odds, _average_to_size(rgb, grid_size)) & ~labelled_sites
    switched_sites = _select_connected(switched_sites, seeds=stroke_sites)

    has_label = _refine_boundary(rgb, switched_sites | labelled_sites, stroke_mask)
    nearby_sites = dilate_mask(switched_sites | stroke_sites, 1)
    is_nearby = cv2.resize(nearby_sites.astype(np.float32), labels.shape[::-1]) > 0
    return stroke_mask | (has_label & can_change & is_nearby)


@cache
def prepare_correction() -> None:
    """Load the encoder and the compiled kernels, for which the first stroke would wait."""
    rgb = np.zeros((32, 32, 3), np.uint8)
    labels = np.ones((32, 32), np.uint8)
    diagonal = np.eye(32, dtype=np.bool_)
    propagate_stroke(rgb, labels, labels, stroke_mask=diagonal, locked_mask=diagonal, label=2)


def _average_to_size(values: NDArray[Any], size: tuple[int, int]) -> Float32Array:
    """Resize `values` to `size`, (width, height), by area averaging."""
    return cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA)


def _compute_log_odds(
    similarity: Float32Array, distance: Float32Array, error: Float32Array
) -> Float32Array:
    """Return each site's log odds of taking the stroke's label.

    `distance` is from the stroke, in label pixels; `error` is the probability of a wrong label.
    """
    certainty = np.log((1 - error) / error)
    return (
        _SIMILARITY_WEIGHT * similarity.clip(-_MAX_SIMILARITY, _MAX_SIMILARITY)
        + _PROXIMITY_WEIGHT * np.exp(-distance / _PROXIMITY_SCALE)
        - _CERTAINTY_WEIGHT * certainty
        - _CHANGE_PENALTY
        - (distance / _DISTANCE_PENALTY_SCALE) ** 2
    )


def _solve_graph_cut(log_odds: Float32Array, site_colours: Float32Array) -> Mask:
    """Return the foreground of a contrast-sensitive Potts model with these unary `log_odds`."""
    field = grid_field(
        np.dstack([log_odds, np.zeros_like(log_odds)]),
        weight=_CUT_WEIGHT,
        connectivity=8,
        guide=site_colours,
        colour_sigma=_CUT_COLOUR_SIGMA,
    )
    return solve(field, workers=1) == 1


def _select_connected(mask: Mask, *, seeds: Mask) -> Mask:
    """Return the parts of `mask` that are 8-connected to `seeds`."""
    components, areas = label_components(mask | seeds, 8)
    has_seed = np.bincount(components[seeds], minlength=len(areas)) > 0
    return mask & has_seed[components]


def _refine_boundary(rgb: RgbImage, site_mask: Mask, stroke_mask: Mask) -> Mask:
    """Upsample `site_mask` to the pixels of `rgb`, with a dense CRF along its boundary."""
    site_logits = np.where(site_mask, np.float32(_CUT_LOGIT), np.float32(-_CUT_LOGIT))
    logits = cv2.resize(site_logits, stroke_mask.shape[::-1])
    logits[stroke_mask] = _STROKE_LOGIT
    refined = window_crf(
        np.dstack([np.zeros_like(logits), logits]),
        rgb,
        sigma=4,
        colour_sigma=30,
        iterations=2,
        certain_margin=1.99,  # just under `_CUT_LOGIT`, so only interpolated pixels are updated
    )
    return refined[..., 1] > 0


def _compute_similarity(
    rgb: RgbImage,
    labels: UInt8Array,
    stroke_mask: Mask,
    label: int,
    distance: Float32Array,
    error: Float32Array,
) -> Float32Array:
    """Return the log odds, at `FEATURE_STRIDE`, that a position resembles the stroke.

    A linear classifier separates the features under the stroke, and those that confidently have its
    `label`, from those that confidently have another. `distance` from the stroke and the
    probability of `error` may have any resolution.
    """
    row_count = math.ceil(labels.shape[0] / FEATURE_STRIDE)
    column_count = math.ceil(labels.shape[1] / FEATURE_STRIDE)
    size = (column_count, row_count)
    features = load_default_encoder().compute_features(rgb)[:row_count, :column_count]
    is_under_stroke = _average_to_size(stroke_mask, size) > _MIN_EXAMPLE_COVERAGE
    has_label = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT) == label
    is_distant = cv2.resize(distance, size) > _MIN_NEGATIVE_DISTANCE
    is_confident = cv2.resize(error, size) < _MAX_EXAMPLE_ERROR
    rng = np.random.default_rng(0)

    def sample_features(mask: Mask, count: int) -> Float32Array:
        candidates = features[mask]
        if not len(candidates):
            return candidates
        return candidates[rng.integers(len(candidates), size=count)]

    negatives = sample_features(~has_label & is_distant & is_confident, _NEGATIVE_EXAMPLE_COUNT)
    stroke_examples = sample_features(is_under_stroke, _POSITIVE_EXAMPLE_COUNT)
    if not len(negatives) or not len(stroke_examples):
        return np.zeros((row_count, column_count), np.float32)
    labelled_examples = sample_features(has_label & is_confident, _POSITIVE_EXAMPLE_COUNT)
    positives = np.concatenate([stroke_examples, labelled_examples])
    class_indices = np.repeat([0, 1], [len(negatives), len(positives)])
    head = LinearHead.fit(np.concatenate([negatives, positives]), class_indices, class_count=2)
    logits = head.compute_logits(features)
    return logits[..., 1] - logits[..., 0]
