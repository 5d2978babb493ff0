"""The part of a summary that is computed from the records of a run's blocks."""

from collections.abc import Sequence
from typing import cast

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.block_record import BlockRecord
from pathseg.blocks.quality_checks import summarise_quality
from pathseg.blocks.slide_plan import LabelPlan, SlidePlan
from pathseg.blocks.stage_timer import StageTimer
from pathseg.jobs.quality_output import summarise_quality_mask
from pathseg.preprocessing.overview import Overview
from pathseg.preprocessing.quality_mask import TISSUE_CLASSES, QualityClass
from pathseg.results.summary import (
    FORMAT_VERSION,
    ClassArea,
    LabelSummary,
    Provenance,
    RunInfo,
    compute_status,
)
from pathseg.results.vector.contours import CONTOUR_TOLERANCE_PIXELS
from pathseg.utils.library_versions import get_library_versions

RESEARCH_USE_NOTICE = "For research use; not a medical device."
_MIN_INK_TO_TISSUE_RATIO = 0.01  # less pen is reported only in the summary's `quality`


def summarise_labels(
    provenance: Provenance,
    reader: BlockReader,
    plan: LabelPlan,
    records: Sequence[BlockRecord],
    timer: StageTimer,
) -> LabelSummary:
    """Return the summary of the "labels" component, with empty `files` and `seconds`.

    The parameters are those of `summarise_run`.
    """
    grid = plan.grid
    mpp = grid.exact_mpp
    classes: list[ClassArea] = []
    for index, tissue_class in enumerate(plan.classes):
        pixel_count = sum(record.pixels[index] for record in records)
        classes.append(
            {
                "label": index + 1,
                "name": tissue_class.name,
                "colour": tissue_class.colour,
                "pixels": pixel_count,
                "area_mm2": grid.compute_area_mm2(pixel_count),
            }
        )
        if not tissue_class.is_tissue:
            classes[-1]["is_tissue"] = False
    run_summary = summarise_run(provenance, reader, plan, records, timer)
    summary = {
        "format_version": FORMAT_VERSION,
        "status": run_summary["status"],  # listed here to be the file's second key
        "classes": classes,
        **run_summary,
        "labels": {
            "width": grid.view.box.width,
            "height": grid.view.box.height,
            "mpp": [mpp.x, mpp.y] if mpp else None,
            "region_tolerance_um": CONTOUR_TOLERANCE_PIXELS * mpp.mean if mpp else None,
            "uncertainty_step": grid.uncertainty_step,
        },
        "files": [],
        "seconds": {},
    }
    return cast(LabelSummary, summary)


def summarise_run(
    provenance: Provenance,
    reader: BlockReader,
    plan: SlidePlan,
    records: Sequence[BlockRecord],
    timer: StageTimer,
) -> RunInfo:
    """Return the keys that the summaries of labels and of cells have in common.

    Parameters
    ----------
    provenance
        From `build_provenance`. Its keys are included.
    reader, plan
        Those of the run.
    records
        One for each block.
    timer
        The run's. The blocks' stage times are added to it.
    """
    grid = plan.grid
    for record in records:
        timer.add(record.seconds)
    tissue_pixel_count = sum(sum(record.pixels) for record in records)
    unreadable_pixel_count = sum(record.unreadable_pixels for record in records)

    status = compute_status(
        has_unreadable_tiles=unreadable_pixel_count > 0, has_content=tissue_pixel_count > 0
    )
    warnings = reader.view.slide.warnings + plan.warnings
    if status == "partial":
        warnings.append(
            f"Damaged tiles cover {_format_area(unreadable_pixel_count, grid)}, which is "
            "unlabelled. Restore the file from another copy, if there is one."
        )
    elif status == "empty":
        location = " inside the ROI" if provenance["settings"]["roi"] else ""
        warnings.append(f"No tissue was found{location}.")
    warnings += _list_ink_warnings(reader.overview, grid)
    block_metrics = [(sum(record.pixels), record.doubts) for record in records]
    quality = summarise_quality_mask(reader.overview.quality_mask, grid)
    trust, quality_warnings = summarise_quality(block_metrics, reader.overview, quality, plan)
    return {
        "status": status,
        "warnings": warnings + quality_warnings,
        "trust": trust,
        "quality": quality,
        "unreadable": {
            "area_mm2": grid.compute_area_mm2(unreadable_pixel_count),
            "boxes": [record.unreadable_box for record in records if record.unreadable_box],
        },
        **provenance,
        "device": "cuda" if plan.uses_gpu else "cpu",
        "versions": get_library_versions(),
        "notice": RESEARCH_USE_NOTICE,
    }


def _list_ink_warnings(overview: Overview, grid: AnalysisGrid) -> list[str]:
    """Return a warning for the pen ink that was excluded, and one for that which was inpainted."""
    warnings = []
    mask = overview.quality_mask
    ink_fraction = mask.compute_fraction(QualityClass.PEN)
    is_significant = ink_fraction > _MIN_INK_TO_TISSUE_RATIO * mask.compute_fraction(
        *TISSUE_CLASSES
    )
    if is_significant and grid.tissue_settings.mask is None:
        area = _format_area(ink_fraction * grid.view.box.area, grid)
        warnings.append(
            f"{area} looks like pen and was left out. If it is a stain, set "
            "tissue.drop_ink = false."
        )
    if overview.inpainted:
        area = _format_area(overview.inpainted.mask.mean() * grid.view.box.area, grid)
        warnings.append(
            f"{area} looks like pen and was painted over. The labels there are guesses."
        )
    return warnings


def _format_area(pixel_count: float, grid: AnalysisGrid) -> str:
    """Format `pixel_count` pixels of `grid` in mm², or in pixels if their size is unknown."""
    if grid.scale is None:
        return f"{pixel_count:,.0f} px"
    return f"{grid.compute_area_mm2(pixel_count):.3g} mm²"
