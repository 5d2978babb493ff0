"""Fitting the probability calibrations of tissue and cell models, for their `trust.json`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from pathseg.data.class_mapping import UNANNOTATED
from pathseg.evaluation.validation_blocks import ValidationBlock
from pathseg.inference.metadata import ModelMetadata
from pathseg.inference.reliability import Calibration, DetectionCalibration, ReliabilityMetadata
from pathseg.methods.tissue.crf_refinement import CrfRefinement
from pathseg.settings.schema import Settings
from pathseg.typing import Float32Array, Mask
from pathseg.utils.threads import MapFunction

_CALIBRATION_PIXEL_COUNT = 30_000
_TEMPERATURES = np.geomspace(0.4, 20, 32).round(2).tolist()
_BIASES = np.linspace(0, 2, 11).round(2).tolist()
_ALTERNATION_COUNT = 3  # between the temperature and the bias
_LIKELIHOOD_EPSILON = 1e-4
_MIN_DETECTION_COUNT = 30
_NEWTON_STEP_COUNT = 20
_WEIGHT_PRECISION = 0.1  # of the Gaussian prior, which keeps a separable sample's weights finite


def fit_calibrations(
    metadata: ModelMetadata, blocks: Sequence[ValidationBlock], parallel_map: MapFunction
) -> dict[str, Calibration]:
    """Return the maximum-likelihood calibration for each combination of the model's CRF stages."""
    all_stages = CrfRefinement.from_settings(metadata, Settings(), ReliabilityMetadata())
    refinements = [*all_stages.list_cumulative_stages(), replace(all_stages, grid=None)]
    refinement_by_name = {refinement.name: refinement for refinement in refinements}
    return {
        name: _fit_calibration(refinement, blocks, parallel_map)
        for name, refinement in refinement_by_name.items()
    }


def _fit_calibration(
    refinement: CrfRefinement, blocks: Sequence[ValidationBlock], parallel_map: MapFunction
) -> Calibration:
    """Grid-search the temperature and, after a dense CRF, the bias, on a sample of pixels."""
    annotated_count = sum(np.count_nonzero(block.truth != UNANNOTATED) for block in blocks)
    sampling_probability = _CALIBRATION_PIXEL_COUNT / annotated_count

    def sample_pixels(block: ValidationBlock) -> Float32Array:
        """Return one column per pixel: its predicted class, its true class, then its logits."""
        predicted, logits, *_ = refinement.solve(block.prediction, block.window)
        draws = np.random.default_rng(0).random(predicted.shape, np.float32)
        is_sampled = (block.truth != UNANNOTATED) & (draws < sampling_probability)
        truth = block.resolve_truth(predicted)
        return np.vstack([predicted[is_sampled], truth[is_sampled], logits[:, is_sampled]])

    samples = np.hstack(list(parallel_map(sample_pixels, blocks)))
    predicted = samples[0].astype(np.uint8)
    is_correct = samples[0] == samples[1]
    logits = samples[2:]

    def compute_negative_log_likelihood(calibration: Calibration) -> float:
        confidence = calibration.compute_confidence(logits, predicted)
        likelihood = np.where(is_correct, confidence, 1 - confidence)
        return float(-np.log(likelihood + _LIKELIHOOD_EPSILON).sum())

    biases = _BIASES if refinement.dense else [0.0]
    best = Calibration()
    for _ in range(_ALTERNATION_COUNT if refinement.dense else 1):
        candidates = [Calibration(temperature=value, bias=best.bias) for value in _TEMPERATURES]
        best = min(candidates, key=compute_negative_log_likelihood)
        candidates = [best.model_copy(update={"bias": bias}) for bias in biases]
        best = min(candidates, key=compute_negative_log_likelihood)
    return best


def fit_detection_calibration(
    evidence: Float32Array, is_match: Mask
) -> DetectionCalibration | None:
    """Regress `is_match` on the (N, F) `evidence` of detected nuclei; None if they are too few."""
    if len(evidence) < _MIN_DETECTION_COUNT:
        return None
    inputs = np.c_[evidence, np.ones(len(evidence))]
    prior = _WEIGHT_PRECISION * np.eye(inputs.shape[1])
    coefficients = np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEP_COUNT):
        probabilities = expit(inputs @ coefficients)
        gradient = inputs.T @ (probabilities - is_match) + prior @ coefficients
        hessian = (inputs.T * probabilities * (1 - probabilities)) @ inputs + prior
        coefficients -= np.linalg.solve(hessian, gradient)
    *weights, bias = coefficients.round(4).tolist()
    return DetectionCalibration(weights=weights, bias=bias)
