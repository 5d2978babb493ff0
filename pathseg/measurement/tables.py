"""The cohort's tables: long, wide with a row for each specimen, and wide by patient."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow
import pyarrow.parquet

from pathseg.cells.markers import format_thresholds
from pathseg.measurement.endpoints import list_endpoint_columns
from pathseg.measurement.measures import ALL_CLASSES, Measurement
from pathseg.measurement.metadata import UserColumns
from pathseg.measurement.table_files import ColumnNames, check_replaceable, open_output, write_csv
from pathseg.results.file_names import (
    MEASUREMENTS_CSV,
    MEASUREMENTS_PARQUET,
    PATIENT_MEASUREMENTS_CSV,
    WIDE_MEASUREMENTS_CSV,
)

logger = logging.getLogger(__name__)

_TEXT = pyarrow.string()
_NUMBER = pyarrow.float64()
_LONG_SCHEMA = pyarrow.schema(
    {
        "input": _TEXT,
        "region_kind": _TEXT,
        "region": _TEXT,
        "class": _TEXT,
        "measure": _TEXT,
        "value": _NUMBER,
        "unit": _TEXT,
        "ci_lower": _NUMBER,
        "ci_upper": _NUMBER,
        "reason": _TEXT,
        "definition": _TEXT,
        "core": _TEXT,
        "ihc_marker": _TEXT,
    }
)
_WIDE_COLUMNS = ("input", "result_status", "core", "ihc_marker")
_PATIENT_COLUMNS = ("slide_count", "core_count", "ihc_marker")
_TRAILING_COLUMNS = ("scored_cells", "dab_thresholds", "reasons", "result_warnings")
_SIGNATURES = {
    MEASUREMENTS_CSV: "input,region_kind",
    MEASUREMENTS_PARQUET: "PAR1",
    WIDE_MEASUREMENTS_CSV: "input,result_status",
    PATIENT_MEASUREMENTS_CSV: "patient,slide_count",
}
_REGION_PREFIXES = {"slide": "", "core": "", "tissue": "in", "roi": "roi"}
_SUFFIXED_UNITS = {"mm2", "um2", "px2", "per_mm2"}
_USER_PREFIX = "user_"
_MAX_WIDE_ROI_NAMES = 50
_MAX_REGIONS_PER_REASON = 8
_SIGNIFICANT_DIGITS = 7


class MeasuredRegion(NamedTuple):
    """The `measurements` of a region. Only tissue classes and ROIs have a `name`."""

    kind: str
    name: str
    measurements: Sequence[Measurement]

    @property
    def prefix(self) -> str:
        """The first word of its columns in a wide table; empty for a whole slide or core."""
        return _REGION_PREFIXES.get(self.kind, self.kind)


@dataclass(frozen=True, slots=True, kw_only=True)
class SpecimenRecord:
    """The measured `regions` of a slide or of one `core`, with the user's own `columns`."""

    input_name: str
    regions: Sequence[MeasuredRegion]
    core: str = ""
    marker: str = ""
    thresholds: Sequence[float] = ()
    status: str = "failed"
    warnings: str = ""
    columns: UserColumns = field(default_factory=dict)


class WrittenTables(NamedTuple):
    """The `long` table, and the `wide` one with a row for each slide or core."""

    long: pyarrow.Table
    wide: pyarrow.Table


def check_table_files(output_directory: Path) -> None:
    """Raise `UsageError` if a table would replace a file that pathseg did not write."""
    for name, signature in _SIGNATURES.items():
        check_replaceable(output_directory / name, signature)


