"""Blocks of labelled images with the network's output, on which any CRF settings can be scored."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pathseg.blocks.block_reader import BlockReader, LoadedBlock
from pathseg.blocks.slide_plan import BlockWindow
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.examples import build_corrupt_tiles_error
from pathseg.data.ground_truth import ClassIndices
from pathseg.data.manifest import Sample
from pathseg.data.partial_labels import LabelSets
from pathseg.data.tissue_dataset import TissueDataset, TissueSample
from pathseg.data.tissue_examples import find_annotated_blocks, interleave_groups
from pathseg.inference.model import Prediction
from pathseg.methods.tissue.network import NetworkMethod, WindowScorer
from pathseg.utils.threads import ThreadPool

_BLOCK_SIZE = 768  # smaller than the default, so that a limited number cover more locations


@dataclass(frozen=True, slots=True)
class ValidationBlock:
    """A block's pixels with their halo, the network's output for them, and the ground truth."""

    window: BlockWindow
    prediction: Prediction
    truth: ClassIndices  # of `window.write_region`; UNANNOTATED outside the tissue
    label_sets: LabelSets | None = None  # needed if `truth` has partial labels

    def resolve_truth(self, predicted: ClassIndices) -> ClassIndices:
        """Return `truth` with each partial label replaced by the class to score `predicted` by."""
        return self.label_sets.resolve(self.truth, predicted) if self.label_sets else self.truth


def collect_validation_blocks(
    method: NetworkMethod,
    dataset: TissueDataset,
    items: Sequence[TissueSample],
    *,
    max_pixel_count: float,
) -> list[ValidationBlock]:
    """Run the network of `method` on about `max_pixel_count` pixels of `items`, across patients.

    Images with a single label have no boundaries and would reward any smoothing, so they are used
    only if there are no others.
    """
    items = [item for item in items if item.sample.mask] or items
    indices_by_patient = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(items)).tolist():
        indices_by_patient[items[index].sample.patient].append(index)
    ordered_items = [items[index] for index in interleave_groups(list(indices_by_patient.values()))]
    max_block_count = max(1, round(max_pixel_count / _BLOCK_SIZE**2 / len(items)))

    def predict_item(item: TissueSample) -> list[ValidationBlock]:
        return _predict_annotated_blocks(method, dataset, item, max_block_count)

    blocks: list[ValidationBlock] = []
    with ThreadPool(method.settings.workers) as pool:
        for item_blocks in pool.map_ordered(predict_item, ordered_items):
            blocks += [block for block in item_blocks if (block.truth != UNANNOTATED).any()]
            if sum(block.truth.size for block in blocks) >= max_pixel_count:
                break
    return blocks


def _predict_annotated_blocks(
    method: NetworkMethod, dataset: TissueDataset, item: TissueSample, max_block_count: int
) -> list[ValidationBlock]:
    blocks = []
    with dataset.open_item(item) as (slide, truth):
        plan = method.plan(slide, item.sample.slide_input)
        grid = plan.grid
        scorer = method.create_scorer(grid)
        if max(grid.view.box.shape) > grid.block_size:
            grid = replace(grid, block_size=min(grid.block_size, _BLOCK_SIZE))
        reader = BlockReader(grid, None, map)
        for box in find_annotated_blocks(reader, truth)[:max_block_count]:
            loaded_block = reader.load_block(box, plan)
            if loaded_block is None:
                continue
            prediction = predict_intact_block(scorer, loaded_block, item.sample)
            true_classes = truth.read(grid.view, loaded_block.write_box)
            true_classes = np.where(loaded_block.analysis_mask, true_classes, UNANNOTATED)
            blocks.append(
                ValidationBlock(loaded_block.window, prediction, true_classes, dataset.label_sets)
            )
    return blocks


def predict_intact_block(scorer: WindowScorer, block: LoadedBlock, sample: Sample) -> Prediction:
    """Run `scorer` on `block`, of the image of `sample`.

    Raises `SlideError` for corrupt tiles, which would otherwise count as the model's errors.
    """
    prediction, unreadable = scorer(block.window)
    if block.unreadable.any() or (unreadable is not None and unreadable.any()):
        raise build_corrupt_tiles_error(sample)
    return prediction
