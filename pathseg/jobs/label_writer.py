"""Writing the files of the "labels" component: block by block, then those that need all blocks."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.slide_plan import LabelPlan
from pathseg.blocks.stage_timer import StageTimer
from pathseg.jobs.quality_output import write_quality_mask
from pathseg.results import file_names
from pathseg.results.label_store import LabelStore
from pathseg.results.patch_store import PatchStore
from pathseg.results.rendering.label_images import write_label_images
from pathseg.results.rendering.legends import PixelLength
from pathseg.results.rendering.overlays import write_uncertainty_overlay
from pathseg.results.vector.regions import write_regions
from pathseg.typing import Float32Array, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction

_LABEL_FILES = (
    file_names.LABELS_ZARR,
    file_names.REGIONS_GEOJSON,
    file_names.OVERLAY_PNG,
    file_names.UNCERTAINTY_ZARR,
    file_names.UNCERTAINTY_PNG,
    file_names.PREVIEW_JPEG,
    file_names.QC_MASK_PNG,
    file_names.LABELS_MAP_JS,
)
_PATCH_FILES = (file_names.PATCHES_CSV, file_names.HEATMAP_PNG)


class BlockArrays(NamedTuple):
    """The arrays of a `LabelledBlock` that are stored."""

    labels: UInt8Array
    uncertainty: UInt8Array
    patch_probabilities: Float32Array | None


class LabelWriter:
    """Writes the labels of `plan` into `directory`.

    It creates the Zarr stores if `is_new`, and otherwise opens those of an interrupted run.
    """

    def __init__(self, directory: Path, plan: LabelPlan, *, is_new: bool) -> None:
        grid = plan.grid
        self._directory = directory
        self._classes = plan.classes
        self._pixel_length = PixelLength.from_grid(grid.exact_mpp, grid.view.downsample)
        self._uncertainty_step = grid.uncertainty_step
        labels_path = directory / file_names.LABELS_ZARR
        uncertainty_path = directory / file_names.UNCERTAINTY_ZARR
        if is_new:
            create_store = partial(
                LabelStore.create, box=grid.view.box, mpp=grid.exact_mpp, chunk_size=grid.block_size
            )
            self.labels = create_store(labels_path, classes=plan.classes)
            self._uncertainty = create_store(uncertainty_path, step=self._uncertainty_step)
        else:
            self.labels = LabelStore.open(labels_path, writable=True)
            self._uncertainty = LabelStore.open(uncertainty_path, writable=True)
        self._patches = None
        if plan.patch_stride:
            self._patches = PatchStore(
                directory,
                grid.view,
                stride=plan.patch_stride,
                chunk_size=grid.block_size,
                class_names=[tissue_class.name for tissue_class in plan.classes],
                is_new=is_new,
            )

    def write_block(self, block: PixelBox, arrays: BlockArrays) -> None:
        """Store the `arrays` of `block`. Threads may write different blocks at the same time."""
        self.labels.write(block, arrays.labels)
        self._uncertainty.write(self._get_uncertainty_box(block), arrays.uncertainty)
        if self._patches and arrays.patch_probabilities is not None:
            self._patches.write(block, arrays.patch_probabilities)

    def write_derived_files(
        self, reader: BlockReader, parallel_map: MapFunction, timer: StageTimer
    ) -> list[str]:
        """Write the pyramids, regions and images. Return the names of the component's files."""
        with timer.measure("pyramid"):
            self.labels.build_pyramid(reader.blocks, parallel_map)
            uncertainty_boxes = [self._get_uncertainty_box(block) for block in reader.blocks]
            self._uncertainty.build_pyramid(uncertainty_boxes, parallel_map)
        with timer.measure("regions"):
            write_regions(
                self._directory / file_names.REGIONS_GEOJSON,
                self.labels,
                downsample=reader.view.downsample,
                classes=self._classes,
                parallel_map=parallel_map,
            )
        with timer.measure("pictures"):
            write_quality_mask(self._directory, reader.overview.quality_mask)
            self._write_images(reader, parallel_map)
        return [*_LABEL_FILES, *_PATCH_FILES] if self._patches else list(_LABEL_FILES)

    def _write_images(self, reader: BlockReader, parallel_map: MapFunction) -> None:
        """Draw the labels, their uncertainty and any patch probabilities on the thumbnail."""
        directory = self._directory
        thumbnail = reader.overview.thumbnail
        labels = self.labels.read_resized(thumbnail.shape)
        uncertainty = self._uncertainty.read_resized(thumbnail.shape)
        write_label_images(
            directory,
            reader.view,
            thumbnail,
            self.labels,
            self._classes,
            thumbnail_labels=labels,
            thumbnail_uncertainty=uncertainty,
            pixel_length=self._pixel_length,
            parallel_map=parallel_map,
        )
        pixel_length = self._pixel_length.scale_by(reader.view.box.width / thumbnail.shape[1])
        uncertainty_path = directory / file_names.UNCERTAINTY_PNG
        write_uncertainty_overlay(uncertainty_path, thumbnail, uncertainty, labels, pixel_length)
        if self._patches:
            self._patches.export(thumbnail, pixel_length)

    def _get_uncertainty_box(self, block: PixelBox) -> PixelBox:
        """Return `block` in pixels of the uncertainty store."""
        return block.scale_by(1 / self._uncertainty_step, 1 / self._uncertainty_step)
