"""`segment` with a hidden MRF: accuracy, pixel formats, and the lifetime of a fit."""

import csv
import logging
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.class_images import CLASS_COLOURS, generate_class_image

import pathseg
from pathseg.cli.main import main

TRUTH, IMAGE = generate_class_image()
BLANK_IMAGE = np.full((50, 50, 3), 99, np.uint8)
PRESETS = [
    "gmm-hmrf",
    "mrf-clustering",
    "fuzzy-mrf",
    "hidden-fields",
    "superpixel-mrf",
    "multispectral",
    "inpainting",
]


def segment_with_hmrf(source, output_directory, **settings):
    return pathseg.segment(source, output_directory, **{"model": "hmrf", "classes": 3} | settings)


def test_classes_are_ordered_from_dark_to_light_without_a_pixel_size(tmp_path):
    image_path = tmp_path / "a.png"
    Image.fromarray(IMAGE).save(image_path)
    assert main(["segment", str(image_path), "-o", str(tmp_path / "out"), "--model", "hmrf"]) == 0
    result = pathseg.open_result(tmp_path / "out" / "a")
    assert np.mean(result.labels[:] == TRUTH) > 0.99
    assert [entry["area_mm2"] for entry in result.summary["classes"]] == [None] * 3
    (row,) = csv.DictReader((tmp_path / "out" / "summary.csv").read_text().splitlines())
    assert int(row["class 1_pixels"]) == np.sum(result.labels[:] == 1)


@pytest.mark.parametrize(
    "settings",
    [{"config": preset} for preset in PRESETS]
    + [{"solver": solver} for solver in ("icm", "mean-field", "bp", "mpm", "annealing")]
    + [{"hmrf": {"colour_space": "stain"}}],
    ids=str,
)
def test_every_preset_and_solver_is_accurate_at_any_block_size(tmp_path, settings):
    default_blocks = segment_with_hmrf(IMAGE, tmp_path / "a", **settings)
    small_blocks = segment_with_hmrf(IMAGE, tmp_path / "b", block_size=128, workers=1, **settings)
    assert np.mean(default_blocks.labels[:] == TRUTH) > 0.96
    assert np.mean(default_blocks.labels[:] != small_blocks.labels[:]) <= 0.001


def test_background_of_a_slide_is_unlabelled(slide, tmp_path):
    labels = segment_with_hmrf(slide, tmp_path, analysis_mpp=2.8).labels[:]
    assert labels.shape == (550, 750)
    assert not labels[:40].any()
    assert set(np.unique(labels[60:490, 85:665])) == {1, 2, 3}


def test_growing_batch_keeps_its_first_fit(tmp_path):
    input_directory = tmp_path / "in"
    input_directory.mkdir()
    output_directory = tmp_path / "out"
    light_truth, light_image = generate_class_image(2, colours=CLASS_COLOURS[1:])

    def add_input_and_run(name, image):
        Image.fromarray(image).save(input_directory / f"{name}.png")
        outcomes = pathseg.segment_batch(input_directory, output_directory, model="hmrf", classes=3)
        return [outcome.was_skipped for outcome in outcomes]

    second_image = generate_class_image(1)[1]
    add_input_and_run("a", IMAGE)
    add_input_and_run("light", light_image)
    assert add_input_and_run("b", second_image) == [True, False, True]
    light_labels = pathseg.open_result(output_directory / "light").labels[:]
    assert np.mean(light_labels == light_truth + 1) > 0.99

    for path in input_directory.iterdir():
        path.touch()
    segment_with_hmrf(input_directory / "light.png", output_directory, overwrite=True)
    assert all(add_input_and_run("b", second_image))
    assert len(list((output_directory / "hmrf-fits").iterdir())) == 1


@pytest.fixture(scope="module")
def fitted_result(tmp_path_factory):
    """A result of `IMAGE`, and the directory of its fit."""
    output_directory = tmp_path_factory.mktemp("fitted")
    result = segment_with_hmrf(IMAGE, output_directory)
    (fit_directory,) = (output_directory / "hmrf-fits").iterdir()
    return result, fit_directory


def test_saved_fit_gives_the_same_labels_under_edited_class_names(fitted_result, tmp_path):
    original, fit_directory = fitted_result
    model_directory = shutil.copytree(fit_directory, tmp_path / "saved")
    metadata_path = model_directory / "model.toml"
    metadata_path.write_text(metadata_path.read_text().replace("class 1", "nuclei"))
    result = pathseg.segment(IMAGE, tmp_path / "out", model=model_directory)
    np.testing.assert_array_equal(result.labels[:], original.labels[:])
    assert result.summary["classes"][0]["name"] == "nuclei"


@pytest.mark.parametrize(
    ("settings", "parameter"),
    [
        ({"hmrf": {"colour_space": "stain"}}, "hmrf.colour_space"),
        ({"hmrf": {"fit": "each"}}, "hmrf.fit"),
        ({"classes": 3}, "classes"),
    ],
)
def test_saved_fit_rejects_fitting_settings(fitted_result, tmp_path, settings, parameter):
    with pytest.raises(pathseg.UsageError) as error:
        pathseg.segment(IMAGE, tmp_path, model=fitted_result[1], **settings)
    assert error.value.parameter == parameter


