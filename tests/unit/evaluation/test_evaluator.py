"""The evaluation driver's progress, cancellation and output directory."""

import pytest
from support.datasets import predict_dark_blobs, write_blob_dataset

import pathseg
from pathseg.evaluation.api import create_evaluation_task
from pathseg.evaluation.evaluator import evaluate_model
from pathseg.progress import CancelledError, ProgressListener


class RecordingListener(ProgressListener):
    def __init__(self):
        super().__init__()
        self.events = []

    def on_phase_progress(self, phase, fraction):
        self.events.append((phase, fraction))


def run_evaluation(directory, listener):
    model = pathseg.wrap_model(predict_dark_blobs, mpp=1, class_names="a,b")
    task = create_evaluation_task(None, {"model": model, "mpp": 1, "refine": "none"})
    manifest = write_blob_dataset(directory, ["test", "test"])
    return evaluate_model(task, manifest, listener, split=None, output_directory=directory)


def test_progress_is_reported_after_every_image(tmp_path):
    listener = RecordingListener()
    run_evaluation(tmp_path, listener)
    assert listener.events == [("scoring", 0.5), ("scoring", 1.0)]


def test_cancelled_evaluation_writes_no_scores(tmp_path):
    listener = RecordingListener()
    listener.cancel()
    with pytest.raises(CancelledError):
        run_evaluation(tmp_path, listener)
    assert listener.events == []
    assert not list(tmp_path.glob("scores.*"))


def test_earlier_scores_are_replaced(tmp_path):
    first_report = run_evaluation(tmp_path, ProgressListener())
    assert run_evaluation(tmp_path, ProgressListener()) == first_report


@pytest.mark.parametrize("file_name", ["scores.json", "scores.html"])
def test_file_of_the_user_is_not_replaced(tmp_path, file_name):
    (tmp_path / file_name).write_text("notes")
    with pytest.raises(pathseg.UsageError) as error:
        run_evaluation(tmp_path, ProgressListener())
    assert error.value.parameter == "out"
    assert (tmp_path / file_name).read_text() == "notes"
