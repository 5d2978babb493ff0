"""Cells in memory: running a cell plan on all blocks, and rasterising its table."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import cast

import numpy as np
import pyarrow
from numpy.typing import NDArray

from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.stage_timer import StageTimer
from pathseg.cells.outlines import rasterise_outlines
from pathseg.jobs.cells.analysis import analyse_cells
from pathseg.jobs.cells.block_detection import BlockCellDetector
from pathseg.jobs.cells.table_rows import CellRowBuilder
from pathseg.jobs.run_summary import summarise_run
from pathseg.methods.nuclei.plan import CellPlan
from pathseg.prediction.prediction import Prediction, spread_confidence
from pathseg.results.cell_tables import build_parquet_table, extract_outlines
from pathseg.results.components import ResultComponents
from pathseg.results.rendering.cell_overlays import draw_outlines, list_cell_key_entries
from pathseg.results.rendering.legends import ColourKey
from pathseg.results.rendering.map_layers import Extent
from pathseg.results.summary import CellSummary, Provenance, Summary
from pathseg.typing import Float32Array, RgbImage, UInt8Array
from pathseg.utils.threads import MapFunction


def predict_cells(
    plan: CellPlan,
    reader: BlockReader,
    describe_run: Callable[[], Provenance],
    parallel_map: MapFunction,
) -> Prediction:
    """Detect, classify and score the cells in all blocks of `reader` by `plan`."""
    detector = BlockCellDetector(plan, reader, parallel_map)
    outputs = list(parallel_map(partial(detector.detect_cells, tissue=None), detector.parts))
    cells_by_block = {
        block: cells
        for block, (cells, _) in zip(detector.parts, outputs, strict=True)
        if cells is not None
    }
    block_records = [record for _, record in outputs]
    timer = StageTimer()
    analysis = analyse_cells(
        plan,
        list(cells_by_block),
        cells_by_block.__getitem__,
        block_records,
        timer=timer,
        parallel_map=parallel_map,
    )
    run_info = summarise_run(describe_run(), reader, plan, block_records, timer)
    cell_summary = {
        **analysis.counts,
        **run_info,
        "warnings": run_info["warnings"] + analysis.warnings,
        "length_unit": plan.length_unit,
        "files": [],
        "seconds": dict(timer),
    }
    summary = ResultComponents(cells=cast(CellSummary, cell_summary)).merge()
    summary["files"] = []
    return _CellPrediction(plan, summary, analysis.rows)


class _CellPrediction(Prediction):
    def __init__(self, plan: CellPlan, summary: Summary, rows: CellRowBuilder) -> None:
        super().__init__(plan)
        self._summary = summary
        self._table = pyarrow.concat_tables(map(build_parquet_table, rows.iterate_rows()))
        self._display_classes = rows.display_classes
        self._display_indices = rows.display_indices

    @property
    def summary(self) -> Summary:
        return self._summary

    @property
    def cells(self) -> pyarrow.Table:
        return self._table

    @cached_property
    def instances(self) -> NDArray[np.int32]:
        return rasterise_outlines(extract_outlines(self._table), self._box.shape)

    @cached_property
    def labels(self) -> UInt8Array:
        return np.r_[0, self._class_indices + 1].astype(np.uint8)[self.instances]

    @cached_property
    def probabilities(self) -> Float32Array:
        confidence = np.ones(len(self._table), np.float32)
        if "probability" in self._table.column_names:
            confidence[:] = self._table["probability"].to_numpy()
        by_cell = spread_confidence(self._class_indices, confidence, len(self.class_names)).T
        return np.pad(by_cell, ((1, 0), (0, 0)))[self.instances]

    @cached_property
    def _class_indices(self) -> NDArray[np.int64]:
        indices = {name: index for index, name in enumerate(self.class_names)}
        return np.array([indices[name] for name in self._table["class"].to_pylist()], np.int64)

    def _draw_overlay(self, rgb: RgbImage) -> tuple[RgbImage, ColourKey]:
        image = rgb.copy()
        outlines = extract_outlines(self._table) * Extent.from_box(self._box).compute_zoom(
            rgb.shape
        )
        draw_outlines(image, outlines, self._display_indices, self._display_classes)
        return image, list_cell_key_entries(self._display_classes)
