"""The cells of a stored result, with their current tissue labels and their IHC grades."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow
import pyarrow.compute
from numpy.typing import NDArray
from pyarrow.parquet import ParquetFile

from pathseg.cells.markers import ScoringProtocol, grade_cells
from pathseg.measurement.class_roles import ClassRoles, TumourCells, select_tumour_cells
from pathseg.measurement.stored_labels import StoredLabels
from pathseg.results.file_names import CELLS_PARQUET, ORIGINAL_LABELS_ZARR
from pathseg.results.result import Result
from pathseg.settings.schema import Settings
from pathseg.typing import Float64Array, Mask, UInt8Array

ROI_POPULATION = "nuclei in the ROI"


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredCells:
    """N cells, without those on tissue that a correction has erased.

    Attributes
    ----------
    points
        (N, 2) centres, in level-0 pixels.
    tissue_labels
        From the labels as they are now, which may be newer than the cells.
    grades
        Indices into `GRADES`; all 0 without a protocol.
    tumour, is_tumour
        The mask is None if no class or ROI selects tumour cells, or if the marker is not of those.
    is_lymphocyte
        None if neither a class nor a marker selects lymphocytes.
    tumour_description, lymphocyte_description
        Which cells those masks select, as in "nuclei in tumour".
    """

    ids: NDArray[np.int64]
    points: Float64Array
    class_indices: UInt8Array
    tissue_labels: UInt8Array
    grades: UInt8Array
    tumour: TumourCells
    is_tumour: Mask | None
    is_lymphocyte: Mask | None
    tumour_description: str
    lymphocyte_description: str

    @classmethod
    def read(
        cls,
        result: Result,
        labels: StoredLabels | None,
        roles: ClassRoles,
        protocol: ScoringProtocol | None,
        settings: Settings,
    ) -> Self:
        """Read the cells of `result`, and grade them by `protocol`, if there is one."""
        stain_names = protocol.column_names if protocol else ()
        with ParquetFile(result.file(CELLS_PARQUET), read_dictionary=["class"]) as parquet_file:
            table = parquet_file.read(["id", "x", "y", "class", *stain_names], use_threads=False)
        points = np.c_[table["x"].to_numpy(), table["y"].to_numpy()]
        tissue_labels = labels.read_labels_at(points) if labels else np.zeros(len(points), np.uint8)
        if labels and ORIGINAL_LABELS_ZARR in result.summary["files"]:
            original_path = result.file(ORIGINAL_LABELS_ZARR)
            original = StoredLabels(original_path, result.summary, labels.parallel_map)
            is_kept = (tissue_labels > 0) | (original.read_labels_at(points) == 0)
            table, points, tissue_labels = (
                table.filter(is_kept),
                points[is_kept],
                tissue_labels[is_kept],
            )

        class_names = pyarrow.array(roles.cell_class_names, pyarrow.string())
        class_indices = pyarrow.compute.index_in(table["class"], class_names).to_numpy()
        grades = np.zeros(len(points), np.uint8)
        if protocol:
            grades = grade_cells({name: table[name].to_numpy() for name in stain_names}, protocol)

        tumour = TumourCells([], [])
        is_tumour, tumour_description = None, "all nuclei"
        is_lymphocyte, lymphocyte_description = None, ""
        if roles.lymphocyte_classes:
            is_lymphocyte = np.isin(class_indices, roles.lymphocyte_classes)
            lymphocyte_description = _describe_classes(roles, roles.lymphocyte_classes)
        if protocol and not protocol.profile.is_tumour_marker:
            is_lymphocyte, lymphocyte_description = grades > 0, f"{protocol.marker}-positive cells"
        elif protocol:
            stated_compartment = result.summary["cells"]["settings"]["ihc"].get("compartment")
            tumour = select_tumour_cells(
                roles.cell_class_names,
                roles.label_names[1:],
                settings.measurement.tumour_class or _get_stored_tumour_class(result),
                ood_fraction=result.summary.get("trust", {}).get("unfamiliar_share") or 0,
                tissue_model_name=result.summary["model"]["name"],
                is_nuclear_marker=(stated_compartment or protocol.profile.compartment) == "nucleus",
            )
            if tumour.cell_classes:
                is_tumour = np.isin(class_indices, tumour.cell_classes)
                tumour_description = _describe_classes(roles, tumour.cell_classes)
            elif tumour.tissue_labels:
                is_tumour = np.isin(tissue_labels, tumour.tissue_labels)
                tumour_description = f"nuclei in {roles.format_labels(tumour.tissue_labels)}"
            elif result.summary["cells"]["settings"]["roi"]:
                is_tumour, tumour_description = np.ones(len(points), np.bool_), ROI_POPULATION
        return cls(
            ids=table["id"].to_numpy(),
            points=points,
            class_indices=class_indices.astype(np.uint8),
            tissue_labels=tissue_labels,
            grades=grades,
            tumour=tumour,
            is_tumour=is_tumour,
            is_lymphocyte=is_lymphocyte,
            tumour_description=tumour_description,
            lymphocyte_description=lymphocyte_description,
        )


def _describe_classes(roles: ClassRoles, class_indices: Sequence[int]) -> str:
    return f"{' + '.join(roles.cell_class_names[index] for index in class_indices)} cells"


def _get_stored_tumour_class(result: Result) -> list[str]:
    """Return the class that `cells` was asked to score, if any."""
    name = result.summary["cells"]["settings"]["ihc"].get("tumour_class")
    return [name] if name else []
