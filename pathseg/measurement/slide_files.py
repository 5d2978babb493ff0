"""The files that `measure` adds to a result directory: distances, objects and outlines."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import shapely
import shapely.geometry
from numpy.typing import ArrayLike

from pathseg.cells.ihc import GRADES
from pathseg.measurement.objects import SlideObjects
from pathseg.measurement.regions import extract_polygons, find_points_in_regions
from pathseg.measurement.slide import SlideMeasurer
from pathseg.measurement.slide_regions import BED_KINDS
from pathseg.measurement.stored_cells import StoredCells
from pathseg.measurement.table_files import ColumnNames, check_replaceable, open_output, write_csv
from pathseg.results.file_names import (
    CELL_DISTANCES_CSV,
    OBJECTS_CSV,
    OBJECTS_GEOJSON,
    TUMOUR_BED_GEOJSON,
)

_GEOJSON_HEAD = '{"type":"FeatureCollection","creator":"pathseg measure","features":['
_DISTANCES_HEADER = "id,x,y,class,tissue_class"
_COLOURS = {
    "tumour_bed": [200, 0, 0],
    "inner_margin": [255, 150, 0],
    "outer_margin": [0, 120, 255],
    "object": [0, 170, 90],
}
_GEOMETRY_DECIMALS = 2
_RATIO_DECIMALS = 4


def write_slide_files(directory: Path, slide: SlideMeasurer) -> None:
    """Write the files of `slide` into its result `directory`, and remove outdated distances."""
    bed_features = [
        _build_feature(
            region.geometry, region.kind, region.kind, region.core.name if region.core else None
        )
        for region in slide.regions
        if region.kind in BED_KINDS and region.geometry.area
    ]
    if bed_features:
        _write_features(directory / TUMOUR_BED_GEOJSON, bed_features)
    else:
        _remove_file(directory / TUMOUR_BED_GEOJSON, _GEOJSON_HEAD.replace('"', ""))
    if slide.cells:
        write_csv(directory / CELL_DISTANCES_CSV, _build_distance_table(slide, slide.cells))
    else:
        _remove_file(directory / CELL_DISTANCES_CSV, _DISTANCES_HEADER)
    if slide.objects:
        write_csv(directory / OBJECTS_CSV, _build_object_table(slide, slide.objects))
        _write_features(directory / OBJECTS_GEOJSON, _iterate_object_features(slide, slide.objects))


def _remove_file(path: Path, signature: str) -> None:
    check_replaceable(path, signature)
    path.unlink(missing_ok=True)


def _build_text_column(names: Sequence[str], indices: ArrayLike) -> pyarrow.Array:
    return pyarrow.array([name or None for name in names], pyarrow.string()).take(indices)


def _build_distance_table(slide: SlideMeasurer, cells: StoredCells) -> pyarrow.Table:
    roles = slide.context.roles
    distances = slide.cell_distances
    if distances is None:
        distances = np.full(len(cells.ids), np.nan)
    return pyarrow.table(
        {
            "id": cells.ids,
            "x": cells.points[:, 0],
            "y": cells.points[:, 1],
            "class": _build_text_column(roles.cell_class_names, cells.class_indices),
            "tissue_class": _build_text_column(roles.label_names, cells.tissue_labels),
            **(
                {"grade": _build_text_column(GRADES, cells.grades)}
                if slide.context.protocol
                else {}
            ),
            "distance_um": pyarrow.array(distances.round(1), mask=np.isnan(distances)),
        }
    )


def _build_object_table(slide: SlideMeasurer, objects: SlideObjects) -> pyarrow.Table:
    roles = slide.context.roles
    object_count = len(objects.outlines)
    x, y = objects.centres.round(_GEOMETRY_DECIMALS).T
    class_name = roles.format_labels(roles.object_labels)
    columns: dict[str, Any] = {
        "id": np.arange(object_count) + 1,
        "class": _build_text_column([class_name], np.zeros(object_count, int)),
        "x": x,
        "y": y,
        **{name: values.round(_RATIO_DECIMALS) for name, values in objects.shapes.items()},
        "is_truncated": objects.is_truncated,
    }
    if cores := [region for region in slide.regions if region.kind == "core"]:
        core_numbers = np.zeros(object_count, int)
        geometries = [region.geometry for region in cores]
        for number, indices in enumerate(find_points_in_regions(objects.centres, geometries), 1):
            core_numbers[indices] = number
        core_names = [region.core.name for region in cores if region.core]
        columns["core"] = _build_text_column(["", *core_names], core_numbers)

    cell_groups: dict[str, Any] = {"cell_count": slice(None)}
    if cells := slide.cells:
        names = ColumnNames([*columns, "cell_count", "positive_cell_count"])
        if len(roles.cell_class_names) > 1:
            for index, name in enumerate(roles.cell_class_names):
                cell_groups[names.assign_name(name, f"{name}_cell_count")] = (
                    cells.class_indices == index
                )
        if slide.context.protocol:
            cell_groups["positive_cell_count"] = cells.grades > 0
    is_unknown = ~slide.find_analysed_objects(objects)
    for name, selection in cell_groups.items():
        counts = np.bincount(objects.cell_objects[selection] + 1, minlength=object_count + 1)
        columns[name] = pyarrow.array(counts[1:], mask=is_unknown)
    return pyarrow.table(columns)


def _iterate_object_features(
    slide: SlideMeasurer, objects: SlideObjects
) -> Iterator[dict[str, Any]]:
    roles = slide.context.roles
    class_name = roles.format_labels(roles.object_labels)
    for index, outline in enumerate(objects.outlines):
        feature = _build_feature(outline, class_name, "object", str(index + 1))
        feature["properties"]["objectType"] = "detection"
        feature["properties"]["measurements"] = {
            name: round(values[index], _RATIO_DECIMALS) for name, values in objects.shapes.items()
        }
        yield feature


def _build_feature(
    geometry: shapely.Geometry, class_name: str, colour_key: str, name: str | None
) -> dict[str, Any]:
    """Return a QuPath annotation of `geometry`, which is in level-0 pixels."""
    polygons = shapely.set_precision(extract_polygons(geometry), 10**-_GEOMETRY_DECIMALS)
    classification = {"name": class_name, "color": _COLOURS[colour_key]}
    properties = {"objectType": "annotation", "classification": classification}
    return {
        "type": "Feature",
        "properties": properties | ({"name": name} if name else {}),
        "geometry": shapely.geometry.mapping(polygons),
    }


def _write_features(path: Path, features: Iterable[dict[str, Any]]) -> None:
    check_replaceable(path, _GEOJSON_HEAD.replace('"', ""))
    with open_output(path) as file:
        file.write(_GEOJSON_HEAD.encode())
        for index, feature in enumerate(features):
            file.write(
                (b",\n" if index else b"\n") + json.dumps(feature, separators=(",", ":")).encode()
            )
        file.write(b"\n]}\n")
