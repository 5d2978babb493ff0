"""Updating the summary of labels that a user has corrected."""

from collections.abc import Sequence
from pathlib import Path

from pathseg.inputs.fingerprint import compute_fingerprint
from pathseg.results.file_names import (
    EDITS_GEOJSON,
    LABELS_MAP_JS,
    ORIGINAL_LABELS_ZARR,
    PREVIEW_JPEG,
)
from pathseg.results.summary import LabelSummary, compute_status


def record_edits(
    summary: LabelSummary, pixel_counts: Sequence[int], *, edits_path: Path, stroke_count: int
) -> LabelSummary:
    """Return a copy of `summary` for corrected labels, whose classes have `pixel_counts` pixels.

    `edits_path` is the GeoJSON file of the corrections, which lists `stroke_count` strokes.
    """
    mpp = summary["labels"]["mpp"]
    classes = []
    for class_area, pixel_count in zip(summary["classes"], pixel_counts, strict=True):
        area_mm2 = pixel_count * mpp[0] * mpp[1] / 1e6 if mpp else None
        classes.append(class_area | {"pixels": pixel_count, "area_mm2": area_mm2})
    files = [*summary["files"], PREVIEW_JPEG, LABELS_MAP_JS, ORIGINAL_LABELS_ZARR, EDITS_GEOJSON]
    return summary | {
        "status": compute_status(
            has_unreadable_tiles=summary["status"] == "partial", has_content=any(pixel_counts)
        ),
        "classes": classes,
        "edits": {"strokes": stroke_count, "sha256": compute_fingerprint(edits_path)},
        "files": list(dict.fromkeys(files)),
    }
