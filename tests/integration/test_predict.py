"""`predict`, data frames and plots, against stored results and known geometry."""

import base64
import re

import numpy as np
import pytest
import shapely
import simplejpeg
from matplotlib.figure import Figure
from PIL import Image
from support.cells import draw_discs, generate_centres, render_nuclei
from support.slides import make_tissue_texture, paste_on_glass
from support.small_results import EXPECTED_LABELS, run_refine, write_image

import pathseg
from pathseg.prediction import api

IMAGE = paste_on_glass(make_tissue_texture(150, 200), top=40, left=30, shape=(240, 300))
CENTRES = generate_centres((96, 128))
NUCLEI = draw_discs((96, 128), CENTRES)
TRIANGLE = shapely.Polygon([(40, 50), (220, 60), (120, 180)])


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "epithelium", "mpp": 1.0},
        {"model": "epithelium", "mpp": 1.4, "block_size": 128, "roi": TRIANGLE},
        {"model": "hmrf", "classes": 3, "solver": "icm"},
    ],
    ids=["resampled", "blocks and roi", "hmrf"],
)
def test_prediction_equals_the_stored_result(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = IMAGE.copy()
    prediction = pathseg.predict(image, **settings)
    image[:] = 0
    summary = prediction.summary
    assert not list(tmp_path.iterdir())
    result = pathseg.segment(IMAGE, tmp_path, export="png", **settings)
    with Image.open(result.file("labels.png")) as expected:
        np.testing.assert_array_equal(prediction.labels, expected)
    assert summary["classes"] == result.summary["classes"]
    assert summary["input"]["fingerprint"] == result.summary["input"]["fingerprint"]

    is_labelled = prediction.labels > 0
    probabilities = prediction.probabilities
    np.testing.assert_allclose(probabilities.sum(axis=2), 1, atol=1e-5)
    assert (probabilities.argmax(axis=2) + 1 == prediction.labels)[is_labelled].all()
    stored_uncertainty = result.uncertainty[:][result.labels[:] > 0].mean() / 255
    assert prediction.uncertainty[is_labelled].mean() == pytest.approx(stored_uncertainty, rel=0.1)
    area = shapely.union_all(prediction.to_geopandas().geometry).area
    assert area == pytest.approx(is_labelled.sum(), rel=0.02)
    if "roi" in settings:
        assert area == pytest.approx(TRIANGLE.area, rel=0.02)


def test_probabilities_are_those_of_a_function_model():
    def score_pixels(rgb):
        return np.tile(np.float32([0.2, 0.7, 0.1]), (*rgb.shape[:2], 1))

    model = pathseg.wrap_model(score_pixels, mpp=1, class_names=["a", "b", "c"])
    prediction = pathseg.predict(IMAGE[50:114, 50:146], mpp=0.5, model=model, refine="none")
    np.testing.assert_allclose(prediction.probabilities[30, 40], [0.2, 0.7, 0.1], atol=1e-3)


def test_cells_equal_those_of_a_batch(tmp_path):
    image = render_nuclei(NUCLEI)
    prediction = pathseg.predict(image, mpp=0.5, model="nuclei")
    (outcome,) = pathseg.find_cells_batch([image], tmp_path, mpp=0.5, model="nuclei")
    result = pathseg.open_result(outcome.folder)
    assert prediction.cells.equals(result.cells)

    columns, rows = CENTRES.astype(int).T
    cells = result.to_geopandas().set_index("id").loc[prediction.instances[rows, columns]]
    assert len(set(cells.index)) == len(CENTRES)
    assert shapely.contains_xy(cells.geometry.to_numpy(), CENTRES).all()
    np.testing.assert_array_equal(prediction.labels, prediction.instances > 0)
    np.testing.assert_array_equal(prediction.probabilities[..., 0], prediction.labels)
    assert "outline" not in prediction.to_pandas()
    for shown in (prediction, result):
        assert f"<td>{len(cells)}</td>" in shown._repr_html_()


def test_blank_image_gives_empty_tables():
    glass = np.full((64, 64, 3), 245, np.uint8)
    for model in ("epithelium", "nuclei"):
        prediction = pathseg.predict(glass, mpp=0.5, model=model)
        assert not prediction.labels.any()
        assert prediction.to_geopandas().empty
        assert np.isfinite(prediction.probabilities).all()
        assert "<img" in prediction._repr_html_()


@pytest.mark.parametrize(
    ("settings", "error_type", "pattern"),
    [
        ({"mpp": None}, pathseg.SlideError, "mpp"),
        ({"export": "png"}, pathseg.UsageError, "writes no file"),
        ({"model": "nucle"}, pathseg.UsageError, "nuclei"),
        ({"roi": shapely.box(500, 0, 600, 9)}, pathseg.SlideError, "outside"),
        ({"roi": shapely.LineString([(0, 0), (9, 9)])}, pathseg.UsageError, "no area"),
        ({"roi": shapely.Polygon()}, pathseg.UsageError, "no area"),
    ],
)
def test_invalid_request_names_its_cause(settings, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        pathseg.predict(IMAGE, **{"model": "epithelium", "mpp": 1} | settings)


def test_large_image_is_refused(monkeypatch):
    monkeypatch.setattr(api, "MAX_PIXELS", 1000)
    with pytest.raises(pathseg.UsageError, match="open_slide"):
        pathseg.predict(IMAGE, mpp=1, model="epithelium")


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    """A result at 2 µm/px whose left half is "other" and whose right half is "$<b>$"."""
    directory = tmp_path_factory.mktemp("halves")
    return run_refine(write_image(directory), directory, mpp=2, class_names=["other", "$<b>$"])


def test_regions_have_their_areas_in_micrometres(halves):
    frame = halves.to_pandas().set_index("class")
    expected_area = 4 * np.count_nonzero(EXPECTED_LABELS == 2)
    assert frame.loc["$<b>$", "area_um2"] == pytest.approx(expected_area, rel=0.01)
    assert frame.loc["$<b>$", "x"] == pytest.approx(120, abs=0.5)
    with pytest.raises(pathseg.ResultError, match="pathseg cells"):
        halves.to_pandas("cells")


def test_plot_has_level_0_coordinates_a_key_and_a_scale_bar(halves):
    def plot(**options):
        return halves.plot(region=(60, 0, 100, 48), ax=Figure().subplots(), **options)

    axes = plot()
    assert (axes.get_xlim(), axes.get_ylim()) == ((60, 160), (48, 0))
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["$<b>$"]
    (scale_bar,) = axes.artists
    assert scale_bar.txt_label.get_text() == "20 µm"
    assert scale_bar.size_bar.get_children()[0].get_width() == pytest.approx(10)
    image = axes.images[0].get_array()
    is_tinted = (image != plot(overlay=False).images[0].get_array()).any(axis=2)
    assert is_tinted[400].argmax() / image.shape[1] == pytest.approx(0.2, abs=0.01)
    with pytest.raises(pathseg.UsageError, match="'uncertainty'"):
        plot(overlay="cells")


def test_notebook_output_has_a_picture_and_escapes_names(halves):
    markup = halves._repr_html_()
    assert "$&lt;b&gt;$" in markup
    assert "<b>" not in markup
    jpeg = base64.b64decode(re.search(r'base64,([^"]+)', markup)[1])
    assert simplejpeg.decode_jpeg(jpeg).shape == (216, 720, 3)
