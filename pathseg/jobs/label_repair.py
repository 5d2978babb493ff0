"""Repair of a damaged result: its labels are computed again, and its corrections carried over."""

import json
import shutil
from collections.abc import Collection, Sequence

import numpy as np

from pathseg.errors import Parameter, ResultConflictError
from pathseg.jobs.edited_labels import record_edits
from pathseg.results.file_names import (
    EDITS_GEOJSON,
    LABELS_ZARR,
    ORIGINAL_LABELS_ZARR,
    QC_MASK_PNG,
    SUMMARY_JSON,
)
from pathseg.results.integrity import is_chunk_readable, is_intact, try_open_store
from pathseg.results.label_store import LabelStore
from pathseg.results.publication import list_unsaved_edits
from pathseg.results.summary import LabelSummary
from pathseg.results.workspace import Workspace
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction

_LABEL_VALUE_COUNT = 256
_MIN_AGREEMENT = 0.98  # under two masks; labels near the edge of either may differ
_DISCARD_REMEDY = t"pass {Parameter('overwrite', True)} {Parameter('discard_edits', True)}"
_NO_STROKES = '{"type": "FeatureCollection", "features": [\n]}\n'
LOST_STROKES_WARNING = (
    f"{EDITS_GEOJSON} was damaged, so the list of earlier strokes is lost. The corrected labels "
    "are whole."
)


