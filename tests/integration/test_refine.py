"""`refine`: the dense CRF on other tools' probability, logit and label maps."""

import cv2
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from support.class_images import generate_class_image

import pathseg
from pathseg.cli.main import main

TRUTH, IMAGE = generate_class_image(shape=(320, 416), noise=6)


def simulate_probabilities(stride):
    """Return the (h, w, 3) probabilities that a network with `stride` might give for `IMAGE`."""
    one_hot = np.eye(3)[TRUTH - 1]
    fractions = cv2.resize(
        one_hot, None, fx=1 / stride, fy=1 / stride, interpolation=cv2.INTER_AREA
    )
    return (0.85 * cv2.GaussianBlur(fractions, (0, 0), 0.7) + 0.05).astype(np.float32)


PROBABILITIES = simulate_probabilities(8)
CHANNELS_FIRST = np.moveaxis(PROBABILITIES, 2, 0)
FIRST_CLASS = PROBABILITIES[..., 0]


def compute_error_rate(result):
    return np.mean(result.labels[:] != TRUTH)


@pytest.fixture(scope="module")
def reference_labels(tmp_path_factory):
    return pathseg.refine(IMAGE, PROBABILITIES, tmp_path_factory.mktemp("refined")).labels[:]


@pytest.mark.parametrize(
    "input_map",
    [PROBABILITIES, simulate_probabilities(16), PROBABILITIES.argmax(axis=2)],
    ids=["stride-8", "stride-16", "labels"],
)
def test_dense_crf_moves_boundaries_onto_edges(tmp_path, input_map):
    upsampled = pathseg.refine(IMAGE, input_map, tmp_path / "a", refine="none")
    refined = pathseg.refine(IMAGE, input_map, tmp_path / "b")
    assert compute_error_rate(refined) < 0.7 * compute_error_rate(upsampled)


def test_labels_do_not_depend_on_the_block_size(tmp_path, reference_labels):
    result = pathseg.refine(IMAGE, PROBABILITIES, tmp_path, block_size=128)
    assert np.mean(result.labels[:] != reference_labels) <= 0.001


MAP_WRITERS = {
    "last.npy": lambda path: np.save(path, PROBABILITIES),
    "batch-first.npy": lambda path: np.save(path, CHANNELS_FIRST[None].astype(np.float16)),
    "logits.npy": lambda path: np.save(path, np.asfortranarray(np.log(PROBABILITIES) + 2)),
    "percent.npy": lambda path: np.save(path, 100 * PROBABILITIES),
    "pages.tif": lambda path: tifffile.imwrite(path, CHANNELS_FIRST, photometric="minisblack"),
    "tiled.tif": lambda path: tifffile.imwrite(
        path, PROBABILITIES, photometric="rgb", tile=(16, 16), compression="zlib"
    ),
    "bytes.png": lambda path: Image.fromarray(np.rint(255 * PROBABILITIES).astype("u1")).save(path),
    "array.zarr": lambda path: zarr.save_array(path, CHANNELS_FIRST),
    "group.zarr": lambda path: zarr.save_group(path, predictions=PROBABILITIES),
}


@pytest.mark.parametrize("file_name", MAP_WRITERS)
def test_every_encoding_of_scores_gives_the_same_labels(tmp_path, reference_labels, file_name):
    map_path = tmp_path / file_name
    MAP_WRITERS[file_name](map_path)
    image_path = tmp_path / "image.png"
    Image.fromarray(IMAGE).save(image_path)
    assert main(["refine", str(image_path), str(map_path), "-o", str(tmp_path / "out")]) == 0
    labels = pathseg.open_result(tmp_path / "out" / "image").labels[:]
    assert np.mean(labels != reference_labels) < 0.001


def test_every_encoding_of_labels_gives_the_same_labels(tmp_path):
    labels = PROBABILITIES.argmax(axis=2).astype(np.uint8)
    palette_image = Image.fromarray(labels)
    palette_image.putpalette([0, 0, 0, 0, 0, 200, 200, 0, 0])
    palette_image.save(tmp_path / "palette.png")
    palette_image.convert("RGBA").save(tmp_path / "colours.png")
    one_hot = np.eye(3, dtype=bool)[labels]
    expected = pathseg.refine(IMAGE, labels, tmp_path / "out").labels[:]
    for input_map in [labels * 127, labels.astype(float), one_hot, *tmp_path.glob("*.png")]:
        result = pathseg.refine(IMAGE, input_map, tmp_path / "out", overwrite=True)
        np.testing.assert_array_equal(result.labels[:], expected)


SINGLE_CHANNEL_MAPS = {
    "probabilities": FIRST_CLASS,
    "bytes": np.uint8(255 * FIRST_CLASS),
    "overshoot": 1.3 * FIRST_CLASS - 0.15,
    "logits": np.log(FIRST_CLASS / (1 - FIRST_CLASS)),
    "mask": np.uint8(255 * (FIRST_CLASS > 0.5)),
}


@pytest.mark.parametrize("encoding", SINGLE_CHANNEL_MAPS)
def test_single_channel_is_the_second_of_two_classes(tmp_path, encoding):
    input_map = SINGLE_CHANNEL_MAPS[encoding]
    result = pathseg.refine(IMAGE, input_map, tmp_path, class_names=["rest", "dark"])
    assert np.mean((result.labels[:] == 2) != (TRUTH == 1)) < 0.02
    assert result.summary["classes"][1]["name"] == "dark"


