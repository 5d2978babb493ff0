"""Correcting the cores of a microarray. Each change is written to `cores.geojson` at once."""

from dataclasses import replace

import numpy as np
import shapely
import shapely.affinity
from numpy.typing import ArrayLike

from pathseg.errors import UsageError
from pathseg.results.cores import (
    Core,
    attach_metadata,
    find_core_problem,
    parse_core_name,
    read_cores_geojson,
    write_cores_geojson,
)
from pathseg.results.file_names import CORES_GEOJSON
from pathseg.results.result import Result
from pathseg.review.marks import translate_write_errors
from pathseg.utils.atomic_files import flush_path, generate_partial_name


class CoreEditor:
    """The `cores` of `result`, which must have that component. Lengths are in level-0 pixels.

    A change that would make two cores indistinguishable raises `UsageError`, and is not applied.
    """

    def __init__(self, result: Result) -> None:
        self._path = result.folder / CORES_GEOJSON
        self._metadata = result.summary["cores"]["metadata"]
        self._history: list[list[Core]] = []
        self.cores = attach_metadata(read_cores_geojson(self._path), self._metadata)

    def find_core(self, point: ArrayLike) -> int | None:
        """Return the index of the core around `point`, and of several the nearest one."""
        position = shapely.points(point)
        distances = {
            index: core.geometry.centroid.distance(position)
            for index, core in enumerate(self.cores)
            if core.geometry.covers(position)
        }
        return min(distances, key=distances.__getitem__, default=None)

    def move_core(self, index: int, offset: ArrayLike) -> None:
        """Move the core at `index` by the (x, y) `offset`."""
        core = self.cores[index]
        geometry = shapely.affinity.translate(core.geometry, *np.asarray(offset).tolist())
        self._replace_core(index, replace(core, geometry=geometry))

    def resize_core(self, index: int, diameter: float) -> None:
        """Scale the core at `index` about its centre, so that its area is that of `diameter`."""
        core = self.cores[index]
        factor = diameter / compute_core_diameter(core)
        geometry = shapely.affinity.scale(core.geometry, factor, factor, origin="centroid")
        self._replace_core(index, replace(core, geometry=geometry))

    def rename_core(self, index: int, name: str) -> None:
        """Rename the core at `index`. It then has the core map's values for `name`."""
        self._replace_core(index, replace(self.cores[index], name=_normalise_name(name)))

    def toggle_missing(self, index: int) -> None:
        """Mark the core at `index` as missing or, if it is missing, as present."""
        core = self.cores[index]
        self._replace_core(index, replace(core, is_missing=not core.is_missing))

    def add_core(self, name: str, centre: ArrayLike, diameter: float) -> None:
        """Append a circular core."""
        geometry = shapely.points(centre).buffer(diameter / 2)
        self._change_cores([*self.cores, Core(name=_normalise_name(name), geometry=geometry)])

    def remove_core(self, index: int) -> None:
        """Delete the core at `index`."""
        self._change_cores([*self.cores[:index], *self.cores[index + 1 :]])

    def undo(self) -> None:
        """Undo the last change, if there is one."""
        if self._history:
            self._store_cores(self._history[-1])
            self._history.pop()

    def _replace_core(self, index: int, core: Core) -> None:
        self._change_cores([*self.cores[:index], core, *self.cores[index + 1 :]])

    def _change_cores(self, cores: list[Core]) -> None:
        if problem := find_core_problem(cores):
            raise UsageError(f"The change was not made, since then {problem}.")
        previous_cores = self.cores
        self._store_cores(attach_metadata(cores, self._metadata))
        self._history.append(previous_cores)

    def _store_cores(self, cores: list[Core]) -> None:
        partial_path = self._path.with_name(generate_partial_name())
        with translate_write_errors(self._path):
            try:
                write_cores_geojson(partial_path, cores, keeps_polygons=True)
                flush_path(partial_path)
                partial_path.replace(self._path)
            finally:
                partial_path.unlink(missing_ok=True)
        self.cores = cores


def compute_core_diameter(core: Core) -> float:
    """Return the diameter of the circle with the area of `core`."""
    return float(2 * np.sqrt(core.geometry.area / np.pi))


def _normalise_name(name: str) -> str:
    position = parse_core_name(name.strip())
    return position.name if position else name.strip()
