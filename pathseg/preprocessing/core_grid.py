"""Rows and columns for points that lie on a tilted and distorted grid with gaps.

No global model is fitted. A point's position is extrapolated from the nearest points that already
have one, so the grid may bend, and its sectors may lie at any offset from each other.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float64Array, Mask

_MAX_AXIS_DEVIATION = np.tan(np.radians(25))  # of a neighbour's direction from a grid axis
_MAX_PITCH_RATIO = 1.4  # of a step to the typical one; a longer step spans a gap
_DISTANCE_EXPONENT = 4  # of the inverse distance by which a neighbour is weighted
_DISTANCE_COST = 0.15  # per pitch to the nearest indexed point, against a residual in pitches
_MAX_GAP_PITCHES = 6.5
_MIN_DISTANCE = 1e-3  # pitches


@dataclass(frozen=True, slots=True, kw_only=True)
class CoreGrid:
    """A grid through N points. An index is a column and a row, in that order, as a point is x, y.

    Attributes
    ----------
    basis : (2, 2) array
        The typical step to the next column, and that to the next row.
    points : (N, 2) array
    indices : (N, 2) array
        Counted from 0. No two are equal.
    residuals : (N,) array
        The distance of each point from where its neighbours predicted it, in pitches.
    """

    basis: Float64Array
    points: Float64Array
    indices: NDArray[np.int64]
    residuals: Float64Array

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        column_count, row_count = self.indices.max(axis=0) + 1
        return int(row_count), int(column_count)

    def estimate_index(self, point: Float64Array) -> Float64Array:
        """Return the fractional index of `point`."""
        steps = (point - self.points) @ np.linalg.inv(self.basis)
        return np.average(self.indices + steps, axis=0, weights=_compute_weights(steps))

    def estimate_point(self, index: tuple[int, int]) -> Float64Array:
        """Return the point at which the grid has `index`."""
        steps = np.subtract(index, self.indices)
        return np.average(self.points + steps @ self.basis, axis=0, weights=_compute_weights(steps))


def fit_core_grid(points: Float64Array) -> tuple[CoreGrid, Mask]:
    """Index (N, 2) distinct `points`, of which there are at least two, on a grid.

    The rows are along the grid axis that is within 45° of the x axis. Returns the grid, and the
    (N,) mask of its points. The others share a position with one of those, or lie far from all.
    """
    basis = _estimate_basis(points)
    coordinates = points @ np.linalg.inv(basis)
    point_count = len(points)
    indices = np.zeros((point_count, 2), np.int64)
    residuals = np.zeros(point_count)
    is_indexed = np.zeros(point_count, np.bool_)
    is_pending = np.ones(point_count, np.bool_)
    weighted_estimates = np.zeros((point_count, 2))
    weight_sums = np.zeros(point_count)
    nearest_distances = np.full(point_count, np.inf)
    occupied_indices = set()

    current = int(np.linalg.norm(points - np.median(points, axis=0), axis=1).argmin())
    while True:
        is_pending[current] = False
        if tuple(indices[current]) not in occupied_indices:
            occupied_indices.add(tuple(indices[current]))
            is_indexed[current] = True
            steps = coordinates - coordinates[current]
            weights = _compute_weights(steps)
            weighted_estimates += weights[:, None] * (indices[current] + steps)
            weight_sums += weights
            nearest_distances = np.minimum(nearest_distances, np.linalg.norm(steps, axis=1))
        # The most certain point is next, so that an error cannot spread before it must.
        estimates = weighted_estimates / weight_sums[:, None]
        errors = np.linalg.norm(estimates - estimates.round(), axis=1)
        is_reachable = is_pending & (nearest_distances <= _MAX_GAP_PITCHES)
        if not is_reachable.any():
            break
        costs = np.where(is_reachable, errors + _DISTANCE_COST * nearest_distances, np.inf)
        current = int(costs.argmin())
        indices[current] = estimates[current].round()
        residuals[current] = errors[current]
    grid = CoreGrid(
        basis=basis,
        points=points[is_indexed],
        indices=indices[is_indexed] - indices[is_indexed].min(axis=0),
        residuals=residuals[is_indexed],
    )
    return grid, is_indexed


def _compute_weights(steps: NDArray[np.number]) -> Float64Array:
    """Return the weight of a neighbour at each of (N, 2) `steps`, in pitches."""
    return np.maximum(np.linalg.norm(steps, axis=1), _MIN_DISTANCE) ** -_DISTANCE_EXPONENT


def _estimate_basis(points: Float64Array) -> Float64Array:
    """Return the typical step to the next column, and that to the next row."""
    positions = points[:, 0] + 1j * points[:, 1]
    offsets = positions[None] - positions[:, None]
    np.fill_diagonal(offsets, np.inf)
    nearest_offsets = offsets[np.arange(len(points)), np.abs(offsets).argmin(axis=1)]
    np.fill_diagonal(offsets, 0)
    # The fourth power maps the four directions of a grid onto one.
    x_axis = np.exp(1j * np.angle(np.exp(4j * np.angle(nearest_offsets)).sum()) / 4)
    default_pitch = float(np.median(np.abs(nearest_offsets)))
    steps = [_estimate_step(offsets, axis, default_pitch) for axis in (x_axis, 1j * x_axis)]
    return np.array([[step.real, step.imag] for step in steps])


def _estimate_step(offsets: NDArray[np.complex128], axis: complex, default_pitch: float) -> complex:
    """Return the typical one of the (N, N) `offsets` between neighbours along the unit `axis`."""
    aligned = offsets / axis
    is_along_axis = np.abs(aligned.imag) < _MAX_AXIS_DEVIATION * aligned.real
    is_along_axis &= np.abs(aligned.imag) < default_pitch / 2
    nearest_indices = np.where(is_along_axis, aligned.real, np.inf).argmin(axis=1)
    steps = aligned[np.arange(len(aligned)), nearest_indices][is_along_axis.any(axis=1)]
    if len(steps) == 0:  # a single row or column
        return default_pitch * axis
    steps = steps[steps.real < _MAX_PITCH_RATIO * np.quantile(steps.real, 0.25)]
    return complex(np.median(steps.real), np.median(steps.imag)) * axis
