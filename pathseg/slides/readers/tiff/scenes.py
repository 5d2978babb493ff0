"""Classification of a TIFF file's images into scenes, their levels, and associated images.

An associated image is a label, a macro photograph or a preview. It can show patient data.
"""

import re
from dataclasses import replace
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC

from pathseg.slides.errors import DamagedTileError, UnusableInputError
from pathseg.slides.pixel_size import is_plausible_mpp
from pathseg.slides.readers.tiff.images import TiffImage
from pathseg.slides.readers.tiff.segments import ChannelReader, OpenFiles, get_page_box
from pathseg.utils.geometry import PixelBox

_ASSOCIATED_WORD = r"(label|macro|overview|thumbnail|preview)"
_HAS_ASSOCIATED_WORD = re.compile(rf"(?<![a-z]){_ASSOCIATED_WORD}(image)?(?![a-z])", re.IGNORECASE)
# Such as "Label", "macro image", and Bio-Formats' "a.svs [label image]" or "a.vsi - overview".
_IS_ASSOCIATED_NAME = re.compile(
    rf"(.* - |.*\[)?(slide ?)?({_ASSOCIATED_WORD}|map)([ _]?image)?\]?", re.IGNORECASE
)
_MAX_SCENE_MPP_RATIO = 8.5  # from 40x to 5x; a coarser image is an overview
_MAX_EQUAL_MPP_RATIO = 1.1
_MAX_COMPARED_DOWNSAMPLE = 9
_MAX_RELATIVE_DIFFERENCE = 0.8  # of a level from its parent, where unrelated images have 1
_WINDOW_SIDE = 48
_BINS_PER_SIDE = 12


def select_scenes(images: list[TiffImage]) -> tuple[list[TiffImage], list[str]]:
    """Return the scenes among `images` in file order, with all their levels, and any warnings."""
    candidates = [
        image
        for image in images
        if not image.metadata.is_overview and not _IS_ASSOCIATED_NAME.fullmatch(image.name.strip())
    ]
    candidates = _merge_levels(candidates or [max(images, key=lambda image: image.box.area)])
    main = max(candidates, key=lambda image: (_get_scan_mpp(image) is not None, image.box.area))
    scenes = []
    skipped_count = 0
    for image in candidates:
        if image is main or _has_scale_of(image, main, max_ratio=_MAX_EQUAL_MPP_RATIO):
            scenes.append(image)
        elif image.box.area <= main.box.area and _is_declared_associated(image):
            continue
        elif image.box.area < main.box.area and not _is_stored_as_scan(image, main):
            skipped_count += 1
        else:
            scenes.append(image)
    warning = (
        f"Smaller images in the file that have no comparable pixel size ({skipped_count}) were "
        "taken for labels or previews, and were not analysed."
    )
    return scenes, [warning] if skipped_count else []


def _get_scan_mpp(image: TiffImage) -> float | None:
    """Return the pixel size of `image` in µm, if it can be that of a microscope."""
    return image.mpp.mean if image.mpp and is_plausible_mpp(image.mpp) else None


def _has_scale_of(image: TiffImage, main: TiffImage, *, max_ratio: float) -> bool:
    """Whether `image` is at most `max_ratio` times coarser. Writers copy tags to previews too."""
    mpp = _get_scan_mpp(image)
    main_mpp = _get_scan_mpp(main)
    if mpp is None or main_mpp is None or mpp > max_ratio * main_mpp:
        return False
    return image.header.is_tiled == main.header.is_tiled and not image.header.is_reduced


def _is_declared_associated(image: TiffImage) -> bool:
    return bool(image.header.is_reduced or _HAS_ASSOCIATED_WORD.search(image.name))


def _is_stored_as_scan(image: TiffImage, main: TiffImage) -> bool:
    """Whether `image` has a pixel size like that of `main` or, without one, its tiling."""
    mpp = _get_scan_mpp(image)
    main_mpp = _get_scan_mpp(main)
    if main_mpp is not None:
        return mpp is not None and mpp <= _MAX_SCENE_MPP_RATIO * main_mpp
    return bool(image.header.is_tiled or not main.header.is_tiled)


def _merge_levels(images: list[TiffImage]) -> list[TiffImage]:
    """Remove each reduced copy of another image, and add it to that image's levels if it can be."""
    merged: dict[int, TiffImage] = {}
    coarsest: dict[int, TiffImage] = {}
    for index in sorted(range(len(images)), key=lambda index: -images[index].box.area):
        image = images[index]
        parent_indices = sorted(
            (other for other in merged if _has_level_size(image, merged[other])),
            key=lambda other: (other > index, abs(index - other)),
        )
        if len(parent_indices) != 1 or not _is_declared_level(image, images[parent_indices[0]]):
            parent_indices = [
                other for other in parent_indices if _has_same_content(image, coarsest[other])
            ]
        if not parent_indices:
            merged[index] = image
            coarsest[index] = image
            continue
        parent_index = parent_indices[0]
        parent = merged[parent_index]
        last_level = next(filter(None, parent.levels[-1][0]), None)
        is_coarser = last_level is not None and image.box.area < get_page_box(last_level.page).area
        if is_coarser and _get_layout(image) == _get_layout(parent):
            merged[parent_index] = replace(parent, levels=[*parent.levels, *image.levels])
            coarsest[parent_index] = image
    return [merged[index] for index in sorted(merged)]


