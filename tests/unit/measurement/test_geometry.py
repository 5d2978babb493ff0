"""Areas, margins, distances and objects against analytic values."""

from math import pi

import numpy as np
import pyarrow.csv
import pytest
import shapely
from support.datasets import write_geojson
from support.drawn_results import (
    LYMPHOID,
    SPACE,
    STROMA,
    TUMOUR,
    add_cells,
    generate_lattice,
    index_rows,
    write_result,
)

import pathseg
from pathseg.measurement import objects, tumour_bed
from pathseg.measurement.object_separation import separate_objects
from pathseg.measurement.segment_distances import compute_segment_distances
from pathseg.settings.schema import MeasurementSettings

CENTRE = (1210, 990)
RADIUS = 600


def draw_disc(x, y):
    return np.where(np.hypot(x - CENTRE[0], y - CENTRE[1]) < RADIUS, TUMOUR, STROMA)


def assert_values(rows, expected_values):
    values = {key: rows[key]["value"] for key in expected_values}
    assert values == pytest.approx(expected_values, rel=0.01)


def test_segment_distances_equal_those_of_geos():
    generator = np.random.default_rng(0)
    segments = generator.uniform(0, 100, (37, 2, 2))
    points = generator.uniform(-50, 150, (200, 2))
    expected = shapely.distance(shapely.points(points), shapely.multilinestrings(segments))
    np.testing.assert_allclose(compute_segment_distances(points, segments), expected)


@pytest.mark.parametrize(
    ("size", "mpp", "is_coarse"),
    [((1200, 1000), (2, 2), False), ((2400, 800), (1, 2.5), False), ((1200, 1000), (2, 2), True)],
    ids=["square", "anisotropic", "pyramid"],
)
def test_disc_has_its_analytic_measures(tmp_path, monkeypatch, size, mpp, is_coarse):
    if is_coarse:
        monkeypatch.setattr(tumour_bed, "_MAX_FINE_PIXELS", 1000)
    result = write_result(tmp_path / "a", draw_disc, size=size, mpp=mpp)
    points = generate_lattice(2400, 2000, 12.5)
    is_immune = np.hypot(*(points - CENTRE).T) > RADIUS
    add_cells(result, points, classes=is_immune.astype(int))
    roi = shapely.box(*np.divide((CENTRE[0], 0, 2400, 2000), mpp * 2))
    roi_path = write_geojson(tmp_path / "roi.geojson", ("right", roi))

    rows = index_rows(pathseg.measure(tmp_path, margin_um=200, roi=roi_path))

    assert_values(
        rows,
        {
            ("slide", "all", "area"): 4.8,
            ("slide", "tumour", "fraction"): pi * 0.36 / 4.8,
            ("slide", "all", "tumour_stroma_ratio"): 1 - pi * 0.36 / 4.8,
            ("right", "tumour", "area"): pi * 0.18,
            ("right", "all", "cell_density"): 6400,
            ("tumour_bed", "all", "area"): pi * 0.36,
            ("tumour_bed", "epithelial", "cell_density"): 6400,
            ("inner_margin", "all", "area"): pi * (0.36 - 0.16),
            ("inner_margin", "all", "cell_density"): 6400,
            ("outer_margin", "all", "area"): pi * (0.64 - 0.36),
            ("outer_margin", "immune", "cell_density"): 6400,
            ("invasive_margin", "all", "area"): pi * (0.64 - 0.16),
            ("invasive_margin", "all", "stromal_lymphocyte_density"): 6400,
            ("tumour", "all", "cell_count"): np.count_nonzero(~is_immune),
        },
    )
    distances = pyarrow.csv.read_csv(result / "cell-distances.csv")["distance_um"].to_numpy()
    np.testing.assert_allclose(distances, np.hypot(*(points - CENTRE).T) - RADIUS, atol=3)


