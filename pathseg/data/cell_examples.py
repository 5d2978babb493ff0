"""Loading examples of nuclei into memory, at the resolution of their training."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.blocks.colour_normalisation import create_cell_colour_normaliser
from pathseg.data.cell_dataset import CellDataset, CellSample, find_marked_blocks
from pathseg.data.cell_points import fit_instances_to_points
from pathseg.data.cell_targets import MAX_INSTANCE_ID
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.dataset import open_sample_image
from pathseg.data.examples import (
    MAX_WHOLE_IMAGE_PIXELS,
    Example,
    compute_blocks_per_image,
    read_intact_pixels,
)
from pathseg.data.ground_truth import ClassIndices
from pathseg.data.point_labels import derive_labels_from_points
from pathseg.metrics.objects import compute_overlaps
from pathseg.slides.view import SlideView
from pathseg.typing import InstanceLabels, RgbImage
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.optical_density import WHITE
from pathseg.utils.sampling import sample_stratified
from pathseg.utils.threads import MapFunction

_BLOCK_SIZE = 384
_MAX_PSEUDO_LABEL_OVERLAP = 0.3  # the fraction of its area that annotated nuclei may cover


class PseudoLabels(NamedTuple):
    """The nuclei that a model finds in an image. Both arrays are (H, W)."""

    instance_ids: InstanceLabels
    class_indices: ClassIndices  # UNANNOTATED where the model gives no class


# Labels the nuclei of an image, given its µm per pixel.
type PseudoLabeller = Callable[[RgbImage, float], PseudoLabels]


def load_cell_examples(
    dataset: CellDataset,
    items: Sequence[CellSample],
    *,
    finest_mpp: float,
    pseudo_labeller: PseudoLabeller | None,
    adds_classes: bool,
    derives_outlines: bool,
    max_pixel_count: float,
    parallel_map: MapFunction,
) -> list[Example]:
    """Load the `items` of `dataset`, downsampling those finer than `finest_mpp` µm per pixel.

    Small images are loaded whole, and large ones get an equal part of `max_pixel_count`. In an
    image whose nuclei are not all outlined, `pseudo_labeller` supplies the others. With
    `adds_classes`, it also classifies the nuclei of each image that has no class labels. With
    `derives_outlines`, the outlines around points come from the image's colours instead.
    """
    max_block_count = compute_blocks_per_image(max_pixel_count, _BLOCK_SIZE, len(items))

    def load_item(item: CellSample) -> list[Example]:
        mpp = max(item.mpp, finest_mpp)
        needs_classes = adds_classes and not dataset.classes_by_sample[item.sample]
        labeller = pseudo_labeller if needs_classes or not item.is_complete else None
        return _load_blocks(
            dataset,
            item,
            mpp,
            max_block_count,
            labeller,
            adds_classes=needs_classes,
            derives_outlines=derives_outlines,
        )

    return list(chain.from_iterable(parallel_map(load_item, items)))


def _load_blocks(
    dataset: CellDataset,
    item: CellSample,
    mpp: float,
    max_block_count: int,
    pseudo_labeller: PseudoLabeller | None,
    *,
    adds_classes: bool,
    derives_outlines: bool,
) -> list[Example]:
    zoom = item.mpp / mpp
    if item.region.area * zoom**2 <= MAX_WHOLE_IMAGE_PIXELS:
        blocks = [item.region]
    else:
        blocks = find_marked_blocks(item, int(_BLOCK_SIZE / zoom))
    instance_truth = dataset.load_instance_truth(item)
    class_truth = dataset.load_class_truth(item)
    examples = []
    with open_sample_image(item.sample) as slide:
        view = SlideView.from_mpp(slide, slide_mpp=Spacing(item.mpp, item.mpp), mpp=mpp)
        normalise_colours = create_cell_colour_normaliser(view, mpp=mpp)
        for block in sample_stratified(blocks, max_block_count):
            box = block.scale_by(1 / view.downsample.x, 1 / view.downsample.y) & view.box
            pixels = normalise_colours(read_intact_pixels(item.sample, view, box))
            instance_ids = instance_truth.read(view, box).astype(np.int32)
            if item.ignored_area is not None:  # else its nuclei would be learned as background
                is_ignored = item.read_ignored_mask(view, box)
                pixels = np.where(is_ignored[..., None], np.uint8(WHITE), pixels)
                instance_ids[is_ignored] = 0
            class_indices = class_truth.read(view, box)
            predicted_ids = np.zeros_like(instance_ids)
            if pseudo_labeller:
                predicted_ids, predicted_classes = pseudo_labeller(pixels, mpp)
                if adds_classes:
                    class_indices = predicted_classes
            reserved_ids = np.zeros(box.shape, np.uint16)
            if not item.is_complete:
                added_ids = _remove_annotated_nuclei(predicted_ids, instance_ids)
                points = _select_points(item, view, box)
                if derives_outlines:
                    added_ids, reserved_ids = derive_labels_from_points(pixels, points, mpp=mpp)
                elif item.is_exhaustive:
                    added_ids, reserved_ids = fit_instances_to_points(added_ids, points, mpp=mpp)
                instance_ids = np.where(instance_ids > 0, instance_ids + added_ids.max(), added_ids)
            mask = _build_mask(instance_ids, reserved_ids, class_indices)
            examples.append(
                Example(
                    pixels=pixels, mask=mask, mpp=mpp, is_tile=False, dataset=item.sample.dataset
                )
            )
    return examples


def _remove_annotated_nuclei(
    predicted: InstanceLabels, annotated: InstanceLabels
) -> InstanceLabels:
    """Return those `predicted` nuclei that hardly overlap the `annotated` ones."""
    (predicted_areas, _), (predicted_ids, _), intersections = compute_overlaps(predicted, annotated)
    covered_areas = np.bincount(predicted_ids, intersections, len(predicted_areas))
    is_additional = covered_areas < _MAX_PSEUDO_LABEL_OVERLAP * predicted_areas
    return np.where(is_additional[predicted], predicted, 0)


def _select_points(item: CellSample, view: SlideView, box: PixelBox) -> NDArray[np.float64]:
    """Return the (N, 2) x and y of the points of `item` in `box` of `view`, relative to `box`."""
    points = shapely.get_coordinates(item.points) / (view.downsample.x, view.downsample.y)
    points -= (box.left, box.top)
    return np.asarray(points[((points >= 0) & (points < (box.width, box.height))).all(axis=1)])


def _build_mask(
    instance_ids: InstanceLabels, reserved_ids: NDArray[np.uint16], class_indices: ClassIndices
) -> ClassIndices:
    """Stack 16-bit identifiers and classes, giving each whole nucleus its majority class."""
    is_nucleus = instance_ids > 0
    majority_classes = compute_majority_classes(instance_ids, class_indices)
    wrapped_ids = np.where(is_nucleus, instance_ids % MAX_INSTANCE_ID + 1, reserved_ids)
    filled_classes = np.where(is_nucleus, majority_classes[instance_ids], class_indices)
    return np.dstack([wrapped_ids, filled_classes]).astype("uint16")


def compute_majority_classes(
    instance_ids: InstanceLabels, class_indices: ClassIndices
) -> ClassIndices:
    """Return, for each identifier from 0, the most frequent class among its annotated pixels.

    Both arrays are (H, W). An instance with no annotated pixel is UNANNOTATED.
    """
    class_labels = (class_indices.astype(np.uint8) + 1).astype(np.int32)  # UNANNOTATED wraps to 0
    _, (pair_ids, pair_labels), _ = compute_overlaps(instance_ids, class_labels)
    majority_classes = np.full(instance_ids.max() + 1, UNANNOTATED, np.uint8)
    majority_classes[pair_ids] = pair_labels - 1  # the largest overlap is written last
    return majority_classes
