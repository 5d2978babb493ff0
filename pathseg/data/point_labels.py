"""Labels of nuclei from their points and the image's colours, with no trained model.

As in Qu et al. (MIDL 2019), k-means on colour and on the distance to the nearest point finds
confident nuclei and background, and the points' Voronoi edges separate neighbours.
"""

from itertools import islice

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

from pathseg.data.cell_points import fit_instances_to_points
from pathseg.data.cell_targets import UNKNOWN_ID
from pathseg.fields.mixtures.k_means import Histogram, iterate_clusterings
from pathseg.typing import Float32Array, InstanceLabels, Mask, RgbImage
from pathseg.utils.morphology import dilate_mask, erode_mask, fill_holes, label_components

_CLUSTER_COUNT = 3  # nuclei, background, and undecided
_MAX_DISTANCE_UM = 6.0  # all pixels beyond it are equally far from a point
_DISTANCE_WEIGHT = 0.45  # standard deviations of the colour per µm
_BACKGROUND_DISTANCE_UM = 10.0  # no nucleus reaches so far from its point
_POINT_RADIUS_UM = 1.0
_OPENING_RADIUS_UM = 0.7
_UNDECIDED_WIDTH_UM = 0.5  # a network would widen its nuclei into a broader ring
_MAX_HOLE_UM2 = 30.0
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def derive_labels_from_points(
    rgb: RgbImage, points: NDArray[np.floating], *, mpp: float
) -> tuple[InstanceLabels, NDArray[np.uint16]]:
    """Label the nuclei of `rgb`, each of which is marked by one of the (N, 2) `points`.

    The arguments and results are those of `fit_instances_to_points`. Pixels of the undecided
    cluster are `UNKNOWN_ID` beside a nucleus, unless they lie on a Voronoi edge.
    """
    shape = rgb.shape[:2]
    if not len(points):
        return np.zeros(shape, np.int32), np.zeros(shape, np.uint16)
    is_unmarked = np.ones(shape, np.bool_)
    is_unmarked[tuple(points.astype(np.intp).T[::-1])] = False
    distances, nearest_pixels = distance_transform_edt(is_unmarked, mpp, return_indices=True)
    is_nucleus, is_background = _cluster_pixels(rgb, distances.astype(np.float32))

    is_distant = distances > _BACKGROUND_DISTANCE_UM
    radius = max(1, round(_OPENING_RADIUS_UM / mpp))
    is_nucleus = fill_holes(is_nucleus & ~is_distant, _MAX_HOLE_UM2 / mpp**2)
    is_nucleus = dilate_mask(erode_mask(is_nucleus, radius), radius)
    component_ids, _ = label_components(is_nucleus, 4)
    instance_ids, reserved_ids = fit_instances_to_points(component_ids, points, mpp=mpp)

    voronoi_ids = np.cumsum(~is_unmarked).reshape(shape)[tuple(nearest_pixels)].astype(np.float32)
    is_voronoi_edge = cv2.dilate(voronoi_ids, _CROSS) != voronoi_ids
    is_near_nucleus = dilate_mask(instance_ids > 0, max(1, round(_UNDECIDED_WIDTH_UM / mpp)))
    is_undecided = is_near_nucleus & (instance_ids == 0) & (reserved_ids == 0) & ~is_background
    reserved_ids[is_undecided] = UNKNOWN_ID
    reserved_ids[(reserved_ids == UNKNOWN_ID) & (is_voronoi_edge | is_distant)] = 0
    return instance_ids, reserved_ids


def _cluster_pixels(rgb: RgbImage, distances_um: Float32Array) -> tuple[Mask, Mask]:
    """Return the cluster that is most frequent at the points, and the one farthest from them."""
    clipped_distances = np.minimum(distances_um, _MAX_DISTANCE_UM)
    colour_deviation = np.sqrt(rgb.var(axis=(0, 1), dtype=np.float32).sum() + 1)
    features = np.dstack([rgb / colour_deviation, clipped_distances * _DISTANCE_WEIGHT])
    histogram = Histogram.from_pixels(features.reshape(-1, features.shape[2]).astype(np.float32))
    *_, clustering = islice(iterate_clusterings(histogram), _CLUSTER_COUNT)
    centres = clustering.centres
    clusters = ((centres**2).sum(axis=1) / 2 - features @ centres.T).argmin(axis=2)
    nucleus_cluster = np.bincount(clusters[distances_um <= _POINT_RADIUS_UM]).argmax()
    return clusters == nucleus_cluster, clusters == centres[:, -1].argmax()