def _get_pixel_format(image: TiffImage) -> tuple[object, ...]:
    header = image.header
    is_ycbcr = header.photometric == PHOTOMETRIC.YCBCR  # it is decoded to RGB
    photometric = PHOTOMETRIC.RGB if is_ycbcr else header.photometric
    return photometric, header.samplesperpixel, header.dtype, len(image.levels[0][0])


def _get_layout(image: TiffImage) -> tuple[object, ...]:
    return _get_pixel_format(image), len(image.levels[0]), image.header.is_tiled


def _has_level_size(image: TiffImage, parent: TiffImage) -> bool:
    if image.box.area >= parent.box.area:
        return False
    return _has_proportions(image.box, parent.box) or _is_padded_level(image, parent)


def _has_proportions(box: PixelBox, full_box: PixelBox) -> bool:
    """Whether one downsample of `full_box`, rounded either way, gives both sides of `box`."""
    sides = list(zip(box.shape, full_box.shape, strict=True))
    lowest_scale = max((side - 1) / full_side for side, full_side in sides)
    return lowest_scale <= min((side + 1) / full_side for side, full_side in sides)


def _is_padded_level(image: TiffImage, parent: TiffImage) -> bool:
    """Whether `image` is `parent` at a coarser declared pixel size, padded to whole tiles."""
    if not (image.mpp and parent.mpp and image.header.is_tiled):
        return False
    downsample = image.mpp.mean / parent.mpp.mean
    paddings = np.array(image.box.shape) - np.array(parent.box.shape) / downsample
    tile_shape = np.array([image.header.tilelength, image.header.tilewidth])
    is_whole_tiles = not np.mod(image.box.shape, tile_shape).any()
    fits = (paddings > -1).all() and (paddings < tile_shape).all()
    return bool(
        downsample > _MAX_EQUAL_MPP_RATIO and is_whole_tiles and fits and paddings.max() >= 1
    )


def _is_declared_level(image: TiffImage, parent: TiffImage) -> bool:
    header = image.header
    return bool(header.is_reduced or header.is_subifd or _is_padded_level(image, parent))


def _has_same_content(image: TiffImage, finer: TiffImage) -> bool:
    """Compare nine windows: the header of a smaller scene can equal that of a level."""
    if finer.box.width > _MAX_COMPARED_DOWNSAMPLE * image.box.width:
        return True
    if _get_pixel_format(image) != _get_pixel_format(finer) and not _get_scan_mpp(image):
        return True
    try:
        samples = _sample_windows(image, image.box)
        finer_samples = _sample_windows(finer, image.box)
    except DamagedTileError, UnusableInputError, ValueError:
        return True
    is_stored = np.isfinite(samples + finer_samples).all(axis=(1, 2))
    if not is_stored.any():
        return True
    samples = samples[is_stored]
    finer_samples = finer_samples[is_stored]
    noise = 0.01 * finer_samples.mean()  # all that differs on empty glass
    samples -= samples.mean(axis=(1, 2), keepdims=True)
    finer_samples -= finer_samples.mean(axis=(1, 2), keepdims=True)
    unrelated_difference = np.hypot(samples.std(), finer_samples.std())
    return bool(
        (samples - finer_samples).std() <= _MAX_RELATIVE_DIFFERENCE * unrelated_difference + noise
    )


def _sample_windows(image: TiffImage, grid: PixelBox) -> NDArray[np.float32]:
    """Sample grey values of `image` in small bins of a `grid` that covers it; NaN if empty."""
    first_window = PixelBox(right=_WINDOW_SIDE, bottom=_WINDOW_SIDE) & grid
    scale_x = image.box.width / grid.width
    scale_y = image.box.height / grid.height
    windows = []
    with OpenFiles() as files:
        reader = ChannelReader(image.levels[0][0], files)
        for fraction_x, fraction_y in product((0.2, 0.5, 0.8), repeat=2):
            window = first_window.translate_by(
                int(fraction_x * (grid.width - first_window.width)),
                int(fraction_y * (grid.height - first_window.height)),
            )
            window = window.scale_by(scale_x, scale_y) & image.box
            grey = reader.read_box(window)[..., :3].mean(axis=2, dtype=np.float32)
            tiles = window.scale_by(1 / reader.tile.width, 1 / reader.tile.height)
            if not reader.first.has_data[tiles.slices].all():
                grey.fill(np.nan)
            windows.append(cv2.resize(grey, (_BINS_PER_SIDE,) * 2, interpolation=cv2.INTER_AREA))
    return np.stack(windows)
