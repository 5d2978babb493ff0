"""The supervised process: it runs a command, and reports events to `supervisor` through a pipe."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from pathseg.batch.restart_state import RestartState
from pathseg.utils.decode_watchdog import (
    DEFAULT_TIMEOUT_SECONDS,
    TimeoutConfigured,
    WatchdogEvent,
    find_timed_out_inputs,
    set_event_listener,
)

HEARTBEAT_SECONDS = 0.2
SIGNAL_STATUS_OFFSET = 128  # a signal gives this exit status plus its number, as in a shell
_PR_SET_PDEATHSIG = 1  # of Linux's prctl

type Command = Callable[[RestartState], int]  # returns an exit status


@dataclass(frozen=True, slots=True)
class Heartbeat:
    """The worker's interpreter is responsive, and no decoder has timed out."""


@dataclass(frozen=True, slots=True)
class DecodersTimedOut:
    """The decoders of the inputs `names` have exceeded their timeout."""

    names: set[str]


@dataclass(frozen=True, slots=True)
class CommandExited:
    """The command has ended with the exit status `status`."""

    status: int


type WorkerEvent = WatchdogEvent | Heartbeat | DecodersTimedOut | CommandExited


def run_worker(command: Command, restart_state: RestartState, event_pipe: Connection) -> None:
    """Run `command` in this process, which ends with its parent, and send its events."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the supervisor forwards it as SIGTERM
    signal.signal(signal.SIGTERM, _exit_on_signal)
    sender = _EventSender(event_pipe)
    set_event_listener(sender.send_event)
    threading.Thread(target=sender.send_heartbeats, daemon=True).start()
    try:
        status = command(restart_state)
    except SystemExit as exit_request:
        status = int(exit_request.code or 0)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    sender.send_event(CommandExited(status))


def _exit_on_signal(signal_number: int, _frame: object) -> None:
    # The signal may come twice: Slurm sends it to every process, and the supervisor forwards it.
    signal.signal(signal_number, signal.SIG_IGN)
    sys.exit(SIGNAL_STATUS_OFFSET + signal_number)


class _EventSender:
    """The sending end of the supervisor's pipe, for any thread."""

    def __init__(self, event_pipe: Connection) -> None:
        self._event_pipe = event_pipe
        self._lock = threading.RLock()
        self._decode_timeout = DEFAULT_TIMEOUT_SECONDS

    def send_event(self, event: WorkerEvent) -> None:
        if isinstance(event, TimeoutConfigured):
            self._decode_timeout = event.seconds
        with self._lock:
            self._event_pipe.send(event)

    def send_heartbeats(self) -> None:
        """Report on the decoders at each heartbeat, and kill this process if its parent dies."""
        parent = multiprocessing.parent_process()
        while parent is not None and parent.is_alive():
            time.sleep(HEARTBEAT_SECONDS)
            names = find_timed_out_inputs(HEARTBEAT_SECONDS, self._decode_timeout)
            self.send_event(DecodersTimedOut(names) if names else Heartbeat())
        os._exit(1)
