"""The quality mask of an overview that is held in memory."""

from pathseg.blocks.quality_network import classify_overview
from pathseg.preprocessing.background import estimate_background
from pathseg.preprocessing.quality_mask import QualityClass
from pathseg.preprocessing.tissue_detection import detect_tissue
from pathseg.settings.schema import TissueSettings


def detect_labels(pixels, mpp=8, **settings):
    """Return the (H, W) quality classes of the overview `pixels`, with `[tissue]` `settings`."""
    return detect_tissue(
        pixels,
        estimate_background(pixels, mpp=mpp),
        mpp=mpp,
        settings=TissueSettings(**settings),
        classify=classify_overview,
    )


def detect_mask(pixels, mpp=8, **settings):
    """Return the (H, W) mask of the tissue in the overview `pixels`."""
    return detect_labels(pixels, mpp, **settings) == QualityClass.TISSUE
