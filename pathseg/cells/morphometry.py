"""The size and shape of outlines, from the exact moments of their polygons."""

import math
from typing import NamedTuple

import numpy as np

from pathseg.typing import Float64Array
from pathseg.utils.jit import kernel


class ShapeMeasurements(NamedTuple):
    """One value for each outline, in the outlines' units.

    The axes are those of the ellipse with the same second moments.
    """

    x: Float64Array  # of the centroid
    y: Float64Array
    area: Float64Array
    perimeter: Float64Array
    major_axis: Float64Array
    minor_axis: Float64Array
    orientation: Float64Array  # degrees from the x axis towards the y axis, from -90 to 90


_MEASUREMENT_COUNT = len(ShapeMeasurements._fields)


def measure_shapes(outlines: Float64Array) -> ShapeMeasurements:
    """Measure (N, vertices, 2) `outlines` of x and y."""
    return ShapeMeasurements(*_measure_polygons(np.ascontiguousarray(outlines, float)))


@kernel
def _measure_polygons(outlines: Float64Array) -> Float64Array:
    """Return a row for each field of `ShapeMeasurements`, by Green's theorem."""
    measurements = np.empty((_MEASUREMENT_COUNT, len(outlines)))
    for index, outline in enumerate(outlines):
        # Moments about a distant origin would lose their precision to cancellation.
        origin_x = outline[0, 0]
        origin_y = outline[0, 1]
        area = perimeter = 0.0
        moment_x = moment_y = moment_xx = moment_yy = moment_xy = 0.0
        for vertex in range(len(outline)):
            x0 = outline[vertex - 1, 0] - origin_x
            y0 = outline[vertex - 1, 1] - origin_y
            x1 = outline[vertex, 0] - origin_x
            y1 = outline[vertex, 1] - origin_y
            cross = x0 * y1 - x1 * y0
            area += cross / 2
            perimeter += math.hypot(x1 - x0, y1 - y0)
            moment_x += (x0 + x1) * cross / 6
            moment_y += (y0 + y1) * cross / 6
            moment_xx += (x0 * x0 + x0 * x1 + x1 * x1) * cross / 12
            moment_yy += (y0 * y0 + y0 * y1 + y1 * y1) * cross / 12
            moment_xy += (x0 * y1 + 2 * x0 * y0 + 2 * x1 * y1 + x1 * y0) * cross / 24
        centroid_x = moment_x / area
        centroid_y = moment_y / area
        variance_x = moment_xx / area - centroid_x * centroid_x
        variance_y = moment_yy / area - centroid_y * centroid_y
        covariance = moment_xy / area - centroid_x * centroid_y
        # The eigenvalues of the covariance matrix are their mean plus and minus this offset.
        mean_eigenvalue = (variance_x + variance_y) / 2
        eigenvalue_offset = math.hypot((variance_x - variance_y) / 2, covariance)
        orientation = math.atan2(2 * covariance, variance_x - variance_y) / 2
        measurements[0, index] = centroid_x + origin_x
        measurements[1, index] = centroid_y + origin_y
        measurements[2, index] = abs(area)
        measurements[3, index] = perimeter
        measurements[4, index] = 4 * math.sqrt(max(mean_eigenvalue + eigenvalue_offset, 0))
        measurements[5, index] = 4 * math.sqrt(max(mean_eigenvalue - eigenvalue_offset, 0))
        measurements[6, index] = math.degrees(orientation)
    return measurements
