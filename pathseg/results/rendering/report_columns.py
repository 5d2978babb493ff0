"""Which columns of `summary.csv` the report's table shows, under which titles."""

from collections.abc import Sequence

from pathseg.results.batch_table import TableRow, list_columns
from pathseg.results.csv_columns import unescape_formula
from pathseg.results.trust import TRUST_COLUMNS

# These columns come first, in this order. Any other has its own name as its title.
COLUMN_TITLES = {
    "tissue_mm2": "tissue mm²",
    "cells": "cells",
    "cells_per_mm2": "cells per mm²",
    "marker": "marker",
    "compartment": "compartment",
    "scored_over": "scored over",
    "scored_cells": "scored cells",
    "percent_positive": "positive %",
    "positive_per_mm2": "positive per mm²",
    "tumour_proportion_score": "TPS",
    "her2_score": "HER2 score",
    "h_score": "H-score",
    "allred": "Allred score",
    "hot_spot_percent": "hot spot %",
    "usable_mm2": "usable mm²",
    "cores": "cores",
    "missing_cores": "missing cores",
    "total_od": "total OD",
    "haematoxylin_od": "haematoxylin OD",
    "eosin_od": "eosin OD",
    "dab_od": "DAB OD",
}
# Their text is shown among a row's notes.
NOTE_COLUMNS = ("error", "stain_outlier_reason")
# A row with one of these columns and values gets a badge with that text; the heading counts them.
FLAG_COLUMNS = {
    ("stain_outlier", "true"): "stain outlier",
    ("ood_status", "out_of_distribution"): "out of distribution",
    ("cell_ood_status", "out_of_distribution"): "cells out of distribution",
}

_LAST_GENERATED_COLUMN = "found_by"
_HIDDEN_COLUMNS = {
    "input", "status", "result", "mpp", "seconds", "warnings",
    _LAST_GENERATED_COLUMN, *NOTE_COLUMNS,
    *TRUST_COLUMNS,
}  # fmt: skip
_CLASS_COLUMN_SUFFIXES = ("_mm2", "_pixels", "_cells")  # shown as fractions instead
_MAX_COLUMN_COUNT = 40


def select_columns(rows: Sequence[TableRow]) -> list[str]:
    """Return the columns of `rows` that get a column in the report."""
    all_columns = list_columns(rows)
    user_columns = all_columns[all_columns.index(_LAST_GENERATED_COLUMN) :]
    shown_columns = set().union(*rows) - _HIDDEN_COLUMNS
    other_columns = [
        column
        for column in all_columns
        if column not in COLUMN_TITLES
        and (column in user_columns or not column.endswith(_CLASS_COLUMN_SUFFIXES))
    ]
    columns = [column for column in (*COLUMN_TITLES, *other_columns) if column in shown_columns]
    return columns[:_MAX_COLUMN_COUNT]


def get_column_title(column: str) -> str:
    """Return the heading of `column`."""
    return COLUMN_TITLES.get(column) or unescape_formula(column).replace("_", " ")


def list_notes(row: TableRow) -> list[str]:
    """Return the sentences in the `NOTE_COLUMNS` of `row`."""
    return [unescape_formula(row[column]) for column in NOTE_COLUMNS if row.get(column)]


def list_flags(row: TableRow) -> list[str]:
    """Return the text of each badge of `row`."""
    return [text for (column, value), text in FLAG_COLUMNS.items() if row.get(column) == value]


def format_number(value: float) -> str:
    """Format `value` with four significant digits, or all digits of its integer part.

    >>> format_number(0.123456), format_number(123456.7)
    ('0.1235', '123,457')
    """
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
