"""What a run can keep of a stored result. Pure functions, on which the rerun policy builds."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pathseg.exports.registry import EXPORTS, Export, select_exports
from pathseg.inputs.large_files import ContentComparison
from pathseg.jobs.export_job import SOURCE_FILES, find_missing_exports
from pathseg.jobs.request import Overwrite
from pathseg.jobs.stored_state import StoredState
from pathseg.results.components import COMPONENTS, ResultComponents
from pathseg.results.integrity import get_producing_command
from pathseg.results.run_identity import INPUT_FILE_KEY, INPUT_KEYS, RunIdentity, get_run_identity
from pathseg.results.summary import ComponentName, Provenance, Summary
from pathseg.settings.schema import DicomCode


@dataclass(frozen=True, slots=True, kw_only=True)
class RerunRequest:
    """The part of a `JobRequest` and of its plan on which the rerun policy depends.

    `component` is the one to compute, and `identity` is all that it depends on. `input_name` and
    `result_directory` only appear in messages. `core_map_sha256` is that of a given core map.
    """

    input_name: str
    input_key: str
    result_directory: Path
    component: ComponentName
    identity: RunIdentity
    export_formats: Collection[str] = ()
    dicom_codes: Mapping[str, DicomCode] = field(default_factory=dict)
    overwrite: Overwrite | None = None
    discard_edits: bool = False
    is_watched: bool = False
    core_map_sha256: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Assessment:
    """A stored result, as one request sees it.

    Attributes
    ----------
    is_outdated
        Whether the requested component must be replaced even if it has the requested identity.
    input_content
        How the input file compares with that of the stored result.
    input_differences
        The keys of `INPUT_KEYS` in which the stored result differs from the request.
    components, damaged_files
        Those of the stored result. Both are empty if it is of another input or pixel size.
    files_to_repair
        Those of `damaged_files` that the requested component's own command writes.
    replaces_labels
        Whether computing the component discards whatever labels the directory holds.
    replaces_cores
        Whether it discards whatever cores the directory holds, even corrected ones.
    """

    is_outdated: bool
    input_content: ContentComparison
    input_differences: Sequence[str]
    components: ResultComponents
    damaged_files: Sequence[str]
    files_to_repair: Sequence[str]
    replaces_labels: bool
    replaces_cores: bool


def assess_stored_state(request: RerunRequest, state: StoredState) -> Assessment:
    """Determine what a run for `request` can keep of the result that `state` describes."""
    summary = state.summary
    overwrite = request.overwrite
    is_outdated = overwrite is not None and overwrite.outdated_version == state.version
    input_content = state.input_content
    input_differences = []
    components = ResultComponents()
    damaged_files: Sequence[str] = []
    files_to_repair = []
    if summary is not None:
        primary_name = next(name for name in COMPONENTS if name in (*summary, request.component))
        if input_content == "unknown" and is_outdated and primary_name == request.component:
            input_content = "changed"  # nothing is kept, so there is nothing to verify
        input_differences = list_differences(request, summary, input_content, keys=INPUT_KEYS)
        if input_differences == [INPUT_FILE_KEY] and _is_of_incomplete_copy(request, summary):
            is_outdated = True
        if not input_differences:
            components = ResultComponents.from_summary(summary)
            damaged_files = state.damaged_files
            command = COMPONENTS[request.component].command
            files_to_repair = [
                name for name in damaged_files if get_producing_command(summary, name) == command
            ]
    return Assessment(
        is_outdated=is_outdated,
        input_content=input_content,
        input_differences=input_differences,
        components=components,
        damaged_files=damaged_files,
        files_to_repair=files_to_repair,
        replaces_labels=request.component == "labels" or not components.labels,
        replaces_cores=bool(input_differences) or _discards_core_edits(request),
    )


def _discards_core_edits(request: RerunRequest) -> bool:
    return request.component == "cores" and request.overwrite is not None and request.discard_edits


def _is_of_incomplete_copy(request: RerunRequest, summary: Summary) -> bool:
    """Return whether `summary` may be of a watched input that was still being copied."""
    is_same_path = summary["input"]["key"] == request.input_key
    return request.is_watched and summary["status"] == "partial" and is_same_path


def list_differences(
    request: RerunRequest,
    stored: Provenance,
    input_content: ContentComparison,
    *,
    keys: Iterable[str],
) -> list[str]:
    """Return those `keys` of the run identity in which `stored` differs from `request`."""
    stored_identity = get_run_identity(stored)
    if input_content == "changed":
        del stored_identity[INPUT_FILE_KEY]
    return [key for key in keys if stored_identity.get(key, ...) != request.identity.get(key, ...)]


def list_pending_exports(
    request: RerunRequest, state: StoredState, assessment: Assessment
) -> list[Export]:
    """Return the requested exports that the stored result lacks, and its damaged exports.

    Those of the other components are included, except for its PNG, whose size limit only that
    component's job checks.
    """
    components = assessment.components
    formats = set(request.export_formats)
    requested = select_exports(formats, {request.component} & set(components.names))
    requested += select_exports(formats - {"png"}, components.names)
    exports = find_missing_exports(
        components,
        requested,
        damaged_files=assessment.damaged_files,
        dicom_codes=request.dicom_codes,
    )
    exports += [
        export
        for export in EXPORTS
        if export.file_name in assessment.damaged_files and export.file_name in state.existing_files
    ]
    return select_writable_exports(dict.fromkeys(exports), request, assessment)


def select_writable_exports(
    exports: Iterable[Export], request: RerunRequest, assessment: Assessment
) -> list[Export]:
    """Return `exports` without those that would read a damaged file of another component."""
    damaged_components = {
        component
        for component, source_file in SOURCE_FILES.items()
        if component != request.component and source_file in assessment.damaged_files
    }
    return [export for export in exports if damaged_components.isdisjoint(export.components)]
