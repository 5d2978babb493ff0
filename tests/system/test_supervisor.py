"""The supervisor with real worker processes, whose commands only pretend to process inputs."""

import os
import sys
import time

import pytest

from pathseg.batch.supervisor import Supervisor
from pathseg.errors import PathsegError
from pathseg.utils.decode_watchdog import (
    AttemptEnded,
    TimeoutConfigured,
    emit_event,
    track_decode,
    track_input,
)

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the commands are inherited by fork"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning"),
]
CRASH_STATUS = 7


def test_exit_status_of_command_is_returned():
    assert Supervisor().run_command(lambda _state: 2) == 2


@pytest.mark.parametrize(("failure", "expected_attempt_count"), [("crash", 2), ("hang", 1)])
def test_failing_input_is_isolated(tmp_path, failure, expected_attempt_count):
    log_path = tmp_path / "opened.txt"

    def process_inputs(state):
        emit_event(TimeoutConfigured(0.3))
        for name in ("first", failure, "last"):
            if name in state.finished_attempts or name in state.failed_inputs:
                continue
            with log_path.open("a") as log:
                print(name, file=log)
            with track_input(name):
                if name == "crash":
                    os._exit(CRASH_STATUS)
                if name == "hang":
                    with track_decode(name):
                        time.sleep(1000)
            emit_event(AttemptEnded(name, name, ""))
        return 0 if state.restart_reason and list(state.failed_inputs) == [failure] else 1

    assert Supervisor().run_command(process_inputs) == 0
    assert log_path.read_text().split() == ["first", *[failure] * expected_attempt_count, "last"]


def test_crash_outside_any_input_raises():
    with pytest.raises(PathsegError, match=f"status {CRASH_STATUS}"):
        Supervisor().run_command(lambda _state: os._exit(CRASH_STATUS))


def test_restarts_end_when_they_make_no_progress():
    def crash_with_two_inputs(_state):
        with track_input("a"), track_input("b"):
            os._exit(CRASH_STATUS)

    with pytest.raises(PathsegError):
        Supervisor().run_command(crash_with_two_inputs)
