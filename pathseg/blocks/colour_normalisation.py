"""The colour normalisation of a run, for code that reads a slide's pixels by itself."""

from collections.abc import Callable
from dataclasses import replace

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.block_reader import BlockReader
from pathseg.settings.schema import DEFAULT_BLOCK_SIZE, TissueSettings
from pathseg.slides.view import SlideView
from pathseg.typing import RgbImage

type ColourNormaliser = Callable[[RgbImage], RgbImage]


def create_colour_normaliser(grid: AnalysisGrid) -> ColourNormaliser:
    """Return the function that a run on `grid` applies to the (H, W, 3) pixels of each block."""
    if not (grid.corrects_white_balance or grid.isolates_nuclear_channel):
        return lambda rgb: rgb
    grid_without_mask = replace(grid, tissue_settings=TissueSettings(detect=False))
    return BlockReader(grid_without_mask, None, map).normalise_colours


def create_cell_colour_normaliser(view: SlideView, *, mpp: float) -> ColourNormaliser:
    """Return the function that `cells` applies to `view`, whose pixels are `mpp` µm wide."""
    grid = AnalysisGrid(
        view=view,
        scale=None,
        mpp=mpp,
        tissue_settings=TissueSettings(),
        block_size=DEFAULT_BLOCK_SIZE,
        corrects_white_balance=True,
        isolates_nuclear_channel=True,
    )
    return create_colour_normaliser(grid)
