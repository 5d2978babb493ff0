"""The lattice and window CRFs, against pydensecrf and an explicit kernel matrix."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import softmax
from support.slides import make_tissue_texture

from pathseg.fields import dense_crf, window_crf
from pathseg.fields.dense.pydensecrf_backend import run_pydensecrf
from pathseg.fields.dense.window_crf import compute_window_taps

IMAGE = make_tissue_texture(150, 203)
SETTINGS = {"smooth_weight": 3, "smooth_sigma": 3, "edge_weight": 5, "colour_sigma": 13}


def make_noisy_logits(class_count):
    """Return noisy logits for classes that are the quantiles of the brightness of `IMAGE`."""
    brightness = cv2.GaussianBlur(IMAGE.mean(axis=2), (0, 0), 8)
    thresholds = np.quantile(brightness, np.arange(1, class_count) / class_count)
    ground_truth = np.digitize(brightness, thresholds)
    noise = np.random.default_rng(0).normal(size=(*ground_truth.shape, class_count))
    return (2 * np.eye(class_count)[ground_truth] + noise).astype(np.float32)


def run_reference_crf(
    probabilities, *, smooth_weight, smooth_sigma, edge_weight, edge_sigma, colour_sigma
):
    """Run pydensecrf on `IMAGE`, without pathseg's backend."""
    from pydensecrf.densecrf import DenseCRF2D
    from pydensecrf.utils import unary_from_softmax

    height, width, class_count = probabilities.shape
    crf = DenseCRF2D(width, height, class_count)
    crf.setUnaryEnergy(np.ascontiguousarray(unary_from_softmax(probabilities.transpose(2, 0, 1))))
    crf.addPairwiseGaussian(sxy=smooth_sigma, compat=smooth_weight)
    crf.addPairwiseBilateral(sxy=edge_sigma, srgb=colour_sigma, rgbim=IMAGE, compat=edge_weight)
    return np.asarray(crf.inference(5)).T.reshape(probabilities.shape)


@pytest.mark.pydensecrf
@pytest.mark.parametrize("class_count", [2, 3, 7])
@pytest.mark.parametrize("edge_sigma", [6, 40])
def test_labels_match_pydensecrf(class_count, edge_sigma):
    probabilities = softmax(make_noisy_logits(class_count), axis=2)
    expected = run_reference_crf(probabilities, edge_sigma=edge_sigma, **SETTINGS).argmax(axis=2)
    actual = dense_crf(probabilities, IMAGE, edge_sigma=edge_sigma, **SETTINGS).argmax(axis=2)
    assert np.mean(probabilities.argmax(axis=2) == expected) < 0.95
    assert np.mean(actual == expected) > 0.995


@pytest.mark.pydensecrf
@pytest.mark.parametrize("run_crf", [dense_crf, run_pydensecrf])
def test_edge_kernel_probabilities_match_pydensecrf(run_crf):
    probabilities = softmax(make_noisy_logits(3), axis=2)
    settings = SETTINGS | {"smooth_weight": 0, "edge_sigma": 8}
    actual = run_crf(probabilities, IMAGE, iterations=5, **settings)
    np.testing.assert_allclose(actual, run_reference_crf(probabilities, **settings), atol=5e-3)


def test_result_is_independent_of_thread_count_and_memory_layout():
    probabilities = softmax(make_noisy_logits(3), axis=2)
    read_only_fortran = np.asfortranarray(probabilities.astype(float))
    read_only_fortran.setflags(write=False)
    expected = dense_crf(probabilities, IMAGE, workers=1)
    actual = dense_crf(read_only_fortran, np.asfortranarray(IMAGE), workers=3)
    np.testing.assert_array_equal(actual, expected)


@given(st.integers(1, 70), st.integers(1, 40), st.integers(1, 3), st.floats(0.1, 500))
def test_output_is_normalised_for_any_shape(height, width, class_count, sigma):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(class_count), (height, width))
    refined = dense_crf(probabilities, IMAGE[:height, :width], edge_sigma=sigma, smooth_sigma=sigma)
    assert refined.min() >= 0
    np.testing.assert_allclose(refined.sum(axis=2), 1, atol=1e-4)


def test_zero_iterations_return_the_input():
    probabilities = softmax(make_noisy_logits(3), axis=2)
    actual = dense_crf(probabilities, IMAGE[..., 0], iterations=0)
    np.testing.assert_allclose(actual, probabilities, atol=1e-4)


@pytest.mark.parametrize(
    ("probabilities", "settings", "pattern"),
    [
        (make_noisy_logits(2), {}, "^probabilities.*softmax"),
        (np.full((2, 150, 203), 0.5), {}, "^guide.*moveaxis"),
        (np.full((150, 203, 2), np.nan), {}, "^probabilities.*NaN"),
        (np.full((150, 203), 0.5), {}, r"^probabilities.*\(150, 203\)"),
        (np.full((150, 203, 2), 0.5), {"edge_sigma": 0}, "^edge_sigma"),
        (np.full((150, 203, 2), 0.5), {"colour_sigma": 1e-9}, "^colour_sigma"),
    ],
)
def test_dense_crf_names_the_invalid_argument(probabilities, settings, pattern):
    with pytest.raises(ValueError, match=pattern):
        dense_crf(probabilities, IMAGE, **settings)


