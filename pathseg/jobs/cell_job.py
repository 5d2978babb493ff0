"""The job of `pathseg cells`: a slide's cells, their statistics, and their tables and images."""

from dataclasses import astuple
from functools import cached_property, partial
from pathlib import Path
from typing import cast

import numpy as np

from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.executors.base import BlockExecutor, BlockTask
from pathseg.blocks.stage_timer import StageTimer
from pathseg.jobs.cells.analysis import analyse_cells
from pathseg.jobs.cells.block_detection import BlockCellDetector
from pathseg.jobs.cells.ihc_scoring import find_tumour_class
from pathseg.jobs.cells.overlays import write_cell_images
from pathseg.jobs.cells.tissue_lookup import TissueLookup
from pathseg.jobs.checkpoint import format_block_name
from pathseg.jobs.job import Job, Reproduction
from pathseg.jobs.quality_output import write_quality_mask
from pathseg.jobs.run_summary import summarise_run
from pathseg.methods.nuclei.plan import CellPlan
from pathseg.progress import ProgressListener
from pathseg.results.cell_tables import RATIO_DECIMALS, write_cell_files, write_region_table
from pathseg.results.cores import Core, compute_cores_digest, read_cores
from pathseg.results.file_names import (
    CELL_BLOCKS_DIRECTORY,
    CELL_FILES,
    CELL_REGIONS_CSV,
    CELLS_MASK_PNG,
    QC_MASK_PNG,
)
from pathseg.results.rendering.legends import PixelLength
from pathseg.results.rendering.overlays import write_png
from pathseg.results.summary import CellSummary, RunInfo, RunSummary, SlideCounts, compute_status
from pathseg.results.workspace import Workspace
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction


class CellJob(Job[CellPlan, BlockCellDetector]):
    """Computes the "cells" component of a result, by tissue class if the result has labels."""

    component = "cells"

    def prepare(self, reader: BlockReader, parallel_map: MapFunction) -> BlockCellDetector:
        """Check the tumour class and the stain, and fit the detector to the slide."""
        find_tumour_class(self.plan, self._open_tissue_labels(), self.slide_input.name)
        core_outlines = [core.geometry for core in self._cores]
        return BlockCellDetector(self.plan, reader, parallel_map, core_outlines)

    def compute_component(
        self,
        workspace: Workspace,
        prepared: BlockCellDetector,
        executor: BlockExecutor,
        listener: ProgressListener,
        timer: StageTimer,
    ) -> CellSummary:
        """Detect the cells of all blocks with `prepared`, and write all files of the cells."""
        plan = self.plan
        reader = prepared.block_reader
        parallel_map = executor.parallel_map
        tissue = self._open_tissue_labels()
        checkpoint = self.open_checkpoint(
            workspace,
            CELL_BLOCKS_DIRECTORY,
            self.stored_components.labels_digest,
            compute_cores_digest(self._cores),
            [astuple(block) for block in prepared.parts],
        )
        (workspace.path / CELL_BLOCKS_DIRECTORY).mkdir(exist_ok=True)
        get_block_path = partial(_get_block_path, workspace)
        task = BlockTask(
            input_name=self.slide_input.name,
            compute=partial(prepared.detect_cells, tissue=tissue),
            store=lambda block, records: np.save(get_block_path(block), records),
        )
        block_records = checkpoint.run_remaining_blocks(prepared.parts, task, executor, listener)

        cells, rows, counts, warnings = analyse_cells(
            plan,
            [block for block in prepared.parts if get_block_path(block).exists()],
            lambda block: np.load(get_block_path(block), mmap_mode="r"),
            block_records,
            timer=timer,
            parallel_map=parallel_map,
            tissue=tissue,
            cores=self._cores,
        )
        with timer.measure("tables"):
            write_cell_files(
                workspace.path, rows.iterate_rows(), rows.display_classes, parallel_map
            )
            write_region_table(workspace.path / CELL_REGIONS_CSV, counts)
        with timer.measure("pictures"):
            write_quality_mask(workspace.path, reader.overview.quality_mask)
            write_png(workspace.path / CELLS_MASK_PNG, reader.overview.tissue * np.uint8(255))
            write_cell_images(
                workspace.path,
                reader,
                cells,
                rows,
                hot_spots=counts["ihc"]["hot_spots"] if counts["ihc"] else [],
                hot_spot_diameter=plan.ihc.hot_spot_um,
                pixel_length=PixelLength.from_grid(plan.grid.exact_mpp, reader.view.downsample),
                parallel_map=parallel_map,
            )

        run_info = summarise_run(self.provenance, reader, plan, block_records, timer)
        return self._build_summary(counts, run_info, warnings, prepared)

    def check_reproduction(self, summary: RunSummary) -> Reproduction:
        """Compare the counts of the recomputed cells, which have `summary`, with those stored."""
        recomputed = cast(CellSummary, summary)
        stored = self.stored_components.cells
        is_equal = (
            stored is not None
            and recomputed["count"] == stored["count"]
            and recomputed["classes"] == stored["classes"]
            and recomputed["ihc"] == stored["ihc"]
        )
        return Reproduction(is_same_input=is_equal, matches_summary=is_equal)

    @cached_property
    def _cores(self) -> list[Core]:
        """The cores of a microarray that are not missing."""
        summary = self.stored_state.summary
        if summary is None or not self.stored_components.cores:
            return []
        return [core for core in read_cores(self.result_directory, summary) if not core.is_missing]

    def _open_tissue_labels(self) -> TissueLookup | None:
        labels = self.stored_components.labels
        return TissueLookup(self.result_directory, labels, self.view.box) if labels else None

    def _build_summary(
        self,
        counts: SlideCounts,
        run_info: RunInfo,
        cell_warnings: list[str],
        detector: BlockCellDetector,
    ) -> CellSummary:
        """Assemble the summary. The status and warnings of `run_info` concern only the tissue."""
        tissue_status = run_info["status"]
        status = compute_status(
            has_unreadable_tiles=tissue_status == "partial",
            has_content=tissue_status == "done" and counts["count"] > 0,
        )
        warnings = list(run_info["warnings"])
        if tissue_status == "done" and status == "empty":
            warnings.append("No cells were found.")
        vectors = detector.stain_vectors
        # The quality mask belongs to the labels, if there are any. Those of 0.3 have none.
        shared_files = [] if self.stored_components.labels else [QC_MASK_PNG]
        return {
            **counts,
            **run_info,
            "status": status,
            "warnings": warnings + cell_warnings,
            "length_unit": self.plan.length_unit,
            "white": detector.stored_white.round(1).tolist(),
            "stain_vectors": np.round(vectors, RATIO_DECIMALS).tolist() if vectors else None,
            "tissue_labels": self.stored_components.labels_digest,
            "cores_digest": self.stored_components.cores_digest,
            "files": [*CELL_FILES, *shared_files],
            "seconds": {},
        }


def _get_block_path(workspace: Workspace, block: PixelBox) -> Path:
    """Return the file of the `CellRecords` of `block`. A block without cells has none."""
    return workspace.path / CELL_BLOCKS_DIRECTORY / f"{format_block_name(block)}.npy"
