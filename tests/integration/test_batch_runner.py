"""A batch's failures, progress events and cancellation."""

import struct
import zlib

import numpy as np
import pytest
from support.jobs import read_result_contents, read_statuses
from support.slides import make_tissue_texture, write_dicom, write_svs, write_tissue_image

import pathseg
from pathseg.batch.runner import BatchRunner
from pathseg.inputs.discovery import find_inputs
from pathseg.methods.registry import create_tissue_method
from pathseg.progress import CancelledError, ProgressListener
from pathseg.settings.loading import load_settings


def run_batch(source, output_directory, listener=None, **runner_options):
    """Segment one input in blocks of 128 px, and return its outcome."""
    method = create_tissue_method(load_settings(model="epithelium", block_size=128))
    runner = BatchRunner(method, listener, **runner_options)
    (outcome,) = runner.run(find_inputs([source], output_directory), output_directory)
    return outcome


class RecordingListener(ProgressListener):
    """Assembles the labels from block events, and cancels after `cancel_after` blocks."""

    def __init__(self, cancel_after=None):
        super().__init__()
        self.cancel_after = cancel_after
        self.done_counts = []
        self.outcomes = []

    def on_labelling_start(self, input_name, plan):
        self.labels = np.zeros(plan.grid.view.box.shape, np.uint8)

    def on_block_done(self, box, labels):
        self.labels[box.slices] = labels

    def on_block_progress(self, input_name, done_count, total_count):
        self.done_counts.append(done_count)
        if done_count == self.cancel_after:
            self.cancel()

    def on_input_done(self, outcome):
        self.outcomes.append(outcome)


@pytest.fixture(scope="module")
def slide_path(tmp_path_factory):
    """A slide of 12 blocks."""
    path = tmp_path_factory.mktemp("slide") / "a.svs"
    write_svs(path, make_tissue_texture(300, 500), mpp=1.4)
    return path


@pytest.fixture(scope="module")
def recorded_run(slide_path, tmp_path_factory):
    listener = RecordingListener()
    return listener, run_batch(slide_path, tmp_path_factory.mktemp("out"), listener)


def test_listener_receives_every_block(recorded_run):
    listener, outcome = recorded_run
    assert listener.done_counts == list(range(13))
    assert listener.outcomes == [outcome]
    np.testing.assert_array_equal(listener.labels, pathseg.open_result(outcome.folder).labels[:])


def test_cancelled_run_resumes_to_identical_result(slide_path, recorded_run, tmp_path):
    with pytest.raises(CancelledError):
        run_batch(slide_path, tmp_path, RecordingListener(cancel_after=5))
    listener = RecordingListener()
    outcome = run_batch(slide_path, tmp_path, listener)
    assert listener.done_counts == list(range(5, 13))
    _, expected_outcome = recorded_run
    assert read_result_contents(outcome.folder) == read_result_contents(expected_outcome.folder)


@pytest.mark.parametrize("change", ["deleted", "replaced", "overwritten"])
def test_input_that_changes_during_run_fails(slide_path, tmp_path, change):
    changing_path = tmp_path / "a.svs"
    write_svs(changing_path, make_tissue_texture(300, 500)[::-1], mpp=1.4)
    final_content = slide_path.read_bytes()

    class InputMutatingListener(ProgressListener):
        def on_block_progress(self, input_name, done_count, total_count):
            if done_count != 5:
                return
            if change == "deleted":
                changing_path.unlink()
            elif change == "replaced":
                slide_path.copy(tmp_path / "copy").replace(changing_path)
            else:
                changing_path.write_bytes(final_content)

    outcome = run_batch(changing_path, tmp_path / "out", InputMutatingListener())
    assert isinstance(outcome.exception, pathseg.SlideError)
    assert "changed, moved or deleted" in outcome.error
    assert not (outcome.folder / "summary.json").exists()
    changing_path.write_bytes(final_content)
    rerun_outcome = run_batch(changing_path, tmp_path / "out")
    clean_outcome = run_batch(changing_path, tmp_path / "clean")
    assert read_result_contents(rerun_outcome.folder) == read_result_contents(clean_outcome.folder)


def test_table_spells_parameters_for_its_caller(tmp_path):
    image_path = write_tissue_image(tmp_path / "a.png")
    outcome = run_batch(image_path, tmp_path / "python")
    assert outcome.exception.parameter == "mpp"
    assert "mpp=" in (tmp_path / "python" / "summary.csv").read_text()
    run_batch(image_path, tmp_path / "cli", format_parameter=lambda option: f"--{option.name}")
    assert "--mpp" in (tmp_path / "cli" / "summary.csv").read_text()


def test_unexpected_exception_is_kept_as_cause(tmp_path):
    class DefectiveListener(ProgressListener):
        def on_block_done(self, box, labels):
            raise ZeroDivisionError

    write_svs(tmp_path / "a.svs", make_tissue_texture(64, 64), mpp=1.4)
    outcome = run_batch(tmp_path / "a.svs", tmp_path / "out", DefectiveListener())
    assert outcome.status == "failed"
    assert isinstance(outcome.exception.__cause__, ZeroDivisionError)


def test_failure_is_listed_until_its_source_is_searched_again(tmp_path):
    image_path = write_tissue_image(tmp_path / "in" / "a.png")
    broken_path = image_path.with_name("bad.svs")
    output_directory = tmp_path / "out"
    broken_path.write_text("broken")
    pathseg.segment_batch(image_path.parent, output_directory, mpp=1.4)
    broken_path.unlink()
    pathseg.segment(image_path, output_directory, mpp=1.4)
    assert read_statuses(output_directory) == {"a.png": "done", "bad.svs": "failed"}
    pathseg.segment_batch(image_path.parent, output_directory, mpp=1.4)
    assert read_statuses(output_directory) == {"a.png": "done"}


def test_oversized_png_header_is_rejected(tmp_path):
    image_path = write_tissue_image(tmp_path / "a.png")
    content = bytearray(image_path.read_bytes())
    content[16:24] = struct.pack(">II", 2**30, 2**30)  # IHDR's width and height
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    image_path.write_bytes(content)
    with pytest.raises(pathseg.SlideError, match="170 Mpx"):
        pathseg.segment(image_path, tmp_path / "out", mpp=1)


def test_dicom_series_keeps_directory_when_another_joins(tmp_path):
    (tmp_path / "in").mkdir()
    for number in (1, 2):
        path = tmp_path / "in" / "case" / f"{number}.dcm"
        write_dicom(path, make_tissue_texture(200, 200), mpp=1, series=f"1.2.{number}")
        outcomes = pathseg.segment_batch(tmp_path / "in", tmp_path / "out")
    assert [outcome.was_skipped for outcome in outcomes] == [True, False]
