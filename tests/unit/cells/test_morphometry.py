import numpy as np
import shapely
from skimage import measure

from pathseg.cells.morphometry import measure_shapes
from pathseg.cells.outlines import rasterise_outlines


def test_measurements_equal_those_of_shapely_and_scikit_image():
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    ellipse = (80 * np.cos(angles) + 30j * np.sin(angles)) * np.exp(0.5j) + 100 + 110j
    outline = np.c_[ellipse.real, ellipse.imag]
    offset = 1e5  # as on a slide, where moments about the origin would lose precision
    polygon = shapely.Polygon(outline)
    (region,) = measure.regionprops(rasterise_outlines(outline[None], (220, 220)))
    expected = [offset + 100, offset + 110, polygon.area, polygon.length]
    expected += [region.axis_major_length, region.axis_minor_length, np.degrees(0.5)]
    np.testing.assert_allclose(
        np.ravel(measure_shapes(outline[None] + offset)), expected, rtol=2e-3
    )
