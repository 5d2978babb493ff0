"""The data of a result that export writers read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathseg.inference.classes import LabelClass, get_summary_classes
from pathseg.results.display_classes import build_display_classes
from pathseg.results.file_names import CELLS_PARQUET, LABELS_ZARR
from pathseg.results.label_store import LabelStore
from pathseg.results.summary import CellSummary, ComponentName, Summary
from pathseg.results.vector.regions import RegionTracer
from pathseg.results.workspace import Workspace
from pathseg.settings.schema import DicomCode
from pathseg.typing import Float64Array
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.threads import MapFunction

_CELLS_PER_BATCH = 16_384


class Polygons(NamedTuple):
    """N polygons without holes, with P vertices in all. None repeats its first vertex.

    Attributes
    ----------
    points
        (P, 2) x and y in level-0 pixels.
    starts
        (N + 1,) the index of each polygon's first vertex, and then P.
    class_indices
        (N,) indices into the list from `ExportSource.list_classes`.
    areas_um2
        (N,) areas, for cells with a scale.
    """

    points: Float64Array
    starts: NDArray[np.int64]
    class_indices: NDArray[np.integer]
    areas_um2: Float64Array | None = None


@dataclass(frozen=True, kw_only=True)
class ExportSource:
    """A result that is about to be published, so that its new files are still staged.

    Attributes
    ----------
    workspace
        The result's staging directory.
    summary
        The summary that will be published.
    slide
        The slide's path, if that is known.
    codes
        The user's DICOM codes, by class name.
    parallel_map
        The executor, which must yield results in order.
    """

    workspace: Workspace
    summary: Summary
    slide: object
    codes: Mapping[str, DicomCode]
    parallel_map: MapFunction

    @cached_property
    def store(self) -> LabelStore:
        """The label pyramid."""
        return LabelStore.open(self.locate_file(LABELS_ZARR))

    @property
    def slide_box(self) -> PixelBox:
        """The extent of the slide in level-0 pixels."""
        input_info = self.summary["input"]
        return PixelBox(right=input_info["width"], bottom=input_info["height"])

    def locate_file(self, name: str) -> Path:
        """Return the path of the result's file `name`, preferring a staged one."""
        staged_path = self.workspace.path / name
        return staged_path if staged_path.exists() else self.workspace.result_directory / name

    def get_component(self, component: ComponentName) -> Summary | CellSummary:
        """Return the level of the summary that describes the run that computed `component`."""
        return self.summary if component == "labels" else self.summary["cells"]

    def list_classes(self, component: ComponentName) -> list[LabelClass]:
        """Return the classes of the polygons of `component`. Each IHC grade counts as one."""
        classes = get_summary_classes(self.get_component(component))
        if component == "labels":
            return classes
        return build_display_classes(classes, is_graded=bool(self.summary["cells"]["ihc"]))

    def iterate_polygons(self, component: ComponentName) -> Iterator[Polygons]:
        """Yield the tissue regions or the cell outlines of `component`, a batch at a time."""
        return self._iterate_regions() if component == "labels" else self._iterate_cells()

    def _iterate_regions(self) -> Iterator[Polygons]:
        downsample = Spacing(
            self.slide_box.width / self.store.box.width,
            self.slide_box.height / self.store.box.height,
        )
        tracer = RegionTracer(self.store, downsample)
        trace_window = partial(tracer.trace_window, allows_holes=False)
        for contours in self.parallel_map(trace_window, tracer.windows):
            yield Polygons(
                points=contours.points / 10**tracer.decimals,
                starts=contours.starts,
                class_indices=contours.labels - 1,
            )

    def _iterate_cells(self) -> Iterator[Polygons]:
        import pyarrow
        from pyarrow.compute import index_in
        from pyarrow.parquet import ParquetFile

        from pathseg.cells.ihc import GRADES
        from pathseg.results.cell_tables import extract_outlines

        class_names = [cell_class["name"] for cell_class in self.summary["cells"]["classes"]]
        with ParquetFile(self.locate_file(CELLS_PARQUET), pre_buffer=False) as file:
            columns = sorted({"outline", "class", "grade", "area_um2"} & {*file.schema_arrow.names})
            for batch in file.iter_batches(_CELLS_PER_BATCH, columns=columns):
                table = pyarrow.table(batch)
                class_indices = index_in(table["class"], pyarrow.array(class_names)).to_numpy()
                if "grade" in columns:
                    grades = index_in(table["grade"], pyarrow.array(GRADES)).to_numpy()
                    class_indices = class_indices * len(GRADES) + grades
                outlines = extract_outlines(table)
                cell_count, vertex_count, _ = outlines.shape
                yield Polygons(
                    points=outlines.reshape(-1, 2).astype(float),
                    starts=np.arange(cell_count + 1) * vertex_count,
                    class_indices=class_indices,
                    areas_um2=table["area_um2"].to_numpy() if "area_um2" in columns else None,
                )
