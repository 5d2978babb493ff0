"""Aperio SVS, OME-TIFF and generic TIFF, through tifffile."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION

from pathseg.slides.errors import DamagedTileError, NotRgbError
from pathseg.slides.readers.colour_models import GREY_WARNING
from pathseg.slides.readers.downsamples import compute_downsample, infer_downsample
from pathseg.slides.readers.formats import OME_COMPANION_SUFFIX
from pathseg.slides.readers.library_warnings import suppress_library_warnings
from pathseg.slides.readers.limits import MAX_UNTILED_PIXELS, check_channel_count
from pathseg.slides.readers.tiff.colours import RgbConverter
from pathseg.slides.readers.tiff.images import TiffImage, list_tiff_images, open_tiff_file
from pathseg.slides.readers.tiff.metadata import find_companion, read_tag_mpp
from pathseg.slides.readers.tiff.scenes import select_scenes
from pathseg.slides.readers.tiff.segments import ChannelReader, OpenFiles, reopen_header
from pathseg.slides.slide import ChannelFormat, Level, Scene, Slide, TileReader
from pathseg.utils.geometry import PixelBox, Spacing

_CACHED_PIXELS = 50_000_000
_MAX_UNCACHED_SIDE = 2048
_MISSING_COMPANION_WARNING = (
    "The OME companion file that the image names is missing, so only its TIFF tags were read."
)


@suppress_library_warnings("tifffile")
def read_tiff_scenes(path: Path, *, any_channels: bool) -> list[Scene]:
    """List the scenes of `path`. In a multi-file data set, those that start in it, if any does."""
    with open_tiff_file(path) as tiff:
        images, warnings = select_scenes(list_tiff_images(tiff))
        if find_companion(tiff):
            warnings.append(_MISSING_COMPANION_WARNING)
    if path.suffix.lower() != OME_COMPANION_SUFFIX and len(images) > 1:
        images = _select_images_in_file(images, path)
    is_only_image = len(images) == 1 and len(images[0].levels[0]) == 1
    open_plane = partial(
        _open_plane, warnings=warnings, any_channels=any_channels, is_only_image=is_only_image
    )
    return [
        Scene(
            box=image.box,
            planes=[partial(open_plane, image, index) for index in range(len(image.levels[0]))],
            paths=image.list_paths(),
        )
        for image in images
    ]


def _select_images_in_file(images: list[TiffImage], path: Path) -> list[TiffImage]:
    """Select the `images` that start in `path`, or else those with a page in it, or else all."""
    contained = [image for image in images if any(map(path.samefile, image.list_paths()))]
    starting = [image for image in contained if path.samefile(image.list_paths()[0])]
    return starting or contained or images


@suppress_library_warnings("tifffile")
def _open_plane(
    image: TiffImage,
    plane_index: int,
    *,
    warnings: list[str],
    any_channels: bool,
    is_only_image: bool,
) -> Slide:
    """Open one focal plane of `image`, with the levels that have all of its channels."""
    if any_channels and is_only_image and _needs_array_reader(image):
        from pathseg.slides.readers.array import open_stored_slide

        return open_stored_slide(image.list_paths()[0])
    with ExitStack() as on_failure:
        files = on_failure.enter_context(OpenFiles())
        grids = [image.levels[0], *(grid for grid in image.levels[1:] if all(grid[plane_index]))]
        readers = [ChannelReader(grid[plane_index], files) for grid in grids]
        converter = _choose_rgb_converter(image, readers[-1], any_channels=any_channels)
        slide = Slide(
            format=image.format,
            levels=[
                _build_level(image, readers[: index + 1], converter)
                for index in range(len(readers))
            ],
            is_plain_image=not image.header.is_tiled and len(readers) == 1,
            stated_mpp=image.mpp,
            origin=image.metadata.origin,
            orientation=image.orientation,
            warnings=list(warnings),
            close=files.close,
        )
        on_failure.pop_all()
    if converter is None:
        channels = ChannelFormat(readers[0].sample_count, readers[0].dtype.name)
        return replace(slide, channels=channels, is_plain_image=False)
    if converter.is_grey:
        slide.warnings.append(GREY_WARNING)
    return replace(slide, icc_profile=converter.rgb_profile)


def _needs_array_reader(image: TiffImage) -> bool:
    """Whether the axes are unknown, or a strip is too large unless it is memory-mapped."""
    header = image.header
    is_huge_strip = header.rowsperstrip * header.imagewidth > MAX_UNTILED_PIXELS
    return image.is_unnamed_array or (is_huge_strip and header.compression == COMPRESSION.NONE)


def _choose_rgb_converter(
    image: TiffImage, coarsest: ChannelReader, *, any_channels: bool
) -> RgbConverter | None:
    """Return the conversion to RGB, or None if the stored channels are to be returned."""
    if not any_channels:
        return RgbConverter(image, coarsest)
    check_channel_count(coarsest.sample_count)
    if coarsest.dtype.kind == "f":
        return None
    try:
        converter = RgbConverter(image, coarsest)
    except NotRgbError:
        return None
    return None if converter.is_grey else converter


def _build_level(
    image: TiffImage, readers: list[ChannelReader], converter: RgbConverter | None
) -> Level:
    """Build the level of the last of `readers`; the others read the finer levels."""
    reader = readers[-1]
    is_aperio = image.series.kind == "svs"
    find_lost_tiles = cache(partial(_find_lost_tiles, readers, is_aperio=is_aperio))

    def read_tile(cell: PixelBox, shrink: int) -> NDArray[Any] | None:
        position = (cell.top // cell.height, cell.left // cell.width)
        if is_aperio and len(readers) > 2 and find_lost_tiles()[position]:
            raise DamagedTileError
        samples = reader.read_tile(cell, shrink)
        if samples is None and find_lost_tiles()[position]:
            raise DamagedTileError
        if converter is None:
            blank_shape = (*cell.shape, reader.sample_count)
            return np.zeros(blank_shape, reader.dtype) if samples is None else samples
        return None if samples is None else converter.convert_tile(samples)

    cached_read_tile: TileReader = read_tile
    if max(reader.tile.shape) > _MAX_UNCACHED_SIDE:  # many blocks share such a strip
        cached_read_tile = lru_cache(max(1, _CACHED_PIXELS // reader.tile.area))(read_tile)
    return Level(
        box=reader.box,
        downsample=_compute_level_downsample(readers[0], reader),
        tile=reader.tile,
        read_tile=cached_read_tile,
        shrink_factors=reader.first.shrink_factors if reader.sample_count == 3 else (1,),
    )


def _compute_level_downsample(finest: ChannelReader, reader: ChannelReader) -> Spacing:
    """A level of whole tiles may be padded; its resolution tags then give its downsample."""
    declared = None
    if reader.box.width % reader.tile.width == 0 == reader.box.height % reader.tile.height:
        with reopen_header(finest.first.header), reopen_header(reader.first.header):
            finest_mpp = read_tag_mpp(finest.first.header)
            mpp = read_tag_mpp(reader.first.header)
        if finest_mpp and mpp and reader.first.header.is_tiled:
            declared = Spacing(mpp.x / finest_mpp.x, mpp.y / finest_mpp.y)
    return compute_downsample(finest.box, reader.box, declared=declared)


def _find_lost_tiles(readers: list[ChannelReader], *, is_aperio: bool) -> NDArray[np.bool_]:
    """Mark, by row and column, the tiles of the last of `readers` whose pixels the file has lost.

    An empty tile is unscanned, unless level 0 has data under it. Aperio files have no unscanned
    tiles, and their writer builds each level from the one before, lost tiles included.
    """
    reader = readers[-1]
    is_empty = ~reader.first.has_data
    if not is_aperio:
        if len(readers) == 1:
            return np.zeros_like(is_empty)
        return is_empty & _project_tiles(readers[0].first.has_data, readers[0], reader)
    for finer in readers[1:-1]:
        is_empty |= _project_tiles(~finer.first.has_data, finer, reader)
    return is_empty


def _project_tiles(
    selected: NDArray[np.bool_], finer: ChannelReader, reader: ChannelReader
) -> NDArray[np.bool_]:
    """Mark the tiles of `reader` that contain the centre of a `selected` tile of `finer`."""
    downsample = infer_downsample(finer.box, reader.box)
    projected = np.zeros(reader.first.has_data.shape, np.bool_)
    scale = np.divide(finer.tile.shape, reader.tile.shape) / (downsample.y, downsample.x)
    positions = ((np.argwhere(selected) + 0.5) * scale).astype(int)
    projected[*np.minimum(positions, np.subtract(projected.shape, 1)).T] = True
    return projected
