"""The cores of a tissue microarray: their names, and `cores.geojson`, which a user may correct."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.errors import Parameter, ResultError, UsageError
from pathseg.results.file_names import CORES_GEOJSON
from pathseg.results.integrity import check_files
from pathseg.results.summary import Summary
from pathseg.slides.annotations import Annotation, read_annotations
from pathseg.utils.limits import MAX_CORE_COUNT

type CoreMetadata = Mapping[str, Mapping[str, str]]  # the core map's columns, by core name

PATIENT_COLUMN = "patient"
_QUPATH_PATIENT_KEY = "Case ID"
_CORE_NAME = re.compile(r"([A-Za-z]{1,2})[-_ ]?(\d{1,3})")
_ALPHABET_SIZE = 26
_COORDINATE_DECIMALS = 2
_MAX_OVERLAP_FRACTION = 0.5  # of the smaller core; more than this is a duplicate


class GridPosition(NamedTuple):
    """A row and a column of a microarray, counted from 1 at the image's top left corner."""

    row: int
    column: int

    @property
    def name(self) -> str:
        """The name of the core at this position.

        >>> GridPosition(1, 2).name, GridPosition(27, 10).name
        ('A-2', 'AA-10')
        """
        letters = ""
        remainder = self.row
        while remainder:
            remainder, letter_index = divmod(remainder - 1, _ALPHABET_SIZE)
            letters = chr(ord("A") + letter_index) + letters
        return f"{letters}-{self.column}"


def parse_letters(letters: str) -> int:
    """Return the number of a spreadsheet-style label: 1 for "A", and 27 for "AA"."""
    number = 0
    for letter in letters.upper():
        number = number * _ALPHABET_SIZE + ord(letter) - ord("A") + 1
    return number


def parse_core_name(name: str) -> GridPosition | None:
    """Return the position that `name` denotes, such as "B-3" or "b03"; None for any other text."""
    match = _CORE_NAME.fullmatch(name)
    if match is None or int(match[2]) == 0:
        return None
    return GridPosition(parse_letters(match[1]), int(match[2]))


@dataclass(frozen=True, slots=True, kw_only=True)
class Core:
    """One position of a tissue microarray.

    Attributes
    ----------
    name : str
        The row's letter and the column's number, such as "A-1", or a user's own name.
    geometry : shapely.Geometry
        The outline, in level-0 pixels.
    is_missing : bool
        Whether the position holds no tissue to analyse.
    metadata : dict
        The text of each column of the core map.
    """

    name: str
    geometry: shapely.Geometry
    is_missing: bool = False
    metadata: Mapping[str, str] = field(default_factory=dict)

    @property
    def position(self) -> GridPosition | None:
        """The row and the column, or None if `name` denotes none."""
        return parse_core_name(self.name)

    @property
    def row(self) -> int | None:
        """The row, counted from 1, or None if `name` denotes none."""
        return self.position.row if self.position else None

    @property
    def column(self) -> int | None:
        """The column, counted from 1, or None if `name` denotes none."""
        return self.position.column if self.position else None


def read_cores(result_directory: Path, summary: Summary) -> list[Core]:
    """Return the cores of a result, with any corrections; an empty list if it has none.

    The cores are in row-major order, and those that are not missing do not overlap. Raises
    `ResultError` if `cores.geojson` is damaged or invalid.
    """
    if "cores" not in summary:
        return []
    check_files(result_directory, summary, [CORES_GEOJSON])
    cores = read_cores_geojson(result_directory / CORES_GEOJSON)
    return attach_metadata(_remove_overlaps(cores), summary["cores"]["metadata"])


def attach_metadata(cores: Sequence[Core], metadata: CoreMetadata) -> list[Core]:
    """Return `cores` with their `metadata`. A core that it does not list has empty values."""
    empty_values = dict.fromkeys(next(iter(metadata.values()), ()), "")
    return [replace(core, metadata=dict(metadata.get(core.name, empty_values))) for core in cores]


def assign_points_to_cores(
    cores: Sequence[Core], points: NDArray[np.floating]
) -> NDArray[np.int32]:
    """Return the index in `cores` of each of (N, 2) level-0 `points`, as x and y.

    The index is -1 for a point that lies in no core, or in a missing one.
    """
    core_indices = np.full(len(points), -1, np.int32)
    order = np.argsort(points[:, 0])
    sorted_x, sorted_y = points[order, 0], points[order, 1]
    for core_index, core in enumerate(cores):
        if core.is_missing:
            continue
        left, top, right, bottom = core.geometry.bounds
        start, stop = np.searchsorted(sorted_x, [left, right])
        y = sorted_y[start:stop]
        candidates = start + np.flatnonzero((y >= top) & (y <= bottom))
        is_inside = shapely.contains_xy(core.geometry, sorted_x[candidates], sorted_y[candidates])
        core_indices[order[candidates[is_inside]]] = core_index
    return core_indices


def compute_cores_digest(cores: Sequence[Core]) -> str:
    """Return a SHA-256, in hex, of the names, outlines and missing flags of `cores`."""
    descriptions = [
        [core.name, core.is_missing, shapely.to_wkt(core.geometry, rounding_precision=1)]
        for core in cores
    ]
    return hashlib.sha256(json.dumps(descriptions).encode()).hexdigest()