def generate_maps_with_disjoint_errors():
    """Return three label maps, each of which is wrong in another band of 90 rows."""
    label_maps = [TRUTH - 1 for _ in range(3)]
    for index, label_map in enumerate(label_maps):
        rows = np.s_[100 * index : 100 * index + 90]
        label_map[rows] = (label_map[rows] + 1) % 3
    return label_maps


def test_fusion_corrects_the_errors_of_a_minority_of_maps(tmp_path):
    first, second, third = generate_maps_with_disjoint_errors()
    result = pathseg.refine(IMAGE, [first, second, third[::2, ::2]], tmp_path)
    assert compute_error_rate(result) < 0.01


def test_heavily_weighted_map_dominates_the_fusion(tmp_path):
    result = pathseg.refine(
        IMAGE, generate_maps_with_disjoint_errors(), tmp_path, weights=[9, 1, 1]
    )
    assert compute_error_rate(result) > 0.2


def test_fused_labels_are_matched_by_value(tmp_path):
    binary_map = np.uint8(255) * (TRUTH == 1)
    ternary_map = binary_map.copy()
    ternary_map[:4, :4] = 128
    result = pathseg.refine(
        IMAGE, [binary_map, ternary_map], tmp_path, weights=[2, 1], refine="none"
    )
    np.testing.assert_array_equal(result.labels[:], np.where(binary_map, 3, 1))


def test_labels_may_start_at_one_and_have_an_ignore_value(tmp_path):
    label_map = TRUTH.astype(np.uint8)
    label_map[:50] = 255
    result = pathseg.refine(IMAGE, label_map, tmp_path, class_names=["a", "b", "c"], refine="none")
    np.testing.assert_array_equal(result.labels[:], label_map % 255)


def test_integer_probabilities_of_an_ambiguous_scale_are_rejected(tmp_path):
    with pytest.raises(pathseg.SlideError) as error:
        pathseg.refine(IMAGE, np.uint8(100 * FIRST_CLASS), tmp_path, kind="probabilities")
    assert error.value.parameter == "maps.kind"


def test_low_16_bit_probabilities_are_not_rescaled(tmp_path):
    result = pathseg.refine(IMAGE, np.uint16(250 * FIRST_CLASS), tmp_path, kind="probabilities")
    assert (result.labels[:] == 1).all()


def test_pixels_without_a_prediction_are_unlabelled(tmp_path):
    probabilities = PROBABILITIES.copy()
    probabilities[:10] = 0
    labels = pathseg.refine(IMAGE, probabilities, tmp_path).labels[:]
    assert not labels[:70].any()
    assert labels[82:].all()


def test_stored_labels_of_a_slide_are_refined_but_never_replaced(slide, result, tmp_path):
    refined = pathseg.refine(slide, result.folder / "labels.ome.zarr", tmp_path, analysis_mpp=1.4)
    original_labels = result.labels[:]
    is_tissue = original_labels > 0
    assert np.mean(refined.labels[:][is_tissue] == original_labels[is_tissue] + 1) > 0.8
    with pytest.raises(pathseg.SlideError, match=r"labels\.ome\.zarr") as error:
        pathseg.refine(slide, refined.folder / "labels.ome.zarr", tmp_path, overwrite=True)
    assert error.value.parameter == "out"


def assert_no_result_directory(output_directory):
    assert {path.name for path in output_directory.iterdir()} == {"summary.csv", "report.html"}


AMBIGUOUS_MAPS = {
    "unnormalised": PROBABILITIES**2,
    "unknown-scale": FIRST_CLASS * 60,
    "many-integers": np.arange(40 * 52).reshape(40, 52),
    "negative-fill": np.where(FIRST_CLASS < 0.1, -1, FIRST_CLASS),
    "integer-ramp": np.uint8(np.add.outer(np.arange(40), np.arange(52)) // 3),
}


@pytest.mark.parametrize("name", AMBIGUOUS_MAPS)
def test_ambiguous_map_requires_its_kind(tmp_path, name):
    with pytest.raises(pathseg.SlideError) as error:
        pathseg.refine(IMAGE, AMBIGUOUS_MAPS[name], tmp_path)
    assert error.value.parameter == "maps.kind"
    assert_no_result_directory(tmp_path)


@pytest.mark.parametrize(
    ("maps", "expected_text"),
    [
        (np.where(PROBABILITIES > 0.8, np.nan, PROBABILITIES), "NaN"),
        (PROBABILITIES.transpose(1, 0, 2), r"\(52, 40, 3\).*rows and columns"),
        (PROBABILITIES[:20], r"\(20, 52, 3\)"),
        ([PROBABILITIES, FIRST_CLASS], "map 1.*map 2"),
        ([PROBABILITIES, PROBABILITIES.argmax(axis=2) + 1], "map 1.*map 2"),
        ([TRUTH, TRUTH - 1], "subtract 1"),
        (np.zeros((2, 40, 52, 3)), "one plane"),
    ],
    ids=["nan", "transposed", "cropped", "class-counts", "label-values", "offset", "batch"],
)
def test_unusable_map_is_rejected_with_its_cause(tmp_path, maps, expected_text):
    with pytest.raises(pathseg.SlideError, match=expected_text):
        pathseg.refine(IMAGE, maps, tmp_path)
    assert_no_result_directory(tmp_path)
