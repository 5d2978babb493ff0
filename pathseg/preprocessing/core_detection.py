"""The cores of a tissue microarray, found on a slide's thumbnail. Lengths are in its pixels.

Discs are matched to whatever is darker than the glass around it. Those that are well filled define
the grid; a fragment counts only at a vacant position of that grid, which tells it from debris.
"""

from dataclasses import dataclass
from itertools import compress, product

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.preprocessing.core_grid import CoreGrid, fit_core_grid
from pathseg.typing import Float32Array, Float64Array, Mask, RgbImage
from pathseg.utils.limits import MAX_CORE_COUNT
from pathseg.utils.optical_density import WHITE

_GLASS_WINDOW_FRACTION = 0.25  # of the image's longer side
_GLASS_ITERATIONS = 5
_QUARTILE_TO_BLURRED_SD = 0.83  # from the lower quartile of adjacent pixels' absolute differences
_MAX_ENVELOPE_OFFSET = 12  # grey levels
_PADDING_WEIGHT = 0.02  # of a pure white pixel, which may also be saturated glass
_MIN_WEIGHT = 1e-4
_MIN_CONTRAST = 3.5  # grey levels
_NOISE_MULTIPLE = 3
_RELATIVE_CONTRAST = 0.22  # of the median of the tissue
_MAX_THRESHOLD = 6  # grey levels, so that pale cores are found beside dark ones
_HALO_CONTRAST = 0.12  # as a fraction of the core's
MIN_RADIUS = 4.0
_MAX_RADIUS_FRACTION = 0.25  # of the image's longer side
_RADIUS_STEP = 1.06
_SCALE_SPACE_RADIUS = 8  # the image is reduced until a disc has this radius
_MIN_DISC_RESPONSE = 0.4  # the coverage of a disc, less that of the ring around it
# These are multiples of the cores' radius.
_RING_RADIUS = 1.25
_MIN_SEPARATION = 1.4
_MAX_EXTENT = 1.35
_MIN_SECTION_RADIUS = 1.6  # tissue that holds such a disc is a control section, not a core
# These are fractions of a core's area.
_MIN_GRID_COVERAGE = 0.3
_MIN_WHOLE_COVERAGE = 0.65
_MIN_FRAGMENT_COVERAGE = 0.12
_MAX_FOREIGN_FRACTION = 0.5
# These are fractions of the median sharpness, for a whole core and for a part of one.
_MIN_WHOLE_SHARPNESS = 0.4
_MIN_PARTIAL_SHARPNESS = 0.7
_MAX_ANCHOR_COUNT = 3000  # the grid's fit takes memory in the square of this
_MIN_LARGE_GRID_SIDE = 6
_MAX_FRAGMENT_RESIDUAL = 0.42  # pitches
_MAX_REGULAR_RESIDUAL = 0.17  # pitches, as a median
_MIN_REGULAR_OCCUPANCY = 0.2  # of the grid's positions
_MIN_ON_GRID_FRACTION = 0.8
_MIN_CORE_AREA_FRACTION = 0.15  # of all tissue, which may include control sections


@dataclass(frozen=True, slots=True, kw_only=True)
class DetectedCore:
    """The circle at a position of the grid. `row` and `column` count from 0."""

    row: int
    column: int
    x: float
    y: float
    radius: float
    is_missing: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class CoreDetection:
    """The outcome of `detect_cores`.

    Attributes
    ----------
    cores
        One for each position of the grid, in row-major order.
    off_grid_count
        The number of pieces of tissue that look like whole cores, but have no position.
    is_regular
        Whether the cores lie close enough to a grid for their rows and columns to be reliable.
    """

    cores: list[DetectedCore]
    off_grid_count: int = 0
    is_regular: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class _Candidate:
    """A disc that holds tissue. `radius` is that of the circle that encloses the tissue."""

    centre: Float64Array
    radius: float
    coverage: float
    sharpness: float
    is_foreign: bool


