"""The few columns of a wide table that studies usually report, and their summary statistics."""

from typing import NamedTuple

import numpy as np
import pyarrow

_GROUP_COLUMNS = ("ihc_marker", "scored_cells")
_ENDPOINT_COLUMNS = (
    "her2_score",
    "tumour_proportion_score",
    "allred",
    "h_score",
    "percent_positive",
    "hot_spot_percent",
    "positive_per_mm2",
    "tumour_bed_positive_per_mm2",
    "invasive_margin_positive_per_mm2",
    "tumour_bed_tumour_stroma_ratio",
    "tumour_bed_stromal_lymphocyte_density_per_mm2",
    "invasive_margin_immune_cell_density_per_mm2",
    "cell_density_per_mm2",
    "area_mm2",
)


class EndpointSummary(NamedTuple):
    """Statistics of the `value_count` values that the column `name` has."""

    name: str
    value_count: int
    median: float
    minimum: float
    maximum: float


def list_endpoint_columns(wide_table: pyarrow.Table) -> list[str]:
    """Return the names of the usual endpoints for which `wide_table` has any value."""
    return [
        name
        for name in _ENDPOINT_COLUMNS
        if name in wide_table.column_names and pyarrow.types.is_floating(wide_table[name].type)
    ]


def summarise_endpoints(wide_table: pyarrow.Table) -> dict[str, list[EndpointSummary]]:
    """Summarise the endpoints of `wide_table` for each marker and population of scored cells.

    A key is like "ki67, all nuclei", or empty for the rows that have neither.
    """
    key_names = [name for name in _GROUP_COLUMNS if name in wide_table.column_names]
    key_rows = wide_table.select(key_names).to_pylist()
    groups = np.array([", ".join(filter(None, row.values())) for row in key_rows])
    summaries: dict[str, list[EndpointSummary]] = {}
    for group in dict.fromkeys(groups.tolist()):
        rows = wide_table.filter(groups == group)
        for name in list_endpoint_columns(wide_table):
            values = rows[name].drop_null().to_numpy()
            if len(values):
                statistics = np.quantile(values, [0.5, 0, 1]).tolist()
                summary = EndpointSummary(name, len(values), *statistics)
                summaries.setdefault(group, []).append(summary)
    return summaries
