"""A slide and its result, opened for viewing and correction. Either may be missing."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np
import shapely
from numpy.typing import ArrayLike

from pathseg.batch.result_directories import assign_result_directories
from pathseg.errors import ResultError, SlideError, UsageError
from pathseg.inference.classes import LabelClass, get_summary_classes
from pathseg.inputs.discovery import find_scenes, select_largest_scene
from pathseg.inputs.fingerprint import FileChangeDetector, compute_fingerprint
from pathseg.inputs.slide_input import SlideInput
from pathseg.inputs.slide_locator import locate_slide
from pathseg.results.batch_table import find_batch_directory, list_table_results
from pathseg.results.file_names import CELLS_PARQUET, REGION_DIRECTORY_PREFIX, UNCERTAINTY_ZARR
from pathseg.results.input_record import (
    get_supplied_pixel_size,
    list_roi_digests,
    read_input_record,
)
from pathseg.results.label_store import LabelStore
from pathseg.results.result import Result, open_result
from pathseg.results.summary_file import read_summary
from pathseg.results.workspace import is_result_directory
from pathseg.review.cell_table import CellTable
from pathseg.review.correction import CORRECTION_RADIUS, propagate_stroke
from pathseg.review.edit_publication import save_edits
from pathseg.review.editable_labels import Edit, EditableLabels
from pathseg.review.marks import MarkFile
from pathseg.review.pyramids import LazyArray, build_slide_pyramid, build_store_pyramid
from pathseg.review.segmentation_run import SegmentationRun
from pathseg.review.strokes import Stroke
from pathseg.settings.schema import Settings
from pathseg.slides.contrast_stretch import ContrastStretch
from pathseg.slides.opening import open_slide
from pathseg.slides.pixel_size import resolve_pixel_size
from pathseg.slides.roi import merge_rois
from pathseg.slides.slide import Slide
from pathseg.slides.view import SlideView
from pathseg.typing import UInt8Array
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.morphology import find_bounding_box

_DEFAULT_UNCERTAINTY = 40  # of 255, for a result without an uncertainty map
_MAX_STROKE_SIDE = 2048  # label pixels
_MAX_POLYGON_SIDE = 8192


class _SlideCloser:
    """A `Slide.close` that also runs when the slide is garbage-collected.

    Layers, previews and later sessions share a slide, so no single owner can close it.
    """

    def __init__(self, close: Callable[[], None]) -> None:
        self._finaliser = weakref.finalize(self, close)

    def __call__(self) -> None:
        self._finaliser()


class ReviewSession:
    """What the viewer has open. All positions are in level-0 pixels.

    Parameters
    ----------
    source : Path
        A slide, a result directory, or a batch directory, which stands for its first result.
    slide : Path, optional
        Where to look for the slide of a result: a file, a directory or a CSV list.
    mpp : float, optional
        The µm per pixel of a slide that is opened without a result.
    scene_index : int, optional
        The scene of such a slide; by default the largest.

    Attributes
    ----------
    result, slide, labels
        Each is None if it does not exist or cannot be found.
    batch_directory : Path or None
        The directory whose table lists the result.
    box : PixelBox
        The extent of the slide.
    mpp : Spacing or None
    notices : list of str
        Messages for the user about what is missing, restored or unreliable.
    """

    name: str
    box: PixelBox
    mpp: Spacing | None

    def __init__(
        self,
        source: Path,
        *,
        slide: Path | None = None,
        mpp: float | None = None,
        scene_index: int | None = None,
    ) -> None:
        self.notices: list[str] = []
        self.result: Result | None = None
        self.slide: Slide | None = None
        self.labels: EditableLabels | None = None
        self.classes: list[LabelClass] = []
        self.batch_directory: Path | None = None
        self._slide_input: SlideInput | None = None
        self._slide_identity: object = None  # differs for another slide, or a replaced file
        if source.is_dir() and not is_result_directory(source):
            source = next(iter(list_table_results(source)), source)
        if is_result_directory(source):
            self._load_result(source, slide)
        else:
            self._load_slide(source, mpp, scene_index)

    def _load_result(self, directory: Path, slide_path: Path | None) -> None:
        result = open_result(directory)
        input_info = result.summary["input"]
        self.result = result
        self.name = directory.resolve().name
        self.box = PixelBox(right=input_info["width"], bottom=input_info["height"])
        self.mpp = Spacing(*input_info["mpp"]) if input_info["mpp"] else None
        self.classes = get_summary_classes(result.summary)
        self.batch_directory = find_batch_directory(result.folder)
        if "labels" in result.summary:
            self.labels = EditableLabels(result)
            if self.labels.edits:
                self.notices.append(f"Unsaved strokes were restored: {len(self.labels.edits)}.")
        plane_index = input_info["focal_plane"]["index"] if "focal_plane" in input_info else None
        try:
            self._open_slide(locate_slide(result, slide_path), plane_index)
        except SlideError as error:
            self.notices.append(
                f"{str(error).removesuffix('.')}. Only the result is shown. Use 'Find slide', or "
                "`pathseg view --slide`."
            )
        self.notices += result.summary["warnings"]

    def _load_slide(self, path: Path, mpp: float | None, scene_index: int | None) -> None:
        scenes = find_scenes(path, None)
        scene = select_largest_scene(scenes) if scene_index is None else scenes[scene_index]
        slide = self._open_slide(scene, plane_index=None)
        scale = resolve_pixel_size(slide, scene.name, option_mpp=mpp, listed_mpp=None)
        uses_stated_mpp = scale is not None and scale.source == "option"
        self._slide_input = replace(scene, roi=None, mpp=mpp if uses_stated_mpp else None)
        self.name = path.stem
        self.box = slide.box
        self.mpp = scale.mpp if scale else None
        self.notices += slide.warnings
        if len(scenes) > 1:
            self.name += f"-{slide.scene_name}"
            self.notices.append(f"The file has {len(scenes)} scenes; the dock lists them.")

    def _open_slide(self, slide_input: SlideInput, plane_index: int | None) -> Slide:
        """Make `slide_input` the session's slide, at a focal plane or else at the sharpest."""
        slide = open_slide(
            slide_input.source,
            name=slide_input.name,
            any_channels=True,
            scene=slide_input.scene,
            plane=plane_index,
        )
        slide = replace(slide, close=_SlideCloser(slide.close))
        signatures = FileChangeDetector(slide_input.source).signatures
        self.slide = slide
        self._slide_input = slide_input
        self._slide_identity = (slide_input.key, slide.plane_index, signatures)
        return slide

    def require_slide(self) -> Slide:
        """Return `slide`, or raise `SlideError` if it is missing."""
        if not self.slide:
            raise SlideError(f"{self.name}: the slide is missing. Use 'Find slide' first.")
        return self.slide

    def require_labels(self) -> EditableLabels:
        """Return `labels`, or raise `ResultError` if there are none."""
        if not self.labels:
            raise ResultError(f"{self.name}: the slide has no labels yet. Segment it first.")
        return self.labels

    def require_cells(self) -> CellTable:
        """Return `cells`, or raise `ResultError` if there are none."""
        if not self.cells:
            raise ResultError(f"{self.name}: the slide has no cells yet. Run the Cells tab first.")
        return self.cells

    def find_slide_directory(self, output_directory: Path) -> Path:
        """Return the result directory of the whole slide, which need not exist yet.

        It keeps scribbles, clicks and mask edits. A slide without a result has it below
        `output_directory`.
        """
        if not self.result:
            return assign_result_directories([self.build_slide_input()], output_directory)[0]
        if self.batch_directory and self.output_directory:
            relative_path = self.result.folder.resolve().relative_to(self.batch_directory)
            return self.output_directory / relative_path
        return self.result.folder

    def build_mark_file(self, output_directory: Path, file_name: str) -> MarkFile:
        """Return the file `file_name` in the directory of `find_slide_directory`."""
        if self.result:
            input_info = self.result.summary["input"]
            fingerprint = input_info["fingerprint"]
            scene_index = input_info["scene"]["index"] if "scene" in input_info else 0
        else:
            fingerprint = compute_fingerprint(self.build_slide_input().source)
            scene_index = self.require_slide().scene_index
        path = self.find_slide_directory(output_directory).resolve() / file_name
        return MarkFile(path, f"{fingerprint}/{scene_index}")

    def read_roi(self) -> shapely.Geometry | None:
        """Return the ROI of the result's labels or cells, or None if it has none on record."""
        if not self.result:
            return None
        record = read_input_record(self.result.folder, self.result.summary)
        parts = next(
            filter(None, map(record.get_rois, list_roi_digests(self.result.summary))), None
        )
        return merge_rois(parts) if parts else None

    def copy_tile_cache(self, previous: ReviewSession) -> None:
        """Take over the decoded tiles of `previous`, if both sessions show the same file."""
        if self.slide and previous.slide and self._slide_identity == previous._slide_identity:
            self.slide_levels = previous.slide_levels

    @property
    def pixel_size(self) -> Spacing:
        """The size of a level-0 pixel in µm, or 1 if the slide has no scale."""
        return self.mpp or Spacing(1, 1)

    @property
    def slide_path(self) -> Path | None:
        return Path(self._slide_input.slide_name) if self._slide_input else None

    @property
    def output_directory(self) -> Path | None:
        """Where further runs on this slide belong: the result's batch, outside any region's."""
        directory = self.batch_directory
        if directory and directory.name.startswith(REGION_DIRECTORY_PREFIX):
            return directory.parent
        return directory

    @property
    def uncertainty_step(self) -> int:
        """Label pixels along one pixel of the uncertainty map."""
        return self.result.summary["labels"].get("uncertainty_step", 1) if self.result else 1

    @cached_property
    def slide_levels(self) -> list[LazyArray]:
        return build_slide_pyramid(self.require_slide())

    @cached_property
    def uncertainty_levels(self) -> list[LazyArray]:
        """The pyramid of the uncertainty map; empty if there is none."""
        if not self.result or UNCERTAINTY_ZARR not in self.result.summary["files"]:
            return []
        return build_store_pyramid(LabelStore.open(self.result.folder / UNCERTAINTY_ZARR))

    @cached_property
    def cells(self) -> CellTable | None:
        if not self.result or "cells" not in self.result.summary:
            return None
        try:
            return CellTable(self.result)
        except OSError, ValueError:
            self.notices.append(
                f"The result's {CELLS_PARQUET} is missing or damaged. "
                "Run `pathseg cells --overwrite`."
            )
            return None

    @cached_property
    def label_view(self) -> SlideView:
        """The slide at the resolution of the labels."""
        return SlideView(self.require_slide(), self.require_labels().box)

    def build_slide_input(self) -> SlideInput:
        """Return the slide as the input of a run, with the name and pixel size that are shown."""
        self.require_slide()
        slide_input = self._slide_input
        assert slide_input
        if not self.result:
            return slide_input
        input_info = self.result.summary["input"]
        has_id = "path" in input_info and not input_info["path"]  # an id replaces the file's name
        if has_id:
            name = input_info["name"]
            slide_input = replace(slide_input, name=name, result_stem=PurePosixPath(name))
        if self.batch_directory:
            relative_path = self.result.folder.resolve().relative_to(self.batch_directory)
            slide_input = replace(slide_input, result_stem=PurePosixPath(relative_path))
        return slide_input.replace_pixel_size(get_supplied_pixel_size(self.result.summary))

    def apply_stroke(self, points: ArrayLike, *, radius: float, label: int) -> int:
        """Draw a stroke, solve the labels around it again, and return how many pixels changed.

        `points` are (N, 2) (x, y) positions. `label` counts `classes` from 1, and 0 erases. The
        edit is unsaved until `save`.
        """
        edit = self.record_stroke(Stroke.from_points(points, radius=radius, label=label))
        return self.solve_edit(edit) if edit else 0

    def record_stroke(self, stroke: Stroke) -> Edit | None:
        """Write the level-0 `stroke` as an edit of its own pixels; None if it misses the slide.

        This runs no compiled kernel, so a stroke is safe before `solve_edit` has waited for Numba.
        """
        labels = self.require_labels()
        self.require_slide()
        if not 0 <= stroke.label <= len(self.classes):
            raise UsageError(f"label {stroke.label} is no class of this result.", parameter="label")
        stroke = stroke.scale_down(self.label_view.downsample)
        if max(stroke.box.shape) > (_MAX_POLYGON_SIDE if stroke.is_polygon else _MAX_STROKE_SIDE):
            raise UsageError("The stroke is too long to solve at once. Zoom in, and draw again.")
        box = stroke.box & labels.box
        if not box.area or not (mask := stroke.rasterise(box)).any():
            return None
        return labels.write_edit(stroke, box, mask)

    def solve_edit(self, edit: Edit) -> int:
        """Apply an edit from `record_stroke`, and return how many pixels changed.

        A stroke spreads to the labels around it. A polygon changes exactly the tissue inside it,
        and the glass too if it lies mostly on glass.
        """
        labels = self.require_labels()
        if edit.stroke.is_polygon:
            is_tissue = labels.read(edit.box) > 0
            if is_tissue[edit.changed].mean() >= 0.5:
                edit = replace(edit, changed=edit.changed & is_tissue)
        else:
            edit = self._propagate_edit(edit)
        changed_count = np.count_nonzero(labels.read(edit.box)[edit.changed] != edit.stroke.label)
        labels.commit_edit(edit)
        return int(changed_count)

    def _propagate_edit(self, edit: Edit) -> Edit:
        labels = self.require_labels()
        view = self.label_view
        box = edit.stroke.box.expand_by(CORRECTION_RADIUS) & view.box
        rgb = view.read(box).values
        if view.slide.channels:
            rgb = ContrastStretch.from_pixels(rgb).convert_to_rgb(rgb)
        locked_mask = np.zeros(box.shape, np.bool_)
        for earlier_stroke in labels.strokes:
            if (earlier_stroke.box & box).area:
                locked_mask |= earlier_stroke.rasterise(box)
        changed = propagate_stroke(
            rgb,
            labels.read(box),
            self._read_uncertainty(box),
            stroke_mask=edit.stroke.rasterise(box),
            locked_mask=locked_mask,
            label=edit.stroke.label,
        )
        bounds = find_bounding_box(changed)
        edit_box = bounds.translate_by(box.left, box.top)
        return replace(edit, box=edit_box, changed=changed[bounds.slices].copy())

    def _read_uncertainty(self, box: PixelBox) -> UInt8Array:
        """Return the uncertainty of `box`, given in label pixels, at the map's own resolution."""
        if not self.uncertainty_levels:
            return np.full((1, 1), _DEFAULT_UNCERTAINTY, np.uint8)
        scale = 1 / self.uncertainty_step
        return self.uncertainty_levels[0][box.scale_by(scale, scale).slices]

    def save(self) -> bool:
        """Publish the unsaved edits into the result, and return whether there were any."""
        labels = self.require_labels()
        if not self.result or not labels.edits:
            return False
        slide_source = self.build_slide_input().source
        self.result = save_edits(self.result, labels.edits, self.label_view, slide_source)
        labels.reload_result(self.result)
        return True

    def update_core_tables(self) -> None:
        """Run `dearray` on the result, which reads its corrected cores back."""
        assert self.result
        slide_input = self.build_slide_input()
        directory = self.batch_directory
        if directory is None:
            directory = self.result.folder.parent
            slide_input = replace(slide_input, result_stem=PurePosixPath(self.result.folder.name))
        SegmentationRun(slide_input, Settings(), None, directory, "cores").execute()

    def open_scene(self, scene_index: int) -> ReviewSession:
        """Open another scene of this slide: its result if the batch has one, else its pixels."""
        slide_input = self.build_slide_input()
        assert self.slide_path
        if self.result and self.output_directory:
            fingerprint = self.result.summary["input"]["fingerprint"]
            for directory in list_table_results(self.output_directory):
                if _is_scene_result(directory, fingerprint, scene_index):
                    return ReviewSession(directory, slide=self.slide_path)
        return ReviewSession(self.slide_path, mpp=slide_input.mpp, scene_index=scene_index)

    def find_adjacent_result(self, step: int) -> Path:
        """Return the directory of the batch's next result if `step` is 1, or previous if -1."""
        output_directory = self.output_directory
        directories = list_table_results(output_directory) if output_directory else []
        if not self.result or not directories:
            raise ResultError(
                f"{self.name}: the slide is in no batch. Open a directory that `segment` wrote."
            )
        assert output_directory
        current = self.find_slide_directory(output_directory)
        current_index = directories.index(current) if current in directories else -1
        if not 0 <= current_index + step < len(directories):
            raise ResultError(f"This is the {'last' if step > 0 else 'first'} slide of the batch.")
        return directories[current_index + step]


def _is_scene_result(directory: Path, fingerprint: str, scene_index: int) -> bool:
    """Return whether `directory` holds the result of that scene of the file with `fingerprint`."""
    summary = read_summary(directory)
    if summary is None:
        return False
    input_info = summary["input"]
    has_scene = "scene" in input_info and input_info["scene"]["index"] == scene_index
    return has_scene and input_info.get("fingerprint") == fingerprint