def test_directory_of_a_new_fit_is_logged(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "pathseg"):
        segment_with_hmrf(IMAGE[:64, :64], tmp_path)
    (fit_directory,) = (tmp_path / "hmrf-fits").iterdir()
    assert str(fit_directory) in caplog.text


def test_fit_does_not_depend_on_the_block_size(slide, tmp_path, monkeypatch):
    monkeypatch.setattr("pathseg.methods.tissue.hmrf_sampling._MAX_BLOCK_COUNT", 2)
    first, second = (
        segment_with_hmrf(slide, tmp_path / str(size), block_size=size, roi="2100,0,900,2200")
        for size in (256, 1280)
    )
    assert first.summary["model"] == second.summary["model"]


def test_another_image_in_the_same_directory_gets_its_own_fit(tmp_path):
    segment_with_hmrf(IMAGE, tmp_path)
    green_colours = np.array([[20, 60, 20], [60, 140, 60], [160, 220, 160]])
    truth, image = generate_class_image(colours=green_colours)
    assert np.mean(segment_with_hmrf(image, tmp_path).labels[:] == truth) > 0.99


def write_planes(path, image, **options):
    tifffile.imwrite(path, np.moveaxis(image, 2, 0), photometric="minisblack", **options)


MULTICHANNEL_WRITERS = {
    "grey.png": lambda path, image: Image.fromarray((image[..., 0] >> 8).astype("u1")).save(path),
    "16-bit.png": lambda path, image: Image.fromarray(image[..., 0]).save(path),
    "stack.ome.tiff": write_planes,
    "tiled.tiff": lambda path, image: write_planes(path, image, tile=(64, 64), compression="zlib"),
    "channels-last.tiff": tifffile.imwrite,
    "array.npy": lambda path, image: np.save(path, image.astype(float)),
}


@pytest.mark.parametrize("file_name", MULTICHANNEL_WRITERS)
def test_any_channel_count_and_bit_depth_is_segmented(tmp_path, file_name):
    spectra = np.array([[1, 2, 9, 1, 3], [5, 9, 2, 5, 3], [9, 3, 9, 9, 3]]) * 3000
    truth, image = generate_class_image(colours=spectra, noise=4000, dtype=np.uint16)
    MULTICHANNEL_WRITERS[file_name](tmp_path / file_name, image)
    result = segment_with_hmrf(tmp_path / file_name, tmp_path / "out", export="png")
    assert np.mean(result.labels[:] == truth) > 0.97
    with Image.open(result.folder / "overlay.png") as overlay:
        assert overlay.size == (260, 200)


def test_ink_is_inpainted(tmp_path):
    image = generate_class_image(noise=5)[1]
    image[60:140, 60:200] = CLASS_COLOURS[2]
    image[90:110, 80:180] = (20, 140, 60)
    result = pathseg.segment(image, tmp_path, config="inpainting", classes=3)
    assert (result.labels[85:115, 75:185] == 3).all()
    assert "painted over" in result.summary["warnings"][0]


def test_blank_image_fails_alone_with_one_fit_per_input(tmp_path):
    outcomes = pathseg.segment_batch(
        [IMAGE, BLANK_IMAGE], tmp_path, model="hmrf", classes=3, hmrf={"fit": "each"}
    )
    assert [outcome.status for outcome in outcomes] == ["done", "failed"]
    assert isinstance(outcomes[1].exception, pathseg.SlideError)
    assert "blank" in outcomes[1].error


def test_input_of_another_pixel_format_fails_alone(tmp_path):
    inputs = [IMAGE, BLANK_IMAGE, IMAGE[..., 0]]
    outcomes = pathseg.segment_batch(inputs, tmp_path, model="hmrf", classes=3)
    assert [outcome.status for outcome in outcomes] == ["done", "done", "failed"]
    assert "1-channel uint8" in outcomes[2].error


def test_nan_pixels_are_rejected(tmp_path):
    with pytest.raises(pathseg.SlideError, match="NaN"):
        segment_with_hmrf(np.full((40, 40, 4), np.nan), tmp_path)


def test_blank_slide_gives_an_empty_result(tmp_path):
    tifffile.imwrite(tmp_path / "a.tiff", np.full((512, 512, 3), 243, np.uint8), tile=(256, 256))
    assert segment_with_hmrf(tmp_path / "a.tiff", tmp_path / "out").summary["status"] == "empty"


@pytest.mark.parametrize(
    ("settings", "parameter"),
    [
        ({"model": "epithelium"}, "classes"),
        ({"classes": 1}, "classes"),
        ({"config": "fuzzy-mrf", "solver": "icm"}, "solver"),
        ({"hmrf": {"class_weights": [1, 2]}}, "hmrf.class_weights"),
    ],
)
def test_invalid_setting_is_named(tmp_path, settings, parameter):
    with pytest.raises(pathseg.UsageError) as error:
        segment_with_hmrf(IMAGE, tmp_path, **settings)
    assert error.value.parameter == parameter


def test_misspelled_solver_gets_a_suggestion(tmp_path):
    with pytest.raises(pathseg.UsageError, match="'graph-cut'") as error:
        segment_with_hmrf(IMAGE, tmp_path, solver="graphcut")
    assert error.value.parameter == "solver"
