"""The members that QuPath writes, and the ROI that a GeoJSON file gives."""

import gzip
import json
import math
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import shapely
from shapely import box
from support.annotations import build_cell, build_feature, write_features

from pathseg import UsageError
from pathseg.slides.annotations import get_annotation_stem, is_annotation_file, read_annotations
from pathseg.slides.opening import open_slide
from pathseg.slides.roi import read_named_rois, read_roi, resolve_roi

TUMOUR = build_feature(box(0, 0, 100, 100), "Tumor")


@pytest.fixture
def slide():
    with open_slide(np.zeros((200, 200, 3), np.uint8)) as opened:
        yield opened


def read_roi_areas(path, slide=None):
    return {name: part.area for name, part in read_named_rois(str(path), slide).items()}


def test_descendants_are_read_from_a_hierarchy(tmp_path):
    gland = build_feature(box(10, 10, 20, 20), "Gland", children=[build_cell(12, 12, "Mitosis")])
    parent = build_feature(box(0, 0, 100, 100), "Tumor", childObjects=[gland])
    properties = {"objectType": "root", "childObjects": [parent]}
    path = tmp_path / "a.json"
    path.write_text(
        json.dumps({"root": {"type": "Feature", "geometry": {}, "properties": properties}})
    )
    tumour, gland, cell = read_annotations(path)
    assert [tumour.class_name, gland.class_name, cell.class_name] == ["Tumor", "Gland", "Mitosis"]
    assert (cell.geometry.area, cell.nucleus.area) == (256, 64)


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"id": "PathCellObject"}, "cell"),
        ({"id": "PathTileObject"}, "tile"),
        ({"id": "TMACoreObject"}, "tma_core"),
        ({"properties": {"object_type": "detection"}}, "detection"),
        ({"properties": {"objectType": "tmaCore"}}, "tma_core"),
        ({"id": 7, "properties": None}, "annotation"),
    ],
)
def test_object_type_is_parsed_for_all_qupath_versions(tmp_path, members, expected):
    (annotation,) = read_annotations(write_features(tmp_path, TUMOUR | members))
    assert annotation.object_type == expected


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"classification": {"name": "Tumor", "colorRGB": -3670016}}, ("Tumor", "#c80000")),
        ({"classification": {"names": ["A", "1+"], "color": [1, 2, 255]}}, ("A: 1+", "#0102ff")),
        ({"classification": ["A", "B"], "color": [1, 2, 3]}, ("A: B", None)),
        ({"label": {"value": "TILs"}, "lineColor": "rgb(0, 16, 255)"}, ("TILs", "#0010ff")),
        ({"measurements": [{"name": "DAB", "value": math.nan}]}, ("unclassified", None)),
    ],
)
def test_classification_is_parsed(tmp_path, properties, expected):
    (annotation,) = read_annotations(write_features(tmp_path, TUMOUR | {"properties": properties}))
    assert (annotation.class_name, annotation.colour) == expected


def test_an_ellipse_is_restored_from_its_bounds(tmp_path):
    diamond = build_feature(shapely.Polygon([(0, 10), (30, 0), (60, 10), (30, 20)]))
    diamond["geometry"]["isEllipse"] = True
    area = read_roi(str(write_features(tmp_path, diamond))).area
    assert area == pytest.approx(math.pi * 30 * 10, rel=1e-3)


def test_one_plane_is_used_and_the_others_are_reported(tmp_path, slide):
    other = build_feature(box(0, 0, 10, 10), "Stroma")
    other["geometry"]["plane"] = {"c": -1, "z": 2, "t": 0}
    assert read_roi_areas(write_features(tmp_path, other), slide) == {"Stroma": 100}
    path = write_features(tmp_path, TUMOUR, other)
    assert read_roi_areas(path, replace(slide, plane_index=2)) == {"Stroma": 100}
    assert resolve_roi(slide, str(path), None).area == 10_000
    assert slide.warnings == [
        "a.geojson: skipped objects on other planes than z=0, t=0 (1 object)."
    ]


@pytest.mark.parametrize("class_name", ["Ignore*", "Fold*", "Tumor: Blurred*", "Ignore*: 1+"])
@pytest.mark.parametrize(
    ("ignored_box", "expected_area"),
    [(box(100, 0, 200, 100), 10_000), (box(10, 10, 20, 20), 9_900), (box(50, -9, 900, 900), 5_000)],
)
def test_ignored_areas_are_cut_out_of_the_roi(tmp_path, class_name, ignored_box, expected_area):
    path = write_features(tmp_path, build_feature(ignored_box, class_name), TUMOUR)
    assert read_roi_areas(path) == {"Tumor": expected_area}


def test_the_region_class_is_an_roi(tmp_path):
    path = write_features(tmp_path, build_feature(box(0, 0, 200, 200), "Region*"), TUMOUR)
    assert read_roi_areas(path) == {"Region*": 40_000, "Tumor": 10_000}


def test_ignored_areas_alone_leave_the_rest_of_the_slide(tmp_path):
    path = write_features(tmp_path, build_feature(box(0, 0, 50, 200), "Ignore*"))
    assert (read_roi(str(path)) & box(0, 0, 200, 200)).area == 150 * 200


def test_cells_tiles_and_missing_cores_are_no_rois(tmp_path, slide):
    path = write_features(
        tmp_path,
        build_feature(box(0, 0, 50, 50), objectType="tmaCore", name="A-1", isMissing=False),
        build_feature(box(60, 0, 99, 50), objectType="tmaCore", name="A-2", isMissing=True),
        build_feature(box(0, 0, 20, 20), objectType="tile"),
        build_feature(box(0, 0, 5, 5), objectType="detection"),
        build_cell(20, 20, "Negative"),
    )
    assert read_roi_areas(path) == {"A-1": 2_500}
    resolve_roi(slide, str(path), None)
    assert len(slide.warnings) == 3
    with pytest.raises(UsageError, match="skipped cells") as raised:
        read_roi(str(write_features(tmp_path, build_cell(20, 20))))
    assert raised.value.parameter == "roi"


def test_equal_roi_names_are_numbered_around_existing_ones(tmp_path):
    path = write_features(tmp_path, TUMOUR, build_feature(box(0, 0, 1, 1), name="Tumor 1"), TUMOUR)
    assert list(read_roi_areas(path)) == ["Tumor 2", "Tumor 1", "Tumor 3"]


@pytest.mark.parametrize("name", ["a.geojson.gz", "a.JSON.GZ", "a.zip", "a.geojson.zip"])
def test_compressed_files_are_read(tmp_path, name):
    content = write_features(tmp_path, TUMOUR).read_bytes()
    path = tmp_path / name
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("export/a.geojson", content)
            archive.writestr("__MACOSX/export/._a.geojson", b"\0")
    else:
        path.write_bytes(gzip.compress(content))
    assert is_annotation_file(path)
    assert get_annotation_stem(path) == "a"
    assert read_roi_areas(path) == {"Tumor": 10_000}


def test_a_changed_roi_file_is_read_again(tmp_path):
    for side in (10, 200):
        path = write_features(tmp_path, build_feature(box(0, 0, side, side), note="x" * 200_000))
        assert read_roi(str(path)).area == side**2
