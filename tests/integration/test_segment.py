"""`pathseg.segment` with the two-class `epithelium` model, on a synthetic slide."""

import json
import shutil
import sys
from functools import partial

import numpy as np
import pytest
import shapely
import zarr
from ome_zarr_models.v04.image import Image as OmeImage
from PIL import Image
from support.slides import damage_tile, make_tissue_texture, write_svs

import pathseg

segment_epithelium = partial(pathseg.segment, model="epithelium")

TISSUE_INTERIOR = np.s_[110:990, 160:1340]  # of the `tissue` fixture
CROP = np.s_[100:500, 150:600]
STAGE_OPTIONS = {
    "none": {"refine": "none"},
    "grid": {"refine": "grid"},
    "dense": {"refine": ["dense"]},
    "default": {},
    "wide kernel": {"dense": {"edge_sigma_um": 30}},
}


@pytest.fixture(scope="module")
def crop_results(tissue, tmp_path_factory):
    """The result of `CROP` for each of `STAGE_OPTIONS`."""
    return {
        name: segment_epithelium(tissue[CROP], tmp_path_factory.mktemp("crop"), mpp=1.4, **options)
        for name, options in STAGE_OPTIONS.items()
    }


def measure_boundary_length(labels):
    return sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in (0, 1))


def measure_class_contrast(rgb, labels):
    """Return by how many grey levels class 2, the epithelium, is darker than class 1."""
    return rgb[labels == 1].mean() - rgb[labels == 2].mean()


def test_background_is_unlabelled(result):
    labels = result.labels[:]
    assert labels.shape == (1100, 1500)
    assert not labels[:80].any()
    assert not labels[:, 1370:].any()
    assert set(np.unique(labels[TISSUE_INTERIOR])) == {1, 2}


def test_epithelium_label_covers_dark_glands(result, tissue):
    labels = result.labels[TISSUE_INTERIOR]
    assert measure_class_contrast(tissue[TISSUE_INTERIOR], labels) > 30
    assert np.mean(labels == 2) == pytest.approx(0.59, abs=0.05)


def test_jpeg_slide_matches_its_source_array(result, crop_results):
    is_equal = result.labels[CROP] == crop_results["default"].labels[:]
    assert is_equal[30:-30, 30:-30].mean() > 0.98


def test_summary_counts_stored_labels(result):
    pixel_counts = np.bincount(result.labels[:].ravel())
    classes = result.summary["classes"]
    assert result.summary["status"] == "done"
    assert [tissue_class["name"] for tissue_class in classes] == ["other", "epithelium"]
    for tissue_class in classes:
        pixel_count = pixel_counts[tissue_class["label"]]
        assert tissue_class["pixels"] == pixel_count
        assert tissue_class["area_mm2"] == pytest.approx(pixel_count * 0.0014**2)


def test_summary_lists_stages_and_files(result):
    assert {"read", "network", "grid", "dense", "total"} <= set(result.summary["seconds"])
    file_names = {path.name for path in result.folder.iterdir()}
    assert file_names == {"summary.json", *result.summary["files"]}


def test_label_store_is_subsampled_ome_ngff_pyramid(result):
    group = zarr.open_group(result.folder / "labels.ome.zarr", mode="r")
    datasets = OmeImage.from_zarr(group).attributes.multiscales[0].datasets
    assert datasets[1].coordinateTransformations[0].scale == pytest.approx([2.8, 2.8])
    np.testing.assert_array_equal(result.pyramid[1][:], result.labels[:][::2, ::2])


def test_png_and_regions_match_labels_at_level_0(result):
    png_labels = np.asarray(Image.open(result.folder / "labels.png"))
    assert png_labels.shape == (2200, 3000)
    assert np.mean(png_labels[::2, ::2] == result.labels[:]) > 0.995
    x, y = np.random.default_rng(0).integers((3000, 2200), size=(3000, 2)).T
    region_labels = sum(
        region.label * shapely.contains_xy(region.geometry, x + 0.5, y + 0.5)
        for region in result.regions
    )
    assert np.mean(region_labels == png_labels[y, x]) > 0.985
    assert all(region.geometry.is_valid for region in result.regions)


def test_worker_count_does_not_change_labels(result, slide, tmp_path):
    labels = segment_epithelium(slide, tmp_path, workers=1).labels[:]
    np.testing.assert_array_equal(labels, result.labels[:])


def test_block_size_barely_changes_labels(result, slide, tmp_path):
    labels = segment_epithelium(slide, tmp_path, block_size=608).labels[:]
    assert np.mean(labels != result.labels[:]) <= 0.01


def test_thin_diagonal_tissue_is_labelled_in_parts(tmp_path, monkeypatch):
    rows, columns = np.indices((1200, 1200))
    is_tissue = abs(rows - columns) < 110
    pixels = np.where(is_tissue[..., None], make_tissue_texture(1200, 1200), np.uint8(244))
    window_areas = []

    def predict_dark_pixels(rgb):
        window_areas.append(rgb[..., 0].size)
        return (150 - rgb[..., 1].astype(np.float32)) / 10

    options = {"model": predict_dark_pixels, "mpp": 1, "refine": "none"}
    labels = pathseg.segment(pixels, tmp_path / "parts", **options).labels[:]
    split_area = sum(window_areas)
    window_areas.clear()
    monkeypatch.setattr("pathseg.blocks.block_reader._PART_OVERHEAD", np.inf)
    expected = pathseg.segment(pixels, tmp_path / "whole", **options).labels[:]
    np.testing.assert_array_equal(labels, expected)
    assert (labels[is_tissue] > 0).mean() > 0.99
    assert split_area < 0.9 * sum(window_areas)


