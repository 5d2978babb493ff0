"""Pooling the slides or cores of each patient: areas and counts are added before any ratio."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pathseg.measurement.measures import MeasureContext, compute_measurements
from pathseg.measurement.metadata import UserColumns
from pathseg.measurement.slide import RegionTally
from pathseg.measurement.tables import CohortTables, MeasuredRegion, SpecimenRecord


def measure_regions(
    regions: Sequence[RegionTally], context: MeasureContext
) -> list[MeasuredRegion]:
    """Compute the measurements of each of `regions`."""
    return [
        MeasuredRegion(kind, name, compute_measurements(tally, context, label=label))
        for kind, tally, name, label in regions
    ]


class _Compatibility(NamedTuple):
    """What specimens must share to be pooled. Of a patient's groups, the greatest is reported."""

    has_grades: bool
    has_pixel_size: bool
    has_labels: bool
    compartment: str


@dataclass(slots=True, kw_only=True)
class _Group:
    """Specimens of one patient and marker that can be pooled, and the `columns` they agree on."""

    patient: str
    marker: str
    context: MeasureContext
    columns: UserColumns
    regions: dict[tuple[str, str], RegionTally] = field(default_factory=dict)
    input_names: set[str] = field(default_factory=set)
    warnings: dict[str, None] = field(default_factory=dict)
    core_count: int | None = None


class PatientPool:
    """Adds up the tallies of specimens, by patient and marker."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], dict[_Compatibility, _Group]] = {}
        self._failures: dict[str, list[tuple[str, SpecimenRecord]]] = {}

    def add_specimen(
        self,
        record: SpecimenRecord,
        regions: Sequence[RegionTally],
        context: MeasureContext,
        patient_column: str,
    ) -> None:
        """Add the `regions` of `record`, unless its `patient_column` is empty."""
        columns = dict(record.columns)
        patient = columns.pop(patient_column)
        if not patient:
            return
        compatibility = _Compatibility(
            has_grades=context.protocol is not None,
            has_pixel_size=context.has_pixel_size,
            has_labels=context.roles.has_labels,
            compartment=context.protocol.compartment if context.protocol else "",
        )
        group = self._groups.setdefault((patient.casefold(), record.marker), {}).setdefault(
            compatibility,
            _Group(patient=patient, marker=record.marker, context=context, columns=columns),
        )
        if context.roles.cell_class_names:
            group.context = context
        group.columns = {
            name: text for name, text in group.columns.items() if columns.get(name) == text
        }

        is_measured = not regions[0].tally.reason
        if is_measured:
            group.input_names.add(record.input_name)
        if record.warnings:
            group.warnings[f"{record.input_name}: {record.warnings}"] = None
        if record.core:
            group.core_count = (group.core_count or 0) + is_measured
        for region in regions:
            region_key = ("slide" if region.kind == "core" else region.kind, region.name)
            if pooled := group.regions.get(region_key):
                region = region._replace(tally=pooled.tally + region.tally)
            group.regions[region_key] = region

    def add_failure(self, record: SpecimenRecord, patient_column: str) -> None:
        """Note that the patient of `record` has an input that could not be measured."""
        if patient := record.columns[patient_column]:
            self._failures.setdefault(patient.casefold(), []).append((patient, record))

    def add_rows(self, tables: CohortTables) -> None:
        """Add a row to `tables` for each patient and marker, even if all their inputs failed."""
        for (patient_key, _), groups in self._groups.items():
            group = groups[max(groups)]
            omission_warnings = [
                f"{record.input_name} was not measured."
                for _, record in self._failures.get(patient_key, [])
            ]
            omission_warnings += [
                f"{name} is not pooled: it differs in IHC grades, pixel size or tissue labels."
                for other_group in groups.values()
                if other_group is not group
                for name in sorted(other_group.input_names)
            ]
            tables.add_patient(
                group.patient,
                measure_regions(list(group.regions.values()), group.context),
                warnings=" ".join([*omission_warnings, *group.warnings]),
                slide_count=len(group.input_names),
                core_count=group.core_count,
                marker=group.marker,
                columns=group.columns,
            )
        measured_keys = {patient_key for patient_key, _ in self._groups}
        for patient_key, [(patient, record), *_] in self._failures.items():
            if patient_key not in measured_keys:
                tables.add_patient(patient, record.regions, slide_count=0)
