import numpy as np
import pytest

from pathseg.cells.restaining import Restainer, Restaining
from pathseg.cells.stain_vectors import STANDARD_VECTORS, StainVectors, estimate_stain_vectors

OTHER_LAB = StainVectors.from_densities((0.76, 0.59, 0.27), (0.2, 0.45, 0.87))


def generate_densities(vectors, mixtures):
    """Return noisy RGB densities of each of `mixtures`: pairs of haematoxylin and DAB."""
    generator = np.random.default_rng(0)
    amounts = np.repeat(mixtures, 1000, axis=0)
    densities = amounts * generator.uniform(0.8, 1.2, (len(amounts), 1)) @ np.array(vectors)
    return densities + generator.normal(0, 0.005, densities.shape)


def test_vectors_of_another_lab_are_recovered():
    densities = generate_densities(OTHER_LAB, [(0.5, 0), (0.4, 0.4), (0, 0.6)])
    np.testing.assert_allclose(estimate_stain_vectors(densities), OTHER_LAB, atol=0.015)


def test_negative_slide_keeps_the_standard_dab_vector():
    vectors = estimate_stain_vectors(generate_densities(OTHER_LAB, [(0.3, 0), (0.8, 0)]))
    np.testing.assert_array_equal(vectors.dab, STANDARD_VECTORS.dab)
    np.testing.assert_allclose(vectors.haematoxylin, OTHER_LAB.haematoxylin, atol=0.02)


@pytest.mark.parametrize("mixture", [(0.9, 0.2), (0.3, 1.0), (0, 0)])
def test_mixture_of_the_standard_stains_is_not_taken_for_a_stain(mixture):
    vectors = estimate_stain_vectors(generate_densities(STANDARD_VECTORS, [mixture]))
    np.testing.assert_array_equal(vectors, STANDARD_VECTORS)


@pytest.mark.parametrize("colour", [(0.5, 0.1, 0.5), (0.05, 0.6, 0.3), (0.5, 0.5, 0.5)])
def test_ink_and_carbon_are_not_taken_for_dab(colour):
    densities = np.r_[generate_densities(STANDARD_VECTORS, [(0.5, 0)]), np.tile(colour, (300, 1))]
    np.testing.assert_array_equal(estimate_stain_vectors(densities).dab, STANDARD_VECTORS.dab)


@pytest.mark.parametrize("counterstain_density", [0.25, 0.9])
def test_restaining_normalises_the_counterstain_and_removes_dab(counterstain_density):
    white = np.full(3, 240.0)
    densities = np.array([(counterstain_density, 0), (counterstain_density, 0.8)]) @ np.array(
        OTHER_LAB
    )
    restainer = Restainer(
        Restaining(0.6, max_density=100),
        vectors=OTHER_LAB,
        white=white,
        sample=np.repeat(densities, 100, axis=0),
    )
    restained = restainer.restain_image(np.rint(white * 10**-densities).astype(np.uint8)[None])
    expected = white * 10 ** (-0.6 * STANDARD_VECTORS.haematoxylin)
    np.testing.assert_allclose(restained[0], [expected, expected], atol=4)
