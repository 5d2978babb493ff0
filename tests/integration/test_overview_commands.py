"""`qc` and `dearray`: their files, their reruns, and results shared with other commands."""

import csv
import json

import numpy as np
import pytest
import shapely
from PIL import Image
from support.microarrays import RADIUS, draw_microarray
from support.slides import make_tissue_texture, paste_on_glass
from support.small_results import read_files

import pathseg
from pathseg.cli.main import main
from pathseg.results.cores import assign_points_to_cores

MPP = 25
IMAGE, CENTRES = draw_microarray((2, 3), degrees=5, missing={(1, 1)})


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def image_path(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "tma.png")
    return tmp_path / "tma.png"


@pytest.fixture
def map_path(tmp_path):
    (tmp_path / "map.csv").write_text("007,007,=p2\np3,p3,p4\n")
    return tmp_path / "map.csv"


def dearray(image_path, **settings):
    return pathseg.dearray(image_path, image_path.parent / "out", mpp=MPP, **settings)


def correct_cores(result):
    """Move A-1 onto the edge of A-2 and mark A-3 as missing, in a file as QuPath exports it."""
    path = result.folder / "cores.geojson"
    features = json.loads(path.read_text())["features"]
    ring = np.array(features[0]["geometry"]["coordinates"])
    features[0]["geometry"]["coordinates"] = (ring + np.array([16, 0])).tolist()
    features[2]["properties"]["isMissing"] = True
    path.write_text(json.dumps(features[::-1]))
    return path.read_bytes()


def test_dearray_writes_a_row_and_a_qupath_core_for_each_position(image_path, map_path, tmp_path):
    options = ["-o", tmp_path / "out", "--mpp", MPP, "--core-map", map_path]
    assert main([str(argument) for argument in ("dearray", image_path, *options)]) == 0
    rows = read_rows(tmp_path / "out/tma/cores.csv")
    assert list(rows[0]) == ["name", "row", "column", "x", "y", "diameter_um", "missing", "patient"]
    assert [row["name"] for row in rows] == ["A-1", "A-2", "A-3", "B-1", "B-2", "B-3"]
    assert [row["patient"] for row in rows] == ["007", "007", "'=p2", "p3", "p3", "p4"]
    assert [row["name"] for row in rows if row["missing"] == "true"] == ["B-2"]
    for row in rows:
        expected = CENTRES[int(row["row"]) - 1, int(row["column"]) - 1]
        assert (float(row["x"]), float(row["y"])) == pytest.approx(expected, abs=1.5)
        assert float(row["diameter_um"]) == pytest.approx(2 * RADIUS * MPP, rel=0.1)
    feature = json.loads((tmp_path / "out/tma/cores.geojson").read_text())["features"][4]
    assert feature["geometry"]["isEllipse"] is True
    assert feature["properties"] == {
        "objectType": "tmaCore", "name": "B-2", "isMissing": True, "metadata": {"Case ID": "p3"},
    }  # fmt: skip
    [batch_row] = read_rows(tmp_path / "out/summary.csv")
    assert (batch_row["cores"], batch_row["missing_cores"]) == ("5", "1")


def test_corrected_cores_are_read_back_and_outlast_reruns(image_path, map_path):
    result = dearray(image_path)
    corrected = correct_cores(result)
    first, second, third, *_ = result.cores
    assert third.is_missing
    assert first.geometry.intersection(second.geometry).area == pytest.approx(0, abs=1e-6)
    points = np.array([CENTRES[0, 0] + (25, 0), CENTRES[0, 1] - (9, 0), CENTRES[0, 2]])
    assert assign_points_to_cores(result.cores, points).tolist() == [0, 1, -1]

    for settings in ({}, {"core_map": map_path}, {"overwrite": True}, {"core_diameter_um": 500}):
        result = dearray(image_path, **settings)
        assert (result.folder / "cores.geojson").read_bytes() == corrected
    rows = read_rows(result.folder / "cores.csv")
    assert float(rows[0]["x"]) == pytest.approx(CENTRES[0, 0][0] + 16, abs=1.5)
    assert (rows[2]["missing"], rows[5]["patient"]) == ("true", "p4")

    (result.folder / "summary.json").write_bytes(b"")
    assert dearray(image_path).cores[2].is_missing
    assert not dearray(image_path, overwrite=True, discard_edits=True).cores[2].is_missing


