import logging

from pathseg.errors import Parameter, UsageError
from pathseg.napari.messages import format_error, forward_notices


class Recorder:
    def __init__(self):
        self.texts = []

    def record(self, text):
        self.texts.append(text)


def test_unexpected_error_names_its_type():
    assert "KeyError" in format_error(KeyError("x"))


def test_logged_parameter_is_spelled_as_a_control():
    recorder = Recorder()
    forward_notices(recorder.record)
    logging.getLogger("pathseg.jobs").warning(UsageError(t"Set {Parameter('mpp')}."))
    assert recorder.texts == ["Set 'µm/px' (under the Run buttons)."]


def test_handler_is_removed_with_its_receiver():
    logger = logging.getLogger("pathseg")
    recorder = Recorder()
    forward_notices(recorder.record)
    handler = logger.handlers[-1]
    del recorder
    assert handler not in logger.handlers
