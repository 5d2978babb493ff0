"""What every command stores of a slide's quality mask: `qc-mask.png` and the `quality` key."""

from pathlib import Path

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.quality_network import load_quality_model
from pathseg.preprocessing.quality_mask import (
    ARTEFACT_CLASSES,
    TISSUE_CLASSES,
    QualityClass,
    QualityMask,
)
from pathseg.results.file_names import QC_MASK_PNG
from pathseg.results.rendering.overlays import write_png
from pathseg.results.summary import QualityArea, QualityInfo

_DECIMALS = 4


def write_quality_mask(directory: Path, mask: QualityMask) -> None:
    """Write `mask` to `qc-mask.png` in `directory`."""
    write_png(directory / QC_MASK_PNG, mask.labels)


def summarise_quality_mask(mask: QualityMask, grid: AnalysisGrid) -> QualityInfo:
    """Return the summary's `quality` for the `mask` of the slide of `grid`."""
    covered_fraction = mask.compute_fraction(*TISSUE_CLASSES, *ARTEFACT_CLASSES)

    def measure_class(quality_class: QualityClass) -> QualityArea:
        fraction = mask.compute_fraction(quality_class)
        return {
            "area_mm2": grid.compute_area_mm2(fraction * grid.view.box.area),
            "fraction": round(fraction / covered_fraction, _DECIMALS) if fraction else 0.0,
        }

    height, width = mask.labels.shape
    return {
        "width": width,
        "height": height,
        "classes": {
            quality_class.key: measure_class(quality_class)
            for quality_class in QualityClass
            if quality_class is not QualityClass.GLASS
        },
        "model_sha256": load_quality_model().digest if mask.is_from_network else None,
        "sharpness": None if mask.sharpness is None else round(mask.sharpness, _DECIMALS),
    }
