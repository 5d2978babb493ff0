"""Results that a user has corrected in the viewer, as a data set. Nothing is written to them.

Only the labels near a correction are used, since those are the ones that the user has seen.
"""

import json
import logging
from collections.abc import Iterator, Set
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from shapely.geometry import shape

from pathseg.errors import PathsegError, ResultError, SlideError, UsageError
from pathseg.inference.classes import get_summary_classes
from pathseg.inputs.slide_locator import locate_slide
from pathseg.measurement.regions import extract_polygons, trace_polygons
from pathseg.measurement.stored_labels import StoredLabels
from pathseg.results.batch_table import list_table_results
from pathseg.results.cores import PATIENT_COLUMN
from pathseg.results.file_names import (
    EDITS_GEOJSON,
    LABELS_ZARR,
    REGION_DIRECTORY_PREFIX,
    SCRIBBLES_GEOJSON,
)
from pathseg.results.input_record import get_supplied_pixel_size, read_input_record
from pathseg.results.integrity import check_files
from pathseg.results.publication import list_unsaved_edits
from pathseg.results.result import Result, open_result
from pathseg.results.workspace import is_result_directory
from pathseg.slides.annotations import Annotation, AnnotationSelection
from pathseg.utils.geometry import PixelBox
from pathseg.utils.rasterisation import convert_box_to_polygon

_LOGGER = logging.getLogger(__name__)
_REVIEWED_MARGIN = 192  # label pixels around a correction
_SAMPLED_CHUNK_COUNT = 8


class ReviewedSlide(NamedTuple):
    """The slide `image` of a result, and that result's file of corrections or of scribbles."""

    image: Path
    label_path: Path
    patient: str
    mpp: float | None


def list_result_directories(source: Path) -> list[Path]:
    """Return `source` if it is a result, or else the results of its batch and of its regions."""
    if not source.is_dir():
        return []
    if is_result_directory(source):
        return [source]
    batches = [source, *sorted(source.glob(f"{REGION_DIRECTORY_PREFIX}*/"))]
    return [directory for batch in batches for directory in list_table_results(batch)]


def list_reviewed_slides(source: Path) -> tuple[list[ReviewedSlide], list[PathsegError]]:
    """List the corrected results of `source` or, if it has none, those that have scribbles.

    Also returns an error for each result whose slide is missing.
    """
    directories = list_result_directories(source)
    for directory in filter(list_unsaved_edits, directories):
        _LOGGER.warning("%s: unsaved strokes are not used. Save them in the viewer.", directory)
    for file_name in (EDITS_GEOJSON, SCRIBBLES_GEOJSON):
        paths = [path / file_name for path in directories if (path / file_name).is_file()]
        if paths:
            break
    else:
        raise UsageError(
            f"{source}: no result has saved corrections or scribbles, so all labels are "
            f"model-labelled. Correct some with `pathseg view {source}`, and press Save."
        )
    slides = []
    errors: list[PathsegError] = []
    for path in paths:
        try:
            slides.append(_describe_slide(open_result(path.parent), path))
        except SlideError as error:
            errors.append(
                UsageError(f"{path.parent}: {error}. Put it, or a link to it, into {source}.")
            )
    return slides, errors


def _describe_slide(result: Result, label_path: Path) -> ReviewedSlide:
    image = locate_slide(result, None).source
    assert isinstance(image, Path)
    columns = read_input_record(result.folder, result.summary).columns
    patients = (value for name, value in columns.items() if name.casefold() == PATIENT_COLUMN)
    pixel_size = get_supplied_pixel_size(result.summary)
    patient = next(filter(None, patients), str(image)).casefold()
    return ReviewedSlide(image, label_path, patient, pixel_size.mpp.x if pixel_size else None)


def is_corrections_file(path: Path) -> bool:
    """Return whether `path` is the file in which a result lists its corrective strokes."""
    return path.name == EDITS_GEOJSON and is_result_directory(path.parent)


