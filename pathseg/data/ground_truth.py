"""The true class of each pixel of an image, readable at any resolution."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import shapely
from numpy.typing import DTypeLike, NDArray

from pathseg.data.class_mapping import UNANNOTATED
from pathseg.slides.view import SlideView
from pathseg.utils.geometry import PixelBox
from pathseg.utils.rasterisation import convert_box_to_polygon, rasterise_geometry

type ClassIndices = NDArray[np.uint8]  # counted from 0, or UNANNOTATED

_MAX_SPARSE_FRACTION = 0.02  # of labelled pixels; below it, labels may be single points


class GroundTruth(Protocol):
    """The labels of one image. A `box` is in pixels of `view`, a view of that image."""

    def read(self, view: SlideView, box: PixelBox) -> ClassIndices:
        """Return the class index of each pixel of `box`."""

    def find_candidate_classes(self, view: SlideView, box: PixelBox) -> set[int]:
        """Return a superset of the classes in `box`. This is much faster than `read`."""


class RasterTruth(GroundTruth):
    """An array of `class_indices`, of any size, that covers the whole image."""

    def __init__(self, class_indices: ClassIndices) -> None:
        self._class_indices = class_indices
        self._is_sparse = np.mean(class_indices != UNANNOTATED) < _MAX_SPARSE_FRACTION

    def read(self, view: SlideView, box: PixelBox) -> ClassIndices:
        """Resample the array to the pixels of `box`, by nearest neighbour."""
        height, width = self._class_indices.shape
        if (height, width) == view.box.shape:
            return self._class_indices[box.slices]
        scale_y = height / view.box.height
        scale_x = width / view.box.width
        rows = ((np.arange(box.top, box.bottom) + 0.5) * scale_y).astype(int)
        columns = ((np.arange(box.left, box.right) + 0.5) * scale_x).astype(int)
        resampled = self._class_indices[np.ix_(rows, columns)]
        if self._is_sparse and scale_y > 1:
            # Downsampling would drop isolated points, so every labelled pixel is also scattered.
            source_box = box.scale_by(scale_x, scale_y)
            source = self._class_indices[source_box.slices]
            rows, columns = np.nonzero(source != UNANNOTATED)
            target_rows = (rows + source_box.top + 0.5) / scale_y - box.top
            target_columns = (columns + source_box.left + 0.5) / scale_x - box.left
            resampled[
                target_rows.clip(0, box.height - 1).astype(int),
                target_columns.clip(0, box.width - 1).astype(int),
            ] = source[rows, columns]
        return resampled

    def find_candidate_classes(self, view: SlideView, box: PixelBox) -> set[int]:
        """Return the classes of the array's pixels that `box` touches."""
        height, width = self._class_indices.shape
        source_box = box.scale_by(width / view.box.width, height / view.box.height)
        pixel_counts = np.bincount(self._class_indices[source_box.slices].ravel())
        return set(np.flatnonzero(pixel_counts[:UNANNOTATED]).tolist())


class PolygonTruth(GroundTruth):
    """Level-0 polygons with their values. Where `shapes` overlap, the smaller one takes precedence.

    Pixels in no shape have `outside_value`. `ignored_areas` are UNANNOTATED, and take precedence
    over all `shapes`. A `dtype` wider than a byte allows instance identifiers as values.
    """

    def __init__(
        self,
        shapes: Sequence[tuple[shapely.Geometry, int]],
        outside_value: int,
        dtype: DTypeLike = np.uint8,
        *,
        ignored_areas: Sequence[shapely.Geometry] = (),
    ) -> None:
        self._shapes = sorted(shapes, key=lambda shape: (-shape[0].area, shape[1]))
        self._shapes += [(area, UNANNOTATED) for area in ignored_areas]
        self._tree = shapely.STRtree([geometry for geometry, _ in self._shapes])
        self._outside_value = outside_value
        self._dtype = dtype

    def read(self, view: SlideView, box: PixelBox) -> ClassIndices:
        """Rasterise the shapes in `box`."""
        values = np.full(box.shape, self._outside_value, self._dtype)
        downsample = view.downsample
        for index in sorted(self._tree.query(convert_box_to_polygon(box, downsample))):
            geometry, value = self._shapes[index]
            left, top, right, bottom = map(int, geometry.bounds)
            bounds = PixelBox(left=left, top=top, right=right, bottom=bottom).expand_by(1)
            overlap = bounds.scale_by(1 / downsample.x, 1 / downsample.y) & box
            if overlap.area:
                is_inside = rasterise_geometry(geometry, overlap, downsample)
                values[overlap.get_slices_in(box)][is_inside] = value
        return values

    def find_candidate_classes(self, view: SlideView, box: PixelBox) -> set[int]:
        """Return the classes of the shapes that intersect `box`, and the class outside them."""
        polygon = convert_box_to_polygon(box, view.downsample)
        indices = self._tree.query(polygon, predicate="intersects")
        return {self._outside_value, *(self._shapes[index][1] for index in indices)} - {UNANNOTATED}


class PartialTruth(GroundTruth):
    """One part of a spatial split of `truth` into squares of `square_side` level-0 pixels.

    If `is_validation`, one square in five is labelled; otherwise the other four are.
    """

    def __init__(self, truth: GroundTruth, *, square_side: float, is_validation: bool) -> None:
        self._truth = truth
        self._square_side = square_side
        self._is_validation = is_validation

    def read(self, view: SlideView, box: PixelBox) -> ClassIndices:
        """Return the classes in `box`, with the other part's squares UNANNOTATED."""
        rows = np.arange(box.top, box.bottom)[:, None] * view.downsample.y // self._square_side
        columns = np.arange(box.left, box.right) * view.downsample.x // self._square_side
        is_validation_square = (2 * rows + columns) % 5 == 0  # no two are adjacent
        is_retained = is_validation_square == self._is_validation
        return np.where(is_retained, self._truth.read(view, box), np.uint8(UNANNOTATED))

    def find_candidate_classes(self, view: SlideView, box: PixelBox) -> set[int]:
        """Return the candidates of both parts."""
        return self._truth.find_candidate_classes(view, box)
