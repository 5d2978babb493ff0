"""`pathseg cells`: detection, output files, IHC scores, and results that also have labels."""

import csv
import json
import shutil

import numpy as np
import pytest
import shapely
from PIL import Image
from scipy import spatial
from support.cells import draw_discs, generate_centres, render_nuclei, render_smear
from support.datasets import predict_dark_blobs, write_geojson
from support.slides import damage_tile, paste_on_glass, write_svs

import pathseg
from pathseg.blocks.block_reader import BlockReader
from pathseg.cli.main import main
from pathseg.jobs.cells.block_detection import BlockCellDetector

SHAPE = (420, 560)
CENTRES = generate_centres(SHAPE)
INSTANCES = draw_discs(SHAPE, CENTRES)
HE_IMAGE = render_nuclei(INSTANCES)
DAB_DENSITIES = np.resize([0, 0, 0.3, 0, 0.52, 0, 0.9, 0.9], len(CENTRES))
IHC_IMAGE = render_nuclei(INSTANCES, dab=DAB_DENSITIES)


def get_centres(result):
    return np.c_[result.cells["x"], result.cells["y"]]


def read_csv(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def score_ihc(image, output_directory, **settings):
    return pathseg.find_cells(image, output_directory, mpp=0.5, stain="ihc", **settings)


def add_tissue_labels(image, output_directory, **settings):
    """Label the left half of `image` as "=stroma", and the right half as "Tumour"."""
    halves = np.broadcast_to(np.arange(SHAPE[1]) >= 280, SHAPE).astype("u1")
    class_names = ["=stroma", "Tumour"]
    return pathseg.refine(
        image, halves, output_directory, mpp=0.5, refine="none", class_names=class_names, **settings
    )


@pytest.mark.parametrize("model", ["nuclei", "hmrf"])
@pytest.mark.parametrize("block_size", [128, 1280])
def test_every_nucleus_is_measured_exactly_once(tmp_path, model, block_size):
    result = pathseg.find_cells(HE_IMAGE, tmp_path, model=model, mpp=0.5, block_size=block_size)
    distances, nearest_indices = spatial.KDTree(CENTRES).query(get_centres(result))
    assert sorted(nearest_indices) == list(range(len(CENTRES)))
    assert distances.max() < 1
    expected_area = np.count_nonzero(INSTANCES) / len(CENTRES) * 0.25
    assert np.median(result.cells["area_um2"]) == pytest.approx(expected_area, rel=0.15)
    assert result.summary["cells"]["per_mm2"] == pytest.approx(len(CENTRES) / (0.21 * 0.28))


def test_nuclei_on_seams_within_a_block_are_measured_exactly_once(tmp_path, monkeypatch):
    monkeypatch.setattr(BlockReader, "split_block", lambda _, block, plan: block.split(96))
    result = pathseg.find_cells(HE_IMAGE, tmp_path, mpp=0.5)
    _, nearest_indices = spatial.KDTree(CENTRES).query(get_centres(result))
    assert sorted(nearest_indices) == list(range(len(CENTRES)))
    assert result.summary["cells"]["per_mm2"] == pytest.approx(len(CENTRES) / (0.21 * 0.28))


@pytest.mark.parametrize("model", ["nuclei", "hmrf"])
def test_touching_nuclei_are_split(tmp_path, model):
    pair_origins = generate_centres((300, 300), gap=50)
    centres = np.r_[pair_origins, pair_origins + np.array([11, 7])]
    image = render_nuclei(draw_discs((300, 300), centres))
    assert len(pathseg.find_cells(image, tmp_path, model=model, mpp=0.5).cells) == len(centres)


def test_cell_output_files_are_consistent(tmp_path):
    write_svs(tmp_path / "a.svs", np.kron(HE_IMAGE, np.ones((2, 2, 1), "u1")), mpp=0.25)
    assert main(["cells", str(tmp_path / "a.svs"), "-o", str(tmp_path), "--export", "png"]) == 0
    result = pathseg.open_result(tmp_path / "a")
    csv_rows = read_csv(result.folder / "cells.csv")
    features = json.loads((result.folder / "cells.geojson").read_text())["features"]
    polygons = [shapely.geometry.shape(feature["nucleusGeometry"]) for feature in features]
    cell_polygons = [shapely.geometry.shape(feature["geometry"]) for feature in features]
    with Image.open(result.folder / "instances.png") as image:
        instances = np.asarray(image)

    assert len(csv_rows) == len(features) == instances.max() == len(CENTRES)
    assert result.summary["cells"]["count"] == len(CENTRES)
    assert (instances.dtype, instances.shape) == (np.uint16, (840, 1120))
    assert features[0]["properties"]["objectType"] == "cell"
    assert shapely.is_valid(polygons + cell_polygons).all()
    assert shapely.contains(cell_polygons, polygons).all()
    np.testing.assert_allclose(
        result.cells["cell_area_um2"], shapely.area(cell_polygons) / 16, atol=0.01
    )
    for feature, cell in zip(features, result.cells.to_pylist(), strict=True):
        measurements = feature["properties"]["measurements"]
        assert {"id", "area_um2", "orientation_deg", "eosin"} <= measurements.keys()
        assert measurements.items() <= cell.items()
    for csv_row, cell, polygon in zip(csv_rows, result.cells.to_pylist(), polygons, strict=True):
        assert float(csv_row["area_um2"]) == cell["area_um2"]
        assert cell["area_um2"] == pytest.approx(polygon.area / 16, abs=0.01)
        assert instances[int(cell["y"]), int(cell["x"])] == int(csv_row["id"])
        assert shapely.Polygon(np.reshape(cell["outline"], (-1, 2))).equals_exact(polygon, 1e-3)
    assert read_csv(tmp_path / "summary.csv")[0]["cells"] == str(len(csv_rows))
    assert all((result.folder / name).exists() for name in result.summary["files"])
    with pytest.raises(pathseg.ResultError, match="pathseg segment"):
        result.labels  # noqa: B018


def test_cells_and_labels_share_a_result_in_either_order(tmp_path):
    cells_only = pathseg.find_cells(HE_IMAGE, tmp_path, mpp=0.5, export="png")
    with_labels = add_tissue_labels(HE_IMAGE, tmp_path)
    assert with_labels.summary["cells"] == cells_only.summary["cells"]
    assert "again" in with_labels.summary["warnings"][-1]
    assert (with_labels.folder / "instances.png").exists()

    result = pathseg.find_cells(HE_IMAGE, tmp_path, mpp=0.5)
    tissue_classes = with_labels.summary["classes"]
    assert result.summary["classes"] == tissue_classes
    # Drawn nuclei are no tissue section, which is the only thing to warn of.
    assert all("Out of distribution" in warning for warning in result.summary["warnings"])
    assert np.array_equal(result.labels[:], with_labels.labels[:])
    x, y = get_centres(result).astype(int).T
    cell_labels = result.labels[:][y, x]
    for region, tissue_class in zip(
        result.summary["cells"]["regions"], tissue_classes, strict=True
    ):
        count = np.sum(cell_labels == tissue_class["label"])
        assert (region["name"], region["count"]) == (tissue_class["name"], count)
        assert region["per_mm2"] == pytest.approx(count / tissue_class["area_mm2"], rel=0.01)
    region_names = {row["region"] for row in read_csv(result.folder / "cells.csv")}
    assert region_names == {"'=stroma", "Tumour"}

    assert add_tissue_labels(HE_IMAGE, tmp_path).summary == result.summary
    assert len(add_tissue_labels(HE_IMAGE, tmp_path, overwrite=True).cells) == len(CENTRES)
    with pytest.raises(pathseg.SlideError, match="model") as error:
        pathseg.find_cells(HE_IMAGE, tmp_path, mpp=0.5, model="hmrf")
    assert error.value.parameter == "overwrite"


def test_cells_at_another_pixel_size_do_not_replace_labels(tmp_path):
    result_directory = add_tissue_labels(HE_IMAGE, tmp_path).folder
    with pytest.raises(pathseg.SlideError) as error:
        pathseg.find_cells(HE_IMAGE, tmp_path, mpp=0.25, overwrite=True)
    assert error.value.parameter == "mpp"
    assert pathseg.open_result(result_directory).labels[:].any()


def test_another_file_of_the_same_name_inherits_no_labels(tmp_path):
    image_path = tmp_path / "a.png"
    Image.fromarray(HE_IMAGE).save(image_path)
    pathseg.segment(image_path, tmp_path / "out", model=predict_dark_blobs, mpp=0.5)
    Image.fromarray(HE_IMAGE[::-1]).save(image_path)
    with pytest.raises(pathseg.SlideError, match="input file"):
        pathseg.find_cells(image_path, tmp_path / "out", mpp=0.5)
    result = pathseg.find_cells(image_path, tmp_path / "out", mpp=0.5, overwrite=True)
    file_names = {path.name for path in result.folder.iterdir()}
    assert file_names == {"summary.json", *result.summary["files"]}
    assert not result.summary["classes"]


@pytest.fixture(scope="module")
def ihc_result(tmp_path_factory):
    hot_spot_settings = {"hot_spot_um": 150, "hot_spot_cells": 20}
    return score_ihc(IHC_IMAGE, tmp_path_factory.mktemp("ihc"), ihc=hot_spot_settings)


def test_ihc_scores_cover_all_nuclei_by_default(ihc_result):
    summary = ihc_result.summary
    scores = summary["cells"]["ihc"]
    expected_grades = np.searchsorted([0.2, 0.4, 0.6], DAB_DENSITIES)
    assert list(scores["grades"].values()) == np.bincount(expected_grades).tolist()
    assert scores["h_score"] == pytest.approx(100 * expected_grades.mean())
    assert (scores["over"], scores["allred"]) == ("all nuclei", None)
    assert scores["hot_spots"][0]["cells"] >= 20
    assert summary["settings"]["ihc"]["thresholds"] == [0.2, 0.4, 0.6]


def test_cells_are_counted_for_every_roi(ihc_result, tmp_path):
    boxes = [shapely.box(0, 0, 201, 420), shapely.box(201, 0, 333, 200)]
    roi_path = write_geojson(tmp_path / "roi.geojson", *(("=left", box) for box in boxes))
    centres = get_centres(ihc_result)
    cells = score_ihc(IHC_IMAGE, tmp_path / "roi", roi=roi_path).summary["cells"]
    assert (cells["ihc"]["over"], cells["ihc"]["allred"]["score"]) == ("nuclei in the ROI", 6)
    assert [region["name"] for region in cells["regions"]] == ["=left 1", "=left 2"]
    for region, box in zip(cells["regions"], boxes, strict=True):
        assert region["count"] == shapely.contains_xy(box, centres).sum()
        assert region["area_mm2"] == pytest.approx(box.area * 0.25e-6)
    assert cells["count"] == sum(region["count"] for region in cells["regions"])


def test_ihc_scores_are_restricted_to_the_tumour_class(tmp_path):
    add_tissue_labels(IHC_IMAGE, tmp_path)
    cells = score_ihc(IHC_IMAGE, tmp_path).summary["cells"]
    stroma_scores, tumour_scores = (region["ihc"] for region in cells["regions"])
    assert cells["ihc"] == tumour_scores
    assert tumour_scores["over"] == "nuclei in Tumour"
    assert tumour_scores["allred"]
    assert stroma_scores["allred"] is None
    with pytest.raises(pathseg.SlideError, match="'Tumour'") as error:
        score_ihc(IHC_IMAGE, tmp_path, ihc={"tumour_class": "tumr"}, overwrite=True)
    assert error.value.parameter == "ihc.tumour_class"


GREY_IMAGE = np.dstack([HE_IMAGE[..., 1]] * 3)


@pytest.mark.parametrize(
    ("image", "settings", "error_type", "parameter"),
    [
        (HE_IMAGE, {"stain": "ihc"}, pathseg.SlideError, "stain"),
        (GREY_IMAGE, {"stain": "ihc"}, pathseg.SlideError, "stain"),
        (HE_IMAGE, {"mpp": 2}, pathseg.SlideError, "mpp"),
        (HE_IMAGE, {"mpp": None}, pathseg.SlideError, "mpp"),
        (HE_IMAGE, {"model": "epithelium"}, pathseg.UsageError, "model"),
        (HE_IMAGE, {"ihc": {"thresholds": "0.1,0.2,0.3"}}, pathseg.UsageError, "ihc"),
        (
            HE_IMAGE,
            {"stain": "ihc", "ihc": {"thresholds": "0.3,0.2,0.1"}},
            pathseg.UsageError,
            "ihc.thresholds",
        ),
    ],
)
def test_unsuitable_image_or_setting_is_rejected(tmp_path, image, settings, error_type, parameter):
    with pytest.raises(error_type) as error:
        pathseg.find_cells(image, tmp_path, **{"mpp": 0.5} | settings)
    assert error.value.parameter == parameter
    assert not list(tmp_path.glob("*/"))


@pytest.mark.parametrize("dab_density", [0.27, 0.35])
def test_white_border_does_not_change_the_score_of_a_weak_stain(tmp_path, dab_density):
    image = (render_nuclei(INSTANCES, dab=np.full(len(CENTRES), dab_density)) * 0.85).astype("u1")
    bordered_image = np.pad(image, ((0, 30), (0, 0), (0, 0)), constant_values=255)
    for pixels in (image, bordered_image):
        assert score_ihc(pixels, tmp_path).summary["cells"]["ihc"]["h_score"] == 100


def test_scores_state_that_the_labels_cover_only_an_roi(tmp_path):
    add_tissue_labels(IHC_IMAGE, tmp_path, roi="0,0,560,200")
    scores = score_ihc(IHC_IMAGE, tmp_path).summary["cells"]["ihc"]
    assert scores["over"] == "nuclei in Tumour in the segmented ROI"


def test_cytoplasmic_stain_gets_no_nuclear_score(tmp_path):
    image = render_nuclei(INSTANCES, dab=np.zeros(len(CENTRES)), around=0.7)
    summary = score_ihc(image, tmp_path, ihc={"marker": "ki67"}).summary
    assert summary["cells"]["ihc"] is None
    assert "ihc.check_nuclear" in " ".join(summary["warnings"])


@pytest.mark.parametrize("model", ["nuclei", "hmrf"])
@pytest.mark.parametrize("cell_count", [0, 1, 5])
def test_few_collinear_cells_are_counted_without_scores(tmp_path, model, cell_count):
    centres = np.array([[30.0 + 30 * index, 45] for index in range(cell_count)])
    image = render_nuclei(draw_discs((90, 200), centres), dab=np.ones(cell_count))
    result = score_ihc(image, tmp_path, model=model, export="png")
    cells = result.summary["cells"]
    assert len(result.cells) == len(read_csv(result.folder / "cells.csv")) == cell_count
    assert result.summary["status"] == ("done" if cell_count else "empty")
    assert cells["ihc"]["percent_positive"] is None
    assert cells["ihc"]["grades"]["3+"] == cell_count
    assert cells["architecture"]["voronoi_area"] is None
    assert result.summary["warnings"]


def test_failed_run_resumes_to_the_same_cells(tmp_path, monkeypatch):
    settings = {"mpp": 0.5, "block_size": 256}
    expected = pathseg.find_cells(HE_IMAGE, tmp_path / "control", workers=2, **settings).cells
    detect_cells = BlockCellDetector.detect_cells
    attempted_blocks = []

    def fail_on_fourth_block(detector, block, tissue):
        attempted_blocks.append(block)
        if len(attempted_blocks) == 4:
            raise OSError("simulated read error")
        return detect_cells(detector, block, tissue)

    monkeypatch.setattr(BlockCellDetector, "detect_cells", fail_on_fourth_block)
    with pytest.raises(pathseg.SlideError, match="simulated read error"):
        pathseg.find_cells(HE_IMAGE, tmp_path, workers=1, **settings)
    assert pathseg.find_cells(HE_IMAGE, tmp_path, workers=1, **settings).cells == expected
    assert attempted_blocks.count(attempted_blocks[0]) == 1


def test_corrupt_tile_makes_the_result_partial(tmp_path):
    intact_path = tmp_path / "intact.svs"
    write_svs(intact_path, paste_on_glass(HE_IMAGE, top=40, left=40, shape=(512, 640)), mpp=0.5)
    corrupt_path = shutil.copy(intact_path, tmp_path / "corrupt.svs")
    damage_tile(corrupt_path, page=0, tile=1)
    result = pathseg.find_cells(corrupt_path, tmp_path)
    intact = pathseg.find_cells(intact_path, tmp_path)
    assert result.summary["status"] == "partial"
    assert len(intact.cells) == len(CENTRES)
    assert not shapely.contains_xy(shapely.box(256, 0, 512, 256), get_centres(result)).any()
    expected_density = intact.summary["cells"]["per_mm2"]
    assert result.summary["cells"]["per_mm2"] == pytest.approx(expected_density, rel=0.1)


def test_smear_is_segmented_and_measured_without_a_pixel_size(tmp_path):
    rgb, truth = render_smear()
    class_indices = pathseg.segment(rgb, tmp_path, config="cytology").labels[:] - 1
    for class_index in (1, 2):
        predicted = class_indices == class_index
        expected = truth == class_index
        assert np.sum(predicted & expected) > 0.9 * np.sum(predicted | expected)
    cells = pathseg.find_cells(rgb, tmp_path, config="cytology").cells.to_pydict()
    assert sorted(cells["area_px2"]) == pytest.approx([3 * np.pi * 12**2, np.pi * 25**2], rel=0.12)
    assert sum(cells["cytoplasm_area_px2"]) == np.sum(class_indices == 1)


def test_red_blood_cells_are_background(tmp_path):
    red_cells_only = render_smear()[0][:100]
    assert pathseg.segment(red_cells_only, tmp_path, config="cytology").labels[:].max() == 1
