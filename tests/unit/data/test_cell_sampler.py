"""Drawing crops of nuclei from a mixture, and restaining them with DAB."""

import numpy as np
from support.cells import draw_discs, generate_centres, render_nuclei

from pathseg.data.augmentation.cell_stains import restain_cells
from pathseg.data.cell_targets import TargetChannel
from pathseg.data.examples import Example
from pathseg.data.samplers.cells import CellCropSampler
from pathseg.settings.schema import DatasetSettings, TrainSettings

INSTANCE_IDS = draw_discs((96, 96), generate_centres((96, 96)))
PIXELS = render_nuclei(INSTANCE_IDS)


def test_data_sets_are_drawn_by_weight_and_not_by_size():
    def build_example(dataset, class_index):
        mask = np.dstack([INSTANCE_IDS, np.full_like(INSTANCE_IDS, class_index)])
        return Example(pixels=PIXELS, mask=mask, mpp=0.5, is_tile=False, dataset=dataset)

    examples = [build_example("small", 0), *[build_example("large", 1)] * 9]
    datasets = {"small": DatasetSettings(weight=3), "large": DatasetSettings(weight=1)}
    sampler = CellCropSampler(examples, TrainSettings(), datasets, mpp=0.5)
    _, targets = sampler.draw_batch(np.random.default_rng(0), crop_count=200, crop_size=32)
    assert 0.17 < targets[:, 0, 0, TargetChannel.CLASS].mean() < 0.33


def test_dab_lies_in_the_nuclei_of_some_crops_and_around_those_of_others():
    rng = np.random.default_rng(0)
    is_nucleus = INSTANCE_IDS > 0
    contrasts = []
    for _ in range(60):
        pixels = restain_cells(PIXELS, INSTANCE_IDS, rng).astype(int)
        is_brown = pixels[..., 0] - pixels[..., 2] > 35
        contrasts.append(is_brown[is_nucleus].mean() - is_brown[~is_nucleus].mean())
    assert np.mean(np.greater(contrasts, 0.2)) > 0.1
    assert np.mean(np.less(contrasts, -0.1)) > 0.05
