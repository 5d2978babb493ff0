"""Reading masks and annotation files as tissue classes, and loading them as examples."""

import logging

import numpy as np
import pytest
import shapely
from PIL import Image
from support.datasets import make_blob_image, write_blob_dataset, write_geojson
from support.slides import write_tissue_image

import pathseg
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.manifest import read_manifest
from pathseg.data.tissue_dataset import TissueDataset
from pathseg.data.tissue_examples import Resolution, load_tissue_examples
from pathseg.settings.loading import load_settings

COLOURS = np.array([[255, 255, 255], [200, 0, 0], [0, 0, 200]], np.uint8)
MASKS = [make_blob_image(seed)[1] for seed in range(3)]
COLOUR_OPTIONS = {"labels": {"rename": "#C80000=b,#ffffff=a"}, "train": {"class_names": "a,b"}}


def load_dataset(source, **options):
    """Return the data set `source`, and its examples at 1 µm per pixel or their own, if coarser."""
    settings = load_settings(**{"mpp": 1} | options)
    dataset = TissueDataset(source, *read_manifest(source), settings, is_fundus=False)
    resolution = Resolution(mpp=1, slack=2)
    return dataset, load_tissue_examples(
        dataset, dataset.items, resolution, settings, max_pixel_count=1e7
    )


def write_encoded_dataset(directory, encode_mask):
    """Write a data set of `MASKS`, each saved as the image `encode_mask(mask, index)`."""
    manifest = write_blob_dataset(directory, ["train"] * len(MASKS))
    for index, mask in enumerate(MASKS):
        encode_mask(mask, index).save(directory / f"{index}-mask.png")
    return manifest


def encode_with_palette(mask, colours):
    image = Image.fromarray(mask)
    image.putpalette(colours.tobytes())
    return image


def encode_with_alternating_palette(mask, index):
    """Give every mask the same colours, but swap their indices in every second one."""
    if index % 2:
        return encode_with_palette(1 - mask, COLOURS[[1, 0]])
    return encode_with_palette(mask, COLOURS[[0, 1]])


@pytest.fixture
def annotated_directory(tmp_path):
    for stem, tumour_name in {"a": "tumour", "b": "TUMOUR"}.items():
        write_tissue_image(tmp_path / f"{stem}.png")
        write_geojson(
            tmp_path / f"{stem}.geojson",
            ("Stroma", shapely.box(20, 20, 40, 30)),
            (tumour_name, shapely.box(10, 10, 250, 60)),
            (None, shapely.box(0, 100, 10, 110)),
            ("Stroma", shapely.LineString([(50, 100), (150, 100)])),
        )
    return tmp_path


@pytest.mark.parametrize(
    ("encode_mask", "options"),
    [
        (lambda mask, _: Image.fromarray(mask * 255), {}),
        (lambda mask, _: Image.fromarray(mask > 0), {}),
        (lambda mask, _: Image.fromarray(mask.astype(np.uint16)), {}),
        (lambda mask, _: Image.fromarray(mask * np.uint16(65535)), {}),
        (
            lambda mask, _: Image.fromarray(mask * np.uint16(65535)),
            {"labels": {"rename": "65535=b,0=a"}},
        ),
        (lambda mask, _: Image.fromarray(mask * 255).convert("RGBA"), {}),
        (lambda mask, _: encode_with_palette(mask, COLOURS), {}),
        (lambda mask, _: Image.fromarray(mask + 1), {"train": {"class_names": "ignore,a,b"}}),
        (lambda mask, _: Image.fromarray(mask * 128), {"labels": {"rename": "0=a,128=b"}}),
        (lambda mask, _: Image.fromarray(mask), {"labels": {"rename": "2=ignore,255=ignore"}}),
        (lambda mask, _: Image.fromarray(mask * 7), {"labels": {"instances": True}}),
        (lambda mask, _: Image.fromarray(COLOURS[2 - mask]), {}),
        (lambda mask, _: Image.fromarray(COLOURS[mask]), COLOUR_OPTIONS),
        (encode_with_alternating_palette, COLOUR_OPTIONS),
    ],
)
def test_every_mask_encoding_gives_the_same_classes(tmp_path, encode_mask, options):
    dataset, examples = load_dataset(write_encoded_dataset(tmp_path, encode_mask), **options)
    assert len(dataset.class_names) == 2
    np.testing.assert_array_equal([example.mask for example in examples], MASKS)


