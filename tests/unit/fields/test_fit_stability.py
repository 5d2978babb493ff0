"""Fitting a mixture and smoothing its labels do not depend on orientation or cluster size."""

import numpy as np
import pytest
from support.class_images import generate_continuum, generate_texture

from pathseg import fields
from pathseg.fields.mixtures.k_means import Histogram, choose_cluster_count, iterate_clusterings
from pathseg.fields.solvers.threshold_dynamics import get_smoothing_radius, smooth_labels
from pathseg.preprocessing.colour_spaces import compute_colour_features


@pytest.mark.parametrize("classes", ["auto", 4])
def test_class_fractions_are_stable_under_flips_rotations_and_crops(classes):
    features = compute_colour_features(generate_continuum((300, 320)), "lab")
    fractions = []
    for variant in (features, features[:, ::-1], np.rot90(features), features[5:, 3:-4]):
        fit = fields.fit_hmrf(variant, classes=classes, covariance="shared")
        labels = smooth_labels(fit.costs(variant), 8 * fit.coupling)
        fractions.append(np.bincount(labels.ravel()) / labels.size)
    assert len({len(class_fractions) for class_fractions in fractions}) == 1
    assert np.ptp(fractions, axis=0).max() < 0.03


@pytest.mark.parametrize("sizes", [(500, 500), (900, 80, 20), (200,) * 5, (400, 50, 300, 250)])
def test_separate_clusters_are_counted_and_located_whatever_their_sizes(sizes):
    expected = np.array([[0, 0], [30, 5], [55, 40], [80, 0], [110, 30]])[: len(sizes)]
    pixels = np.random.default_rng(0).normal(np.repeat(expected, sizes, axis=0), 2)
    histogram = Histogram.from_pixels(pixels.astype(np.float32))
    assert choose_cluster_count(histogram, np.full(2, 4.0)) == len(sizes)
    centres = list(iterate_clusterings(histogram))[len(sizes) - 1].centres
    np.testing.assert_allclose(centres[centres[:, 0].argsort()], expected, atol=1.5)


def test_smoothed_labels_are_symmetric_and_have_the_stated_range():
    costs = np.dstack([generate_texture(seed, (120, 90), 1) for seed in range(3)]).astype("f")
    labels = smooth_labels(costs, 16)
    np.testing.assert_array_equal(smooth_labels(costs[::-1, ::-1], 16), labels[::-1, ::-1])
    np.testing.assert_array_equal(
        smooth_labels(costs[: 50 + get_smoothing_radius(16)], 16)[:50], labels[:50]
    )
    np.testing.assert_array_equal(smooth_labels(costs, 0), costs.argmin(axis=2))
    field = fields.grid_field(costs, weight=2, connectivity=8)
    energy = fields.energy(field, fields.solve(field, solver="icm", initial=labels))
    assert energy < fields.energy(field, fields.solve(field, solver="icm"))
