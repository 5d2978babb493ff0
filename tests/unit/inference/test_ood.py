"""The out-of-distribution tests, against SciPy and on features whose answer is known."""

import json
import pickle
import shutil

import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis
from support.slides import make_tissue_texture

from pathseg.errors import UsageError
from pathseg.inference.bundle import load_bundle
from pathseg.inference.model import Model
from pathseg.inference.ood import PatchFeatures, encode_patches, has_texture, standardise_stain
from pathseg.training.ood.estimators import fit_classifier, fit_density

PATCH = make_tissue_texture(128, 128)


def build_features(values):
    """Return patches of one square each."""
    return PatchFeatures(values=np.float32(values)[:, None], weights=np.ones((len(values), 1), "f"))


def test_density_score_is_the_mahalanobis_distance():
    rng = np.random.default_rng(0)
    mixing = np.diag([1, 2, 1.5]) + 0.4
    samples = rng.normal(size=(2000, 3)) @ mixing + 50
    queries = rng.normal(50, 5, (20, 3))
    precision = np.linalg.inv(np.cov(samples.T))
    expected = [mahalanobis(query, samples.mean(axis=0), precision) for query in queries]
    scores = fit_density(build_features(samples)).compute_scores(build_features(queries))
    np.testing.assert_allclose(scores * np.sqrt(3), expected, rtol=0.03)


def test_classifier_finds_outliers_amid_the_training_data():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, 2000)
    ring = 10 + 3 * np.c_[np.cos(angles), np.sin(angles)]
    centre = rng.normal(10, 0.5, (2000, 2))
    classifier = fit_classifier(build_features(ring[::2]), build_features(centre[::2]), limit=0)
    assert (classifier.compute_scores(build_features(ring[1::2])) < 0).all()
    assert (classifier.compute_scores(build_features(centre[1::2])) > 0).mean() > 0.97


def test_standardised_stain_ignores_the_stain_density():
    pale = np.uint8(255 * np.sqrt(PATCH / 255))
    assert np.abs(pale - PATCH.astype(int)).mean() > 30
    assert np.abs(standardise_stain(pale) - standardise_stain(PATCH).astype(int)).mean() < 5


def test_glass_has_no_weight():
    patch = PATCH.copy()
    patch[:, 64:] = 240
    square_columns = np.broadcast_to(np.float32(range(4))[:, None], (1, 4, 4, 1))
    features = encode_patches(lambda _: {"features": square_columns}, [patch])
    assert features.compute_means().item() == pytest.approx(0.5)
    assert has_texture(patch)
    assert not has_texture(np.full_like(patch, 240))


def test_detector_survives_pickling():
    detector = Model.from_bundle(load_bundle("epithelium"), "int8").ood_detector.features
    noise = np.random.default_rng(0).integers(0, 256, PATCH.shape, np.uint8)
    assert detector.test_patches([noise]).is_rejected
    assert pickle.loads(pickle.dumps(detector)).test_patches([noise]).is_rejected


@pytest.mark.parametrize("damage", ["deleted encoder", "fewer features"])
def test_damaged_detector_is_refused(tmp_path, damage):
    directory = shutil.copytree(load_bundle("epithelium").directory, tmp_path / "model")
    if damage == "deleted encoder":
        (directory / "ood-encoder.onnx").unlink()
    else:
        values = json.loads((directory / "trust.json").read_text())
        values["distribution"]["density"]["whitening"]["weights"].pop()
        (directory / "trust.json").write_text(json.dumps(values))
    with pytest.raises(UsageError, match=r"ood-encoder.onnx: .* Copy the whole bundle again"):
        Model.from_bundle(load_bundle(directory), "int8")
