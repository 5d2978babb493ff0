"""Mean field on a contrast-sensitive CRF whose neighbours lie in a small Gaussian window.

On the patch grid this is the grid CRF. On pixels it is the dense CRF at short range, where a
lattice is slowest; unlike a lattice, it can skip the sites whose class is certain.

Sites are processed in *runs* of 16 along a row, one SIMD vector each. A run is addressed by the
flat index of its first site in a padded plane, and a *tap* is one offset within the window. The
pairwise weight of two sites is the tap's weight times their colour *affinity*, normalised
symmetrically.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pathseg.fields.dense.softmax import apply_softmax_inplace
from pathseg.fields.validation import (
    check_range,
    validate_features,
    validate_finite_array,
    validate_image,
)
from pathseg.typing import Float32Array, Mask, UInt8Array
from pathseg.utils.jit import kernel
from pathseg.utils.simd import (
    RUN_LENGTH,
    RUN_WIDTH,
    Width,
    allocate_aligned,
    broadcast,
    load,
    load_bytes,
    load_strided_runs,
    make_width,
    maximum,
    round_up_to_runs,
    store,
    store_bytes,
)

MAX_SIGMA = 8.0
_BAND_ROWS = 64  # at least the window's radius
_STRIP_RUNS = 16
_PADDING_FEATURE = 1e15  # has no affinity with any real feature
_MIN_LOGIT = -1e15

Offsets = NDArray[np.int64]
Taps = tuple[Offsets, Float32Array]  # the flat offset and the weight of each


def compute_window_radius(sigma: float) -> int:
    """Return the radius of the window for a Gaussian of `sigma`, both in sites."""
    return max(1, round(2 * sigma))


def compute_window_taps(sigma: float) -> tuple[Offsets, Float32Array]:
    """Return the (T, 2) row and column offsets of a window of `sigma` sites, and T log-weights.

    A wide window is subsampled, and each tap is weighted by the area that it represents. The taps
    at distance 1 are always kept, so that the field does not separate into interleaved grids.
    """
    radius = compute_window_radius(sigma)
    max_taps_per_side = 4 if radius <= 8 else 5
    distances = np.linspace(1, radius, min(radius, max_taps_per_side)).round()
    coordinates = np.concatenate([-distances[::-1], [0], distances])
    offsets = np.stack(np.meshgrid(coordinates, coordinates, indexing="ij"), axis=-1)
    squared_distances = (offsets**2).sum(axis=-1)
    spacings = np.gradient(coordinates)
    log_weights = np.log(np.outer(spacings, spacings)) - squared_distances / 2 / sigma**2
    is_in_disc = squared_distances <= radius**2 + 1
    return offsets[is_in_disc].astype(np.int64), log_weights[is_in_disc].astype(np.float32)


def window_crf(
    logits: ArrayLike,
    guide: ArrayLike,
    *,
    weight: float = 4.0,
    sigma: float = 5.0,
    colour_sigma: float = 20.0,
    iterations: int = 5,
    certain_margin: float = np.inf,
    compatibility: ArrayLike | None = None,
) -> Float32Array:
    """Refine logits by mean field on a CRF with a truncated appearance kernel [1]_.

    Parameters
    ----------
    logits : (H, W, K) array
        Log-probability of each class at each site, up to a constant per site.
    guide : (H, W, C) or (H, W) array
        Colours or features that are similar within a region.
    weight : float
        Weight of the pairwise potential, like `edge_weight` in `dense_crf`.
    sigma : float
        Spatial standard deviation of the kernel, in sites; at most 8.
    colour_sigma : float
        Standard deviation of the kernel in colour, in the units of `guide`.
    iterations : int
        Number of mean-field updates.
    certain_margin : float
        A run of 16 sites in a row keeps its logits if the best class leads by this much at each.
    compatibility : (K, K) array, optional
        The pairwise cost of each pair of labels. The default, Potts, is 1 wherever they differ.

    Returns
    -------
    logits : (H, W, K) float32 array
        The refined logits, with that of class 0 set to zero.

    Raises
    ------
    ValueError
        If shapes disagree, values are not finite, or a parameter is out of range.

    References
    ----------
    .. [1] Krähenbühl and Koltun, NeurIPS 24, 2011. :arXiv:`1210.5644`

    Examples
    --------
    The classifier's boundary lies one pixel to the left of the image's edge:

    >>> image = np.zeros((8, 8, 3))
    >>> image[:, 4:] = 255
    >>> logits = np.zeros((8, 8, 2))
    >>> logits[..., 1] = [-2, -2, -2, 0.5, 2, 2, 2, 2]
    >>> window_crf(logits, image, sigma=2).argmax(axis=2)[0].tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """
    logits = validate_image(logits, "logits")
    height, width, class_count = logits.shape
    guide = validate_features(guide, "guide", (height, width))
    check_range(0, 1e6, weight=weight)
    check_range(0.1, MAX_SIGMA, sigma=sigma)
    check_range(1e-6, np.inf, colour_sigma=colour_sigma)
    check_range(0, 10_000, iterations=iterations)
    if compatibility is not None:
        compatibility = validate_finite_array(
            compatibility, "compatibility", shape=(class_count, class_count)
        )

    field = WindowField((height, width), classes=class_count, channels=guide.shape[2])
    field.unary[:] = np.moveaxis(logits[..., 1:] - logits[..., :1], 2, 0)
    field.features[:] = np.moveaxis(guide / np.float32(colour_sigma), 2, 0)
    relative_logits = field.solve(
        weight=weight,
        sigma=sigma,
        iterations=iterations,
        certain_margin=certain_margin,
        compatibility=compatibility,
    )
    return np.dstack([np.zeros_like(logits[..., 0]), *relative_logits])


class WindowField:
    """`window_crf` without its validation and copies, for callers that fill the planes in place.

    Parameters
    ----------
    shape : (H, W)
    classes, channels : int
        K, the number of classes, and C, the number of guide channels.

    Attributes
    ----------
    unary : (K - 1, H, W) float32 array
        To be filled with the logits minus that of class 0.
    features : (C, H, W) float32 array
        To be filled with the guide, divided by its `colour_sigma`.
    """

    def __init__(self, shape: tuple[int, ...], *, classes: int, channels: int) -> None:
        # With a margin of one run on all sides, no tap needs a bounds check.
        height, width = shape
        padded_shape = (height + 2 * RUN_LENGTH, round_up_to_runs(width) + 2 * RUN_LENGTH)
        rows = slice(RUN_LENGTH, RUN_LENGTH + height)
        columns = slice(RUN_LENGTH, RUN_LENGTH + width)
        self._interior = np.s_[:, rows, columns]
        self._padded_unary = np.zeros((classes - 1, *padded_shape), np.float32)
        self._padded_features = allocate_aligned((channels, *padded_shape))
        self._padded_features[:, : rows.start] = _PADDING_FEATURE
        self._padded_features[:, rows.stop :] = _PADDING_FEATURE
        self._padded_features[:, :, : columns.start] = _PADDING_FEATURE
        self._padded_features[:, :, columns.stop :] = _PADDING_FEATURE
        self.unary = self._padded_unary[self._interior]
        self.features = self._padded_features[self._interior]

    def solve(
        self,
        *,
        weight: float,
        sigma: float,
        iterations: int,
        certain_margin: float = np.inf,
        compatibility: ArrayLike | None = None,
    ) -> Float32Array:
        """Return the refined logits, shaped like `unary`. The parameters are `window_crf`'s.

        Bands of rows are pipelined, with each iteration one band behind the previous one. Only a
        few bands' affinities therefore exist at a time, and they stay in the CPU cache.
        """
        unary = self._padded_unary
        features = self._padded_features
        offsets, log_weights = compute_window_taps(sigma)
        taps = (offsets @ (unary.shape[2], 1), np.exp(log_weights - log_weights.max()))
        is_uncertain, is_sender = _find_uncertain_runs(
            unary, self.unary.shape[1:], np.float32(certain_margin), compute_window_radius(sigma)
        )
        label_transform = _build_label_transform(compatibility)
        normalisers = np.ones(unary.shape[1:], np.float32)
        logits = unary.copy()
        messages = np.zeros((2, *unary.shape), np.float32)  # for even and for odd iterations
        active_bands: dict[int, tuple[Offsets, UInt8Array]] = {}

        def initialise_band(band: int) -> None:
            rows = slice(band * _BAND_ROWS, (band + 1) * _BAND_ROWS)
            uncertain_runs = _list_runs_by_strip(is_uncertain[rows], rows.start)
            fixed_runs = _list_runs_by_strip(is_sender[rows] & ~is_uncertain[rows], rows.start)
            runs = np.concatenate([uncertain_runs, fixed_runs])
            # uint8 affinities are precise enough, and faster to load than to recompute.
            affinities = np.empty((len(uncertain_runs) + 1, len(offsets), RUN_LENGTH), np.uint8)
            channels = make_width(len(features))
            _compute_affinities(features, taps, runs, affinities, normalisers, channels)
            np.sqrt(normalisers[rows], out=normalisers[rows])
            np.reciprocal(normalisers[rows], out=normalisers[rows])
            _send_messages(logits, normalisers, runs, label_transform, messages[0])
            _send_messages(logits, normalisers, fixed_runs, label_transform, messages[1])
            active_bands[band] = (uncertain_runs, affinities)

        def update_band(band: int, iteration: int) -> None:
            runs, affinities = active_bands[band]
            incoming = messages[iteration % 2]
            outgoing = messages[1 - iteration % 2]
            _receive_messages(
                unary, incoming, normalisers, affinities, taps, np.float32(weight), runs, logits
            )
            if iteration + 1 < iterations:
                _send_messages(logits, normalisers, runs, label_transform, outgoing)

        band_count = math.ceil(len(is_uncertain) / _BAND_ROWS)
        step_count = band_count + iterations if iterations else 0
        for step in range(step_count):
            if step < band_count:
                initialise_band(step)
            for iteration in range(max(0, step - band_count), min(step, iterations)):
                update_band(step - 1 - iteration, iteration)
            active_bands.pop(step - iterations, None)
        return logits[self._interior]


def _build_label_transform(compatibility: ArrayLike | None) -> Float32Array:
    """Return the (K - 1, K) matrix that maps beliefs to relative messages; empty for Potts."""
    if compatibility is None:
        return np.empty((0, 0), np.float32)
    pairwise_costs = np.asarray(compatibility, np.float32)
    return pairwise_costs[:1] - pairwise_costs[1:]


def _list_runs_by_strip(is_selected: Mask, top: int) -> Offsets:
    """Return the flat index of each selected run of the band that starts at row `top`.

    The runs are ordered by narrow vertical strips, within which their taps stay in the CPU cache.
    """
    rows, columns = np.nonzero(is_selected)
    order = np.argsort((columns // _STRIP_RUNS).astype(np.uint16), kind="stable")
    return ((rows + top) * is_selected.shape[1] + columns)[order] * RUN_LENGTH


@kernel
def _find_uncertain_runs(
    unary: Float32Array, shape: tuple[int, ...], certain_margin: np.float32, radius: int
) -> tuple[Mask, Mask]:
    """Return two (rows, runs) masks on the padded `unary`, whose interior has `shape`.

    The first marks the runs with a site whose best class leads by less than `certain_margin`. The
    second marks the runs within `radius` of those, which send them messages.
    """
    height, width = shape
    runs_per_row = unary.shape[2] // RUN_LENGTH
    is_uncertain = np.zeros((unary.shape[1], runs_per_row), np.bool_)
    best = np.empty(width, np.float32)
    second_best = np.empty(width, np.float32)
    for y in range(RUN_LENGTH, RUN_LENGTH + height):
        for x in range(width):
            best[x] = 0
            second_best[x] = _MIN_LOGIT
        for plane in range(len(unary)):
            for x in range(width):
                second_best[x] = max(second_best[x], min(best[x], unary[plane, y, x + RUN_LENGTH]))
                best[x] = max(best[x], unary[plane, y, x + RUN_LENGTH])
        for x in range(width):
            is_uncertain[y, x // RUN_LENGTH + 1] |= best[x] - second_best[x] < certain_margin
    is_sender = np.zeros_like(is_uncertain)
    for y in range(RUN_LENGTH, RUN_LENGTH + height):
        for row in range(y - radius, y + radius + 1):
            for run in range(runs_per_row - 2):
                is_sender[y, run + 1] |= (
                    is_uncertain[row, run] | is_uncertain[row, run + 1] | is_uncertain[row, run + 2]
                )
    return is_uncertain, is_sender


@kernel
def _compute_affinities(
    features: Float32Array,
    taps: Taps,
    runs: Offsets,
    affinities: UInt8Array,
    weight_sums: Float32Array,
    channels: Width,
) -> None:
    """Store the affinity, from 0 to 255, of each site of `runs` with each of its `taps`.

    `weight_sums` receives the sum of each site's pairwise weights. Runs beyond the length of
    `affinities` need only that sum, and all overwrite its last row.
    """
    tap_offsets, tap_weights = taps
    plane_size = weight_sums.size
    for run_index, run in enumerate(runs):
        centre = load_strided_runs(features, run, plane_size, channels)
        weight_sum = broadcast(0, RUN_WIDTH)
        first_tap = min(run_index, len(affinities) - 1) * len(tap_offsets)
        for tap in range(len(tap_offsets)):
            neighbour = load_strided_runs(features, run + tap_offsets[tap], plane_size, channels)
            squared_distance = broadcast(0, RUN_WIDTH)
            for channel in range(len(channels)):
                difference = centre[channel] - neighbour[channel]
                squared_distance = squared_distance + difference * difference
            affinity = maximum(1 - squared_distance * (1 / 32), 0.25)
            for _ in range(4):  # the 16th power is within 0.02 of exp(-squared_distance / 2)
                affinity = affinity * affinity
            store_bytes(affinities, (first_tap + tap) * RUN_LENGTH, affinity * 255 + 0.5)
            weight_sum = weight_sum + affinity * tap_weights[tap]
        store(weight_sums, run, weight_sum)


@kernel
def _send_messages(
    logits: Float32Array,
    normalisers: Float32Array,
    runs: Offsets,
    label_transform: Float32Array,
    messages: Float32Array,
) -> None:
    """Store in `messages` the normalised softmax of the `logits` of `runs`.

    Unless it is empty (Potts), the (K - 1, K) `label_transform` is applied to the probabilities.
    """
    plane_size = normalisers.size
    beliefs = np.empty((len(logits), RUN_LENGTH), np.float32)
    for run in runs:
        for plane in range(len(beliefs)):
            store(beliefs, plane * RUN_LENGTH, load(logits, plane * plane_size + run, RUN_WIDTH))
        class_0_belief = apply_softmax_inplace(beliefs)
        for plane in range(len(beliefs)):
            message = load(beliefs, plane * RUN_LENGTH, RUN_WIDTH)
            if len(label_transform):
                message = class_0_belief * label_transform[plane, 0]
                for source_plane in range(len(beliefs)):
                    belief = load(beliefs, source_plane * RUN_LENGTH, RUN_WIDTH) + class_0_belief
                    message = message + belief * label_transform[plane, source_plane + 1]
            store(messages, plane * plane_size + run, message * load(normalisers, run, RUN_WIDTH))


@kernel
def _receive_messages(
    unary: Float32Array,
    messages: Float32Array,
    normalisers: Float32Array,
    affinities: UInt8Array,
    taps: Taps,
    weight: np.float32,
    runs: Offsets,
    logits: Float32Array,
) -> None:
    """Set the `logits` of `runs` to `unary` plus the weighted sum of their taps' `messages`."""
    tap_offsets, tap_weights = taps
    for run_index, run in enumerate(runs):
        for plane in range(len(unary)):
            index = plane * normalisers.size + run
            total = broadcast(0, RUN_WIDTH)
            for tap in range(len(tap_offsets)):
                affinity = load_bytes(affinities, (run_index * len(tap_offsets) + tap) * RUN_LENGTH)
                pair_weight = affinity * tap_weights[tap]
                total = total + pair_weight * load(messages, index + tap_offsets[tap], RUN_WIDTH)
            pairwise_term = total * load(normalisers, run, RUN_WIDTH) * (weight / 255)
            store(logits, index, load(unary, index, RUN_WIDTH) + pairwise_term)