def test_bed_joins_nests_and_has_a_margin_only_against_tissue(tmp_path):
    def draw_resection(x, y):
        labels = np.where((x < 1000) & ((y // 100 % 3 != 1) | (x > 960)), TUMOUR, STROMA)
        labels = np.where(np.hypot(x - 2000, y - 1000) < 8, TUMOUR, labels)  # a false positive
        return np.where((x < 200) | (y < 200) | (y > 1800), 0, labels)

    write_result(tmp_path / "a", draw_resection)
    rows = index_rows(pathseg.measure(tmp_path, margin_um=300))
    assert_values(
        rows,
        {
            ("tumour_bed", "all", "area"): 0.8 * 1.6,
            ("tumour_bed", "all", "tumour_stroma_ratio"): 0.76 * 0.5 / (0.8 * 1.6),
            ("inner_margin", "all", "area"): 0.3 * 1.6,
            ("outer_margin", "all", "area"): 0.3 * 1.6,
        },
    )


def test_space_is_no_tissue_and_an_infiltrate_is_stroma_for_lymphocytes(tmp_path):
    def draw_stripes(x, _):
        return np.array([TUMOUR, STROMA, LYMPHOID, SPACE])[(x // 100).astype(int)]

    result = write_result(tmp_path / "a", draw_stripes, size=(200, 500))
    add_cells(result, generate_lattice(100, 1000, 10) + np.array([200, 0]), classes=1)
    assert_values(
        index_rows(pathseg.measure(tmp_path)),
        {
            ("slide", "all", "area"): 0.3,
            ("slide", "space", "area"): 0.1,
            ("slide", "tumour", "fraction"): 1 / 3,
            ("slide", "all", "tumour_stroma_ratio"): 0.5,
            ("slide", "all", "cell_density"): 1000 / 0.3,
            ("slide", "all", "stromal_lymphocyte_density"): 1000 / 0.2,
            ("slide", "all", "intratumoural_lymphocyte_density"): 0,
        },
    )


@pytest.mark.parametrize("mpp", [(1, 1), (0.8, 1.25)])
def test_objects_are_separated_and_joined_across_tiles(tmp_path, monkeypatch, mpp):
    def draw_glands(x, y):
        ring_distances = np.hypot(x - 256, y - 250)
        is_gland = (ring_distances < 100) | (np.hypot((x - 600) / 150, (y - 200) / 60) < 1)
        is_gland |= (np.hypot(x - 300, y - 600) < 80) | (np.hypot(x - 455, y - 600) < 80)
        is_gland |= np.hypot(x - 700, y) < 50
        return np.where(ring_distances < 60, SPACE, np.where(is_gland, TUMOUR, STROMA))

    monkeypatch.setattr(objects, "TILE_SIZE", 256)
    size = tuple(round(800 / length) for length in mpp)
    result = write_result(tmp_path / "a", draw_glands, size=size, mpp=mpp)
    add_cells(result, [(256, 170), (256, 330), (600, 200), (50, 50)], classes=[0, 1, 0, 1])

    rows = index_rows(pathseg.measure(tmp_path, objects="Tumour"))

    assert rows["slide", "tumour", "object_count"]["value"] == 5
    table = pyarrow.csv.read_csv(result / "objects.csv").sort_by("x")
    ring, left_disc, right_disc, ellipse, half_disc = table.to_pylist()
    for row, expected in [
        (ring, {"area_um2": pi * 1e4, "lumen_fraction": 0.36, "perimeter_um": 200 * pi}),
        (ring, {"x": 256 / mpp[0], "circularity": 1, "cell_count": 2, "immune_cell_count": 1}),
        (ellipse, {"major_axis_um": 300, "minor_axis_um": 120, "solidity": 1, "cell_count": 1}),
        (left_disc, {"area_um2": pi * 6400, "lumen_fraction": 0, "cell_count": 0}),
        (right_disc, {"area_um2": pi * 6400}),
    ]:
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=0.01)
    assert half_disc["is_truncated"] and not ring["is_truncated"]


def test_lumen_may_be_open_but_a_cleft_or_enclosed_stroma_is_none():
    labels = np.full((100, 300), STROMA, np.uint8)
    labels[:60, 10:70] = labels[20:80, 90:190] = labels[20:80, 220:280] = TUMOUR
    labels[:40, 30:50] = SPACE  # a lumen that the image's edge cuts
    labels[20:80, 135:145] = SPACE  # a cleft between two glands
    labels[45:55, 245:255] = STROMA
    object_ids, is_lumen = separate_objects(
        labels,
        object_labels=[TUMOUR],
        lumen_labels=[SPACE],
        pixel_um=(1, 1),
        settings=MeasurementSettings(),
    )
    assert object_ids.max() == 4
    assert is_lumen.sum() == is_lumen[:40, 30:50].sum() == 800
