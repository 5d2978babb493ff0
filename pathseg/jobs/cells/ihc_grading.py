"""Selecting the scoring protocol of a slide, checking it against the stain, and grading cells."""

from typing import NamedTuple

from pathseg.cells import compartments
from pathseg.cells.markers import MARKER_PROFILES, ScoringProtocol, grade_cells, scale_thresholds
from pathseg.jobs.cells.slide_cell_index import SlideCellIndex
from pathseg.results.cell_tables import RATIO_DECIMALS
from pathseg.settings.schema import Compartment, IhcSettings
from pathseg.typing import UInt8Array

# With fewer stained cells, the stain is no evidence against the compartment that was requested.
_MIN_CONFLICTING_FRACTION = 0.05


class SlideGrades(NamedTuple):
    """Each cell's index into `GRADES`, and how it was obtained."""

    protocol: ScoringProtocol
    grades: UInt8Array


def grade_slide(
    cells: SlideCellIndex, settings: IhcSettings
) -> tuple[SlideGrades | None, list[str]]:
    """Return the grades of `cells`, or None if their stain contradicts `settings`; and warnings."""
    profile = MARKER_PROFILES[settings.marker]
    compartment = settings.compartment or profile.compartment
    warnings = []
    if settings.check_nuclear and profile.is_tumour_marker:
        columns = {name: cells.read_column(name) for name in compartments.COLUMN_NAMES}
        if settings.marker or settings.compartment:
            detected = compartments.detect_compartment(
                columns,
                min_stained_fraction=_MIN_CONFLICTING_FRACTION,
                expects_nucleus=compartment == "nucleus",
            )
            if detected and (detected == "nucleus") != (compartment == "nucleus"):
                return None, [_describe_conflict(detected, compartment)]
        else:
            compartment = compartments.detect_compartment(columns) or compartment
            if compartment != "nucleus":
                warnings.append(
                    f"The DAB is not nuclear, so the {compartment} was scored. Name the marker "
                    "(--marker), or set the compartment (--compartment)."
                )

    thresholds = settings.thresholds or list(profile.thresholds)
    if profile.scales_thresholds and not settings.thresholds:
        thresholds = scale_thresholds(thresholds, cells.read_column("dab"))
    protocol = ScoringProtocol(
        marker=settings.marker,
        compartment=compartment,
        thresholds=thresholds,
        check_nuclear=settings.check_nuclear,
    )
    # Rounded as in the table, so that grading the stored cells gives the same result.
    stored_columns = {
        name: cells.read_column(name).astype(float).round(RATIO_DECIMALS)
        for name in protocol.column_names
    }
    grades = grade_cells(stored_columns, protocol)
    if len(grades) and not grades.any():
        warnings.append("No cell is positive for DAB. Check the stain, and its positive control.")
    return SlideGrades(protocol, grades), warnings


def _describe_conflict(detected: Compartment, expected: Compartment) -> str:
    return (
        f"The DAB lies in the {detected}, and the {expected} was to be scored, so there are no "
        "grades or scores. Check the marker (--marker) and the compartment (--compartment), or set "
        "ihc.check_nuclear = false."
    )
