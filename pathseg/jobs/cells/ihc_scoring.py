"""The IHC scores of a slide's regions, over their tumour cells if the marker requires that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathseg.cells.ihc import GRADES, find_hot_spots, ihc_scores
from pathseg.cells.marker_scores import HER2_SCORES, Score, compute_marker_scores, count_grades
from pathseg.cells.markers import MARKER_PROFILES
from pathseg.errors import Parameter, SlideError
from pathseg.jobs.cells.ihc_grading import SlideGrades
from pathseg.jobs.cells.slide_cell_index import SlideCellIndex
from pathseg.jobs.cells.tissue_lookup import TissueLookup
from pathseg.measurement.class_roles import select_tumour_cells
from pathseg.methods.nuclei.plan import CellPlan
from pathseg.results.summary import HotSpotSummary, IhcSummary
from pathseg.settings.error_messages import suggest_choice
from pathseg.typing import UInt8Array

type CellIndices = NDArray[np.intp]  # into a `SlideCellIndex`

_MIN_RELIABLE_CELLS = 100
_SEVERAL_CORES_REASON = "the cells lie in several cores, which are scored separately"
_NO_SCORE = Score(unit="")


class TumourClass(NamedTuple):
    """The class that IHC scores are restricted to. At most one of the indices is set."""

    cell_class_index: int | None = None
    tissue_class_index: int | None = None


def find_tumour_class(plan: CellPlan, tissue: TissueLookup | None, input_name: str) -> TumourClass:
    """Find the cell class, or else the tissue class, named `ihc.tumour_class` or a default name.

    A marker of immune cells has no such class. Otherwise, raise `SlideError` if that setting names
    no class. Without it, labels of tissue that is out of distribution for their model are not used.
    """
    requested_name = plan.ihc.tumour_class
    profile = MARKER_PROFILES[plan.ihc.marker]
    if not profile.is_tumour_marker:
        return TumourClass()
    cell_names = [cell_class.name for cell_class in plan.classes]
    tissue_names = tissue.class_names if tissue else []
    cell_classes, tissue_labels = select_tumour_cells(
        cell_names,
        tissue_names,
        [requested_name] if requested_name else [],
        ood_fraction=tissue.ood_fraction if tissue else 0,
        tissue_model_name=tissue.model_name if tissue else "",
        is_nuclear_marker=(plan.ihc.compartment or profile.compartment) == "nucleus",
    )
    if cell_classes:
        return TumourClass(cell_class_index=cell_classes[0])
    if tissue_labels:
        return TumourClass(tissue_class_index=tissue_labels[0] - 1)
    if requested_name:
        raise SlideError(
            t"{input_name}: {Parameter('ihc.tumour_class', requested_name)} is not a class of the "
            t"cell model, nor of a `segment` result in the same directory. "
            t"{suggest_choice(requested_name, cell_names + tissue_names)}"
        )
    return TumourClass()


def list_score_warnings(scores: IhcSummary) -> list[str]:
    """Return the warnings about a slide's `scores`: one that is missing, or is imprecise."""
    warnings = []
    reason = scores.get("reason")
    if reason and reason != _SEVERAL_CORES_REASON:
        warnings.append(f"The slide has no IHC score: {reason}.")
    elif scores["cells"] < _MIN_RELIABLE_CELLS:
        warnings.append(f"The scores rest on only {scores['cells']} cells; see their interval.")
    if "her2_score" in scores and scores["over"] == "all nuclei":
        warnings.append(
            "The HER2 score is over all cells, and is too low if few of them are tumour. Run "
            "`pathseg segment` first, or give an ROI."
        )
    return warnings


