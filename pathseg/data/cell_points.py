"""Labels for the nuclei of an image in which each one is marked by a point."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt, find_objects

from pathseg.data.cell_targets import CENTRE_ID, UNKNOWN_ID
from pathseg.typing import InstanceLabels

_MAX_POINT_OFFSET_UM = 1.5  # between a point and the outline of its nucleus
_FRAGMENT_DISTANCE_UM = 4.0  # an instance this close to another's point may be a part of that one
_CENTRE_RADIUS_UM = 1.25
_MAX_NUCLEUS_RADIUS_UM = 7.0


def fit_instances_to_points(
    predicted_ids: InstanceLabels, points: NDArray[np.floating], *, mpp: float
) -> tuple[InstanceLabels, NDArray[np.uint16]]:
    """Correct the (H, W) `predicted_ids`, so that each instance holds one of the (N, 2) `points`.

    An instance with several points is divided among them, and one without any is removed. The
    points are x and y within the image, in its pixels of `mpp` µm.

    Returns
    -------
    instance_ids : (H, W) array
        The index of each instance's point, from 1.
    reserved_ids : (H, W) array
        `CENTRE_ID` at each point without an instance; `UNKNOWN_ID` around it, and in the removed
        instances that may be fragments; 0 elsewhere.
    """
    pixels = points.astype(np.intp)[:, ::-1]
    owner_ids = _find_nearest_instances(predicted_ids, pixels, _MAX_POINT_OFFSET_UM / mpp)
    point_distances = _compute_point_distances(pixels, predicted_ids.shape) * mpp
    missed_distances = _compute_point_distances(pixels[owner_ids == 0], predicted_ids.shape) * mpp
    instance_ids = np.zeros(predicted_ids.shape, np.int32)
    reserved_ids = np.zeros(predicted_ids.shape, np.uint16)
    reserved_ids[missed_distances <= _MAX_NUCLEUS_RADIUS_UM] = UNKNOWN_ID
    for identifier, slices in enumerate(find_objects(predicted_ids), start=1):
        if slices is None:
            continue
        is_inside = predicted_ids[slices] == identifier
        point_indices = np.flatnonzero(owner_ids == identifier)
        if len(point_indices):
            positions = np.argwhere(is_inside) + np.array([axis.start for axis in slices])
            distances = np.linalg.norm(positions[:, None] - pixels[point_indices], axis=2)
            instance_ids[slices][is_inside] = point_indices[distances.argmin(axis=1)] + 1
        elif point_distances[slices][is_inside].min() <= _FRAGMENT_DISTANCE_UM:
            reserved_ids[slices][is_inside] = UNKNOWN_ID
    reserved_ids[missed_distances <= _CENTRE_RADIUS_UM] = CENTRE_ID
    reserved_ids[instance_ids > 0] = 0
    return instance_ids, reserved_ids


def _find_nearest_instances(
    instance_ids: InstanceLabels, pixels: NDArray[np.intp], max_distance: float
) -> NDArray[np.integer]:
    """Return the instance nearest to each of the (N, 2) rows and columns; 0 if it is too far."""
    if not instance_ids.any():
        return np.zeros(len(pixels), np.int32)
    distances, nearest_pixels = distance_transform_edt(instance_ids == 0, return_indices=True)
    rows, columns = pixels.T
    nearest_ids = instance_ids[tuple(nearest_pixels[:, rows, columns])]
    return np.where(distances[rows, columns] <= max_distance, nearest_ids, 0)


def _compute_point_distances(
    pixels: NDArray[np.intp], shape: tuple[int, ...]
) -> NDArray[np.float64]:
    """Return an image of `shape` with the distance to the nearest of the (N, 2) `pixels`."""
    if not len(pixels):
        return np.full(shape, np.inf)
    is_unmarked = np.ones(shape, np.bool_)
    is_unmarked[tuple(pixels.T)] = False
    return np.asarray(distance_transform_edt(is_unmarked))
