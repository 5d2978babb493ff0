"""Running a job: the rerun policy's decision, the lock, the computation and the publication."""

import time
from dataclasses import dataclass
from typing import Any

from pathseg.blocks.block_reader import BlockReader, BlockSelector
from pathseg.blocks.executors.base import BlockExecutor
from pathseg.blocks.stage_timer import StageTimer
from pathseg.jobs.job import Job
from pathseg.jobs.publisher import ResultPublisher, add_damage_warning
from pathseg.jobs.rerun_policy import (
    Action,
    Compute,
    Conflict,
    ExportOnly,
    Repair,
    Skip,
    build_overwrite_conflict,
    decide_action,
)
from pathseg.progress import ProgressListener
from pathseg.results.file_names import CELL_BLOCKS_DIRECTORY, LABELS_ZARR
from pathseg.results.summary import ComponentName, RunSummary, Summary
from pathseg.results.workspace import Workspace, has_unfinished_job, lock_result_directory

_BLOCK_STORES = {"labels": LABELS_ZARR, "cells": CELL_BLOCKS_DIRECTORY}


@dataclass(frozen=True, slots=True)
class JobResult:
    """The `summary` of a job's result, and whether its component was there already."""

    summary: Summary
    was_skipped: bool


def run_job(
    job: Job[Any, Any],
    executor: BlockExecutor,
    listener: ProgressListener,
    *,
    select_blocks: BlockSelector | None = None,
) -> JobResult:
    """Compute, resume, repair or skip the component of `job`, and keep the other components.

    Nothing is written for an input that is refused. A dry run passes `select_blocks`, which picks
    the blocks to compute from those that hold tissue.

    Raises
    ------
    ResultConflictError
        If the rerun policy refuses the request.
    ResultLockedError
        If another job holds the result's lock.
    """
    computation = _Computation(job, executor, listener, select_blocks)
    match _decide_without_lock(job):
        case Conflict() as conflict:
            raise conflict.build_error()
        case Skip():
            return _report_stored_result(job)
        case Compute():
            computation.prepare()  # decodes a plain image, which may fail, before any write

    with lock_result_directory(job.result_directory) as workspace:
        job.reload_stored_state()
        match decide_action(job.rerun_request, job.stored_state):
            case Conflict() as conflict:
                raise conflict.build_error()
            case Skip():
                if _has_blocks_of_other_component(workspace, job.component):
                    workspace.is_retained = True  # so that the interrupted command can resume
                else:
                    workspace.clear()
                return _report_stored_result(job)
            case ExportOnly():
                workspace.clear()
                summary = ResultPublisher(job, workspace, executor.parallel_map).publish_exports()
                return JobResult(add_damage_warning(job, summary), was_skipped=True)
            case Compute() | Repair() as action:
                return computation.compute_and_publish(workspace, action)


def _decide_without_lock(job: Job[Any, Any]) -> Action | None:
    """Apply the rerun policy, or return None if another job may be changing the directory."""
    if has_unfinished_job(job.result_directory):
        return None
    action = decide_action(job.rerun_request, job.stored_state)
    if not isinstance(action, Conflict):
        return action
    # Reload the state: a concurrent job may have been publishing during the first read.
    job.reload_stored_state()
    if has_unfinished_job(job.result_directory):
        return None
    return decide_action(job.rerun_request, job.stored_state)


def _has_blocks_of_other_component(workspace: Workspace, component: ComponentName) -> bool:
    other_stores = (store for name, store in _BLOCK_STORES.items() if name != component)
    return any(map(workspace.has_blocks, other_stores))


def _report_stored_result(job: Job[Any, Any]) -> JobResult:
    assert job.stored_state.summary is not None
    return JobResult(add_damage_warning(job, job.stored_state.summary), was_skipped=True)


class _Computation:
    """The timed computation of a job's component. `prepare` runs at most once."""

    def __init__(
        self,
        job: Job[Any, Any],
        executor: BlockExecutor,
        listener: ProgressListener,
        select_blocks: BlockSelector | None,
    ) -> None:
        self._job = job
        self._executor = executor
        self._listener = listener
        self._select_blocks = select_blocks
        self._start_time = time.perf_counter()
        self._timer = StageTimer()
        self._prepared: object = None

    def prepare(self) -> object:
        """Detect the slide's tissue, and return what `Job.prepare` makes of it."""
        if self._prepared is None:
            job = self._job
            parallel_map = self._executor.parallel_map
            with self._timer.measure("tissue"):
                reader = BlockReader(
                    job.plan.grid,
                    job.roi,
                    parallel_map,
                    select_blocks=self._select_blocks,
                    user_mask=job.user_mask,
                    measures_focus=True,
                )
                self._prepared = job.prepare(reader, parallel_map)
        return self._prepared

    def compute_and_publish(self, workspace: Workspace, action: Compute | Repair) -> JobResult:
        """Compute the component in `workspace`, and publish it or only its repaired files."""
        job = self._job
        timer = self._timer
        publisher = ResultPublisher(job, workspace, self._executor.parallel_map)
        is_repair = isinstance(action, Repair)
        if is_repair or action == Compute(is_recovery=True):
            job.start_repair(workspace)
        with job.input_checksum.compute_in_background():
            component = job.compute_component(
                workspace, self.prepare(), self._executor, self._listener, timer
            )
            publisher.stage_shared_files()
            if is_repair and _verify_repair(job, component):
                summary = add_damage_warning(job, publisher.publish_repaired_files())
                return JobResult(summary, was_skipped=not job.assessment.files_to_repair)
            components = publisher.stage_component(component, timer)
        timer["total"] = time.perf_counter() - self._start_time
        seconds = {stage: round(duration, 3) for stage, duration in timer.items()}
        summary = publisher.publish_component(components, seconds, is_repair=is_repair)
        summary = add_damage_warning(job, summary)
        summary["seconds"] = seconds  # of this run, even if the top level describes the labels
        return JobResult(summary, was_skipped=False)


def _verify_repair(job: Job[Any, Any], component: RunSummary) -> bool:
    """Return whether the stored summary also describes the recomputed `component`.

    Raises `ResultConflictError` if the recomputation shows that the input file has changed.
    """
    reproduction = job.check_reproduction(component)
    if job.assessment.input_content == "unknown" and not reproduction.is_same_input:
        description = (
            f"a result that is older than the input file, and whose {job.component} could not be "
            "reproduced from that file"
        )
        raise build_overwrite_conflict(job.rerun_request, description).build_error()
    return reproduction.matches_summary
