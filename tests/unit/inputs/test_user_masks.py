import json
from pathlib import PurePosixPath

import numpy as np
import pytest
import shapely
from PIL import Image
from support.slides import make_tissue_texture

import pathseg
from pathseg.errors import PathsegError
from pathseg.inputs.slide_input import SlideInput
from pathseg.inputs.user_masks import read_user_mask
from pathseg.preprocessing.quality_mask import UserMask

LEFT_HALF = np.tile(np.arange(20) < 10, (10, 1)).astype(np.uint8)


def write_image(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(values).save(path)
    return path


def write_boxes(path, boxes_by_class):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shapely.box(*bounds)),
            "properties": {"classification": {"name": name}},
        }
        for name, bounds in boxes_by_class.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


@pytest.fixture
def slide_path(tmp_path):
    return write_image(tmp_path / "slides" / "a.tif", make_tissue_texture(100, 200))


@pytest.fixture
def read_labels(slide_path):
    slide_input = SlideInput(source=slide_path, name="a.tif", result_stem=PurePosixPath("a"))
    with slide_input.open_slide(any_channels=False) as slide:
        yield lambda path: read_user_mask(str(path), slide_input, slide).labels


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", LEFT_HALF > 0),
        ("A_mask.TIF", LEFT_HALF * np.uint16(65535)),
        ("a-mask.jpg", LEFT_HALF * 255),
        ("a.tif.png", np.dstack([LEFT_HALF * 255] * 3)),
        ("a/qc-mask.png", LEFT_HALF),
        ("a.tif/a.tif_mask_use.png", LEFT_HALF * 255),  # HistoQC
        ("a.tif_MASK.png", 1 - LEFT_HALF),  # GrandQC's tissue mask
        ("mask_qc/a.tif_mask.png", 7 - 6 * LEFT_HALF),
    ],
)
def test_a_mask_is_found_and_read_in_each_convention(read_labels, tmp_path, name, values):
    write_image(tmp_path / "masks" / name, values)
    write_image(tmp_path / "masks" / "ab.png", 1 - LEFT_HALF)
    np.testing.assert_array_equal(read_labels(tmp_path / "masks"), LEFT_HALF)


def test_the_classes_of_grandqc_are_converted(read_labels, tmp_path):
    path = write_image(tmp_path / "mask.png", np.tile(np.arange(8, dtype=np.uint8), (4, 1)))
    assert read_labels(path)[0].tolist() == [0, 1, 4, 3, 2, 3, 5, 0]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (LEFT_HALF.T.copy(), "not the shape of"),
        (make_tissue_texture(10, 20), "has colours"),
        (make_tissue_texture(10, 20)[..., 0], "are not classes"),
        (LEFT_HALF * 254 + 1, "are not classes"),
    ],
)
def test_an_image_that_is_not_a_mask_of_the_slide_is_refused(
    read_labels, tmp_path, values, message
):
    with pytest.raises(PathsegError, match=f"mask.png: .*{message}"):
        read_labels(write_image(tmp_path / "mask.png", values))


def test_a_missing_or_ambiguous_mask_is_refused(read_labels, slide_path, tmp_path):
    with pytest.raises(PathsegError, match="no such file"):
        read_labels(tmp_path / "missing")
    with pytest.raises(PathsegError, match="has no mask for it"):
        read_labels(slide_path.parent)  # the slide is not its own mask
    write_image(tmp_path / "a.png", LEFT_HALF)
    write_image(tmp_path / "a_mask.png", LEFT_HALF)
    with pytest.raises(PathsegError, match="could be its mask"):
        read_labels(tmp_path)


def test_annotations_of_tissue_replace_the_mask_and_others_correct_it(read_labels, tmp_path):
    artefacts = {"Tissue fold": (0, 0, 20, 100), "Ignore*": (20, 0, 40, 100)}
    labels = read_labels(write_boxes(tmp_path / "a.geojson", artefacts))
    assert labels[50, 10::20][:4].tolist() == [4, 0, UserMask.UNSPECIFIED, UserMask.UNSPECIFIED]
    boxes = artefacts | {"Tumor": (0, 0, 60, 100)}
    labels = read_labels(write_boxes(tmp_path / "a.geojson", boxes))
    assert labels[50, 10::20][:4].tolist() == [4, 0, 1, 0]


def test_a_result_follows_the_content_of_its_mask(slide_path, tmp_path):
    def run_segment(mask_path):
        options = {"model": "epithelium", "mpp": 2, "tissue": {"mask": mask_path}}
        return pathseg.segment_batch([slide_path], tmp_path / "out", **options)[0]

    mask_path = write_image(tmp_path / "patient-name.png", np.where(LEFT_HALF, 1, 2).astype("u1"))
    summary = run_segment(mask_path).summary
    assert sum(area["area_mm2"] for area in summary["classes"]) == pytest.approx(0.04, rel=0.01)
    assert summary["quality"]["classes"]["pen"] == pytest.approx(
        {"area_mm2": 0.04, "fraction": 0.5}
    )
    assert "patient-name" not in json.dumps(summary)
    assert run_segment(mask_path.rename(tmp_path / "moved.png")).was_skipped
    assert run_segment(None).status == "failed"
    assert run_segment(write_image(mask_path, LEFT_HALF[:, ::-1])).status == "failed"


@pytest.mark.parametrize("is_inverted", [False, True])
def test_a_mask_of_the_glass_gets_a_warning(tmp_path, caplog, is_inverted):
    pixels = make_tissue_texture(100, 200)
    pixels[:, 100:] = 245
    slide = write_image(tmp_path / "slides" / "a.tif", pixels)
    mask = write_image(tmp_path / "a.png", (LEFT_HALF ^ is_inverted) * np.uint8(255))
    pathseg.check_quality(slide, tmp_path / "out", mpp=4, tissue={"mask": mask})
    assert (str(mask) in caplog.text) == is_inverted
