"""Drawing training crops."""

from itertools import islice

import numpy as np
from support.datasets import make_blob_image

from pathseg.data.augmentation.immunostains import restain_with_dab
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.examples import Example
from pathseg.data.samplers.prefetching import prefetch_batches
from pathseg.data.samplers.tissue import TissueCropSampler
from pathseg.settings.schema import TrainSettings


def test_crops_include_a_rare_class_of_sparse_labels():
    mask = np.full((900, 900), UNANNOTATED, np.uint8)
    mask[100:400, 100:400] = 0
    mask[800:806, 800:806] = 1
    example = Example(pixels=make_blob_image(0, mask.shape)[0], mask=mask, mpp=1, is_tile=False)
    sampler = TissueCropSampler([example], TrainSettings(), mpp=1)
    _, masks = sampler.draw_batch(np.random.default_rng(0), crop_count=100, crop_size=64)
    assert (masks != UNANNOTATED).any(axis=(1, 2)).mean() > 0.95
    assert 0.15 < (masks == 1).any(axis=(1, 2)).mean() < 0.35


def test_prefetched_batches_arrive_in_the_order_of_their_steps():
    def draw_batch(step):
        return np.full(1, step), np.full(1, -step)

    with prefetch_batches(draw_batch, first_step=5, worker_count=2) as batches:
        assert [pixels.item() for pixels, _ in islice(batches, 9)] == list(range(5, 14))


def test_dab_restaining_removes_eosin_and_keeps_nuclei_dark():
    pixels = np.full((64, 64, 3), (235, 130, 190), np.uint8)
    rows, columns = np.indices((64, 64)) % 20
    pixels[(rows < 10) & (columns < 10)] = (80, 50, 140)
    rng = np.random.default_rng(0)
    mask = np.zeros((64, 64), np.uint8)
    restained = np.array([restain_with_dab(pixels, mask, rng) for _ in range(40)], float)
    cytoplasm = restained[:, 32:38, 32:38].mean(axis=(1, 2))
    nucleus = restained[:, 23:27, 23:27].mean(axis=(1, 2))
    red, green, blue = cytoplasm.T
    assert (green > np.minimum(red, blue) - 15).all()  # blue or brown; the pink input has 60
    assert 0.15 < np.mean(red > blue + 15) < 0.7
    assert np.median(nucleus.sum(axis=1) / cytoplasm.sum(axis=1)) < 0.8
