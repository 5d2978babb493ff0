"""How crashes and timeouts of a worker process are attributed to inputs."""

import signal

import pytest

from pathseg.batch.restart_state import RestartState
from pathseg.errors import PathsegError


def record_crash(state, *input_names, exit_code=-signal.SIGSEGV):
    state.attribute_crash(set(input_names), exit_code=exit_code, timeout=60)


def test_first_crash_only_makes_suspects():
    state = RestartState()
    record_crash(state, "a")
    assert state.suspect_inputs == {"a"}
    assert state.failed_inputs == {}


def test_suspects_that_crash_together_do_not_fail():
    state = RestartState(suspect_inputs={"a", "b"})
    record_crash(state, "a", "b")
    assert state.failed_inputs == {}


@pytest.mark.parametrize(
    ("exit_code", "parameter"),
    [(-signal.SIGSEGV, "workers"), (3, "workers"), (None, "decode_timeout")],
)
def test_suspect_that_crashes_alone_fails(exit_code, parameter):
    state = RestartState(suspect_inputs={"a", "b"})
    record_crash(state, "b", exit_code=exit_code)
    assert list(state.failed_inputs) == ["b"]
    assert PathsegError(state.failed_inputs["b"]).parameter == parameter


def test_crash_without_active_input_raises():
    with pytest.raises(PathsegError, match="status 3"):
        record_crash(RestartState(), exit_code=3)
