"""All cells of a slide, each counted once. Only their centres are held in memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.cells.classification import (
    CellEvidence,
    compute_appearance_features,
    compute_class_probabilities,
    compute_softmax,
)
from pathseg.cells.graphs import build_delaunay_graph
from pathseg.cells.taught_classifier import compute_cell_features
from pathseg.jobs.cells.block_detection import SEAM_TOLERANCE, CellRecords
from pathseg.methods.nuclei.plan import CellPlan
from pathseg.typing import Float32Array, Float64Array, Mask, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction


class SlideCellIndex:
    """The cells that `plan` has detected in `blocks`, without the duplicates at their seams.

    `read_block` returns the records of one of `blocks`, each of which must have some.

    Attributes
    ----------
    points : (N, 2) array
        x and y of the cell centres, in `plan.length_unit`.
    """

    def __init__(
        self,
        plan: CellPlan,
        blocks: Sequence[PixelBox],
        read_block: Callable[[PixelBox], CellRecords],
    ) -> None:
        self._plan = plan
        self._blocks = blocks
        self._read_block = read_block
        self._block_starts = np.cumsum([0, *(len(read_block(block)) for block in blocks)])
        points = np.c_[self._read_detections("x"), self._read_detections("y")]
        view_pixel_size = plan.grid.exact_mpp or plan.grid.view.downsample
        self._is_kept = deduplicate_detections(
            points / (view_pixel_size.x, view_pixel_size.y),
            np.repeat(np.arange(len(blocks)), np.diff(self._block_starts)),
            self._read_detections("is_own") > 0,
            blocks=blocks,
        )
        self.points: Float64Array = points[self._is_kept]

    def __len__(self) -> int:
        return len(self.points)

    @property
    def class_count(self) -> int:
        return len(self._plan.classes)

    @property
    def pixel_size(self) -> Float64Array:
        """The width and height of a level-0 pixel, in the unit of `points`."""
        return self._plan.level_0_pixel_size

    def read_column(self, name: str) -> NDArray[Any]:
        """Return the field `name` of `CellRecords` for all cells."""
        return self._read_detections(name)[self._is_kept]

    def _read_detections(self, name: str) -> NDArray[Any]:
        """Like `read_column`, but including duplicates."""
        # Copy, so that each block's memory-mapped file is closed before the next is opened.
        arrays = [np.array(self._read_block(block)[name]) for block in self._blocks]
        return np.concatenate(arrays) if arrays else np.empty(0, np.uint8)

    def iterate_blocks(self, box: PixelBox | None = None) -> Iterator[tuple[CellRecords, slice]]:
        """Yield each block's cells, and their slice of all cells; only blocks in `box`, if any."""
        start = 0
        for index, block in enumerate(self._blocks):
            is_kept = self._is_kept[self._block_starts[index] : self._block_starts[index + 1]]
            stop = start + int(np.count_nonzero(is_kept))
            if box is None or (block & box).area:
                yield np.asarray(self._read_block(block)[is_kept]), slice(start, stop)
            start = stop

    def read_evidence(self) -> CellEvidence:
        """Return the inputs of the graph CRF. The model must have several classes."""
        tissue_names = self._plan.tissue_class_names
        return CellEvidence(
            class_names=[cell_class.name for cell_class in self._plan.classes],
            tissue_names=tissue_names,
            tissue_probabilities=self.read_column("tissue_probabilities") if tissue_names else None,
            points=self.points,
            scores=self.read_column("scores"),
            region_scores=self.read_column("region"),
            appearance=compute_appearance_features(
                area=self.read_column("area"),
                major_axis=self.read_column("major_axis"),
                minor_axis=self.read_column("minor_axis"),
                haematoxylin=self.read_column("haematoxylin"),
            ),
        )

    def classify_cells(
        self, parallel_map: MapFunction, *, use_graph_crf: bool
    ) -> tuple[UInt8Array, Float32Array]:
        """Return each cell's class index, from 0, and the probability of that class.

        A taught classifier comes first. Otherwise, without `use_graph_crf`, each cell is classified
        by its own scores alone.
        """
        if self.class_count == 1 or not len(self):
            return np.zeros(len(self), np.uint8), np.ones(len(self), np.float32)
        if classifier := self._plan.classifier:
            features = compute_cell_features(self.points, self.read_column, classifier.stain)
            probabilities = classifier.compute_probabilities(features)
        elif use_graph_crf:
            settings = self._plan.cell_settings
            graph = build_delaunay_graph(
                self.points, max_edge_length=settings.neighbour_um, parallel_map=parallel_map
            )
            probabilities = compute_class_probabilities(self.read_evidence(), graph, settings)
        else:
            probabilities = compute_softmax(self.read_column("scores"))
        return probabilities.argmax(axis=1).astype(np.uint8), probabilities.max(axis=1)


def deduplicate_detections(
    centres: Float64Array,
    block_indices: NDArray[np.integer],
    is_own: Mask,
    *,
    blocks: Sequence[PixelBox],
) -> Mask:
    """Return the mask that keeps one detection of each cell.

    A cell belongs to the block that contains its centre. But two blocks estimate that centre
    slightly differently, so both may claim the cell, or neither. Detections of different blocks
    within `SEAM_TOLERANCE` of each other are therefore merged.

    Parameters
    ----------
    centres : (N, 2) array
        In pixels of the analysis grid, like `blocks`.
    block_indices, is_own : (N,) arrays
        The one of `blocks` that made each detection, and whether the centre lies in that block.
    """
    interiors = [block.expand_by(-2 * SEAM_TOLERANCE) for block in blocks]
    starts = np.array([(box.left, box.top) for box in interiors], np.int32).reshape(-1, 2)
    stops = np.array([(box.right, box.bottom) for box in interiors], np.int32).reshape(-1, 2)
    is_outside = (centres < starts[block_indices]) | (centres >= stops[block_indices])
    near_seam = np.flatnonzero(is_outside.any(axis=1))
    points = shapely.points(centres[near_seam])
    matches = shapely.STRtree(points).query(points, predicate="dwithin", distance=SEAM_TOLERANCE)
    pairs = near_seam[matches].T
    pairs = pairs[block_indices[pairs[:, 0]] < block_indices[pairs[:, 1]]]
    distances = np.hypot(*(centres[pairs[:, 0]] - centres[pairs[:, 1]]).T)

    group_by_detection: dict[int, list[int]] = {}
    for first, second in pairs[np.argsort(distances, kind="stable")].tolist():
        group = group_by_detection.get(first, [first]) + group_by_detection.get(second, [second])
        # Two detections of one block are always different cells.
        if len({block_indices[member] for member in group}) == len(group):
            group_by_detection |= dict.fromkeys(group, group)

    is_kept = is_own.copy()
    for detection, group in group_by_detection.items():
        own_detections = [member for member in group if is_own[member]]
        is_kept[detection] = detection == min(own_detections or group)
    return is_kept
