"""Timers of decoder calls, and the events for a supervisor."""

import threading

import pytest

from pathseg.utils.decode_watchdog import (
    InputReleased,
    InputStarted,
    find_timed_out_inputs,
    set_event_listener,
    track_decode,
    track_input,
)


@pytest.fixture
def events():
    received = []
    set_event_listener(received.append)
    yield received
    set_event_listener(None)


def test_failing_input_is_released(events):
    with pytest.raises(OSError, match="disk"), track_input("a"):
        raise OSError("disk")
    assert events == [InputStarted("a"), InputReleased("a")]


def test_call_times_out_after_its_multiple_of_the_timeout():
    with track_decode("a", timeout_factor=2):
        assert "a" not in find_timed_out_inputs(15, 10, threading.get_ident())
        assert "a" in find_timed_out_inputs(15, 10, threading.get_ident())
    assert "a" not in find_timed_out_inputs(15, 10, threading.get_ident())


def test_call_of_another_thread_is_not_timed():
    with track_decode("a"):
        assert find_timed_out_inputs(100, 10, threading.get_ident() + 1) == set()
        assert "a" not in find_timed_out_inputs(0, 10)
