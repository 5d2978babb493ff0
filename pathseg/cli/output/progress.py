"""Progress listeners: a bar in a terminal, and a log event for each tenth elsewhere."""

import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from pathseg.cli.output.log import escape_control_characters, log_event, log_options
from pathseg.cli.output.outcomes import log_outcome
from pathseg.progress import ProgressListener

if TYPE_CHECKING:
    from rich.progress import Progress

    from pathseg.results.batch_table import Outcome

_LOGGED_STEP_COUNT = 10
_MIN_BLOCKS_TO_LOG = 200  # a smaller input ends within seconds
_MAX_NAME_LENGTH = 40  # characters of an input's name beside the bar


class _ProgressDisplay(ProgressListener):
    """One progress bar below the log lines, until the context exits. Only a terminal shows it."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: Progress | None = None
        self._task_key: str | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def _show_bar(self, task_key: str, description: str, fraction: float) -> None:
        """Draw `fraction`, from 0 to 1. A new `task_key` restarts the estimate of the time left."""
        if not log_options.is_interactive:
            return
        with self._lock:
            if self._bar is None:
                self._bar = _start_bar()
            (task_id,) = self._bar.task_ids
            if task_key != self._task_key:
                self._task_key = task_key
                self._bar.reset(task_id)
            description = escape_control_characters(description)
            self._bar.update(task_id, completed=fraction, description=description)


def _start_bar() -> Progress:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(bar_width=20),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(compact=True),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", total=1)
    bar.start()
    return bar


class PhaseDisplay(_ProgressDisplay):
    """Displays the phases of training, tuning and evaluation."""

    def __init__(self) -> None:
        super().__init__()
        self._last_logged_step: tuple[str, int] | None = None

    def on_phase_progress(self, phase: str, fraction: float) -> None:
        phase_name = phase.partition(",")[0]  # "training, loss 0.31" is a step of "training"
        self._show_bar(phase_name, phase, fraction)
        step = (phase_name, int(fraction * _LOGGED_STEP_COUNT))
        if step != self._last_logged_step and not log_options.is_interactive:
            log_event("progress", f"{fraction:4.0%} {phase}", share=round(fraction, 3))
        self._last_logged_step = step


class BatchDisplay(_ProgressDisplay):
    """Displays the blocks of a large input or else the batch, and logs each input's outcome.

    `input_count` is None while a directory is watched.
    """

    def __init__(self, input_count: int | None) -> None:
        super().__init__()
        self._input_count = input_count or 0
        self._finished_count = 0
        # For each running input: the time of its first event, and its blocks done by then.
        self._starts: dict[str, tuple[float, int]] = {}
        self._locked_names: set[str] = set()

    def on_block_progress(self, input_name: str, done_count: int, total_count: int) -> None:
        if total_count <= 1:
            return
        fields: dict[str, Any] = {
            "input": input_name,
            "blocks_done": done_count,
            "blocks": total_count,
        }
        if input_name not in self._starts:
            self._starts[input_name] = (time.monotonic(), done_count)
            if done_count:
                message = f"{input_name}: resuming after {done_count} of {total_count} blocks"
                log_event("resumed", message, **fields)
        description = input_name[-_MAX_NAME_LENGTH:]
        if self._input_count > 1:
            description += f" ({self._finished_count + 1} of {self._input_count})"
        fraction = done_count / total_count
        if input_name == next(iter(self._starts.copy()), None):  # the bar follows the oldest input
            self._show_bar(input_name, description, fraction)
        if log_options.is_interactive or total_count < _MIN_BLOCKS_TO_LOG:
            return
        if done_count and done_count % (total_count // _LOGGED_STEP_COUNT) == 0:
            seconds_left = self._estimate_seconds_left(input_name, done_count, total_count)
            message = f"{input_name}: {fraction:.0%}, {seconds_left:.0f} s left"
            log_event("progress", message, **fields)

    def _estimate_seconds_left(self, input_name: str, done_count: int, total_count: int) -> float:
        start_time, initial_count = self._starts[input_name]
        if done_count <= initial_count:
            return 0.0
        seconds_per_block = (time.monotonic() - start_time) / (done_count - initial_count)
        return seconds_per_block * (total_count - done_count)

    def on_inputs_locked(self, input_names: Sequence[str]) -> None:
        for name in sorted(set(input_names) - self._locked_names):
            log_event("waiting", f"{name}: waiting for another job to release it.", input=name)
        self._locked_names.update(input_names)

    def on_input_done(self, outcome: Outcome) -> None:
        self._starts.pop(outcome.name, None)
        self._finished_count += 1
        if self._finished_count < self._input_count:
            fraction = self._finished_count / self._input_count
            self._show_bar("batch", f"{self._input_count} inputs", fraction)
        log_outcome(outcome)
