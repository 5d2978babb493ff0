"""A job on one slide, with a preview of its labels that fills in as its blocks complete."""

import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, override

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.batch.result_directories import assign_result_directories
from pathseg.batch.runner import BatchRunner
from pathseg.blocks.quality_network import QUALITY_MODEL
from pathseg.blocks.slide_plan import LabelPlan
from pathseg.errors import PathsegError, ResultLockedError, SlideError, UsageError
from pathseg.inference.bundle import list_shipped_bundles, load_bundle
from pathseg.inference.metadata import ModelKind
from pathseg.inputs.slide_input import SlideInput
from pathseg.jobs.cell_job import CellJob
from pathseg.jobs.core_job import CoreJob
from pathseg.jobs.job import Job
from pathseg.jobs.label_job import LabelJob
from pathseg.jobs.qc_job import QcJob
from pathseg.methods.base import Method
from pathseg.methods.registry import (
    create_cell_method,
    create_dearray_method,
    create_qc_method,
    create_tissue_method,
)
from pathseg.progress import CancelledError, ProgressListener
from pathseg.results.file_names import QC_MASK_EDITS_PNG, REGION_DIRECTORY_PREFIX
from pathseg.results.summary import ComponentName
from pathseg.review.marks import translate_write_errors
from pathseg.review.preview import MAX_PREVIEW_SIDE, LabelPreview
from pathseg.review.pyramids import subsample_box
from pathseg.settings.schema import CYTOLOGY, DEFAULT_MODEL, HMRF, NUCLEI, Settings
from pathseg.slides.annotations import repair_geometry
from pathseg.slides.roi import compute_roi_digest
from pathseg.typing import UInt8Array
from pathseg.utils.geometry import PixelBox, Spacing

_ELLIPSE_VERTEX_COUNT = 64
_COMMANDS: dict[ComponentName, tuple[Callable[[Settings], Method], type[Job[Any, Any]]]] = {
    "labels": (create_tissue_method, LabelJob),
    "cells": (create_cell_method, CellJob),
    "qc": (create_qc_method, QcJob),
    "cores": (create_dearray_method, CoreJob),
}


def list_tissue_models() -> list[str]:
    """Return the names of the shipped models and methods that label tissue, the default first."""
    return _list_models(DEFAULT_MODEL, finds_cells=False)


def list_cell_models() -> list[str]:
    """Return the names of the shipped models and methods that detect cells, the default first."""
    return _list_models(NUCLEI, finds_cells=True)


def _list_models(default_name: str, *, finds_cells: bool) -> list[str]:
    shipped_names = [
        name
        for name in list_shipped_bundles()
        if name != QUALITY_MODEL
        and (load_bundle(name).metadata.kind is ModelKind.CELL_DETECTOR) == finds_cells
    ]
    shipped_names.sort(key=lambda name: name != default_name)
    return [*shipped_names, HMRF, CYTOLOGY]


def merge_drawn_shapes(shapes: Sequence[tuple[str, NDArray[np.floating]]]) -> shapely.Geometry:
    """Return the union of `shapes`, each a napari shape type and (N, 2) level-0 (x, y) vertices.

    An ellipse is given by the four corners of its bounding rectangle. Lines and paths are ignored.
    Raises `UsageError` if the union has no area.
    """
    polygons = []
    for shape_type, vertices in shapes:
        if shape_type in {"line", "path"}:
            continue
        outline = _trace_ellipse(vertices) if shape_type == "ellipse" else vertices
        polygons.append(repair_geometry(shapely.Polygon(outline)))
    region = shapely.union_all(polygons)
    if not region.area:
        raise UsageError("Draw a region first.")
    return region


