"""The example scripts for the optic disc, skin lesions and sequences, on drawn inputs."""

import cv2
import numpy as np
import pytest

from examples import optic_disc, sequence_crf, skin_lesions
from pathseg import UsageError


def test_optic_disc_is_outlined_beside_a_brighter_exudate():
    y, x = np.mgrid[:200, :300]
    is_disc = np.hypot((x - 220) / 26, (y - 90) / 31) < 1
    is_exudate = np.hypot(x - 80, y - 110) < 25
    colours = np.random.default_rng(0).normal((150, 70, 30), 3, (*x.shape, 3))
    colours += 50 * is_disc[..., None] + 90 * is_exudate[..., None]
    retina = optic_disc.Retina(
        colours, abs(x - 224) < 3, np.ones_like(is_disc), original_shape=(400, 600)
    )
    expected = is_disc.repeat(2, axis=0).repeat(2, axis=1)
    actual = optic_disc.segment_disc(retina)
    assert (actual & expected).sum() / (actual | expected).sum() > 0.96


def test_fusion_moves_two_displaced_maps_to_the_edge():
    rgb = np.full((32, 48, 3), 220, np.uint8)
    rgb[:, 24:] = 80
    maps = []
    for boundary in (20, 24):  # their mean has its boundary at 22
        is_lesion = np.broadcast_to(np.arange(48) >= boundary, (32, 48))
        probability = cv2.GaussianBlur(np.float32(is_lesion), (0, 0), 4)
        maps.append(np.dstack([1 - probability, probability]))
    labels = skin_lesions.fuse_probabilities(rgb, maps).argmax(axis=2)
    np.testing.assert_array_equal(labels, rgb[..., 0] == 80)


TRAINING_LINES = ["a;On;1,0", "a;off;-1"] * 10


def test_frames_follow_the_learned_alternation(tmp_path):
    path = tmp_path / "frames.csv"
    lines = ["Sequence;Label;Area", *TRAINING_LINES, "b;;1", "b;;0,2", "", "b;;1"]
    path.write_text("\n".join(lines), encoding="utf-8-sig")
    actual = [row[:3] for row in sequence_crf.label_frames(path)]
    assert actual == [("b", 0, "On"), ("b", 1, "off"), ("b", 2, "On")]


@pytest.mark.parametrize(
    ("line", "message"), [("a;;1", "partly labelled"), ("b;;large", "line 22: the feature 'area'")]
)
def test_invalid_frame_is_named(tmp_path, line, message):
    path = tmp_path / "frames.csv"
    path.write_text("\n".join(["sequence;label;area", *TRAINING_LINES, line]))
    with pytest.raises(UsageError, match=message):
        sequence_crf.label_frames(path)