def test_new_detection_keeps_the_core_map_only_if_the_cores_are_the_same(image_path, map_path):
    dearray(image_path, core_map=map_path)
    assert dearray(image_path, overwrite=True).cores[0].metadata == {"patient": "007"}
    result = dearray(image_path, overwrite=True, roi=(0, 0, 90, IMAGE.shape[0]))
    assert result.cores[0].metadata == {}
    assert "Give the core map again" in " ".join(result.summary["warnings"])


def test_another_input_does_not_replace_corrected_cores(image_path, tmp_path):
    correct_cores(dearray(image_path))
    Image.fromarray(IMAGE[::-1]).save(image_path)
    [outcome] = pathseg.check_quality(image_path, tmp_path / "out", mpp=MPP, overwrite=True)
    assert "the cores in" in outcome.error
    assert "discard_edits" in outcome.error


def test_bad_corrections_and_maps_fail_and_change_nothing(image_path, map_path):
    directory = dearray(image_path).folder
    map_path.write_text("p1,p2\np3,p4\n")
    files = read_files(directory)
    with pytest.raises(pathseg.SlideError, match=r"map\.csv: .* 2 rows and 2 columns"):
        dearray(image_path, core_map=map_path)
    assert read_files(directory).items() >= files.items()
    path = directory / "cores.geojson"
    path.write_text(path.read_text().replace("A-2", "a1"))
    with pytest.raises(pathseg.ResultError, match=r"cores\.geojson: 2 cores are named 'A-1'"):
        dearray(image_path)


def test_damaged_files_are_repaired(image_path, map_path, tmp_path):
    directory = dearray(image_path, core_map=map_path).folder
    pathseg.check_quality(image_path, tmp_path / "out", mpp=MPP)
    files = read_files(directory)
    for name in ("cores.geojson", "cores.csv", "qc-mask.png", "overlay.png"):
        (directory / name).write_bytes(b"")
    dearray(image_path)
    pathseg.check_quality(image_path, tmp_path / "out", mpp=MPP)
    assert read_files(directory) == files


@pytest.mark.parametrize("order", [("qc", "dearray", "refine"), ("refine", "dearray", "qc")])
def test_commands_keep_the_files_of_the_others(image_path, tmp_path, order):
    output_directory = tmp_path / "out"
    commands = {
        "qc": lambda: pathseg.check_quality(image_path, output_directory, mpp=MPP),
        "dearray": lambda: dearray(image_path),
        "refine": lambda: pathseg.refine(
            image_path, np.eye(4), output_directory, mpp=MPP, refine="none"
        ),
    }
    own_files = {}
    for command in order:
        commands[command]()
        files = read_files(output_directory / "tma")
        assert files.items() >= own_files.items()
        shared_names = files.keys() & {"overlay.png", "qc-mask.png"}
        own_files = {name: files[name] for name in files.keys() - shared_names}
    for command in order:
        commands[command]()
    assert read_files(output_directory / "tma") == files
    assert files["overlay.png"] not in {files["qc-overlay.png"], files["cores-overlay.png"]}
    assert {"labels", "qc", "cores"} <= pathseg.open_result(output_directory / "tma").summary.keys()
    [row] = read_rows(output_directory / "summary.csv")
    assert row["cores"] == "5"
    assert float(row["usable_mm2"]) > 0


def test_qc_measures_each_slide_and_marks_a_faded_one(tmp_path):
    section = paste_on_glass(make_tissue_texture(200, 240), top=40, left=60, shape=(300, 400))
    glass = section[0, 0].astype(float)
    for name, strength in {"a": 1, "b": 0.95, "c": 1.05, "faded": 0.35}.items():
        pixels = glass * (section / glass) ** strength
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(tmp_path / f"{name}.png")
    inputs = sorted(map(str, tmp_path.glob("*.png")))
    assert main(["qc", *inputs, "-o", str(tmp_path / "out"), "--mpp", "4"]) == 0

    rows = read_rows(tmp_path / "out/summary.csv")
    assert [row["stain_outlier"] for row in rows] == ["false", "false", "false", "true"]
    assert "stain outlier" in (tmp_path / "out/report.html").read_text()
    assert float(rows[0]["tissue_mm2"]) == pytest.approx(200 * 240 * 16e-6, rel=0.1)
    mask = np.asarray(Image.open(tmp_path / "out/a/qc-mask.png"))
    features = json.loads((tmp_path / "out/a/qc-regions.geojson").read_text())["features"]
    polygons = [shapely.geometry.shape(feature["geometry"]) for feature in features]
    assert shapely.area(polygons).sum() == pytest.approx(np.mean(mask > 0) * 300 * 400, rel=0.02)
    assert shapely.total_bounds(polygons) == pytest.approx([60, 40, 300, 240], abs=8)
