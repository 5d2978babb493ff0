"""Sampling a slide's tissue, to fit a hidden MRF or to measure the slide's stain."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.blocks.block_reader import BlockReader
from pathseg.fields.mixtures.patch_sample import (
    PATCH_SIDE,
    PatchSample,
    find_occupied_cells,
    get_patch_limit,
)
from pathseg.preprocessing.stain_normalisation import StainProfile
from pathseg.typing import Mask
from pathseg.utils.geometry import PixelBox
from pathseg.utils.sampling import sample_stratified
from pathseg.utils.threads import MapFunction

type FeatureFunction = Callable[[NDArray[Any]], NDArray[Any]]  # from pixels to (H, W, C) features

_TILE_COUNT = 256
_STAIN_PIXEL_COUNT = 300_000
_SAMPLE_BLOCK_SIZE = 960  # fixed, so that the sample does not depend on `block_size`
_MAX_BLOCK_COUNT = 128
_TILE_SIDES = (96, 48, 32, PATCH_SIDE)  # each divides `_SAMPLE_BLOCK_SIZE`


def sample_patches(
    reader: BlockReader,
    compute_features: FeatureFunction,
    *,
    tile_count: int,
    parallel_map: MapFunction,
    tile_side: int = PATCH_SIDE,
) -> PatchSample | None:
    """Cut the features of up to `tile_count` tiles of tissue into patches; None without tissue.

    Tiles are `tile_side` pixels wide, a multiple of `PATCH_SIDE`, and are spread over the slide.
    """

    def read_tile(corner: list[int]) -> list[tuple[NDArray[Any], Mask]]:
        top, left = corner
        box = PixelBox(right=tile_side, bottom=tile_side).translate_by(left, top) & reader.view.box
        pixels = reader.read_pixels(box)
        features = compute_features(pixels.values)
        mask = reader.get_analysis_mask(box) & ~pixels.unreadable
        patch_slices = [
            np.s_[row : row + PATCH_SIDE, column : column + PATCH_SIDE]
            for row, column in find_occupied_cells(mask)
        ]
        return [(features[slices], mask[slices]) for slices in patch_slices]

    blocks = sample_stratified(reader.list_tissue_blocks(_SAMPLE_BLOCK_SIZE), _MAX_BLOCK_COUNT)
    corners = [
        corner
        for block in blocks
        for corner in find_occupied_cells(
            reader.get_analysis_mask(block), top=block.top, left=block.left, side=tile_side
        )
    ]
    tiles = parallel_map(read_tile, sample_stratified(corners, tile_count))
    patches = [patch for tile in tiles for patch in tile]
    return PatchSample.from_patches(patches) if patches else None


def sample_pixels(reader: BlockReader, parallel_map: MapFunction) -> PatchSample | None:
    """Sample stored pixel values: all tissue of a small image, or 256 tiles of a slide's."""
    channel_count = reader.view.allocate_region(PixelBox(right=1, bottom=1)).values.shape[2]
    max_tile_area = get_patch_limit(channel_count) * PATCH_SIDE * PATCH_SIDE / _TILE_COUNT
    tile_side = next((side for side in _TILE_SIDES if side * side <= max_tile_area), PATCH_SIDE)
    return sample_patches(
        reader, np.asarray, tile_count=_TILE_COUNT, parallel_map=parallel_map, tile_side=tile_side
    )


def measure_stain(
    reader: BlockReader, parallel_map: MapFunction, sample: PatchSample | None = None
) -> StainProfile | None:
    """Measure the stain of the whole slide, whatever the ROI; None unless it is brightfield tissue.

    `sample` is the result of `sample_pixels` for `reader`, if the caller has it.
    """
    background = reader.overview.background
    if background is None or background.is_dark_field:
        return None
    if sample is None or reader.roi is not None:
        whole_slide_reader = copy(reader)
        whole_slide_reader.roi = None
        sample = sample_pixels(whole_slide_reader, parallel_map)
    if sample is None:
        return None
    # An odd stride reaches every column of the patches.
    stride = len(sample.pixels) // _STAIN_PIXEL_COUNT | 1
    return StainProfile.from_pixels(sample.pixels[::stride].astype(np.uint8), background.white)
