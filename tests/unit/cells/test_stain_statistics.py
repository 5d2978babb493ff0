"""Stain statistics of pixels that are composed by the Beer-Lambert law."""

import numpy as np
import pytest

from pathseg.cells.stain_statistics import measure_stain_statistics

WHITE = np.array([240.0, 236, 244])
HAEMATOXYLIN = np.array([0.651, 0.701, 0.290])
EOSIN = np.array([0.072, 0.990, 0.105])
DAB = np.array([0.269, 0.568, 0.778])


def measure(*densities):
    pixels = (WHITE * 10.0 ** -np.repeat(densities, 200, axis=0)).round().astype(np.uint8)
    return measure_stain_statistics(pixels, WHITE)


@pytest.mark.parametrize("stroma_count", [1, 4])
def test_he_intensities_do_not_depend_on_the_amount_of_stroma(stroma_count):
    statistics = measure(0.7 * HAEMATOXYLIN, *[0.3 * EOSIN] * stroma_count, np.zeros(3))
    assert statistics.name == "he"
    assert (statistics.haematoxylin_od, statistics.eosin_od) == pytest.approx((0.7, 0.3), abs=0.01)


def test_counterstain_is_measured_apart_from_dab():
    statistics = measure(0.2 * HAEMATOXYLIN, 0.8 * DAB + 0.5 * HAEMATOXYLIN)
    assert statistics.name == "ihc"
    assert (statistics.haematoxylin_od, statistics.dab_od) == pytest.approx((0.2, 0.4), abs=0.01)


def test_a_green_stain_is_another_stain_and_glass_has_none():
    assert measure(np.array([0.6, 0.1, 0.5])) == (
        "other",
        pytest.approx(0.4, abs=0.01),
        *[None] * 3,
    )
    assert measure(np.zeros(3)) is None
