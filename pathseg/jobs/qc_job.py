"""The job of `pathseg qc`: a slide's quality mask, its images and polygons, and its stain."""

from pathlib import Path
from typing import cast

import numpy as np

from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.quality_checks import list_artefact_warnings
from pathseg.blocks.slide_plan import SlidePlan
from pathseg.blocks.stage_timer import StageTimer
from pathseg.cells.stain_statistics import measure_stain_statistics
from pathseg.inference.classes import LabelClass
from pathseg.jobs.job import Reproduction
from pathseg.jobs.overview_job import OverviewJob
from pathseg.jobs.quality_output import summarise_quality_mask, write_quality_mask
from pathseg.preprocessing.quality_mask import TISSUE_CLASSES, QualityClass, QualityMask
from pathseg.results import file_names
from pathseg.results.rendering.qc_overlays import QUALITY_CLASSES, write_quality_images
from pathseg.results.summary import ClassArea, QcSummary, RunSummary, StainInfo, compute_status
from pathseg.results.vector.regions import write_image_regions
from pathseg.typing import RgbImage
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.morphology import upsample_mask
from pathseg.utils.sampling import sample_stratified

_STAIN_PATCH_COUNT = 48
_STAIN_PATCH_SIDE = 64  # pixels of the analysis grid, in which nuclei are resolved
_DECIMALS = 4


class QcJob(OverviewJob[SlidePlan]):
    """Computes the "qc" component of a result."""

    component = "qc"
    accepts_roi = False

    def write_component(self, directory: Path, reader: BlockReader, timer: StageTimer) -> QcSummary:
        """Write the quality mask that `reader` has computed, and measure the stain."""
        overview = reader.overview
        mask = overview.quality_mask
        slide_box = self.view.slide.box
        with timer.measure("stain"):
            stain = _measure_stain(reader)
        with timer.measure("regions"):
            write_quality_mask(directory, mask)
            height, width = mask.labels.shape
            write_image_regions(
                directory / file_names.QC_REGIONS_GEOJSON,
                mask.labels,
                downsample=Spacing(slide_box.width / width, slide_box.height / height),
                classes=QUALITY_CLASSES,
            )
        with timer.measure("pictures"):
            pixel_length = self.get_thumbnail_pixel_length(reader)
            write_quality_images(
                directory, self.view, overview.thumbnail, mask.labels, pixel_length
            )

        quality = summarise_quality_mask(mask, self.plan.grid)
        has_tissue = mask.compute_fraction(*TISSUE_CLASSES) > 0
        warnings = list_artefact_warnings(quality) if has_tissue else ["No tissue was found."]
        if overview.unreadable_fraction:
            warnings.append(
                f"Damaged tiles cover {overview.unreadable_fraction:.2%} of the slide. Restore "
                "the file from another copy, if there is one."
            )
        status = compute_status(
            has_unreadable_tiles=overview.unreadable_fraction > 0, has_content=has_tissue
        )
        return {
            **self.summarise_run(status, warnings, [file_names.QC_MASK_PNG, *file_names.QC_FILES]),
            "quality": quality,
            "classes": [
                self._measure_class(mask, label, label_class)
                for label, label_class in enumerate(QUALITY_CLASSES, 1)
            ],
            "stain": stain,
        }

    def check_reproduction(self, summary: RunSummary) -> Reproduction:
        """Compare the recomputed areas and stain, which `summary` has, with the stored ones."""
        recomputed = cast(QcSummary, summary)
        stored = self.stored_components.qc
        is_equal = (
            stored is not None
            and recomputed["classes"] == stored["classes"]
            and recomputed["stain"] == stored["stain"]
        )
        return Reproduction(is_same_input=is_equal, matches_summary=is_equal)

    def _measure_class(self, mask: QualityMask, label: int, label_class: LabelClass) -> ClassArea:
        fraction = mask.compute_fraction(QualityClass(label))
        return {
            "label": label,
            "name": label_class.name,
            "colour": label_class.colour,
            "pixels": round(fraction * mask.labels.size),
            "area_mm2": self.plan.grid.compute_area_mm2(fraction * self.view.box.area),
        }


def _measure_stain(reader: BlockReader) -> StainInfo | None:
    """Return the stain of the slide's tissue, or None if it has none or is not brightfield."""
    background = reader.overview.background
    if background is None or background.is_dark_field:
        return None
    statistics = measure_stain_statistics(_sample_tissue_pixels(reader), background.white)
    if statistics is None:
        return None
    values = {
        key: round(value, _DECIMALS) if isinstance(value, float) else value
        for key, value in statistics._asdict().items()
    }
    return cast(StainInfo, values)


def _sample_tissue_pixels(reader: BlockReader) -> RgbImage:
    """Return (N, 3) pixels from patches that are spread evenly over the tissue."""
    view = reader.view
    is_tissue = reader.overview.quality_mask.select_classes(*TISSUE_CLASSES)
    height, width = is_tissue.shape
    tissue_indices = np.flatnonzero(is_tissue)
    samples = [np.empty((0, 3), np.uint8)]
    for sample_index in sample_stratified(range(len(tissue_indices)), _STAIN_PATCH_COUNT):
        row, column = divmod(int(tissue_indices[sample_index]), width)
        x = int((column + 0.5) * view.box.width / width)
        y = int((row + 0.5) * view.box.height / height)
        box = (
            PixelBox(right=0, bottom=0).translate_by(x, y).expand_by(_STAIN_PATCH_SIDE // 2)
            & view.box
        )
        region = view.read(box)
        samples.append(region.values[upsample_mask(is_tissue, view.box, box) & ~region.unreadable])
    return np.concatenate(samples)
