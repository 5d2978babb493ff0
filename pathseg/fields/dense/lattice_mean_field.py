"""Mean field for the fully connected CRF, with its two Gaussian pairwise kernels.

The *smoothness* kernel depends on position only, and is a separable convolution. The *edge*
(appearance) kernel also depends on colour, and is filtered on the permutohedral lattice. Both are
normalised symmetrically: a pixel's normaliser, 1 / sqrt(the sum of its kernel weights), multiplies
its belief before filtering and its message afterwards.
"""

from functools import partial

import numpy as np

from pathseg.fields.dense.hash_table import VertexIds
from pathseg.fields.dense.permutohedral import Lattice, Strip, choose_lanes, slice_row, splat_row
from pathseg.fields.dense.softmax import apply_softmax_inplace
from pathseg.typing import Float32Array, Float64Array
from pathseg.utils.jit import kernel
from pathseg.utils.simd import (
    RUN_LENGTH,
    RUN_WIDTH,
    Width,
    allocate_aligned,
    broadcast,
    load,
    round_up_to_runs,
    store,
)
from pathseg.utils.threads import MapFunction

MIN_PROBABILITY = 1e-5  # as in pydensecrf's unary_from_softmax
_RADIUS_IN_SIGMAS = 2.5

# The taps of the Gaussian, and the normalisers of the rows and of the columns.
SmoothnessKernel = tuple[Float32Array, Float32Array, Float32Array]


class LatticeMeanField:
    """One inference problem: (H, W, K) `probabilities`, and the `lattice` of their guide image.

    `smooth_sigma` is in pixels. Logits and beliefs are stored as K - 1 planes relative to class 0,
    with rows padded to whole SIMD runs.
    """

    def __init__(
        self,
        probabilities: Float32Array,
        lattice: Lattice,
        smooth_sigma: float,
        parallel_map: MapFunction,
    ) -> None:
        height, width, class_count = probabilities.shape
        plane_count = class_count - 1
        self._probabilities = probabilities
        self._lattice = lattice
        self._parallel_map = parallel_map
        self._lanes = choose_lanes(plane_count)
        self._unary = np.zeros((height, plane_count, round_up_to_runs(width)), np.float32)
        self._edge_normalisers = np.zeros((height, round_up_to_runs(width)), np.float32)
        self._smoothness_kernel = _build_smoothness_kernel(height, width, smooth_sigma)

        density = lattice.filter(np.ones((1, height, width), np.float32))[0]
        list(parallel_map(partial(self._initialise_strip, density), lattice.strips))

    def _initialise_strip(self, density: Float32Array, strip: Strip) -> None:
        """Compute the unary logits of `strip`, and its normalisers from the (H, W) `density`."""
        self._edge_normalisers[strip.rows, : density.shape[1]] = 1 / np.sqrt(density[strip.rows])
        logits = np.log(np.maximum(self._probabilities[strip.rows], MIN_PROBABILITY))
        _subtract_class_0(logits.transpose(0, 2, 1), self._unary[strip.rows])

    def solve(
        self, smooth_weight: np.float32, edge_weight: np.float32, iterations: int
    ) -> Float32Array:
        """Return the (H, W, K) marginals after `iterations` parallel mean-field updates."""
        lattice = self._lattice
        height, plane_count, padded_width = self._unary.shape
        tap_count = len(self._smoothness_kernel[0])
        radius = tap_count // 2
        # The extra run keeps rows of 2^n pixels from mapping to the same cache sets.
        beliefs = allocate_aligned((2, plane_count, height + tap_count, padded_width + RUN_LENGTH))
        beliefs[:, :, :radius] = 0
        beliefs[:, :, radius + height :] = 0
        old_beliefs, new_beliefs = beliefs
        marginals = np.empty_like(self._probabilities)

        def update_strip(strip: Strip, blurred: Float32Array, is_last: bool) -> Float32Array:
            strip_blurred = blurred.take(strip.lattice_ids, axis=0) if len(blurred) else blurred
            vertex_count = 0 if is_last else len(strip.lattice_ids)
            splat = np.zeros((vertex_count, len(self._lanes)), np.float32)
            _update_strip(
                strip.rows.start,
                strip.vertices,
                strip.weights,
                self._unary,
                self._edge_normalisers,
                self._smoothness_kernel,
                smooth_weight,
                edge_weight,
                strip_blurred,
                old_beliefs,
                splat,
                new_beliefs,
                marginals,
                lattice.simplex_size,
                self._lanes,
            )
            return splat

        blurred = np.empty((0, len(self._lanes)), np.float32)
        for _ in range(iterations):
            update = partial(update_strip, blurred=blurred, is_last=False)
            blurred = lattice.blur(self._parallel_map(update, lattice.strips), self._lanes)
            old_beliefs, new_beliefs = new_beliefs, old_beliefs
        update = partial(update_strip, blurred=blurred, is_last=True)
        list(self._parallel_map(update, lattice.strips))
        return marginals


def build_gaussian_taps(sigma: float, *, max_radius: int) -> Float64Array:
    """Return the taps of the smoothness kernel along one axis, with 1 at the centre."""
    radius = min(int(np.ceil(_RADIUS_IN_SIGMAS * sigma)), max_radius)
    return np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)


def _build_smoothness_kernel(height: int, width: int, sigma: float) -> SmoothnessKernel:
    taps = build_gaussian_taps(sigma, max_radius=max(height, width))
    radius = len(taps) // 2
    row_normalisers = np.convolve(np.ones(height), taps)[radius:-radius] ** -0.5
    column_normalisers = np.convolve(np.ones(width), taps)[radius:-radius] ** -0.5
    column_normalisers = np.pad(column_normalisers, (0, round_up_to_runs(width) - width))
    return (
        taps.astype(np.float32),
        row_normalisers.astype(np.float32),
        column_normalisers.astype(np.float32),
    )


