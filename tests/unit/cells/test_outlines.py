import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis.extra.numpy import arrays
from scipy import ndimage
from skimage import measure

from pathseg import fields
from pathseg.cells import refine_objects
from pathseg.cells.outlines import rasterise_outlines, round_outlines, trace_outlines


@given(arrays(bool, (12, 12)))
def test_every_object_gives_a_valid_polygon(mask):
    labels = measure.label(mask, connectivity=1).astype(np.int32)
    polygons = shapely.polygons(round_outlines(trace_outlines(labels) * 10))
    assert len(polygons) == labels.max()
    assert shapely.is_valid(polygons).all()


def test_outline_follows_the_level_set_with_sub_pixel_precision():
    y, x = np.mgrid[:40, :40] + 0.5
    level_set = (6.3 - np.hypot(x - 20.2, y - 17.7)).astype(np.float32)
    outlines = trace_outlines((level_set > 0).astype(np.int32), level_set)
    np.testing.assert_allclose(np.hypot(*(outlines[0] - (20.2, 17.7)).T), 6.3, atol=0.06)
    assert np.count_nonzero((rasterise_outlines(outlines, (40, 40)) > 0) != (level_set > 0)) <= 3


@pytest.mark.parametrize("contrast_sign", [1, -1])
def test_refinement_finds_the_edge_of_a_gland_across_a_gap(contrast_sign):
    y, x = np.mgrid[:200, :200]
    gland = np.hypot((x - 100) / 62, (y - 100) / 46) < 1
    image = gland + np.random.default_rng(0).normal(0, 0.3, gland.shape)
    image[92:108, 150:] = 1
    initial = (np.hypot(x - 104, y - 98) < 52) * 7
    refined = refine_objects(
        initial, contrast_sign * ndimage.gaussian_filter(image, 1.5), anchor=0.2
    )
    assert set(np.unique(refined)) == {0, 7}
    assert np.count_nonzero((refined > 0) != gland) < 0.3 * np.count_nonzero((initial > 0) != gland)


def test_outlines_of_the_wrong_shape_are_rejected():
    with pytest.raises(ValueError, match="outlines"):
        fields.radial_boundary(np.zeros((8, 8)), np.zeros((5, 2)))
