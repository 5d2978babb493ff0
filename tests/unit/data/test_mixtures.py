"""Mixtures of data sets, partial labels, and labels derived from nuclei and blank regions."""

import numpy as np
import pytest
from PIL import Image

from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.manifest import read_manifest
from pathseg.data.partial_labels import LabelSets
from pathseg.data.samplers.tissue import TissueCropSampler
from pathseg.data.tissue_dataset import TissueDataset
from pathseg.data.tissue_examples import Resolution, load_tissue_examples
from pathseg.errors import UsageError
from pathseg.settings.loading import load_settings

CLASS_NAMES = ["epithelium", "stroma", "lymphoid", "space"]
EPITHELIUM, STROMA, LYMPHOID, SPACE = range(4)
PINK = (200, 110, 170)


def write_dataset(directory, rows, *, size=64, mask=None):
    """Write an index of `rows`, and a pink image whose right quarter is blank."""
    directory.mkdir()
    pixels = np.full((size, size, 3), PINK, np.uint8)
    pixels[:, size * 3 // 4 :] = 245
    Image.fromarray(pixels).save(directory / "a.png")
    if mask is not None:
        Image.fromarray(mask).save(directory / "mask.png")
    (directory / "index.csv").write_text("\n".join(rows))


def load_mixture(directory, datasets, **train):
    settings = load_settings(
        mpp=1, workers=1, datasets=datasets, train={"class_names": CLASS_NAMES} | train
    )
    samples, errors = read_manifest(directory, datasets=settings.datasets)
    dataset = TissueDataset(directory, samples, errors, settings, is_fundus=False)
    examples = load_tissue_examples(
        dataset, dataset.items, Resolution(), settings, max_pixel_count=1e6
    )
    return dataset, examples, settings


def test_each_data_set_reads_mask_values_in_its_own_way(tmp_path):
    mask = np.tri(64, dtype=np.uint8)
    write_dataset(
        tmp_path / "glands", ["image,mask,patient,split", "a.png,mask.png,1,train"], mask=mask
    )
    write_dataset(
        tmp_path / "nodes", ["image,mask,patient,split", "a.png,mask.png,1,val"], mask=mask * 255
    )
    datasets = {
        "glands": {"class_names": "other,epithelium", "rename": "other=NOT Epithelium"},
        "nodes": {"class_names": "stroma,lymphoid"},
    }
    dataset, (glands, nodes), _ = load_mixture(tmp_path, datasets)
    assert dataset.label_sets.get_classes(glands.mask[0, 63]) == {STROMA, LYMPHOID, SPACE}
    assert glands.mask[63, 0] == EPITHELIUM
    assert np.array_equal(nodes.mask, np.where(mask, LYMPHOID, STROMA))


def test_blank_regions_decide_a_partial_label_that_allows_glass(tmp_path):
    write_dataset(tmp_path / "tiles", ["image,label", "a.png,epithelium|space", "a.png,stroma"])
    _, (partial, exact), _ = load_mixture(tmp_path, {"tiles": {}}, glass_class="space")
    assert (partial.mask[:, :44] == EPITHELIUM).all()
    assert (partial.mask[:, 52:] == SPACE).all()
    assert (exact.mask == STROMA).all()


def test_blank_regions_keep_every_class_that_looks_like_glass(tmp_path):
    rows = ["image,label", "a.png,stroma|lymphoid|space", "a.png,epithelium|lymphoid"]
    write_dataset(tmp_path / "tiles", rows)
    dataset, (either, single), _ = load_mixture(
        tmp_path, {"tiles": {}}, glass_class="space", blank_classes="lymphoid"
    )
    assert dataset.label_sets.get_classes(either.mask[0, -1]) == {LYMPHOID, SPACE}
    assert either.mask[0, 0] == STROMA
    assert (single.mask[0, 0], single.mask[0, -1]) == (EPITHELIUM, LYMPHOID)


def test_crops_follow_the_weights_and_not_the_sizes_of_data_sets(tmp_path):
    write_dataset(tmp_path / "large", ["image,label", *["a.png,stroma"] * 9])
    write_dataset(tmp_path / "small", ["image,label", "a.png,epithelium"])
    _, examples, settings = load_mixture(tmp_path, {"large": {}, "small": {"weight": 3}})
    sampler = TissueCropSampler(examples, settings.train, mpp=1, datasets=settings.datasets)
    rng = np.random.default_rng(0)
    _, masks = sampler.draw_batch(rng, crop_count=400, crop_size=32, augment=False)
    assert np.mean(masks == EPITHELIUM) == pytest.approx(0.75, abs=0.06)


def test_where_selects_rows_and_label_replaces_their_labels(tmp_path):
    rows = ["image,mask,Grade", "a.png,absent.png,Low", "absent.png,absent.png,high"]
    write_dataset(tmp_path / "fields", rows)
    settings = {"directory": "fields", "where": {"grade": ["low"]}, "label": "stroma"}
    _, (example,), _ = load_mixture(tmp_path, {"low grade": settings})
    assert (example.mask == STROMA).all()


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({"directory": "absent"}, "absent"),
        ({"where": {"label": ["muscle"]}}, "datasets.tiles.where"),
        ({"rename": "stroma=stroma|muscle"}, "stroma|muscle"),
        ({"aggregate_class": "muscle"}, "datasets.tiles.aggregate_class"),
    ],
)
def test_invalid_data_set_settings_are_named(tmp_path, settings, expected_text):
    write_dataset(tmp_path / "tiles", ["image,label", "a.png,stroma"])
    with pytest.raises(UsageError) as raised:
        load_mixture(tmp_path, {"tiles": settings})
    assert expected_text in str(raised.value)


