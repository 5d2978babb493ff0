"""The tissue classes that the cell-graph CRF reads."""

import numpy as np
import pytest

import pathseg
from pathseg.methods.nuclei.tissue_context import load_tissue_model, predict_tissue_at
from pathseg.settings.schema import Settings


def test_tissue_is_sampled_at_each_point_across_resolutions():
    def score_darkness(rgb):
        brightness = rgb[..., 0] / 255
        return np.stack([brightness, 1 - brightness], axis=-1)

    model = pathseg.wrap_model(score_darkness, class_names=["pale", "dark"], mpp=1.5)
    rgb = np.full((300, 600, 3), 250, np.uint8)
    rgb[:150, 400:] = 5
    points = np.array([[0.0, 0], [360, 50], [440, 110], [440, 190], [600, 0]])
    probabilities = predict_tissue_at(model, rgb, points, mpp=0.5)
    assert probabilities.argmax(axis=1).tolist() == [0, 0, 1, 0, 1]


@pytest.mark.parametrize("name", ["nuclei", "vessels", "missing"])
def test_only_a_tissue_segmenter_is_accepted(name):
    with pytest.raises(pathseg.UsageError, match=name) as raised:
        load_tissue_model(name, Settings())
    assert raised.value.parameter == "cells.tissue_model"
