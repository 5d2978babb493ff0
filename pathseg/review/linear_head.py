"""A linear classifier on an encoder's features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.cells.classification import compute_softmax
from pathseg.typing import Float32Array

_WEIGHT_RIDGE = 0.02
_BIAS_RIDGE = 1e-4
_NEWTON_STEP_COUNT = 60
_DEVIATION_FLOOR_FRACTION = 0.1  # of the mean deviation; keeps near-constant features small
_EPSILON = 1e-6


@dataclass(frozen=True, slots=True)
class LinearHead:
    """Maps F features to the logits of K classes."""

    weights: Float32Array  # (F, K)
    bias: Float32Array  # (K,)

    @classmethod
    def fit(
        cls, features: Float32Array, class_indices: NDArray[np.integer], class_count: int
    ) -> LinearHead:
        """Fit ridge logistic regression to (N, F) `features`, weighting all classes equally.

        Each iteration is a Newton step with Böhning's fixed bound on the Hessian, so only one
        matrix is inverted.
        """
        class_sizes = np.bincount(class_indices)
        sample_weights = (1 / class_sizes[class_indices] / class_count).astype(np.float32)[:, None]
        mean = features.mean(axis=0)
        deviation = features.std(axis=0)
        deviation += _DEVIATION_FLOOR_FRACTION * deviation.mean() + _EPSILON
        inputs = np.c_[(features - mean) / deviation, np.ones(len(features), np.float32)]
        targets = np.eye(class_count, dtype=np.float32)[class_indices]
        penalties = np.append(np.full(features.shape[1], _WEIGHT_RIDGE), _BIAS_RIDGE)
        ridge = np.diag(penalties).astype(np.float32)
        inverse_hessian = np.linalg.inv((inputs * sample_weights).T @ inputs / 2 + ridge)

        coefficients = np.zeros((inputs.shape[1], class_count), np.float32)  # the last row is bias
        for _ in range(_NEWTON_STEP_COUNT):
            residuals = (compute_softmax(inputs @ coefficients) - targets) * sample_weights
            gradient = inputs.T @ residuals + ridge @ coefficients
            coefficients -= inverse_hessian @ gradient
        weights = (coefficients[:-1] / deviation[:, None]).astype(np.float32)
        return cls(weights, coefficients[-1] - mean @ weights)

    def adapt_to(self, source_features: Float32Array, target_features: Float32Array) -> LinearHead:
        """Return the equivalent head for an encoder whose features have other scales and offsets.

        An int8 graph and its float32 original differ in that way. The arguments are the (..., F)
        features of one image, from this head's encoder and from the other.
        """
        source = source_features.reshape(-1, source_features.shape[-1])
        target = target_features.reshape(-1, target_features.shape[-1])
        target_energy = (target * target).sum(axis=0) + _EPSILON
        scales: NDArray[Any] = (source * target).sum(axis=0) / target_energy
        offsets: NDArray[Any] = source.mean(axis=0) - scales * target.mean(axis=0)
        return LinearHead(self.weights * scales[:, None], self.bias + offsets @ self.weights)

    def compute_logits(self, features: Float32Array) -> Float32Array:
        """Return (..., K) logits for (..., F) `features`."""
        return features @ self.weights + self.bias
