"""Scoring a refinement on validation blocks that have partial labels."""

import numpy as np

from pathseg.blocks.slide_plan import BlockWindow
from pathseg.blocks.stage_timer import StageTimer
from pathseg.data.partial_labels import LabelSets
from pathseg.evaluation.validation_blocks import ValidationBlock
from pathseg.inference.bundle import load_bundle
from pathseg.inference.classes import build_classes
from pathseg.inference.model import Prediction
from pathseg.training.tuning.crf_search import build_network_stage, score_refinement
from pathseg.utils.geometry import PixelBox


def test_class_without_a_definite_label_is_left_out_of_the_mean_dice():
    metadata = load_bundle("epithelium").metadata.model_copy(
        update={"classes": build_classes("abc")}
    )
    label_sets = LabelSets(class_count=3)
    partial_label = label_sets.register({1, 2})
    # Four stripes, of which the first is wrongly predicted as class 2.
    truth = np.kron([[0, 0, 1, partial_label]], np.ones((32, 32))).astype(np.uint8)
    scores = np.eye(3, dtype=np.float32)[np.kron([[2, 0, 1, 2]], np.ones((4, 4), int))]
    box = PixelBox.from_shape(truth.shape)
    window = BlockWindow(
        pixels=np.zeros((*truth.shape, 3), np.uint8),
        read_box=box,
        write_region=box,
        uncertainty_step=1,
        get_tissue_mask=lambda box: np.ones(box.shape, bool),
        timer=StageTimer(),
    )
    block = ValidationBlock(window, Prediction(scores=scores, features=scores), truth, label_sets)
    actual = score_refinement(build_network_stage(metadata), [block], map)
    np.testing.assert_allclose([actual.dice, actual.error_rate], [(2 / 3 + 1) / 2, 1 / 4])
