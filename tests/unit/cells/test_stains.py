import numpy as np
from support.cells import HAEMATOXYLIN, WHITE

from pathseg.cells.stains import estimate_white_point, measure_mean_stains

RUIFROK_EOSIN = np.array([0.216, 0.801, 0.558])


def test_stains_are_unmixed_under_tinted_illumination():
    intensities = np.tile(WHITE * (1, 0.95, 0.85), (20, 20, 1))
    intensities[:10] *= 10 ** -(0.3 * HAEMATOXYLIN + 0.5 * RUIFROK_EOSIN)
    rgb = np.rint(intensities).astype(np.uint8)
    labels = np.zeros((20, 20), np.int32)
    labels[:10] = 1
    densities = measure_mean_stains(rgb, labels, object_count=1, white=estimate_white_point(rgb))
    np.testing.assert_allclose(densities, [[0.3, 0.5]], atol=0.015)
