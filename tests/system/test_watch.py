"""Watching a directory into which slides are being copied."""

import signal

import pytest
from support.jobs import read_statuses, start_pathseg, wait_for_exit, wait_until
from support.slides import (
    damage_tile,
    make_tissue_texture,
    write_dicom,
    write_svs,
    write_tissue_image,
)

import pathseg
from pathseg.batch.runner import BatchRunner
from pathseg.batch.watcher import InputWatcher
from pathseg.methods.registry import create_tissue_method
from pathseg.settings.loading import load_settings


def create_watcher(source, output_directory):
    """Return a watcher for which an input has settled once two scans agree."""
    runner = BatchRunner(create_tissue_method(load_settings(settle_time=1e-9)))
    return InputWatcher(runner, [source], output_directory)


@pytest.mark.slow
def test_watch_processes_slides_after_they_arrive(tmp_path):
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    output_directory = tmp_path / "out"
    content = write_tissue_image(tmp_path / "complete.png").read_bytes()
    env = {
        "PATHSEG_WATCH": "true",
        "PATHSEG_OUT": str(output_directory),
        "PATHSEG_SETTLE_TIME": "0.3",
    }
    process = start_pathseg("segment", input_directory, "--mpp", "1.4", env=env)
    try:
        (input_directory / "a.png").write_bytes(content[:5000])
        wait_until(lambda: read_statuses(output_directory) == {"a.png": "failed"})
        (input_directory / "a.png").write_bytes(content)
        wait_until(lambda: read_statuses(output_directory) == {"a.png": "done"})
        write_tissue_image(tmp_path / "a.jpg", shift=5).rename(input_directory / "a.jpg")
        wait_until(lambda: read_statuses(output_directory) == {"a.png": "done", "a.jpg": "done"})
    finally:
        process.send_signal(signal.SIGTERM)
        status, log = wait_for_exit(process)
    assert status == 143
    assert log[-1]["event"] == "stopped"
    assert pathseg.open_result(output_directory / "a").summary["input"]["name"] == "a.png"


def test_late_dicom_level_replaces_result_after_settling(tmp_path):
    pixels = make_tissue_texture(400, 400)
    (tmp_path / "in").mkdir()
    watcher = create_watcher(tmp_path / "in", tmp_path / "out")
    for downsample in (2, 1):
        path = tmp_path / "in" / "case" / f"{downsample}.dcm"
        write_dicom(path, pixels[::downsample, ::downsample], mpp=downsample, series="1.2.3")
        watcher.scan()
        assert not watcher.process_settled_inputs()
        watcher.scan()
        assert watcher.process_settled_inputs()
        summary = pathseg.open_result(tmp_path / "out" / "case").summary
        assert summary["input"]["width"] == 400 // downsample
    assert read_statuses(tmp_path / "out") == {"1.dcm": "done"}


def test_new_watcher_replaces_only_result_of_incomplete_copy(tmp_path):
    slide_path = tmp_path / "a.svs"

    def run_new_watcher():
        watcher = create_watcher(slide_path, tmp_path / "out")
        watcher.scan()
        watcher.scan()
        assert watcher.process_settled_inputs()
        return read_statuses(tmp_path / "out")["a.svs"]

    write_svs(slide_path, make_tissue_texture(300, 600), mpp=1.4)
    damage_tile(slide_path, page=0, tile=1)
    assert run_new_watcher() == "partial"
    write_svs(slide_path, make_tissue_texture(300, 600), mpp=1.4)
    assert run_new_watcher() == "done"
    write_svs(slide_path, make_tissue_texture(300, 500), mpp=1.4)
    assert run_new_watcher() == "failed"
