"""Jobs that share an output directory."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.jobs import get_input_events, read_statuses, start_pathseg, wait_for_exit, wait_until
from support.slides import write_tissue_image

import pathseg
from pathseg.results.workspace import lock_result_directory


@pytest.mark.slow
def test_concurrent_jobs_compute_every_input_once(tmp_path):
    names = [
        write_tissue_image(tmp_path / "in" / f"{index}.png", shift=index).name
        for index in range(24)
    ]
    broken_paths = [tmp_path / "x.svs", tmp_path / "y.svs"]
    for path in broken_paths:
        path.write_text("broken")
    options = ("-o", tmp_path / "out", "--mpp", "1.4", "--overwrite", "--workers", "1")
    processes = [start_pathseg("segment", tmp_path / "in", path, *options) for path in broken_paths]
    events_by_job = [get_input_events(wait_for_exit(process)[1]) for process in processes]
    for name in names:
        assert sorted(events[name]["skipped"] for events in events_by_job) == [False, True]
    expected_statuses = dict.fromkeys(names, "done") | {"x.svs": "failed", "y.svs": "failed"}
    assert read_statuses(tmp_path / "out") == expected_statuses
    assert not list((tmp_path / "out").rglob("unfinished"))


def test_job_waits_for_locked_result(tmp_path):
    image_paths = [write_tissue_image(tmp_path / f"{name}.png") for name in "ab"]
    output_directory = tmp_path / "out"
    with ThreadPoolExecutor() as pool:
        with lock_result_directory(output_directory / "a"):
            future = pool.submit(pathseg.segment_batch, image_paths, output_directory, mpp=1.4)
            wait_until((output_directory / "b" / "summary.json").exists)
            assert not future.done()
            assert not (output_directory / "a" / "summary.json").exists()
        assert [outcome.status for outcome in future.result()] == ["done", "done"]
