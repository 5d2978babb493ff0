"""`input-record.json`: what the user stated about an input, for `pathseg measure`.

It holds the other columns of the input's row in a slide list, and the named ROIs of its runs. No
output depends on it, so it is updated even by a run that finds its result finished.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

import shapely
from pydantic import BaseModel, ValidationError

from pathseg.errors import ResultError
from pathseg.results.file_names import INPUT_RECORD_JSON
from pathseg.results.summary import Summary
from pathseg.slides.pixel_size import PixelSize
from pathseg.slides.roi import compute_roi_digest, merge_rois
from pathseg.utils.atomic_files import write_text_atomic
from pathseg.utils.geometry import Spacing


class InputRecord(BaseModel):
    """The record of the input with `key`, the hash of its path.

    Attributes
    ----------
    columns
        The text of each column of the slide list that pathseg does not interpret.
    rois
        For each digest in a component's `settings.roi`: the ROI's parts by name, as WKB in hex.
    """

    key: str
    columns: dict[str, str] = {}
    rois: dict[str, dict[str, str]] = {}

    def get_rois(self, digest: str | None) -> dict[str, shapely.Geometry]:
        """Return the parts of the ROI with `digest`, in level-0 pixels; none if it is unknown."""
        parts = self.rois.get(digest or "", {})
        return {name: shapely.from_wkb(text) for name, text in parts.items()}


def read_input_record(result_directory: Path, summary: Summary) -> InputRecord:
    """Read the record of the result with `summary`. It is empty if there is none for that input."""
    empty_record = InputRecord(key=summary["input"]["key"])
    path = result_directory / INPUT_RECORD_JSON
    try:
        record = InputRecord.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return empty_record
    except ValidationError as error:
        raise ResultError(
            f"{path}: the file is damaged. Run the command that made the result again to repair it."
        ) from error
    return record if record.key == empty_record.key else empty_record


def update_input_record(
    result_directory: Path,
    summary: Summary,
    *,
    columns: Iterable[tuple[str, str]] | None,
    rois: Mapping[str, shapely.Geometry],
) -> None:
    """Record a run's `rois`, and the `columns` of its slide list, which are None without a list."""
    try:
        stored = read_input_record(result_directory, summary)
    except ResultError:
        stored = InputRecord(key="")
    parts_by_digest = dict(stored.rois)
    if rois and (digest := compute_roi_digest(merge_rois(rois))):
        parts_by_digest[digest] = {name: roi.wkb_hex for name, roi in rois.items()}
    record = InputRecord(
        key=summary["input"]["key"],
        columns=stored.columns if columns is None else dict(columns),
        rois={
            key: parts_by_digest[key] for key in list_roi_digests(summary) if key in parts_by_digest
        },
    )
    if record != stored:
        write_text_atomic(result_directory / INPUT_RECORD_JSON, record.model_dump_json())


def get_supplied_pixel_size(summary: Summary) -> PixelSize | None:
    """Return the pixel size of `summary` if the user supplied it, and the file did not."""
    mpp, source = summary["input"]["mpp"], summary["input"]["mpp_from"]
    return PixelSize(Spacing(*mpp), source) if mpp and source in ("option", "list") else None


def list_roi_digests(summary: Summary) -> list[str]:
    """Return the digests of the ROIs that the labels and the cells of a result are limited to."""
    components = [summary, summary["cells"]] if "cells" in summary else [summary]
    return [digest for component in components if (digest := component["settings"].get("roi"))]
