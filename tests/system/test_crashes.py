"""A batch survives decoders that crash or hang, signals, and full disks."""

import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from support.jobs import (
    get_input_events,
    read_result_contents,
    read_statuses,
    run_pathseg,
    start_pathseg,
)
from support.slides import write_tissue_image

import pathseg

pytestmark = pytest.mark.slow

FAULTY_DECODER = """
import ctypes, time
from PIL import Image
original_crop = Image.Image.crop
def crop_or_fail(image, *box):
    name = str(getattr(image, "filename", ""))
    if name.endswith("crash.png"):
        ctypes.string_at(0)
    if name.endswith("hang.png"):
        time.sleep(1000)
    return original_crop(image, *box)
Image.Image.crop = crop_or_fail
"""
HANGING_MAP_READER = "import numpy; numpy.load = lambda *_, **__: time.sleep(1000)"
UNSHARE = ("unshare", "--map-root-user", "--mount", "--net")
HAS_NAMESPACES = shutil.which("unshare") and subprocess.run([*UNSHARE, "true"]).returncode == 0


def write_images(directory, names):
    return [
        write_tissue_image(directory / f"{name}.png", shift=index)
        for index, name in enumerate(names)
    ]


@pytest.mark.parametrize("model", ["epithelium", "hmrf"])
def test_input_that_crashes_or_hangs_its_decoder_fails_alone(tmp_path, model):
    write_images(tmp_path / "in", ["a", "crash", "d", "hang", "z"])
    os.mkfifo(tmp_path / "in" / "pipe.svs")
    (tmp_path / "sitecustomize.py").write_text(FAULTY_DECODER)
    env = {"PYTHONPATH": str(tmp_path), "PATHSEG_DECODE_TIMEOUT": "2", "PATHSEG_MPP": "1.4"}
    options = ("-o", tmp_path / "out", "--overwrite", "--model", model)
    status, log = run_pathseg("segment", tmp_path / "in", *options, env=env)
    events = get_input_events(log)
    assert status == 1
    assert sum(event["event"] == "input" for event in log) == 6
    assert "Segmentation fault" in events["crash.png"]["error"]
    assert "--workers" in events["crash.png"]["error"]
    assert " 2 s" in events["hang.png"]["error"]
    assert "--decode-timeout" in events["hang.png"]["error"]
    assert "a pipe" in events["pipe.svs"]["error"]
    statuses = read_statuses(tmp_path / "out")
    assert [name for name in statuses if statuses[name] == "done"] == ["a.png", "d.png", "z.png"]


def run_with_hanging_decoders(directory, *arguments):
    """Run a command that must end normally although one input fails, and return its statuses."""
    (directory / "sitecustomize.py").write_text(FAULTY_DECODER + HANGING_MAP_READER)
    env = {"PYTHONPATH": str(directory), "PATHSEG_DECODE_TIMEOUT": "0.5"}
    status, log = run_pathseg(*arguments, "-o", directory / "out", env=env)
    assert status == 1
    assert log[-1]["event"] == "end"
    return read_statuses(directory / "out")


def test_hanging_input_that_is_listed_twice_times_out(tmp_path):
    write_images(tmp_path, ["a", "hang"])
    (tmp_path / "list.csv").write_text("path,mpp\nhang.png,1\nhang.png,2\na.png,1")
    statuses = run_with_hanging_decoders(tmp_path, "segment", tmp_path / "list.csv")
    assert statuses == {"hang.png": "failed", "a.png": "done"}


def test_hanging_map_times_out(tmp_path):
    image_path = write_tissue_image(tmp_path / "a.png")
    np.save(tmp_path / "map.npy", np.eye(8, 10))
    statuses = run_with_hanging_decoders(tmp_path, "refine", image_path, tmp_path / "map.npy")
    assert statuses == {"a.png": "failed"}


def wait_for_chunks(process, output_directory, chunk_count):
    pattern = "*/unfinished/labels.ome.zarr/0/[0-9]*/*"
    while len(list(output_directory.glob(pattern))) < chunk_count:
        assert process.poll() is None
        time.sleep(0.002)


@pytest.fixture(scope="module")
def uninterrupted_contents(slide, tmp_path_factory):
    result = pathseg.segment(slide, tmp_path_factory.mktemp("clean"), block_size=128)
    return read_result_contents(result.folder)


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)]
)
def test_interrupted_run_resumes_to_identical_result(
    slide, uninterrupted_contents, tmp_path, signal_number, expected_status
):
    arguments = ("segment", slide, "-o", tmp_path, "--block-size", "128")
    for chunk_count in (15, 40):
        with start_pathseg(*arguments) as process:
            wait_for_chunks(process, tmp_path, chunk_count)
            process.send_signal(signal_number)
            assert process.wait() == expected_status
        with pytest.raises(pathseg.ResultError, match="unfinished"):
            pathseg.open_result(tmp_path / "section")
    _, log = run_pathseg(*arguments)
    assert "resumed" in [event["event"] for event in log]
    assert read_result_contents(tmp_path / "section") == uninterrupted_contents


@pytest.mark.skipif(not HAS_NAMESPACES, reason="needs user namespaces")
def test_offline_run_recovers_from_full_or_read_only_disk(slide, result, tmp_path):
    script = """mount -t tmpfs -o size=4k none "$OUT"; "$@"; echo $?
        for size in 150k 3m; do
            mount -o remount,size=$size "$OUT"; "$@"; echo $?; ls "$OUT"/*/summary.json
        done 2>/dev/null
        mount -o remount,ro,size=99m "$OUT"; "$@"; echo $?
        mount -o remount,rw "$OUT"; "$@"; echo $?; cp -r "$OUT" "$OUT-copy"
    """
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    process = start_pathseg(
        *("segment", slide, "-o", output_directory, "--model=epithelium", "--export=png"),
        prefix=(*UNSHARE, "sh", "-c", script, "sh"),
        env={"OUT": str(output_directory)},
    )
    stdout, stderr = process.communicate()
    assert stdout.split() == ["1", "1", "1", "2", "0"]
    assert "No space left" in stderr
    assert "Read-only" in stderr
    actual = read_result_contents(tmp_path / "out-copy" / "section")
    assert actual == read_result_contents(result.folder)