def write_cores_geojson(path: Path, cores: Sequence[Core], *, keeps_polygons: bool = False) -> None:
    """Write `cores` as QuPath's TMA cores. Each is the ellipse inscribed in its bounding box.

    With `keeps_polygons`, a core whose outline is no such ellipse is written as it is.
    """
    features = ",".join(f"\n{json.dumps(_build_feature(core, keeps_polygons))}" for core in cores)
    path.write_bytes(f'{{"type":"FeatureCollection","features":[{features}\n]}}\n'.encode())


def _build_feature(core: Core, keeps_polygons: bool) -> dict[str, object]:
    ring = shapely.get_coordinates(core.geometry).round(_COORDINATE_DECIMALS)
    geometry = {"type": "Polygon", "coordinates": [ring.tolist()], "isEllipse": True}
    ellipse_area = core.geometry.envelope.area * np.pi / 4
    if keeps_polygons and not np.isclose(core.geometry.area, ellipse_area, rtol=0.01):
        geometry = core.geometry.__geo_interface__
    properties: dict[str, object] = {
        "objectType": "tmaCore",
        "name": core.name,
        "isMissing": core.is_missing,
    }
    if metadata := {
        _QUPATH_PATIENT_KEY if column == PATIENT_COLUMN else column: value
        for column, value in core.metadata.items()
        if value
    }:
        properties["metadata"] = metadata
    return {
        "type": "Feature",
        "geometry": geometry,
        "properties": properties,
    }


def read_cores_geojson(path: Path) -> list[Core]:
    """Read the cores in `path`, in row-major order and without metadata. They may overlap.

    An annotation that is named like a core is one too, and replaces a missing core of that name.
    Raises `ResultError` if the file is unreadable, or its cores cannot be told apart.
    """
    try:
        annotations = read_annotations(path)
    except UsageError as error:
        raise ResultError(t"{error}") from error
    cores = [_convert_annotation(item) for item in annotations if _is_core(item)]
    present_names = {core.name for core in cores if not core.is_missing}
    cores = [core for core in cores if not (core.is_missing and core.name in present_names)]
    problem = find_core_problem(cores) if annotations else None
    if problem:
        raise ResultError(
            t"{path}: {problem}. Correct the file, or run `pathseg dearray` with "
            t"{Parameter('overwrite', True)} and {Parameter('discard_edits', True)} to detect the "
            t"cores again."
        )
    return sorted(cores, key=lambda core: (core.position is None, core.position or (0, 0)))


def _is_core(annotation: Annotation) -> bool:
    if not annotation.geometry.area:
        return False
    if annotation.object_type == "annotation" and not annotation.is_skipped:
        return parse_core_name(annotation.object_name) is not None
    return annotation.object_type == "tma_core"


def _convert_annotation(annotation: Annotation) -> Core:
    position = parse_core_name(annotation.object_name)
    return Core(
        name=position.name if position else annotation.object_name,
        geometry=annotation.geometry,
        is_missing=annotation.is_skipped,
    )


def find_core_problem(cores: Sequence[Core]) -> str | None:
    """Describe the first reason why `cores` are not those of a microarray, if there is one."""
    if not cores:
        return "none of the objects is a TMA core"
    if len(cores) > MAX_CORE_COUNT:
        return f"{len(cores):,} cores exceed the limit of {MAX_CORE_COUNT:,}"
    for name, count in Counter(core.name for core in cores).items():
        if not name:
            return "a core has no name"
        if count > 1:
            return f"{count} cores are named {name!r}"
    for first, second in _list_overlapping_pairs(cores):
        geometries = cores[first].geometry, cores[second].geometry
        overlap_area = shapely.intersection(*geometries).area
        if overlap_area > _MAX_OVERLAP_FRACTION * min(geometry.area for geometry in geometries):
            return f"the cores {cores[first].name!r} and {cores[second].name!r} mostly overlap"
    return None


def _list_overlapping_pairs(cores: Sequence[Core]) -> list[tuple[int, int]]:
    """Return the indices of each two of `cores` that intersect and are not missing."""
    geometries = np.array([None if core.is_missing else core.geometry for core in cores])
    pairs = shapely.STRtree(geometries).query(geometries, predicate="intersects")
    return [(first, second) for first, second in pairs.T.tolist() if first < second]


def _remove_overlaps(cores: Sequence[Core]) -> list[Core]:
    """Give each part of the overlap of two cores to the one whose centre is nearer."""
    geometries = [core.geometry for core in cores]
    for pair in _list_overlapping_pairs(cores):
        outlines = [cores[index].geometry for index in pair]
        overlap = shapely.intersection(*outlines)
        voronoi_cells = shapely.voronoi_polygons(
            shapely.multipoints(shapely.centroid(outlines)), extend_to=overlap, ordered=True
        )
        for index, other_cell in zip(pair[::-1], voronoi_cells.geoms, strict=True):
            geometries[index] = geometries[index] - (overlap & other_cell)
    return [
        replace(core, geometry=geometry) for core, geometry in zip(cores, geometries, strict=True)
    ]
