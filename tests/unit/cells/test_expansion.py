import numpy as np
import pytest
import shapely
from support.cells import build_circles, generate_centres

from pathseg.cells.expansion import expand_nuclei


def expand_to_polygons(outlines, distance):
    return shapely.polygons(expand_nuclei(outlines, distance).compute_cell_outlines())


@pytest.mark.parametrize("aspect_ratio", [1, 2.5])
def test_isolated_nucleus_expands_by_the_distance(aspect_ratio):
    outlines = build_circles([(50, 50)], 6) * (aspect_ratio, 1)
    vertices = expand_nuclei(outlines, 10).compute_cell_outlines()[0]
    distances = shapely.distance(shapely.points(vertices), shapely.Polygon(outlines[0]))
    np.testing.assert_allclose(distances, 10, rtol=0.01)


def test_cells_are_the_voronoi_regions_of_equal_discs():
    centres = generate_centres((200, 200), gap=20)
    cells = expand_to_polygons(build_circles(centres, 6), 10)
    regions = shapely.voronoi_polygons(shapely.multipoints(centres), ordered=True).geoms
    expected = shapely.intersection(list(regions), shapely.buffer(shapely.points(centres), 16))
    assert shapely.contains(shapely.buffer(expected, 0.1), cells).all()
    assert (shapely.area(cells) > 0.95 * shapely.area(expected)).all()


def test_touching_nuclei_do_not_expand_into_each_other():
    outlines = np.concatenate([build_circles([(0, 0)], 12), build_circles([(16.8, 2.2)], 5)])
    first, second = expand_to_polygons(outlines, 10)
    assert first.intersection(second).area < 0.01 * second.area


def test_cell_of_a_concave_nucleus_is_valid_and_contains_it():
    crescent = shapely.Point(0, 0).buffer(10).difference(shapely.Point(7, 0).buffer(7))
    points = shapely.line_interpolate_point(crescent.exterior, np.arange(24) / 24, normalized=True)
    outline = shapely.get_coordinates(points)
    (cell,) = expand_to_polygons(outline[None], 10)
    assert cell.is_valid
    assert cell.contains(shapely.Polygon(outline))


def test_cells_depend_only_on_their_neighbours():
    outlines = build_circles(generate_centres((300, 100), gap=20), 6)
    y = outlines[:, :, 1].mean(axis=1)
    in_window = y < 200
    all_areas = shapely.area(expand_to_polygons(outlines, 10))
    window_areas = shapely.area(expand_to_polygons(outlines[in_window] + 1000.25, 10))
    np.testing.assert_allclose(window_areas[y[in_window] < 150], all_areas[y < 150], rtol=1e-5)
