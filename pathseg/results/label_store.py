"""Pyramids of labels or of uncertainty, as OME-NGFF 0.4 on Zarr 2.

QuPath reads through JZarr, which supports only Zarr 2 with zlib or Blosc; of these, only zlib has a
checksum. Results of format version 1 hold OME-NGFF 0.5 on Zarr 3, which is read and edited as is.

Zarr has no public way to list the stored chunks. Only this module knows its layout on disk.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import imagecodecs
import numpy as np
import zarr
from numcodecs import Zlib

from pathseg.inference.classes import LabelClass
from pathseg.typing import UInt8Array
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.threads import MapFunction

STORE_SUFFIX = ".zarr"
_MAX_COARSEST_SIDE = 1024
_ZLIB_LEVEL = 2  # level 1 of zlib-ng has fixed Huffman codes, which compress labels poorly
# The relative path of a metadata file, a chunk or a temporary file, in Zarr 2 or 3.
_ZARR_FILE = re.compile(r"(\d+/(c/)?(\d+/)*)?(zarr\.json|\.z[a-z]+|\d+|.*\.partial)")


class LabelStore:
    """A pyramid of (H, W) uint8 arrays. A chunk is one block, so writers need no lock.

    Attributes
    ----------
    levels : list of zarr.Array
        Finest first; each has half the width and height of the previous one.
    box : PixelBox
        The extent of the finest level.
    """

    def __init__(self, levels: list[zarr.Array[Any]]) -> None:
        self.levels = [_use_fast_zlib(level) for level in levels]
        self.box = PixelBox.from_shape(levels[0].shape)

    @classmethod
    def open(cls, path: Path, *, writable: bool = False) -> LabelStore:
        """Open the store at `path`, read-only unless `writable`."""
        group: Any = zarr.open_group(path.absolute(), mode="r+" if writable else "r")
        metadata = group.attrs.get("ome", group.attrs)
        return cls([group[dataset["path"]] for dataset in metadata["multiscales"][0]["datasets"]])

    @classmethod
    def create(
        cls,
        path: Path,
        box: PixelBox,
        *,
        mpp: Spacing | None,
        chunk_size: int,
        classes: Sequence[LabelClass] = (),
        step: int = 1,
    ) -> LabelStore:
        """Create an all-zero store at `path`, replacing any that is there.

        Parameters
        ----------
        box, chunk_size
            The extent of the image and the side of a chunk, in pixels of the analysis grid.
        mpp
            The size of such a pixel in µm, or None without a scale.
        classes
            The names and colours of the values 1, 2, ..., for viewers.
        step
            The store holds one pixel in `step` along each axis.
        """
        shapes = _list_level_shapes(box.scale_by(1 / step, 1 / step))
        chunk_side = chunk_size // step
        image_name = path.name.partition(".")[0]
        metadata = _build_ome_metadata(image_name, len(shapes), mpp, step, classes)
        group = zarr.create_group(path, attributes=metadata, overwrite=True, zarr_format=2)
        levels = [
            group.create_array(
                str(level),
                shape=(height, width),
                chunks=(min(chunk_side, height), min(chunk_side, width)),
                dtype="uint8",
                fill_value=0,
                compressors=Zlib(_ZLIB_LEVEL),
                chunk_key_encoding={"name": "v2", "separator": "/"},
            )
            for level, (height, width) in enumerate(shapes)
        ]
        return cls(levels)

    def list_written_chunks(self, level: int = 0) -> list[PixelBox]:
        """Return the box of each stored chunk of `level`, row by row. All other pixels are 0."""
        array = self.levels[level]
        chunk_height, chunk_width = array.chunks
        grid_indices = sorted(
            (int(path.parent.name), int(path.name))
            for path in self._get_chunk_directory(level).glob("*/*")
            if path.parent.name.isdigit() and path.name.isdigit()
        )
        first_chunk = PixelBox(right=chunk_width, bottom=chunk_height)
        level_box = PixelBox.from_shape(array.shape)
        return [
            first_chunk.translate_by(column * chunk_width, row * chunk_height) & level_box
            for row, column in grid_indices
        ]

    def read(self, box: PixelBox, level: int = 0) -> UInt8Array:
        """Read `box`, which is in pixels of the pyramid level `level`."""
        return np.asarray(self.levels[level][box.slices])

    def read_resized(self, shape: tuple[int, ...]) -> UInt8Array:
        """Read the whole image at the size `shape`, (H, W, ...), by nearest neighbour."""
        height, width = shape[:2]
        wide_levels = (level for level, array in enumerate(self.levels) if array.shape[1] >= width)
        level = max(wide_levels, default=0)
        labels = self.read(PixelBox.from_shape(self.levels[level].shape), level)
        return cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)

    def write(self, box: PixelBox, labels: UInt8Array, level: int = 0) -> None:
        """Write `labels` to `box`, which is in pixels of the pyramid level `level`."""
        # Zarr's own test for an empty chunk takes longer than compressing the chunk.
        if labels.any() or self._has_stored_chunk(box, level):
            self.levels[level].with_config({"write_empty_chunks": True})[box.slices] = labels

    def build_pyramid(self, changed_boxes: Sequence[PixelBox], parallel_map: MapFunction) -> None:
        """Update the coarser levels where `changed_boxes` of the finest level were written."""
        for level in range(1, len(self.levels)):
            level_box = PixelBox.from_shape(self.levels[level].shape)
            chunk_height, chunk_width = self.levels[level].chunks
            changed_chunks = {
                chunk & level_box
                for box in changed_boxes
                for chunk in box.scale_by(0.5, 0.5).iterate_grid_cells(chunk_width, chunk_height)
            }
            changed_boxes = list(changed_chunks)
            list(parallel_map(partial(self._downsample_chunk, level), changed_boxes))

    def _downsample_chunk(self, level: int, box: PixelBox) -> None:
        """Fill `box` with every other pixel of the finer level; averaging would invent classes."""
        finer_labels = self.read(box.scale_by(2, 2), level - 1)
        self.write(box, finer_labels[::2, ::2], level)

    def _has_stored_chunk(self, box: PixelBox, level: int) -> bool:
        chunk_height, chunk_width = self.levels[level].chunks
        directory = self._get_chunk_directory(level)
        return any(
            (directory / f"{chunk.top // chunk_height}/{chunk.left // chunk_width}").exists()
            for chunk in box.iterate_grid_cells(chunk_width, chunk_height)
        )

    def _get_chunk_directory(self, level: int) -> Path:
        """Return the directory in which each chunk of `level` is the file `<row>/<column>`."""
        array = self.levels[level]
        local_store: Any = array.store
        first_chunk_key = array.metadata.encode_chunk_key((0, 0))
        return Path(str(local_store.root), array.path, first_chunk_key).parents[1]


class StoreFiles(NamedTuple):
    """The files below a store's directory, by who wrote them."""

    zarr_files: list[Path]
    user_files: list[Path]


