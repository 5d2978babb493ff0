"""The dense CRF through pydensecrf: an optional backend, and the reference for `dense_crf`."""

from importlib import import_module
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from pathseg.errors import UsageError
from pathseg.fields.dense.lattice_mean_field import MIN_PROBABILITY
from pathseg.fields.validation import validate_features, validate_image
from pathseg.typing import Float32Array

_INSTALL_COMMAND = 'pip install ".[reference]" && pip install --no-build-isolation pydensecrf2'


def import_pydensecrf() -> ModuleType:
    """Import `pydensecrf.densecrf`, or raise a `UsageError` that says how to install it."""
    try:
        return import_module("pydensecrf.densecrf")
    except ImportError as error:
        raise UsageError(
            "pydensecrf is not installed. With a C++ compiler, in pathseg's source directory, "
            f"run: {_INSTALL_COMMAND}"
        ) from error


def run_pydensecrf(
    probabilities: ArrayLike,
    guide: ArrayLike,
    *,
    smooth_weight: float,
    smooth_sigma: float,
    edge_weight: float,
    edge_sigma: float,
    colour_sigma: float,
    iterations: int,
) -> Float32Array:
    """Refine (H, W, K) `probabilities` along the edges of an (H, W, C) `guide`, with pydensecrf.

    The parameters and the result are those of `pathseg.fields.dense_crf`. pydensecrf holds the
    GIL, so calls from several threads run one at a time.
    """
    probabilities = validate_image(probabilities, "probabilities")
    guide = validate_features(guide, "guide", probabilities.shape[:2])
    height, width, class_count = probabilities.shape
    costs = -np.log(np.maximum(probabilities, MIN_PROBABILITY))
    positions = np.indices((height, width), np.float32)[::-1] / edge_sigma
    features = np.concatenate([positions, np.moveaxis(guide, 2, 0) / colour_sigma])

    crf = import_pydensecrf().DenseCRF2D(width, height, class_count)
    crf.setUnaryEnergy(np.ascontiguousarray(costs.reshape(-1, class_count).T))
    if smooth_weight:
        crf.addPairwiseGaussian(sxy=smooth_sigma, compat=smooth_weight)
    features = np.ascontiguousarray(features.reshape(len(features), -1), np.float32)
    crf.addPairwiseEnergy(features, compat=edge_weight)
    marginals = np.asarray(crf.inference(iterations))
    return np.ascontiguousarray(marginals.T.reshape(probabilities.shape))