class IhcScorer:
    """Scores groups of `cells`, given their `slide_grades` and `class_indices`.

    Where `tumour` names a class, only its cells are scored. `core_indices` holds each cell's core
    of a microarray, or -1.
    """

    def __init__(
        self,
        plan: CellPlan,
        cells: SlideCellIndex,
        *,
        slide_grades: SlideGrades,
        class_indices: UInt8Array,
        core_indices: NDArray[np.int32],
        tissue: TissueLookup | None,
        tumour: TumourClass,
    ) -> None:
        self._plan = plan
        self._cells = cells
        self._protocol, self._grades = slide_grades
        self._class_indices = class_indices
        self._core_indices = core_indices
        self._tissue = tissue
        self._tissue_labels = cells.read_column("tissue")
        self._tumour = tumour

    def score_region(
        self,
        indices: CellIndices,
        region_names: Sequence[str],
        tissue_index: int | None,
        *,
        area_mm2: float | None,
    ) -> IhcSummary:
        """Score the cells at `indices`, which are those in the `area_mm2` of all `region_names`.

        `tissue_index` is the region's tissue class, if it is one.
        """
        protocol = self._protocol
        indices, description, is_tumour = self._select_cells(indices, region_names, tissue_index)
        grade_counts = count_grades(self._grades[indices])
        scores = compute_marker_scores(
            grade_counts, protocol, area_mm2=area_mm2, is_tumour=is_tumour
        )
        core_indices = self._core_indices[indices]
        if len(np.unique(core_indices[core_indices >= 0])) > 1:
            scores = dict.fromkeys(scores, _NO_SCORE._replace(reason=_SEVERAL_CORES_REASON))

        percent_positive = scores["percent_positive"]
        h_score = scores.get("h_score", _NO_SCORE)
        has_allred = scores.get("allred", _NO_SCORE).value is not None
        has_hot_spots = protocol.has_hot_spots and percent_positive.value is not None
        summary: IhcSummary = {
            "marker": protocol.marker,
            "compartment": protocol.compartment,
            "thresholds": list(protocol.thresholds),
            "over": description,
            "cells": len(indices),
            "grades": dict(zip(GRADES, grade_counts, strict=True)),
            "percent_positive": percent_positive.value,
            "interval": percent_positive.interval,
            "h_score": h_score.value,
            "h_score_interval": h_score.interval,
            "allred": ihc_scores(grade_counts)["allred"] if has_allred else None,
            "hot_spots": self._list_hot_spots(indices) if has_hot_spots else [],
            "reason": scores[protocol.score_names[0]].reason,
        }
        if score := scores.get("her2_score"):
            summary["her2_score"] = None if score.value is None else HER2_SCORES[int(score.value)]
        if score := scores.get("tumour_proportion_score"):
            summary["tumour_proportion_score"] = score.value
        if score := scores.get("positive_per_mm2"):
            summary["positive_per_mm2"] = score.value
            summary["positive_per_mm2_interval"] = score.interval
        return summary

    def _select_cells(
        self, indices: CellIndices, region_names: Sequence[str], tissue_index: int | None
    ) -> tuple[CellIndices, str, bool]:
        """Return the cells to score, their description, and whether they count as tumour."""
        cell_class, tissue_class = self._tumour
        population = "nuclei"
        is_tumour = bool(self._plan.rois) and tissue_index is None
        if cell_class is not None:
            indices = indices[self._class_indices[indices] == cell_class]
            population = f"{self._plan.classes[cell_class].name} cells"
            is_tumour = True
        elif self._tissue and tissue_class is not None and tissue_index in (None, tissue_class):
            indices = indices[self._tissue_labels[indices] == tissue_class + 1]
            tumour_name = self._tissue.class_names[tissue_class]
            region_names = list(dict.fromkeys([tumour_name, *region_names]))
            if self._tissue.is_limited_to_other_roi(self._plan.roi_digest):
                region_names.append("the segmented ROI")
            is_tumour = True
        description = " in ".join([population, *region_names])
        return indices, "all nuclei" if description == "nuclei" else description, is_tumour

    def _list_hot_spots(self, indices: CellIndices) -> list[HotSpotSummary]:
        is_positive = self._grades[indices] > 0
        hot_spots: list[HotSpotSummary] = []
        for spot in find_hot_spots(self._cells.points[indices], is_positive, self._plan.ihc):
            x, y = (spot.centre / self._cells.pixel_size).round(1).tolist()
            percent_positive = 100 * spot.positive_count / spot.cell_count
            hot_spots.append(
                {"x": x, "y": y, "cells": spot.cell_count, "percent_positive": percent_positive}
            )
        return hot_spots
