"""The error that is reported for an input keeps its cause, its parameter and no private path."""

import logging
import weakref
from pathlib import Path, PurePosixPath

import numpy as np
import pytest

from pathseg.batch.failures import convert_to_input_error, format_error_line
from pathseg.errors import Parameter, ResultError, SlideError, UsageError
from pathseg.inputs.slide_input import SlideInput
from pathseg.jobs.request import JobRequest
from pathseg.settings.schema import Settings

SLIDE_PATH = Path("slides/Secret.svs")


def build_request(name=str(SLIDE_PATH)):
    return JobRequest(
        slide_input=SlideInput(source=SLIDE_PATH, name=name, result_stem=PurePosixPath("a")),
        result_directory=Path("out/a"),
        settings=Settings(),
        roi=None,
    )


def test_slide_error_is_returned_unwrapped():
    error = SlideError("a.svs: the file is damaged.")
    assert convert_to_input_error(error, build_request()) is error


@pytest.mark.parametrize("error", [KeyError("bug"), OSError(28, "No space"), UsageError("roi")])
def test_other_error_becomes_cause(error):
    input_error = convert_to_input_error(error, build_request())
    assert type(input_error) is SlideError
    assert input_error.__cause__ is error


def test_result_error_keeps_type_and_parameter():
    error = ResultError(t"Choose\nanother {Parameter('out')}.")
    input_error = convert_to_input_error(error, build_request())
    assert isinstance(input_error, ResultError)
    assert input_error.parameter == "out"
    line = format_error_line(input_error, lambda parameter: f"--{parameter.name}")
    assert line == "Choose another --out."


@pytest.mark.parametrize("error_class", [SlideError, ValueError])
def test_id_replaces_path_in_message(error_class):
    error = error_class(f"{SLIDE_PATH.absolute()}, {SLIDE_PATH} or {SLIDE_PATH.name}")
    message = str(convert_to_input_error(error, build_request("case-1")))
    assert "case-1, case-1 or case-1" in message
    assert "Secret" not in message


def test_traceback_is_logged_at_debug_level(caplog):
    error = KeyError("bug")
    with caplog.at_level(logging.DEBUG, logger="pathseg"):
        convert_to_input_error(error, build_request())
    (record,) = caplog.records
    assert record.levelno == logging.DEBUG
    assert record.exc_info[1] is error


def test_kept_error_does_not_keep_pixels():
    references = []

    def fail_with_pixels():
        pixels = np.zeros(8)
        references.append(weakref.ref(pixels))
        raise KeyError("bug")

    with pytest.raises(KeyError) as raised:
        fail_with_pixels()
    assert references[0]() is not None
    convert_to_input_error(raised.value, build_request())
    assert references[0]() is None
