"""A result's labels with the user's unsaved edits applied, and their undo history.

Each edit is written to the result's directory at once, so neither closing nor a crash loses it.
"""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np

from pathseg.errors import ResultError
from pathseg.results.file_names import EDITS_GEOJSON, LABELS_ZARR, UNSAVED_EDITS_DIRECTORY
from pathseg.results.label_store import LabelStore
from pathseg.results.result import Result
from pathseg.results.run_identity import compute_run_digest
from pathseg.review.pyramids import LazyArray, build_store_pyramid, subsample_box
from pathseg.review.strokes import Stroke
from pathseg.typing import Mask, UInt8Array
from pathseg.utils.atomic_files import flush_path, open_atomic
from pathseg.utils.geometry import PixelBox, Spacing

_DIGEST_LENGTH = 12


@dataclass(frozen=True, slots=True, kw_only=True)
class Edit:
    """A stroke, and the pixels that were relabelled because of it."""

    stroke: Stroke
    box: PixelBox  # in label pixels
    changed: Mask  # the pixels of `box` that take the stroke's label
    file_name: str  # in the directory of unsaved edits

    def apply(self, labels: UInt8Array, box: PixelBox, step: int = 1) -> None:
        """Relabel `labels` in place. They cover `box` of a level that keeps one pixel in `step`."""
        changed, changed_box = subsample_box(self.changed, self.box, step)
        overlap = changed_box & box
        if overlap.area:
            mask = changed[overlap.get_slices_in(changed_box)]
            labels[overlap.get_slices_in(box)][mask] = self.stroke.label


class EditableLabels:
    """The labels of `result`, with the unsaved edits that its directory holds restored.

    Attributes
    ----------
    box : PixelBox
        The extent of the finest level, in label pixels.
    edits : list of Edit
        The unsaved edits, oldest first.
    levels : list of LazyArray
        The label pyramid with `edits` applied.
    """

    def __init__(self, result: Result) -> None:
        self._edits_directory = result.folder / UNSAVED_EDITS_DIRECTORY
        # An edit is valid only for the labels that it was made on, so its file name has their hash.
        self._run_digest = compute_run_digest(result.summary)[:_DIGEST_LENGTH]
        self.reload_result(result)
        paths = sorted(self._edits_directory.glob(f"[0-9]*-{self._run_digest}.npz"))
        # An empty file was not flushed before a power failure, and holds nothing to restore.
        self.edits = [_read_edit(path) for path in paths if path.stat().st_size]
        self.levels = [
            LazyArray(array.shape, partial(self.read, level=level))
            for level, array in enumerate(self._stored_levels)
        ]

    def reload_result(self, result: Result) -> None:
        """Continue from `result`, into which `edits` have just been saved. Clears the history."""
        store = LabelStore.open(result.folder / LABELS_ZARR)
        self.box = store.box
        self._stored_levels = build_store_pyramid(store)
        self._saved_strokes = read_saved_strokes(result, self.box)
        self.edits = list[Edit]()
        self._undone_edits = list[Edit]()

    def read(self, box: PixelBox, level: int = 0) -> UInt8Array:
        """Return the edited labels of `box`, which is in pixels of `level`."""
        labels = self._stored_levels[level].read_box(box)
        for edit in list(self.edits):  # a copy, since another thread may be editing
            edit.apply(labels, box, 2**level)
        return labels

    @property
    def strokes(self) -> list[Stroke]:
        """All strokes, saved or not, oldest first."""
        return self._saved_strokes + [edit.stroke for edit in self.edits]

    def add_edit(self, stroke: Stroke, box: PixelBox, changed: Mask) -> None:
        """Give the `changed` pixels of `box` the label of `stroke`. Clears the redo history."""
        self.commit_edit(self.write_edit(stroke, box, changed))

    def write_edit(self, stroke: Stroke, box: PixelBox, changed: Mask) -> Edit:
        """Write an edit without applying it. If it is never committed, the next session has it."""
        file_name = f"{time.time_ns():020}-{uuid4().hex[:8]}-{self._run_digest}.npz"
        edit = Edit(stroke=stroke, box=box, changed=changed, file_name=file_name)
        _write_edit(edit, self._edits_directory)
        return edit

    def commit_edit(self, edit: Edit) -> None:
        """Apply `edit`, and replace the file of `write_edit` with it. Clears the redo history."""
        self._append_edit(edit)
        self._undone_edits.clear()

    def undo(self) -> bool:
        """Remove the last unsaved edit, and return whether there was one."""
        if not self.edits:
            return False
        (self._edits_directory / self.edits[-1].file_name).unlink(missing_ok=True)
        self._undone_edits.append(self.edits.pop())
        with suppress(FileNotFoundError):  # another viewer has saved, and removed the directory
            flush_path(self._edits_directory)
        return True

    def redo(self) -> bool:
        """Restore the last undone edit, and return whether there was one."""
        if not self._undone_edits:
            return False
        self._append_edit(self._undone_edits[-1])
        self._undone_edits.pop()  # only now, since writing the edit may fail
        return True

    def _append_edit(self, edit: Edit) -> None:
        _write_edit(edit, self._edits_directory)
        self.edits.append(edit)


def _write_edit(edit: Edit, directory: Path) -> None:
    metadata = json.dumps({"stroke": asdict(edit.stroke), "box": asdict(edit.box)})
    try:
        directory.mkdir(exist_ok=True)
        with open_atomic(directory / edit.file_name) as file:
            np.savez(file, about=metadata, changed=np.packbits(edit.changed))
        flush_path(directory)
        flush_path(directory.parent)
    except OSError as error:
        raise ResultError(
            f"{directory.parent}: the stroke cannot be written ({error.strerror}). Copy the result "
            "to a writable directory, and open the copy."
        ) from error


def _read_edit(path: Path) -> Edit:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            metadata = json.loads(arrays["about"].item())
            packed_mask = arrays["changed"]
        box = PixelBox(**metadata["box"])
        changed = np.unpackbits(packed_mask, count=box.area).reshape(box.shape).view(np.bool_)
        stroke = Stroke(**metadata["stroke"])
    except (OSError, ValueError, LookupError, TypeError, EOFError, BadZipFile) as error:
        raise ResultError(f"{path}: this unsaved edit is damaged. Delete the file.") from error
    return Edit(stroke=stroke, box=box, changed=changed, file_name=path.name)


def read_saved_strokes(result: Result, label_box: PixelBox) -> list[Stroke]:
    """Return the strokes of `result`'s `edits.geojson`, in pixels of labels of size `label_box`."""
    if EDITS_GEOJSON not in result.summary["files"]:
        return []
    input_info = result.summary["input"]
    downsample = Spacing(
        input_info["width"] / label_box.width, input_info["height"] / label_box.height
    )
    path = result.folder / EDITS_GEOJSON
    try:
        features = json.loads(path.read_bytes())["features"]
        return [_parse_feature(feature).scale_down(downsample) for feature in features]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ResultError(
            f"{path}: the file is missing or damaged. Run `pathseg segment` again to repair the "
            "result."
        ) from error


def _parse_feature(feature: dict[str, Any]) -> Stroke:
    """Return the level-0 stroke of a GeoJSON line or polygon."""
    geometry, properties = feature["geometry"], feature["properties"]
    return Stroke.from_points(
        geometry["coordinates"],
        radius=properties["radius"],
        label=properties["label"],
        is_polygon=geometry["type"] == "Polygon",
    )
