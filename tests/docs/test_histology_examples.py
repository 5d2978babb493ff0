"""The histology scripts of examples/, on drawn inputs whose answers are known."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import shapely

import pathseg
from examples import gland_field, gland_rings, radial_mrf, superpixel_mrf
from examples.gland_objects import Glands

PALE, DARK = (210, 170, 200), (90, 60, 140)


def draw_disc(shape, x, y, radius):
    rows, columns = np.indices(shape) + 0.5
    return np.hypot(columns - x, rows - y) < radius


def render_mask(mask):
    noise = np.random.default_rng(0).normal(scale=4, size=(*mask.shape, 3))
    return (np.where(mask[..., None], DARK, PALE) + noise).astype(np.uint8)


@pytest.mark.parametrize("use_field", [False, True])
def test_superpixel_mrf_outlines_only_the_central_nucleus(use_field):
    nucleus = draw_disc((60, 72), 34, 30, 17)
    rgb = render_mask(nucleus | draw_disc((60, 72), 68, 8, 12))
    actual = superpixel_mrf.segment_nucleus(rgb, use_field=use_field)
    assert np.count_nonzero(actual != nucleus) < 0.08 * nucleus.sum()


def test_superpixel_mrf_finds_nothing_in_a_blank_image():
    assert not superpixel_mrf.segment_nucleus(np.full((20, 20, 3), 200, np.uint8)).any()


def test_radial_mrf_grows_a_small_outline_to_the_nucleus():
    nucleus = draw_disc((48, 48), 24, 24, 12)
    refined = radial_mrf.refine_nuclei(render_mask(nucleus), 3 * draw_disc((48, 48), 24, 24, 10))
    assert np.count_nonzero(refined != 3 * nucleus) < 0.08 * nucleus.sum()


@pytest.mark.parametrize("is_clockwise", [False, True])
def test_gland_ring_moves_to_the_edge_in_level_0_pixels(is_clockwise):
    expected = shapely.Point(150, 90).buffer(50)
    initial = shapely.orient_polygons(shapely.Point(151, 90).buffer(46), exterior_cw=is_clockwise)
    with pathseg.open_slide(render_mask(draw_disc((200, 260), 150, 90, 50)), mpp=0.7) as slide:
        actual = gland_rings.refine_outline(slide, initial)
    assert (actual ^ expected).area < 0.25 * (initial ^ expected).area


def test_tumour_fraction_excludes_the_lumen():
    regions = [
        SimpleNamespace(name="tumour", geometry=shapely.box(0, 0, 4, 10)),
        SimpleNamespace(name="mucosa", geometry=shapely.box(20, 0, 30, 10)),
    ]
    glands = Glands(
        SimpleNamespace(regions=regions),
        pd.DataFrame({"lumen_fraction": [0.2, 0]}),
        [shapely.box(0, 0, 10, 10), shapely.box(20, 0, 30, 10)],
    )
    assert gland_field.measure_tumour_fractions(glands).tolist() == [0.5, 0]


def test_gland_field_corrects_a_gland_among_neighbours_of_the_other_class():
    generator = np.random.default_rng(0)
    ring_edges = np.c_[np.arange(50), np.roll(np.arange(50), 1)]
    graphs = [
        gland_field.GlandGraph(generator.normal(mean, size=(50, 1)), ring_edges) for mean in (-1, 1)
    ]
    training_graph = gland_field.GlandGraph.concatenate(graphs)
    field = gland_field.GlandField.fit(training_graph, np.repeat([False, True], 50))
    graph = gland_field.GlandGraph(np.c_[[2, -0.4, 2, -0.4]], np.array([(0, 1), (1, 2)]))
    assert field.classify_glands(graph, edge_weight=0).tolist() == [True, False, True, False]
    assert field.classify_glands(graph).tolist() == [True, True, True, False]
    assert field.classify_glands(graph, malignant_weight=10).all()
