"""A kill at each rename and deletion in turn, and the order of flushes."""

import csv
import errno
import json
import os
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.small_results import (
    EXPECTED_LABELS,
    add_stroke,
    open_session,
    read_files,
    run_refine,
    write_image,
)

import pathseg
from pathseg.jobs.export_job import list_result_directories
from pathseg.utils import locks


@contextmanager
def record_kill_states(output_directory):
    """Yield a list that gains a copy of `output_directory` before each rename and deletion.

    Each copy is what SIGKILL would leave at that point. Zarr's own renames inside a staged store,
    and deletions inside a tree after its first, add no new kind of state and are skipped.
    """
    copies = []
    lock = threading.RLock()

    def wrap(function):
        def call(path, *arguments, **options):
            with lock:
                is_inside_store = ".zarr/" in str(path)
                is_inside_tree = options.get("dir_fd") is not None and str(path) != "1"
                if not is_inside_store and not is_inside_tree:
                    copy = output_directory.with_name(f"killed-{len(copies)}")
                    copies.append(shutil.copytree(output_directory, copy))
                return function(path, *arguments, **options)

        return call

    output_directory.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, wrap(getattr(os, name)))
        yield copies


def select_distinct(copies):
    """Keep one copy of each state of the result's directory."""
    copies_by_listing = {
        frozenset(path.relative_to(copy) for path in (copy / "a").rglob("*")): copy
        for copy in copies
    }
    return list(copies_by_listing.values())


@pytest.fixture
def image(tmp_path):
    return write_image(tmp_path)


def test_run_recovers_from_a_kill_at_any_step(image, tmp_path):
    with record_kill_states(tmp_path / "out") as copies:
        expected = read_files(run_refine(image, tmp_path / "out").folder)
    assert len(copies) > 12
    for copy in select_distinct(copies):
        if (copy / "a" / "summary.json").exists():
            assert expected.items() <= read_files(copy / "a").items()
        assert read_files(run_refine(image, copy).folder) == expected
        assert sorted(path.name for path in copy.iterdir()) == [
            "a",
            "report-pages",
            "report.html",
            "summary.csv",
        ]


def test_killed_overwrite_opens_as_the_old_or_the_new_result(image, tmp_path):
    old_files = read_files(run_refine(image, tmp_path / "out", export="png").folder)
    with record_kill_states(tmp_path / "out") as copies:
        new_result = run_refine(image, tmp_path / "out", overwrite=True, class_names=["x", "y"])
    new_files = read_files(new_result.folder)
    versions = []
    for copy in select_distinct(copies):
        result = pathseg.open_result(copy / "a")
        is_new = result.summary == new_result.summary
        versions.append(is_new)
        published = {
            name: content
            for name, content in read_files(result.folder).items()
            if not name.startswith(("unfinished/", ".pathseg"))
        }
        assert published == (new_files if is_new else old_files)
    assert versions == sorted(versions)
    assert versions.count(True) > 12


def test_killed_export_is_finished_by_the_next_export_of_the_batch(image, tmp_path):
    result = run_refine(image, tmp_path / "out", export="png")
    formats = ["png", "asap-xml"]
    with record_kill_states(tmp_path / "out") as copies:
        expected = read_files(pathseg.export(result, formats, overwrite=True).folder)
    assert any(not (copy / "a" / "summary.json").exists() for copy in copies)
    for copy in select_distinct(copies):
        assert list_result_directories(copy) == [copy / "a"]
        assert read_files(pathseg.export(copy / "a", formats).folder) == expected


