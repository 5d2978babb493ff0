"""Scanner formats that are read through OpenSlide, such as NDPI, MIRAX, SCN and Philips TIFF."""

import threading
from functools import partial
from pathlib import Path

import numpy as np
import openslide

from pathseg.slides.errors import DamagedTileError, UnusableInputError, describe_error
from pathseg.slides.readers.colour_models import convert_to_rgb
from pathseg.slides.readers.formats import MIRAX_SUFFIX
from pathseg.slides.readers.tiff.vendors import has_hidden_images
from pathseg.slides.slide import Level, Scene, Slide
from pathseg.typing import RgbImage
from pathseg.utils.geometry import PixelBox, Spacing

# The TIFF reader is several times faster for these, and it detects damaged tiles.
_TIFF_READER_VENDORS = {"aperio", "generic-tiff"}
_DEFAULT_TILE_SIDE = 512
_MIN_TILE_SIDE = 128
_MAX_TILE_SIDE = 1024
_CACHE_BYTES = 64 << 20


def detect_vendor(path: Path) -> str | None:
    """Return OpenSlide's name for the format of `path`, or None if it does not know the format."""
    return openslide.OpenSlide.detect_format(path)


def needs_openslide(path: Path) -> bool:
    """Whether OpenSlide knows the format of `path`, and the TIFF reader would not do better."""
    vendor = detect_vendor(path)
    if not vendor or vendor in _TIFF_READER_VENDORS:
        return False
    return not has_hidden_images(path, vendor)


def read_openslide_scenes(path: Path, *, any_channels: bool) -> list[Scene]:
    """List the only scene of `path`. OpenSlide returns RGB, so `any_channels` has no effect."""
    if path.suffix.lower() == MIRAX_SUFFIX and not needs_openslide(path):
        raise UnusableInputError(
            "the slide's data directory is missing. Put the directory of the same name beside "
            "the file."
        )
    return [Scene.from_sole_plane(partial(open_with_openslide, path))]


def open_with_openslide(path: Path) -> Slide:
    """Open `path`, cropped to its scanned area, with transparency drawn on its background."""
    handles = _ThreadHandles(path)
    try:
        handle = handles.get_handle()
    except openslide.OpenSlideError as error:
        raise UnusableInputError(
            f"OpenSlide cannot open the slide ({describe_error(error)}). If all of its files are "
            "here and its scanner's viewer opens it, export it from there as SVS or OME-TIFF."
        ) from error
    properties = handle.properties
    left = int(properties.get("openslide.bounds-x", 0))
    top = int(properties.get("openslide.bounds-y", 0))
    width = int(properties.get("openslide.bounds-width", handle.dimensions[0]))
    height = int(properties.get("openslide.bounds-height", handle.dimensions[1]))
    background = tuple(bytes.fromhex(properties.get("openslide.background-color", "FFFFFF")))

    def read_tile(level_index: int, downsample: float, cell: PixelBox, _shrink: int) -> RgbImage:
        corner = (left + round(cell.left * downsample), top + round(cell.top * downsample))
        try:
            rgba = handles.get_handle().read_region(corner, level_index, (cell.width, cell.height))
        except openslide.OpenSlideError as error:
            handles.discard_handle()
            raise DamagedTileError from error
        return convert_to_rgb(np.asarray(rgba), background)

    def choose_tile_side(level_index: int, dimension: str) -> int:
        key = f"openslide.level[{level_index}].tile-{dimension}"
        stored_side = int(float(properties.get(key, 0)))
        if _MIN_TILE_SIDE <= stored_side <= _MAX_TILE_SIDE:
            return stored_side
        return _DEFAULT_TILE_SIDE

    levels = [
        Level(
            box=PixelBox(
                right=max(1, round(width / downsample)), bottom=max(1, round(height / downsample))
            ),
            downsample=Spacing(downsample, downsample),
            tile=PixelBox(
                right=choose_tile_side(index, "width"), bottom=choose_tile_side(index, "height")
            ),
            read_tile=partial(read_tile, index, downsample),
        )
        for index, downsample in enumerate(handle.level_downsamples)
    ]
    mpp_x = float(properties.get("openslide.mpp-x", 0))
    mpp_y = float(properties.get("openslide.mpp-y", 0))
    return Slide(
        format=f"{properties['openslide.vendor']} (OpenSlide)",
        levels=levels,
        stated_mpp=Spacing(mpp_x, mpp_y or mpp_x) if mpp_x > 0 else None,
        icc_profile=_read_icc_profile(handle),
        origin=(left, top),
        close=handles.close,
    )


def _read_icc_profile(handle: openslide.OpenSlide) -> bytes | None:
    """Read the raw profile. `color_profile` would parse it, and fail if it is invalid."""
    profile: bytes | None = handle.read_region((0, 0), 0, (0, 0)).info.get("icc_profile")
    return profile


class _ThreadHandles:
    """One handle per thread, because after one failed read, every read on that handle fails."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._cache = openslide.OpenSlideCache(_CACHE_BYTES)
        self._handles_by_thread: dict[int, openslide.OpenSlide] = {}

    def get_handle(self) -> openslide.OpenSlide:
        """Return the calling thread's handle, which is opened on first use."""
        thread_id = threading.get_ident()
        if thread_id not in self._handles_by_thread:
            self._handles_by_thread[thread_id] = openslide.OpenSlide(self._path)
            self._handles_by_thread[thread_id].set_cache(self._cache)
        return self._handles_by_thread[thread_id]

    def discard_handle(self) -> None:
        """Close the calling thread's handle, so that its next read opens a new one."""
        if handle := self._handles_by_thread.pop(threading.get_ident(), None):
            handle.close()

    def close(self) -> None:
        while self._handles_by_thread:
            _, handle = self._handles_by_thread.popitem()
            handle.close()