def _trace_ellipse(corners: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return points on the ellipse that is inscribed in the rectangle of (4, 2) `corners`."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)[:, None]
    first_semi_axis = (corners[1] - corners[0]) / 2
    second_semi_axis = (corners[3] - corners[0]) / 2
    centre = corners.mean(axis=0)
    return centre + np.cos(angles) * first_semi_axis + np.sin(angles) * second_semi_axis


class SegmentationRun(ProgressListener):
    """One thread calls `execute`; any other may read the attributes, or call `cancel`.

    It computes `component` of the result below `output_directory`. With an `roi`, in level-0
    pixels, the result goes into a subdirectory named after that region, so that it never replaces
    the whole slide's result, whose mask edits it uses.

    Attributes
    ----------
    preview : LabelPreview or None
        The labels of the blocks that this run has completed. None until labelling starts.
    block_progress : tuple of int
        The number of completed blocks, and the total.
    """

    def __init__(
        self,
        slide_input: SlideInput,
        settings: Settings,
        roi: shapely.Geometry | None,
        output_directory: Path,
        component: ComponentName = "labels",
    ) -> None:
        super().__init__()
        self._component = component
        self._batch_directory = output_directory
        if roi is not None:
            output_directory /= f"{REGION_DIRECTORY_PREFIX}{compute_roi_digest(roi)}"
        self._slide_input = slide_input
        self._settings = settings
        self._roi = roi
        self._output_directory = output_directory
        self._preview_step = 1  # label pixels along one preview pixel
        self.preview: LabelPreview | None = None
        self.block_progress = (0, 0)

    def execute(self) -> Path | None:
        """Run the job, and return the result's directory, or None if it was cancelled."""
        create_method, job_class = _COMMANDS[self._component]
        settings = self._settings
        if self._roi is not None:
            self._copy_mask_edits()
            settings = settings.model_copy(update={"roi": self._roi.wkt})
        runner = BatchRunner(create_method(settings), self, job_class=job_class)
        try:
            (outcome,) = runner.run([self._slide_input], self._output_directory)
        except CancelledError:
            return None
        if isinstance(outcome.exception, PathsegError):
            raise outcome.exception
        if outcome.error:
            raise SlideError(outcome.error) from outcome.exception
        return outcome.folder

    def _copy_mask_edits(self) -> None:
        """Give the region's result the mask edits of the whole slide's."""
        source_path, target_path = (
            assign_result_directories([self._slide_input], directory)[0] / QC_MASK_EDITS_PNG
            for directory in (self._batch_directory, self._output_directory)
        )
        with translate_write_errors(target_path):
            target_path.unlink(missing_ok=True)
            if source_path.exists():
                target_path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source_path, target_path)

    @override
    def on_labelling_start(self, input_name: str, plan: LabelPlan) -> None:
        view = plan.grid.view
        box = view.box
        if self._roi is not None:
            left, top, right, bottom = map(int, self._roi.bounds)
            roi_box = PixelBox(left=left, top=top, right=right, bottom=bottom).expand_by(1)
            box &= roi_box.scale_by(1 / view.downsample.x, 1 / view.downsample.y)
        step = math.ceil(max(*box.shape, 1) / MAX_PREVIEW_SIDE)
        preview_box = box.scale_by(1 / step, 1 / step)
        self._preview_step = step
        self.preview = LabelPreview(
            labels=np.zeros(preview_box.shape, np.uint8),
            box=preview_box,
            downsample=Spacing(view.downsample.x * step, view.downsample.y * step),
            classes=list(plan.classes),
            title="running",
        )

    @override
    def on_block_done(self, box: PixelBox, labels: UInt8Array) -> None:
        preview = self.preview
        assert preview
        subsampled, subsampled_box = subsample_box(labels, box, self._preview_step)
        overlap = subsampled_box & preview.box
        if overlap.area:
            overlap_labels = subsampled[overlap.get_slices_in(subsampled_box)]
            preview.labels[overlap.get_slices_in(preview.box)] = overlap_labels

    @override
    def on_block_progress(self, input_name: str, done_count: int, total_count: int) -> None:
        self.block_progress = (done_count, total_count)

    @override
    def on_inputs_locked(self, input_names: Sequence[str]) -> None:
        raise ResultLockedError(
            f"{input_names[0]}: another job is working on this result. Wait for that job."
        )
