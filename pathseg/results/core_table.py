"""`cores.csv`: a row for each position of a tissue microarray."""

import csv
import math
from collections.abc import Sequence
from pathlib import Path

from pathseg.results.cores import Core
from pathseg.results.csv_columns import escape_formula, format_value
from pathseg.utils.geometry import Spacing

CORE_COLUMNS = ("name", "row", "column", "x", "y", "diameter_um", "missing")


def write_core_table(path: Path, cores: Sequence[Core], mpp: Spacing | None) -> None:
    """Write `cores` and their metadata to `path`. `mpp` is a level-0 pixel's size, if known."""
    metadata_columns = list(cores[0].metadata) if cores else []
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*CORE_COLUMNS, *map(escape_formula, metadata_columns)])
        for core in cores:
            centre = core.geometry.centroid
            writer.writerow(
                [
                    escape_formula(core.name),
                    format_value(core.row),
                    format_value(core.column),
                    f"{centre.x:.1f}",
                    f"{centre.y:.1f}",
                    f"{_compute_diameter_um(core, mpp):.0f}" if mpp else "",
                    "true" if core.is_missing else "false",
                    *(escape_formula(core.metadata[column]) for column in metadata_columns),
                ]
            )


def _compute_diameter_um(core: Core, mpp: Spacing) -> float:
    """Compute the diameter of the circle that has the area of `core`."""
    return 2 * math.sqrt(core.geometry.area * mpp.x * mpp.y / math.pi)
