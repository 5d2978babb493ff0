"""Detecting the cells of one labelled image, and matching them with its ground truth."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.blocks.analysis_grid import MAX_FIELD_PIXELS
from pathseg.blocks.block_reader import BlockReader
from pathseg.cells.outlines import rasterise_outlines
from pathseg.data.cell_dataset import CellDataset, CellSample, find_marked_blocks
from pathseg.data.cell_examples import compute_majority_classes
from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.dataset import open_sample_image
from pathseg.data.examples import build_corrupt_tiles_error
from pathseg.data.ground_truth import ClassIndices
from pathseg.jobs.cells.block_detection import BlockCellDetector
from pathseg.jobs.cells.slide_cell_index import SlideCellIndex
from pathseg.methods.nuclei.method import CellMethod
from pathseg.metrics.instances import count_instances, count_point_matches, match_points
from pathseg.metrics.objects import compute_overlaps
from pathseg.metrics.overlap import Counts
from pathseg.results.cell_tables import UNITS_PER_PIXEL
from pathseg.slides.slide import Slide
from pathseg.slides.view import SlideView
from pathseg.typing import Float64Array, InstanceLabels, RgbImage
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.rasterisation import convert_box_to_polygon
from pathseg.utils.threads import MapFunction

_REGION_SIZE = 2048
_MARGIN = 100  # level-0 pixels; a cell whose centre lies further out does not reach into a region
_MAX_MATCH_DISTANCE_UM = 3.0  # between a detected centre and a marked point
_MAX_PREVIEW_BOX = PixelBox(right=1000, bottom=1000)


class CellPreview(NamedTuple):
    """The top left corner of an image's first scored region, at level 0."""

    pixels: RgbImage
    true_ids: InstanceLabels
    predicted_ids: InstanceLabels


class PointMatches(NamedTuple):
    """The one-to-one matches of an image in which every nucleus is marked by a point."""

    cell_rows: NDArray[np.intp]  # (N,) the detected cells that are scored
    true_indices: NDArray[np.intp]  # (N,) the point that each of them matches, or -1
    point_classes: ClassIndices  # (M,) of all points; UNANNOTATED for one without a class


@dataclass(frozen=True, slots=True, kw_only=True)
class CellComparison:
    """The detected cells of one image, against its ground truth."""

    cell_index: SlideCellIndex
    counts: Counts | None  # of `count_instances`, if every nucleus is marked
    true_classes: ClassIndices  # of each detected cell, or UNANNOTATED
    point_matches: PointMatches | None
    preview: CellPreview | None


def list_scored_regions(item: CellSample) -> list[PixelBox]:
    """Return the level-0 boxes that are scored: `item.region` or, of a slide, its marked blocks."""
    if item.region.area <= MAX_FIELD_PIXELS:
        return [item.region]
    return find_marked_blocks(item, _REGION_SIZE)


def compare_cells(
    method: CellMethod,
    dataset: CellDataset,
    item: CellSample,
    parallel_map: MapFunction = map,
    *,
    keep_preview: bool = False,
) -> CellComparison:
    """Run `method` on `item` of `dataset`, and compare its cells with the ground truth at level 0.

    `parallel_map` maps over the blocks. Raises `SlideError` if any tile is corrupt.
    """
    regions = list_scored_regions(item)
    with open_sample_image(item.sample) as slide:
        cell_index = _detect_cells(method, slide, item, regions, parallel_map)
        outlines = np.empty((0, 3, 2))
        if len(cell_index):
            outlines = cell_index.read_column("outline") / UNITS_PER_PIXEL
        min_corners = outlines.min(axis=1)
        max_corners = outlines.max(axis=1)

        view = SlideView(slide, slide.box)
        instance_truth = dataset.load_instance_truth(item)
        class_truth = dataset.load_class_truth(item)
        region_counts = []
        true_classes = np.full(len(cell_index), UNANNOTATED, np.uint8)
        preview = None
        for region in regions:
            origin = (region.left, region.top)
            overlaps_region = (max_corners > origin) & (min_corners < (region.right, region.bottom))
            cell_rows = np.flatnonzero(overlaps_region.all(axis=1))
            cell_rows = cell_rows[~item.is_ignored_at(outlines[cell_rows].mean(axis=1))]
            predicted_ids = rasterise_outlines(outlines[cell_rows] - origin, region.shape)
            true_ids = instance_truth.read(view, region).astype(np.int32)
            region_counts.append(count_instances(predicted_ids, true_ids))
            classes = _match_true_classes(predicted_ids, true_ids, class_truth.read(view, region))
            matched = np.flatnonzero(classes != UNANNOTATED)
            true_classes[cell_rows[matched]] = classes[matched]
            if keep_preview and not preview:
                box = _MAX_PREVIEW_BOX & PixelBox.from_shape(region.shape)
                pixels = view.read(box.translate_by(*origin)).values
                preview = CellPreview(
                    pixels, true_ids[box.slices].copy(), predicted_ids[box.slices].copy()
                )
    counts = np.sum(region_counts, axis=0) if item.is_complete else None
    matches = None
    if item.is_exhaustive and not item.is_complete:
        matches = _match_points(cell_index.points / cell_index.pixel_size, dataset, item, regions)
        counts = count_point_matches(matches.true_indices, len(matches.point_classes))
    return CellComparison(
        cell_index=cell_index,
        counts=counts,
        true_classes=true_classes,
        point_matches=matches,
        preview=preview,
    )


