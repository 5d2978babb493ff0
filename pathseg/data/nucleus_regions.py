"""Tissue regions derived from typed nuclei: a pixel takes the label of a nucleus nearby."""

from dataclasses import dataclass

import cv2
import numpy as np

from pathseg.data.class_mapping import UNANNOTATED
from pathseg.data.ground_truth import ClassIndices, GroundTruth
from pathseg.data.partial_labels import LabelSets
from pathseg.slides.view import SlideView
from pathseg.typing import Float32Array, Mask, UInt8Array
from pathseg.utils.geometry import PixelBox

POINT_RADIUS_UM = 3.0  # of the nucleus that a point stands for
_GROWTH_UM = 7.0  # about the width of a cell's cytoplasm
_OUTSIDE_DISTANCE_UM = 22.0  # columnar cells reach nearly this far from their nuclei
_VOTE_SIGMA_UM = 5.0
_MIN_VOTE_FRACTION = 0.55
_DENSITY_SIGMA_UM = 10.0
_MIN_AGGREGATE_DENSITY = 0.2  # the fraction of the area that nuclei cover
_MAX_SCATTERED_DENSITY = 0.08
_MARGIN_UM = 3 * _DENSITY_SIGMA_UM


@dataclass(frozen=True, slots=True, kw_only=True)
class NucleusRegionTruth(GroundTruth):
    """Regions around `nuclei`, the labels of the nuclei of an image of `mpp` µm per pixel.

    A region is unannotated where most nuclei around it contradict it. Pixels that are far from all
    nuclei have the label `outside_index`. `aggregate_tables`, from
    `LabelSets.build_decision_tables`, select a class where its nuclei are densely packed, and
    exclude it where they are scattered.
    """

    nuclei: GroundTruth
    mpp: float
    label_sets: LabelSets
    outside_index: int
    aggregate_tables: tuple[UInt8Array, UInt8Array] | None

    def read(self, view: SlideView, box: PixelBox) -> ClassIndices:
        """Return the label index of each pixel of `box`."""
        pixel_size = self.mpp * view.downsample.mean
        context_box = box.expand_by(round(_MARGIN_UM / pixel_size)) & view.box
        regions = self._grow_regions(self.nuclei.read(view, context_box), pixel_size)
        return regions[box.get_slices_in(context_box)]

    def find_candidate_classes(self, view: SlideView, box: PixelBox) -> set[int]:
        """Return the labels of the nuclei in `box`. Boxes without nuclei count as unannotated."""
        return self.nuclei.find_candidate_classes(view, box)

    def _grow_regions(self, nuclei: ClassIndices, pixel_size: float) -> ClassIndices:
        is_nucleus = nuclei != UNANNOTATED
        if not is_nucleus.any():
            return np.full_like(nuclei, self.outside_index)
        distances, nearest_numbers = cv2.distanceTransformWithLabels(
            (~is_nucleus).view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        distances *= pixel_size
        regions = nuclei[is_nucleus][nearest_numbers - 1]  # OpenCV numbers them in row order

        votes = {
            label_index: _compute_density(nuclei == label_index, _VOTE_SIGMA_UM / pixel_size)
            for label_index in np.unique(nuclei[is_nucleus]).tolist()
        }
        required_votes = _MIN_VOTE_FRACTION * sum(votes.values())
        is_uncertain = distances > _GROWTH_UM
        for label_index in votes:
            classes = self.label_sets.get_classes(label_index)
            compatible_votes = sum(
                vote
                for index, vote in votes.items()
                if classes & self.label_sets.get_classes(index)
            )
            is_uncertain |= (regions == label_index) & (compatible_votes < required_votes)

        if self.aggregate_tables:
            selection, exclusion = self.aggregate_tables
            density = _compute_density(selection[nuclei] != nuclei, _DENSITY_SIGMA_UM / pixel_size)
            is_dense = density > _MIN_AGGREGATE_DENSITY
            is_uncertain |= is_dense & (selection[regions] == regions)  # other cells within it
            regions = np.select(
                [is_dense, density < _MAX_SCATTERED_DENSITY],
                [selection[regions], exclusion[regions]],
                regions,
            )
        regions[is_uncertain] = UNANNOTATED
        regions[distances > _OUTSIDE_DISTANCE_UM] = self.outside_index
        return regions


def _compute_density(is_set: Mask, sigma: float) -> Float32Array:
    return cv2.GaussianBlur(is_set.astype(np.float32), (0, 0), sigma)