def test_black_mask_among_colour_masks_is_a_colour(tmp_path):
    manifest = write_encoded_dataset(
        tmp_path, lambda mask, _: Image.fromarray(mask[..., None] * COLOURS[1])
    )
    Image.new("RGB", MASKS[0].shape[::-1]).save(tmp_path / "0-mask.png")
    dataset, examples = load_dataset(manifest)
    assert dataset.class_names == ["#000000", "#c80000"]
    assert not examples[0].mask.any()


def test_inconsistent_palettes_are_rejected(tmp_path):
    manifest = write_encoded_dataset(tmp_path, encode_with_alternating_palette)
    with pytest.raises(pathseg.UsageError, match=r"1-mask\.png") as error:
        load_dataset(manifest)
    assert error.value.parameter == "labels.rename"


def test_sparse_mask_of_only_the_first_class_is_not_binary(tmp_path):
    def encode_sparse_mask(mask, index):
        sparse_mask = np.full_like(mask, UNANNOTATED)
        sparse_mask[::9] = mask[::9] if index > 0 else 0
        return Image.fromarray(sparse_mask)

    _, examples = load_dataset(write_encoded_dataset(tmp_path, encode_sparse_mask))
    assert set(np.unique(examples[0].mask)) == {0, UNANNOTATED}


def test_smaller_region_takes_precedence(annotated_directory):
    dataset, examples = load_dataset(annotated_directory)
    assert [name.lower() for name in dataset.class_names] == ["stroma", "tumour"]
    for example in examples:
        assert np.bincount(example.mask.ravel())[:2].tolist() == [200, 190 * 50 - 200]


def test_unused_objects_are_logged(annotated_directory, caplog):
    dataset, _ = load_dataset(annotated_directory)
    with caplog.at_level(logging.WARNING, logger="pathseg"):
        dataset.log_notices()
    line_notice, unclassified_notice = caplog.records
    assert "labels.stroke_um" in line_notice.getMessage()
    assert unclassified_notice.msg.parameter == "labels.rename"


def test_outside_class_and_strokes_label_more_pixels(annotated_directory):
    labels = {"outside": "normal", "stroke_um": 4}
    dataset, (example, _) = load_dataset(annotated_directory, labels=labels)
    assert dataset.class_names[0] == "normal"
    assert np.sum(example.mask == UNANNOTATED) == 100
    assert np.sum(example.mask == 1) == pytest.approx(200 + 400, abs=15)


def test_errors_of_several_annotation_files_are_reported_together(annotated_directory):
    write_geojson(annotated_directory / "b.geojson", ("tumour", shapely.box(900, 900, 999, 999)))
    with pytest.raises(pathseg.UsageError) as error:
        load_dataset(annotated_directory, train={"class_names": "stroma,tumor"})
    _, unknown_class_line, out_of_bounds_line = str(error.value).splitlines()
    assert "a.geojson: class 'tumour'" in unknown_class_line
    assert "b.geojson" in out_of_bounds_line
    assert "outside" in out_of_bounds_line
    assert error.value.parameter == "labels.rename"


def test_only_annotated_blocks_of_a_slide_are_loaded(slide, tmp_path):
    (tmp_path / "a.svs").write_bytes(slide.read_bytes())
    write_geojson(
        tmp_path / "a.geojson",
        ("x", shapely.box(400, 300, 600, 500)),
        ("y", shapely.box(2200, 1700, 2300, 1800)),
    )
    _, examples = load_dataset(tmp_path, mpp=None)
    class_indices = np.concatenate([example.mask.ravel() for example in examples])
    assert class_indices.size < 0.2 * 2200 * 3000
    assert np.bincount(class_indices)[:2].tolist() == [200**2, 100**2]
