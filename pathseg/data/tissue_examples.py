"""Loading tissue examples into memory: small images whole, and the annotated blocks of slides."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

import cv2
import numpy as np

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.colour_normalisation import create_colour_normaliser
from pathseg.data.blank_regions import decide_blank_regions
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.examples import (
    MAX_WHOLE_IMAGE_PIXELS,
    Example,
    compute_blocks_per_image,
    read_intact_pixels,
)
from pathseg.data.ground_truth import GroundTruth
from pathseg.data.manifest import Sample
from pathseg.data.tissue_dataset import TissueDataset, TissueSample
from pathseg.errors import UsageError
from pathseg.settings.schema import Settings
from pathseg.slides.pixel_size import require_pixel_size
from pathseg.slides.slide import Slide
from pathseg.utils.geometry import PixelBox
from pathseg.utils.optical_density import WHITE
from pathseg.utils.threads import ThreadPool

_BLOCK_SIZE = 512


@dataclass(frozen=True, slots=True, kw_only=True)
class Resolution:
    """The resolution of the model that is trained: `mpp`, or a fundus `field_diameter` in pixels.

    An image that is finer than the model is read up to `slack` times finer, for scale augmentation.
    The repr is hashed into the name of a checkpoint, so renaming a field invalidates checkpoints.
    """

    mpp: float = 1.0
    field_diameter: int | None = None
    slack: float = 1.0

    def build_grid(self, slide: Slide, item: TissueSample, settings: Settings) -> AnalysisGrid:
        """Return the grid on which to read `slide`, the image of `item`."""
        sample = item.sample
        if self.field_diameter:
            diameter = min(item.scale, self.field_diameter * self.slack)
            grid = AnalysisGrid.from_fundus(slide, sample.slide_input, round(diameter), settings)
            return replace(grid, mpp=self.field_diameter / diameter)
        name = str(sample.image)
        pixel_size = require_pixel_size(slide, name, option_mpp=settings.mpp, listed_mpp=sample.mpp)
        mpp = max(item.scale, self.mpp / self.slack)
        return AnalysisGrid.from_resolution(slide, name, pixel_size, mpp, settings)


def load_tissue_examples(
    dataset: TissueDataset,
    items: Sequence[TissueSample],
    resolution: Resolution,
    settings: Settings,
    *,
    max_pixel_count: float,
) -> list[Example]:
    """Load the `items` of `dataset` at `resolution`.

    Small images are loaded whole. Large ones divide `max_pixel_count` among them, and each spreads
    its blocks over its classes. Raises `UsageError` if no labelled pixel remains.
    """

    def is_large(item: TissueSample) -> bool:
        zoom = min(1, item.scale * resolution.slack / resolution.mpp)
        return not resolution.field_diameter and item.box.area * zoom**2 > MAX_WHOLE_IMAGE_PIXELS

    large_count = sum(map(is_large, items))
    max_block_count = compute_blocks_per_image(max_pixel_count, _BLOCK_SIZE, large_count)

    blank_classes = dataset.get_blank_classes(settings.train)
    blank_tables = dataset.label_sets.build_decision_tables(blank_classes)

    def load_item(item: TissueSample) -> list[Example]:
        dataset_name = item.sample.dataset
        white_level = dataset.mixture[dataset_name].white_level if dataset_name else None
        with dataset.open_item(item) as (slide, truth):
            grid = resolution.build_grid(slide, item, settings)
            if white_level or settings.train.keep_colours:
                grid = replace(grid, corrects_white_balance=False)
            if is_large(item):
                examples = _load_blocks(item.sample, grid, truth, max_block_count)
            else:
                examples = [_load_whole_image(item.sample, grid, truth)]
        for index, example in enumerate(examples):
            pixels, mask = example.pixels, example.mask
            if white_level:
                pixels = cv2.convertScaleAbs(pixels, alpha=WHITE / white_level)
            mask = decide_blank_regions(pixels, mask, blank_tables, example.mpp)
            examples[index] = replace(example, pixels=pixels, mask=mask, dataset=dataset_name)
        return examples

    with ThreadPool(settings.workers) as pool:
        examples = chain.from_iterable(pool.map(load_item, items))
        labelled_examples = [example for example in examples if (example.mask != UNANNOTATED).any()]
    if not labelled_examples:
        raise UsageError(f"{items[0].sample.image}: the image has no labels on tissue. Add some.")
    return labelled_examples


def _load_whole_image(sample: Sample, grid: AnalysisGrid, truth: GroundTruth) -> Example:
    view = grid.view
    if grid.fundus:
        pixels = grid.fundus.pixels
    else:
        normalise_colours = create_colour_normaliser(grid)
        pixels = normalise_colours(read_intact_pixels(sample, view, view.box))
    is_tile = not sample.mask and view.box.area <= _BLOCK_SIZE**2
    return Example(pixels=pixels, mask=truth.read(view, view.box), mpp=grid.mpp, is_tile=is_tile)


def _load_blocks(
    sample: Sample, grid: AnalysisGrid, truth: GroundTruth, max_block_count: int
) -> list[Example]:
    """Load annotated blocks of a slide. Pixels outside its tissue are UNANNOTATED."""
    reader = BlockReader(replace(grid, block_size=_BLOCK_SIZE), None, map)
    examples = []
    for block in find_annotated_blocks(reader, truth)[:max_block_count]:
        is_tissue = reader.get_tissue_mask(block)
        mask = np.where(is_tissue, truth.read(grid.view, block), np.uint8(UNANNOTATED))
        pixels = reader.normalise_colours(read_intact_pixels(sample, grid.view, block))
        examples.append(Example(pixels=pixels, mask=mask, mpp=grid.mpp, is_tile=False))
    return examples


def find_annotated_blocks(reader: BlockReader, truth: GroundTruth) -> list[PixelBox]:
    """List the blocks of `reader` that `truth` labels, shuffled so that the classes alternate."""
    blocks_by_class = defaultdict(list)
    for block_index in np.random.default_rng(0).permutation(len(reader.blocks)):
        block = reader.blocks[block_index]
        for class_index in truth.find_candidate_classes(reader.view, block):
            blocks_by_class[class_index].append(block)
    return interleave_groups(list(blocks_by_class.values()))


def interleave_groups[Member](groups: Sequence[Sequence[Member]]) -> list[Member]:
    """List each distinct member of `groups` once, in round-robin order.

    >>> interleave_groups([[1, 2, 3], [4, 1]])
    [1, 4, 2, 3]
    """
    members = chain.from_iterable(zip_longest(*groups))
    return [member for member in dict.fromkeys(members) if member is not None]