class LabelRepair:
    """Combines recomputed labels with what is left of the stored ones.

    `summary` is the stored labels', or None if it is damaged too. `damaged_names` are the files
    that are known to be damaged.
    """

    def __init__(
        self, workspace: Workspace, summary: LabelSummary | None, damaged_names: Collection[str]
    ) -> None:
        self._staging_directory = workspace.path
        self._directory = workspace.result_directory
        self._summary = summary
        self._damaged_names = set(damaged_names)
        if summary is None:
            edit_files = (ORIGINAL_LABELS_ZARR, EDITS_GEOJSON)
            self._is_edited = any((self._directory / name).exists() for name in edit_files)
            names = (LABELS_ZARR, *edit_files)
            self._damaged_names = {name for name in names if not is_intact(self._directory / name)}
        else:
            self._is_edited = EDITS_GEOJSON in summary["files"]
        self.is_reproduced = False  # whether the recomputed labels equal the unedited stored ones
        self._pixel_counts: list[int] | None = None  # set if stored labels were carried over

    def restore_labels(
        self, store: LabelStore, class_count: int, parallel_map: MapFunction
    ) -> list[PixelBox]:
        """Write the stored labels over the recomputed `store`. Returns the boxes that hold any.

        Raises `ResultConflictError` if corrections would be lost.
        """
        unedited_name = ORIGINAL_LABELS_ZARR if self._is_edited else LABELS_ZARR
        self.is_reproduced = self._has_same_labels(store, unedited_name)
        is_store_intact = self._summary is not None and LABELS_ZARR not in self._damaged_names
        if self._is_edited:
            self._restore_edited_labels(store, class_count, parallel_map)
        elif is_store_intact and self._copy_labels(LABELS_ZARR, store):
            self._pixel_counts = _count_pixels(store, class_count)
        has_edits = self._is_edited or bool(list_unsaved_edits(self._directory))
        if has_edits and self._summary is None and not self.is_reproduced:
            raise ResultConflictError(
                t"{self._directory}: {SUMMARY_JSON} is damaged, and the corrected labels could "
                t"not be reproduced from this input, model and settings. Run the command that "
                t"made them, choose another {Parameter('out')}, or {_DISCARD_REMEDY}.",
                parameter="discard_edits",
            )
        return store.list_written_chunks()

    def _restore_edited_labels(
        self, store: LabelStore, class_count: int, parallel_map: MapFunction
    ) -> None:
        """Overlay the original and then the corrected labels, and stage damaged edit files."""
        self._copy_labels(ORIGINAL_LABELS_ZARR, store)
        if ORIGINAL_LABELS_ZARR in self._damaged_names:
            store.build_pyramid(store.list_written_chunks(), parallel_map)
            staging_directory = self._staging_directory
            shutil.copytree(
                staging_directory / LABELS_ZARR, staging_directory / ORIGINAL_LABELS_ZARR
            )
        if EDITS_GEOJSON in self._damaged_names:
            (self._staging_directory / EDITS_GEOJSON).write_text(_NO_STROKES)
        are_edits_restored = self._copy_labels(LABELS_ZARR, store)
        self._pixel_counts = _count_pixels(store, class_count)
        if LABELS_ZARR in self._damaged_names:
            # The lost chunks held no correction if the summary's pixel counts still hold.
            classes = self._summary["classes"] if self._summary else []
            stored_counts = [tissue_class["pixels"] for tissue_class in classes]
            are_edits_restored = self._pixel_counts == stored_counts
        if not are_edits_restored:
            raise ResultConflictError(
                t"{self._directory}: {LABELS_ZARR} is damaged, and its corrections cannot be "
                t"computed again. Restore it from a backup, or {_DISCARD_REMEDY}.",
                parameter="discard_edits",
            )

    def update_summary(self, summary: LabelSummary) -> LabelSummary:
        """Add the corrections that were carried over to the recomputed labels' `summary`."""
        if not self._is_edited or self._pixel_counts is None:
            return summary
        if EDITS_GEOJSON in self._damaged_names:
            edits_path = self._staging_directory / EDITS_GEOJSON
            summary = summary | {"warnings": [*summary["warnings"], LOST_STROKES_WARNING]}
        else:
            edits_path = self._directory / EDITS_GEOJSON
        stroke_count = len(json.loads(edits_path.read_bytes())["features"])
        return record_edits(
            summary, self._pixel_counts, edits_path=edits_path, stroke_count=stroke_count
        )

    def matches_stored_summary(self, summary: LabelSummary) -> bool:
        """Return whether the stored summary holds for the staged labels, which have `summary`."""
        if self._summary is None:
            return False
        return self._pixel_counts is not None or summary["classes"] == self._summary["classes"]

    def _open_stored(self, name: str, store: LabelStore) -> LabelStore | None:
        """Open the stored file `name`. Return None if that fails, or its size is not `store`'s."""
        stored = try_open_store(self._directory / name)
        return stored if stored is not None and stored.box == store.box else None

    def _list_readable_boxes(
        self, name: str, stored: LabelStore, store: LabelStore
    ) -> Sequence[PixelBox]:
        """Return the chunks whose labels are known in `stored`, the file `name`.

        An absent chunk of a damaged store may be lost. In an intact one it is all zero, which
        matters where the recomputed `store` has labels.
        """
        if name in self._damaged_names:
            return [box for box in stored.list_written_chunks() if is_chunk_readable(stored, box)]
        return list({*stored.list_written_chunks(), *store.list_written_chunks()})

    def _has_same_labels(self, store: LabelStore, name: str) -> bool:
        """Return whether all readable chunks of the stored file `name` equal those of `store`.

        A damaged file without a readable chunk gives False. The tissue mask of 0.3 cannot be
        computed again, so its labels are compared only where both stores have tissue.
        """
        stored = self._open_stored(name, store)
        if stored is None:
            return False
        boxes = self._list_readable_boxes(name, stored, store)
        if not boxes and name in self._damaged_names:
            return False
        if self._predates_quality_mask():
            return _measure_agreement(stored, store, boxes) >= _MIN_AGREEMENT
        return all(np.array_equal(stored.read(box), store.read(box)) for box in boxes)

    def _predates_quality_mask(self) -> bool:
        """Return whether the stored labels are of a whole slide, under the tissue mask of 0.3."""
        if self._summary is None:
            return not (self._directory / QC_MASK_PNG).exists()
        return "quality" not in self._summary and self._summary["status"] == "done"

    def _copy_labels(self, name: str, store: LabelStore) -> bool:
        """Copy the readable chunks of the stored file `name`. Returns whether it can be opened."""
        stored = self._open_stored(name, store)
        if stored is None:
            return False
        for box in self._list_readable_boxes(name, stored, store):
            store.write(box, stored.read(box))
        return True


def _measure_agreement(first: LabelStore, second: LabelStore, boxes: Sequence[PixelBox]) -> float:
    """Return the fraction of equal labels among the pixels of `boxes` that both stores label."""
    equal_count = shared_count = 0
    for box in boxes:
        first_labels, second_labels = first.read(box), second.read(box)
        is_shared = (first_labels > 0) & (second_labels > 0)
        shared_count += int(np.count_nonzero(is_shared))
        equal_count += int(np.count_nonzero(is_shared & (first_labels == second_labels)))
    return equal_count / max(1, shared_count)


def _count_pixels(store: LabelStore, class_count: int) -> list[int]:
    """Return the number of pixels in `store` with each label from 1 to `class_count`."""
    histogram = np.zeros(_LABEL_VALUE_COUNT, np.int64)
    for box in store.list_written_chunks():
        histogram += np.bincount(store.read(box).ravel(), minlength=_LABEL_VALUE_COUNT)
    return [int(count) for count in histogram[1 : class_count + 1]]
