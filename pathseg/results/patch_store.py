"""A patch classifier's probabilities: staged block by block, then written as a table and a map."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import zarr

from pathseg.results.file_names import HEATMAP_PNG, PATCHES_CSV, PATCHES_ZARR
from pathseg.results.rendering.legends import PixelLength
from pathseg.results.rendering.overlays import write_heatmaps
from pathseg.slides.view import SlideView
from pathseg.typing import Float32Array, Mask, RgbImage
from pathseg.utils.geometry import PixelBox

_BOX_COLUMNS = ["x", "y", "width", "height"]


class PatchStore:
    """A (rows, columns, K) array of probabilities, all 0 for a patch that was not analysed.

    Parameters
    ----------
    directory
        The staging directory.
    view
        The slide at the analysis resolution.
    stride, chunk_size
        The distance between patches and the side of a block, in pixels of `view`.
    class_names
        The K classes.
    is_new
        Whether to discard the probabilities of an interrupted run.
    """

    def __init__(
        self,
        directory: Path,
        view: SlideView,
        *,
        stride: int,
        chunk_size: int,
        class_names: Sequence[str],
        is_new: bool,
    ) -> None:
        self._directory = directory
        self._view = view
        self._stride = stride
        self._class_names = class_names
        self._array = zarr.open_array(
            directory / PATCHES_ZARR,
            mode="w" if is_new else "a",
            shape=(*self._convert_to_patch_grid(view.box).shape, len(class_names)),
            chunks=(chunk_size // stride, chunk_size // stride, len(class_names)),
            dtype="float16",
            fill_value=0,
        )

    def write(self, block: PixelBox, probabilities: Float32Array) -> None:
        """Store the (rows, columns, K) `probabilities` of `block`, a box of the view."""
        self._array[self._convert_to_patch_grid(block).slices] = probabilities

    def export(self, thumbnail: RgbImage, pixel_length: PixelLength) -> None:
        """Write `patches.csv`, and `heatmap.png` over `thumbnail`, of `pixel_length`."""
        probabilities = np.asarray(self._array[:], np.float32)
        is_analysed = probabilities.max(axis=2) > 0
        self._write_table(probabilities, is_analysed)
        class_maps = dict(zip(self._class_names, np.moveaxis(probabilities, 2, 0), strict=True))
        if len(class_maps) == 2:  # one map is the complement of the other
            del class_maps[self._class_names[0]]
        write_heatmaps(
            self._directory / HEATMAP_PNG,
            thumbnail,
            class_maps,
            is_analysed,
            extent_in_patches=np.divide(self._view.box.shape, self._stride),
            pixel_length=pixel_length,
        )

    def _convert_to_patch_grid(self, box: PixelBox) -> PixelBox:
        return box.scale_by(1 / self._stride, 1 / self._stride)

    def _write_table(self, probabilities: Float32Array, is_analysed: Mask) -> None:
        """Write a row for each analysed patch, with its box in level-0 pixels."""
        downsample = self._view.downsample
        stride_xy = self._stride * np.array([downsample.x, downsample.y])
        indices_xy = np.argwhere(is_analysed)[:, ::-1]
        slide_size = self._view.slide.box.shape[::-1]
        corners = np.rint(indices_xy * stride_xy)
        sizes = np.minimum(np.rint((indices_xy + 1) * stride_xy), slide_size) - corners
        header = _BOX_COLUMNS + [f"prob_{name}" for name in self._class_names]
        formats = ["%d"] * len(_BOX_COLUMNS) + ["%.3f"] * len(self._class_names)
        rows = np.c_[corners, sizes, probabilities[is_analysed]]
        with (self._directory / PATCHES_CSV).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(header)
            np.savetxt(file, rows, formats, delimiter=",")
