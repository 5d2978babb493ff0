"""Read errors, lost summaries and concurrent strokes never cost a result or its corrections."""

import errno
import json
import os

import numpy as np
import pytest
from support.small_results import (
    EXPECTED_LABELS,
    add_stroke,
    read_files,
    run_refine,
    write_image,
)

import pathseg
from pathseg.errors import ResultConflictError
from pathseg.jobs import publisher
from pathseg.jobs.label_repair import LabelRepair
from pathseg.results import summary_file
from pathseg.results.label_store import LabelStore
from pathseg.results.publication import list_unsaved_edits
from pathseg.results.summary import FORMAT_VERSION
from pathseg.results.workspace import Workspace, lock_result_directory
from pathseg.utils.text_files import SizeLimit


@pytest.fixture
def image(tmp_path):
    return write_image(tmp_path)


@pytest.fixture
def directory(image, tmp_path):
    """The directory of a finished result of `image`."""
    return run_refine(image, tmp_path / "out").folder


def invert_map(image):
    map_path = image.with_name("map.npy")
    np.save(map_path, 1 - np.load(map_path))


def test_unreadable_staged_summary_keeps_the_staged_files(image, tmp_path, monkeypatch):
    directory = tmp_path / "out" / "a"
    read_bytes = SizeLimit.read_bytes

    def fail_on_staged_summary(limit, path):
        if path == directory / "unfinished" / "summary.json":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return read_bytes(limit, path)

    with monkeypatch.context() as patch:
        patch.setattr(SizeLimit, "read_bytes", fail_on_staged_summary)
        with pytest.raises(pathseg.PathsegError, match=os.strerror(errno.EIO)):
            run_refine(image, tmp_path / "out")
        with pytest.raises(pathseg.ResultError), lock_result_directory(directory):
            pass
    np.testing.assert_array_equal(pathseg.open_result(directory).labels[:], EXPECTED_LABELS)


def test_oversized_summary_is_not_committed(directory, monkeypatch):
    summary = pathseg.open_result(directory).summary
    limit = SizeLimit(description="a summary", max_bytes=100_000, remedy="")
    monkeypatch.setattr(summary_file, "_SUMMARY_LIMIT", limit)
    with (
        pytest.raises(pathseg.ResultError, match=r"summary\.json"),
        lock_result_directory(directory) as workspace,
    ):
        workspace.publish(summary | {"warnings": ["x" * limit.max_bytes]})
    assert not (directory / "unfinished" / "summary.json").exists()
    assert pathseg.open_result(directory).summary == summary


def test_truncated_summary_with_unsaved_edits_permits_only_the_same_labels(image, directory):
    add_stroke(directory)
    edit_names = list_unsaved_edits(directory)
    (directory / "summary.json").write_bytes(b"")
    invert_map(image)
    with pytest.raises(pathseg.SlideError) as raised:
        run_refine(image, directory.parent)
    assert raised.value.parameter == "discard_edits"
    invert_map(image)
    np.testing.assert_array_equal(run_refine(image, directory.parent).labels[:], EXPECTED_LABELS)
    assert list_unsaved_edits(directory) == edit_names


def test_store_without_a_readable_chunk_verifies_no_labels(image, directory, tmp_path):
    summary = pathseg.open_result(directory).summary
    for path in (directory / "labels.ome.zarr" / "0").glob("*/*"):
        path.write_bytes(b"")
    invert_map(image)
    staging_directory = run_refine(image, tmp_path / "other").folder
    repair = LabelRepair(Workspace(directory, staging_directory), summary, ["labels.ome.zarr"])
    repair.restore_labels(LabelStore.open(staging_directory / "labels.ome.zarr"), 2, map)
    assert not repair.is_reproduced


@pytest.mark.parametrize("overwrite", [False, True])
def test_job_refuses_a_result_of_a_newer_format(image, directory, overwrite):
    summary = pathseg.open_result(directory).summary | {"format_version": FORMAT_VERSION + 1}
    (directory / "summary.json").write_text(json.dumps(summary))
    expected_files = read_files(directory)
    with pytest.raises(ResultConflictError, match="newer pathseg"):
        run_refine(image, directory.parent, overwrite=overwrite, export="png")
    assert read_files(directory) == expected_files


def test_stroke_after_the_last_check_for_edits_is_kept(image, directory, monkeypatch):
    def add_stroke_after_check(result_directory):
        add_stroke(result_directory)
        return False

    monkeypatch.setattr(publisher, "has_edits", add_stroke_after_check)
    run_refine(image, directory.parent, overwrite=True)
    assert len(list_unsaved_edits(directory)) == 1


def test_directory_of_the_replaced_summary_is_flushed(image, directory, monkeypatch):
    replaced_directory = directory / "unfinished" / "replaced"
    flushed_listings = []

    def record_flush(descriptor):
        if replaced_directory.exists() and os.path.samestat(
            os.fstat(descriptor), replaced_directory.stat()
        ):
            flushed_listings.append([path.name for path in replaced_directory.iterdir()])

    monkeypatch.setattr(os, "fsync", record_flush)
    run_refine(image, directory.parent, overwrite=True)
    assert flushed_listings == [["summary.json"]]


def test_discard_edits_removes_the_edit_files_of_a_missing_summary(image, directory):
    session, _ = add_stroke(directory)
    session.save()
    (directory / "summary.json").unlink()
    run_refine(image, directory.parent, overwrite=True, discard_edits=True)
    assert not (directory / "edits.geojson").exists()
    assert not (directory / "original-labels.ome.zarr").exists()
    result = run_refine(image, directory.parent, overwrite=True)
    np.testing.assert_array_equal(result.labels[:], EXPECTED_LABELS)


def test_skipped_labels_keep_the_blocks_of_interrupted_cells(image, directory, monkeypatch):
    def raise_disk_full_error(*_arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "publish", raise_disk_full_error)
        with pytest.raises(pathseg.PathsegError):
            pathseg.find_cells(image, directory.parent, mpp=1)
    expected_files = read_files(directory / "unfinished")
    assert "journal.jsonl" in expected_files
    run_refine(image, directory.parent)
    assert read_files(directory / "unfinished") == expected_files
    pathseg.find_cells(image, directory.parent, mpp=1)
    assert not (directory / "unfinished").exists()
