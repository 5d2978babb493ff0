"""The objects of an annotation file that become tissue labels and cell marks."""

import numpy as np
import pytest
from PIL import Image
from shapely import box
from support.annotations import (
    build_cell,
    build_feature,
    format_asap_object,
    list_square_corners,
    write_asap,
    write_features,
)

from pathseg.data.cell_dataset import CellDataset
from pathseg.data.class_mapping import UNANNOTATED, ClassMapping
from pathseg.data.manifest import Sample
from pathseg.data.tissue_annotations import build_polygon_truth, read_tissue_labels
from pathseg.settings.schema import LabelSettings, Settings
from pathseg.slides.opening import open_slide
from pathseg.slides.view import SlideView

PIXELS = np.zeros((100, 100, 3), np.uint8)


def count_label_pixels(path, rename=None):
    """Return the number of pixels of each class, and the notices."""
    class_mapping = ClassMapping(LabelSettings(rename=rename or {}), [])
    with open_slide(PIXELS) as slide:
        selection = read_tissue_labels(path, slide, class_mapping, mpp=1)
        class_mapping = class_mapping.derive_classes(
            annotation.class_name for annotation in selection.annotations
        )
        truth = build_polygon_truth(selection.annotations, class_mapping, UNANNOTATED)
        labels = truth.read(SlideView(slide, slide.box), slide.box)
    counts = {
        name: np.count_nonzero(labels == index)
        for index, name in enumerate(class_mapping.class_names)
    }
    return counts, selection.notices


def read_cell_marks(directory, mask_path, classes_path=None):
    """Return the `CellDataset` of one image, and the image's instance mask."""
    Image.fromarray(PIXELS).save(directory / "a.png")
    sample = Sample(image=directory / "a.png", mask=mask_path, classes=classes_path, patient="a")
    settings = Settings(mpp=0.25, workers=1, labels=LabelSettings(outside="background"))
    dataset = CellDataset(directory, [sample], [], settings)
    with open_slide(PIXELS) as slide:
        ids = dataset.load_instance_truth(dataset.items[0]).read(
            SlideView(slide, slide.box), slide.box
        )
    return dataset, ids


def test_larger_ignored_area_overrides_a_label_unless_it_is_renamed(tmp_path):
    path = write_features(
        tmp_path,
        build_feature(box(0, 0, 20, 20), "Tumor"),
        build_feature(box(10, 0, 100, 100), "Ignore*"),
    )
    assert count_label_pixels(path)[0] == {"Tumor": 200}
    assert count_label_pixels(path, {"Ignore*": "glass"})[0] == {"Tumor": 400, "glass": 8_800}


def test_cells_frames_and_unclassified_tiles_do_not_overwrite_tissue_labels(tmp_path):
    path = write_features(
        tmp_path,
        build_feature(box(0, 0, 100, 100), "Tumor"),
        build_feature(box(0, 0, 10, 10), "Stroma", objectType="tile"),
        build_feature(box(10, 0, 20, 10), objectType="tile"),
        build_feature(box(30, 0, 40, 10), "Region*"),
        build_feature(box(70, 70, 78, 78), "Positive", objectType="detection"),
        build_cell(50, 50, "Negative"),
    )
    counts, notices = count_label_pixels(path)
    assert counts == {"Tumor": 9_900, "Stroma": 100}
    assert "cells and nuclei" in notices[1]
    assert "(2 objects)" in notices[1]


def test_large_detections_are_tissue_labels(tmp_path):
    gland = build_feature(box(0, 0, 50, 50), "Gland", objectType="detection")
    path = write_features(tmp_path, build_feature(box(0, 0, 100, 100), "Stroma"), gland)
    assert count_label_pixels(path) == ({"Stroma": 7_500, "Gland": 2_500}, [])


def test_asap_exclusion_is_a_hole_unless_it_is_renamed(tmp_path):
    path = write_asap(
        tmp_path,
        format_asap_object("Tumor", list_square_corners(0, 0, 100)),
        format_asap_object("Exclusion", list_square_corners(10, 10, 10)),
    )
    assert count_label_pixels(path)[0] == {"Tumor": 9_900}
    assert count_label_pixels(path, {"exclusion": "normal"})[0] == {"Tumor": 9_900, "normal": 100}


def test_only_nuclei_of_cells_become_marks(tmp_path):
    cells = [build_cell(10, 10, "Positive"), build_cell(40, 10, "Negative", has_nucleus=False)]
    parent = build_feature(box(0, 0, 100, 100), "Tumor", childObjects=cells)
    dataset, ids = read_cell_marks(tmp_path, write_features(tmp_path, parent))
    expected = np.zeros((100, 100))
    expected[10:18, 10:18] = 1
    np.testing.assert_array_equal(ids, expected)
    assert dataset.class_names == ["Positive"]
    assert len(dataset.notices) == 2


@pytest.mark.parametrize("uses_instance_mask", [False, True])
def test_nuclei_in_ignored_areas_are_removed(tmp_path, uses_instance_mask):
    ignored = build_feature(box(50, 0, 100, 100), "Ignore*")
    path = write_features(tmp_path, build_cell(10, 10, "A"), build_cell(70, 10, "B"), ignored)
    if uses_instance_mask:
        mask = np.zeros((100, 100), np.uint8)
        mask[10:18, 10:18] = 5
        mask[10:18, 70:78] = 9
        Image.fromarray(mask).save(tmp_path / "a_mask.png")
        dataset, ids = read_cell_marks(tmp_path, tmp_path / "a_mask.png", path)
    else:
        dataset, ids = read_cell_marks(tmp_path, path)
    assert np.count_nonzero(ids) == np.count_nonzero(ids[10:18, 10:18]) == 64
    assert dataset.class_names == ["A"]
    points = np.array([(49.0, 5.0), (51.0, 5.0)])
    assert dataset.items[0].is_ignored_at(points).tolist() == [False, True]
