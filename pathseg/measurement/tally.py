"""The additive counts of a region. Adding them pools regions, cores or a patient's slides."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pathseg.typing import Float64Array

MIXED_POPULATION = "mixed"


@dataclass(frozen=True, slots=True, kw_only=True)
class CellTally:
    """The cells of a region. L is the number of tissue labels, with the background.

    Attributes
    ----------
    analysed_areas
        (L,) the area in which cells were detected, by label, in the unit of `Tally.label_areas`.
        Label 0 is tissue that has no labels. An area is NaN if the result does not record it.
    class_counts
        By cell class.
    lymphocyte_counts
        (L,) by tissue label.
    grade_counts
        By IHC grade, of the scored cells.
    population
        Which cells are scored, as in "nuclei in tumour".
    is_tumour
        Whether those were selected as tumour: by cell class, tissue class or ROI.
    hot_spot_percent
        The percentage of positive cells in the best hot spot. NaN if there is none, and None if
        hot spots do not apply.
    """

    analysed_areas: Float64Array
    class_counts: NDArray[np.int64]
    lymphocyte_counts: NDArray[np.int64]
    grade_counts: NDArray[np.int64]
    population: str
    is_tumour: bool
    hot_spot_percent: float | None = None

    def __add__(self, other: CellTally) -> CellTally:
        hot_spot_percent = None
        if self.hot_spot_percent is not None and other.hot_spot_percent is not None:
            hot_spot_percent = float(np.fmax(self.hot_spot_percent, other.hot_spot_percent))
        return CellTally(
            analysed_areas=self.analysed_areas + other.analysed_areas,
            class_counts=self.class_counts + other.class_counts,
            lymphocyte_counts=self.lymphocyte_counts + other.lymphocyte_counts,
            grade_counts=self.grade_counts + other.grade_counts,
            population=self.population if self.population == other.population else MIXED_POPULATION,
            is_tumour=self.is_tumour and other.is_tumour,
            hot_spot_percent=hot_spot_percent,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Tally:
    """All that the measures of a region are computed from.

    Attributes
    ----------
    label_areas
        The area of each tissue label: in mm², or in level-0 pixels without a pixel size.
    cells
        None if there are no cells to count; `cell_reason` then says why.
    object_sums
        The number of objects; then that of whole objects, and the sums of their areas, lumen
        fractions and circularities. None if no objects were requested.
    reason
        Why the region cannot be measured at all, or "".
    """

    label_areas: Float64Array
    cells: CellTally | None = None
    cell_reason: str = ""
    object_sums: Float64Array | None = None
    reason: str = ""

    def __add__(self, other: Tally) -> Tally:
        """Pool two disjoint regions. One that cannot be measured adds nothing."""
        if self.reason or other.reason:
            return self if other.reason else other
        cells = (
            self.cells + other.cells if self.cells and other.cells else self.cells or other.cells
        )
        object_sums = None
        if self.object_sums is not None and other.object_sums is not None:
            object_sums = self.object_sums + other.object_sums
        return replace(
            self,
            label_areas=self.label_areas + other.label_areas,
            cells=cells,
            object_sums=object_sums,
        )
