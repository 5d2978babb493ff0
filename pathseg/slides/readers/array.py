"""Arrays of any dtype and channel count in npy, TIFF, Zarr or image files, read in parts.

Nothing is converted to RGB. These are score maps, masks and multichannel images.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from pathseg.slides.errors import DamagedTileError, UnusableInputError
from pathseg.slides.readers.downsamples import infer_downsample
from pathseg.slides.readers.formats import NPY_SIGNATURE, TIFF_SIGNATURES, read_signature
from pathseg.slides.readers.library_warnings import suppress_library_warnings
from pathseg.slides.readers.limits import (
    MAX_CHANNELS,
    MAX_UNTILED_PIXELS,
    build_untiled_size_error,
)
from pathseg.slides.slide import ChannelFormat, Level, Slide
from pathseg.utils.geometry import PixelBox, Spacing

_MAX_EAGER_BYTES = 128 << 20  # a larger TIFF level is read in parts
_MAX_LISTED_NAMES = 8


class AxisLayout(NamedTuple):
    """Which axes of an array are its rows, columns and channels. Any other axis has length 1."""

    row_axis: int
    column_axis: int
    channel_axis: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredArray:
    """An open array, with any coarser levels, whose axes have not yet been interpreted."""

    format: str
    levels: list[Any]  # finest first; each has `shape` and `dtype`, and takes slices
    spatial_axes: tuple[int, int] | None = None  # of rows and columns, if the file names them
    stated_mpp: Spacing | None = None
    orientation: int = 1
    scene_count: int = 1  # of the file, whose largest scene this is
    close: Callable[[], None] = lambda: None

    def list_axis_layouts(self) -> list[AxisLayout]:
        """List the possible layouts, fewest channels first. Raises `UnusableInputError` if none."""
        shape = self.levels[0].shape
        dtype = np.dtype(self.levels[0].dtype)
        axis_pairs = [(axis, axis + 1) for axis in range(len(shape) - 2, -1, -1)]
        if self.spatial_axes:
            axis_pairs = [self.spatial_axes]
        layouts = []
        for axis_pair in axis_pairs:
            other_axes = [
                axis for axis, length in enumerate(shape) if length > 1 and axis not in axis_pair
            ]
            if not other_axes:
                layouts.append(AxisLayout(*axis_pair, None))
            elif len(other_axes) == 1 and shape[other_axes[0]] <= MAX_CHANNELS:
                layouts.append(AxisLayout(*axis_pair, other_axes[0]))
        if not layouts or 0 in shape or dtype.kind not in "biuf":
            raise UnusableInputError(
                f"the array is {dtype} of shape {shape}. Give numbers on one plane, as (H, W) or "
                f"with up to {MAX_CHANNELS} channels."
            )
        return sorted(layouts, key=self._count_channels)

    def to_slide(self, layout: AxisLayout) -> Slide:
        """Return a slide whose tiles are (h, w, channels) arrays of the stored dtype."""
        boxes = [
            PixelBox(right=array.shape[layout.column_axis], bottom=array.shape[layout.row_axis])
            for array in self.levels
        ]
        levels = [
            Level(
                box=box,
                downsample=infer_downsample(boxes[0], box),
                tile=None,
                read_tile=partial(_read_box, array, layout),
            )
            for array, box in zip(self.levels, boxes, strict=True)
        ]
        return Slide(
            format=self.format,
            levels=levels,
            channels=ChannelFormat(self._count_channels(layout), self.levels[0].dtype.name),
            stated_mpp=self.stated_mpp,
            orientation=self.orientation,
            scene_count=self.scene_count,
            close=self.close,
        )

    def _count_channels(self, layout: AxisLayout) -> int:
        return 1 if layout.channel_axis is None else int(self.levels[0].shape[layout.channel_axis])


def _read_box(array: Any, layout: AxisLayout, box: PixelBox, _shrink: int) -> NDArray[Any]:
    """Read the (h, w, channels) values of `box` from one level, `array`."""
    key: list[int | slice] = [0] * len(array.shape)
    key[layout.row_axis], key[layout.column_axis] = box.slices
    if layout.channel_axis is not None:
        key[layout.channel_axis] = slice(None)
    try:
        values = np.asarray(array[tuple(key)])
    except (ValueError, RuntimeError) as error:  # each codec has its own error
        raise DamagedTileError from error
    if layout.channel_axis is None:
        return values[..., None]
    if layout.channel_axis < layout.row_axis:
        return np.moveaxis(values, 0, 2)
    return values


class _MemoryMappedArray:
    """An array on disk. Each read maps the file again, so that no page stays resident."""

    def __init__(self, open_memory_map: Callable[[], NDArray[Any]]) -> None:
        self._open_memory_map = open_memory_map
        array = open_memory_map()
        self.shape = array.shape
        self.dtype = array.dtype

    def __getitem__(self, key: Any) -> NDArray[Any]:
        return np.array(self._open_memory_map()[key])


def open_stored_slide(source: Path | NDArray[Any]) -> Slide:
    """Open the stored values of `source` as a slide, in the layout with the fewest channels."""
    stored = open_stored_array(source)
    with ExitStack() as on_failure:
        on_failure.callback(stored.close)
        slide = stored.to_slide(stored.list_axis_layouts()[0])
        on_failure.pop_all()
    return slide


def open_stored_array(source: Path | NDArray[Any]) -> StoredArray:
    """Open `source`: an array, a Zarr directory, or an npy, TIFF or image file.

    The caller closes the result. Raises `UnusableInputError` for any other format.
    """
    if isinstance(source, np.ndarray):
        return StoredArray(format="array", levels=[source])
    if source.is_dir():
        return _open_zarr(source)
    signature = read_signature(source)
    if signature == NPY_SIGNATURE:
        return _open_npy(source)
    if signature in TIFF_SIGNATURES:
        return _open_tiff(source)
    try:
        return _decode_image(source)
    except UnidentifiedImageError:
        raise UnusableInputError(
            "the file is not npy, TIFF, Zarr or PNG. Save it as one of those."
        ) from None


def _open_npy(path: Path) -> StoredArray:
    try:
        array = _MemoryMappedArray(lambda: np.load(path, mmap_mode="r"))
    except ValueError:
        raise UnusableInputError(
            "the file is truncated, or holds Python objects. Save the bare array with np.save."
        ) from None
    return StoredArray(format="npy", levels=[array])


def _decode_image(path: Path) -> StoredArray:
    """Decode a Pillow format. A palette image gives its indices, and equal channels become one.

    Alpha is dropped, unless it alone varies, as in a mask drawn on a transparent layer.
    """
    from pathseg.slides.readers.stored_image import read_stored_pillow_image

    image = read_stored_pillow_image(path)
    pixels = image.values
    alpha = image.alpha
    if alpha is not None and alpha.min() < alpha.max() and (pixels == pixels[:1, :1]).all():
        pixels = alpha[..., None]
    if (pixels == pixels[..., :1]).all():
        pixels = pixels[..., :1]
    return StoredArray(
        format=image.format,
        levels=[pixels],
        spatial_axes=(0, 1),
        stated_mpp=image.stated_mpp,
        orientation=image.orientation,
    )


def _open_zarr(path: Path) -> StoredArray:
    """Open a Zarr array, an OME-Zarr pyramid, or a group that holds exactly one array."""
    import zarr

    try:
        node = zarr.open(path, mode="r")
    except FileNotFoundError:
        raise UnusableInputError(
            "the path is a directory, but not a Zarr store. Name the file itself."
        ) from None
    if isinstance(node, zarr.Array):
        return StoredArray(format="Zarr", levels=[node])
    attributes: Any = node.attrs.get("ome", node.attrs)
    if "multiscales" in attributes:
        datasets = attributes["multiscales"][0]["datasets"]
        levels: list[Any] = [node[dataset["path"]] for dataset in datasets]
        rank = len(levels[0].shape)
        return StoredArray(format="OME-Zarr", levels=levels, spatial_axes=(rank - 2, rank - 1))
    names = sorted(node.array_keys())
    if len(names) != 1:
        raise UnusableInputError(
            f"the Zarr group holds {len(names)} arrays ({', '.join(names[:_MAX_LISTED_NAMES])}). "
            "Append the name of one to the path."
        )
    return StoredArray(format="Zarr", levels=[node[names[0]]])


@suppress_library_warnings("tifffile")
def _open_tiff(path: Path) -> StoredArray:
    """Open the tifffile series of the largest scene."""
    from pathseg.slides.readers.tiff.images import list_tiff_images, open_tiff_file
    from pathseg.slides.readers.tiff.scenes import select_scenes

    with ExitStack() as on_failure:
        tiff = on_failure.enter_context(open_tiff_file(path))
        scenes, _ = select_scenes(list_tiff_images(tiff))
        image = max(scenes, key=lambda scene: scene.box.area)
        series = image.series
        # tifffile stores a plain (H, W, 5) array as H pages that are 5 pixels wide, on an axis Q.
        spatial_axes = None
        if "Q" not in series.axes and {"Y", "X"} <= set(series.axes):
            spatial_axes = (series.axes.index("Y"), series.axes.index("X"))
        stored = StoredArray(
            format="OME-TIFF" if tiff.is_ome else "TIFF",
            levels=[
                _open_tiff_level(path, series, level_index, tiff.byteorder)
                for level_index in range(len(series.levels))
            ],
            spatial_axes=spatial_axes,
            stated_mpp=image.mpp,
            orientation=image.orientation,
            scene_count=len({id(scene.series) for scene in scenes}),
            close=tiff.close,
        )
        on_failure.pop_all()
        return stored


def _open_tiff_level(path: Path, series: Any, level_index: int, byte_order: Any) -> Any:
    """Return one level of a tifffile `series`: in memory, memory-mapped, or decoded on demand."""
    level = series.levels[level_index]
    if level.nbytes <= _MAX_EAGER_BYTES and not level.keyframe.is_tiled:
        return level.asarray()
    if level.dataoffset is not None:
        dtype = np.dtype(level.dtype).newbyteorder(byte_order)
        return _MemoryMappedArray(
            lambda: np.memmap(path, dtype, "r", level.dataoffset, level.shape)
        )
    if np.prod(level.keyframe.chunks[:2]) > MAX_UNTILED_PIXELS:
        raise build_untiled_size_error()
    import zarr

    return zarr.open_array(series.aszarr(level=level_index), mode="r")
