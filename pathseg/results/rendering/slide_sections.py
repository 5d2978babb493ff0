"""The tables that describe a result, on its page of the report and in a notebook."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pathseg.inference.classes import get_summary_classes
from pathseg.results.components import find_quality_info
from pathseg.results.csv_columns import format_cell_counts
from pathseg.results.display_classes import build_display_classes
from pathseg.results.rendering.qc_overlays import QUALITY_CLASSES
from pathseg.results.rendering.report_columns import format_number, get_column_title
from pathseg.results.summary import Summary
from pathseg.results.trust import (
    OOD_STATUS_TITLES,
    get_expected_error,
    get_ood_status,
    list_component_trusts,
)

_TRUST_TITLES = {
    "mean_uncertainty": "expected fraction of wrong pixels",
    "unfamiliar_share": "tissue unlike the training data",
    "out_of_focus_share": "out of focus",
    "ink_share": "pen",
}
_SLIDE_COLUMNS = ("marker", "compartment", "scored_over")  # the same in every region

type TableValue = str | float | None


class Section(NamedTuple):
    """A titled table. `colours` has a "#rrggbb" swatch for each of the first rows."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[TableValue]]
    colours: Sequence[str] = ()

    def format_rows(self) -> list[list[str]]:
        """Return `rows` as text, in which None is empty."""
        return [[_format_value(value) for value in row] for row in self.rows]


def build_sections(summary: Summary) -> list[Section]:
    """Build the sections of the result with `summary`."""
    sections = (build_section(summary) for build_section in SECTION_BUILDERS)
    return [section for section in sections if section and section.rows]


def format_percent(fraction: float | None) -> str | None:
    """Format `fraction` as a percentage with one decimal."""
    return None if fraction is None else f"{100 * fraction:.1f}%"


def _format_value(value: TableValue) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else format_number(value)


def _build_tissue_section(summary: Summary) -> Section:
    classes = summary["classes"]
    has_scale = summary["input"]["mpp"] is not None
    tissue_pixels = sum(area["pixels"] for area in classes if area.get("is_tissue", True))
    rows: list[list[TableValue]] = []
    for area in classes:
        has_fraction = tissue_pixels and area.get("is_tissue", True)
        percent = format_percent(area["pixels"] / tissue_pixels) if has_fraction else None
        rows.append([area["name"], area["area_mm2"] if has_scale else area["pixels"], percent])
    header = ["class", "mm²" if has_scale else "pixels", "of tissue"]
    return Section("Tissue classes", header, rows, [area["colour"] for area in classes])


def _build_cell_section(summary: Summary) -> Section | None:
    cells = summary.get("cells")
    if cells is None:
        return None
    rows = [
        [
            entry["name"],
            entry["count"],
            entry["per_mm2"],
            format_percent(entry["count"] / cells["count"]) if cells["count"] else None,
        ]
        for entry in cells["classes"]
    ]
    # The map shows graded cells in the colours of their grades instead.
    classes = build_display_classes(get_summary_classes(cells), is_graded=False)
    colours = [] if cells["ihc"] else [cell_class.colour for cell_class in classes]
    return Section("Cells", ["class", "count", "per mm²", "of cells"], rows, colours)


def _build_score_section(summary: Summary) -> Section | None:
    """Build a table with a row for each IHC score of the whole slide."""
    cells = summary.get("cells")
    if cells is None or not cells["ihc"]:
        return None
    rows = [
        [get_column_title(column), _parse_value(value)]
        for column, value in format_cell_counts(cells).items()
        if value
    ]
    return Section("Scores", [], rows)


def _build_region_section(summary: Summary) -> Section | None:
    """Build a table with a row for each tissue class, ROI or core that cells were counted in."""
    cells = summary.get("cells")
    if cells is None:
        return None
    values_by_region = [(region["name"], format_cell_counts(region)) for region in cells["regions"]]
    columns = dict.fromkeys(
        column
        for _, values in values_by_region
        for column, value in values.items()
        if value and column not in _SLIDE_COLUMNS
    )
    rows = [
        [name, *(_parse_value(values.get(column, "")) for column in columns)]
        for name, values in values_by_region
    ]
    return Section("Cells by region", ["region", *map(get_column_title, columns)], rows)


def _parse_value(text: str) -> TableValue:
    try:
        return float(text)
    except ValueError:
        return text


def _build_trust_section(summary: Summary) -> Section | None:
    trusts = list_component_trusts(summary)
    if not trusts:
        return None
    rows: list[list[TableValue]] = []
    for component, trust in trusts.items():
        status = OOD_STATUS_TITLES[get_ood_status(trust)]
        if trust and (checks := trust.get("ood_checks")):
            status += f" (tested: {', '.join(checks).replace('_', ' ')})"
        rows.append([f"tissue, for the model of the {component}", status])
    first_trust = next(iter(trusts.values()))
    fractions: Mapping[str, Any] = {
        **(first_trust or {}),
        "mean_uncertainty": get_expected_error(trusts.get("labels")),
    }
    rows += [
        [title, format_percent(fractions[key])]
        for key, title in _TRUST_TITLES.items()
        if fractions.get(key) is not None
    ]
    return Section("Reliability", [], rows)


def _build_quality_section(summary: Summary) -> Section | None:
    quality = find_quality_info(summary)
    if quality is None:
        return None
    rows: list[list[TableValue]] = [
        [name.replace("_", " "), area["area_mm2"], format_percent(area["fraction"])]
        for name, area in quality["classes"].items()
    ]
    colours = [quality_class.colour for quality_class in QUALITY_CLASSES]
    return Section("Quality", ["class", "mm²", "of all but glass"], rows, colours)


def _build_core_section(summary: Summary) -> Section | None:
    cores = summary.get("cores")
    if cores is None:
        return None
    row = [cores["row_count"], cores["column_count"], cores["count"], cores["missing_count"]]
    title = "Cores, as corrected" if cores["is_corrected"] else "Cores"
    return Section(title, ["rows", "columns", "present", "missing"], [row])


SECTION_BUILDERS: list[Callable[[Summary], Section | None]] = [
    _build_tissue_section,
    _build_cell_section,
    _build_score_section,
    _build_region_section,
    _build_core_section,
    _build_quality_section,
    _build_trust_section,
]
