"""Real files from other projects' test suites. Set PATHSEG_SAMPLE_SLIDES to their directory."""

import os
from pathlib import Path

import numpy as np
import openslide
import pytest
from scipy import ndimage

import pathseg
from pathseg.slides.opening import open_slide
from pathseg.slides.view import SlideView
from pathseg.utils.geometry import PixelBox

SAMPLES = Path(os.environ.get("PATHSEG_SAMPLE_SLIDES", ""))
pytestmark = pytest.mark.skipif(not SAMPLES.name, reason="PATHSEG_SAMPLE_SLIDES is not set")


def test_every_sample_has_its_expected_outcome(tmp_path):
    outcomes = {
        outcome.folder.name: outcome for outcome in pathseg.segment_batch(SAMPLES, tmp_path)
    }
    statuses = {name: outcome.status for name, outcome in outcomes.items() if outcome.summary}
    assert statuses == {
        **dict.fromkeys(["cmu-1-small-region", "cmu-dicom", "half-mpp", "ihc-1065626"], "done"),
        **dict.fromkeys(["tiny", "boxes-dicom"], "done"),  # 16 px each, with a stained speck
        "sm-image": "empty",
        "bad-tile": "partial",
    }
    causes = {
        "broken": "known format",
        "empty": "empty",
        "unopenable": "compression",
        "ct-not-a-slide": "not a slide",
        "dicom-no-tile-positions": "where its tiles lie",
        "grey-16-bit": "16-bit",
        "vectra": "3 channels",
    }
    for name in outcomes.keys() - statuses.keys():
        assert causes.get(name, "mpp") in outcomes[name].error
        assert not outcomes[name].folder.exists()

    svs, dicom, ihc = (
        pathseg.open_result(tmp_path / name).labels[:]
        for name in ("cmu-1-small-region", "cmu-dicom", "ihc-1065626")
    )
    np.testing.assert_array_equal(svs, dicom)
    assert np.mean(ihc > 0) < 0.02
    for x, y in (
        np.array([(2900, 1900), (4400, 6800), (5100, 6500), (7500, 7100), (8300, 7300)])
        * 503
        // 1000
    ):
        assert ihc[y - 70 : y + 70, x - 70 : x + 70].any()


@pytest.mark.parametrize(
    "name", ["cmu-1-small-region.svs", "cmu-jpeg.tiff", "tcga-jpeg2000-no-mpp.svs", "boxes.tiff"]
)
def test_every_level_reads_as_in_openslide(name):
    reference = openslide.OpenSlide(SAMPLES / name)
    with open_slide(SAMPLES / name) as slide:
        assert [level.box.shape[::-1] for level in slide.levels] == list(reference.level_dimensions)
        for index, level in enumerate(slide.levels):
            box = level.tile & level.box
            expected = np.asarray(reference.read_region((0, 0), index, box.shape[::-1]))[..., :3]
            assert (
                np.abs(level.read_tile(level.tile, 1)[box.slices] - expected.astype(int)).mean() < 1
            )


def test_transparent_black_is_composited_on_white():
    with open_slide(SAMPLES / "transparent.png") as slide:
        view = SlideView(slide, PixelBox(right=2500, bottom=1250))
        assert view.read(view.box).values.max(axis=2).min() > 100


def segment_tissue(name, output_directory, mpp):
    return pathseg.segment(SAMPLES / name, output_directory, mpp=mpp, refine="none").labels[:] > 0


@pytest.mark.parametrize("mpp", [1.4, 5.6])
def test_pen_is_dropped_and_tissue_kept(tmp_path, mpp):
    def measure_fraction(mask, left, top, right, bottom):
        height, width = mask.shape
        return mask[
            int(top * height) : int(bottom * height), int(left * width) : int(right * width)
        ].mean()

    assert not segment_tissue("pen-green-no-tissue.png", tmp_path, mpp).any()
    assert measure_fraction(segment_tissue("pen-green.png", tmp_path, mpp), 0.7, 0, 1, 1) > 0.99
    assert measure_fraction(segment_tissue("pen-red.png", tmp_path, mpp), 0.5, 0.25, 1, 1) > 0.99
    blue = segment_tissue("pen-blue.png", tmp_path, mpp)
    assert measure_fraction(blue, 0.86, 0.4, 1, 1) < 0.01
    assert measure_fraction(blue, 0.35, 0.6, 0.55, 0.75) > 0.99
    three = segment_tissue("pen-three-colours.png", tmp_path, mpp)
    assert measure_fraction(three, 0.5, 0.02, 0.65, 0.07) < 0.05
    # Black rings of pen cover about a third of the section's centre, and none of the second box.
    assert measure_fraction(three, 0.3, 0.3, 0.8, 0.8) > 0.6
    assert measure_fraction(three, 0.28, 0.3, 0.37, 0.43) > 0.99


def test_every_core_of_a_microarray_is_kept(tmp_path):
    labels, _ = ndimage.label(segment_tissue("tma-spots.jpeg", tmp_path, 2.8))
    assert 88 <= np.sum(np.bincount(labels.ravel())[1:] > 3000) <= 100
