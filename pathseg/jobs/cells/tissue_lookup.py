"""The tissue labels of a stored `segment` result, looked up on the analysis grid of cells."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pathseg.results.file_names import LABELS_ZARR
from pathseg.results.label_store import LabelStore
from pathseg.results.summary import LabelSummary
from pathseg.typing import Float64Array, Mask, UInt8Array
from pathseg.utils.geometry import PixelBox

_AREA_SAMPLE_STEP = 2  # pixels; tissue labels are coarser than the grid of cells anyway


class TissueLookup:
    """Reads the labels in `result_directory`, which `summary` describes.

    All positions are in pixels of a view of the whole slide whose extent is `view_box`.
    """

    def __init__(self, result_directory: Path, summary: LabelSummary, view_box: PixelBox) -> None:
        self.class_names: list[str] = [entry["name"] for entry in summary["classes"]]
        self.non_tissue_labels = [
            entry["label"] for entry in summary["classes"] if not entry.get("is_tissue", True)
        ]
        self.model_name = summary["model"]["name"]
        # Of the tissue, the fraction that is out of distribution for the model that labelled it.
        self.ood_fraction: float = 0
        if "trust" in summary:
            self.ood_fraction = summary["trust"].get("unfamiliar_share") or 0
        self._roi_digest: str | None = summary["settings"]["roi"]
        self._store = LabelStore.open(result_directory / LABELS_ZARR)
        self._scale_y, self._scale_x = np.divide(self._store.box.shape, view_box.shape)

    def is_limited_to_other_roi(self, roi_digest: str | None) -> bool:
        """Tell whether the labels cover only an ROI, other than the one with `roi_digest`."""
        return self._roi_digest not in (None, roi_digest)

    def read_labels_at(self, points: Float64Array) -> UInt8Array:
        """Return the label at each of (N, 2) `points`: 0, or 1 + an index into `class_names`."""
        return self._read_labels(*points.T)

    def count_label_pixels(self, mask: Mask, box: PixelBox) -> list[int]:
        """Estimate how many pixels of `mask`, which covers `box`, have each label from 0."""
        step = _AREA_SAMPLE_STEP
        y, x = np.ogrid[box.top : box.bottom : step, box.left : box.right : step]
        labels = self._read_labels(x + 0.5, y + 0.5)[mask[::step, ::step]]
        fractions = np.bincount(labels, minlength=len(self.class_names) + 1) / max(1, len(labels))
        return [int(count) for count in np.rint(fractions * np.count_nonzero(mask))]

    def read_non_tissue_mask(self, box: PixelBox) -> Mask:
        """Return the mask of the pixels of `box` whose class is not tissue, such as a lumen."""
        y, x = np.ogrid[box.slices]
        return np.isin(self._read_labels(x + 0.5, y + 0.5), self.non_tissue_labels)

    def _read_labels(self, x: NDArray[np.floating], y: NDArray[np.floating]) -> UInt8Array:
        """Return the nearest labels at the broadcast coordinates `x` and `y`."""
        columns = (x * self._scale_x).astype(int).clip(0, self._store.box.width - 1)
        rows = (y * self._scale_y).astype(int).clip(0, self._store.box.height - 1)
        box = PixelBox(
            left=int(columns.min()),
            top=int(rows.min()),
            right=int(columns.max()) + 1,
            bottom=int(rows.max()) + 1,
        )
        return self._store.read(box)[rows - box.top, columns - box.left]
