"""Watching directories and lists: each slide is processed once its files have stopped changing."""

import logging
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, NoReturn

from pathseg.batch.runner import BatchRunner
from pathseg.errors import UsageError
from pathseg.inputs.discovery import list_inputs
from pathseg.inputs.fingerprint import FileChangeDetector
from pathseg.inputs.slide_input import SlideInput
from pathseg.jobs.request import JobRequest, Overwrite, read_result_version
from pathseg.results.batch_table import Outcome
from pathseg.slides.readers.dicom.series import read_instance

logger = logging.getLogger(__name__)

_MIN_SCAN_INTERVAL_SECONDS = 0.5
_INTERVAL_PER_SCAN_SECOND = 10  # so that scanning takes at most a tenth of the time


@dataclass(slots=True, kw_only=True)
class _WatchedInput:
    """An input, with the state of its files and the monotonic time at which that last changed."""

    slide_input: SlideInput
    state: object
    change_time: float
    outcome: Outcome | None = None  # None until it is processed in this state
    result_directory: Path | None = None  # of its last result from this watcher, in any state


class _DicomSlideKey(NamedTuple):
    """Identifies a DICOM slide, whose first file may change as further levels arrive."""

    directory: Path
    series_uid: str
    scene: int
    roi: str | None
    listed_id: str


def watch_sources(runner: BatchRunner, sources: Sequence[str], output_directory: Path) -> NoReturn:
    """Process the slides that appear in `sources`: directories, files or slide lists.

    It ends only by a signal, or if `output_directory` cannot be written.
    """
    for source in sources:
        if not Path(source).exists():
            raise UsageError(f"{source}: no such file or directory. Check the path.")
    watcher = InputWatcher(runner, sources, output_directory)
    watcher.scan()
    runner.run([], output_directory)  # fails at once if the directory cannot be written
    last_warning = None
    while True:
        if not watcher.process_settled_inputs():
            time.sleep(watcher.scan_interval)
        try:
            watcher.scan()
        except UsageError as error:  # a list is being edited
            warning = error.format_message(runner.format_parameter)
        except OSError as error:  # a file is being moved
            warning = error.strerror or str(error)
        else:
            continue
        if warning != last_warning:
            logger.warning("%s", warning)
        last_warning = warning


class InputWatcher:
    """Tracks the inputs in `sources`, and has `runner` process them into `output_directory`.

    `scan_interval` is the number of seconds to wait before the next `scan`.
    """

    def __init__(self, runner: BatchRunner, sources: Sequence[str], output_directory: Path) -> None:
        self._runner = runner
        self._sources = sources
        self._output_directory = output_directory
        self._inputs: dict[Hashable, _WatchedInput] = {}
        self._scan_time = 0.0
        self.scan_interval = _MIN_SCAN_INTERVAL_SECONDS

    def scan(self) -> None:
        """List the inputs, and note those that are new or have changed since the last scan."""
        start_time = time.monotonic()
        inputs = {}
        for slide_input in list_inputs(self._sources, self._output_directory):
            key = _get_slide_key(slide_input)
            signatures = FileChangeDetector(slide_input.source).signatures
            state = (signatures, slide_input.error_message, slide_input.mpp, slide_input.roi)
            watched = self._inputs.get(key)
            if watched is None:
                watched = _WatchedInput(
                    slide_input=slide_input, state=state, change_time=start_time
                )
            elif watched.state != state:
                watched = _WatchedInput(
                    slide_input=slide_input,
                    state=state,
                    change_time=time.monotonic(),
                    result_directory=watched.result_directory,
                )
            inputs[key] = watched
        self._inputs = inputs
        self._scan_time = start_time
        scan_seconds = time.monotonic() - start_time
        self.scan_interval = max(
            _MIN_SCAN_INTERVAL_SECONDS, _INTERVAL_PER_SCAN_SECOND * scan_seconds
        )

    def process_settled_inputs(self) -> bool:
        """Process the inputs that have not changed for `settle_time`. Return whether any were."""
        latest_change_time = self._scan_time - self._runner.method.settings.settle_time
        settled_inputs = [
            watched
            for watched in self._inputs.values()
            if watched.outcome or watched.change_time <= latest_change_time
        ]
        new_inputs = [watched for watched in settled_inputs if not watched.outcome]
        if not new_inputs:
            return False
        # Processed inputs compete for directories too, so that a new one never gets theirs.
        all_requests = self._runner.build_requests(
            [watched.slide_input for watched in settled_inputs], self._output_directory
        )
        requests = [
            _permit_replacing_incomplete(request, watched)
            for watched, request in zip(settled_inputs, all_requests, strict=True)
            if not watched.outcome
        ]
        earlier_outcomes = [watched.outcome for watched in settled_inputs if watched.outcome]
        outcomes = self._runner.run_requests(requests, self._output_directory, earlier_outcomes)
        for watched, outcome in zip(new_inputs, outcomes, strict=True):
            watched.outcome = outcome
            if outcome.summary:
                watched.result_directory = outcome.folder
        return True


def _get_slide_key(slide_input: SlideInput) -> Hashable:
    """Return a key that stays the same while the files of a slide arrive."""
    source = slide_input.source
    instance = read_instance(source) if isinstance(source, Path) else None
    if instance is None:
        return slide_input.name, slide_input.roi or ""
    return _DicomSlideKey(
        directory=instance.path.parent,
        series_uid=instance.series_uid,
        scene=slide_input.scene or 0,
        roi=slide_input.roi,
        listed_id="" if slide_input.recorded_path else slide_input.slide_name,
    )


def _permit_replacing_incomplete(request: JobRequest, watched: _WatchedInput) -> JobRequest:
    """Mark `request` to overwrite a result computed from an incompletely copied slide."""
    directory = watched.result_directory
    if directory and isinstance(_get_slide_key(watched.slide_input), _DicomSlideKey):
        # A series that lacks some levels gives a result that does not look partial.
        overwrite = Overwrite(outdated_version=read_result_version(directory))
        return replace(request, result_directory=directory, overwrite=overwrite)
    return replace(request, is_watched=True)
