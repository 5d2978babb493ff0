"""The tissue labels of a stored result, read one chunk at a time."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.measurement.regions import Indices, extract_polygons
from pathseg.results.label_store import LabelStore
from pathseg.results.summary import Summary
from pathseg.typing import Float64Array, Mask, UInt8Array
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.rasterisation import convert_box_to_polygon, rasterise_geometry
from pathseg.utils.threads import MapFunction

_LABEL_VALUE_COUNT = 256


def select_labels(labels: UInt8Array, values: Sequence[int]) -> Mask:
    """Return the mask of those (H, W) `labels` that are among `values`; faster than `np.isin`."""
    lookup_table = np.zeros(_LABEL_VALUE_COUNT, np.uint8)
    lookup_table[list(values)] = 1
    return cv2.LUT(labels, lookup_table).view(np.bool_)


class StoredLabels:
    """The label store at `path`, of the result with `summary`. Geometry is in level-0 pixels.

    Attributes
    ----------
    label_count
        The number of classes, plus one for the background.
    downsample
        The size of a label pixel, in level-0 pixels.
    chunks
        The boxes, in label pixels, outside which all labels are 0.
    """

    def __init__(self, path: Path, summary: Summary, parallel_map: MapFunction) -> None:
        self.store = LabelStore.open(path)
        self.label_count = len(summary["classes"]) + 1
        self.downsample = Spacing(
            summary["input"]["width"] / self.store.box.width,
            summary["input"]["height"] / self.store.box.height,
        )
        self.chunks = self.store.list_written_chunks()
        self.parallel_map = parallel_map

    def get_enclosing_box(self, geometry: shapely.Geometry) -> PixelBox:
        """Return the label pixels around `geometry`, which must not be empty."""
        left, top, right, bottom = np.divide(
            geometry.bounds, (self.downsample.x, self.downsample.y) * 2
        )
        box = PixelBox(left=int(left), top=int(top), right=int(right) + 1, bottom=int(bottom) + 1)
        return box & self.store.box

    def convert_to_pixels(self, points: Float64Array) -> NDArray[np.int32]:
        """Return the column and row of the label pixel under each of (N, 2) `points`."""
        pixels = (points / (self.downsample.x, self.downsample.y)).astype(np.int32)
        return pixels.clip(0, np.array(self.store.box.shape[::-1], np.int32) - 1)

    def read_labels_at(self, points: Float64Array) -> UInt8Array:
        """Return the label at each of (N, 2) `points`."""
        pixels = self.convert_to_pixels(points)
        indices_by_chunk = group_pixels_by_tile(pixels, self.store.levels[0].chunks[::-1])
        labels = np.zeros(len(points), np.uint8)

        def read_chunk(chunk: PixelBox) -> None:
            indices = indices_by_chunk.get((chunk.left, chunk.top))
            if indices is not None:
                columns, rows = (pixels[indices] - (chunk.left, chunk.top)).T
                labels[indices] = self.store.read(chunk)[rows, columns]

        list(self.parallel_map(read_chunk, self.chunks))
        return labels

    def measure_areas(self, regions: Sequence[shapely.Geometry]) -> Float64Array:
        """Return the (R, `label_count`) area of each label in each of `regions`, in level-0 px².

        A pixel counts if its centre is in the region. The background's area is given as 0.
        """
        polygons = [extract_polygons(region) for region in regions]
        tree = shapely.STRtree(polygons)

        def count_chunk(chunk: PixelBox) -> dict[int, Float64Array]:
            chunk_polygon = convert_box_to_polygon(chunk, self.downsample)
            indices = tree.query(chunk_polygon, predicate="intersects")
            if not len(indices):
                return {}
            labels = self.store.read(chunk)
            covering_indices = tree.query(chunk_polygon, predicate="covered_by")
            counts = {}
            if len(covering_indices):
                counts = dict.fromkeys(covering_indices, self._count_labels(labels, None))
            for index in np.setdiff1d(indices, covering_indices):
                box = self.get_enclosing_box(polygons[index]) & chunk
                if box.area:
                    mask = rasterise_geometry(polygons[index], box, self.downsample)
                    counts[index] = self._count_labels(labels[box.get_slices_in(chunk)], mask)
            return counts

        pixel_counts = np.zeros((len(regions), self.label_count))
        for counts_by_region in self.parallel_map(count_chunk, self.chunks):
            for index, counts in counts_by_region.items():
                pixel_counts[index] += counts
        pixel_counts[:, 0] = 0
        return pixel_counts * self.downsample.x * self.downsample.y

    def _count_labels(self, labels: UInt8Array, mask: Mask | None) -> Float64Array:
        """Return the histogram. OpenCV's is in float32, which is exact for a chunk of 4096² px."""
        byte_mask = None if mask is None else mask.view(np.uint8)
        histogram = cv2.calcHist(
            [labels], [0], byte_mask, [self.label_count], [0, self.label_count]
        )
        return histogram.ravel().astype(float)


def group_pixels_by_tile(
    pixels: NDArray[np.int32], tile_size: Sequence[int]
) -> dict[tuple[int, int], Indices]:
    """Return the indices of (N, 2) `pixels` in each tile of a grid, by the tile's left and top."""
    if not len(pixels):
        return {}
    corners = pixels // tile_size * tile_size
    keys = corners[:, 1].astype(np.int64) << 32 | corners[:, 0]
    order = np.argsort(keys, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return {tuple(corners[group[0]].tolist()): group for group in groups}
