"""No command changes or loses what another one has stored, nor what an older release has."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support.cells import draw_discs, render_nuclei
from support.drawn_results import index_rows
from support.small_results import (
    SHAPE,
    STORED_DIRECTORY,
    add_stroke,
    read_files,
    run_refine,
    write_image,
)

import pathseg
from pathseg.inputs.large_files import LargeFileChecksum
from pathseg.jobs.label_writer import LabelWriter
from pathseg.results.integrity import find_damaged_files
from pathseg.results.rendering.slide_map import read_slide_map
from pathseg.results.rendering.slide_sections import build_sections

CELL_OPTIONS = {"model": "hmrf", "workers": 1}


@pytest.fixture
def image_path(tmp_path):
    return write_image(tmp_path)


def write_mask(path, *, shape=SHAPE, right_value=0):
    """Write a mask whose left quarter is tissue, and return the settings that use it."""
    labels = np.full(shape, right_value, np.uint8)
    labels[:, : shape[1] // 4] = 1
    Image.fromarray(labels).save(path)
    return {"mask": str(path)}


def run_qc(source, output_directory, **settings):
    [outcome] = pathseg.check_quality(source, output_directory, mpp=1, workers=1, **settings)
    return outcome


def test_cell_area_does_not_come_from_the_mask_of_qc(image_path, tmp_path):
    centres = np.array([[x, 24.0] for x in range(20, 160, 30)])
    Image.fromarray(render_nuclei(draw_discs(SHAPE, centres))).save(image_path)
    tissue = write_mask(tmp_path / "mask.png", right_value=5) | {"drop_blur": True}
    pathseg.find_cells(image_path, tmp_path / "out", mpp=1, tissue=tissue, **CELL_OPTIONS)
    run_qc(image_path, tmp_path / "out", tissue={"detect": False})
    rows = index_rows(pathseg.measure(tmp_path / "out"))
    assert rows["slide", "all", "area"]["value"] == pytest.approx(48 * 40e-6, rel=0.03)


def test_cells_join_labels_that_predate_the_quality_mask(tmp_path):
    input_info = pathseg.open_result(STORED_DIRECTORY / "result-0.3").summary["input"]
    directory = shutil.copytree(STORED_DIRECTORY / "result-0.3", tmp_path / input_info["name"])
    pixels = np.load(STORED_DIRECTORY / "input-0.1.npy")
    result = pathseg.find_cells(pixels, tmp_path, mpp=0.7, overwrite=True, **CELL_OPTIONS)
    assert find_damaged_files(directory, result.summary) == []


@pytest.mark.parametrize("trigger", ["touched input", "truncated summary"])
def test_corrected_labels_of_an_older_mask_are_kept(image_path, tmp_path, monkeypatch, trigger):
    mask_settings = write_mask(tmp_path / "mask.png")
    directory = run_refine(image_path, tmp_path / "out", tissue=mask_settings).folder
    add_stroke(directory)[0].save()
    expected = pathseg.open_result(directory).labels[:]
    # Pathseg 0.3 stored no mask, and its default one differed from today's.
    summary = json.loads((directory / "summary.json").read_text())
    del summary["quality"], summary["settings"]["tissue"]["mask"]
    summary["files"].remove("qc-mask.png")
    (directory / "qc-mask.png").unlink()
    summary["settings"]["tissue"]["detect"] = False
    (directory / "summary.json").write_text(json.dumps(summary) * (trigger == "touched input"))
    monkeypatch.setattr(LargeFileChecksum, "compare", lambda *_, **__: "unknown")

    result = run_refine(image_path, tmp_path / "out", tissue={"detect": False})
    np.testing.assert_array_equal(result.labels[:], expected)


def test_skipped_qc_keeps_the_checkpoint_of_segment(image_path, tmp_path, monkeypatch):
    def fail_to_write(*_):
        raise OSError("simulated write error")

    directory = run_qc(image_path, tmp_path / "out").folder
    monkeypatch.setattr(LabelWriter, "write_derived_files", fail_to_write)
    with pytest.raises(pathseg.PathsegError, match="simulated write error"):
        run_refine(image_path, tmp_path / "out")
    checkpoint_files = read_files(directory / "unfinished")
    assert "journal.jsonl" in checkpoint_files
    assert run_qc(image_path, tmp_path / "out").was_skipped
    assert read_files(directory / "unfinished") == checkpoint_files


def test_truncated_summary_loses_neither_labels_nor_cores(image_path, tmp_path):
    directory = run_refine(image_path, tmp_path / "out").folder
    (directory / "cores.geojson").write_text("corrected cores")
    (directory / "summary.json").write_bytes(b"")
    files = read_files(directory)
    assert "Run `pathseg segment` again first" in run_qc(image_path, tmp_path / "out").error
    assert read_files(directory) == files
    run_refine(image_path, tmp_path / "out")
    assert (directory / "cores.geojson").read_text() == "corrected cores"


def test_qc_ignores_the_roi_of_a_slide_list(image_path, tmp_path):
    (tmp_path / "list.csv").write_text('path,id,roi\na.png,a,"0,0,20,20"\n')
    outcome = run_qc(tmp_path / "list.csv", tmp_path / "out")
    assert outcome.summary["qc"]["settings"]["roi"] is None


def test_page_of_labels_shows_what_the_mask_left_out(image_path, tmp_path):
    tissue = write_mask(tmp_path / "mask.png", right_value=2)
    result = run_refine(image_path, tmp_path / "out", tissue=tissue)
    sections = {section.title: section for section in build_sections(result.summary)}
    assert sections["Quality"].rows[1] == ["pen", pytest.approx(48 * 120e-6), "75.0%"]
    layers = read_slide_map(result.folder, result.summary)["layers"]
    assert [layer["title"] for layer in layers].count("Quality") == 1


@pytest.mark.parametrize("source", ["option", "list"])
def test_later_command_reuses_the_supplied_pixel_size(image_path, tmp_path, source):
    slide_list = tmp_path / "list.csv"
    slide_list.write_text("path,mpp\na.png,0.7\n")
    first_input, mpp = (slide_list, None) if source == "list" else (image_path, 0.7)
    pathseg.refine(first_input, tmp_path / "map.npy", tmp_path / "out", mpp=mpp, refine="none")
    summary = pathseg.find_cells(image_path, tmp_path / "out", **CELL_OPTIONS).summary
    assert (summary["input"]["mpp"], summary["input"]["mpp_from"]) == ([0.7, 0.7], source)
    assert summary["classes"]
    assert summary["cells"]["area_mm2"] is not None
    replaced = pathseg.find_cells(image_path, tmp_path / "out", overwrite=True, **CELL_OPTIONS)
    assert replaced.summary["input"]["mpp"] == [0.7, 0.7]

    Image.open(image_path).transpose(Image.Transpose.ROTATE_180).save(image_path)
    with pytest.raises(pathseg.SlideError, match="states no pixel size"):
        pathseg.find_cells(image_path, tmp_path / "out", overwrite=True)
