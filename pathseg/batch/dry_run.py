"""A dry run: what a batch would do, and an estimate of its time and disk space.

A sample of the blocks of some inputs goes through the real pipeline, in a temporary directory.
"""

import math
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from pathseg.batch.failures import convert_to_input_error, format_error_line
from pathseg.batch.runner import BatchRunner
from pathseg.blocks.executors.threads import ThreadBlockExecutor
from pathseg.errors import UsageError
from pathseg.inputs.fingerprint import FileChangeDetector
from pathseg.inputs.opening import open_input
from pathseg.inputs.slide_input import SlideInput
from pathseg.jobs.job import Job
from pathseg.jobs.request import JobRequest, Overwrite, read_result_version
from pathseg.jobs.rerun_policy import Conflict, ExportOnly, Skip, decide_action
from pathseg.jobs.runner import run_job
from pathseg.methods.base import FITS_DIRECTORY_NAME, Planner
from pathseg.progress import ProgressListener
from pathseg.results.batch_files import check_batch_directory
from pathseg.results.file_names import LABELS_ZARR, SUMMARY_JSON
from pathseg.results.workspace import read_staged_summary
from pathseg.utils.geometry import PixelBox
from pathseg.utils.sampling import compute_low_discrepancy_order, sample_stratified
from pathseg.utils.threads import ThreadPool

_SAMPLE_BLOCKS_PER_WORKER = 8
_MAX_SAMPLED_INPUTS = 20
_SAMPLING_SECONDS = 30
_SIMILAR_SIZE_RATIO = 4
# Their cost is the same for a sample of the blocks as for all.
_FIXED_COST_STAGES = ("tissue", "pictures")
_FIXED_SIZE_SUFFIXES = {".png", ".jpg"}
_DISK_BLOCK_BYTES = 4096


@dataclass(frozen=True, slots=True, kw_only=True)
class InputEstimate:
    """What a run would do for one input. The field names are keys of the JSON output."""

    name: str
    action: Literal["run", "skip", "fail"]
    error: str = ""
    pixels: int = 0  # at the analysis resolution
    seconds: float = 0
    bytes: float = 0
    is_rehearsed: bool = False  # whether a sample of this input's own blocks was run


def estimate_batch(
    runner: BatchRunner, inputs: Sequence[SlideInput], output_directory: Path
) -> list[InputEstimate]:
    """Return an estimate for each of `inputs`, and write nothing below `output_directory`."""
    check_batch_directory(output_directory, may_write=False)
    requests = runner.build_requests(inputs, output_directory)
    with _translate_scratch_errors():
        temporary_directory = TemporaryDirectory()
    with temporary_directory as scratch_name, ThreadPool(runner.method.settings.workers) as pool:
        scratch = Path(scratch_name)
        with suppress(FileNotFoundError):
            shutil.copytree(output_directory / FITS_DIRECTORY_NAME, scratch / FITS_DIRECTORY_NAME)
        marked_inputs = [request.slide_input for request in requests]
        planner = runner.method.prepare(marked_inputs, scratch, runner.roi, pool.map_ordered)
        estimator = _DryRunEstimator(runner, planner, scratch / "result", pool)
        estimates = {
            index: estimator.estimate_input(requests[index])
            for index in compute_low_discrepancy_order(len(requests))
        }
    measured = [estimate for estimate in estimates.values() if estimate.is_rehearsed]
    return [_extrapolate_estimate(estimates[index], measured) for index in range(len(requests))]


def _extrapolate_estimate(
    estimate: InputEstimate, measured: Sequence[InputEstimate]
) -> InputEstimate:
    """Fill in the cost of an input that was not sampled, from `measured` ones of a similar size."""
    if estimate.action != "run" or estimate.is_rehearsed or not measured:
        return estimate
    similar = [
        other
        for other in measured
        if 1 / _SIMILAR_SIZE_RATIO < other.pixels / estimate.pixels < _SIMILAR_SIZE_RATIO
    ]
    references = similar or measured
    size_ratio = estimate.pixels / sum(other.pixels for other in references)
    return replace(
        estimate,
        seconds=size_ratio * sum(other.seconds for other in references),
        bytes=size_ratio * sum(other.bytes for other in references),
    )


class _ScratchSpaceError(UsageError):
    """The temporary directory cannot be written. This ends the dry run, not one input."""


@contextmanager
def _translate_scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _ScratchSpaceError(
            f"a dry run needs space in a temporary directory ({error.strerror}). Set TMPDIR."
        ) from error


@dataclass(slots=True)
class _BlockSampler:
    """Selects up to `max_count` evenly spaced blocks, and records how many there were."""

    max_count: int
    total_count: int = 0
    sample_count: int = 0

    def select_blocks(self, blocks: list[PixelBox]) -> list[PixelBox]:
        sample = sample_stratified(blocks, self.max_count)
        self.total_count = len(blocks)
        self.sample_count = len(sample)
        return sample


