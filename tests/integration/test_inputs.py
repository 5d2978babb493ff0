"""From the inputs that a user names to their result directories."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.slides import write_tissue_image
from support.small_results import run_refine, write_image

import pathseg
from pathseg.inputs.discovery import find_inputs


def run_batch(sources, output_directory):
    """Return the relative result directory of each input, by its file name."""
    outcomes = pathseg.segment_batch(sources, output_directory, mpp=1.4, refine="none")
    assert all(outcome.succeeded for outcome in outcomes)
    return {
        Path(outcome.name).name: outcome.folder.relative_to(output_directory).as_posix()
        for outcome in outcomes
    }


def test_inputs_with_one_stem_keep_separate_result_directories(tmp_path):
    output_directory = tmp_path / "out"
    first_path = write_tissue_image(tmp_path / "in" / "a.png")
    assert run_batch(first_path.parent, output_directory) == {"a.png": "a"}
    second_path = write_tissue_image(first_path.with_name("A.jpg"))
    assert run_batch(first_path.parent, output_directory) == {"a.png": "a", "A.jpg": "A-jpg"}
    assert run_batch(second_path, output_directory) == {"A.jpg": "A-jpg"}


def test_result_directories_do_not_depend_on_the_order_of_a_rerun(tmp_path):
    paths = [
        write_tissue_image(tmp_path / "in" / "a.png"),
        write_tissue_image(tmp_path / "other" / "a.png", shift=5),
    ]
    forward = pathseg.segment_batch(paths, tmp_path / "out", mpp=1.4, refine="none")
    backward = pathseg.segment_batch(paths[::-1], tmp_path / "out", mpp=1.4, refine="none")
    assert forward[0].folder != forward[1].folder
    assert [outcome.folder for outcome in forward] == [outcome.folder for outcome in backward[::-1]]


def test_id_replaces_the_file_name_in_every_output(tmp_path):
    write_tissue_image(tmp_path / "SECRET.png")
    (tmp_path / "list.csv").write_text("path,id\nSECRET.png,=1+1\nSECRET-lost.png,b\n")
    pathseg.segment_batch(tmp_path / "list.csv", tmp_path / "out", mpp=1.4)
    with (tmp_path / "out" / "summary.csv").open() as table:
        rows = [(row["input"], row["status"]) for row in csv.DictReader(table)]
    assert rows == [("'=1+1", "done"), ("b", "failed")]
    output_paths = filter(Path.is_file, (tmp_path / "out").rglob("*.*"))
    assert not any(b"SECRET" in path.read_bytes() for path in output_paths)


def test_roi_of_a_row_overrides_the_setting(tmp_path):
    write_tissue_image(tmp_path / "a.png")
    polygon = {"type": "Polygon", "coordinates": [[[0, 0], [60, 0], [60, 50], [0, 50], [0, 0]]]}
    (tmp_path / "rois").mkdir()
    (tmp_path / "rois/a.geojson").write_text(json.dumps({"type": "Feature", "geometry": polygon}))
    lines = [
        "path,id,roi",
        "a.png,file,rois/a.geojson",
        'a.png,box,"20,20,100,100"',
        "a.png,default,",
    ]
    (tmp_path / "list.csv").write_text("\n".join(lines))
    outcomes = pathseg.segment_batch(
        tmp_path / "list.csv", tmp_path / "out", mpp=1.4, roi="0,0,200,100"
    )
    areas_mm2 = [
        sum(class_area["area_mm2"] for class_area in outcome.summary["classes"])
        for outcome in outcomes
    ]
    assert areas_mm2 == pytest.approx(np.array([3000, 10_000, 20_000]) * 0.0014**2, rel=0.05)


def test_users_directory_named_unfinished_inside_a_result_is_searched(tmp_path):
    image_path = write_image(tmp_path)
    user_directory = run_refine(image_path, tmp_path / "out").folder / "unfinished"
    user_directory.mkdir()
    slide_path = shutil.copy(image_path, user_directory / "b.png")
    (slide_input,) = find_inputs([tmp_path / "out"], None)
    assert slide_input.source == slide_path
