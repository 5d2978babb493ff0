"""Running the jobs of many inputs. One that fails never stops the others."""

import logging
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import shapely

from pathseg.batch.failures import convert_to_input_error, format_error_line
from pathseg.batch.restart_state import RestartState
from pathseg.batch.result_directories import assign_result_directories
from pathseg.batch.stored_pixel_sizes import inherit_pixel_sizes
from pathseg.blocks.executors.base import BlockExecutor
from pathseg.blocks.executors.threads import ThreadBlockExecutor
from pathseg.errors import (
    ParameterFormatter,
    ResultError,
    ResultLockedError,
    SlideError,
    build_unwritable_error,
    format_keyword,
)
from pathseg.exports.registry import check_installed, select_exports
from pathseg.inputs.fingerprint import get_file_signature
from pathseg.inputs.opening import open_input
from pathseg.inputs.slide_input import SlideInput
from pathseg.jobs.job import Job
from pathseg.jobs.label_job import LabelJob
from pathseg.jobs.protected_files import ProtectedFiles
from pathseg.jobs.request import JobRequest, Overwrite, read_result_version
from pathseg.jobs.runner import JobResult, run_job
from pathseg.methods.base import Method, Planner
from pathseg.progress import ProgressListener
from pathseg.results.batch_files import check_batch_directory, write_batch_files
from pathseg.results.batch_table import Outcome
from pathseg.results.input_record import update_input_record
from pathseg.results.summary_file import read_summary
from pathseg.results.workspace import is_result_locked
from pathseg.slides.roi import read_named_rois, read_roi
from pathseg.utils.decode_watchdog import AttemptEnded, TimeoutConfigured, emit_event
from pathseg.utils.geometry import PixelBox
from pathseg.utils.resource_limits import get_default_worker_count
from pathseg.utils.threads import ThreadPool

logger = logging.getLogger(__name__)

MAX_SMALL_INPUT_PIXELS = 4_000_000
_LOCK_RETRY_SECONDS = 0.5
_TABLE_UPDATE_SECONDS = 60


