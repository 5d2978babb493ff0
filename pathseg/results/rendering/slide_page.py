"""The markup of one result's page of the report: its zoomable map, its tables and its files."""

import json
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from pathseg.results.batch_table import TableRow
from pathseg.results.components import ResultComponents
from pathseg.results.csv_columns import unescape_formula
from pathseg.results.file_names import REPORT_HTML, SUMMARY_JSON
from pathseg.results.rendering.html_templates import (
    REPORT_PACKAGE,
    hash_script,
    read_asset,
    render_template,
)
from pathseg.results.rendering.report_columns import list_flags, list_notes
from pathseg.results.rendering.slide_map import list_map_parts
from pathseg.results.rendering.slide_sections import build_sections
from pathseg.results.summary import Summary

_PROVENANCE_KEYS = (
    "input", "model", "settings", "device", "versions", "trust", "edits", "seconds",
)  # fmt: skip


def render_slide_page(
    output_directory: Path, result_directory: Path, row: TableRow, summary: Summary
) -> str:
    """Render all that follows the doctype, for a page in a subdirectory of `output_directory`.

    `row` and `summary` are those of the result in `result_directory`.
    """
    relative_path = result_directory.relative_to(output_directory).as_posix()
    result_url = f"../{quote(relative_path, errors='surrogateescape')}"
    parts = list_map_parts(result_directory, summary)
    components = ResultComponents.from_summary(summary)
    runs = [run for name in components.names if (run := components.get_component(name))]
    return render_template(
        REPORT_PACKAGE,
        "slide_page.html",
        style=read_asset("report.css"),
        script=read_asset("slide_page.js"),
        script_hash=hash_script("slide_page.js"),
        front_page_url=f"../{REPORT_HTML}",
        input_name=unescape_formula(row["input"]),
        input=summary["input"],
        status=row["status"],
        flags=list_flags(row),
        notes=[*list_notes(row), *summary.get("warnings", [])],
        sections=build_sections(summary),
        result_url=result_url,
        # A string is the URL of a map file, which the script loads.
        map_parts=[
            f"{result_url}/{part.name}" if isinstance(part, Path) else part for part in parts
        ],
        file_names=[SUMMARY_JSON, *(name for name in summary["files"] if not name.endswith(".js"))],
        runs=[(run["model"], _format_provenance(run)) for run in runs],
    )


def _format_provenance(component: Mapping[str, object]) -> str:
    return "\n".join(
        f"{key}: {json.dumps(component[key], ensure_ascii=False)}"
        for key in _PROVENANCE_KEYS
        if key in component
    )
