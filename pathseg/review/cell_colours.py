"""The colours of a result's cells: by class and IHC grade, or by a measurement."""

from typing import NamedTuple

import cv2
import numpy as np

from pathseg.cells.ihc import GRADES
from pathseg.inference.classes import LabelClass
from pathseg.results.display_classes import build_display_classes
from pathseg.review.cell_table import CellTable
from pathseg.typing import UInt8Array

_COLOUR_STEP_COUNT = 32
_PERCENTILE_RANGE = (1, 99)


class CellColouring(NamedTuple):
    """`labels` has a value for each row of the cell table, which counts `classes` from 1."""

    labels: UInt8Array
    classes: list[LabelClass]
    is_filled: bool = False


def colour_by_class(table: CellTable, grades: UInt8Array | None = None) -> CellColouring:
    """Colour the cells by class and, if they are graded, by `grades` or the stored ones."""
    indices = table.read_indices("class", [cell_class.name for cell_class in table.classes])
    if table.protocol:
        grades = table.read_indices("grade", list(GRADES)) if grades is None else grades
        indices = indices.astype(np.uint16) * len(GRADES) + grades
    classes = build_display_classes(table.classes, is_graded=table.protocol is not None)
    return CellColouring((indices + 1).clip(max=255).astype(np.uint8), classes)


def colour_by_measurement(table: CellTable, name: str) -> CellColouring:
    """Colour the cells in viridis, from the 1st to the 99th percentile of the column `name`.

    Each class is named after the middle of its interval. A cell without a value is not drawn.
    """
    values = table.read_column(name)
    is_known = np.isfinite(values)
    low, high = np.percentile(values[is_known], _PERCENTILE_RANGE) if is_known.any() else (0, 0)
    edges = np.linspace(low, high, _COLOUR_STEP_COUNT + 1)
    labels = (np.searchsorted(edges[1:-1], values, side="right") + 1) * is_known
    ramp = np.linspace(0, 255, _COLOUR_STEP_COUNT).astype(np.uint8)
    colours = cv2.applyColorMap(ramp, cv2.COLORMAP_VIRIDIS).reshape(-1, 3)[:, ::-1]
    classes = [
        LabelClass(name=f"{middle:.3g}", colour=f"#{colour.tobytes().hex()}")
        for middle, colour in zip((edges[:-1] + edges[1:]) / 2, colours, strict=True)
    ]
    return CellColouring(labels.astype(np.uint8), classes, is_filled=True)
