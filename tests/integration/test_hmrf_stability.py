"""A hidden MRF's result does not depend on orientation, size, input order or staining strength."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support.class_images import generate_continuum, generate_texture

import pathseg
from pathseg.methods.tissue import hmrf_fitting

# Optical densities of nuclei, cytoplasm and lumen
DENSITIES = np.array([[1.3, 1.85, 0.85], [0.35, 0.95, 0.5], [0.04, 0.06, 0.04]])


def generate_section(
    seed: int, *, gains: tuple[float, ...] = (1, 1, 1), nucleus_threshold: float = 0.8
) -> tuple[np.ndarray, np.ndarray]:
    """Return labels from 1 and their image, with each channel's density times `gains`."""
    shape = (96, 112)
    labels = np.where(generate_texture(seed, shape, 8) > 0.7, 2, 1)
    labels[generate_texture(seed + 100, shape, 6) > nucleus_threshold] = 0
    noise = np.random.default_rng(seed).normal(0, 0.04, (*shape, 3))
    densities = DENSITIES[labels] * (1 + noise) * gains
    return labels + 1, (255 * np.exp(-densities)).round().astype(np.uint8)


def segment_all(sources: list, output_directory: Path, **options) -> list[pathseg.Result]:
    options = {"model": "hmrf", "classes": 3} | options
    outcomes = pathseg.segment_batch(sources, output_directory, **options)
    return [pathseg.open_result(outcome.folder) for outcome in outcomes if not outcome.error]


def test_one_more_row_above_a_megapixel_changes_no_other_label(tmp_path):
    image = cv2.resize(generate_continuum((251, 250)), (1000, 1001), interpolation=cv2.INTER_CUBIC)
    (smaller,) = segment_all([image[:1000]], tmp_path / "smaller")
    (larger,) = segment_all([image], tmp_path / "larger")
    assert np.mean(smaller.labels[:] == larger.labels[:1000]) > 0.97
    assert len(larger.regions) == pytest.approx(len(smaller.regions), rel=0.1)


def test_classes_are_structures_under_any_stain_and_input_order(tmp_path):
    sections = [
        generate_section(0),
        generate_section(1, gains=(0.45, 0.45, 0.5), nucleus_threshold=0),
        generate_section(2, gains=(1.4, 1.7, 1.5), nucleus_threshold=1.3),
        generate_section(3, nucleus_threshold=np.inf),
    ]
    images = [image for _, image in sections]
    results = segment_all(images, tmp_path / "forwards")
    for (expected, _), result in zip(sections, results, strict=True):
        assert np.mean(result.labels[:] == expected) > 0.98
    assert not (results[3].labels[:] == 1).any()

    paths = [tmp_path / f"{index}.png" for index in range(len(images))]
    for path, image in zip(paths, reversed(images), strict=True):
        Image.fromarray(image).save(path)
    assert (
        segment_all(paths, tmp_path / "backwards")[0].summary["model"]
        == results[0].summary["model"]
    )

    (bundle,) = (tmp_path / "forwards" / "hmrf-fits").iterdir()
    expected, unseen = generate_section(4, gains=(0.6, 0.7, 0.55))
    reused = segment_all([unseen, images[1]], tmp_path / "reused", model=bundle, classes=None)
    assert np.mean(reused[0].labels[:] == expected) > 0.98
    np.testing.assert_array_equal(reused[1].labels[:], results[1].labels[:])


def test_an_unreadable_input_is_named_in_the_results_of_the_fit(tmp_path):
    (tmp_path / "broken.png").write_bytes(b"no image")
    (result,) = segment_all([generate_section(0)[1], tmp_path / "broken.png"], tmp_path / "out")
    assert any("broken.png" in warning for warning in result.summary["warnings"])


def test_a_transient_read_error_does_not_change_the_fit(tmp_path, monkeypatch):
    images = [generate_section(seed)[1] for seed in range(2)]
    expected = segment_all(images, tmp_path / "control")[0].summary["model"]
    errors = [OSError("stale file handle")]
    sample_pixels = hmrf_fitting.sample_pixels

    def fail_once(*arguments):
        if errors:
            raise errors.pop()
        return sample_pixels(*arguments)

    monkeypatch.setattr(hmrf_fitting, "sample_pixels", fail_once)
    assert segment_all(images, tmp_path / "out")[0].summary["model"] == expected


@pytest.mark.parametrize("name", ["fitted-for.json", "model.toml"])
def test_an_emptied_file_of_a_fit_is_written_again(tmp_path, name):
    image = generate_section(0)[1]
    segment_all([image], tmp_path)
    (path,) = tmp_path.glob(f"hmrf-fits/*/{name}")
    expected = path.read_bytes()
    path.write_bytes(b"")
    assert segment_all([image], tmp_path)
    assert path.read_bytes() == expected
