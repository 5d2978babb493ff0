"""A finished result, opened for reading."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import shapely
import shapely.geometry
import zarr

from pathseg.errors import ResultError
from pathseg.results import file_names
from pathseg.results.cores import Core, read_cores
from pathseg.results.data_frames import TableSource
from pathseg.results.integrity import describe_damage, get_producing_command
from pathseg.results.label_store import LabelStore
from pathseg.results.summary import FORMAT_VERSION, Summary
from pathseg.results.summary_file import has_truncated_summary, parse_summary, read_summary
from pathseg.results.workspace import find_workspace, recover_publication

if TYPE_CHECKING:
    import pyarrow
    from matplotlib.axes import Axes

_OPEN_ATTEMPT_COUNT = 2  # another job may start to publish between the recovery and the read


@dataclass(frozen=True, slots=True, kw_only=True)
class Region:
    """One polygon of a tissue class.

    Attributes
    ----------
    label : int
        The class's value in the label image, from 1.
    name : str
        The class's name.
    geometry : shapely.Polygon
        In level-0 pixels from the corner of the scanned area.
    """

    label: int
    name: str
    geometry: shapely.Polygon


@dataclass(frozen=True, repr=False)
class Result(TableSource):
    """The result of one input. Large files are read only when their attribute is used.

    `open_result` and the functions that compute a result return one.

    Attributes
    ----------
    folder : pathlib.Path
        The result directory.
    summary : dict
        The content of ``summary.json``; ``pathseg schema`` prints its JSON Schema.
    """

    folder: Path
    summary: Summary

    def __repr__(self) -> str:
        return f"<pathseg.Result {str(self.folder)!r}, {self.summary['status']}>"

    @cached_property
    def pyramid(self) -> list[zarr.Array[Any]]:
        """Lazy label arrays: at the analysis resolution, then at half of that, and so on."""
        return LabelStore.open(self.file(file_names.LABELS_ZARR)).levels

    @property
    def labels(self) -> zarr.Array[Any]:
        """A lazy (H, W) uint8 array: 0 is background or not analysed, and classes count from 1."""
        return self.pyramid[0]

    @cached_property
    def original_labels(self) -> zarr.Array[Any]:
        """The labels as they were before any edits."""
        if file_names.ORIGINAL_LABELS_ZARR not in self.summary["files"]:
            return self.labels
        return LabelStore.open(self.folder / file_names.ORIGINAL_LABELS_ZARR).levels[0]

    @cached_property
    def uncertainty(self) -> zarr.Array[Any] | None:
        """A lazy uint8 array: the probability, in 255ths, that a label is wrong.

        It is subsampled by ``summary["labels"]["uncertainty_step"]`` along both axes. It is None
        for a result of pathseg 0.1.
        """
        if file_names.UNCERTAINTY_ZARR not in self.summary["files"]:
            return None
        return LabelStore.open(self.folder / file_names.UNCERTAINTY_ZARR).levels[0]

    @cached_property
    def regions(self) -> list[Region]:
        """The labels as polygons, each with its `label`, `name` and `geometry`."""
        collection = json.loads(self.file(file_names.REGIONS_GEOJSON).read_bytes())
        return [
            Region(
                label=feature["properties"]["label"],
                name=feature["properties"]["classification"]["name"],
                geometry=shapely.geometry.shape(feature["geometry"]),
            )
            for feature in collection["features"]
        ]

    @cached_property
    def cells(self) -> pyarrow.Table:
        """A table with a row for each cell. ``summary["cells"]`` has their counts and scores."""
        from pyarrow.parquet import ParquetFile

        with ParquetFile(self.file(file_names.CELLS_PARQUET)) as parquet_file:
            return parquet_file.read()

    @property
    def cores(self) -> list[Core]:
        """The positions of a tissue microarray, with any corrections; empty if there are none.

        Each has a `name`, `row`, `column`, `geometry`, `is_missing` and the core map's `metadata`.
        """
        return read_cores(self.folder, self.summary)

    def plot(
        self,
        *,
        overlay: bool | str | Sequence[str] = True,
        region: Sequence[float] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the report's map of the slide, with a colour key and a scale bar.

        The slide's file is not needed.

        Parameters
        ----------
        overlay : bool, str or list of str
            The layers to draw, as the report names them: "tissue classes", "uncertainty", "cells"
            and so on. True selects those that the report shows at first, and False none.
        region : (x, y, width, height), optional
            The box to draw, in level-0 pixels. By default, the whole slide.
        ax : matplotlib.axes.Axes, optional
            By default, those of a new pyplot figure.

        Returns
        -------
        matplotlib.axes.Axes
            Its coordinates are level-0 pixels, as in `regions` and `cells`.

        Raises
        ------
        UsageError
            If the result has no such layer, or `region` has no area inside the slide.
        ResultError
            If the result's pictures are missing.
        """
        from pathseg.results.rendering.map_figures import render_map_figure

        return render_map_figure(self.folder, self.summary, overlay, region).plot(ax)

    def _repr_html_(self) -> str:
        from pathseg.results.rendering.figures import render_notebook_html
        from pathseg.results.rendering.map_figures import render_map_figure

        figure = None
        with suppress(ResultError):  # the tables need only the summary
            figure = render_map_figure(self.folder, self.summary)
        return render_notebook_html(repr(self), figure, self.summary)

    def file(self, name: str) -> Path:
        """Return the path of one of the result's files.

        Parameters
        ----------
        name : str
            One of ``summary["files"]``, such as ``"regions.geojson"``.

        Returns
        -------
        pathlib.Path

        Raises
        ------
        ResultError
            If the result has no such file, or the file is empty.
        """
        if name not in self.summary["files"]:
            command = get_producing_command(self.summary, name)
            raise ResultError(
                f"{self.folder}: the result has no {name}. Run `pathseg {command}` to add it."
            )
        path = self.folder / name
        if path.is_file() and path.stat().st_size == 0:
            raise ResultError(f"{self.folder}: {describe_damage(self.summary, name)}")
        return path


def open_result(folder: str | Path) -> Result:
    """Open the stored result of one input.

    If a job was killed while it moved its files into the result, the move is completed first.

    Parameters
    ----------
    folder : str or pathlib.Path
        The result directory, such as ``out/slide``.

    Returns
    -------
    Result

    Raises
    ------
    ResultError
        If the result is missing, unfinished, or from a newer pathseg.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import pathseg
    >>> image = np.full((32, 48, 3), (190, 110, 170), np.uint8)
    >>> with tempfile.TemporaryDirectory() as out:
    ...     directory = pathseg.refine(image, np.eye(4, 6), out, refine="none").folder
    ...     pathseg.open_result(directory).labels.shape
    (32, 48)
    """
    directory = Path(folder)
    summary = _read_published_summary(directory)
    if summary["format_version"] > FORMAT_VERSION:
        raise ResultError(
            f"{directory}: the result was written by a newer pathseg. Upgrade pathseg."
        )
    return Result(directory, summary)


def _read_published_summary(directory: Path) -> Summary:
    """Complete any interrupted publication, and read the summary or raise `ResultError`."""
    for _attempt in range(_OPEN_ATTEMPT_COUNT):
        recover_publication(directory)
        summary = read_summary(directory)
        if summary is not None:
            return summary
    if has_truncated_summary(directory):
        raise ResultError(
            f"{directory}: {file_names.SUMMARY_JSON} is empty or truncated. Run the command that "
            "made the result again to repair it."
        )
    if find_workspace(directory):
        raise ResultError(
            f"{directory}: the result is unfinished. Run the same command again to finish it."
        )
    return parse_summary(directory)
