"""Decoding of the tiles and strips of TIFF pages into stored samples."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from pathseg.slides.errors import DamagedTileError, UnusableInputError, describe_error
from pathseg.slides.readers.colour_models import convert_ycbcr_to_rgb
from pathseg.slides.readers.jpeg import decode_jpeg, list_jpeg_shrink_factors
from pathseg.slides.readers.jpeg2000 import parse_jpeg2000_header
from pathseg.slides.readers.limits import MAX_UNTILED_PIXELS, build_untiled_size_error
from pathseg.utils.geometry import PixelBox

_JPEG = {COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY}
_JPEG_2000 = {COMPRESSION.JPEG2000, COMPRESSION.JPEG_2000_LOSSY, COMPRESSION.APERIO_JP2000_RGB}
# YCbCrCoefficients and ReferenceBlackWhite, by the parameter of `convert_ycbcr_to_rgb`
_YCBCR_TAG_CODES = {"coefficients": 529, "reference": 532}
_EXPORT_REMEDY = "Export it again with JPEG, LZW or Deflate."


@dataclass(frozen=True, slots=True)
class PageSlice:
    """One 2D image of a page."""

    page: Any  # a TiffPage or TiffFrame
    depth_index: int = 0  # in a page whose ImageDepth is over 1
    byte_shift: int = 0  # from the page's data, in a contiguous stack that has only one page


def get_page_box(page: Any) -> PixelBox:
    return PixelBox(right=page.keyframe.imagewidth, bottom=page.keyframe.imagelength)


@contextmanager
def reopen_header(page: Any) -> Iterator[Any]:
    """Yield the keyframe of `page` with its file open: tifffile reads long tag values lazily."""
    handle = page.keyframe.parent.filehandle
    was_closed = handle.closed
    if was_closed:
        handle.open()
    try:
        yield page.keyframe
    finally:
        if was_closed:
            handle.close()


class OpenFiles:
    """The files of one image. Only reading is locked; threads decode concurrently."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[BinaryIO, int]] = {}
        self._lock = threading.Lock()

    def add_file(self, path: str) -> None:
        if path not in self._files:
            self._files[path] = (Path(path).open("rb"), Path(path).stat().st_size)  # noqa: SIM115

    def read_bytes(self, path: str, offset: int, byte_count: int) -> bytes:
        """Read a range of a file; the result is shorter where the file ends."""
        file, file_size = self._files[path]
        with self._lock:
            file.seek(min(offset, file_size))
            return file.read(min(byte_count, file_size))

    def close(self) -> None:
        for file, _ in self._files.values():
            file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PageReader:
    """Reads one `PageSlice` tile by tile; a strip counts as a tile. YCbCr is returned as RGB."""

    def __init__(self, page_slice: PageSlice, files: OpenFiles) -> None:
        self._slice = page_slice
        self._page = page_slice.page
        self._files = files
        self._path = self._page.parent.filehandle.path
        files.add_file(self._path)
        self.box = get_page_box(self._page)
        with reopen_header(self._page) as header:
            self.header = header
            self._read_layout(header)
            self._read_encoding(header)

    def _read_layout(self, header: Any) -> None:
        self.tile = PixelBox(right=header.imagewidth, bottom=header.rowsperstrip)
        if header.is_tiled:
            self.tile = PixelBox(right=header.tilewidth, bottom=header.tilelength)
        if self.tile.area > MAX_UNTILED_PIXELS:
            raise build_untiled_size_error(self.box)
        self._grid_shape = (
            header.samplesperpixel if header.planarconfig == PLANARCONFIG.SEPARATE else 1,
            -(-header.imagedepth // header.tiledepth),
            -(-self.box.height // self.tile.height),
            -(-self.box.width // self.tile.width),
        )
        listed_count = min(len(self._page.dataoffsets), len(self._page.databytecounts))
        if listed_count < np.prod(self._grid_shape):
            raise UnusableInputError(
                "the file lists fewer tiles than its size needs. Export it again."
            )

    def _read_encoding(self, header: Any) -> None:
        if header.compression not in tifffile.TIFF.DECOMPRESSORS:
            name = getattr(header.compression, "name", header.compression)
            raise UnusableInputError(f"the compression ({name}) is not supported. {_EXPORT_REMEDY}")
        is_interleaved = self._grid_shape[0] == 1
        self._jpeg_tables = self._page.jpegtables or header.jpegtables
        self._is_rgb_jpeg = (
            header.compression == COMPRESSION.JPEG
            and is_interleaved
            and (header.samplesperpixel, header.bitspersample) == (3, 8)
            and header.photometric in {PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR}
            and not header.jpegheader
        )
        self.shrink_factors = list_jpeg_shrink_factors(self.tile) if self._is_rgb_jpeg else (1,)
        self._subsampling = None
        if header.is_subsampled and header.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS:
            self._subsampling = header.subsampling or (2, 2)
        self._ycbcr_parameters = {}
        for parameter, code in _YCBCR_TAG_CODES.items():
            rationals = header.tags.valueof(code, ())
            if len(rationals) in {6, 12} and all(rationals[1::2]):
                quotients = np.divide(rationals[0::2], rationals[1::2])
                self._ycbcr_parameters[parameter] = quotients.tolist()
        try:
            self._decode = header.decode
            if self._subsampling is None:
                self._decode(None, 0)  # raises for an encoding that tifffile does not implement
        except (ValueError, NotImplementedError) as error:
            raise UnusableInputError(
                f"the encoding is not supported ({describe_error(error)}). {_EXPORT_REMEDY}"
            ) from error
        is_ycbcr = header.photometric == PHOTOMETRIC.YCBCR
        if is_ycbcr and (header.bitspersample, header.samplesperpixel) != (8, 3):
            raise UnusableInputError(
                f"YCbCr with {header.samplesperpixel} samples of {header.bitspersample} bits is "
                "not supported. Export it as 8-bit RGB."
            )
        if self._subsampling not in {None, (1, 1)} and header.predictor != 1:
            raise UnusableInputError(
                f"subsampled YCbCr with a predictor is not supported. {_EXPORT_REMEDY}"
            )

    @cached_property
    def has_data(self) -> NDArray[np.bool_]:
        """A (rows, columns) mask of the tiles that the file stores."""
        byte_counts = np.array(self._page.databytecounts[: np.prod(self._grid_shape)])
        depth_index = self._slice.depth_index // self.header.tiledepth
        return np.asarray(byte_counts.reshape(self._grid_shape)[:, depth_index].any(axis=0))

    def read_tile(self, cell: PixelBox, shrink: int = 1) -> NDArray[Any] | None:
        """Read the (h, w, samples) of one grid cell; None if the file stores no data for it."""
        plane_count, depth_count, row_count, column_count = self._grid_shape
        tile_depth_index, depth_offset = divmod(self._slice.depth_index, self.header.tiledepth)
        first_index = (tile_depth_index * row_count + cell.top // cell.height) * column_count
        first_index += cell.left // cell.width
        plane_stride = depth_count * row_count * column_count
        indices = range(first_index, plane_count * plane_stride, plane_stride)
        if not any(self._page.databytecounts[index] for index in indices):
            return None
        segments = [self._read_segment(index) for index in indices]
        if self._is_rgb_jpeg:
            return decode_jpeg(
                segments[0],
                shrink=shrink,
                tables=self._jpeg_tables,
                stored_as_rgb=self.header.photometric == PHOTOMETRIC.RGB,
            )
        try:
            if self._subsampling:
                samples = self._decode_subsampled(segments, cell, self._subsampling)
            else:
                planes = [
                    self._decode_segment(segment, index)[depth_offset]
                    for segment, index in zip(segments, indices, strict=True)
                ]
                samples = planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
            if self._is_decoded_as_ycbcr(segments[0]):
                return convert_ycbcr_to_rgb(samples, **self._ycbcr_parameters)
        except (ValueError, RuntimeError, TypeError) as error:  # each codec has its own error
            raise DamagedTileError from error
        return samples

    def _read_segment(self, index: int) -> bytes:
        byte_count = self._page.databytecounts[index]
        offset = self._page.dataoffsets[index] + self._slice.byte_shift
        segment = self._files.read_bytes(self._path, offset, byte_count)
        if self.header.compression == COMPRESSION.NONE and len(segment) < byte_count:
            raise DamagedTileError  # tifffile would fill the rest with zeros
        return segment

    def _decode_segment(self, segment: bytes, index: int) -> NDArray[Any]:
        samples: NDArray[Any] = self._decode(
            segment, index, jpegtables=self._jpeg_tables, jpegheader=self.header.jpegheader
        )[0]
        return samples

    def _is_decoded_as_ycbcr(self, segment: bytes) -> bool:
        """Whether the file stores YCbCr, and the codec has not converted it."""
        header = self.header
        if header.compression == COMPRESSION.APERIO_JP2000_YCBC:
            return not parse_jpeg2000_header(segment).is_ycbcr
        if header.photometric != PHOTOMETRIC.YCBCR:
            return False
        if header.compression in _JPEG_2000:
            codestream = parse_jpeg2000_header(segment)
            return not (codestream.is_ycbcr or codestream.has_colour_transform)
        if header.compression in _JPEG:  # Bio-Formats declares separate RGB planes as YCbCr
            return self._grid_shape[0] > 1 and not header.parent.is_ome
        return True

    def _decode_subsampled(
        self, segments: Sequence[bytes], cell: PixelBox, subsampling: tuple[int, int]
    ) -> NDArray[np.uint8]:
        """Unpack the data units of TIFF 6.0, section 21, repeating chroma as libtiff does."""
        decompress = tifffile.TIFF.DECOMPRESSORS[self.header.compression]
        planes = [np.frombuffer(decompress(segment), np.uint8) for segment in segments]
        height, width = (cell if self.header.is_tiled else cell & self.box).shape
        is_undeclared = self.header.subsampling is None  # some writers then mean no subsampling
        if is_undeclared and sum(map(len, planes)) == 3 * height * width:
            subsampling = (1, 1)
        step_x, step_y = subsampling
        row_count = -(-height // step_y)
        column_count = -(-width // step_x)
        luma: NDArray[np.uint8]
        if len(planes) == 1:
            unit_size = step_x * step_y + 2
            units = planes[0][: row_count * column_count * unit_size]
            units = units.reshape(row_count, column_count, unit_size)
            luma = units[..., :-2].reshape(row_count, column_count, step_y, step_x).swapaxes(1, 2)
            luma = luma.reshape(row_count * step_y, column_count * step_x)
            chroma = units[..., -2:]
        else:
            luma = planes[0][: height * width].reshape(height, width)
            chroma = np.stack([plane[: row_count * column_count] for plane in planes[1:]], axis=1)
            chroma = chroma.reshape(row_count, column_count, 2)
        chroma = chroma.repeat(step_y, axis=0).repeat(step_x, axis=1)
        return np.dstack([luma[:height, :width], chroma[:height, :width]])


class ChannelReader:
    """Reads the pages that hold the channels of one level, as one image."""

    def __init__(self, channels: Sequence[PageSlice | None], files: OpenFiles) -> None:
        if None in channels:
            raise UnusableInputError(
                "some pages that the metadata lists are missing. Put all files of the data set "
                "in one directory, under their original names."
            )
        self._pages = [PageReader(channel, files) for channel in channels if channel]
        self.first = self._pages[0]
        self.box = self.first.box
        self.tile = self.first.tile
        self.sample_count = sum(page.header.samplesperpixel for page in self._pages)
        self.dtype = np.result_type(*(page.header.dtype for page in self._pages))
        if any(page.tile != self.tile for page in self._pages):
            raise UnusableInputError("the channels have different tile sizes. Export it again.")

    def read_tile(self, cell: PixelBox, shrink: int = 1) -> NDArray[Any] | None:
        """Read the (h, w, samples) of one grid cell; None if no channel has data for it."""
        tiles = [page.read_tile(cell, shrink) for page in self._pages]
        if len(tiles) == 1 or all(tile is None for tile in tiles):
            return tiles[0]
        height, width = (cell & self.box).shape
        return np.dstack(
            [
                np.zeros((height, width, page.header.samplesperpixel), self.dtype)
                if tile is None
                else tile[:height, :width]
                for page, tile in zip(self._pages, tiles, strict=True)
            ]
        )

    def read_box(self, box: PixelBox) -> NDArray[Any]:
        """Read the samples of any box in the image, with zeros where the file stores no data."""
        samples = np.zeros((*box.shape, self.sample_count), self.dtype)
        for cell in box.iterate_grid_cells(self.tile.width, self.tile.height):
            if (tile := self.read_tile(cell)) is not None:
                part = cell & box
                samples[part.get_slices_in(box)] = tile[part.get_slices_in(cell)]
        return samples
