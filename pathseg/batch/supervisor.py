"""Running a batch in a worker process, which is restarted without the input that crashes it.

A decoder that hangs is treated like one that crashes. This module imports no large library, so the
supervisor costs neither start-up time nor memory.
"""

import multiprocessing
import signal
import sys
import time
from collections import Counter
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from pathseg.batch.restart_state import RestartState
from pathseg.batch.worker_process import (
    HEARTBEAT_SECONDS,
    SIGNAL_STATUS_OFFSET,
    Command,
    CommandExited,
    DecodersTimedOut,
    WorkerEvent,
    run_worker,
)
from pathseg.errors import PathsegError
from pathseg.utils.decode_watchdog import (
    DEFAULT_TIMEOUT_SECONDS,
    AttemptEnded,
    InputReleased,
    InputStarted,
    TimeoutConfigured,
)

_GRACE_SECONDS = 7  # Docker kills a container 10 s after SIGTERM
_MIN_SILENCE_SECONDS = 20  # pydensecrf and large imports hold the GIL for several seconds


@dataclass(frozen=True, slots=True)
class _WorkerDied:
    """The worker's pipe closed before its command ended."""


@dataclass(frozen=True, slots=True)
class _WorkerUnresponsive:
    """The worker has stopped sending heartbeats, or has not ended after SIGTERM."""


type _WorkerEnd = CommandExited | DecodersTimedOut | _WorkerDied | _WorkerUnresponsive


def supervise_command(command: Command) -> int:
    """Run `command` in worker processes until one completes it.

    Returns its exit status, or 128 plus the number of the signal that stopped it. Raises
    `PathsegError` if a worker is lost and no input can be held responsible.
    """
    supervisor = Supervisor()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, supervisor.request_stop)
    return supervisor.run_command(command)


class Supervisor:
    """Starts workers one after another, and keeps their `RestartState`."""

    def __init__(self) -> None:
        self._state = RestartState()
        self._decode_timeout = DEFAULT_TIMEOUT_SECONDS
        self._stop_signal: int | None = None
        self._active_inputs = Counter[str]()  # of the current worker; a name may be listed twice

    def request_stop(self, signal_number: int, _frame: object) -> None:
        """Handle a signal: terminate the worker, and start no other."""
        self._stop_signal = signal_number

    def run_command(self, command: Command) -> int:
        """Run `command` as `supervise_command` does, without installing signal handlers."""
        while True:
            previous_progress = self._state.get_progress()
            worker_end, exit_code = self._run_worker(command)
            if isinstance(worker_end, CommandExited):
                # SIGINT reaches the worker as SIGTERM, but the status must name the first.
                was_stopped = self._stop_signal and worker_end.status > SIGNAL_STATUS_OFFSET
                if not was_stopped:
                    return worker_end.status
            if self._stop_signal:
                return SIGNAL_STATUS_OFFSET + self._stop_signal
            self._attribute_failure(worker_end, exit_code)
            event = (
                "The worker process crashed" if worker_end == _WorkerDied() else "A decoder hung"
            )
            if self._state.get_progress() == previous_progress:
                raise PathsegError(
                    f"{event} again, and no input can be identified as the cause. Run the inputs "
                    "one by one."
                )
            self._state.restart_reason = (
                f"{event}. Continuing in a new process, to identify or skip that input."
            )

    def _run_worker(self, command: Command) -> tuple[_WorkerEnd, int | None]:
        """Run one worker to its end. Return how it ended, and its exit code if it died itself."""
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(
            target=run_worker, args=(command, self._state, sender), daemon=True
        )
        worker.start()
        sender.close()
        self._active_inputs.clear()
        with receiver:
            worker_end = self._monitor_worker(worker, receiver)
        has_died = worker_end == _WorkerDied()
        if not has_died:
            worker.kill()
        worker.join(_GRACE_SECONDS)  # a process that waits for a dead disk cannot be killed
        return worker_end, worker.exitcode if has_died else None

    def _monitor_worker(self, worker: BaseProcess, event_pipe: Connection) -> _WorkerEnd:
        """Record the events of `worker` until it ends or stops responding."""
        silent_seconds = 0.0
        stop_deadline = None
        while stop_deadline is None or time.monotonic() < stop_deadline:
            if self._stop_signal and stop_deadline is None:
                worker.terminate()
                stop_deadline = time.monotonic() + _GRACE_SECONDS
            if not event_pipe.poll(HEARTBEAT_SECONDS):
                # A decoder that hangs while it holds the GIL also stops the heartbeats.
                silent_seconds += HEARTBEAT_SECONDS
                max_silent_seconds = max(self._decode_timeout, _MIN_SILENCE_SECONDS)
                if silent_seconds > max_silent_seconds and self._get_active_inputs():
                    break
                continue
            silent_seconds = 0.0
            try:
                event: WorkerEvent = event_pipe.recv()
            except EOFError, OSError:
                return _WorkerDied() if stop_deadline is None else _WorkerUnresponsive()
            if isinstance(event, CommandExited | DecodersTimedOut):
                return event
            self._record_event(event)
        return _WorkerUnresponsive()

    def _record_event(self, event: WorkerEvent) -> None:
        match event:
            case InputStarted():
                self._active_inputs[event.name] += 1
            case InputReleased():
                self._active_inputs[event.name] -= 1
            case TimeoutConfigured():
                self._decode_timeout = event.seconds
            case AttemptEnded():
                self._state.finished_attempts[event.attempt_key] = event.error_message
                self._state.failed_inputs.pop(event.name, None)

    def _get_active_inputs(self) -> set[str]:
        """Return the names of the inputs that the worker has open."""
        return {name for name, open_count in self._active_inputs.items() if open_count > 0}

    def _attribute_failure(self, worker_end: _WorkerEnd, exit_code: int | None) -> None:
        """Fail the inputs whose decoders timed out, or else suspect all that were active."""
        active_inputs = self._get_active_inputs()
        if isinstance(worker_end, DecodersTimedOut) and worker_end.names & active_inputs:
            self._state.record_timeout(worker_end.names & active_inputs, self._decode_timeout)
        else:
            self._state.attribute_crash(
                active_inputs, exit_code=exit_code, timeout=self._decode_timeout
            )
