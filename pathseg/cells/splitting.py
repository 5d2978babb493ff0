"""Splitting a mask of nuclei into instances: a watershed, and cuts between concavities."""

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float32Array, InstanceLabels, Mask
from pathseg.utils.jit import inline_kernel, kernel

_LEVEL_COUNT = 2048  # heights are quantised to this many levels; level 0 is the background
# A saddle is packed into an int64 that sorts from the highest to the lowest: its depth below
# `_LEVEL_COUNT` above this bit, then its pixel index, and in the last bit whether the pixel's
# neighbour is the one below (1) or to the right (0).
_SADDLE_DEPTH_SHIFT = 40

_MAX_CUT_ROUNDS = 3  # a round cuts every clump at most once
_MIN_CLUMP_NUCLEI = 3  # a clump has more than this many times the area of a small nucleus
_MIN_CONCAVITY_DEPTH = 1.2  # pixels
_MIN_CONCAVITY_TO_NECK_RATIO = 0.2  # of the depth of both concavities to the neck's width
_MAX_NECK_TO_ARC_RATIO = 0.28  # of the neck's width to the shorter contour arc between its ends
_DEFECT_DEPTH_SCALE = 256  # OpenCV gives the depth of a convexity defect in fixed point


def split_by_watershed(
    height_map: Float32Array,
    mask: Mask,
    *,
    min_prominence: float,
    max_height: float,
    min_area: float,
    min_peak_height: float = 0,
) -> InstanceLabels:
    """Divide `mask` into 4-connected objects, one for each prominent peak of `height_map`.

    Parameters
    ----------
    height_map, mask : (H, W) arrays
        Heights are clipped to the range from 0 to `max_height`.
    min_prominence : float
        A peak that rises less above its saddle to a higher peak is merged with that one.
    min_area, min_peak_height : float
        An object with fewer pixels, or with a lower peak, is dropped.

    Returns
    -------
    labels : (H, W) array of consecutive labels from 1, with 0 for the background
    """
    scale = (_LEVEL_COUNT - 2) / max_height
    levels = (height_map * np.float32(scale) + 1).clip(1, _LEVEL_COUNT - 1).astype(np.uint16)
    padded = np.pad(levels * mask, 1)
    labels = _label_peaks(
        padded.ravel(),
        padded.shape[1],
        min_prominence * scale,
        min_peak_height * scale,
        float(min_area),
    )
    return np.ascontiguousarray(labels.reshape(padded.shape)[1:-1, 1:-1])


@inline_kernel
def find_root(parents: NDArray[np.int32], member: int) -> int:
    """Return the root of `member` in the union-find forest `parents`, and halve its path."""
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


@kernel
def _label_peaks(
    levels: NDArray[np.uint16],
    width: int,
    min_prominence: float,
    min_peak_level: float,
    min_area: float,
) -> InstanceLabels:
    """Run the watershed on the flattened `levels`, which have `width` columns and a zero border.

    Only the saddles are sorted, and not the pixels, which keeps memory access sequential.
    """
    labels, peak_levels, basin_count = _label_basins(levels, width)
    areas, saddles = _find_saddles(levels, width, labels, basin_count)

    # Merge basins, from the highest saddle down.
    parents = np.arange(basin_count + 1).astype(np.int32)
    for saddle in np.sort(saddles):
        saddle_level = _LEVEL_COUNT - (saddle >> _SADDLE_DEPTH_SHIFT)
        pixel = (saddle & (1 << _SADDLE_DEPTH_SHIFT) - 1) >> 1
        neighbour = pixel + (width if saddle & 1 else 1)
        lower = find_root(parents, labels[pixel])
        higher = find_root(parents, labels[neighbour])
        if peak_levels[lower] > peak_levels[higher]:
            lower, higher = higher, lower
        if lower != higher and peak_levels[lower] - saddle_level < min_prominence:
            parents[lower] = higher
            areas[higher] += areas[lower]

    basin_to_label = np.zeros(basin_count + 1, np.int32)
    object_count = 0
    for basin in range(1, basin_count + 1):
        root = find_root(parents, basin)
        is_kept = areas[root] >= min_area and peak_levels[root] >= min_peak_level
        if is_kept and not basin_to_label[root]:
            object_count += 1
            basin_to_label[root] = object_count
        basin_to_label[basin] = basin_to_label[root]
    for index in range(len(labels)):
        labels[index] = basin_to_label[labels[index]]
    return labels


