"""pathseg deletes only its own files, and never one that the same run reads."""

import shutil

import numpy as np
import pytest
from support.small_results import EXPECTED_LABELS, add_stroke, read_files, run_refine, write_image

import pathseg
from pathseg.results.workspace import lock_result_directory


@pytest.fixture
def image(tmp_path):
    return write_image(tmp_path)


@pytest.mark.parametrize("names", [[], ["overlay.png", "labels.png"], ["lock", "notes.txt"]])
def test_users_directory_named_unfinished_is_kept(image, tmp_path, names):
    user_directory = tmp_path / "out" / "a" / "unfinished"
    user_directory.mkdir(parents=True)
    for name in names:
        (user_directory / name).touch()
    result = run_refine(image, tmp_path / "out", export="png")
    np.testing.assert_array_equal(result.labels[:], EXPECTED_LABELS)
    assert {path.name for path in user_directory.iterdir()} == set(names)
    expected_names = {"summary.json", "unfinished", *result.summary["files"]}
    assert {path.name for path in result.folder.iterdir()} == expected_names


def test_users_files_inside_owned_directories_are_kept(image, tmp_path):
    directory = run_refine(image, tmp_path / "out").folder
    add_stroke(directory)
    names = [
        "unfinished/slide.svs",
        "unsaved-edits/notes.npz",
        "labels.ome.zarr/notes.txt",
        "labels.ome.zarr/tables/0/0",
    ]
    with lock_result_directory(directory):
        for name in names:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(name)
    run_refine(image, tmp_path / "out", overwrite=True, discard_edits=True)
    assert [(directory / name).read_text() for name in names] == names
    assert [path.name for path in (directory / "unsaved-edits").iterdir()] == ["notes.npz"]


def test_target_of_symbolic_link_is_never_deleted(image, tmp_path):
    directory = run_refine(image, tmp_path / "out").folder
    target = (directory / "labels.ome.zarr").rename(tmp_path / "elsewhere")
    expected = read_files(target)
    for name in ("labels.ome.zarr", "unfinished"):
        (directory / name).symlink_to(target)
    run_refine(image, tmp_path / "out", overwrite=True, class_names=["x", "y"])
    assert read_files(target) == expected
    assert (directory / "unfinished").is_symlink()


def test_overwrite_backs_up_untracked_files(image, tmp_path):
    directory = tmp_path / "out" / "a"
    directory.mkdir(parents=True)
    for name in ("labels.png", "summary.json"):
        (directory / name).write_text("mine")
    run_refine(image, tmp_path / "out", overwrite=True, export="png")
    assert (directory / "labels.png.backup").read_text() == "mine"
    assert (directory / "summary.json.backup").read_text() == "mine"


@pytest.mark.parametrize("role", ["roi", "linked roi", "config", "listed input", "listed roi"])
def test_overwrite_is_refused_if_the_run_reads_a_file_of_the_result(image, tmp_path, role):
    output_directory = tmp_path / "out"
    directory = run_refine(image, output_directory).folder
    (tmp_path / "link.geojson").symlink_to(directory / "regions.geojson")
    (directory / "labels.ome.zarr" / "my.toml").write_text("workers = 1")
    (tmp_path / "input.csv").write_text("path,id\nout/a/overlay.png,a\n")
    (tmp_path / "roi.csv").write_text("path,roi\na.png,out/a/regions.geojson\n")
    source, options = {
        "roi": (image, {"roi": str(directory / "regions.geojson")}),
        "linked roi": (image, {"roi": str(tmp_path / "link.geojson")}),
        "config": (image, {"config": directory / "labels.ome.zarr" / "my.toml"}),
        "listed input": (tmp_path / "input.csv", {}),
        "listed roi": (tmp_path / "roi.csv", {}),
    }[role]
    expected = read_files(directory)
    with pytest.raises(pathseg.SlideError) as raised:
        pathseg.segment(source, output_directory, mpp=1, overwrite=True, **options)
    assert raised.value.parameter == "out"
    assert read_files(directory) == expected


def test_cells_may_take_the_regions_of_its_own_result_as_its_roi(image, tmp_path):
    regions_path = run_refine(image, tmp_path / "out").file("regions.geojson")
    copy = shutil.copy(regions_path, tmp_path)
    result = pathseg.find_cells(
        image, tmp_path / "out", mpp=1, roi=str(regions_path), overwrite=True
    )
    assert "cells" in result.summary
    assert regions_path.read_bytes() == (tmp_path / copy).read_bytes()


def test_slide_list_named_like_the_table_is_refused(image, tmp_path):
    table_path = tmp_path / "summary.csv"
    table_path.write_text("input,status,result,mpp,tissue_mm2,path\n,,,1,,a.png\n")
    with pytest.raises(pathseg.UsageError, match=r"summary\.csv") as raised:
        pathseg.segment_batch(table_path, tmp_path, overwrite=True)
    assert raised.value.parameter == "out"