def detect_cores(
    rgb: RgbImage, *, is_excluded: Mask, is_foreign: Mask, radius: float | None = None
) -> CoreDetection:
    """Find the cores in the (H, W, 3) brightfield image `rgb`, and their rows and columns.

    Parameters
    ----------
    rgb : (H, W, 3) array
    is_excluded : (H, W) mask
        The pixels that belong to no core, such as pen marks.
    is_foreign : (H, W) mask
        The pixels that look like bubbles or dust. They never add a row or a column.
    radius : float, optional
        The cores' nominal radius. By default it is estimated, and then tissue that lies on no
        regular grid has no cores.
    """
    contrast, noise = _measure_contrast(rgb)
    foreground = _select_foreground(contrast, noise, is_excluded)
    is_estimated = radius is None
    radius = radius or _estimate_radius(foreground)
    if radius is None:
        return CoreDetection(cores=[])
    foreground_area = np.count_nonzero(foreground)
    foreground &= ~_find_sections(foreground, radius)
    candidates = _find_candidates(rgb, foreground, contrast, is_foreign, radius)
    anchors = _select_anchors(candidates)
    if not 2 <= len(anchors) <= _MAX_ANCHOR_COUNT:
        return CoreDetection(cores=[])
    anchors, grid, is_on_grid = _fit_grid(anchors)
    core_area = sum(anchor.coverage for anchor in anchors) * np.pi * radius**2
    is_regular = (
        _is_regular(grid, len(anchors)) and core_area >= _MIN_CORE_AREA_FRACTION * foreground_area
    )
    if (is_estimated and not is_regular) or np.prod(grid.shape) > MAX_CORE_COUNT:
        return CoreDetection(cores=[])
    grid_anchors = [anchors[index] for index in np.flatnonzero(is_on_grid)]
    occupants = dict(zip(map(tuple, grid.indices.tolist()), grid_anchors, strict=True))
    anchor_ids = set(map(id, anchors))
    for candidate in sorted(candidates, key=lambda candidate: -candidate.coverage):
        if id(candidate) in anchor_ids:
            continue
        index = grid.estimate_index(candidate.centre)
        if np.linalg.norm(index - index.round()) <= _MAX_FRAGMENT_RESIDUAL:
            occupants.setdefault(tuple(index.round().astype(int).tolist()), candidate)
    if is_estimated:
        radius = min(radius, float(np.median([anchor.radius for anchor in grid_anchors])))
    row_count, column_count = grid.shape
    return CoreDetection(
        cores=[
            _build_core(grid, row, column, occupants.get((column, row)), radius)
            for row, column in product(range(row_count), range(column_count))
        ],
        off_grid_count=sum(
            anchors[index].coverage >= _MIN_WHOLE_COVERAGE for index in np.flatnonzero(~is_on_grid)
        ),
        is_regular=bool(is_regular),
    )


def _fit_grid(anchors: list[_Candidate]) -> tuple[list[_Candidate], CoreGrid, Mask]:
    """Return `anchors` without debris, their grid, and the mask of those that lie on it.

    Debris is less than a whole core, and alone in an outer row or column of a large grid.
    """
    while True:
        grid, is_on_grid = fit_core_grid(np.array([anchor.centre for anchor in anchors]))
        is_outer = np.hstack([grid.indices == 0, grid.indices == grid.indices.max(axis=0)])
        is_alone = np.zeros(len(anchors), np.bool_)
        is_alone[is_on_grid] = is_outer[:, is_outer.sum(axis=0) == 1].any(axis=1)
        is_debris = is_alone & [anchor.coverage < _MIN_WHOLE_COVERAGE for anchor in anchors]
        if not is_debris.any() or min(*grid.shape, len(anchors)) < _MIN_LARGE_GRID_SIDE:
            return anchors, grid, is_on_grid
        anchors = list(compress(anchors, ~is_debris))


def _is_regular(grid: CoreGrid, anchor_count: int) -> bool:
    """Return whether `grid` explains its `anchor_count` points better than it would any others."""
    return bool(
        np.median(grid.residuals) <= _MAX_REGULAR_RESIDUAL
        and len(grid.points) >= _MIN_REGULAR_OCCUPANCY * np.prod(grid.shape)
        and len(grid.points) >= max(2, _MIN_ON_GRID_FRACTION * anchor_count)
    )


def _select_anchors(candidates: list[_Candidate]) -> list[_Candidate]:
    """Return the `candidates` that are certain enough to define the grid.

    Dust on the coverslip is round too, but it lies outside the focal plane.
    """
    filled = [candidate for candidate in candidates if candidate.coverage >= _MIN_GRID_COVERAGE]
    if not filled:
        return []
    median_sharpness = np.median([candidate.sharpness for candidate in filled])

    def is_in_focus(candidate: _Candidate) -> bool:
        is_whole = candidate.coverage >= _MIN_WHOLE_COVERAGE
        min_ratio = _MIN_WHOLE_SHARPNESS if is_whole else _MIN_PARTIAL_SHARPNESS
        return bool(candidate.sharpness >= min_ratio * median_sharpness)

    return [
        candidate for candidate in filled if is_in_focus(candidate) and not candidate.is_foreign
    ]