@given(
    st.integers(1, 12), st.integers(1, 20), st.integers(2, 4), st.floats(0.5, 8), st.integers(0, 3)
)
def test_window_crf_equals_mean_field_with_an_explicit_matrix(
    height, width, class_count, sigma, iterations
):
    weight = 1.5
    colour_sigma = 3
    rng = np.random.default_rng(1)
    logits = rng.normal(size=(height * width, class_count))
    guide = rng.normal(size=(height * width, 3))
    sites = np.indices((height, width)).reshape(2, -1).T
    spatial_weights = sum(
        np.exp(log_weight) * (sites[None] - sites[:, None] == offset).all(axis=2)
        for offset, log_weight in zip(*compute_window_taps(sigma), strict=True)
    )
    squared_distances = np.square(guide[None] - guide[:, None]).sum(axis=2)
    kernel = spatial_weights * np.exp(-squared_distances / 2 / colour_sigma**2)
    kernel /= np.sqrt(np.outer(kernel.sum(axis=0), kernel.sum(axis=0)))
    expected = logits
    for _ in range(iterations):
        expected = logits + weight * kernel @ softmax(expected, axis=1)

    shape = (height, width, -1)
    actual = window_crf(
        logits.reshape(shape),
        guide.reshape(shape),
        weight=weight,
        sigma=sigma,
        colour_sigma=colour_sigma,
        iterations=iterations,
    )
    np.testing.assert_allclose(actual, (expected - expected[:, :1]).reshape(shape), atol=0.03)


@pytest.mark.pydensecrf
def test_window_crf_approximates_pydensecrf_on_smooth_logits():
    logits = cv2.GaussianBlur(make_noisy_logits(2), (0, 0), 3)
    settings = SETTINGS | {"smooth_weight": 0, "edge_sigma": 5, "colour_sigma": 20}
    expected = run_reference_crf(softmax(logits, axis=2), **settings).argmax(axis=2)
    actual = window_crf(logits, IMAGE, weight=5, sigma=5, colour_sigma=20).argmax(axis=2)
    assert np.mean(actual != expected) < 0.4 * np.mean(logits.argmax(axis=2) != expected)


def test_certain_margin_skips_runs_with_little_effect_on_labels():
    logits = 4 * cv2.GaussianBlur(make_noisy_logits(2), (0, 0), 4)
    exhaustive = window_crf(logits, IMAGE)
    partial = window_crf(logits, IMAGE, certain_margin=4)
    assert np.mean(partial[..., 1] == logits[..., 1] - logits[..., 0]) > 0.2
    assert np.mean(exhaustive.argmax(axis=2) == partial.argmax(axis=2)) > 0.9995


def run_brute_force_crf(probabilities, guide, spacing, compatibility):
    """Run five parallel mean-field updates with the full matrices of `dense_crf`'s kernels."""
    grid_shape = probabilities.shape[:-1]
    positions = np.indices(grid_shape).reshape(len(grid_shape), -1).T * spacing
    colours = guide.reshape(len(positions), -1)

    def build_kernel(features):
        kernel = np.exp(-cdist(features, features, "sqeuclidean") / 2)
        return kernel / np.sqrt(np.outer(kernel.sum(axis=1), kernel.sum(axis=1)))

    kernel = build_kernel(positions / 1.5) + 3 * build_kernel(np.c_[positions / 3, colours / 20])
    unary = np.log(probabilities).reshape(len(positions), -1)
    beliefs = softmax(unary, axis=1)
    for _ in range(5):
        beliefs = softmax(unary - kernel @ beliefs @ np.transpose(compatibility), axis=1)
    return beliefs.reshape(probabilities.shape)


@pytest.mark.parametrize(
    ("grid_shape", "channel_count", "spacing"),
    [((5, 16, 14), 2, (4, 0.5, 1)), ((70, 14), 3, (0.5, 3))],
)
def test_spacing_and_compatibility_match_brute_force(grid_shape, channel_count, spacing):
    generator = np.random.default_rng(0)
    guide = generator.normal(100, 8, (*grid_shape, channel_count))
    guide[..., 7:, :] += 80
    probabilities = softmax(generator.normal(size=(*grid_shape, 3)), axis=-1)
    compatibility = np.array([[0, 0.3, 1.2], [0.8, 0, 0.2], [0.4, 1.0, 0]])
    settings = {"smooth_sigma": 1.5, "edge_sigma": 3, "edge_weight": 3}
    actual = dense_crf(
        probabilities, guide, spacing=spacing, compatibility=compatibility, **settings
    )

    def measure_error(spacing, compatibility):
        expected = run_brute_force_crf(probabilities, guide, spacing, compatibility)
        return np.abs(actual - expected).mean()

    error = measure_error(spacing, compatibility)  # of the lattice, which only approximates
    assert error < 0.01
    assert measure_error(spacing[::-1], compatibility) > 3 * error
    assert measure_error(spacing, compatibility.T) > 3 * error


def test_potts_matrix_gives_the_default_result():
    probabilities = softmax(make_noisy_logits(3), axis=2)
    actual = dense_crf(probabilities, IMAGE, compatibility=1 - np.eye(3))
    np.testing.assert_allclose(actual, dense_crf(probabilities, IMAGE), atol=5e-3)


def test_guide_from_0_to_1_is_equivalent_to_bytes_or_refused():
    probabilities = softmax(make_noisy_logits(2), axis=2)
    expected = dense_crf(probabilities, IMAGE)
    np.testing.assert_allclose(dense_crf(probabilities, IMAGE / 255), expected, atol=1e-2)
    with pytest.raises(ValueError, match="Divide colour_sigma by 255"):
        dense_crf(probabilities, IMAGE / 255, colour_sigma=13)