class _DryRunEstimator:
    """Estimates one input at a time. Sample runs write their result to `sample_directory`."""

    def __init__(
        self, runner: BatchRunner, planner: Planner, sample_directory: Path, pool: ThreadPool
    ) -> None:
        self._runner = runner
        self._planner = planner
        self._sample_directory = sample_directory
        self._executor = ThreadBlockExecutor(pool.map_ordered)
        self._worker_count = pool.worker_count
        self._sampled_pixel_counts: list[int] = []
        self._deadline = time.monotonic() + _SAMPLING_SECONDS

    def estimate_input(self, request: JobRequest) -> InputEstimate:
        """Return the action for `request`, with its measured cost if its input is sampled."""
        slide_input = request.slide_input
        any_channels = self._runner.method.accepts_any_channels
        try:
            with open_input(slide_input, any_channels=any_channels) as (slide, change_detector):
                plan = self._planner.plan(slide, slide_input)
                job = self._runner.job_class(request, plan, change_detector)
                return self._estimate_job(job, change_detector)
        except _ScratchSpaceError:
            raise
        except Exception as error:
            input_error = convert_to_input_error(error, request)
            message = format_error_line(input_error, self._runner.format_parameter)
            return InputEstimate(name=slide_input.name, action="fail", error=message)

    def _estimate_job(
        self, job: Job[Any, Any], change_detector: FileChangeDetector
    ) -> InputEstimate:
        export_files = _list_files_to_export(job)
        if export_files == []:
            return InputEstimate(name=job.slide_input.name, action="skip")
        estimate = InputEstimate(name=job.slide_input.name, action="run", pixels=job.view.box.area)
        if not self._should_sample(estimate.pixels):
            return estimate
        with _translate_scratch_errors():
            if not self._sampled_pixel_counts:  # loads the kernels, which must not be timed
                warmup_job = self._create_sample_job(job, change_detector)
                self._run_sample_blocks(warmup_job, self._worker_count, export_files)
            sample_job = self._create_sample_job(job, change_detector)
            block_count = _SAMPLE_BLOCKS_PER_WORKER * self._worker_count
            seconds, byte_count = self._run_sample_blocks(sample_job, block_count, export_files)
        self._sampled_pixel_counts.append(estimate.pixels)
        return replace(estimate, seconds=seconds, bytes=byte_count, is_rehearsed=True)

    def _should_sample(self, pixel_count: int) -> bool:
        """Return whether there is budget left, or this input is far larger than all so far."""
        sampled_counts = self._sampled_pixel_counts
        if pixel_count > _SIMILAR_SIZE_RATIO * max(sampled_counts, default=0):
            return True
        return time.monotonic() < self._deadline and len(sampled_counts) < _MAX_SAMPLED_INPUTS

    def _create_sample_job(
        self, job: Job[Any, Any], change_detector: FileChangeDetector
    ) -> Job[Any, Any]:
        """Return `job` for an emptied sample directory, with the labels that cells depend on."""
        directory = self._sample_directory
        shutil.rmtree(directory, ignore_errors=True)
        if job.component == "cells" and (job.result_directory / LABELS_ZARR).exists():
            shutil.copytree(job.result_directory / LABELS_ZARR, directory / LABELS_ZARR)
            shutil.copy(job.result_directory / SUMMARY_JSON, directory)
        overwrite = Overwrite(outdated_version=read_result_version(directory))
        request = replace(job.request, result_directory=directory, overwrite=overwrite)
        return self._runner.job_class(request, job.plan, change_detector)

    def _run_sample_blocks(
        self, job: Job[Any, Any], block_count: int, export_files: list[str] | None
    ) -> tuple[float, float]:
        """Run `job` on `block_count` blocks. Return the seconds and bytes that all would take.

        If `export_files` is given, only their cost counts, since all else is stored already.
        """
        directory = self._sample_directory
        existing_paths = set(directory.rglob("*"))
        sampler = _BlockSampler(block_count)
        job_result = run_job(
            job, self._executor, ProgressListener(), select_blocks=sampler.select_blocks
        )
        stage_seconds = job_result.summary["seconds"]
        scale = sampler.total_count / max(1, sampler.sample_count) if job.processes_blocks else 1
        if export_files:
            export_paths = [directory / name for name in export_files]
            return scale * stage_seconds["exports"], _extrapolate_bytes(export_paths, scale)
        fixed_seconds = sum(stage_seconds.get(stage, 0) for stage in _FIXED_COST_STAGES)
        seconds = fixed_seconds + scale * (stage_seconds["total"] - fixed_seconds)
        if sampler.total_count <= 1:  # such small inputs run in parallel with each other
            seconds /= math.sqrt(self._worker_count)
        return seconds, _extrapolate_bytes(set(directory.rglob("*")) - existing_paths, scale)


def _list_files_to_export(job: Job[Any, Any]) -> list[str] | None:
    """Return the files that `job` would add to its stored component, or None if it would compute.

    Raises `ResultConflictError` if the rerun policy refuses the job.
    """
    if read_staged_summary(job.result_directory):  # a run would first complete that publication
        return None
    match decide_action(job.rerun_request, job.stored_state):
        case Conflict() as conflict:
            raise conflict.build_error()
        case Skip():
            return []
        case ExportOnly(exports):
            return [export.file_name for export in exports]
        case _:
            return None


def _extrapolate_bytes(paths: Iterable[Path], scale: float) -> float:
    """Return the disk space that `paths` would take with `scale` times as many blocks."""
    byte_count = 0.0
    for path in filter(Path.exists, paths):
        size = math.ceil(path.stat().st_size / _DISK_BLOCK_BYTES) * _DISK_BLOCK_BYTES
        has_fixed_size = path.is_dir() or path.suffix in _FIXED_SIZE_SUFFIXES
        byte_count += size if has_fixed_size else scale * size
    return byte_count
