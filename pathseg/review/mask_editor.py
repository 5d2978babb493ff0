"""Painting on a result's quality mask. Each stroke is written at once, for later runs to use."""

from collections import deque
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from pathseg.errors import ResultError
from pathseg.inputs.mask_edits import apply_mask_edits, read_mask_edits, write_mask_edits
from pathseg.preprocessing.quality_mask import UserMask
from pathseg.results.file_names import QC_MASK_EDITS_PNG, QC_MASK_PNG
from pathseg.results.integrity import check_files
from pathseg.results.result import Result
from pathseg.review.marks import translate_write_errors
from pathseg.review.strokes import Stroke
from pathseg.typing import UInt8Array
from pathseg.utils.geometry import PixelBox, Spacing

_MAX_UNDO_COUNT = 20


class MaskEditor:
    """The quality mask of `result`, with the edits that `directory` holds.

    Attributes
    ----------
    labels : (H, W) array
        The `QualityClass` of each pixel, with the edits applied.
    downsample : Spacing
        The size of such a pixel, in level-0 pixels.
    """

    def __init__(self, result: Result, directory: Path) -> None:
        self._summary = result.summary
        self._directory = directory
        if QC_MASK_PNG not in result.summary["files"]:
            raise ResultError(f"{result.folder}: the result has no quality mask. Press 'Run qc'.")
        check_files(result.folder, result.summary, [QC_MASK_PNG])
        with Image.open(result.file(QC_MASK_PNG)) as image:
            self._stored_labels = np.asarray(image)
        self._box = box = PixelBox.from_shape(self._stored_labels.shape)
        input_info = result.summary["input"]
        self.downsample = Spacing(
            input_info["width"] / box.width, input_info["height"] / box.height
        )
        self._edits = np.full(box.shape, UserMask.UNSPECIFIED, np.uint8)
        if edits := read_mask_edits(directory, result.summary):
            size = (box.width, box.height)
            self._edits = cv2.resize(edits.labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        self._history = deque[UInt8Array](maxlen=_MAX_UNDO_COUNT)
        self.labels = apply_mask_edits(self._stored_labels, self._edits)

    def paint_stroke(self, stroke: Stroke) -> None:
        """Give the pixels under the level-0 `stroke` its label, which is a `QualityClass`."""
        edits = self._edits.copy()
        edits[stroke.scale_down(self.downsample).rasterise(self._box)] = stroke.label
        self._change_edits(edits)

    def clear_edits(self) -> None:
        """Remove all edits. The stored mask keeps any that a run has used, until the next run."""
        self._change_edits(np.full_like(self._edits, UserMask.UNSPECIFIED))

    def undo(self) -> None:
        """Undo the last change, if there is one."""
        if self._history:
            self._store_edits(self._history[-1])
            self._history.pop()

    def _change_edits(self, edits: UInt8Array) -> None:
        previous_edits = self._edits
        self._store_edits(edits)
        self._history.append(previous_edits)

    def _store_edits(self, edits: UInt8Array) -> None:
        path = self._directory / QC_MASK_EDITS_PNG
        with translate_write_errors(path):
            if edits.min() == UserMask.UNSPECIFIED:
                path.unlink(missing_ok=True)
            else:
                self._directory.mkdir(parents=True, exist_ok=True)
                write_mask_edits(self._directory, self._summary, edits)
        self._edits = edits
        self.labels = apply_mask_edits(self._stored_labels, edits)
