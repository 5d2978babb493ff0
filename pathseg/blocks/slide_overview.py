"""A slide's overview for an analysis grid: its quality mask, and then its focus."""

import logging
from functools import partial

import cv2
import numpy as np
import shapely

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.quality_network import classify_overview
from pathseg.fields.continuous.gaussian_mrf import inpaint
from pathseg.preprocessing.focus import FocusMap, map_focus
from pathseg.preprocessing.overview import Overview, compute_overview
from pathseg.preprocessing.quality_mask import TISSUE_CLASSES, UserMask
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.rasterisation import rasterise_geometry
from pathseg.utils.threads import MapFunction

_LOGGER = logging.getLogger(__name__)

_MIN_STAINED_SATURATION = 30  # of 255
_MAX_GLASS_STAINED_FRACTION = 0.1


def build_overview(
    grid: AnalysisGrid,
    roi: shapely.Geometry | None,
    parallel_map: MapFunction,
    *,
    user_mask: UserMask | None,
    measures_focus: bool,
) -> Overview:
    """Return the overview of the slide of `grid`. The parameters are those of `BlockReader`."""
    settings = grid.tissue_settings
    overview = compute_overview(
        grid.view,
        slide_mpp=grid.scale.mpp if grid.scale else None,
        settings=settings,
        user_mask=user_mask,
        classify=partial(classify_overview, parallel_map=parallel_map),
        inpaint=inpaint,
        parallel_map=parallel_map,
    )
    if user_mask and _selects_glass(overview):
        _LOGGER.warning(
            "%s: the mask selects mostly glass, and leaves out stained tissue. Check that it is "
            "this slide's, and that tissue is white in it.",
            user_mask.path,
        )
    if grid.fundus:
        return overview.restrict_to(grid.fundus.field_mask)
    if (measures_focus or settings.drop_blur) and (
        focus := _map_focus_in_roi(overview, grid, roi, parallel_map)
    ):
        overview = overview.add_focus(focus, relabels=not (user_mask and user_mask.is_complete))
    return overview.drop_blurred_tissue() if settings.drop_blur else overview


def _selects_glass(overview: Overview) -> bool:
    """Return whether the analysed area is nearly unstained, and less stained than the rest."""
    saturation = cv2.cvtColor(overview.thumbnail, cv2.COLOR_RGB2HSV)[..., 1]
    is_stained = saturation > _MIN_STAINED_SATURATION
    tissue = overview.tissue.astype(np.uint8)
    is_analysed = cv2.resize(tissue, saturation.shape[::-1], interpolation=cv2.INTER_NEAREST) > 0
    if is_analysed.all():
        return False
    analysed_fraction = is_stained[is_analysed].sum() / max(1, is_analysed.sum())
    return bool(
        analysed_fraction < min(_MAX_GLASS_STAINED_FRACTION, is_stained[~is_analysed].mean())
    )


def _map_focus_in_roi(
    overview: Overview, grid: AnalysisGrid, roi: shapely.Geometry | None, parallel_map: MapFunction
) -> FocusMap | None:
    slide = grid.view.slide
    if grid.scale is None or slide.channels:  # the measure needs cells, at a known pixel size
        return None
    tissue = overview.quality_mask.select_classes(*TISSUE_CLASSES)
    if roi is not None:
        box = PixelBox.from_shape(tissue.shape)
        downsample = Spacing(slide.box.width / box.width, slide.box.height / box.height)
        tissue &= rasterise_geometry(roi, box, downsample)
    return map_focus(slide, tissue, slide_mpp=grid.scale.mpp, parallel_map=parallel_map)
