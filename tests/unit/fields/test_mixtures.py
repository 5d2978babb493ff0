import numpy as np
import pytest
from scipy import ndimage, optimize, stats

from pathseg import fields
from pathseg.fields.mixtures.fuzzy_c_means import compute_memberships, fit_fuzzy_mixture
from pathseg.fields.mixtures.patch_sample import PatchSample

MEANS = np.array([[20.0, 30, 10], [40, 35, 30], [45, 60, 40]])
STANDARD_DEVIATIONS = np.array([4.0, 6, 8])


def sample_hidden_mrf(coupling=0.35, shape=(200, 200), class_count=3):
    """Return labels that are drawn from a Potts prior, and an image that is drawn from them."""
    prior = fields.grid_field(np.zeros((*shape, class_count)), weight=coupling, connectivity=8)
    rng = np.random.default_rng(0)
    labels = fields.sample(prior, iterations=150, initial=rng.integers(class_count, size=shape))
    return labels, rng.normal(MEANS[labels], STANDARD_DEVIATIONS[labels, None])


def make_noisy_stripes():
    """Return the labels and the image of three wide stripes with strong noise."""
    labels = np.repeat(np.arange(3), 40)[None].repeat(96, axis=0)
    return labels, np.random.default_rng(0).normal(MEANS[labels], 12)


@pytest.mark.parametrize("coupling", [0.0, 0.2, 0.4])
def test_em_recovers_the_generating_parameters(coupling):
    labels, image = sample_hidden_mrf(coupling)
    mixture = fields.fit_hmrf(image, classes=3)
    expected_covariances = STANDARD_DEVIATIONS[:, None, None] ** 2 * np.eye(3)
    np.testing.assert_allclose(mixture.means, MEANS, atol=0.4)
    np.testing.assert_allclose(mixture.covariances, expected_covariances, atol=3)
    assert mixture.coupling == pytest.approx(coupling, abs=0.04)
    assert np.mean(fields.solve(mixture.field(image)) == labels) > 0.96


@pytest.mark.parametrize("class_count", [2, 3])
def test_auto_recovers_the_class_count(class_count):
    _, image = sample_hidden_mrf(class_count=class_count)
    assert len(fields.fit_hmrf(image).means) == class_count


def test_coupling_compensates_for_correlated_noise():
    labels, _ = make_noisy_stripes()
    white_noise = np.random.default_rng(0).normal(0, 45, (*labels.shape, 3))
    image = MEANS[labels] + ndimage.gaussian_filter(white_noise, (1.5, 1.5, 0))
    mixture = fields.fit_hmrf(image, classes=3, covariance="shared")
    assert mixture.coupling > 4
    assert np.mean(fields.solve(mixture.field(image)) == labels) > 0.98


def test_costs_are_negative_gaussian_log_densities():
    _, image = sample_hidden_mrf(shape=(30, 41))
    mixture = fields.fit_hmrf(image, classes=3)
    log_densities = [
        stats.multivariate_normal(mean, covariance).logpdf(image)
        for mean, covariance in zip(mixture.means, mixture.covariances, strict=True)
    ]
    expected = mixture.biases - np.dstack(log_densities) - 1.5 * np.log(2 * np.pi)
    np.testing.assert_allclose(mixture.costs(image), expected, rtol=1e-4, atol=1e-4)


def test_noiseless_image_with_a_tiny_class_is_labelled_exactly():
    image = np.zeros((300, 300), np.uint16)
    image[:, 100:] = 900
    image[150:153, 40:43] = 60_000
    mask = np.zeros(image.shape, bool)
    mask[101:] = True
    mixture = fields.fit_hmrf(image, classes=3, mask=mask)
    np.testing.assert_array_equal(fields.solve(mixture.field(image)), np.digitize(image, [1, 1000]))


@pytest.mark.parametrize(
    ("image", "pattern"),
    [
        (np.ones((20, 20, 3)), "3 classes.*only 1.*blank"),
        (np.eye(20), "3 classes.*only 2.*fewer"),
        (np.full((20, 20), np.nan), "^image.*NaN"),
        (np.random.default_rng(0).random((3, 90, 100)), r"moveaxis\(image"),
    ],
)
def test_image_that_cannot_be_fitted_is_rejected(image, pattern):
    with pytest.raises(ValueError, match=pattern):
        fields.fit_hmrf(image, classes=3)