class BatchRunner:
    """Runs one method on many inputs.

    Small inputs run in parallel. Large ones run one at a time, each on all cores, to bound memory.

    Parameters
    ----------
    method
        Plans each slide. Its settings are the batch's.
    listener
        Receives progress, and can cancel the batch.
    job_class
        The job that executes the method's plans: `LabelJob`, or `CellJob` for a cell method.
    roi
        The region to analyse, in level-0 pixels, unless the settings have one.
    restart_state
        What earlier processes of a supervised batch have found.
    protected_paths
        Slide lists and configuration files, which no output may replace.
    format_parameter
        Spells the parameters in `Outcome.error` and in the batch table.
    """

    def __init__(
        self,
        method: Method,
        listener: ProgressListener | None = None,
        *,
        job_class: type[Job[Any, Any]] = LabelJob,
        roi: shapely.Geometry | None = None,
        restart_state: RestartState | None = None,
        protected_paths: Sequence[object] = (),
        format_parameter: ParameterFormatter = format_keyword,
    ) -> None:
        settings = method.settings
        self.method = method
        self.listener = listener or ProgressListener()
        self.job_class = job_class
        self.roi = roi if settings.roi is None else read_roi(settings.roi)
        self.format_parameter = format_parameter
        self._restart_state = restart_state or RestartState()
        self._protected_paths = protected_paths
        # One slide's blocks fill the cores while another's overview or derived files use only one.
        self._large_input_semaphore = threading.Semaphore(2)
        check_installed(select_exports(settings.export, ["labels", "cells"]))
        emit_event(TimeoutConfigured(settings.decode_timeout))

    def run(self, inputs: Sequence[SlideInput], output_directory: Path) -> list[Outcome]:
        """Process `inputs` into `output_directory`, write its table and report, and log notices.

        Returns an outcome for each input, in order.
        """
        requests = self.build_requests(inputs, output_directory)
        return self.run_requests(requests, output_directory, logs_notices=True)

    def build_requests(
        self, inputs: Sequence[SlideInput], output_directory: Path
    ) -> list[JobRequest]:
        """Return a request for each of `inputs`, each with its own result directory."""
        settings = self.method.settings
        input_paths = [
            path for slide_input in inputs for path in (slide_input.source, slide_input.roi)
        ]
        protected_files = ProtectedFiles(
            [*self._protected_paths, *input_paths, settings.roi, settings.model]
        )
        protected_files.check_batch_files(output_directory)
        directories = assign_result_directories(inputs, output_directory)
        if settings.mpp is None:
            inputs = inherit_pixel_sizes(inputs, directories)
        return [
            JobRequest(
                slide_input=slide_input,
                result_directory=directory,
                settings=settings,
                roi=self.roi,
                overwrite=self._permit_overwrite(directory) if settings.overwrite else None,
                protected_files=protected_files,
            )
            for slide_input, directory in zip(self._mark_crashed(inputs), directories, strict=True)
        ]

    def _mark_crashed(self, inputs: Sequence[SlideInput]) -> list[SlideInput]:
        """Give an `error_message` to the `inputs` that crashed or hung an earlier process.

        Each failure is reported only once, because a watched slide may be copied again.
        """
        failed_inputs = self._restart_state.failed_inputs
        marked_inputs = []
        for slide_input in inputs:
            if message := failed_inputs.get(slide_input.name):
                error_message = SlideError(message).format_message(self.format_parameter)
                marked_inputs.append(replace(slide_input, error_message=error_message))
            else:
                marked_inputs.append(slide_input)
        for slide_input in inputs:
            failed_inputs.pop(slide_input.name, None)
        return marked_inputs

    def _permit_overwrite(self, result_directory: Path) -> Overwrite:
        """Mark the stored result as outdated, unless it was published after this batch started."""
        version = read_result_version(result_directory)
        start_time_ns = self._restart_state.start_time_ns
        is_new = version is not None and start_time_ns < version <= time.time_ns()
        return Overwrite(outdated_version=None if is_new else version)

    def run_requests(
        self,
        requests: Sequence[JobRequest],
        output_directory: Path,
        earlier_outcomes: Collection[Outcome] = (),
        *,
        logs_notices: bool = False,
    ) -> list[Outcome]:
        """Run a job for each of `requests`, and return their outcomes, in order.

        The table and report in `output_directory` also keep the rows of `earlier_outcomes`. With
        `logs_notices`, the method's notices are logged at the end, unless all inputs have failed.
        """
        with _translate_write_errors(output_directory):
            check_batch_directory(output_directory, may_write=True)
        inputs = [request.slide_input for request in requests]
        table = _OutcomeTable(output_directory, earlier_outcomes)
        try:
            # On an interrupt the executor stops first, which ends the jobs that wait for it.
            with (
                ThreadPool(self.method.settings.workers) as input_pool,
                self._open_executor() as executor,
            ):
                with _translate_write_errors(output_directory):
                    planner = self.method.prepare(
                        inputs, output_directory, self.roi, executor.parallel_map
                    )
                for index, outcome in self._run_jobs(requests, planner, input_pool, executor):
                    table.add_outcome(index, outcome)
        except SystemExit, KeyboardInterrupt:
            table.write_interim_files()
            raise
        table.write_final_files()
        outcomes = table.list_outcomes()
        if logs_notices and any(outcome.summary for outcome in outcomes):
            for notice in planner.notices:
                logger.info("%s", notice)
        return outcomes

    @contextmanager
    def _open_executor(self) -> Iterator[BlockExecutor]:
        """Yield a Dask executor if the settings name a scheduler, or else a local one."""
        settings = self.method.settings
        # While one thread waits for the GPU, another decodes.
        spare_thread_count = 1 if self.method.gpu_stages else 0
        worker_count = settings.workers or get_default_worker_count() + spare_thread_count
        with ThreadPool(worker_count) as pool:
            if not settings.scheduler:
                yield ThreadBlockExecutor(pool.map_ordered)
                return

            from pathseg.blocks.executors.dask import DaskBlockExecutor

            executor = DaskBlockExecutor(
                pool.map_ordered, settings.scheduler, settings.decode_timeout
            )
            with closing(executor):
                yield executor

    def _run_jobs(
        self,
        requests: Sequence[JobRequest],
        planner: Planner,
        input_pool: ThreadPool,
        executor: BlockExecutor,
    ) -> Iterator[tuple[int, Outcome]]:
        """Yield the index and outcome of each request as it ends.

        A request whose result another job has locked is retried after the others.
        """
        attempt_keys = [_get_attempt_key(request) for request in requests]
        finished_attempts = self._restart_state.finished_attempts
        pending_requests = dict(enumerate(requests))
        for index, key in enumerate(attempt_keys):
            if key in finished_attempts:
                request = pending_requests.pop(index)
                yield index, _restore_outcome(request, finished_attempts.pop(key))

        try_request = partial(self._try_request, planner=planner, executor=executor)
        while pending_requests:
            for group in self._isolate_suspects(pending_requests):
                futures = {
                    input_pool.submit(try_request, requests[index]): index for index in group
                }
                try:
                    for future in as_completed(futures):
                        outcome = future.result()
                        if outcome is None:
                            continue
                        index = futures[future]
                        del pending_requests[index]
                        emit_event(AttemptEnded(outcome.name, attempt_keys[index], outcome.error))
                        self.listener.on_input_done(outcome)
                        yield index, outcome
                finally:
                    for future in futures:
                        future.cancel()
            if pending_requests:
                names = [request.slide_input.name for request in pending_requests.values()]
                self.listener.on_inputs_locked(names)
                time.sleep(_LOCK_RETRY_SECONDS)

    def _isolate_suspects(self, requests: dict[int, JobRequest]) -> list[list[int]]:
        """Group the indices of `requests`: each suspect of a crash alone, then all the others."""
        suspect_groups = []
        other_indices = []
        for index, request in requests.items():
            if request.slide_input.name in self._restart_state.suspect_inputs:
                suspect_groups.append([index])
            else:
                other_indices.append(index)
        return [*suspect_groups, other_indices]

    def _try_request(
        self, request: JobRequest, *, planner: Planner, executor: BlockExecutor
    ) -> Outcome | None:
        """Return the outcome of the job for `request`, or None if its result is locked."""
        self.listener.raise_if_cancelled()
        try:
            if is_result_locked(request.result_directory):
                return None
            job_result = self._plan_and_run(request, planner, executor)
        except ResultLockedError:
            return None
        except Exception as error:  # even a bug must not cost the rest of the batch
            input_error = convert_to_input_error(error, request)
            message = format_error_line(input_error, self.format_parameter)
            return replace(_create_outcome(request), error=message, exception=input_error)
        return replace(
            _create_outcome(request), summary=job_result.summary, was_skipped=job_result.was_skipped
        )

    def _plan_and_run(
        self, request: JobRequest, planner: Planner, executor: BlockExecutor
    ) -> JobResult:
        slide_input = request.slide_input
        any_channels = self.method.accepts_any_channels
        with open_input(slide_input, any_channels=any_channels) as (slide, change_detector):
            with self._limit_large_inputs(slide.box):  # planning may read the slide, to fit on it
                job = self.job_class(request, planner.plan(slide, slide_input), change_detector)
            with self._limit_large_inputs(slide.box, job.view.box):
                job_result = run_job(job, executor, self.listener)
            roi_text = slide_input.roi or request.settings.roi
            update_input_record(
                request.result_directory,
                job_result.summary,
                columns=slide_input.user_columns,
                rois=read_named_rois(roi_text, slide) if roi_text else {},
            )
        return job_result

    def _limit_large_inputs(self, *boxes: PixelBox) -> AbstractContextManager[object]:
        """Return the semaphore of large inputs if any of `boxes` is large, or else a no-op."""
        if any(box.area > MAX_SMALL_INPUT_PIXELS for box in boxes):
            return self._large_input_semaphore
        return nullcontext()


