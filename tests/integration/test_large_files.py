"""A change to a file that the fingerprint only samples."""

import json
import os
import shutil
import zlib

import numpy as np
import pytest
import tifffile
from support.slides import make_tissue_texture

import pathseg
from pathseg.inputs import fingerprint
from pathseg.inputs.large_files import LargeFileChecksum


@pytest.fixture
def slide_path(tmp_path, monkeypatch):
    """An uncompressed TIFF that counts as large, of which only both ends are sampled."""
    monkeypatch.setattr(fingerprint, "MAX_FULLY_HASHED_BYTES", 1000)
    monkeypatch.setattr(fingerprint, "_SAMPLE_COUNT", 2)
    monkeypatch.setattr(fingerprint, "_SAMPLE_BYTES", 100)
    tifffile.imwrite(tmp_path / "a.tif", make_tissue_texture(96, 96))
    return tmp_path / "a.tif"


def run_segment(path, **options):
    output_directory = path.with_name("out")
    (outcome,) = pathseg.segment_batch(path, output_directory, mpp=1.4, refine="none", **options)
    return outcome


def advance_modification_time(path):
    os.utime(path, (path.stat().st_mtime + 100,) * 2)


def modify_in_place(path):
    pixels = tifffile.memmap(path)
    pixels[20:70] = np.array([245, 245, 245], np.uint8)
    pixels.flush()
    advance_modification_time(path)


def remove_record(summary_path):
    summary = json.loads(summary_path.read_text())
    del summary["input"]["large_files"]
    summary_path.write_text(json.dumps(summary))


@pytest.mark.parametrize("has_record", [True, False])
def test_change_in_place_is_detected(slide_path, has_record):
    first = run_segment(slide_path)
    if not has_record:
        remove_record(first.folder / "summary.json")
    modify_in_place(slide_path)
    assert fingerprint.compute_fingerprint(slide_path) == first.summary["input"]["fingerprint"]
    error = run_segment(slide_path).exception
    assert isinstance(error, pathseg.ResultError)
    assert "input file" in str(error)
    assert error.parameter == "overwrite"
    assert run_segment(slide_path, overwrite=True).summary["classes"] != first.summary["classes"]


@pytest.mark.parametrize("has_record", [True, False])
def test_unchanged_content_is_checksummed_only_once(slide_path, monkeypatch, has_record):
    first = run_segment(slide_path)
    expected_checksum = f"{zlib.crc32(slide_path.read_bytes()):08x}"
    assert first.summary["input"]["large_files"]["crc32"] == expected_checksum
    if not has_record:
        remove_record(first.folder / "summary.json")
    advance_modification_time(slide_path)
    assert run_segment(slide_path).was_skipped
    copy_path = shutil.copy(slide_path, slide_path.with_suffix(".tiff"))
    assert run_segment(copy_path).was_skipped
    monkeypatch.delattr(LargeFileChecksum, "_compute_checksum")
    rerun = run_segment(copy_path)
    assert rerun.was_skipped
    assert rerun.summary["seconds"] == first.summary["seconds"]
