"""Saving edits into a result. The original labels are kept, and every derived file is rewritten."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pathseg.errors import ResultError
from pathseg.inference.classes import LabelClass, get_summary_classes
from pathseg.jobs.edited_labels import record_edits
from pathseg.jobs.export_job import find_dependent_exports, stage_exports
from pathseg.preprocessing.overview import read_thumbnail
from pathseg.results.components import ResultComponents
from pathseg.results.file_names import (
    EDITS_GEOJSON,
    LABELS_ZARR,
    ORIGINAL_LABELS_ZARR,
    REGIONS_GEOJSON,
    UNSAVED_EDITS_DIRECTORY,
)
from pathseg.results.integrity import check_files
from pathseg.results.label_store import LabelStore
from pathseg.results.publication import PublicationOptions
from pathseg.results.rendering.label_images import read_uncertainty, write_label_images
from pathseg.results.rendering.legends import PixelLength
from pathseg.results.result import Result, open_result
from pathseg.results.run_identity import get_run_identity
from pathseg.results.summary import LabelSummary
from pathseg.results.vector.regions import write_regions
from pathseg.results.workspace import Workspace, lock_result_directory
from pathseg.review.editable_labels import Edit, read_saved_strokes
from pathseg.review.strokes import Stroke
from pathseg.slides.contrast_stretch import ContrastStretch
from pathseg.slides.errors import translate_read_errors
from pathseg.slides.opening import SlideSource
from pathseg.slides.view import SlideView
from pathseg.utils.geometry import Spacing
from pathseg.utils.threads import MapFunction, ThreadPool

_LABEL_VALUE_COUNT = 256


def save_edits(
    edited_result: Result, edits: Sequence[Edit], view: SlideView, slide_source: SlideSource
) -> Result:
    """Publish `edits` into the directory of `edited_result`, and return the updated result.

    `view` is the slide at the resolution of the labels. Exports that need the slide open it from
    `slide_source`. Raises `ResultError` if the result is locked, was replaced, or is not writable.
    """
    directory = edited_result.folder
    try:
        with (
            lock_result_directory(directory) as workspace,
            ThreadPool() as pool,
            translate_read_errors(str(directory)),
        ):
            result = open_result(directory)
            if get_run_identity(result.summary) != get_run_identity(edited_result.summary):
                raise ResultError(
                    f"{directory}: the result was replaced after it was opened. Open it again."
                )
            _publish_edits(workspace, result, edits, view, slide_source, pool.map_ordered)
    except OSError as error:
        raise ResultError(
            f"{directory}: the edits cannot be saved ({error.strerror}). They are kept; free some "
            "space, and save again."
        ) from error
    return open_result(directory)


def _publish_edits(
    workspace: Workspace,
    result: Result,
    edits: Sequence[Edit],
    view: SlideView,
    slide_source: SlideSource,
    parallel_map: MapFunction,
) -> None:
    """Stage the edited labels and all that depends on them, and publish them. Needs the lock."""
    check_files(result.folder, result.summary, (LABELS_ZARR, EDITS_GEOJSON))
    workspace.clear()
    # Another viewer of this result may have saved or undone some of the edits.
    edits = [edit for edit in edits if _get_edit_path(result, edit).exists()]
    options = PublicationOptions(
        removed_edits=[edit.file_name for edit in edits], updates_batch=True
    )
    edits = _select_unrecorded_edits(result, edits, view.downsample)
    components = ResultComponents.from_summary(result.summary)
    assert components.labels
    exports = find_dependent_exports(components, "labels")
    label_summary = _stage_labels(
        workspace.path, result, components.labels, edits, view, parallel_map
    )
    components = components.replace_component("labels", label_summary)
    components = stage_exports(
        workspace, components, exports, slide=slide_source, codes={}, parallel_map=parallel_map
    )
    workspace.publish(components.merge(), options)


def _get_edit_path(result: Result, edit: Edit) -> Path:
    return result.folder / UNSAVED_EDITS_DIRECTORY / edit.file_name


def _select_unrecorded_edits(
    result: Result, edits: Sequence[Edit], downsample: Spacing
) -> Sequence[Edit]:
    """Leave out edits that pathseg 0.3 had published when it was killed, but not yet deleted."""
    if EDITS_GEOJSON not in result.summary["files"]:
        return edits
    geojson_path = result.folder / EDITS_GEOJSON
    recorded_features = json.loads(geojson_path.read_bytes())["features"]
    published_time_ns = geojson_path.stat().st_mtime_ns
    classes = get_summary_classes(result.summary)

    def is_recorded(edit: Edit) -> bool:
        is_older = _get_edit_path(result, edit).stat().st_mtime_ns < published_time_ns
        feature = json.loads(json.dumps(_build_feature(edit.stroke, classes, downsample)))
        return is_older and feature in recorded_features

    return [edit for edit in edits if not is_recorded(edit)]


def _stage_labels(
    staging_directory: Path,
    result: Result,
    summary: LabelSummary,
    edits: Sequence[Edit],
    view: SlideView,
    parallel_map: MapFunction,
) -> LabelSummary:
    """Write the edited labels, their regions, images and strokes, and return their new summary."""
    shutil.copytree(result.folder / LABELS_ZARR, staging_directory / LABELS_ZARR)
    if ORIGINAL_LABELS_ZARR not in summary["files"]:
        shutil.copytree(result.folder / LABELS_ZARR, staging_directory / ORIGINAL_LABELS_ZARR)
    store = LabelStore.open(staging_directory / LABELS_ZARR, writable=True)
    count_changes = _apply_edits(store, edits)
    store.build_pyramid([edit.box for edit in edits], parallel_map)

    classes = get_summary_classes(summary)
    write_regions(
        staging_directory / REGIONS_GEOJSON,
        store,
        downsample=view.downsample,
        classes=classes,
        parallel_map=parallel_map,
    )
    thumbnail = read_thumbnail(view, parallel_map).values
    if view.slide.channels:
        thumbnail = ContrastStretch.from_pixels(thumbnail).convert_to_rgb(thumbnail)
    mpp = summary["labels"]["mpp"]
    write_label_images(
        staging_directory,
        view,
        thumbnail,
        store,
        classes,
        thumbnail_labels=store.read_resized(thumbnail.shape),
        thumbnail_uncertainty=read_uncertainty(result.folder, result.summary, thumbnail.shape),
        pixel_length=PixelLength.from_grid(Spacing(*mpp) if mpp else None, view.downsample),
        parallel_map=parallel_map,
    )

    strokes = read_saved_strokes(result, store.box) + [edit.stroke for edit in edits]
    features = [_build_feature(stroke, classes, view.downsample) for stroke in strokes]
    edits_path = staging_directory / EDITS_GEOJSON
    edits_path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))

    pixel_counts = [area["pixels"] + count_changes[area["label"]] for area in summary["classes"]]
    return record_edits(summary, pixel_counts, edits_path=edits_path, stroke_count=len(strokes))


def _apply_edits(store: LabelStore, edits: Sequence[Edit]) -> list[int]:
    """Edit the finest level of `store`, and return the change in each label's pixel count."""
    count_changes = np.zeros(_LABEL_VALUE_COUNT, np.int64)
    for edit in edits:
        labels = store.read(edit.box)
        count_changes -= np.bincount(labels[edit.changed], minlength=_LABEL_VALUE_COUNT)
        count_changes[edit.stroke.label] += np.count_nonzero(edit.changed)
        edit.apply(labels, edit.box)
        store.write(edit.box, labels)
    return count_changes.tolist()


def _build_feature(
    stroke: Stroke, classes: Sequence[LabelClass], downsample: Spacing
) -> dict[str, Any]:
    """Return `stroke` as a GeoJSON feature in level-0 pixels, `downsample` to a label pixel."""
    # A GeoJSON line needs two points, so a click is written as the same point twice.
    points = stroke.points if len(stroke.points) > 1 else [stroke.points[0], stroke.points[0]]
    coordinates = np.multiply(points, (downsample.x, downsample.y)).round(2).tolist()
    properties: dict[str, Any] = {"label": stroke.label, "radius": stroke.radius * downsample.x}
    if stroke.label:
        label_class = classes[stroke.label - 1]
        properties["classification"] = {"name": label_class.name, "color": label_class.rgb}
    geometry = {"type": "LineString", "coordinates": coordinates}
    if stroke.is_polygon:
        ring = coordinates if coordinates[0] == coordinates[-1] else [*coordinates, coordinates[0]]
        geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "properties": properties, "geometry": geometry}
