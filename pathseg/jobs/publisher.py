"""Merging what a job has staged with the stored result, and publishing it with its exports."""

import shutil
from collections.abc import Sequence
from typing import Any

from pathseg.blocks.stage_timer import StageTimer
from pathseg.exports.registry import Export, select_exports
from pathseg.jobs.assessment import (
    list_pending_exports,
    select_writable_exports,
)
from pathseg.jobs.export_job import find_dependent_exports, stage_exports
from pathseg.jobs.job import Job
from pathseg.jobs.label_repair import LOST_STROKES_WARNING
from pathseg.jobs.rerun_policy import build_edits_conflict
from pathseg.jobs.stored_state import has_edits
from pathseg.results.components import COMPONENTS, SHARED_FILES, ResultComponents, find_file_owner
from pathseg.results.file_names import (
    CORES_GEOJSON,
    EDITS_GEOJSON,
    ORIGINAL_LABELS_ZARR,
    OUTPUT_FILES,
    OVERLAY_PNG,
)
from pathseg.results.integrity import describe_damage, get_producing_command
from pathseg.results.label_store import STORE_SUFFIX
from pathseg.results.publication import PublicationOptions, list_unsaved_edits
from pathseg.results.summary import FORMAT_VERSION, RunSummary, Summary
from pathseg.results.workspace import Workspace
from pathseg.utils.threads import MapFunction


class ResultPublisher:
    """Publishes the work of `job` from `workspace`. Its stored state must be from under the lock.

    Each `publish_` method returns the summary that it has stored.
    """

    def __init__(self, job: Job[Any, Any], workspace: Workspace, parallel_map: MapFunction) -> None:
        self._job = job
        self._workspace = workspace
        self._parallel_map = parallel_map
        self._pending_exports = list_pending_exports(
            job.rerun_request, job.stored_state, job.assessment
        )

    def publish_exports(self) -> Summary:
        """Add the pending exports, and the new modification times of an unchanged input."""
        job = self._job
        components = self._stage_exports(job.stored_components, self._pending_exports)
        if job.stored_state.has_new_input_times:
            components = components.record_large_files(job.input_checksum.get_record())
        options = PublicationOptions(keeps_backups=bool(job.assessment.damaged_files))
        return self._workspace.publish(components.merge(), options)

    def stage_shared_files(self) -> None:
        """Stage those `SHARED_FILES` that the job's computed component owns, and no others."""
        job = self._job
        directory = self._workspace.path
        names = {job.component, *job.stored_components.names}
        owned_files = {
            name for name in SHARED_FILES if find_file_owner(name, names) == job.component
        }
        self._workspace.discard(SHARED_FILES.keys() - owned_files)
        overlay_file = COMPONENTS[job.component].overlay_file
        if OVERLAY_PNG in owned_files and overlay_file != OVERLAY_PNG:
            shutil.copyfile(directory / overlay_file, directory / OVERLAY_PNG)

    def publish_repaired_files(self) -> Summary:
        """Publish only those recomputed files whose stored counterparts are damaged."""
        job = self._job
        repaired_files = job.assessment.files_to_repair
        self._workspace.discard(name for name in OUTPUT_FILES if name not in repaired_files)
        components = job.stored_components.record_large_files(job.input_checksum.get_record())
        if EDITS_GEOJSON in repaired_files:
            components = components.add_warning("labels", LOST_STROKES_WARNING)
        summary = self._stage_exports(components, self._pending_exports).merge()
        if any(name.endswith(STORE_SUFFIX) for name in repaired_files):
            summary["format_version"] = FORMAT_VERSION
        job.check_input_unchanged()
        return self._workspace.publish(summary, PublicationOptions(keeps_backups=True))

    def stage_component(self, summary: RunSummary, timer: StageTimer) -> ResultComponents:
        """Return the stored components with the job's new one, and stage their exports.

        `summary` is that of the new component.
        """
        job = self._job
        outdated_exports = find_dependent_exports(job.stored_components, job.component)
        components = job.stored_components.replace_component(job.component, summary)
        components = components.drop_exports([export.file_name for export in outdated_exports])
        # An outdated export that also contains the other component is rewritten, not dropped.
        other_components = set(components.names) - {job.component}
        exports = [
            export for export in outdated_exports if other_components & set(export.components)
        ]
        exports += select_exports(job.request.settings.export, [job.component])
        exports = select_writable_exports(exports, job.rerun_request, job.assessment)
        exports += self._pending_exports
        if exports:
            with timer.measure("exports"):
                components = self._stage_exports(components, exports)
        return components.record_large_files(job.input_checksum.get_record())

    def publish_component(
        self, components: ResultComponents, seconds: dict[str, float], *, is_repair: bool
    ) -> Summary:
        """Publish the `components` of `stage_component`, with the `seconds` of the job's stages."""
        job = self._job
        components = components.record_seconds(job.component, seconds)
        job.check_input_unchanged()
        unlisted_files = self._list_files_of_lost_summary()
        options = PublicationOptions(
            removed_edits=self._list_discarded_edits(),
            unlisted_files=unlisted_files,
            keeps_backups=is_repair or bool(unlisted_files),
        )
        return self._workspace.publish(components.merge(), options)

    def _list_files_of_lost_summary(self) -> list[str]:
        """Return the names to treat as the previous result's, if no summary lists its files."""
        state = self._job.stored_state
        if state.is_summary_truncated:
            # The cores may have been corrected, which no other command can tell or restore.
            kept_names = () if self._job.component == "cores" else (CORES_GEOJSON,)
            return [name for name in OUTPUT_FILES if name not in kept_names]
        if state.summary is not None:
            return []
        # The rerun policy has required `discard_edits` if one of these exists.
        edit_files = (EDITS_GEOJSON, ORIGINAL_LABELS_ZARR)
        return [name for name in edit_files if name in state.existing_files]

    def _list_discarded_edits(self) -> list[str]:
        """Return the files of unsaved edits that the new component makes obsolete.

        Raises `ResultConflictError` if the request does not permit that: a viewer may have made
        edits since the rerun policy was applied.
        """
        job = self._job
        if not job.assessment.replaces_labels or job.keeps_edits:
            return []
        if job.request.settings.discard_edits:
            return list_unsaved_edits(job.result_directory)
        if has_edits(job.result_directory):
            raise build_edits_conflict(job.rerun_request).build_error()
        return []

    def _stage_exports(
        self, components: ResultComponents, exports: Sequence[Export]
    ) -> ResultComponents:
        return stage_exports(
            self._workspace,
            components,
            exports,
            slide=self._job.slide_input.source,
            codes=self._job.request.settings.dicom.codes,
            parallel_map=self._parallel_map,
        )


def add_damage_warning(job: Job[Any, Any], summary: Summary) -> Summary:
    """Return `summary` with a warning of the first damaged file that `job` cannot repair.

    Such a file belongs to another component. The warning is reported, but not stored.
    """
    repairing_commands = (COMPONENTS[job.component].command, "export")
    for name in job.assessment.damaged_files:
        is_listed = name in summary["files"]
        if is_listed and get_producing_command(summary, name) not in repairing_commands:
            return summary | {"warnings": [*summary["warnings"], describe_damage(summary, name)]}
    return summary