@kernel
def _subtract_class_0(logits: Float32Array, relative_logits: Float32Array) -> None:
    """Fill (H, K - 1, padded W) `relative_logits` from (H, K, W) `logits`."""
    for y in range(logits.shape[0]):
        for plane in range(logits.shape[1] - 1):
            for x in range(logits.shape[2]):
                relative_logits[y, plane, x] = logits[y, plane + 1, x] - logits[y, 0, x]


@kernel
def _convolve_run(values: Float32Array, start: int, stride: int, taps: Float32Array) -> object:
    """Return the sum of `taps[i]` times the run at `start + i * stride`, for an odd tap count.

    Two independent accumulators hide the latency of the additions.
    """
    even_sum = load(values, start, RUN_WIDTH) * taps[0]
    odd_sum = broadcast(0, RUN_WIDTH)
    for pair in range(len(taps) // 2):
        odd_tap = 2 * pair + 1
        even_tap = 2 * pair + 2
        odd_sum = odd_sum + load(values, start + odd_tap * stride, RUN_WIDTH) * taps[odd_tap]
        even_sum = even_sum + load(values, start + even_tap * stride, RUN_WIDTH) * taps[even_tap]
    return even_sum + odd_sum


@kernel
def _update_strip(
    top: int,
    vertices: VertexIds,
    weights: Float32Array,
    unary: Float32Array,
    edge_normalisers: Float32Array,
    smoothness_kernel: SmoothnessKernel,
    smooth_weight: np.float32,
    edge_weight: np.float32,
    blurred: Float32Array,
    old_beliefs: Float32Array,
    splat: Float32Array,
    new_beliefs: Float32Array,
    marginals: Float32Array,
    simplex_size: Width,
    lanes: Width,
) -> None:
    """Update the strip that starts at row `top`, finishing each row while it is in the CPU cache.

    Messages are sliced from `blurred` and convolved from `old_beliefs`. The updated beliefs are
    splatted to `splat` and stored in `new_beliefs`. Both belief arrays are normalised for the
    smoothness kernel, and have margins of zeros above and below.

    In the first pass `blurred` is empty. In the last `splat` is empty, and `marginals` is filled.
    """
    taps, row_normalisers, column_normalisers = smoothness_kernel
    _, plane_count, padded_width = unary.shape
    width = vertices.shape[1]
    radius = len(taps) // 2
    row_stride = old_beliefs.shape[2]
    # One row in two layouts. The lattice's is flat, so that LLVM knows its stride.
    interleaved = np.zeros(padded_width * len(lanes), np.float32)
    column_sums = np.zeros((plane_count, padded_width + len(taps)), np.float32)
    planar = np.zeros((len(lanes), padded_width), np.float32)
    runs = np.empty((plane_count, RUN_LENGTH), np.float32)
    class_0_row = np.empty(padded_width, np.float32)
    for y in range(top, top + len(vertices)):
        # Slice the edge kernel's messages, and apply the smoothness kernel vertically.
        if len(blurred):
            slice_row(
                vertices[y - top], weights[y - top], blurred, interleaved, simplex_size, lanes
            )
            for x in range(width):
                for lane in range(len(lanes)):
                    planar[lane, x] = interleaved[x * len(lanes) + lane]
            for plane in range(plane_count):
                for x in range(0, padded_width, RUN_LENGTH):
                    start = (plane * old_beliefs.shape[1] + y) * row_stride + x
                    column_sum = _convolve_run(old_beliefs, start, row_stride, taps)
                    store(column_sums, plane * column_sums.shape[1] + radius + x, column_sum)

        # Add both messages to the unary logits, and take the softmax.
        for x in range(0, padded_width, RUN_LENGTH):
            edge_normaliser = load(edge_normalisers, y * padded_width + x, RUN_WIDTH)
            smooth_normaliser = load(column_normalisers, x, RUN_WIDTH) * row_normalisers[y]
            for plane in range(plane_count):
                logit = load(unary, (y * plane_count + plane) * padded_width + x, RUN_WIDTH)
                if len(blurred):
                    start = plane * column_sums.shape[1] + x
                    smooth_message = _convolve_run(column_sums, start, 1, taps)
                    edge_message = load(planar, plane * padded_width + x, RUN_WIDTH)
                    logit = logit + smooth_message * smooth_normaliser * smooth_weight
                    logit = logit + edge_message * edge_normaliser * edge_weight
                store(runs, plane * RUN_LENGTH, logit)
            class_0_belief = apply_softmax_inplace(runs)
            store(class_0_row, x, class_0_belief)
            for plane in range(plane_count):
                belief = load(runs, plane * RUN_LENGTH, RUN_WIDTH)
                index = (plane * new_beliefs.shape[1] + y + radius) * row_stride + x
                store(new_beliefs, index, belief * smooth_normaliser)
                output = belief * edge_normaliser if len(splat) else belief + class_0_belief
                store(planar, plane * padded_width + x, output)

        if len(splat):
            for x in range(width):
                for lane in range(len(lanes)):
                    interleaved[x * len(lanes) + lane] = planar[lane, x]
            splat_row(vertices[y - top], weights[y - top], interleaved, splat, simplex_size, lanes)
        else:
            for x in range(width):
                marginals[y, x, 0] = class_0_row[x]
            for plane in range(plane_count):
                for x in range(width):
                    marginal = max(planar[plane, x], np.float32(0))
                    marginals[y, x, plane + 1] = min(marginal, np.float32(1))
