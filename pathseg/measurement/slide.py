"""The tally of each region of one stored result."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from pathseg.cells.ihc import find_hot_spots
from pathseg.cells.marker_scores import count_grades
from pathseg.cells.markers import ScoringProtocol
from pathseg.measurement.analysed_area import UM2_PER_MM2, AnalysedArea, compute_area_scale
from pathseg.measurement.class_roles import ClassRoles
from pathseg.measurement.cohort_inputs import build_requested_protocol
from pathseg.measurement.measures import (
    MeasureContext,
)
from pathseg.measurement.objects import SlideObjects, find_objects
from pathseg.measurement.regions import Indices, find_points_in_regions
from pathseg.measurement.roi_sources import SlideRois
from pathseg.measurement.slide_regions import Region, RegionKind, SlideRegions
from pathseg.measurement.stored_cells import ROI_POPULATION, StoredCells
from pathseg.measurement.stored_labels import StoredLabels
from pathseg.measurement.tally import CellTally, Tally
from pathseg.results.cores import Core, read_cores
from pathseg.results.file_names import (
    CELLS_MASK_PNG,
    CELLS_PARQUET,
    LABELS_ZARR,
    ORIGINAL_LABELS_ZARR,
)
from pathseg.results.integrity import check_files
from pathseg.results.result import Result
from pathseg.settings.schema import IhcSettings, Settings
from pathseg.typing import Float64Array, Mask
from pathseg.utils.threads import MapFunction

_HOT_SPOT_KINDS = {"slide", "core", "roi"}
_NO_INDICES = np.empty(0, np.intp)


class RegionTally(NamedTuple):
    """The `tally` of a region. Only tissue classes, which have a `label`, and ROIs have a name."""

    kind: RegionKind
    tally: Tally
    name: str = ""
    label: int | None = None


class Specimen(NamedTuple):
    """A slide or one `core`: the tissue of one patient, and one row of the wide table."""

    core: Core | None
    regions: list[RegionTally]


class SlideMeasurer:
    """Finds the regions of `result` and of its `rois`. Raises `ResultError` if a file is damaged.

    Attributes
    ----------
    context : MeasureContext
    cells : StoredCells or None
    objects : SlideObjects or None
    regions : list of Region
    cell_distances : (N,) array or None
        Each cell's signed distance to the invasive front, in µm, if there is a tumour bed.
    """

    def __init__(
        self, result: Result, rois: SlideRois, settings: Settings, parallel_map: MapFunction
    ) -> None:
        summary = result.summary
        read_files = (LABELS_ZARR, ORIGINAL_LABELS_ZARR, CELLS_PARQUET, CELLS_MASK_PNG)
        check_files(result.folder, summary, read_files)
        self._result = result
        self._settings = settings
        self._mpp = np.array(summary["input"]["mpp"]) if summary["input"]["mpp"] else None
        self._cores = read_cores(result.folder, summary)
        roles = ClassRoles.from_summary(summary, settings.measurement)
        self._labels = None
        if roles.has_labels:
            self._labels = StoredLabels(result.file(LABELS_ZARR), summary, parallel_map)

        self.cells = self._analysed_area = protocol = None
        if "cells" in summary:
            protocol = ScoringProtocol.from_summary(summary["cells"], settings.ihc.thresholds)
            self.cells = StoredCells.read(result, self._labels, roles, protocol, settings)
            self._analysed_area = AnalysedArea(result, self._labels, rois.by_digest)
        self._points = self.cells.points if self.cells else np.empty((0, 2))
        min_nest_mm2 = settings.measurement.min_nest_um2 / UM2_PER_MM2
        self.context = MeasureContext(
            roles=roles,
            has_pixel_size=self._mpp is not None,
            protocol=protocol,
            requested_protocol=build_requested_protocol(summary),
            min_tumour_area=0 if self._mpp is None else min_nest_mm2,
            lymphocyte_description=self.cells.lymphocyte_description if self.cells else "",
        )
        self.objects: SlideObjects | None = None
        if self._labels and roles.object_labels:
            self.objects = find_objects(
                self._labels, roles, settings.measurement, mpp=self._mpp, cell_points=self._points
            )
        slide_regions = SlideRegions(
            shapely.box(0, 0, summary["input"]["width"], summary["input"]["height"]),
            mpp=self._mpp,
            cores=self._cores,
            rois=rois,
            labels=self._labels,
            roles=roles,
            cell_points=self._points,
            settings=settings.measurement,
        )
        self.regions = slide_regions.regions
        self.cell_distances = slide_regions.cell_distances

    def count_specimens(self) -> list[Specimen]:
        """Return the tallies of the slide or, if it is a microarray, of each of its cores."""
        regions_by_core: dict[str, list[RegionTally]] = {}
        for region, tallies in zip(self.regions, self._count_regions(), strict=True):
            counted = regions_by_core.setdefault(region.core.name if region.core else "", [])
            counted += tallies
            if region.kind == "outer_margin":
                counted.append(
                    RegionTally("invasive_margin", counted[-2].tally + counted[-1].tally)
                )
        if not self._cores:
            return [Specimen(None, regions_by_core[""])]
        return [Specimen(core, regions_by_core[core.name]) for core in self._cores]

    def find_analysed_objects(self, objects: SlideObjects) -> Mask:
        """Return the mask of those `objects` in all of which cells were detected."""
        if self._analysed_area is None or not len(self._points):
            return np.zeros(len(objects.outlines), np.bool_)
        return self._analysed_area.find_covered(objects.outlines)

    def _count_regions(self) -> Iterator[list[RegionTally]]:
        """Yield each region's tally, and then, for a specimen, those of its tissue classes."""
        roles = self.context.roles
        geometries = [region.geometry for region in self.regions]
        areas = np.zeros((len(geometries), 1))
        if self._labels:
            areas = self._labels.measure_areas(geometries)
        area_scale = compute_area_scale(self._result.summary)
        analysed_areas = np.zeros_like(areas)
        if self._analysed_area:
            analysed_areas = self._analysed_area.measure_regions(
                geometries, areas, has_cores=bool(self._cores)
            )
        object_sums = self._sum_objects(geometries)

        for index, region in enumerate(self.regions):
            tally = Tally(
                label_areas=areas[index] * area_scale,
                cell_reason=self._find_missing_cells_reason(region),
                object_sums=object_sums.get(index),
                reason=region.reason,
            )
            labels = range(1, len(roles.label_names)) if region.kind in {"slide", "core"} else ()
            yield [
                RegionTally(
                    region.kind if label is None else "tissue",
                    replace(tally, cells=self._count_cells(region, analysed_areas[index], label))
                    if not tally.cell_reason
                    else tally,
                    region.name if label is None else roles.label_names[label],
                    label,
                )
                for label in (None, *labels)
            ]

    def _find_missing_cells_reason(self, region: Region) -> str:
        if self._analysed_area is None:
            return "the result has no cells; run `pathseg cells`"
        if not len(self._points):
            return "no cells were found on the slide"
        if not self._analysed_area.is_located and region.kind != "slide":
            return "cells were detected only in an ROI that is not stored; give that ROI again"
        return ""

    def _count_cells(self, region: Region, areas: Float64Array, label: int | None) -> CellTally:
        """Count the cells of `region`; only those on the tissue class `label`, if it is given."""
        cells = self.cells
        assert cells is not None
        indices = region.cell_indices
        if label is not None:
            indices = indices[cells.tissue_labels[indices] == label]
        lymphocytes = _NO_INDICES
        if cells.is_lymphocyte is not None:
            lymphocytes = indices[cells.is_lymphocyte[indices]]
        scored, population, is_tumour = self._select_scored_cells(indices, region, label)
        has_hot_spots = label is None and region.kind in _HOT_SPOT_KINDS
        class_count = len(self.context.roles.cell_class_names)
        return CellTally(
            analysed_areas=areas,
            class_counts=np.bincount(cells.class_indices[indices], minlength=class_count),
            lymphocyte_counts=np.bincount(cells.tissue_labels[lymphocytes], minlength=len(areas)),
            grade_counts=np.array(count_grades(cells.grades[scored])),
            population=population,
            is_tumour=is_tumour,
            hot_spot_percent=self._find_hot_spot_percent(cells, scored) if has_hot_spots else None,
        )

    def _select_scored_cells(
        self, indices: Indices, region: Region, label: int | None
    ) -> tuple[Indices, str, bool]:
        """Return those of `indices` that are scored, their description, and if they are tumour."""
        cells = self.cells
        assert cells is not None
        tumour = cells.tumour
        if label is not None and not tumour.cell_classes:
            name = self.context.roles.label_names[label]
            return indices, f"nuclei in {name}", label in tumour.tissue_labels
        if cells.is_tumour is not None:
            return indices[cells.is_tumour[indices]], cells.tumour_description, True
        if region.kind == "roi":
            return indices, ROI_POPULATION, True
        return indices, cells.tumour_description, False

    def _find_hot_spot_percent(self, cells: StoredCells, indices: Indices) -> float | None:
        protocol = self.context.protocol
        if protocol is None or not protocol.has_hot_spots or self._mpp is None:
            return None
        stored_settings = self._result.summary["cells"]["settings"]["ihc"]
        settings = IhcSettings(
            **stored_settings | self._settings.ihc.model_dump(exclude_unset=True)
        )
        spots = find_hot_spots(
            cells.points[indices] * self._mpp, cells.grades[indices] > 0, settings
        )
        return 100 * spots[0].positive_count / spots[0].cell_count if spots else math.nan

    def _sum_objects(self, geometries: Sequence[shapely.Geometry]) -> Mapping[int, Float64Array]:
        """Return `Tally.object_sums` by region index. An object counts where its centroid is."""
        if self.objects is None:
            return {}
        shapes = self.objects.shapes
        areas = shapes["area_px2" if self._mpp is None else "area_um2"]
        ones = np.ones(len(areas))
        values = np.c_[ones, ones, areas, shapes["lumen_fraction"], shapes["circularity"]]
        values[self.objects.is_truncated, 1:] = 0
        indices_by_region = find_points_in_regions(self.objects.centres, geometries)
        return {index: values[rows].sum(axis=0) for index, rows in enumerate(indices_by_region)}
