"""What a supervised batch carries from one worker process to the next."""

import signal
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from pathseg.errors import Message, Parameter, PathsegError
from pathseg.utils.decode_watchdog import build_timeout_message


@dataclass(kw_only=True)
class RestartState:
    """What the earlier worker processes of a batch have found.

    Attributes
    ----------
    finished_attempts
        The error message of each request that has ended, by its key; empty for a success.
    suspect_inputs
        The names of inputs that were active during a crash. Each runs alone from then on.
    failed_inputs
        The cause for each input that must fail without being opened, by its name.
    restart_reason
        A sentence on what ended the last worker; empty for the first.
    start_time_ns
        When the batch started, in ns since the epoch.
    """

    finished_attempts: dict[str, str] = field(default_factory=dict)
    suspect_inputs: set[str] = field(default_factory=set)
    failed_inputs: dict[str, Message] = field(default_factory=dict)
    restart_reason: str = ""
    start_time_ns: int = field(default_factory=time.time_ns)

    def get_progress(self) -> tuple[set[str], ...]:
        """Return a snapshot that changes whenever an input ends, fails or becomes a suspect."""
        return set(self.finished_attempts), set(self.suspect_inputs), set(self.failed_inputs)

    def record_timeout(self, input_names: Collection[str], timeout: float) -> None:
        """Fail the inputs whose own decoders have exceeded `timeout` seconds."""
        self.failed_inputs |= dict.fromkeys(input_names, build_timeout_message(timeout))

    def attribute_crash(
        self, active_inputs: set[str], *, exit_code: int | None, timeout: float
    ) -> None:
        """Suspect the `active_inputs` of a lost worker, and fail a suspect that was running alone.

        `exit_code` is the worker's, negative for a signal, or None if it was unresponsive for
        `timeout` seconds. Raises `PathsegError` if no input was active.
        """
        if exit_code is None:
            cause = "no response"
            message = build_timeout_message(timeout)
        else:
            cause = f"status {exit_code}" if exit_code >= 0 else signal.strsignal(-exit_code) or ""
            message = (
                t"the worker process crashed twice on this input ({cause}): corrupt file or out of "
                t"memory. Copy the file again, or lower {Parameter('workers')}."
            )
        if not active_inputs:
            raise PathsegError(
                f"the worker process ended abruptly ({cause}). Run the same command again."
            )
        if len(active_inputs) == 1 and active_inputs <= self.suspect_inputs:
            (input_name,) = active_inputs
            self.failed_inputs[input_name] = message
        self.suspect_inputs |= active_inputs