def test_killed_save_records_its_stroke_once(image, tmp_path):
    session, expected_labels = add_stroke(run_refine(image, tmp_path / "out").folder)
    with record_kill_states(tmp_path / "out") as copies:
        session.save()
    assert len(copies) > 12
    for copy in select_distinct(copies):
        reopened = open_session(copy / "a")
        assert len(reopened.labels.strokes) == 1
        reopened.save()
        result = pathseg.open_result(copy / "a")
        np.testing.assert_array_equal(result.labels[:], expected_labels)
        np.testing.assert_array_equal(result.original_labels[:], EXPECTED_LABELS)
        assert len(json.loads(result.file("edits.geojson").read_text())["features"]) == 1
        with (copy / "summary.csv").open() as table:
            (row,) = csv.DictReader(table)
        assert row[f"{result.summary['classes'][1]['name']}_mm2"] == "0.003940"


def test_edit_left_by_an_older_release_is_not_saved_twice(image, tmp_path):
    directory = run_refine(image, tmp_path / "out").folder
    session, _ = add_stroke(directory)
    shutil.copytree(directory / "unsaved-edits", tmp_path / "edits-backup")
    session.save()
    shutil.copytree(tmp_path / "edits-backup", directory / "unsaved-edits")
    open_session(directory).save()
    assert pathseg.open_result(directory).summary["edits"]["strokes"] == 1
    assert not (directory / "unsaved-edits").exists()


@pytest.fixture
def legacy_interrupted_export(image, tmp_path):
    """What pathseg 0.3 leaves if it is killed just after it has moved the previous summary away."""
    directory = run_refine(image, tmp_path / "out").folder
    workspace = directory / "unfinished"
    (workspace / "replaced").mkdir(parents=True)
    (workspace / "lock").touch()
    Image.fromarray(EXPECTED_LABELS).save(workspace / "labels.png")
    summary = json.loads((directory / "summary.json").read_text())
    summary["files"].append("labels.png")
    (workspace / "summary.json").write_text(json.dumps(summary))
    (directory / "summary.json").rename(workspace / "replaced" / "summary.json")
    return directory


def test_publication_without_a_marker_is_finished(legacy_interrupted_export):
    result = pathseg.open_result(legacy_interrupted_export)
    with Image.open(result.file("labels.png")) as labels_image:
        np.testing.assert_array_equal(labels_image, EXPECTED_LABELS)
    assert not (result.folder / "unfinished").exists()


def test_recovery_on_a_read_only_file_system_reports_the_cause(
    legacy_interrupted_export, monkeypatch
):
    def raise_read_only_error(*_arguments, **_options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(locks, "_open_lock_file", raise_read_only_error)
    with pytest.raises(pathseg.ResultError, match=os.strerror(errno.EROFS)) as raised:
        pathseg.open_result(legacy_interrupted_export)
    assert raised.value.__cause__.errno == errno.EROFS


def test_every_file_is_flushed_before_the_summary_is_published(image, tmp_path, monkeypatch):
    flushed_inodes = set()
    flushed_before_summary = set()
    replace = os.replace

    def record_replace(source, destination):
        if Path(destination) == tmp_path / "out" / "a" / "summary.json":
            flushed_before_summary.update(flushed_inodes)
        replace(source, destination)

    monkeypatch.setattr(
        os, "fsync", lambda descriptor: flushed_inodes.add(os.fstat(descriptor).st_ino)
    )
    monkeypatch.setattr(os, "replace", record_replace)
    directory = run_refine(image, tmp_path / "out", export="png").folder
    inodes = {path.stat().st_ino for path in (directory, *directory.rglob("*"))}
    assert inodes <= flushed_before_summary


@pytest.mark.parametrize("content", [b"", b"\0" * 30], ids=["empty", "zeros"])
def test_blocks_that_a_power_cut_has_emptied_are_computed_again(image, tmp_path, content):
    with record_kill_states(tmp_path / "out") as copies:
        expected = read_files(run_refine(image, tmp_path / "out").folder)
    copy = next(copy for copy in copies if (copy / "a/unfinished/journal.jsonl").exists())
    (copy / "a/unfinished/labels.ome.zarr/0/0/1").write_bytes(content)
    assert read_files(run_refine(image, copy).folder) == expected