def _build_core(
    grid: CoreGrid, row: int, column: int, occupant: _Candidate | None, radius: float
) -> DetectedCore:
    x, y = occupant.centre if occupant else grid.estimate_point((column, row))
    return DetectedCore(
        row=row,
        column=column,
        x=float(x) + 0.5,  # from the pixel's index to its centre
        y=float(y) + 0.5,
        radius=max(radius, occupant.radius) if occupant else radius,
        is_missing=occupant is None,
    )


def _measure_contrast(rgb: RgbImage) -> tuple[Float32Array, float]:
    """Return by how much each pixel is darker than the nearby glass, and the glass's noise."""
    side = int(_GLASS_WINDOW_FRACTION * max(rgb.shape[:2])) | 1
    # A closing follows vignetting and the edges of padding, and removes all smaller dark objects.
    smoothed = cv2.medianBlur(rgb, 5)
    envelope = cv2.morphologyEx(smoothed, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    red, green, blue = cv2.split(cv2.subtract(envelope, rgb, dtype=cv2.CV_32F))
    darkest_channel = np.maximum(np.maximum(red, green), blue)
    contrast = cv2.GaussianBlur(darkest_channel, (3, 3), 0)
    is_padding = cv2.inRange(smoothed, (WHITE,) * 3, (WHITE,) * 3) > 0
    noise = _estimate_noise(darkest_channel, ~is_padding)
    # The envelope follows the brightest noise, so the mean of the glass lies a little below it.
    weights = np.where(is_padding, np.float32(_PADDING_WEIGHT), np.float32(1))
    max_glass_contrast = _MAX_ENVELOPE_OFFSET + _NOISE_MULTIPLE * noise
    window = (side // 2 + 1, side // 2 + 1)
    for _ in range(_GLASS_ITERATIONS):
        glass_weights = weights * (contrast < max_glass_contrast)
        weight_means = cv2.blur(glass_weights, window) + _MIN_WEIGHT
        contrast -= cv2.blur(glass_weights * contrast, window) / weight_means
        max_glass_contrast = max(_MIN_CONTRAST / 2, 2 * noise)
    return contrast, noise


def _select_foreground(contrast: Float32Array, noise: float, is_excluded: Mask) -> Mask:
    """Return the mask of the pixels whose `contrast` is that of tissue, outside `is_excluded`."""
    foreground = (contrast > max(_MIN_CONTRAST, _NOISE_MULTIPLE * noise)) & ~is_excluded
    if foreground.any():
        # A scanner that deepens the stain also deepens smears and scratches.
        relative_threshold = _RELATIVE_CONTRAST * float(np.median(contrast[foreground]))
        foreground &= contrast > min(relative_threshold, _MAX_THRESHOLD)
    # An edge is at half its height, so that blur does not close the gaps between dark cores.
    return foreground & (contrast >= cv2.dilate(contrast, None) / 2)


def _estimate_noise(image: Float32Array, is_scanned: Mask) -> float:
    """Estimate the standard deviation of the noise of `image`, after a 3 x 3 Gaussian blur."""
    differences = np.abs(np.diff(image[::3], axis=1))[is_scanned[::3, 1:]]
    if differences.size == 0:
        return 0.0
    return float(np.quantile(differences, 0.25)) * _QUARTILE_TO_BLURRED_SD


def _build_disc(radius: float, half_side: int) -> Float32Array:
    """Return a square image of an antialiased disc."""
    offsets = np.arange(-half_side, half_side + 1, dtype=np.float32)
    return np.clip(radius + 0.5 - np.hypot(offsets, offsets[:, None]), 0, 1).astype(np.float32)


def _match_disc(image: Float32Array, radius: float, *, ring_weight: float) -> Float32Array:
    """Return the mean of `image` in a disc at each pixel, less that in the ring around it."""
    half_side = int(_RING_RADIUS * radius) + 1
    disc = _build_disc(radius, half_side)
    ring = _build_disc(_RING_RADIUS * radius, half_side) - disc
    kernel = disc / disc.sum() - ring_weight * ring / ring.sum()
    return cv2.filter2D(image, -1, kernel, borderType=cv2.BORDER_CONSTANT)


def _find_peaks(
    response: Float32Array, min_distance: float, min_value: float
) -> list[tuple[int, int]]:
    """Return the x and y of separate local maxima of `response`, the highest first."""
    rows, columns = np.nonzero((response >= cv2.dilate(response, None)) & (response >= min_value))
    is_suppressed = np.zeros(response.shape, np.uint8)
    peaks = []
    for index in np.argsort(-response[rows, columns], kind="stable"):
        x, y = int(columns[index]), int(rows[index])
        if not is_suppressed[y, x]:
            peaks.append((x, y))
            cv2.circle(is_suppressed, (x, y), round(min_distance), 1, cv2.FILLED)
    return peaks


def _estimate_radius(foreground: Mask) -> float | None:
    """Return the radius at which separate discs best explain `foreground`, or None if none do."""
    image = foreground.astype(np.float32)
    best_score, best_radius = 0.0, None
    radius = MIN_RADIUS
    while radius <= _MAX_RADIUS_FRACTION * max(foreground.shape):
        zoom = min(1.0, _SCALE_SPACE_RADIUS / radius)
        size = [max(1, round(side * zoom)) for side in foreground.shape[::-1]]
        reduced = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        response = _match_disc(reduced, radius * zoom, ring_weight=1)
        peaks = _find_peaks(response, _MIN_SEPARATION * radius * zoom, _MIN_DISC_RESPONSE)
        # The best peak is omitted, since one round object is no array.
        score = radius * sum(float(response[y, x]) ** 4 for x, y in peaks[1:])
        if score > best_score:
            best_score, best_radius = score, radius
        radius *= _RADIUS_STEP
    return best_radius


def _find_sections(foreground: Mask, radius: float) -> Mask:
    """Return the mask of the solid pieces of `foreground` that are far larger than a core."""
    depth = cv2.distanceTransform(np.pad(foreground, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
    is_shallow = depth < _MIN_SECTION_RADIUS * radius
    distance = cv2.distanceTransform(is_shallow.view(np.uint8), cv2.DIST_L2, 5)
    return distance < (_MIN_SECTION_RADIUS + 0.5) * radius


def _find_candidates(
    rgb: RgbImage, foreground: Mask, contrast: Float32Array, is_foreign: Mask, radius: float
) -> list[_Candidate]:
    """Return the discs that cover `foreground`: first the well-filled ones, then the fragments."""
    grey = rgb.mean(axis=2, dtype=np.float32)
    detail = np.abs(grey - cv2.GaussianBlur(grey, (0, 0), 1))
    remaining = foreground.astype(np.float32)
    candidates = []
    for ring_weight, min_response in ((0.5, _MIN_GRID_COVERAGE), (0, _MIN_FRAGMENT_COVERAGE)):
        response = _match_disc(remaining, radius, ring_weight=ring_weight)
        response = cv2.GaussianBlur(response, (0, 0), radius / 8)  # centres a disc on a fragment
        peaks = np.array(_find_peaks(response, _MIN_SEPARATION * radius, min_response))
        for peak_index in range(len(peaks)):
            rows, columns = _select_own_pixels(remaining, peaks, peak_index, radius)
            remaining[rows, columns] = 0
            coverage = len(rows) / (np.pi * radius**2)
            if coverage < _MIN_FRAGMENT_COVERAGE:
                continue
            strong_detail, strong_contrast = np.quantile(
                [detail[rows, columns], contrast[rows, columns]], 0.9, axis=1
            )
            # JPEG artefacts surround a dark core with pixels that exceed the threshold.
            distances = np.hypot(columns - peaks[peak_index, 0], rows - peaks[peak_index, 1])
            distances *= contrast[rows, columns] >= _HALO_CONTRAST * strong_contrast
            candidates.append(
                _Candidate(
                    centre=peaks[peak_index].astype(np.float64),
                    radius=float(np.quantile(distances, 0.995)) + 0.5,
                    coverage=coverage,
                    sharpness=float(strong_detail / strong_contrast),
                    is_foreign=bool(is_foreign[rows, columns].mean() > _MAX_FOREIGN_FRACTION),
                )
            )
    return candidates


def _select_own_pixels(
    image: Float32Array, peaks: NDArray[np.int64], peak_index: int, radius: float
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the rows and columns of the non-zero pixels of `image` nearest to one of `peaks`."""
    x, y = peaks[peak_index]
    extent = int(_MAX_EXTENT * radius) + 1
    top, left = max(0, y - extent), max(0, x - extent)
    rows, columns = np.nonzero(image[top : y + extent + 1, left : x + extent + 1])
    rows, columns = rows + top, columns + left
    neighbours = peaks[np.hypot(*(peaks - (x, y)).T) < 2 * extent]
    distances = np.hypot(columns[:, None] - neighbours[:, 0], rows[:, None] - neighbours[:, 1])
    own_distances = np.hypot(columns - x, rows - y)
    is_own = own_distances <= np.minimum(distances.min(axis=1), _MAX_EXTENT * radius)
    return rows[is_own], columns[is_own]
