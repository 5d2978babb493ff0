"""The rerun policy: what a job does about the result that its directory already holds.

`decide_action` is pure. It protects users' results: no correction is lost without `discard_edits`,
and without `overwrite` only these are replaced:

- damaged files, which are repaired;
- a result whose summary is truncated, of whose replaced files backups are kept;
- cells that were counted by tissue labels or cores that have since changed;
- labels, cells and quality control that predate an edit of the quality mask;
- the table and images of cores that have since been corrected, or have a new core map;
- a watched input's partial result, if the file has changed: it may be of an incomplete copy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from pathseg.errors import Message, Parameter, ResultConflictError
from pathseg.exports.registry import EXPORTS, Export, select_exports
from pathseg.jobs.assessment import (
    Assessment,
    RerunRequest,
    assess_stored_state,
    list_differences,
    list_pending_exports,
)
from pathseg.jobs.export_job import describe_untracked_file, find_untracked_file
from pathseg.jobs.stored_state import RESULT_FILES, StoredState
from pathseg.results.components import COMPONENTS, SHARED_FILES, ResultComponents, find_file_owner
from pathseg.results.file_names import (
    CORES_GEOJSON,
    EXPORT_FILES,
    LABELS_ZARR,
    SUMMARY_JSON,
)
from pathseg.results.integrity import describe_damage
from pathseg.results.run_identity import CLASSIFIER_KEY, MASK_EDITS_KEY, OPTIONAL_TISSUE_KEYS
from pathseg.results.summary import ComponentName, RunSummary

_MAX_LISTED_DIFFERENCES = 8


@dataclass(frozen=True, slots=True)
class Skip:
    """The stored result is the requested one. Write nothing."""


@dataclass(frozen=True, slots=True)
class ExportOnly:
    """The component is up to date. Add `exports`, and record new modification times of inputs."""

    exports: Sequence[Export]


@dataclass(frozen=True, slots=True)
class Compute:
    """Compute the component, or resume its computation.

    If `is_recovery`, the summary has been lost, and the corrections of stored labels must be kept.
    """

    is_recovery: bool = False


@dataclass(frozen=True, slots=True)
class Repair:
    """Recompute the stored component, to replace its damaged files or to verify its input."""


class ConflictReason(Enum):
    """Why a request is refused."""

    NEWER_FORMAT = auto()
    DIFFERENT_RESULT = auto()
    DIFFERENT_PIXEL_SIZE = auto()
    EDITED_LABELS = auto()
    EDITED_CORES = auto()
    UNTRACKED_FILE = auto()
    PROTECTED_FILE = auto()
    UNVERIFIED_INPUT = auto()
    DAMAGED_LABELS = auto()
    MISSING_LABELS = auto()


@dataclass(frozen=True, slots=True)
class Conflict:
    """The request is refused for `reason`. `message` tells the user the cause and the remedy."""

    reason: ConflictReason
    message: Message = field(default="", compare=False)

    def build_error(self) -> ResultConflictError:
        """Build the exception that fails the input."""
        return ResultConflictError(self.message)


type Action = Skip | ExportOnly | Compute | Repair | Conflict


def decide_action(request: RerunRequest, state: StoredState) -> Action:
    """Decide what the job for `request` does in a result directory whose contents are `state`."""
    if state.is_newer_format:
        return Conflict(
            ConflictReason.NEWER_FORMAT,
            t"{request.input_name}: the result in {request.result_directory} was written by a "
            t"newer pathseg. Upgrade pathseg, or choose another {Parameter('out')}.",
        )
    assessment = assess_stored_state(request, state)
    conflict = (
        _find_pixel_size_conflict(request, state, assessment)
        or _find_protected_file_conflict(request, state, assessment)
        or _find_unverified_input_conflict(request, assessment)
        or _find_damaged_labels_conflict(request, state, assessment)
        or _find_missing_labels_conflict(request, assessment)
    )
    if conflict:
        return conflict

    stored_component = _get_stored_component(state, request.component)
    differences = assessment.input_differences
    # Corrected cores do not depend on the settings of their detection.
    keeps_core_edits = state.has_core_edits and not assessment.replaces_cores
    if stored_component is not None and not (request.component == "cores" and keeps_core_edits):
        keys = dict.fromkeys(
            [*request.identity, *OPTIONAL_TISSUE_KEYS, MASK_EDITS_KEY, CLASSIFIER_KEY]
        )
        if request.component == "cores":  # a new detection could rename the cores
            del keys[MASK_EDITS_KEY]
        differences = list_differences(
            request, stored_component, assessment.input_content, keys=keys
        )
    # With `overwrite`, an equal result that a concurrent job has just published is kept.
    is_different = stored_component is None or bool(differences)
    is_outdated = assessment.is_outdated or differences == [MASK_EDITS_KEY]
    if is_outdated or (request.overwrite is not None and is_different):
        if state.has_edits and assessment.replaces_labels and not request.discard_edits:
            return build_edits_conflict(request)
        if state.has_core_edits and assessment.replaces_cores and not request.discard_edits:
            return build_edits_conflict(request, "cores")
        return Compute()
    if differences:
        listed_differences = ", ".join(differences[:_MAX_LISTED_DIFFERENCES])
        description = "a result"
        if stored_component is not None and "model" in differences:
            description += f" of model {stored_component['model']['name']!r}"
        description += f" that differs in: {listed_differences}"
        return build_overwrite_conflict(request, description)
    if state.is_summary_truncated:
        return Compute(is_recovery=True)
    if conflict := _find_untracked_file_conflict(request, state, assessment):
        return conflict
    if stored_component is None:
        return Compute()
    return _decide_reuse(request, state, assessment)


def _decide_reuse(request: RerunRequest, state: StoredState, assessment: Assessment) -> Action:
    """Decide the action for a stored component that has the requested identity."""
    if _has_changed_dependency(request, state, assessment):
        return Compute()
    if assessment.input_content == "unknown" or assessment.files_to_repair:
        return Repair()
    exports = list_pending_exports(request, state, assessment)
    if exports or state.has_new_input_times:
        return ExportOnly(exports)
    return Skip()


def _has_changed_dependency(
    request: RerunRequest, state: StoredState, assessment: Assessment
) -> bool:
    """Return whether the stored component was derived from something that has since changed."""
    components = assessment.components
    if request.component == "cells":
        return not components.cells_are_current
    if request.component == "cores" and components.cores:
        has_new_map = request.core_map_sha256 not in {None, components.cores["core_map_sha256"]}
        is_readable = CORES_GEOJSON not in assessment.damaged_files
        return has_new_map or (state.has_new_core_edits and is_readable)
    return False


def build_overwrite_conflict(request: RerunRequest, description: str) -> Conflict:
    """Build the conflict with a stored result, whose `description` is a noun phrase."""
    return Conflict(
        ConflictReason.DIFFERENT_RESULT,
        t"{request.input_name}: {request.result_directory} holds {description}. "
        t"Pass {Parameter('overwrite', True)} to replace it, or choose another {Parameter('out')}.",
    )


def build_edits_conflict(request: RerunRequest, edited: ComponentName = "labels") -> Conflict:
    """Build the conflict with the corrected component `edited`, which the request would replace."""
    return Conflict(
        ConflictReason.EDITED_LABELS if edited == "labels" else ConflictReason.EDITED_CORES,
        t"{request.input_name}: the {edited} in {request.result_directory} have been corrected. "
        t"Pass {Parameter('discard_edits', True)} as well to lose the corrections, or choose "
        t"another {Parameter('out')}.",
    )


def _get_stored_component(state: StoredState, name: ComponentName) -> RunSummary | None:
    """Return the summary of the stored component `name`, whichever input it is of."""
    if state.summary is None:
        return None
    return ResultComponents.from_summary(state.summary).get_component(name)


def _find_pixel_size_conflict(
    request: RerunRequest, state: StoredState, assessment: Assessment
) -> Conflict | None:
    """Refuse to discard other components only because the pixel size differs.

    Quality control is exempt: it takes seconds, and often comes before the pixel size is known.
    """
    if assessment.input_differences != ["mpp"]:
        return None
    other_names = [name for name in COMPONENTS if name not in {request.component, "qc"}]
    other = " and ".join(name for name in other_names if _get_stored_component(state, name))
    if not other:
        return None
    return Conflict(
        ConflictReason.DIFFERENT_PIXEL_SIZE,
        t"{request.input_name}: {request.result_directory} holds its {other} at another pixel "
        t"size, and they would be lost. Give the same {Parameter('mpp')}, choose another "
        t"{Parameter('out')}, or delete that directory.",
    )


def _find_protected_file_conflict(
    request: RerunRequest, state: StoredState, assessment: Assessment
) -> Conflict | None:
    """Refuse a run that would replace or delete a file that it reads."""
    resulting_names = {request.component, *assessment.components.names}
    other_names = resulting_names - {request.component}
    kept_files = {
        name for name in RESULT_FILES if find_file_owner(name, resulting_names) in other_names
    }
    if other_names:
        kept_files |= {
            export.file_name for export in EXPORTS if request.component not in export.components
        }
    for name, path in state.protected_paths.items():
        if name not in kept_files:
            return Conflict(
                ConflictReason.PROTECTED_FILE,
                t"{path}: this run reads the file, and the result would replace it. Copy it "
                t"elsewhere and give the copy, or choose another {Parameter('out')}.",
            )
    return None


def _find_unverified_input_conflict(
    request: RerunRequest, assessment: Assessment
) -> Conflict | None:
    """Refuse to build on a component whose input may have changed. Its own command verifies it."""
    base_component = next(iter(assessment.components.names), request.component)
    if assessment.input_content != "unknown" or request.component == base_component:
        return None
    return Conflict(
        ConflictReason.UNVERIFIED_INPUT,
        f"{request.input_name}: the file was modified after its {base_component} in "
        f"{request.result_directory} were made. Run `pathseg {COMPONENTS[base_component].command}` "
        "again first, to verify them.",
    )


def _find_damaged_labels_conflict(
    request: RerunRequest, state: StoredState, assessment: Assessment
) -> Conflict | None:
    """Refuse to discard, or to count cells by, tissue labels that only `segment` can repair."""
    if request.component == "labels":
        return None
    directory = request.result_directory
    has_orphaned_labels = state.is_summary_truncated and LABELS_ZARR in state.existing_files
    if has_orphaned_labels and not assessment.is_outdated:
        return Conflict(
            ConflictReason.DAMAGED_LABELS,
            f"{request.input_name}: the {SUMMARY_JSON} in {directory} is empty or truncated. Run "
            "`pathseg segment` again first, to repair it.",
        )
    if request.component == "cells" and state.summary and LABELS_ZARR in assessment.damaged_files:
        message = f"{directory}: {describe_damage(state.summary, LABELS_ZARR)}"
        return Conflict(ConflictReason.DAMAGED_LABELS, message)
    return None


def _find_missing_labels_conflict(request: RerunRequest, assessment: Assessment) -> Conflict | None:
    """Refuse an export format that needs tissue labels, if the result will have none."""
    possible_formats = {export.format for export in _list_possible_exports(request, assessment)}
    impossible_formats = set(request.export_formats) - possible_formats
    if not impossible_formats:
        return None
    return Conflict(
        ConflictReason.MISSING_LABELS,
        t"{request.input_name}: {Parameter('export', min(impossible_formats))} needs tissue "
        t"labels. Run `pathseg segment` with the same {Parameter('out')} first.",
    )


def _find_untracked_file_conflict(
    request: RerunRequest, state: StoredState, assessment: Assessment
) -> Conflict | None:
    """Refuse to replace a user's file that has the name of an output."""
    written_files = []
    if request.component not in assessment.components.names:
        written_files = [SUMMARY_JSON, *SHARED_FILES, *COMPONENTS[request.component].files]
    if state.summary is None:
        written_files = [name for name in RESULT_FILES if name not in EXPORT_FILES]
    written_files += [export.file_name for export in _list_possible_exports(request, assessment)]
    name = find_untracked_file(state.summary, written_files, existing_files=state.existing_files)
    if name is None:
        return None
    message = describe_untracked_file(request.result_directory, name)
    return Conflict(ConflictReason.UNTRACKED_FILE, message)


def _list_possible_exports(request: RerunRequest, assessment: Assessment) -> list[Export]:
    """Return the exports of the requested formats that the result will have components for."""
    return select_exports(request.export_formats, [request.component, *assessment.components.names])
