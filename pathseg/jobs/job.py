"""The base class of the jobs that compute one component of a result."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path

from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.executors.base import BlockExecutor
from pathseg.blocks.slide_plan import SlidePlan
from pathseg.blocks.stage_timer import StageTimer
from pathseg.errors import Parameter, ResultConflictError
from pathseg.exports.registry import check_exportable, select_exports
from pathseg.inputs.fingerprint import FileChangeDetector
from pathseg.inputs.large_files import LargeFileChecksum
from pathseg.inputs.mask_edits import apply_mask_edits, read_mask_edits
from pathseg.inputs.user_masks import read_user_mask
from pathseg.jobs.assessment import RerunRequest, assess_stored_state
from pathseg.jobs.checkpoint import BlockCheckpoint
from pathseg.jobs.provenance import build_provenance
from pathseg.jobs.request import JobRequest
from pathseg.jobs.stored_state import load_stored_state
from pathseg.progress import ProgressListener
from pathseg.results.components import ResultComponents
from pathseg.results.run_identity import MASK_EDITS_KEY, compute_run_digest, get_run_identity
from pathseg.results.summary import ComponentName, RunSummary
from pathseg.results.workspace import Workspace
from pathseg.slides.roi import check_roi_overlap
from pathseg.utils.decode_watchdog import track_decode
from pathseg.utils.library_versions import get_library_versions
from pathseg.utils.threads import MapFunction

_FINGERPRINT_TIMEOUT_FACTOR = 5  # a fingerprint reads up to 64 MB of each of a slide's files


@dataclass(frozen=True, slots=True, kw_only=True)
class Reproduction:
    """How a recomputed component compares with the stored one."""

    is_same_input: bool  # the values that the input alone determines are equal
    matches_summary: bool  # the stored summary also describes the staged files


class Job[PlanT: SlidePlan, PreparedT](ABC):
    """Computes one component of one input's result. `runner.run_job` runs it.

    The constructor validates the request and reads the result directory; it writes nothing.

    Parameters
    ----------
    request
        The input, its settings and its result directory.
    plan
        The method's plan for the open slide.
    change_detector
        Created before the slide was opened.
    """

    component: ComponentName
    processes_blocks = True  # otherwise, its cost does not depend on the number of blocks
    accepts_roi = True  # otherwise, the ROI in a slide list is ignored

    def __init__(
        self, request: JobRequest, plan: PlanT, change_detector: FileChangeDetector
    ) -> None:
        self.request = request
        self.plan = plan
        self.slide_input = request.slide_input
        self.result_directory = request.result_directory
        self.view = plan.grid.view
        self.roi = (
            self.slide_input.select_roi(self.view.slide, request.settings.roi, request.roi)
            if self.accepts_roi
            else None
        )
        self.input_checksum = LargeFileChecksum(change_detector)
        self._change_detector = change_detector
        self.view.enable_tile_cache()
        with track_decode(self.slide_input.name, _FINGERPRINT_TIMEOUT_FACTOR):
            self._check_exports()
            row_location = self.slide_input.row_location if self.slide_input.roi else ""
            check_roi_overlap(self.roi, self.view.slide, row_location)
            self._check_result_directory()
            mask_path = request.settings.tissue.mask
            self.user_mask = read_user_mask(mask_path, self.slide_input, self.view.slide)
            self.provenance = build_provenance(self.slide_input, plan, self.roi, self.user_mask)
            self._add_mask_edits()
        self.rerun_request = self._build_rerun_request()
        self.reload_stored_state()

    @abstractmethod
    def prepare(self, reader: BlockReader, parallel_map: MapFunction) -> PreparedT:
        """Do the work on the whole slide that precedes its blocks. This may refuse the input."""

    @abstractmethod
    def compute_component(
        self,
        workspace: Workspace,
        prepared: PreparedT,
        executor: BlockExecutor,
        listener: ProgressListener,
        timer: StageTimer,
    ) -> RunSummary:
        """Write the component's files into `workspace`, and return its summary.

        `prepared` is what `prepare` has returned.
        """

    @abstractmethod
    def check_reproduction(self, summary: RunSummary) -> Reproduction:
        """Compare the recomputed component, which has `summary`, with the stored one."""

    def start_repair(self, workspace: Workspace) -> None:
        """Make the next `compute_component` in `workspace` that of a repair."""
        workspace.clear()  # a repair changes the staged labels, so it is never resumed

    @property
    def keeps_edits(self) -> bool:
        """Whether `compute_component` carries the corrections of the stored labels over."""
        return False

    @property
    def stored_components(self) -> ResultComponents:
        """The components of the stored result. There are none if it is of another input."""
        return self.assessment.components

    def reload_stored_state(self) -> None:
        """Read the result directory into `stored_state` and `assessment`."""
        mask_paths = [self.user_mask.path] if self.user_mask else []
        self.stored_state = load_stored_state(
            self.request,
            self.rerun_request.identity,
            checksum=self.input_checksum,
            other_inputs=[*self.plan.other_inputs, *mask_paths],
        )
        self.assessment = assess_stored_state(self.rerun_request, self.stored_state)

    def open_checkpoint(
        self, workspace: Workspace, store_name: str, *dependencies: object
    ) -> BlockCheckpoint:
        """Load the blocks that an earlier, equal run has written to `store_name` in `workspace`.

        `dependencies` are further JSON values that must be equal for a block to be reused.
        """
        cache_key = compute_run_digest(
            self.provenance,
            get_library_versions(),
            self.plan.uses_gpu,
            self._change_detector.signatures,
            self.keeps_edits,
            *dependencies,
        )
        return BlockCheckpoint(workspace, cache_key, store_name, self.check_input_unchanged)

    def check_input_unchanged(self) -> None:
        """Raise `SlideError` if the input's files have changed since the slide was opened."""
        with track_decode(self.slide_input.name):
            self._change_detector.check_unchanged(self.slide_input.name)

    def _add_mask_edits(self) -> None:
        """Apply the result's mask edits, if it has any, to `user_mask` and to `provenance`."""
        edits = read_mask_edits(self.result_directory, self.provenance)
        if edits is None:
            return
        self.provenance["settings"][MASK_EDITS_KEY] = edits.compute_digest()
        if mask := self.user_mask:
            edits = replace(mask, labels=apply_mask_edits(mask.labels, edits.labels))
        self.user_mask = edits

    def _build_rerun_request(self) -> RerunRequest:
        settings = self.request.settings
        return RerunRequest(
            input_name=self.slide_input.name,
            input_key=self.slide_input.key,
            result_directory=self.result_directory,
            component=self.component,
            identity=get_run_identity(self.provenance),
            export_formats=settings.export,
            dicom_codes=settings.dicom.codes,
            overwrite=self.request.overwrite,
            discard_edits=settings.discard_edits,
            is_watched=self.request.is_watched,
        )

    def _check_exports(self) -> None:
        """Raise `SlideError` if a requested export cannot be written for this input."""
        exports = select_exports(self.request.settings.export, [self.component])
        pixel_count = max(self.view.slide.box.area, self.view.box.area)
        check_exportable(exports, self.slide_input.name, self.slide_input.source, pixel_count)

    def _check_result_directory(self) -> None:
        """Refuse to write into the directory that holds the files of a MIRAX or DICOM slide."""
        source = self.slide_input.source
        if not isinstance(source, Path) or source.suffix.lower() not in {".mrxs", ".dcm"}:
            return
        is_mirax = source.suffix.lower() == ".mrxs"
        data_directory = source.with_suffix("") if is_mirax else source.parent
        if data_directory.resolve() == self.result_directory.resolve():
            raise ResultConflictError(
                t"{self.slide_input.name}: the result would go into the slide's own directory. "
                t"Choose another {Parameter('out')}."
            )
