import pickle

from pathseg.errors import Parameter, SlideError, UsageError


def format_flag(parameter):
    return f"--{parameter.name}"


def test_wrapped_error_keeps_its_parameter():
    cause = UsageError(t"no pixel size for {1.5:.2f} mm. Pass {Parameter('mpp')}.")
    error = SlideError(t"{'a.svs'}: {cause}")
    assert str(error) == "a.svs: no pixel size for 1.50 mm. Pass mpp=."
    assert error.format_message(format_flag) == "a.svs: no pixel size for 1.50 mm. Pass --mpp."
    assert error.parameter == "mpp"


def test_error_survives_the_trip_to_another_process():
    error = pickle.loads(pickle.dumps(SlideError(t"Pass {Parameter('mpp')}.")))
    assert error.format_message(format_flag) == "Pass --mpp."
    assert error.parameter == "mpp"


def test_redaction_applies_to_every_spelling():
    error = SlideError(t"{'smith.svs'}: pass {Parameter('mpp')}.").replace_text("smith.svs", "id")
    assert str(error) == "id: pass mpp=."
    assert error.format_message(format_flag) == "id: pass --mpp."
