"""The part of a slide in which cells were detected: the denominator of their densities."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from pathseg.measurement.regions import trace_polygons
from pathseg.measurement.stored_labels import StoredLabels
from pathseg.results.file_names import CELLS_MASK_PNG
from pathseg.results.result import Result
from pathseg.results.summary import Summary
from pathseg.typing import Float64Array, Mask

UM2_PER_MM2 = 1e6


def compute_area_scale(summary: Summary) -> float:
    """Return the area of a level-0 pixel in mm², or 1 if the pixel size is unknown."""
    mpp = summary["input"]["mpp"]
    return math.prod(mpp) / UM2_PER_MM2 if mpp else 1


class AnalysedArea:
    """Where the cells of `result`, which has `labels`, were detected.

    `segment` and `cells` may each have been limited to an ROI. `rois_by_digest` holds the geometry
    of those that are known. Geometry is in level-0 pixels.

    Attributes
    ----------
    is_located : bool
        False if the cells were limited to an ROI that is unknown, and was not that of the labels.
    """

    def __init__(
        self,
        result: Result,
        labels: StoredLabels | None,
        rois_by_digest: Mapping[str, shapely.Geometry],
    ) -> None:
        self._result = result
        self._labels = labels
        cell_digest = result.summary["cells"]["settings"]["roi"]
        label_digest = result.summary["settings"]["roi"] if labels else None
        self._cell_roi = rois_by_digest.get(cell_digest)
        self._label_roi = rois_by_digest.get(label_digest or "")
        self._covers_labels = cell_digest in (None, label_digest)
        self._is_within_labels = labels is not None and label_digest in (None, cell_digest)
        self.is_located = self._covers_labels or self._cell_roi is not None

    def measure_regions(
        self, regions: Sequence[shapely.Geometry], label_areas: Float64Array, *, has_cores: bool
    ) -> Float64Array:
        """Return `CellTally.analysed_areas` of `regions`, which have (R, L) `label_areas` in px².

        Unless the result `has_cores`, the first of `regions` must be the whole slide.
        """
        summary = self._result.summary
        areas = self._measure_pixel_areas(regions, label_areas) * compute_area_scale(summary)
        stored_area = summary["cells"]["area_mm2"]
        if not has_cores and stored_area is not None and not self._labels:
            areas[0, 0] = stored_area  # exactly as `cells` has counted it
        return areas

    def _measure_pixel_areas(
        self, regions: Sequence[shapely.Geometry], label_areas: Float64Array
    ) -> Float64Array:
        if not self.is_located:
            return np.full_like(label_areas, math.nan)
        areas = label_areas.copy()
        if self._cell_roi is not None:
            regions = list(shapely.intersection(regions, self._cell_roi))
        if self._labels and not self._covers_labels:
            areas = self._labels.measure_areas(regions)
        if not self._is_within_labels:
            tissue = self._unlabelled_tissue
            areas[:, 0] = math.nan if tissue is None else _measure_overlaps(regions, tissue)
        return areas

    def find_covered(self, outlines: NDArray[np.object_]) -> Mask:
        """Return the mask of those `outlines` of labelled objects that lie wholly in this area."""
        if self._covers_labels or self._cell_roi is None:
            return np.full(len(outlines), self._covers_labels)
        return shapely.covers(self._cell_roi, outlines)

    @cached_property
    def _unlabelled_tissue(self) -> shapely.STRtree | None:
        """The polygons of the readable tissue outside the labels' ROI; None if they are unknown."""
        summary = self._result.summary
        if CELLS_MASK_PNG not in summary["files"] or (self._labels and self._label_roi is None):
            return None
        with Image.open(self._result.file(CELLS_MASK_PNG)) as image:
            is_tissue = np.asarray(image) > 0
        slide_size = (summary["input"]["width"], summary["input"]["height"])
        pixel_size = np.divide(slide_size, is_tissue.shape[::-1])
        polygons, _ = trace_polygons(is_tissue, origin=(0, 0), pixel_size=pixel_size)
        unreadable_boxes = summary["cells"].get("unreadable", {}).get("boxes", [])
        excluded = [
            shapely.box(x, y, x + width, y + height) for x, y, width, height in unreadable_boxes
        ]
        if excluded or self._label_roi is not None:
            polygons = shapely.difference(polygons, shapely.union_all([*excluded, self._label_roi]))
        return shapely.STRtree(polygons)


def _measure_overlaps(regions: Sequence[shapely.Geometry], tree: shapely.STRtree) -> list[float]:
    """Return the area of each of `regions` that the disjoint polygons of `tree` cover."""
    return [
        shapely.area(shapely.intersection(tree.geometries[tree.query(region)], region)).sum()
        for region in regions
    ]
