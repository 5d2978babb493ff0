import numpy as np
import pytest
import shapely
from scipy import sparse, spatial
from support.cells import generate_centres

from pathseg.cells import architecture
from pathseg.cells.graphs import build_delaunay_graph

POINTS = generate_centres((900, 900), gap=8) - 300  # they span several tiles


def test_edge_features_equal_those_of_scipy():
    features = architecture(POINTS, longest=15)
    triangles = spatial.Delaunay(POINTS).simplices
    edges = np.unique(np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0)
    lengths = np.linalg.norm(np.subtract(*POINTS[edges.T]), axis=1)
    adjacency = sparse.coo_array((lengths, edges.T), (len(POINTS), len(POINTS)))
    expected_lengths = {
        "delaunay_edge": lengths[lengths <= 15],
        "spanning_edge": sparse.csgraph.minimum_spanning_tree(adjacency).data,
    }
    for name, expected in expected_lengths.items():
        assert features[name]["count"] == pytest.approx(len(expected), abs=2)
        assert features[name]["mean"] == pytest.approx(expected.mean(), rel=1e-4)
        assert features[name]["sd"] == pytest.approx(expected.std(), rel=1e-3)
    assert features["delaunay_area"]["mean"] == pytest.approx(32, rel=0.03)


def test_voronoi_areas_equal_those_of_shapely():
    polygons = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(POINTS)))
    areas = build_delaunay_graph(POINTS, max_edge_length=15).voronoi_areas
    assert len(areas) > 0.7 * len(POINTS)
    differences, _ = spatial.KDTree(shapely.area(polygons)[:, None]).query(areas[:, None])
    assert differences.max() < 1e-3


@pytest.mark.parametrize(
    ("points", "edge_count"),
    [([], 0), ([[1, 2]], 0), ([[1, 2]] * 3, 0), ([[5 * index] * 2 for index in range(6)], 5)],
)
def test_degenerate_points_have_no_areas(points, edge_count):
    features = architecture(points)
    assert features["voronoi_area"] is features["delaunay_area"] is None
    assert (features["spanning_edge"] or {"count": 0})["count"] == edge_count


@pytest.mark.parametrize(
    ("points", "longest", "parameter"),
    [([[1, 2, 3]], 50, "points"), ([[1, np.nan]], 50, "points"), ([[1, 2]], 0, "longest")],
)
def test_invalid_argument_is_named(points, longest, parameter):
    with pytest.raises(ValueError, match=parameter):
        architecture(points, longest=longest)
