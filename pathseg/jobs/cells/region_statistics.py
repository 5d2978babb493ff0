"""Counts, densities, graph features and IHC scores: of all cells, by tissue class, ROI and core."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pathseg.blocks.block_record import BlockRecord
from pathseg.cells.graphs import architecture
from pathseg.jobs.cells.ihc_grading import grade_slide
from pathseg.jobs.cells.ihc_scoring import (
    CellIndices,
    IhcScorer,
    TumourClass,
    list_score_warnings,
)
from pathseg.jobs.cells.slide_cell_index import SlideCellIndex
from pathseg.jobs.cells.tissue_lookup import TissueLookup
from pathseg.measurement.measures import compute_density
from pathseg.measurement.regions import find_points_in_regions
from pathseg.methods.nuclei.plan import CellPlan
from pathseg.results.cores import Core, assign_points_to_cores
from pathseg.results.summary import CellClassCount, CellCounts, RegionCounts, SlideCounts
from pathseg.typing import UInt8Array
from pathseg.utils.threads import MapFunction


class RegionStatistics:
    """Assigns `cells`, which have `class_indices`, to the classes of `tissue` and the plan's ROIs.

    Each of a microarray's `cores` is a region too. IHC scores are restricted to `tumour`.

    Attributes
    ----------
    grades : (N,) array or None
        Each cell's index into `GRADES`; None unless an IHC marker is scored.
    """

    def __init__(
        self,
        plan: CellPlan,
        cells: SlideCellIndex,
        *,
        class_indices: UInt8Array,
        tissue: TissueLookup | None,
        tumour: TumourClass,
        cores: Sequence[Core],
    ) -> None:
        self._plan = plan
        self._cells = cells
        self._class_indices = class_indices
        self._tissue = tissue
        points = cells.points / cells.pixel_size
        self._indices_by_roi = find_points_in_regions(points, list(plan.rois.values()))
        self._cores = cores
        self._core_indices = np.full(len(cells), -1, np.int32)
        if cores:
            self._core_indices = assign_points_to_cores(cores, points)
        slide_grades, self._grading_warnings = (
            grade_slide(cells, plan.ihc) if plan.stain == "ihc" else (None, [])
        )
        self.grades = slide_grades.grades if slide_grades else None
        self._ihc_scorer = None
        if slide_grades:
            self._ihc_scorer = IhcScorer(
                plan,
                cells,
                slide_grades=slide_grades,
                class_indices=class_indices,
                core_indices=self._core_indices,
                tissue=tissue,
                tumour=tumour,
            )

    def compute_roi_numbers(self) -> NDArray[np.int32]:
        """Return the number, from 1, of the smallest ROI that contains each cell; else 0."""
        roi_numbers = np.zeros(len(self._cells), np.int32)
        largest_first = np.argsort([-roi.area for roi in self._plan.rois.values()], kind="stable")
        for index in largest_first:
            roi_numbers[self._indices_by_roi[index]] = index + 1
        return roi_numbers

    def summarise(self, records: Sequence[BlockRecord], parallel_map: MapFunction) -> SlideCounts:
        """Return the statistics of all cells and of each region. `records` give the areas."""
        tissue_names = self._tissue.class_names if self._tissue else []
        pixels_by_label = np.zeros(len(tissue_names) + 1)
        pixels_by_roi = Counter[str]()
        for record in records:
            pixels_by_label[: len(record.pixels)] += record.pixels
            pixels_by_roi.update(record.roi_pixels)

        enclosing_names = ["the ROI"] if self._plan.rois else []
        all_indices = np.arange(len(self._cells))
        non_tissue_labels = self._tissue.non_tissue_labels if self._tissue else []
        tissue_pixel_count = np.delete(pixels_by_label, non_tissue_labels).sum()
        total = self._count_cells(all_indices, tissue_pixel_count, enclosing_names, parallel_map)
        regions: list[RegionCounts] = []
        tissue_labels = self._cells.read_column("tissue")
        for index, name in enumerate(tissue_names):
            counts = self._count_cells(
                np.flatnonzero(tissue_labels == index + 1),
                pixels_by_label[index + 1],
                [name, *enclosing_names],
                parallel_map,
                tissue_index=index,
            )
            regions.append({"kind": "tissue", "name": name, **counts})
        for index, name in enumerate(self._plan.rois):
            indices = self._indices_by_roi[index]
            counts = self._count_cells(indices, pixels_by_roi[str(index)], [name], parallel_map)
            regions.append({"kind": "roi", "name": name, **counts})
        for index, core in enumerate(self._cores):
            counts = self._count_cells(
                np.flatnonzero(self._core_indices == index),
                pixels_by_roi[str(len(self._plan.rois) + index)],
                [core.name, *enclosing_names],
                parallel_map,
            )
            regions.append({"kind": "core", "name": core.name, **counts})
        return {**total, "regions": regions}

    def list_warnings(self, counts: SlideCounts) -> list[str]:
        """Return the warnings that go with `counts`, the result of `summarise`."""
        warnings = []
        if self._tissue and self._tissue.is_limited_to_other_roi(self._plan.roi_digest):
            warnings.append(
                "The tissue was labelled only inside another ROI, so counts and scores by tissue "
                "class cover only that."
            )
        warnings += self._grading_warnings
        if counts["ihc"] and counts["count"]:
            warnings += list_score_warnings(counts["ihc"])
        return warnings

    def _count_cells(
        self,
        indices: CellIndices,
        pixel_count: float,
        region_names: Sequence[str],
        parallel_map: MapFunction,
        tissue_index: int | None = None,
    ) -> CellCounts:
        """Summarise the cells at `indices`, which lie in an area of `pixel_count` grid pixels.

        `region_names` and `tissue_index` are as for `IhcScorer.score_region`.
        """
        plan = self._plan
        area_mm2 = plan.grid.compute_area_mm2(float(pixel_count))
        class_counts = np.bincount(self._class_indices[indices], minlength=len(plan.classes))
        classes: list[CellClassCount] = [
            {
                "name": cell_class.name,
                "colour": cell_class.colour,
                "count": count,
                "per_mm2": compute_density(count, area_mm2),
            }
            for cell_class, count in zip(plan.classes, class_counts.tolist(), strict=True)
        ]
        ihc = None
        if self._ihc_scorer:
            ihc = self._ihc_scorer.score_region(
                indices, region_names, tissue_index, area_mm2=area_mm2
            )
        return {
            "count": len(indices),
            "area_mm2": area_mm2,
            "per_mm2": compute_density(len(indices), area_mm2),
            "classes": classes,
            "ihc": ihc,
            "architecture": architecture(
                self._cells.points[indices],
                longest=plan.cell_settings.neighbour_um,
                parallel_map=parallel_map,
            ),
        }
