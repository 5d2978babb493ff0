"""The objects of an annotation file that are tissue labels, and the ground truth that they give."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from pathseg.data.class_mapping import UNANNOTATED, ClassMapping
from pathseg.data.ground_truth import PolygonTruth
from pathseg.slides.annotations import (
    UNCLASSIFIED,
    Annotation,
    AnnotationSelection,
    SlidePlacement,
    read_annotations,
)
from pathseg.slides.slide import Slide

_MAX_MEDIAN_CELL_AREA_UM2 = 500


def read_tissue_labels(
    path: Path, slide: Slide, class_mapping: ClassMapping, *, mpp: float | None
) -> AnnotationSelection:
    """Read the objects of the file `path` that label the tissue of `slide`.

    `mpp` is the slide's µm per pixel; it tells detected nuclei from detected regions.
    """
    selection = AnnotationSelection(path, read_annotations(path, SlidePlacement.from_slide(slide)))
    selection.remove(lambda annotation: annotation.is_hole)
    selection.remove(
        lambda annotation: (
            annotation.object_type == "exclusion"
            and not class_mapping.is_declared_class(annotation.class_name)
        ),
        "cut out the exclusion groups; rename a group to a class to keep it",
    )
    selection.remove(
        lambda annotation: (
            annotation.is_frame and not class_mapping.is_declared_class(annotation.class_name)
        ),
        "skipped Region* frames, which are not labels",
    )

    def is_label(annotation: Annotation) -> bool:
        has_class = annotation.class_name != UNCLASSIFIED and not annotation.is_ignored
        return has_class or class_mapping.is_declared_class(annotation.class_name)

    is_cell = _build_cell_predicate(selection.annotations, mpp)
    if any(
        is_label(annotation) and not is_cell(annotation) for annotation in selection.annotations
    ):
        selection.remove(
            lambda annotation: is_cell(annotation) and not annotation.is_ignored,
            "skipped cells and nuclei, which are not tissue labels",
        )
    if any(map(is_label, selection.annotations)):
        selection.remove(
            lambda annotation: (
                annotation.object_type != "annotation"
                and annotation.class_name == UNCLASSIFIED
                and not is_label(annotation)
            ),
            "skipped tiles, detections and TMA cores that have no class",
        )
    return selection


def build_polygon_truth(
    annotations: Sequence[Annotation], class_mapping: ClassMapping, outside_class: int
) -> PolygonTruth:
    """Return the ground truth of `annotations`, with `outside_class` wherever there is none.

    Ignored areas are unannotated, whatever overlaps them.
    """
    shapes = []
    ignored_areas = []
    for annotation in annotations:
        class_index = class_mapping.get_class_index(annotation.class_name)
        if annotation.is_ignored and class_index == UNANNOTATED:
            ignored_areas.append(annotation.geometry)
        else:
            shapes.append((annotation.geometry, class_index))
    return PolygonTruth(shapes, outside_class, ignored_areas=ignored_areas)


def _build_cell_predicate(
    annotations: Sequence[Annotation], mpp: float | None
) -> Callable[[Annotation], bool]:
    """Return a test for cells. QuPath's detections are cells if their median area is small."""
    areas = [
        annotation.geometry.area
        for annotation in annotations
        if annotation.object_type == "detection"
    ]
    cell_types = {"cell"}
    if areas and mpp and median(areas) * mpp**2 < _MAX_MEDIAN_CELL_AREA_UM2:
        cell_types.add("detection")
    return lambda annotation: annotation.object_type in cell_types
