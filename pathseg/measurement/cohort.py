"""Measuring every result of an output directory, and writing the cohort's tables."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pathseg.errors import Parameter, ResultError, UsageError
from pathseg.measurement.class_roles import ClassRoles, check_class_names
from pathseg.measurement.cohort_inputs import (
    CohortInput,
    check_comparable,
    get_assay_name,
    list_cohort_inputs,
)
from pathseg.measurement.measures import Measurement, measure_artefacts
from pathseg.measurement.metadata import (
    MetadataTable,
    UserColumns,
    find_patient_column,
    merge_columns,
)
from pathseg.measurement.patients import PatientPool, measure_regions
from pathseg.measurement.roi_sources import RoiSource
from pathseg.measurement.slide import SlideMeasurer
from pathseg.measurement.slide_files import write_slide_files
from pathseg.measurement.tables import (
    CohortTables,
    MeasuredRegion,
    SpecimenRecord,
    WrittenTables,
    check_table_files,
)
from pathseg.progress import ProgressListener
from pathseg.results.cores import Core
from pathseg.results.input_record import InputRecord, read_input_record
from pathseg.results.result import Result
from pathseg.settings.schema import Settings
from pathseg.utils.threads import MapFunction, ThreadPool

logger = logging.getLogger(__name__)


class CohortMeasurements(NamedTuple):
    """The `tables`, and the names of the inputs that have only empty values in them."""

    tables: WrittenTables
    input_count: int
    failed_inputs: list[str]


def measure_cohort(
    output_directory: Path, settings: Settings, listener: ProgressListener
) -> CohortMeasurements:
    """Measure the results in `output_directory`, and write the tables into it.

    An input without a usable result gets an empty value with its reason.

    Raises
    ------
    UsageError
        If there is no result, or a class name, the metadata or an ROI is invalid.
    ResultError
        If the results are not comparable, or the tables cannot be written.
    """
    inputs = list_cohort_inputs(output_directory)
    results = [cohort_input.result for cohort_input in inputs if cohort_input.result]
    check_comparable(results, settings.ihc.thresholds)
    summaries = [result.summary for result in results]
    check_class_names(settings.measurement, summaries, str(output_directory))
    check_table_files(output_directory)
    _log_class_roles(results, settings)

    with ThreadPool(settings.workers) as pool:
        run = _CohortRun(inputs, settings, pool.map_ordered)
        for index, cohort_input in enumerate(inputs):
            listener.raise_if_cancelled()
            run.add_input(cohort_input)
            listener.on_phase_progress("measuring", (index + 1) / len(inputs))
    return CohortMeasurements(run.write_tables(output_directory), len(inputs), run.failed_inputs)


def _log_class_roles(results: Sequence[Result], settings: Settings) -> None:
    """State which classes count as tumour and as stroma. All labels have the same classes."""
    for result in results:
        roles = ClassRoles.from_summary(result.summary, settings.measurement)
        if roles.has_labels:
            logger.info(
                "Tumour is %s, and stroma is %s.",
                *(
                    repr(roles.format_labels(labels)) if labels else "no class"
                    for labels in (roles.tumour_labels, roles.stroma_labels)
                ),
            )
            return


class _CohortRun:
    """Measures `inputs` one at a time, and keeps only their rows."""

    def __init__(
        self, inputs: Sequence[CohortInput], settings: Settings, parallel_map: MapFunction
    ) -> None:
        self._settings = settings
        self._parallel_map = parallel_map
        self._patient_column = settings.measurement.patient_column
        self._metadata = None
        if path := settings.measurement.metadata:
            self._metadata = MetadataTable(Path(path), inputs, self._patient_column)
        self._roi_source = RoiSource(settings.roi, inputs, self._metadata)
        self._tables = CohortTables()
        self._patients = PatientPool()
        self._has_patient_column = False
        self._inputs_by_population: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self.failed_inputs: list[str] = []

    def add_input(self, cohort_input: CohortInput) -> None:
        """Measure `cohort_input`, or record why it cannot be measured."""
        name, reason = cohort_input.name, cohort_input.error
        list_columns: UserColumns = {}
        if result := cohort_input.result:
            try:
                input_record = read_input_record(result.folder, result.summary)
                list_columns = input_record.columns
                self._tables.add_specimens(list(self._measure_result(name, result, input_record)))
                return
            except ResultError as error:
                reason = str(error)
        logger.error("%s was not measured: %s", name, reason)
        self.failed_inputs.append(name)
        record = SpecimenRecord(
            input_name=name,
            regions=[MeasuredRegion("slide", "", [Measurement("area", "mm2", reason=reason)])],
            columns=self._collect_columns(name, list_columns, None),
        )
        self._tables.add_specimens([record])
        if patient_column := find_patient_column(list(record.columns), self._patient_column):
            self._patients.add_failure(record, patient_column)

    def write_tables(self, output_directory: Path) -> WrittenTables:
        """Write all tables into `output_directory`."""
        if self._patient_column and not self._has_patient_column:
            raise UsageError(
                t"{output_directory}: {Parameter('patient_column', self._patient_column)} is not a "
                t"column of the slide list, the core map or {Parameter('metadata')}. Check it."
            )
        if self._metadata:
            self._metadata.check_matches()
        for populations in self._inputs_by_population.values():
            if len(populations) > 1:
                logger.warning(
                    "IHC scores are over different cells: %s. See the column scored_cells.",
                    "; ".join(f"{cells} in {name}" for cells, name in populations.items()),
                )
        self._patients.add_rows(self._tables)
        return self._tables.write_files(output_directory)

    def _measure_result(
        self, input_name: str, result: Result, input_record: InputRecord
    ) -> Iterator[SpecimenRecord]:
        summary = result.summary
        rois = self._roi_source.read_rois(input_name, summary, input_record)
        slide = SlideMeasurer(result, rois, self._settings, self._parallel_map)
        specimens = slide.count_specimens()
        write_slide_files(result.folder, slide)
        if slide.cells and slide.context.protocol:
            populations = self._inputs_by_population[get_assay_name(summary)]
            populations.setdefault(slide.cells.tumour_description, input_name)
        for core, regions in specimens:
            measured_regions = measure_regions(regions, slide.context)
            if core is None:
                measured_regions.append(MeasuredRegion("slide", "", measure_artefacts(summary)))
            record = SpecimenRecord(
                input_name=input_name,
                regions=measured_regions,
                core=core.name if core else "",
                marker=get_assay_name(summary),
                thresholds=slide.context.protocol.thresholds if slide.context.protocol else (),
                status=summary["status"],
                warnings=" ".join(summary["warnings"]),
                columns=self._collect_columns(input_name, input_record.columns, core),
            )
            if patient_column := find_patient_column(list(record.columns), self._patient_column):
                self._has_patient_column = True
                self._patients.add_specimen(record, regions, slide.context, patient_column)
            yield record

    def _collect_columns(
        self, input_name: str, list_columns: UserColumns, core: Core | None
    ) -> UserColumns:
        """Merge the columns of the slide list, the metadata and the core map. The last prevail."""
        core_columns = core.metadata if core else {}
        columns = merge_columns(list_columns, core_columns)
        if self._metadata:
            columns = self._metadata.add_columns(input_name, columns)
        return merge_columns(columns, core_columns)