def test_missing_pydensecrf_is_reported_before_any_write(slide, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydensecrf.densecrf", None)
    with pytest.raises(pathseg.UsageError, match="pydensecrf2"):
        segment_epithelium(slide, tmp_path, dense={"backend": "pydensecrf"})
    assert not any(tmp_path.iterdir())


def test_lazy_names_resolve_to_their_definitions():
    assert {"segment", "open_result", "SlideError"} <= set(dir(pathseg))
    for name in dir(pathseg):
        definition = getattr(pathseg, name)
        assert definition.__name__.removeprefix("pathseg.") == name


@pytest.mark.pydensecrf
def test_default_path_agrees_with_float32_and_pydensecrf(slide, tmp_path):
    options = {"refine": "dense", "roi": (400, 400, 1400, 1200)}
    actual = segment_epithelium(slide, tmp_path / "a", **options).labels[:]
    reference_options = {"precision": "float32", "dense": {"backend": "pydensecrf"}}
    expected = segment_epithelium(slide, tmp_path / "b", **options, **reference_options).labels[:]
    assert np.mean((actual == expected)[expected > 0]) > 0.97


def test_summary_records_stages(crop_results):
    expected = {"none": [], "grid": ["grid"], "dense": ["dense"], "default": ["grid", "dense"]}
    for name, stages in expected.items():
        assert crop_results[name].summary["settings"]["refine"] == stages


def test_stages_change_few_labels(crop_results):
    all_labels = [crop_result.labels[:] for crop_result in crop_results.values()]
    assert len({labels.tobytes() for labels in all_labels}) == len(crop_results)
    for labels in all_labels:
        assert np.mean(labels == crop_results["none"].labels[:]) > 0.95


def test_grid_crf_shortens_boundaries(crop_results):
    unrefined_length = measure_boundary_length(crop_results["none"].labels[:])
    assert measure_boundary_length(crop_results["grid"].labels[:]) < 0.98 * unrefined_length


def test_dense_crf_moves_boundaries_to_colour_edges(crop_results, tissue):
    unrefined_contrast = measure_class_contrast(tissue[CROP], crop_results["none"].labels[:])
    refined_contrast = measure_class_contrast(tissue[CROP], crop_results["dense"].labels[:])
    assert refined_contrast > unrefined_contrast + 0.5


def test_roi_masks_labels_and_barely_changes_them(result, slide, tmp_path):
    roi = shapely.box(600, 600, 2000, 1600).difference(shapely.box(800, 800, 1000, 1000))
    feature = {"type": "Feature", "geometry": shapely.geometry.mapping(roi)}
    (tmp_path / "roi.geojson").write_text(json.dumps([feature]))
    labels = segment_epithelium(slide, tmp_path / "out", roi=tmp_path / "roi.geojson").labels[:]
    is_inside = np.zeros(labels.shape, bool)
    is_inside[300:800, 300:1000] = True
    is_inside[400:500, 400:500] = False
    np.testing.assert_array_equal(labels > 0, is_inside)
    assert np.mean((labels == result.labels[:])[is_inside]) > 0.99


def test_roi_outside_slide_is_rejected(slide, tmp_path):
    with pytest.raises(pathseg.SlideError, match="3000 x 2200") as raised:
        segment_epithelium(slide, tmp_path, roi="9000,0,10,10")
    assert raised.value.parameter == "roi"


def test_damaged_tile_gives_partial_result(slide, tmp_path):
    damage_tile(shutil.copy(slide, tmp_path / "a.svs"), page=0, tile=3 * 12 + 4, fraction=0.5)
    result = segment_epithelium(tmp_path / "a.svs", tmp_path / "out")
    assert result.summary["status"] == "partial"
    assert result.summary["unreadable"]["boxes"] == [[1024, 768, 256, 256]]
    assert np.sum(result.labels[TISSUE_INTERIOR] == 0) == 128 * 128


def test_damaged_overview_tile_is_not_treated_as_background(tissue, tmp_path):
    write_svs(tmp_path / "a.svs", np.tile(tissue, (3, 3, 1)), mpp=1.4, downsamples=(1, 2))
    damage_tile(tmp_path / "a.svs", page=2, tile=0)
    result = segment_epithelium(tmp_path / "a.svs", tmp_path / "out", roi="0,0,600,600")
    assert result.summary["status"] == "done"
    assert result.labels[120:600, 170:600].all()
    assert not result.labels[:80].any()


@pytest.mark.parametrize("shape", [(1, 1), (16, 16), (3, 700), (700, 900)])
def test_blank_image_gives_empty_result(tmp_path, shape):
    result = segment_epithelium(
        np.full((*shape, 3), 240, np.uint8), tmp_path, mpp=0.5, export="png"
    )
    assert result.summary["status"] == "empty"
    assert result.regions == []
    assert "No tissue" in result.summary["warnings"][0]
    assert np.asarray(Image.open(result.folder / "labels.png")).shape == shape


def test_image_smaller_than_patch_is_labelled_like_its_mirror_padding(tissue, tmp_path):
    pixels = tissue[300:305, 300:307]
    labels = segment_epithelium(pixels, tmp_path, mpp=1.4).labels[:]
    padded_pixels = np.pad(pixels, ((64, 59), (64, 57), (0, 0)), "symmetric")
    padded_labels = segment_epithelium(padded_pixels, tmp_path, mpp=1.4).labels[:]
    assert labels.all()
    np.testing.assert_array_equal(labels, padded_labels[64:69, 64:71])


def test_header_text_is_absent_from_outputs(tissue, tmp_path):
    write_svs(tmp_path / "a.svs", tissue[:400, :400], mpp=1.4, notes="|Patient = SECRET")
    segment_epithelium(tmp_path / "a.svs", tmp_path / "out")
    paths = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert paths
    assert not any(b"SECRET" in path.read_bytes() for path in paths)
