"""The DAB of each compartment, and the compartment of a slide, on drawn cells."""

import numpy as np
import pytest
from support.cells import DAB, HAEMATOXYLIN, WHITE, build_circles, render_cells

from pathseg.cells.compartments import detect_compartment
from pathseg.cells.dab import measure_dab
from pathseg.cells.expansion import expand_nuclei
from pathseg.cells.stain_vectors import STANDARD_VECTORS

SHAPE = (40, 160)
CENTRES = [(20 + 40 * index, 20) for index in range(4)]
OUTLINES = build_circles(CENTRES, 7)


def measure_image(rgb):
    rays = expand_nuclei(OUTLINES, 10)
    return measure_dab(rgb, OUTLINES, rays, white=WHITE * 1.0, vectors=STANDARD_VECTORS, mpp=0.5)


def measure_cells(**densities):
    return measure_image(render_cells(SHAPE, CENTRES, **densities)).columns


def add_absorber(rgb, density):
    return np.rint(rgb * 10.0 ** -np.asarray(density)).astype(np.uint8)


def test_compartments_are_measured_separately():
    columns = measure_cells(
        nucleus=[0.5, 0, 0, 0], cytoplasm=[0, 0.4, 0, 0], membrane=[0, 0, 0.6, 0]
    )
    membrane_fraction = (14**2 - 11**2) / (17.5**2 - 7.5**2)  # of the cytoplasm's area
    np.testing.assert_allclose(columns["dab"], [0.5, 0, 0, 0], atol=0.01)
    np.testing.assert_allclose(columns["haematoxylin"], 0.5, atol=0.01)
    np.testing.assert_allclose(
        columns["dab_cytoplasm"], [0, 0.4, 0.6 * membrane_fraction, 0], atol=0.015
    )
    np.testing.assert_allclose(columns["dab_membrane"][1:], [0, 0.6, 0], atol=0.01)


def test_completeness_is_the_stained_fraction_of_the_membrane():
    fractions = [0, 0.5, 0.75, 1]
    columns = measure_cells(membrane=0.6, completeness=fractions)
    np.testing.assert_allclose(columns["membrane_completeness"], fractions, atol=1.01 / 24)
    np.testing.assert_allclose(columns["dab_ring"], [0, 0, 0.6, 0.6], atol=0.01)


@pytest.mark.parametrize(
    ("densities", "expected"),
    [
        ({"nucleus": 0.5}, "nucleus"),
        ({"nucleus": [0.8, 0.8, 0.8, 0], "cytoplasm": 0.14}, "nucleus"),
        ({"cytoplasm": 0.5}, "cytoplasm"),
        ({"membrane": 0.3}, "membrane"),
        ({"membrane": 1.0, "cytoplasm": 0.3, "nucleus": 0.25}, "membrane"),
        ({}, None),
    ],
)
def test_stained_compartment_is_detected(densities, expected):
    areas = {"area": np.full(4, 7.0**2), "cell_area": np.full(4, 17.0**2)}
    assert detect_compartment(measure_cells(**densities) | areas) == expected


def test_grey_dust_adds_no_dab_to_a_negative_nucleus():
    rgb = np.full((*SHAPE, 3), WHITE)
    rgb = add_absorber(rgb, 0.27 + 0.05 * HAEMATOXYLIN)
    assert measure_image(rgb).columns["dab"].max() < 0.02


@pytest.mark.parametrize(
    ("density", "is_pigment"),
    [([0.9, 1.0, 1.08], True), (1.8 * DAB, False), (0.8 * (HAEMATOXYLIN + DAB), False)],
)
def test_brownish_black_is_pigment_but_dense_dab_is_not(density, is_pigment):
    rgb = add_absorber(np.full((*SHAPE, 3), WHITE), density)
    assert measure_image(rgb).is_pigment.tolist() == [is_pigment] * 4


def test_expected_nuclear_stain_tolerates_dab_around_some_nuclei():
    densities = {"nucleus": [0.8, 0.8, 0.8, 0], "cytoplasm": [0, 0, 0, 0.8]}
    columns = measure_cells(**densities) | {"area": np.full(4, 49), "cell_area": np.full(4, 289)}
    assert detect_compartment(columns) == "cytoplasm"
    assert detect_compartment(columns, expects_nucleus=True) == "nucleus"