class CohortTables:
    """Collects the rows of all tables, in Arrow's compact form."""

    def __init__(self) -> None:
        reserved_names = [
            *_LONG_SCHEMA.names,
            *_WIDE_COLUMNS,
            *_PATIENT_COLUMNS,
            *_TRAILING_COLUMNS,
        ]
        self._names = ColumnNames(reserved_names)
        self._user_titles: dict[str, str] = {}  # by provisional column name
        self._roi_names: set[str] = set()
        self._long_tables: list[pyarrow.Table] = []
        self._wide_tables: list[pyarrow.Table] = []
        self._patient_rows: list[dict[str, Any]] = []

    def add_specimens(self, specimens: Sequence[SpecimenRecord]) -> None:
        """Add the rows of one input's `specimens` to the long and the wide table."""
        wide_rows = []
        for specimen in specimens:
            user_values = self._convert_user_columns(specimen.columns)
            columns = [list(values) for values in zip(*_iterate_long_rows(specimen), strict=True)]
            table = pyarrow.table(columns, schema=_LONG_SCHEMA)
            for name, text in user_values.items():
                table = table.append_column(
                    name, pyarrow.repeat(pyarrow.scalar(text, _TEXT), len(table))
                )
            self._long_tables.append(table)
            texts = (specimen.input_name, specimen.status, specimen.core, specimen.marker)
            thresholds = format_thresholds(specimen.thresholds)
            wide_rows.append(
                dict(zip(_WIDE_COLUMNS, map(_encode_text, texts), strict=True))
                | user_values
                | self._build_wide_values(specimen.regions)
                | ({"dab_thresholds": thresholds} if thresholds else {})
                | {"result_warnings": _encode_text(specimen.warnings)}
            )
        self._wide_tables.append(_convert_rows(wide_rows))

    def add_patient(
        self,
        patient: str,
        regions: Sequence[MeasuredRegion],
        *,
        slide_count: int,
        core_count: int | None = None,
        marker: str = "",
        warnings: str = "",
        columns: UserColumns | None = None,
    ) -> None:
        """Add the row of the pooled `regions` of one `patient` and `marker`."""
        values = (slide_count, core_count, marker or None)
        user_values = self._convert_user_columns(columns or {})
        self._patient_rows.append(
            {"patient": _encode_text(patient)}
            | dict(zip(_PATIENT_COLUMNS, values, strict=True))
            | user_values
            | self._build_wide_values(regions)
            | {"result_warnings": _encode_text(warnings)}
        )

    def write_files(self, output_directory: Path) -> WrittenTables:
        """Write the tables into `output_directory`."""
        user_names = self._assign_user_names()
        long_table = pyarrow.concat_tables(self._long_tables, promote_options="default")
        long_table = _rename_columns(long_table.combine_chunks(), user_names)
        write_csv(output_directory / MEASUREMENTS_CSV, long_table)
        with open_output(output_directory / MEASUREMENTS_PARQUET) as file:
            pyarrow.parquet.write_table(long_table, file)
        wide_table = pyarrow.concat_tables(self._wide_tables, promote_options="default")
        wide_table = _rename_columns(self._order_columns(wide_table, _WIDE_COLUMNS), user_names)
        write_csv(output_directory / WIDE_MEASUREMENTS_CSV, wide_table)
        patient_path = output_directory / PATIENT_MEASUREMENTS_CSV
        if self._patient_rows:
            patient_table = self._order_columns(
                _convert_rows(self._patient_rows), ("patient", *_PATIENT_COLUMNS)
            )
            # A user's column `patient` is in this table only if another column is pooled by.
            patient_names = {
                key: f"{_USER_PREFIX}{name}" if name == "patient" else name
                for key, name in user_names.items()
            }
            write_csv(patient_path, _rename_columns(patient_table, patient_names))
        else:
            patient_path.unlink(missing_ok=True)
        if len(self._roi_names) >= _MAX_WIDE_ROI_NAMES:
            logger.warning(
                "The wide tables have columns for the first %d ROI names only; %s has all.",
                _MAX_WIDE_ROI_NAMES,
                MEASUREMENTS_CSV,
            )
        return WrittenTables(long_table, wide_table)

    def _convert_user_columns(self, columns: UserColumns) -> dict[str, str | None]:
        """Return the values of `columns` under provisional names, which no measure can have."""
        values = {}
        for title, text in columns.items():
            provisional_name = f" {title.casefold()}"
            self._user_titles.setdefault(provisional_name, title)
            values[provisional_name] = _encode_text(text)
        return values

    def _assign_user_names(self) -> dict[str, str]:
        """Return the final name of each user's column, once all measures have their names."""
        prefixed_titles = {
            key: f"{_USER_PREFIX}{title}" if self._names.is_used(title) else title
            for key, title in self._user_titles.items()
        }
        return {key: self._names.assign_name(key, title) for key, title in prefixed_titles.items()}

    def _build_wide_values(self, regions: Sequence[MeasuredRegion]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for region in regions:
            if region.kind == "roi" and not self._register_roi(region.name):
                continue
            prefix = region.prefix
            for measurement in region.measurements:
                is_redundant = region.kind == "tissue" and measurement.measure == "area"
                if not is_redundant:
                    values |= self._build_measurement_values(prefix, region.name, measurement)
                if not prefix and measurement.measure == "scored_cell_count":
                    values["scored_cells"] = _encode_text(measurement.definition)
        return values | {"reasons": _encode_text(_format_reasons(regions))}

    def _register_roi(self, name: str) -> bool:
        """Return whether the ROI `name` has columns; ids that differ by slide would be too many."""
        if name and len(self._roi_names) < _MAX_WIDE_ROI_NAMES:
            self._roi_names.add(name)
        return name in self._roi_names

    def _build_measurement_values(
        self, prefix: str, region_name: str, measurement: Measurement
    ) -> dict[str, Any]:
        """Return the value of `measurement` and its interval, by wide column name."""
        class_name, measure, unit = measurement.class_name, measurement.measure, measurement.unit
        words = [prefix, region_name, "" if class_name == ALL_CLASSES else class_name, measure]
        if unit in _SUFFIXED_UNITS and not measure.endswith(unit):
            words.append(unit)
        name = self._names.assign_name(tuple(words), "_".join(filter(None, words)))
        values = {name: _round_value(measurement.value)}
        for suffix, bound in zip(
            ("ci_lower", "ci_upper"), measurement.interval or (), strict=False
        ):
            values[self._names.assign_name((name, suffix), f"{name}_{suffix}")] = _round_value(
                bound
            )
        return values

    def _order_columns(self, table: pyarrow.Table, first_names: Sequence[str]) -> pyarrow.Table:
        """Put the user's columns and the endpoints after `first_names`, and explanations last."""
        names = dict.fromkeys(table.column_names)
        candidates = [*first_names, *self._user_titles, *list_endpoint_columns(table)]
        leading = [name for name in dict.fromkeys(candidates) if name in names]
        trailing = [name for name in _TRAILING_COLUMNS if name in names]
        middle = [name for name in names if name not in leading and name not in trailing]
        return table.select([*leading, *middle, *trailing])


def _format_reasons(regions: Sequence[MeasuredRegion]) -> str:
    """Join the distinct reasons for empty values. Each names its regions, or is of the whole."""
    titles_by_reason: dict[str, dict[str, None]] = {}
    for region in regions:
        title = "_".join(filter(None, [region.prefix, region.name]))
        for measurement in region.measurements:
            if measurement.reason:
                titles_by_reason.setdefault(measurement.reason, {})[title] = None
    return " | ".join(
        reason if "" in titles else f"{_format_region_titles(list(titles))}: {reason}"
        for reason, titles in titles_by_reason.items()
    )


def _format_region_titles(titles: Sequence[str]) -> str:
    text = ", ".join(titles[:_MAX_REGIONS_PER_REASON])
    omitted_count = len(titles) - _MAX_REGIONS_PER_REASON
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def _iterate_long_rows(specimen: SpecimenRecord) -> Iterator[tuple[Any, ...]]:
    """Yield rows of `_LONG_SCHEMA`. In a core, a region's name starts with that of the core."""
    input_name, core = _encode_text(specimen.input_name), _encode_text(specimen.core)
    for kind, name, measurements in specimen.regions:
        region_name = _encode_text(": ".join(filter(None, [specimen.core, name])) or kind)
        for measurement in measurements:
            lower, upper = measurement.interval or (None, None)
            yield (
                input_name,
                kind,
                region_name,
                measurement.class_name,
                measurement.measure,
                _round_value(measurement.value),
                measurement.unit,
                _round_value(lower),
                _round_value(upper),
                _encode_text(measurement.reason),
                measurement.definition or None,
                core,
                specimen.marker or None,
            )


def _convert_rows(rows: Sequence[dict[str, Any]]) -> pyarrow.Table:
    names = dict.fromkeys(name for row in rows for name in row)
    return pyarrow.table({name: [row.get(name) for row in rows] for name in names})


def _rename_columns(table: pyarrow.Table, new_names: Mapping[str, str]) -> pyarrow.Table:
    return table.rename_columns([new_names.get(name, name) for name in table.column_names])


def _round_value(value: float | None) -> float | None:
    """Drop the digits that only rounding error has made. Counts are kept whole."""
    if value is None:
        return None
    return float(value if value == int(value) else f"{value:.{_SIGNIFICANT_DIGITS}g}")


def _encode_text(text: str) -> str | None:
    """Return None for empty `text`, and escape the bytes of a file name that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode() or None
