"""Softmax and argmax on relative logits, which the lattice and the window CRF share.

Both store K - 1 *relative* planes: the logit, or probability, of each class minus that of class 0.
Filtering is linear and softmax ignores a common offset, so no information is lost, and two classes
need only one plane.
"""

import numpy as np

from pathseg.typing import Float32Array, UInt8Array
from pathseg.utils.jit import kernel
from pathseg.utils.simd import (
    RUN_LENGTH,
    RUN_WIDTH,
    approximate_exp,
    broadcast,
    load,
    maximum,
    store,
)


@kernel
def apply_softmax_inplace(runs: Float32Array) -> object:
    """Replace the (K - 1, RUN_LENGTH) relative logits in `runs` with relative probabilities.

    Returns the probability of class 0, as a SIMD vector.
    """
    max_logit = broadcast(0, RUN_WIDTH)
    for plane in range(len(runs)):
        max_logit = maximum(max_logit, load(runs, plane * RUN_LENGTH, RUN_WIDTH))
    class_0_odds = approximate_exp(0 - max_logit)
    total = class_0_odds
    for plane in range(len(runs)):
        odds = approximate_exp(load(runs, plane * RUN_LENGTH, RUN_WIDTH) - max_logit)
        store(runs, plane * RUN_LENGTH, odds)
        total = total + odds
    normaliser = 1 / total
    for plane in range(len(runs)):
        relative_odds = load(runs, plane * RUN_LENGTH, RUN_WIDTH) - class_0_odds
        store(runs, plane * RUN_LENGTH, relative_odds * normaliser)
    return class_0_odds * normaliser


def select_best_class(relative: Float32Array) -> UInt8Array:
    """Return the (H, W) most probable classes; of tied classes, the lowest.

    `relative` holds the (K - 1, H, W) logits or probabilities minus those of class 0.
    """
    labels = (relative[0] > 0).view(np.uint8)
    if len(relative) > 1:
        max_scores = np.maximum(relative[0], 0)
        for label, plane in enumerate(relative[1:], start=2):
            # Labels increase, so this is a masked assignment, which NumPy would not vectorise.
            np.maximum(labels, (plane > max_scores).view(np.uint8) * np.uint8(label), out=labels)
            np.maximum(max_scores, plane, out=max_scores)
    return labels


def compute_relative_softmax(relative: Float32Array) -> Float32Array:
    """Return (K, ...) probabilities for `relative`, the (K - 1, ...) logits minus class 0's."""
    logits = np.concatenate([np.zeros_like(relative[:1]), relative])
    odds = np.exp(logits - logits.max(axis=0))
    return odds / odds.sum(axis=0)