def read_corrected_labels(edits_path: Path) -> AnnotationSelection:
    """Return, as polygons, the labels of a result that lie near the strokes of its `edits_path`."""
    result = open_result(edits_path.parent)
    check_files(result.folder, result.summary, (LABELS_ZARR, EDITS_GEOJSON))
    labels = StoredLabels(result.file(LABELS_ZARR), result.summary, map)
    classes = get_summary_classes(result.summary)
    area = _read_reviewed_area(edits_path, margin=_REVIEWED_MARGIN * labels.downsample.x)
    regions = list(_trace_regions(labels, area))
    # A class that occurs near no correction would be missing from the trained model.
    values = {entry["label"] for entry in result.summary["classes"] if entry["pixels"]}
    if missing_values := values - {value for _, value in regions}:
        regions += _trace_regions(labels, _find_example_area(labels, missing_values) - area)
    annotations = [
        Annotation(classes[value - 1].name, polygon, colour=classes[value - 1].colour)
        for polygon, value in regions
    ]
    selection = AnnotationSelection(edits_path, annotations)
    selection.notices.append(
        f"Using the labels within {_REVIEWED_MARGIN} label pixels of each correction. Those that "
        "were not corrected are model-labelled, so scores against them are too high."
    )
    return selection


def _trace_regions(
    labels: StoredLabels, area: shapely.Geometry
) -> Iterator[tuple[shapely.Geometry, int]]:
    """Yield the part of each labelled region that lies in the level-0 `area`, and its label."""
    pixel_size = (labels.downsample.x, labels.downsample.y)
    for chunk in labels.chunks:
        chunk_area = extract_polygons(area & convert_box_to_polygon(chunk, labels.downsample))
        if chunk_area.is_empty:
            continue
        box = labels.get_enclosing_box(chunk_area) & chunk
        origin = np.multiply((box.left, box.top), pixel_size)
        polygons, values = trace_polygons(
            labels.store.read(box), origin=origin, pixel_size=pixel_size
        )
        for part, value in zip(shapely.intersection(polygons, chunk_area), values, strict=True):
            if part.area:
                yield extract_polygons(part), int(value)


def _find_example_area(labels: StoredLabels, values: Set[int]) -> shapely.Geometry:
    """Return level-0 squares around the deepest pixel of each of `values`, in a sampled chunk."""
    best_examples: dict[int, tuple[float, PixelBox]] = {}
    for count, index in enumerate(np.random.default_rng(0).permutation(len(labels.chunks))):
        if count >= _SAMPLED_CHUNK_COUNT and len(best_examples) == len(values):
            break
        chunk = labels.chunks[index]
        chunk_labels = labels.store.read(chunk)
        for value in values:
            mask = np.pad(chunk_labels == value, 1).view(np.uint8)
            _, depth, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(mask, cv2.DIST_L2, 3))
            if depth > best_examples.get(value, (0,))[0]:
                centre = PixelBox(right=0, bottom=0).translate_by(chunk.left + x, chunk.top + y)
                best_examples[value] = (depth, centre.expand_by(_REVIEWED_MARGIN))
    boxes = [box for _, box in best_examples.values()]
    return shapely.union_all([convert_box_to_polygon(box, labels.downsample) for box in boxes])


def _read_reviewed_area(edits_path: Path, *, margin: float) -> shapely.Geometry:
    """Return the area within `margin` level-0 pixels of the strokes of `edits_path`."""
    try:
        return shapely.union_all(
            [
                shapely.make_valid(shape(feature["geometry"])).buffer(
                    feature["properties"]["radius"] + margin
                )
                for feature in json.loads(edits_path.read_bytes())["features"]
            ]
        )
    except (ValueError, LookupError, TypeError) as error:
        raise ResultError(
            f"{edits_path}: the file is damaged. Run `pathseg segment` again to repair the result."
        ) from error
