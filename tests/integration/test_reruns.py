"""Running again on a stored result. The policy's own table is in unit/jobs."""

import errno
import itertools
import os

import pytest
from support.jobs import read_result_contents
from support.slides import write_tissue_image
from support.small_results import run_refine, write_image

import pathseg


@pytest.fixture
def image_path(tmp_path):
    return write_tissue_image(tmp_path / "a.png")


def fail_file_moves(patch, *, after_count):
    """Make every rename and removal of a directory fail, after the first `after_count`."""
    call_indices = itertools.count()

    def wrap_function(function):
        def call_or_fail(*arguments, **options):
            if next(call_indices) >= after_count:
                raise OSError(errno.ENOSPC, "No space left on device")
            return function(*arguments, **options)

        return call_or_fail

    for name in ("rename", "replace", "rmdir"):
        patch.setattr(os, name, wrap_function(getattr(os, name)))


@pytest.mark.slow
def test_failure_at_any_move_leaves_old_or_new_result(tmp_path, monkeypatch):
    image_path = write_image(tmp_path)
    old_directory = run_refine(image_path, tmp_path / "old", refine="dense", export="png").folder
    old_contents = read_result_contents(old_directory)
    new_contents = read_result_contents(run_refine(image_path, tmp_path / "new").folder)
    for move_count in itertools.count():
        output_directory = old_directory.parent.copy(tmp_path / str(move_count))
        with monkeypatch.context() as patch:
            fail_file_moves(patch, after_count=move_count)
            try:
                run_refine(image_path, output_directory, overwrite=True)
            except pathseg.PathsegError:
                pass
            else:
                break
        if (output_directory / "a" / "summary.json").exists():
            files, summary = read_result_contents(output_directory / "a")
            published_files = {
                path: content for path, content in files.items() if path.parts[0] != "unfinished"
            }
            assert (published_files, summary) in (old_contents, new_contents)
        rerun = run_refine(image_path, output_directory, overwrite=True)
        assert read_result_contents(rerun.folder) == new_contents
    assert move_count > 10


def test_stored_result_gains_export_without_recomputation(image_path, tmp_path):
    result = pathseg.segment(image_path, tmp_path / "out", mpp=1.4)
    (outcome,) = pathseg.segment_batch(
        image_path, tmp_path / "out", mpp=1.4, workers=1, export="png"
    )
    assert outcome.was_skipped
    assert outcome.summary["seconds"] == result.summary["seconds"]
    assert (result.folder / "labels.png").exists()


@pytest.mark.parametrize(
    ("difference", "changed_options"),
    [("refine", {"refine": "none"}), ("mpp", {"mpp": 1}), ("input file", {})],
)
def test_different_result_is_replaced_only_with_overwrite(
    image_path, tmp_path, difference, changed_options
):
    output_directory = tmp_path / "out"
    result_directory = pathseg.segment(image_path, output_directory, mpp=1.4).folder
    old_contents = read_result_contents(result_directory)
    options = {"mpp": 1.4} | changed_options
    if difference == "input file":
        write_tissue_image(image_path, shift=9)
    with pytest.raises(pathseg.ResultError, match=f": {difference}") as raised:
        pathseg.segment(image_path, output_directory, **options)
    assert isinstance(raised.value, pathseg.SlideError)
    assert raised.value.parameter == "overwrite"
    assert read_result_contents(result_directory) == old_contents
    pathseg.segment(image_path, output_directory, overwrite=True, **options)
    assert read_result_contents(result_directory) != old_contents


def test_untracked_file_in_result_directory_is_not_replaced(image_path, tmp_path):
    write_tissue_image(tmp_path / "out" / "a" / "overlay.png")
    with pytest.raises(pathseg.SlideError, match=r"overlay\.png"):
        pathseg.segment(image_path, tmp_path / "out", mpp=1.4)


def test_unrelated_summary_csv_is_not_replaced(image_path, tmp_path):
    (tmp_path / "summary.csv").write_text("my,table\n")
    with pytest.raises(pathseg.UsageError, match=r"summary\.csv"):
        pathseg.segment(image_path, tmp_path, mpp=1.4)
