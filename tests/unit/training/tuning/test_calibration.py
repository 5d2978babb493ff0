"""The calibration of a cell model's detection confidence."""

import numpy as np
from scipy.special import expit

from pathseg.cells.detection_evidence import EVIDENCE_COUNT, measure_detection_evidence
from pathseg.training.tuning.calibration import fit_detection_calibration


def test_calibration_recovers_the_true_probabilities():
    rng = np.random.default_rng(0)
    evidence = rng.normal(size=(20_000, EVIDENCE_COUNT)).astype(np.float32)
    expected = expit(evidence @ rng.normal(size=EVIDENCE_COUNT) + 1)
    calibration = fit_detection_calibration(evidence, rng.random(len(expected)) < expected)
    assert np.abs(calibration.compute_confidence(evidence) - expected).mean() < 0.01


def test_calibration_without_false_detections_stays_finite():
    evidence = np.random.default_rng(0).normal(4, 3, (50, EVIDENCE_COUNT)).astype(np.float32)
    calibration = fit_detection_calibration(evidence, np.ones(50, bool))
    assert 0.9 < calibration.compute_confidence(evidence).mean() < 1
    assert fit_detection_calibration(evidence[:5], np.ones(5, bool)) is None


def test_evidence_of_a_disc():
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    outline = 200.5 + 100 * np.c_[np.cos(angles), np.sin(angles)]
    radii = np.hypot(*np.ogrid[-200:201, -200:201]).astype(np.float32) / 10
    (evidence,) = measure_detection_evidence(outline[None], 7 - radii, 1 - radii / 20, mpp=0.05)
    log_area = np.log(np.pi * 5**2 / 30)
    expected = [(7 + 8 * 2) / 9, 2, 1, 0.5, log_area, log_area**2]
    np.testing.assert_allclose(evidence, expected, rtol=0.06)