def list_store_files(store_path: Path) -> StoreFiles:
    """Return the files that Zarr wrote into `store_path`, and those that a user has added."""
    store_files = StoreFiles([], [])
    for directory, _, names in store_path.walk():
        prefix = "".join(f"{part}/" for part in directory.relative_to(store_path).parts)
        for name in names:
            if _ZARR_FILE.fullmatch(prefix + name):
                store_files.zarr_files.append(directory / name)
            else:
                store_files.user_files.append(directory / name)
    return store_files


def remove_partial_chunks(directory: Path) -> None:
    """Delete the temporary files that a killed writer left in any store inside `directory`."""
    for path in list(directory.glob(f"*{STORE_SUFFIX}/**/*.partial")):
        path.unlink()


class _FastZlib(Zlib):
    """Zarr's zlib codec through zlib-ng, which is two to four times as fast as Python's zlib."""

    def encode(self, buf: Any) -> Any:
        return imagecodecs.zlibng_encode(buf, self.level)

    def decode(self, buf: Any, out: Any = None) -> Any:
        return imagecodecs.zlibng_decode(buf, out=out)


def _use_fast_zlib(array: zarr.Array[Any]) -> zarr.Array[Any]:
    """Replace the codec of this `array` object only, because Zarr's registry is process-wide."""
    if array.metadata.zarr_format != 2:
        return array
    metadata = replace(array.metadata, compressor=_FastZlib(_ZLIB_LEVEL))
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))


def _list_level_shapes(finest_box: PixelBox) -> list[tuple[int, int]]:
    """Return the (H, W) of each pyramid level. Odd sides are rounded up when they are halved."""
    shapes = [finest_box.shape]
    while max(shapes[-1]) > _MAX_COARSEST_SIDE:
        height, width = shapes[-1]
        shapes.append(((height + 1) // 2, (width + 1) // 2))
    return shapes


def _build_ome_metadata(
    name: str, level_count: int, mpp: Spacing | None, step: int, classes: Sequence[LabelClass]
) -> dict[str, Any]:
    """Build the attributes of a store's root group, whose finest pixels are `step` * `mpp` µm."""
    unit = {"unit": "micrometer"} if mpp else {}
    mpp = mpp or Spacing(1, 1)
    datasets = [
        {
            "path": str(level),
            "coordinateTransformations": [
                {"type": "scale", "scale": [mpp.y * step * 2**level, mpp.x * step * 2**level]},
                # Every level starts with the same pixel; this is its centre.
                {"type": "translation", "translation": [mpp.y / 2, mpp.x / 2]},
            ],
        }
        for level in range(level_count)
    ]
    multiscale = {
        "version": "0.4",
        "name": name,
        "axes": [{"name": axis, "type": "space", **unit} for axis in "yx"],
        "datasets": datasets,
        "type": "nearest",
    }
    # Without this display range, viewers show labels 1 to 3 of 255 as black.
    window = {"min": 0, "max": 255, "start": 0, "end": len(classes) or 255}
    channel = {"label": name, "color": "FFFFFF", "active": True, "window": window}
    # `image-label` is valid only inside an image's `labels` group. At the root of a store it makes
    # napari-ome-zarr hide the layer and create a Zarr group two directories higher.
    class_table = [
        {"label-value": label, "name": label_class.name, "rgba": [*label_class.rgb, 255]}
        for label, label_class in enumerate(classes, 1)
    ]
    return {
        "multiscales": [multiscale],
        "omero": {"channels": [channel], "rdefs": {"model": "greyscale"}},
        "pathseg": {"classes": class_table},
    }
