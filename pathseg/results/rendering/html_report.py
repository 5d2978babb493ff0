"""The markup of `report.html`, the front page: a row for each input, in one file.

The head, each row and the tail are rendered separately, so that `pathseg.results.report_file` can
add a row without rendering the others. The page's script draws the cohort's plots from the rows.
"""

import base64
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import simplejpeg

from pathseg.results.batch_table import TableRow, find_row_result
from pathseg.results.csv_columns import unescape_formula
from pathseg.results.rendering import report_columns
from pathseg.results.rendering.compositions import list_compositions
from pathseg.results.rendering.html_templates import (
    REPORT_PACKAGE,
    hash_script,
    read_asset,
    render_template,
)
from pathseg.results.rendering.legends import ColourScale, PixelLength, choose_scale_bar
from pathseg.results.rendering.map_file import THUMBNAIL_SIZE
from pathseg.results.rendering.map_layers import encode_jpeg
from pathseg.results.rendering.slide_map import read_thumbnail
from pathseg.results.summary import Summary
from pathseg.results.summary_file import read_summary
from pathseg.results.trust import (
    OOD_STATUS_TITLES,
    get_expected_error,
    get_ood_status,
    list_component_trusts,
)
from pathseg.utils.geometry import PixelBox

_MAX_ROWS_WITH_FULL_SIZE_THUMBNAILS = 200
_MAX_THUMBNAIL_ZOOM = 3
_SMALL_THUMBNAIL_ZOOM = 2 / 3
_DIRECTORY_PREFIX = re.compile(r"(.*[/\\](?=.))?(.*)", re.DOTALL)


class ReportLayout(NamedTuple):
    """The choices that depend on the whole batch, and affect every row."""

    columns: list[str]  # those of the table that are shown
    has_small_thumbnails: bool  # to limit the size of the file


class _ValueCell(NamedTuple):
    text: str
    sort_value: float | None  # None if the text is not a number


def choose_layout(rows: Sequence[TableRow]) -> ReportLayout:
    """Choose the layout of a report of `rows`."""
    return ReportLayout(
        columns=report_columns.select_columns(rows),
        has_small_thumbnails=len(rows) > _MAX_ROWS_WITH_FULL_SIZE_THUMBNAILS,
    )


def render_head(rows: Sequence[TableRow], layout: ReportLayout) -> str:
    """Render all that lies between the doctype and the first row."""
    status_counts = Counter(row["status"] for row in rows)
    return render_template(
        REPORT_PACKAGE,
        "report_head.html",
        script_hash=hash_script("report.js"),
        style=read_asset("report.css"),
        input_count=len(rows),
        status_counts=", ".join(f"{count} {status}" for status, count in status_counts.items()),
        warned_count=sum(bool(row.get("warnings")) for row in rows),
        flag_counts=Counter(flag for row in rows for flag in report_columns.list_flags(row)),
        column_titles=map(report_columns.get_column_title, layout.columns),
    )


def render_row_cells(
    output_directory: Path, row: TableRow, layout: ReportLayout, page_url: str
) -> str:
    """Render the `td` elements of `row`, of the batch in `output_directory`, as one line.

    `page_url` leads to the page of the row's result, if it has one.
    """
    directory = find_row_result(output_directory, row)
    summary = read_summary(directory) if directory else None
    values = [row.get(column) or "" for column in layout.columns]
    values += [_format_expected_error(summary), row.get("seconds") or ""]
    _, input_directory, input_name, _ = _DIRECTORY_PREFIX.split(
        unescape_formula(row["input"]), maxsplit=1
    )
    markup = render_template(
        REPORT_PACKAGE,
        "report_row.html",
        input_directory=input_directory or "",
        input_name=input_name,
        page_url=page_url if summary else None,
        status=row["status"],
        flags=report_columns.list_flags(row),
        thumbnail=_describe_thumbnail(directory, summary, layout)
        if directory and summary
        else None,
        compositions=list_compositions(summary) if summary else [],
        notes=report_columns.list_notes(row) + (summary.get("warnings", []) if summary else []),
        value_cells=map(_format_value, values),
    )
    return markup.replace("\n", "&#10;")


def render_tail() -> str:
    """Render all that follows the last row."""
    return f"</tbody></table><script>{read_asset('report.js')}</script>\n"


def _format_expected_error(summary: Summary | None) -> str:
    """Format the percentage of wrong pixels or, where none is expected, the reason."""
    if summary is None or not (trusts := list_component_trusts(summary)):
        return ""
    error = get_expected_error(trusts.get("labels"))
    if error is not None:
        return f"{100 * error:.1f}"
    status = get_ood_status(next(iter(trusts.values())))
    return "" if status == "in_distribution" else OOD_STATUS_TITLES[status]


def _format_value(stored_text: str) -> _ValueCell:
    try:
        value = float(stored_text)
    except ValueError:
        return _ValueCell(unescape_formula(stored_text), None)
    if not math.isfinite(value):
        return _ValueCell(stored_text, None)
    return _ValueCell(report_columns.format_number(value), value)


def _describe_thumbnail(
    directory: Path, summary: Summary, layout: ReportLayout
) -> dict[str, object] | None:
    """Return the template's `thumbnail`: the JPEG, its displayed size, its key and scale bar."""
    thumbnail = read_thumbnail(directory, summary)
    if thumbnail is None:
        return None
    jpeg = base64.b64decode(thumbnail["jpeg"])
    height, width, *_ = simplejpeg.decode_jpeg_header(jpeg)
    zoom = min(THUMBNAIL_SIZE.width / width, THUMBNAIL_SIZE.height / height, _MAX_THUMBNAIL_ZOOM)
    if layout.has_small_thumbnails:
        zoom *= _SMALL_THUMBNAIL_ZOOM
        size = PixelBox(right=width, bottom=height).resize_by(min(1, zoom)).shape[::-1]
        rgb = cv2.resize(simplejpeg.decode_jpeg(jpeg), size, interpolation=cv2.INTER_AREA)
        jpeg = encode_jpeg(rgb)
    displayed_width = max(1, round(width * zoom))
    slide = summary["input"]
    pixel_length = PixelLength.from_input(slide).scale_by(slide["width"] / displayed_width)
    key = thumbnail["key"]
    return {
        "jpeg": jpeg,
        "width": displayed_width,
        "height": max(1, round(height * zoom)),
        "scale_bar": choose_scale_bar(THUMBNAIL_SIZE.width, pixel_length),
        "colour_scale": key if isinstance(key, ColourScale) else None,
        "classes": [] if isinstance(key, ColourScale) else key,
    }
