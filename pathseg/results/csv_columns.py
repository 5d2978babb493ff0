"""Formatting of the values that the batch table and the cell tables both contain."""

from pathseg.results.summary import CellCounts

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_MARKER_COLUMNS = frozenset(
    {"marker", "compartment", "her2_score", "tumour_proportion_score", "positive_per_mm2"}
)


def format_value(value: object) -> str:
    """Format `value` for a CSV file: None is empty, and a float has six significant digits."""
    if value is None:
        return ""
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula.

    >>> escape_formula("=1+1")
    "'=1+1"
    """
    return f"'{text}" if text.startswith(_FORMULA_PREFIXES) else text


def unescape_formula(text: str) -> str:
    """Undo `escape_formula`."""
    is_escaped = text.startswith("'") and text[1:].startswith(_FORMULA_PREFIXES)
    return text[1:] if is_escaped else text


def format_cell_counts(counts: CellCounts) -> dict[str, str]:
    """Format the cell `counts` and IHC scores of a slide or a region, by column name."""
    values: dict[str, object] = {"cells": counts["count"], "cells_per_mm2": counts["per_mm2"]}
    if len(counts["classes"]) > 1:
        for cell_class in counts["classes"]:
            values[f"{cell_class['name']}_cells"] = cell_class["count"]
    if ihc := counts["ihc"]:
        values |= {
            "scored_over": ihc["over"],
            "scored_cells": ihc["cells"],
            "percent_positive": ihc["percent_positive"],
            "h_score": ihc["h_score"],
            "allred": ihc["allred"]["score"] if ihc["allred"] else None,
        }
        values |= {key: value for key, value in ihc.items() if key in _MARKER_COLUMNS}
        hot_spots = ihc["hot_spots"]
        values["hot_spot_percent"] = hot_spots[0]["percent_positive"] if hot_spots else None
    return {column: format_value(value) for column, value in values.items()}
