"""From the cells of all blocks to their classes, scores and table rows. Nothing is written."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pathseg.blocks.block_record import BlockRecord
from pathseg.blocks.stage_timer import StageTimer
from pathseg.jobs.cells.block_detection import CellRecords
from pathseg.jobs.cells.ihc_scoring import find_tumour_class
from pathseg.jobs.cells.region_statistics import RegionStatistics
from pathseg.jobs.cells.slide_cell_index import SlideCellIndex
from pathseg.jobs.cells.table_rows import CellRowBuilder
from pathseg.jobs.cells.tissue_lookup import TissueLookup
from pathseg.methods.nuclei.plan import CellPlan
from pathseg.results.cores import Core
from pathseg.results.summary import SlideCounts
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction


class CellAnalysis(NamedTuple):
    """A slide's `cells`, the builder of their table `rows`, and their `counts` and scores."""

    cells: SlideCellIndex
    rows: CellRowBuilder
    counts: SlideCounts
    warnings: list[str]


def analyse_cells(
    plan: CellPlan,
    blocks: Sequence[PixelBox],
    read_block: Callable[[PixelBox], CellRecords],
    block_records: Sequence[BlockRecord],
    *,
    timer: StageTimer,
    parallel_map: MapFunction,
    tissue: TissueLookup | None = None,
    cores: Sequence[Core] = (),
) -> CellAnalysis:
    """Deduplicate, classify and score the cells that `read_block` returns for each of `blocks`.

    `blocks` are those that have cells, and `block_records` those of all blocks. `tissue` has the
    result's labels, if there are any, and `cores` are those that the blocks were given.
    """
    with timer.measure("classes"):
        cells = SlideCellIndex(plan, blocks, read_block)
        class_indices, probabilities = cells.classify_cells(
            parallel_map, use_graph_crf="graph" in plan.cell_settings.refine
        )
    with timer.measure("regions"):
        tumour = find_tumour_class(plan, tissue, plan.grid.view.slide.name)
        statistics = RegionStatistics(
            plan, cells, class_indices=class_indices, tissue=tissue, tumour=tumour, cores=cores
        )
        counts = statistics.summarise(block_records, parallel_map)
    with timer.measure("tables"):
        rows = CellRowBuilder(
            plan,
            cells,
            class_indices=class_indices,
            probabilities=probabilities,
            grades=statistics.grades,
            roi_numbers=statistics.compute_roi_numbers(),
            tissue_names=tissue.class_names if tissue else [],
        )
    return CellAnalysis(cells, rows, counts, statistics.list_warnings(counts))
