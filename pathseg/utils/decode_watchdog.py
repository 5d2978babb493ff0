"""Detection of hung decoders, and the events that tell a supervisor which inputs are active.

A decoder in a C library cannot be interrupted. Readers therefore only register each call with
`track_decode`. A monitoring thread polls `find_timed_out_inputs`, and its owner gives up on the
thread or the process. This module imports nothing heavy, because the supervisor imports it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from string.templatelib import Template

from pathseg.errors import Parameter

DEFAULT_TIMEOUT_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class InputStarted:
    """Work on the input `name` has begun. Until it is released, it may be the cause of a crash."""

    name: str


@dataclass(frozen=True, slots=True)
class InputReleased:
    """The work that a matching `InputStarted` announced has stopped, successfully or not."""

    name: str


@dataclass(frozen=True, slots=True)
class TimeoutConfigured:
    """The batch allows one call of a decoder this many `seconds`."""

    seconds: float


@dataclass(frozen=True, slots=True)
class AttemptEnded:
    """The input `name` has an outcome, so a restarted process need not repeat the attempt."""

    name: str
    attempt_key: str  # identifies the attempt in every process of the batch
    error_message: str  # empty on success


type WatchdogEvent = InputStarted | InputReleased | TimeoutConfigured | AttemptEnded
type EventListener = Callable[[WatchdogEvent], None]


@dataclass(slots=True)
class _DecodeCall:
    input_name: str
    timeout_factor: float
    elapsed_seconds: float = 0.0


_calls_by_thread: dict[int, _DecodeCall] = {}
_listener: EventListener | None = None


def set_event_listener(listener: EventListener | None) -> None:
    """Send this process's events to `listener`, from any thread; None discards them.

    Only a supervised worker process sets a listener.
    """
    global _listener
    _listener = listener


def emit_event(event: WatchdogEvent) -> None:
    """Pass `event` to the listener, if one is set."""
    if _listener is not None:
        _listener(event)


@contextmanager
def track_input(name: str) -> Iterator[None]:
    """Report the input `name` as active inside the block, so that a crash can be attributed."""
    emit_event(InputStarted(name))
    try:
        yield
    finally:
        emit_event(InputReleased(name))


@contextmanager
def track_decode(name: str, timeout_factor: float = 1.0) -> Iterator[None]:
    """Time one call of a reader of the input `name`; it may take `timeout_factor` timeouts."""
    _calls_by_thread[threading.get_ident()] = _DecodeCall(name, timeout_factor)
    try:
        yield
    finally:
        _calls_by_thread.pop(threading.get_ident(), None)


def find_timed_out_inputs(
    elapsed_seconds: float, timeout: float, thread_id: int | None = None
) -> set[str]:
    """Advance the timers of the running decoder calls, and return the names of hung inputs.

    Parameters
    ----------
    elapsed_seconds : float
        The caller's polling interval. No clock is read, so a suspended job does not time out.
    timeout : float
        The limit for one call in seconds, before its `timeout_factor`.
    thread_id : int, optional
        The only thread to examine. By default, all threads are examined.
    """
    timed_out_names = set()
    for call_thread_id, call in _calls_by_thread.copy().items():
        if thread_id is None or thread_id == call_thread_id:
            call.elapsed_seconds += elapsed_seconds
            if call.elapsed_seconds > timeout * call.timeout_factor:
                timed_out_names.add(call.input_name)
    return timed_out_names


def build_timeout_message(timeout: float) -> Template:
    """Build the cause and remedy for an input whose decoder exceeded `timeout` seconds."""
    return (
        t"the decoder did not return within {timeout:g} s. Copy the file again or, if the storage "
        t"is that slow, increase {Parameter('decode_timeout')}."
    )
