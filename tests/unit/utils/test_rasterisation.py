"""Polygon filling, against shapely."""

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.rasterisation import rasterise_geometry


@given(st.integers(0, 1000))
def test_a_pixel_is_inside_if_its_centre_is(seed):
    outline = shapely.Polygon(np.random.default_rng(seed).uniform(-20, 120, (9, 2)))
    area = shapely.make_valid(outline, method="structure", keep_collapsed=False)
    box = PixelBox(left=5, top=3, right=45, bottom=30)
    y, x = np.mgrid[box.slices] + 0.5
    expected = shapely.contains_xy(area, x * 2.1, y * 3.3)
    np.testing.assert_array_equal(rasterise_geometry(area, box, Spacing(2.1, 3.3)), expected)
