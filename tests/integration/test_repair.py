"""A plain rerun repairs empty and truncated files, and keeps what users have changed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.slides import make_tissue_texture, write_dicom
from support.small_results import (
    EXPECTED_LABELS,
    add_stroke,
    open_session,
    read_files,
    run_refine,
    write_image,
)

import pathseg
from pathseg.results.integrity import find_damaged_files, is_intact
from pathseg.review.session import ReviewSession

STORED = Path(__file__).parents[1] / "stored"
FORMATS = "png,ome-tiff,asap-xml"
DAMAGES = {
    "empty": lambda content: b"",
    "half": lambda content: content[: len(content) // 2],
    "zeros": lambda content: bytes(len(content)),
}


def damage_file(path, kind):
    path.write_bytes(DAMAGES[kind](path.read_bytes()))


@pytest.fixture
def image(tmp_path):
    return write_image(tmp_path)


@pytest.mark.parametrize("kind", DAMAGES)
def test_damage_to_any_file_is_detected_without_recorded_sizes(tmp_path, kind):
    directory = shutil.copytree(STORED / "result-0.3", tmp_path / "result")
    summary = pathseg.export(directory, FORMATS).summary
    for recorded_summary in (summary, summary | {"file_sizes": {}}):
        assert find_damaged_files(directory, recorded_summary) == []
        for name, content in read_files(directory).items():
            damage_file(directory / name, kind)
            output_name = name.partition("/")[0]
            assert find_damaged_files(directory, recorded_summary, [output_name]) == [
                output_name
            ], name
            (directory / name).write_bytes(content)


def test_truncated_dicom_export_is_detected(tmp_path):
    slide = tmp_path / "in" / "a.dcm"
    slide.parent.mkdir()
    write_dicom(slide, make_tissue_texture(128, 128), mpp=1.4, series="1.2.3")
    result = pathseg.segment(slide, tmp_path / "out", refine="none", export="dicom-seg,dicom-ann")
    for path in map(result.file, ["segmentation.dcm", "annotations.dcm"]):
        assert is_intact(path)
        path.write_bytes(path.read_bytes()[:-20])
        assert not is_intact(path)


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [
        ("**/*", "empty"),
        ("**/*", "half"),
        ("a/*.png", "zeros"),
        ("a/labels.ome.zarr/0/0/1", "half"),
        ("a/summary.json", "zeros"),
    ],
)
def test_rerun_restores_damaged_files(image, tmp_path, pattern, kind):
    output_directory = tmp_path / "out"
    expected = read_files(run_refine(image, output_directory, export="png").folder)
    for path in filter(Path.is_file, list(output_directory.glob(pattern))):
        damage_file(path, kind)
    assert read_files(run_refine(image, output_directory, export="png").folder) == expected
    assert (output_directory / "summary.csv").read_text().count(",done,a,") == 1
    assert (output_directory / "report.html").read_text().endswith("</script>\n")


def test_missing_chunk_blocks_export_until_repaired(image, tmp_path):
    directory = run_refine(image, tmp_path / "out").folder
    (directory / "labels.ome.zarr/0/0/1").unlink()
    with pytest.raises(pathseg.ResultError, match=r"labels\.ome\.zarr.*`pathseg segment` again"):
        pathseg.export(directory, "png")
    np.testing.assert_array_equal(run_refine(image, tmp_path / "out").labels[:], EXPECTED_LABELS)


def test_user_modified_output_survives_repair(image, tmp_path):
    directory = run_refine(image, tmp_path / "out").folder
    edited = json.dumps({"type": "FeatureCollection", "features": []}, indent=1)
    (directory / "regions.geojson").write_text(edited)
    (directory / "overlay.png").write_text("not a picture, but the user's")
    run_refine(image, tmp_path / "out")
    assert (directory / "regions.geojson").read_text() == edited
    assert (directory / "overlay.png.backup").read_text() == "not a picture, but the user's"
    assert (directory / "overlay.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "name",
    ["regions.geojson", "summary.json", "labels.ome.zarr/0/0/1", "original-labels.ome.zarr/0/0/0"],
)
def test_repair_keeps_saved_and_unsaved_corrections(image, tmp_path, name):
    directory = run_refine(image, tmp_path / "out").folder
    session, expected_labels = add_stroke(directory)
    session.save()
    add_stroke(directory)
    expected_files = read_files(directory)
    damage_file(directory / name, "empty")
    result = run_refine(image, tmp_path / "out")
    assert read_files(directory) == expected_files
    np.testing.assert_array_equal(result.labels[:], expected_labels)
    assert [tissue_class["pixels"] for tissue_class in result.summary["classes"]] == [3740, 3940]
    assert len(open_session(directory).labels.strokes) == 2


def test_lost_strokes_are_reported(image, tmp_path):
    directory = run_refine(image, tmp_path / "out").folder
    session, expected_labels = add_stroke(directory)
    session.save()
    damage_file(directory / "edits.geojson", "empty")
    result = run_refine(image, tmp_path / "out")
    np.testing.assert_array_equal(result.labels[:], expected_labels)
    assert "strokes is lost" in result.summary["warnings"][-1]


def test_lost_corrections_require_discard_edits(image, tmp_path):
    directory = run_refine(image, tmp_path / "out").folder
    session, _ = add_stroke(directory)
    session.save()
    damage_file(directory / "labels.ome.zarr/0/0/0", "empty")
    with pytest.raises(pathseg.SlideError, match=r"labels\.ome\.zarr") as raised:
        run_refine(image, tmp_path / "out")
    assert raised.value.parameter == "discard_edits"
    result = run_refine(image, tmp_path / "out", overwrite=True, discard_edits=True)
    np.testing.assert_array_equal(result.labels[:], EXPECTED_LABELS)


def test_corrected_result_of_an_older_release_is_repaired(tmp_path):
    directory = shutil.copytree(STORED / "edited-0.3", tmp_path / "out") / "case-1"
    expected = np.load(STORED / "labels-of-edited-0.3.npz")
    stored_summary = pathseg.open_result(directory).summary
    for name in ("regions.geojson", "labels.png", "uncertainty.ome.zarr/0/c/0/0"):
        damage_file(directory / name, "empty")
    with pytest.raises(pathseg.ResultError, match=r"regions\.geojson"):
        pathseg.open_result(directory).file("regions.geojson")
    (tmp_path / "list.csv").write_text(f"path,id\n{STORED / 'input-0.3.png'},case-1\n")
    mpp = stored_summary["input"]["mpp"][0]
    result = pathseg.segment(tmp_path / "list.csv", directory.parent, model="epithelium", mpp=mpp)
    assert find_damaged_files(directory, result.summary) == []
    assert result.summary["classes"] == stored_summary["classes"]
    np.testing.assert_array_equal(result.labels[:], expected["saved"])
    np.testing.assert_array_equal(ReviewSession(directory).labels.levels[0], expected["unsaved"])


def test_command_repairs_only_its_component(image, tmp_path):
    output_directory = tmp_path / "out"
    run_refine(image, output_directory)
    directory = pathseg.find_cells(image, output_directory, mpp=1).folder
    expected = read_files(directory)
    for name in ("cells.parquet", "overlay.png"):
        damage_file(directory / name, "half")
    run_refine(image, output_directory)
    assert "Run `pathseg cells` again" in (output_directory / "summary.csv").read_text()
    pathseg.find_cells(image, output_directory, mpp=1)
    assert read_files(directory) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "empty or truncated"), ("[" * 100_000, "32 levels"), ("[" * 40 + "]" * 40, "32 levels")],
    ids=["empty", "very deep", "deep"],
)
def test_unreadable_summary_is_rejected_with_cause(tmp_path, content, message):
    (tmp_path / "summary.json").write_text(content)
    with pytest.raises(pathseg.ResultError, match=message):
        pathseg.open_result(tmp_path)


def test_oversized_summary_is_rejected(tmp_path):
    with (tmp_path / "summary.json").open("wb") as file:
        file.truncate(65_000_000)
    with pytest.raises(pathseg.ResultError, match="64 MB"):
        pathseg.open_result(tmp_path)