def _match_points(
    centres: Float64Array, dataset: CellDataset, item: CellSample, regions: list[PixelBox]
) -> PointMatches:
    """Match the (N, 2) level-0 `centres` of detected cells with the marks of `item`."""
    scored_area = shapely.union_all(
        [convert_box_to_polygon(region, Spacing(1, 1)) for region in regions]
    )
    is_scored = shapely.intersects_xy(scored_area, centres) & ~item.is_ignored_at(centres)
    points, point_classes = dataset.list_marked_centres(item)
    is_inside = shapely.intersects_xy(scored_area, points)
    true_indices = match_points(
        centres[is_scored], points[is_inside], max_distance=_MAX_MATCH_DISTANCE_UM / item.mpp
    )
    return PointMatches(np.flatnonzero(is_scored), true_indices, point_classes[is_inside])


def _detect_cells(
    method: CellMethod,
    slide: Slide,
    item: CellSample,
    regions: list[PixelBox],
    parallel_map: MapFunction,
) -> SlideCellIndex:
    """Detect the cells of `slide` that can reach into `regions`, as a cell job does."""
    roi = None
    if regions != [item.box]:
        roi = shapely.union_all(
            [convert_box_to_polygon(region.expand_by(_MARGIN), Spacing(1, 1)) for region in regions]
        )
    plan = method.plan(slide, item.sample.slide_input)
    reader = BlockReader(plan.grid, roi, parallel_map)
    detector = BlockCellDetector(plan, reader, parallel_map)
    cells_by_block = {}
    detections = parallel_map(detector.detect_cells, detector.parts)
    for block, (cells, record) in zip(detector.parts, detections, strict=True):
        if record.unreadable_pixels:
            raise build_corrupt_tiles_error(item.sample)
        if cells is not None:
            cells_by_block[block] = cells
    return SlideCellIndex(plan, list(cells_by_block), cells_by_block.__getitem__)


def _match_true_classes(
    predicted_ids: InstanceLabels, true_ids: InstanceLabels, class_indices: ClassIndices
) -> ClassIndices:
    """Return the true class of each predicted nucleus, from identifier 1, or UNANNOTATED.

    It is the class of the true nucleus with which it shares over half of the smaller one's area, or
    else the class of a point inside it. The arguments are (H, W) arrays.
    """
    point_classes = np.where(true_ids > 0, np.uint8(UNANNOTATED), class_indices)
    classes = compute_majority_classes(predicted_ids, point_classes)
    areas, pairs, intersections = compute_overlaps(predicted_ids, true_ids)
    predicted_areas, true_areas = areas
    paired_predicted_ids, paired_true_ids = pairs
    smaller_areas = np.minimum(predicted_areas[paired_predicted_ids], true_areas[paired_true_ids])
    is_match = 2 * intersections > smaller_areas
    nucleus_classes = compute_majority_classes(true_ids, class_indices)
    classes[paired_predicted_ids[is_match]] = nucleus_classes[paired_true_ids[is_match]]
    return classes[1:]
