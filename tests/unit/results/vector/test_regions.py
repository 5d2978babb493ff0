"""The polygons of `regions.geojson` enclose exactly the centres of the labelled pixels."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from shapely.geometry import shape
from skimage import measure

from pathseg.inference.classes import LabelClass
from pathseg.results.label_store import LabelStore
from pathseg.results.vector import regions
from pathseg.utils.geometry import PixelBox, Spacing

CLASSES = [LabelClass(name=name, colour="#102030") for name in ("a", '"b" <script>')]
SMALL_LABELS = arrays(
    np.uint8,
    array_shapes(min_dims=2, max_dims=2, max_side=14),
    elements=st.integers(0, 2),
    fill=st.nothing(),
)
SCALES = st.sampled_from([0.02, 0.41, 1.0, 2.26, 4.01, 5.6])
SPACINGS = st.builds(Spacing, SCALES, SCALES)


def trace_features(store, downsample, *, window_size, max_unsplit_size):
    with pytest.MonkeyPatch.context() as patch, TemporaryDirectory() as directory:
        patch.setattr(regions, "WINDOW_SIZE", window_size)
        patch.setattr(regions, "MAX_UNSPLIT_SIZE", max_unsplit_size)
        path = Path(directory, "regions.geojson")
        regions.write_regions(path, store, downsample=downsample, classes=CLASSES, parallel_map=map)
        return json.loads(path.read_text())["features"]


def trace_polygons(labels, downsample, *, window_size=4096, max_unsplit_size=1020):
    """Return a (polygon, label) pair for each feature that is written for the array `labels`."""
    box = PixelBox.from_shape(labels.shape)
    store = SimpleNamespace(
        box=box,
        list_written_chunks=lambda: [box],
        read=lambda read_box: labels[read_box.slices].copy(),
    )
    features = trace_features(
        store, downsample, window_size=window_size, max_unsplit_size=max_unsplit_size
    )
    return [(shape(feature["geometry"]), feature["properties"]["label"]) for feature in features]


def assert_lossless(polygons, labels, downsample):
    rows, columns = np.indices(labels.shape) + 0.5
    rasterised = np.zeros(labels.shape, int)
    for polygon, label in polygons:
        assert polygon.is_valid
        is_inside = shapely.contains_xy(polygon, columns * downsample.x, rows * downsample.y)
        rasterised[is_inside] += label
    np.testing.assert_array_equal(rasterised, labels)


@given(SMALL_LABELS, SPACINGS)
def test_small_region_is_one_lossless_polygon(labels, downsample):
    polygons = trace_polygons(labels, downsample, window_size=4, max_unsplit_size=14)
    assert_lossless(polygons, labels, downsample)
    assert len(polygons) == measure.label(labels, connectivity=1).max()


@given(st.integers(0, 1000), SPACINGS, st.floats(0.3, 4))
def test_noise_is_traced_losslessly_across_windows(seed, downsample, sigma):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(50, 70)), (0, 0), sigma)
    labels = (noise > 0).astype(np.uint8) + 1
    polygons = trace_polygons(labels, downsample, window_size=24, max_unsplit_size=12)
    assert_lossless(polygons, labels, downsample)
    area = sum(polygon.area for polygon, label in polygons if label == 2) / downsample.mean**2
    assert area == pytest.approx(np.sum(labels == 2), rel=0.05 if sigma > 1.5 else 0.25)


def test_disc_has_few_vertices():
    labels = cv2.circle(np.zeros((220, 220), np.uint8), (110, 110), 100, 1, thickness=-1)
    ((disc, _),) = trace_polygons(labels, Spacing(5.6, 5.6))
    assert len(disc.exterior.coords) < 130
    assert disc.area == pytest.approx(labels.sum() * 5.6**2, rel=0.005)


def test_only_large_regions_are_cut_at_window_borders(tmp_path):
    labels = np.ones((300, 400), np.uint8)
    centres = [(128, 128), (256, 40), (60, 250), (380, 256)]
    for centre in centres:
        cv2.circle(labels, centre, 25, 2, thickness=-1)
        cv2.circle(labels, centre, 8, 0, thickness=-1)
    box = PixelBox.from_shape(labels.shape)
    store = LabelStore.create(tmp_path, box, mpp=Spacing(1, 1), chunk_size=64, classes=CLASSES)
    store.write(box, labels)

    polygons_by_class = {label_class.name: [] for label_class in CLASSES}
    for feature in trace_features(store, Spacing(2, 2), window_size=128, max_unsplit_size=60):
        class_name = feature["properties"]["classification"]["name"]
        polygons_by_class[class_name].append(shape(feature["geometry"]))
    background_pieces, rings = polygons_by_class.values()
    assert [len(ring.interiors) for ring in rings] == [1] * len(centres)
    assert len(background_pieces) >= 12
    background_area = sum(piece.area for piece in background_pieces)
    assert background_area == pytest.approx(4 * np.sum(labels == 1), rel=0.01)
    assert shapely.union_all(background_pieces).area == pytest.approx(background_area)