@kernel
def _label_basins(
    levels: NDArray[np.uint16], width: int
) -> tuple[InstanceLabels, NDArray[np.int32], int]:
    """Label each pixel by the peak that steepest ascent reaches.

    Return the labels, from 1; the level of each label's peak; and the number of labels.
    """
    labels = np.zeros(len(levels), np.int32)
    peak_levels = np.zeros(len(levels) // 2, np.int32)
    path = np.empty(len(levels), np.int32)
    basin_count = 0
    for start in range(len(levels)):
        pixel = start
        path_length = 0
        while levels[pixel] and not labels[pixel]:
            path[path_length] = pixel
            path_length += 1
            highest = pixel
            # On a plateau, ties lead towards its first pixel in raster order.
            for neighbour in (pixel - 1, pixel - width):
                if levels[neighbour] >= levels[highest]:
                    highest = neighbour
            for neighbour in (pixel + 1, pixel + width):
                if levels[neighbour] > levels[highest]:
                    highest = neighbour
            if highest == pixel:
                basin_count += 1
                labels[pixel] = basin_count
                peak_levels[basin_count] = levels[pixel]
            pixel = highest
        for step in range(path_length):
            labels[path[step]] = labels[pixel]
    return labels, peak_levels, basin_count


@kernel
def _find_saddles(
    levels: NDArray[np.uint16], width: int, labels: InstanceLabels, basin_count: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each basin's area, and the packed pairs of adjacent pixels in different basins."""
    areas = np.zeros(basin_count + 1, np.int64)
    saddles = np.empty(2 * len(levels), np.int64)
    saddle_count = 0
    for pixel in range(len(levels)):
        if labels[pixel]:
            areas[labels[pixel]] += 1
            for direction, neighbour in enumerate((pixel + 1, pixel + width)):
                if labels[neighbour] and labels[neighbour] != labels[pixel]:
                    depth = _LEVEL_COUNT - min(levels[pixel], levels[neighbour])
                    saddles[saddle_count] = depth << _SADDLE_DEPTH_SHIFT | 2 * pixel + direction
                    saddle_count += 1
    return areas, saddles[:saddle_count]


def cut_at_concavities(mask: Mask, *, min_area: float) -> Mask:
    """Cut the clumps in `mask` along lines between two concavities that face each other.

    This separates nuclei that overlap too much to give the watershed two peaks. `min_area` is the
    area of a small nucleus, in pixels.
    """
    cut_mask = mask.astype(np.uint8)
    visited_contours: set[bytes] = set()
    for _ in range(_MAX_CUT_ROUNDS):
        cut_lines = []
        contours, _hierarchy = cv2.findContours(cut_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        for contour in contours:
            if contour.tobytes() in visited_contours:
                continue
            if cv2.contourArea(contour) <= _MIN_CLUMP_NUCLEI * min_area:
                continue
            visited_contours.add(contour.tobytes())
            hull = cv2.convexHull(contour, returnPoints=False)
            hull.sort(0)  # OpenCV rejects unordered indices, which a self-touching contour gives
            defects = cv2.convexityDefects(contour, hull)
            if defects is None:
                continue
            start, end = _find_narrowest_neck(contour.reshape(-1, 2), defects.reshape(-1, 4))
            if start != end:
                cut_lines.append(contour[[start, end]])
        if not cut_lines:
            break
        cv2.polylines(cut_mask, cut_lines, isClosed=False, color=0, lineType=cv2.LINE_8)
    return cut_mask.view(np.bool_)


@kernel
def _find_narrowest_neck(contour: NDArray[np.int32], defects: NDArray[np.int32]) -> tuple[int, int]:
    """Return the indices into `contour` of the two ends of its narrowest neck, or (0, 0).

    `defects` is from `cv2.convexityDefects`: column 2 is the deepest point, and 3 its depth.
    """
    best_neck = (0, 0)
    best_ratio = _MAX_NECK_TO_ARC_RATIO
    for first in range(len(defects)):
        for second in range(first):
            start = int(defects[first, 2])
            end = int(defects[second, 2])
            depth = min(defects[first, 3], defects[second, 3]) / _DEFECT_DEPTH_SCALE
            width = np.hypot(
                contour[start, 0] - contour[end, 0], contour[start, 1] - contour[end, 1]
            )
            arc_length = abs(start - end)
            ratio = width / max(1, min(arc_length, len(contour) - arc_length))
            min_depth = max(_MIN_CONCAVITY_DEPTH, _MIN_CONCAVITY_TO_NECK_RATIO * width)
            if ratio < best_ratio and depth > min_depth:
                best_neck = (start, end)
                best_ratio = ratio
    return best_neck
