"""Regions and cells as DICOM Microscopy Bulk Simple Annotations, with a group for each class.

highdicom takes an array for each polygon. So it is given one triangle as a placeholder, and the
real coordinates are streamed instead.
"""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code

from pathseg.errors import Parameter, ResultError
from pathseg.exports.dicom import content
from pathseg.exports.dicom.source_levels import read_source_levels
from pathseg.exports.dicom.streaming import MAX_VALUE_BYTES, save_streamed
from pathseg.exports.source import ExportSource, Polygons
from pathseg.inference.classes import LabelClass
from pathseg.results.summary import ComponentName
from pathseg.typing import Mask

_SERIES_NUMBER = 9002
_BYTES_PER_VALUE = 4  # of a coordinate or an index
_PLACEHOLDER_POLYGON = np.array([[0, 0], [1, 0], [0, 1]], np.float32)
_AREA = Code("42798000", "SCT", "Area")
_SQUARE_MICROMETRE = Code("um2", "UCUM", "square micrometer")


@dataclass(kw_only=True)
class _GroupBuffer:
    """The polygons of one annotation group. Their coordinates are buffered in a temporary file."""

    component: ComponentName
    display_class: LabelClass
    coded_class_name: str  # the IHC grades of a class share its code
    coordinate_file: IO[bytes]
    index_chunks: list[bytes] = field(default_factory=list)
    area_chunks: list[bytes] = field(default_factory=list)

    def append(self, polygons: Polygons, is_selected: Mask) -> None:
        """Add those of the N `polygons` for which (N,) `is_selected` is true."""
        vertex_counts = np.diff(polygons.starts)
        first_vertices = np.cumsum(vertex_counts[is_selected]) - vertex_counts[is_selected]
        # DICOM's index counts coordinates, two for each vertex, from 1.
        coordinate_count = self.coordinate_file.tell() // _BYTES_PER_VALUE
        indices = coordinate_count + 2 * first_vertices + 1
        self.index_chunks.append(indices.astype("<u4").tobytes())
        points = polygons.points[is_selected.repeat(vertex_counts)]
        self.coordinate_file.write(points.astype("<f4").data)
        if polygons.areas_um2 is not None:
            self.area_chunks.append(polygons.areas_um2[is_selected].astype("<f4").tobytes())


def write_annotations(source: ExportSource, path: Path) -> str | None:
    """Write the regions and the cells of `source` to `path`, or return a warning if it has none."""
    summary = source.summary
    finest_level = read_source_levels(source.slide, summary["input"])[0]
    with ExitStack() as temporary_files:
        groups = []
        if "labels" in summary:
            groups += _collect_groups(source, "labels", path.parent, temporary_files)
        if "cells" in summary:
            groups += _collect_groups(source, "cells", path.parent, temporary_files)
        if not groups:
            return "A DICOM annotation cannot be empty, so none was written."
        dataset = highdicom.ann.MicroscopyBulkSimpleAnnotations(
            source_images=[finest_level.header],
            annotation_coordinate_type="2D",
            annotation_groups=[_build_placeholder_item(source, groups[0], 1)],
            **content.build_series_arguments(summary, _SERIES_NUMBER, "pathseg outlines"),
        )
        content.add_private_coding_scheme(dataset)
        items = [_build_item(source, group, number) for number, group in enumerate(groups, 1)]
        save_streamed(path, dataset, "AnnotationGroupSequence", items)
    return None


def _collect_groups(
    source: ExportSource, component: ComponentName, directory: Path, temporary_files: ExitStack
) -> list[_GroupBuffer]:
    """Sort the polygons of `component` by class, and return the groups that are not empty."""
    display_classes = source.list_classes(component)
    coded_classes = source.get_component(component)["classes"]
    grades_per_class = len(display_classes) // len(coded_classes)
    groups = [
        _GroupBuffer(
            component=component,
            display_class=display_class,
            coded_class_name=coded_classes[index // grades_per_class]["name"],
            coordinate_file=temporary_files.enter_context(TemporaryFile(dir=directory)),  # noqa: SIM115
        )
        for index, display_class in enumerate(display_classes)
    ]
    for polygons in map(_make_clockwise, source.iterate_polygons(component)):
        for class_index in np.unique(polygons.class_indices):
            groups[class_index].append(polygons, polygons.class_indices == class_index)
    return [group for group in groups if group.index_chunks]


def _build_item(source: ExportSource, group: _GroupBuffer, number: int) -> Dataset:
    """Build the sequence item of `group`, whose coordinates stay in their file."""
    if group.coordinate_file.tell() > MAX_VALUE_BYTES:
        raise ResultError(
            t"{source.workspace.result_directory}: the polygons of class "
            t"{group.display_class.name!r} exceed DICOM's limit of 4 GB. Analyse a smaller area, "
            t"with {Parameter('roi')}."
        )
    item = _build_placeholder_item(source, group, number)
    group.coordinate_file.seek(0)
    item.add_new("PointCoordinatesData", "OF", group.coordinate_file)
    item.LongPrimitivePointIndexList = b"".join(group.index_chunks)
    item.NumberOfAnnotations = len(item.LongPrimitivePointIndexList) // _BYTES_PER_VALUE
    if group.area_chunks:
        measurement_values = item.MeasurementsSequence[0].MeasurementValuesSequence[0]
        measurement_values.FloatingPointValues = b"".join(group.area_chunks)
    return item


def _build_placeholder_item(
    source: ExportSource, group: _GroupBuffer, number: int
) -> highdicom.ann.AnnotationGroup:
    """Build an item with the description of `group`, and one triangle for its polygons."""
    run = source.get_component(group.component)
    measurements = None
    if group.area_chunks:
        measurements = [highdicom.ann.Measurements(_AREA, np.ones(1), _SQUARE_MICROMETRE)]
    return highdicom.ann.AnnotationGroup(
        number=number,
        uid=highdicom.UID(),
        label=content.format_long_string(group.display_class.name),
        description="regions" if group.component == "labels" else "cells",
        annotated_property_category=content.PROPERTY_CATEGORIES[group.component],
        annotated_property_type=content.get_class_code(group.coded_class_name, source.codes),
        graphic_type="POLYGON",
        graphic_data=[_PLACEHOLDER_POLYGON],
        algorithm_type=content.get_algorithm_type(run),
        algorithm_identification=content.describe_algorithm(run),
        measurements=measurements,
        display_color=content.convert_class_colour(group.display_class),
    )


def _make_clockwise(polygons: Polygons) -> Polygons:
    """Reverse the polygons that are anticlockwise on the screen, where y points down."""
    points = polygons.points
    starts = polygons.starts
    if len(points) == 0:
        return polygons
    next_points = np.roll(points, -1, axis=0)
    next_points[starts[1:] - 1] = points[starts[:-1]]
    cross_products = points[:, 0] * next_points[:, 1] - points[:, 1] * next_points[:, 0]
    is_anticlockwise = np.add.reduceat(cross_products, starts[:-1]) < 0  # the shoelace formula
    if not is_anticlockwise.any():
        return polygons
    vertex_counts = np.diff(starts)
    indices = np.arange(len(points))
    reversed_indices = (starts[:-1] + starts[1:] - 1).repeat(vertex_counts) - indices
    new_order = np.where(is_anticlockwise.repeat(vertex_counts), reversed_indices, indices)
    return polygons._replace(points=points[new_order])
