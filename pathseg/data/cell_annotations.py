"""The points and outlines of an annotation file or a table that mark nuclei."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import shapely

from pathseg.data.class_mapping import ClassMapping
from pathseg.errors import UsageError
from pathseg.slides.annotations import (
    UNCLASSIFIED,
    Annotation,
    AnnotationSelection,
    SlidePlacement,
    is_annotation_file,
    read_annotations,
)
from pathseg.slides.slide import Slide
from pathseg.utils.csv_reader import read_csv_rows

_TABLE_SUFFIXES = {".csv", ".tsv"}
_MAX_NUCLEUS_AREA_UM2 = 3000


@dataclass(frozen=True, slots=True, kw_only=True)
class CellAnnotations:
    """The usable objects of one file, in level-0 pixels, and notices about the others."""

    marks: list[Annotation]  # single points, and outlines of nuclei
    ignored_areas: list[shapely.Geometry]
    notices: list[str]


def is_cell_annotation_file(path: Path) -> bool:
    """Tell whether `path` is named like an annotation file or a table of points, and not a mask."""
    return is_annotation_file(path) or path.suffix.lower() in _TABLE_SUFFIXES


def read_cell_annotations(
    path: Path, slide: Slide, class_mapping: ClassMapping, *, mpp: float
) -> CellAnnotations:
    """Read the marks of the file `path` that lie on `slide`, which has `mpp` µm per pixel."""
    if path.suffix.lower() in _TABLE_SUFFIXES:
        annotations = _read_point_table(path)
    else:
        annotations = read_annotations(path, SlidePlacement.from_slide(slide))
    selection = AnnotationSelection(path, annotations)
    selection.remove(lambda annotation: annotation.is_hole or annotation.object_type == "exclusion")
    ignored = selection.remove(
        lambda annotation: (
            annotation.is_ignored
            and annotation.geometry.area > 0
            and not class_mapping.is_declared_class(annotation.class_name)
        )
    )
    _select_nuclei(selection)
    _remove_regions(selection, max_area=_MAX_NUCLEUS_AREA_UM2 / mpp**2)
    selection.annotations = _split_multipoints(selection.annotations)
    selection.remove(
        lambda annotation: shapely.get_dimensions(annotation.geometry) == 1, "skipped lines"
    )
    extent = shapely.box(0, 0, slide.box.width, slide.box.height)
    selection.remove(
        lambda annotation: not extent.intersects(annotation.geometry),
        "skipped marks outside the image",
    )
    if annotations and not selection.annotations:
        raise UsageError(
            f"{path}: the file has no point, and no outline as small as a nucleus, within the "
            f"{slide.box.width} x {slide.box.height} px of its image. Check both files."
        )
    ignored_areas = [annotation.geometry for annotation in ignored]
    return CellAnnotations(
        marks=selection.annotations, ignored_areas=ignored_areas, notices=selection.notices
    )


def _select_nuclei(selection: AnnotationSelection) -> None:
    """Replace each cell's geometry by that of its nucleus."""
    cells = [annotation for annotation in selection.annotations if annotation.object_type == "cell"]
    if all(cell.nucleus is None for cell in cells):
        selection.add_notice("no cell has a nucleusGeometry, so cells count as nuclei", len(cells))
        return
    selection.remove(
        lambda annotation: annotation.object_type == "cell" and not annotation.nucleus,
        "skipped cells that have no nucleus",
    )
    selection.annotations = [
        replace(annotation, geometry=annotation.nucleus) if annotation.nucleus else annotation
        for annotation in selection.annotations
    ]


def _remove_regions(selection: AnnotationSelection, *, max_area: float) -> None:
    """Remove tiles, cores, frames, parents of detections, and outlines from `max_area` pixels."""
    detections = shapely.STRtree(
        [annotation.geometry for annotation in selection.annotations if annotation.is_detection]
    )

    def is_region(annotation: Annotation) -> bool:
        if annotation.object_type in {"tile", "tma_core"} or annotation.is_frame:
            return True
        if annotation.geometry.area >= max_area:
            return True
        if annotation.is_detection or len(detections) == 0:
            return False
        return len(detections.query(annotation.geometry, predicate="contains")) > 0

    selection.remove(is_region, "skipped regions, which are not nuclei")


def _split_multipoints(annotations: Sequence[Annotation]) -> list[Annotation]:
    marks = []
    for annotation in annotations:
        if annotation.geometry.area:
            marks.append(annotation)
        else:
            parts = shapely.get_parts(annotation.geometry)
            marks += [replace(annotation, geometry=part) for part in parts]
    return marks


def _read_point_table(path: Path) -> list[Annotation]:
    points = []
    for row in read_csv_rows(path, required_column="x"):
        try:
            x, y = (float(row[axis].replace(",", ".")) for axis in "xy")
        except ValueError as error:
            raise UsageError(
                f"{row.location}: x and y must be numbers, in level-0 pixels. Correct them."
            ) from error
        if "class" not in row.cells and len(row.titles) > 2:  # another column may hold the class
            raise UsageError(f"{row.location}: the point has no 'class'. Add that column.")
        points.append(Annotation(row["class"] or UNCLASSIFIED, shapely.Point(x, y)))
    return points