def test_regions_grow_around_typed_nuclei(tmp_path):
    write_dataset(tmp_path / "cells", ["image,mask", "a.png,points.csv"], size=256)
    points = [(x, y, "tumour") for x in range(10, 80, 10) for y in range(10, 80, 10)]
    points += [(x, y, "lymphocyte") for x in range(10, 80, 7) for y in range(170, 240, 7)]
    points += [(160, 40, "lymphocyte")]
    lines = ["x,y,class", *(",".join(map(str, point)) for point in points)]
    (tmp_path / "cells" / "points.csv").write_text("\n".join(lines))
    settings = {
        "nuclei": True,
        "rename": "tumour=epithelium,lymphocyte=stroma|lymphoid",
        "aggregate_class": "lymphoid",
        "outside": "not epithelium",
    }
    dataset, (example,), _ = load_mixture(tmp_path, {"cells": settings})
    assert (example.mask[10:70, 10:70] == EPITHELIUM).all()
    assert (example.mask[175:230, 15:70] == LYMPHOID).all()
    assert example.mask[40, 160] == STROMA  # one lymphocyte is no aggregate
    assert example.mask[40, 160 + 15] == UNANNOTATED
    assert dataset.label_sets.get_classes(example.mask[130, 160]) == {STROMA, LYMPHOID, SPACE}


def test_a_partial_label_is_scored_as_right_for_any_of_its_classes():
    label_sets = LabelSets(3)
    partial = label_sets.register({1, 2})
    labels = np.array([partial, partial, partial, 0, UNANNOTATED], np.uint8)
    predicted = np.array([0, 1, 2, 1, 1], np.uint8)
    assert label_sets.resolve(labels, predicted).tolist() == [1, 1, 2, 0, UNANNOTATED]


def test_masks_can_be_listed_in_another_column(tmp_path):
    rows = ["image,mask,Lesions", "a.png,disc.png,mask.png"]
    write_dataset(tmp_path / "eyes", rows, mask=np.tri(64, dtype=np.uint8))

    def read_samples(column):
        settings = load_settings(datasets={"eyes": {"mask_column": column}})
        return read_manifest(tmp_path, datasets=settings.datasets)[0]

    assert [sample.mask.name for sample in read_samples("Lesions")] == ["mask.png"]
    with pytest.raises(UsageError, match=r"datasets\.eyes\.mask_column"):
        read_samples("lesion")
