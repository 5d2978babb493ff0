"""One identifier per nucleus, from a mask that may use a value for several nuclei."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.typing import InstanceLabels

_MAX_SPECK_AREA = 0.1  # of the median component's area
_MAX_REJOINED_AREA = 1.5  # likewise; it applies where most values are reused
_MAX_BACKGROUND_CROSSING = 2  # pixels; some masks leave a gap around each nucleus


def split_reused_ids(values: NDArray[Any]) -> InstanceLabels:
    """Return an identifier for each nucleus in the mask `values`, and 0 where that is not positive.

    A nucleus is an 8-connected component of one value. Two components of one value remain one
    nucleus if they are at most a nucleus's diameter apart, and another nucleus lies between them
    or one is a speck.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from skimage.measure import label

    components: InstanceLabels = label(np.maximum(values, 0), connectivity=2).astype(np.int32)
    component_values = np.zeros(components.max() + 1, values.dtype)
    component_values[components] = values
    component_values[0] = 0
    if len(np.unique(component_values)) == len(component_values):
        return components
    pairs = _find_fragment_pairs(components, component_values)
    node_count = len(component_values)
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(node_count, node_count))
    identifiers: InstanceLabels = connected_components(graph, directed=False)[1].astype(np.int32)
    return identifiers[components]


def _find_fragment_pairs(
    components: InstanceLabels, component_values: NDArray[Any]
) -> NDArray[np.intp]:
    """Return the (N, 2) labels of the components that are fragments of one nucleus."""
    from scipy.ndimage import find_objects

    windows = find_objects(components)
    values = component_values[1:]
    areas = np.bincount(components.ravel())[1:]
    median_area = np.median(areas)
    max_gap = 2 * np.sqrt(median_area / np.pi)
    bounds = np.array(
        [(columns.start, rows.start, columns.stop, rows.stop) for rows, columns in windows]
    )
    boxes = shapely.box(*bounds.T)
    first, second = shapely.STRtree(boxes).query(boxes, predicate="dwithin", distance=max_gap)
    has_speck = np.minimum(areas[first], areas[second]) < _MAX_SPECK_AREA * median_area
    is_candidate = (first < second) & (values[first] == values[second])
    if len(values) > 2 * len(np.unique(values)):
        # In a mask that colours neighbours apart, whole nuclei of one value lie close together.
        is_candidate &= has_speck | (
            areas[first] + areas[second] < _MAX_REJOINED_AREA * median_area
        )

    def get_pixels(index: int) -> NDArray[np.intp]:
        top_left = [axis.start for axis in windows[index]]
        return np.argwhere(components[windows[index]] == index + 1) + top_left

    pairs = []
    speck_links: dict[int, list[tuple[int, int]]] = {}  # the gap to each neighbour, and its index
    for pair_index in np.flatnonzero(is_candidate):
        smaller, larger = sorted((first[pair_index], second[pair_index]), key=areas.__getitem__)
        gap_labels = _sample_gap(components, get_pixels(smaller), get_pixels(larger))
        if len(gap_labels) > max_gap:
            continue
        if has_speck[pair_index]:
            speck_links.setdefault(smaller, []).append((len(gap_labels), larger))
        elif gap_labels.any() and np.count_nonzero(gap_labels == 0) <= _MAX_BACKGROUND_CROSSING:
            pairs.append((smaller, larger))
    # A speck joins only its nearest neighbour, or it would link two nuclei.
    pairs += [(speck, min(links)[1]) for speck, links in speck_links.items()]
    return np.array(pairs, np.intp).reshape(-1, 2) + 1


def _sample_gap(
    components: InstanceLabels, first_pixels: NDArray[np.intp], second_pixels: NDArray[np.intp]
) -> InstanceLabels:
    """Return the labels on the shortest line between two (N, 2) sets of pixels, ends excluded."""
    from scipy.spatial import KDTree
    from skimage.draw import line

    distances, nearest = KDTree(first_pixels).query(second_pixels)
    closest = np.argmin(distances)
    rows, columns = line(*first_pixels[nearest[closest]], *second_pixels[closest])
    gap_labels: InstanceLabels = components[rows[1:-1], columns[1:-1]]
    return gap_labels
