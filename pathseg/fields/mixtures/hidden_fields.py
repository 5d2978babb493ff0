"""Hidden fields (SegSALSA): a convex relaxation of labelling, with vector total variation.

The original paper solves the problem by ADMM with Fourier transforms. This module uses a
primal-dual algorithm [1]_, whose steps are local, so that blocks of an image have no seams.

References
----------
.. [1] Chambolle and Pock, Journal of Mathematical Imaging and Vision 40(1), 2011.
   :DOI:`10.1007/s10851-010-0251-1`
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pathseg.fields.validation import check_probabilities, check_range, validate_image
from pathseg.typing import Float32Array
from pathseg.utils.jit import inline_kernel, kernel
from pathseg.utils.simd import (
    RUN_LENGTH,
    RUN_WIDTH,
    allocate_aligned,
    broadcast,
    load,
    maximum,
    reduce_max,
    round_up_to_runs,
    sqrt,
    store,
)

_OPERATOR_NORM = 3  # a bound for the linear map that stacks the gradient and the likelihoods


class _SolverState(NamedTuple):
    """(1 + H, K, padded W) arrays. The first row and the first run are a border of zeros."""

    likelihoods: Float32Array
    primal: Float32Array  # the soft labels
    extrapolated: Float32Array  # twice the primal, minus its previous value
    dual_x: Float32Array  # of the horizontal gradient
    dual_y: Float32Array  # of the vertical gradient
    dual_data: Float32Array  # of the data term; its K is 1


def hidden_fields(
    probabilities: ArrayLike, *, weight: float = 2.0, iterations: int = 60
) -> Float32Array:
    """Find soft labels z that minimise the sum of ``-log(p @ z) + weight * |gradient of z|`` [1]_.

    Parameters
    ----------
    probabilities : (H, W, K) array
        The likelihood p of each class at each pixel, scaled to sum to 1.
    weight : float
        Cost per unit of boundary length. Unlike a Potts cost, it does not favour the grid's axes.
    iterations : int
        Number of primal-dual steps.

    Returns
    -------
    soft_labels : (H, W, K) float32 array
        Sums to 1 along the last axis.

    Raises
    ------
    ValueError
        If `probabilities` do not sum to 1, or a parameter is out of range.

    References
    ----------
    .. [1] Bioucas-Dias, Condessa and Kovačević, ECCV Workshops, 2014 ("SegSALSA").

    Examples
    --------
    >>> foreground = np.tile([0.1, 0.6, 0.1, 0.1, 0.9, 0.9, 0.9, 0.9], (4, 1))
    >>> soft_labels = hidden_fields(np.dstack([1 - foreground, foreground]), weight=0.5)
    >>> soft_labels.argmax(axis=2)[0].tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """
    probabilities = validate_image(probabilities, "probabilities")
    check_probabilities(probabilities)
    check_range(0, 1e6, weight=weight)
    check_range(0, 10**6, iterations=iterations)
    # Dual values grow as large as `weight` and primal ones stay below 1, so their steps differ.
    step_ratio = 2 * max(weight, 0.5)
    primal_step = 1 / step_ratio / _OPERATOR_NORM
    dual_step = step_ratio / _OPERATOR_NORM

    height, width, class_count = probabilities.shape
    # An odd number of runs keeps the rows from mapping to the same cache sets.
    padded_width = (round_up_to_runs(width + 1) + RUN_LENGTH) | RUN_LENGTH
    arrays = allocate_aligned((5, 1 + height, class_count, padded_width))
    arrays[:] = 0
    dual_data = np.full((1 + height, 1, padded_width), -1, np.float32)
    state = _SolverState._make([*arrays, dual_data])
    interior = np.s_[1:, :, RUN_LENGTH : RUN_LENGTH + width]
    for array in (state.likelihoods, state.primal, state.extrapolated):
        array[interior] = probabilities.swapaxes(1, 2)
    _run_primal_dual(state, width, float(weight), primal_step, dual_step, int(iterations))
    return state.primal[interior].swapaxes(1, 2).copy()


@kernel
def _run_primal_dual(
    state: _SolverState,
    width: int,
    weight: float,
    primal_step: float,
    dual_step: float,
    iterations: int,
) -> None:
    row_count, class_count, padded_width = state.primal.shape
    has_right_neighbour = (np.arange(padded_width) < RUN_LENGTH + width - 1).astype(np.float32)
    unprojected = np.empty((class_count, RUN_LENGTH), np.float32)
    # Each iteration runs one row behind the previous one, so that its rows are in the CPU cache.
    for wavefront in range(1, row_count + iterations):
        for y in range(min(wavefront, row_count - 1), max(wavefront - iterations, 0), -1):
            for x in range(RUN_LENGTH, RUN_LENGTH + width, RUN_LENGTH):
                lane_mask = load(has_right_neighbour, x, RUN_WIDTH)
                _update_duals(state, y, x, lane_mask, weight, dual_step)
            for x in range(RUN_LENGTH, RUN_LENGTH + width, RUN_LENGTH):
                _update_primal(state, y, x, primal_step, unprojected)


@inline_kernel
def _update_duals(
    state: _SolverState, y: int, x: int, has_right_neighbour: Any, weight: float, step: float
) -> None:
    """Take a proximal ascent step on the dual variables of the run at (`y`, `x`)."""
    row_count, class_count, padded_width = state.primal.shape
    row_stride = class_count * padded_width
    class_indices = range(y * row_stride + x, (y + 1) * row_stride, padded_width)
    next_row_offset = row_stride * (y + 1 < row_count)  # the last row's vertical gradient is 0
    squared_norm = broadcast(0, RUN_WIDTH)
    likelihood = broadcast(0, RUN_WIDTH)
    for index in class_indices:
        value = load(state.extrapolated, index, RUN_WIDTH)
        gradient_x = (load(state.extrapolated, index + 1, RUN_WIDTH) - value) * has_right_neighbour
        dual_x = gradient_x * step + load(state.dual_x, index, RUN_WIDTH)
        gradient_y = load(state.extrapolated, index + next_row_offset, RUN_WIDTH) - value
        dual_y = gradient_y * step + load(state.dual_y, index, RUN_WIDTH)
        store(state.dual_x, index, dual_x)
        store(state.dual_y, index, dual_y)
        squared_norm = squared_norm + dual_x * dual_x + dual_y * dual_y
        likelihood = likelihood + load(state.likelihoods, index, RUN_WIDTH) * value

    # Project the gradient's duals onto the ball of radius `weight`.
    scale = weight / maximum(sqrt(squared_norm), max(weight, 1e-20))
    for index in class_indices:
        store(state.dual_x, index, load(state.dual_x, index, RUN_WIDTH) * scale)
        store(state.dual_y, index, load(state.dual_y, index, RUN_WIDTH) * scale)

    # Apply the proximal operator of the convex conjugate of -log.
    half = (load(state.dual_data, y * padded_width + x, RUN_WIDTH) + likelihood * step) * 0.5
    store(state.dual_data, y * padded_width + x, half - sqrt(half * half + step))


@inline_kernel
def _update_primal(
    state: _SolverState, y: int, x: int, step: float, unprojected: Float32Array
) -> None:
    """Take a projected descent step on the run at (`y`, `x`). `unprojected` is a work buffer."""
    _, class_count, padded_width = state.primal.shape
    row_stride = class_count * padded_width
    dual_data = load(state.dual_data, y * padded_width + x, RUN_WIDTH)
    for label in range(class_count):
        index = y * row_stride + label * padded_width + x
        divergence = (
            load(state.dual_x, index, RUN_WIDTH)
            - load(state.dual_x, index - 1, RUN_WIDTH)
            + load(state.dual_y, index, RUN_WIDTH)
            - load(state.dual_y, index - row_stride, RUN_WIDTH)
        )
        descent = divergence - dual_data * load(state.likelihoods, index, RUN_WIDTH)
        value = load(state.primal, index, RUN_WIDTH) + descent * step
        store(unprojected, label * RUN_LENGTH, value)
    threshold = _find_simplex_threshold(unprojected)
    for label in range(class_count):
        index = y * row_stride + label * padded_width + x
        value = maximum(load(unprojected, label * RUN_LENGTH, RUN_WIDTH) - threshold, 0.0)
        store(state.extrapolated, index, value + value - load(state.primal, index, RUN_WIDTH))
        store(state.primal, index, value)


@inline_kernel
def _find_simplex_threshold(values: Float32Array) -> Any:
    """Return the vector t for which ``max(values - t, 0)`` projects each column onto the simplex.

    `values` is (K, RUN_LENGTH). The algorithm is that of Michelot (1986).
    """
    threshold = broadcast(-np.inf, RUN_WIDTH)
    previous_count = broadcast(np.inf, RUN_WIDTH)
    for _ in range(len(values)):
        total = broadcast(0, RUN_WIDTH)
        active_count = broadcast(0, RUN_WIDTH)
        for label in range(len(values)):
            value = load(values, label * RUN_LENGTH, RUN_WIDTH)
            is_active = value > threshold
            total = total + value * is_active
            active_count = active_count + is_active
        if not reduce_max(previous_count > active_count):
            break
        threshold = (total - 1) / active_count
        previous_count = active_count
    return threshold
