"""The preset `multispectral` on simulated fluorescence, against the best classifier of pixels."""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

import pathseg
from systems import Context, Row

SIDE = 192
IMAGE_COUNT = 5
CLASS_COUNT = 4  # three tissue compartments, and nuclei
BANDS = np.linspace(0, 1, 8)
EMISSION_PEAKS = np.array([0.2, 0.4, 0.6, 0.8])  # one dye per class; their spectra overlap
EMISSION_WIDTH = 0.2
PEAK_PHOTONS = 12
AUTOFLUORESCENCE_PHOTONS = 20
NUCLEUS_COUNT = 60
SEEDS = {"val": 1, "test": 2}


def draw_smooth_noise(rng: np.random.Generator, sigma: float) -> np.ndarray:
    noise = cv2.GaussianBlur(rng.normal(size=(SIDE, SIDE)), (0, 0), sigma)
    return (noise - noise.mean()) / noise.std()


def simulate_image(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return an 8-band image, with uneven staining, optical blur and shot noise, and its labels."""
    labels = np.argmax([draw_smooth_noise(rng, 10) for _ in range(3)], axis=0).astype(np.uint8)
    for x, y in rng.integers(SIDE, size=(NUCLEUS_COUNT, 2)).tolist():
        axes = rng.integers(3, 8, 2).tolist()
        cv2.ellipse(labels, (x, y), axes, rng.uniform(0, 180), 0, 360, 3, -1)
    spectra = np.exp(-(((BANDS - EMISSION_PEAKS[:, None]) / EMISSION_WIDTH) ** 2) / 2)
    staining = np.exp(0.2 * draw_smooth_noise(rng, 3))[..., None]
    photons = PEAK_PHOTONS * spectra[labels] * staining + AUTOFLUORESCENCE_PHOTONS
    return rng.poisson(cv2.GaussianBlur(photons, (0, 0), 0.7)).astype(np.uint16), labels


def compute_matched_accuracy(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Return the accuracy under the best one-to-one naming of the unsupervised classes."""
    confusion = np.zeros((predicted.max() + 1, CLASS_COUNT))
    np.add.at(confusion, (predicted, truth), 1)
    return confusion[linear_sum_assignment(confusion, maximize=True)].sum() / truth.size


def measure_rows(context: Context) -> Iterator[Row]:
    rng = np.random.default_rng(SEEDS[context.split])
    accuracies = []
    for _ in range(IMAGE_COUNT):
        image, truth = simulate_image(rng)
        prediction = pathseg.predict(
            image, config="multispectral", classes=CLASS_COUNT, workers=context.workers
        )
        # No unsupervised Gaussian mixture can beat one that is fitted to the true labels.
        pixels = image.reshape(-1, len(BANDS))
        baseline = QuadraticDiscriminantAnalysis().fit(pixels, truth.ravel())
        field_accuracy = compute_matched_accuracy(prediction.labels, truth)
        accuracies.append((baseline.score(pixels, truth.ravel()), field_accuracy))
    without_field, with_field = np.mean(accuracies, axis=0)
    yield Row(
        paper="Xu 2009",
        command="`segment --config multispectral`",
        metric="8 simulated bands: accuracy",
        without_field=without_field,
        with_field=with_field,
    )