class _OutcomeTable:
    """Collects a run's outcomes, and writes them to the table and report in `output_directory`."""

    def __init__(self, output_directory: Path, earlier_outcomes: Collection[Outcome]) -> None:
        self._output_directory = output_directory
        self._earlier_outcomes = earlier_outcomes
        self._outcomes: dict[int, Outcome] = {}
        self._last_write_time = time.monotonic()

    def add_outcome(self, index: int, outcome: Outcome) -> None:
        """Record the `outcome` of request `index`, and update the files if they are stale."""
        self._outcomes[index] = outcome
        if time.monotonic() > self._last_write_time + _TABLE_UPDATE_SECONDS:
            self.write_interim_files()

    def list_outcomes(self) -> list[Outcome]:
        """Return the recorded outcomes in the order of their requests."""
        return [self._outcomes[index] for index in sorted(self._outcomes)]

    def write_interim_files(self) -> None:
        """Write the outcomes so far. A failure to write does not stop the batch."""
        with suppress(OSError):
            self._write_files(is_final=False)
        self._last_write_time = time.monotonic()

    def write_final_files(self) -> None:
        """Write all outcomes, or raise `ResultError`."""
        try:
            self._write_files(is_final=True)
        except OSError as error:
            raise ResultError(
                f"{self._output_directory}: the table and report cannot be written "
                f"({error.strerror}). Free some space, and run again; finished results are kept."
            ) from error

    def _write_files(self, *, is_final: bool) -> None:
        outcomes = [*self._earlier_outcomes, *self.list_outcomes()]
        write_batch_files(self._output_directory, outcomes, is_final=is_final)


def _get_attempt_key(request: JobRequest) -> str:
    """Identify a request across restarts. The key changes if its input file does."""
    return f"{request.result_directory} {get_file_signature(request.slide_input.source)}"


def _create_outcome(request: JobRequest) -> Outcome:
    """Return an outcome for `request` that has neither a summary nor an error yet."""
    slide_input = request.slide_input
    return Outcome(
        name=slide_input.name,
        folder=request.result_directory,
        found_by=slide_input.found_by,
        key=slide_input.key,
    )


def _restore_outcome(request: JobRequest, error_message: str) -> Outcome:
    """Return the outcome that an earlier process reached. `error_message` is empty on success."""
    summary = None if error_message else read_summary(request.result_directory)
    return replace(_create_outcome(request), summary=summary, error=error_message)


@contextmanager
def _translate_write_errors(output_directory: Path) -> Iterator[None]:
    """Raise an `OSError` as the `UsageError` for an unwritable `output_directory`."""
    try:
        yield
    except OSError as error:
        raise build_unwritable_error(output_directory, error) from error