def test_memberships_at_weight_zero_satisfy_the_fuzzy_c_means_equations():
    _, image = make_noisy_stripes()
    memberships = fields.fuzzy_c_means(image, classes=3, weight=0).reshape(-1, 3)
    pixels = image.reshape(-1, 3)
    centres = memberships.T**2 @ pixels / (memberships**2).sum(axis=0)[:, None]
    inverse_costs = 1 / np.square(pixels[:, None] - centres).sum(axis=2)
    expected = inverse_costs / inverse_costs.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(memberships, expected, atol=0.02)


@pytest.mark.parametrize("class_count", [3, 8, 11])
def test_memberships_converge_to_a_fixed_point_of_the_spatial_update(class_count):
    _, stripes = make_noisy_stripes()
    image = np.float32(stripes[:20, 30:50])
    patches = PatchSample.from_image(image, np.ones((20, 20), bool))
    mixture = fit_fuzzy_mixture(patches, classes=class_count, weight=0.5, connectivity=8, seed=0)
    memberships = compute_memberships(image, mixture, iterations=300)
    squares = memberships**2
    support = ndimage.uniform_filter(squares, (3, 3, 1), mode="constant") * 9 - squares
    penalties = 0.5 * (support.sum(axis=2, keepdims=True) - support)
    inverse_costs = 1 / (mixture.distances(image) + penalties)
    expected = inverse_costs / inverse_costs.sum(axis=2, keepdims=True)
    np.testing.assert_allclose(memberships, expected, atol=1e-4)


def test_spatial_models_are_more_accurate_than_pixelwise_classification():
    ground_truth, image = make_noisy_stripes()
    mixture = fields.fit_hmrf(image, classes=3)
    costs = mixture.costs(image)
    regions = fields.superpixels(image, colour_sigma=60)
    labels_by_model = {
        "fuzzy c-means": fields.fuzzy_c_means(image, classes=3).argmax(axis=2),
        "hidden fields": fields.hidden_fields(mixture.probabilities(image)).argmax(axis=2),
        "superpixels": fields.solve(fields.region_field(costs, regions))[regions],
    }
    assert np.mean(costs.argmin(axis=2) == ground_truth) < 0.85
    for model, labels in labels_by_model.items():
        assert np.mean(labels == ground_truth) > 0.96, model


def test_hidden_fields_reach_the_minimum_of_a_general_optimiser():
    likelihood = np.random.default_rng(0).uniform(0.05, 0.95, (4, 5))  # of class 0

    def compute_objective(soft_labels):
        soft_labels = soft_labels.reshape(likelihood.shape)
        gradient_y = np.diff(soft_labels, axis=0, append=soft_labels[-1:])
        gradient_x = np.diff(soft_labels, axis=1, append=soft_labels[:, -1:])
        total_variation = np.sqrt(2 * (gradient_y**2 + gradient_x**2) + 1e-9).sum()
        mixed_likelihood = likelihood * soft_labels + (1 - likelihood) * (1 - soft_labels)
        return 0.3 * total_variation - np.log(mixed_likelihood).sum()

    probabilities = np.dstack([likelihood, 1 - likelihood])
    actual = fields.hidden_fields(probabilities, weight=0.3, iterations=2000)
    optimum = optimize.minimize(
        compute_objective, likelihood.ravel(), bounds=[(0, 1)] * likelihood.size, method="SLSQP"
    )
    assert compute_objective(actual[..., 0]) == pytest.approx(optimum.fun, abs=0.01)


@pytest.mark.parametrize("shape", [(1, 40), (15, 16), (33, 70)])
def test_hidden_fields_commute_with_transposition(shape):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(5), shape)
    soft_labels = fields.hidden_fields(probabilities, weight=0.5)
    transposed = fields.hidden_fields(probabilities.swapaxes(0, 1), weight=0.5)
    np.testing.assert_allclose(soft_labels, transposed.swapaxes(0, 1), atol=1e-4)
    np.testing.assert_allclose(soft_labels.sum(axis=2), 1, atol=1e-5)
