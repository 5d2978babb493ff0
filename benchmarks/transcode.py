"""Transcode an SVS of JPEG tiles to DICOM or JPEG 2000, as inputs for the benchmarks."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import imagecodecs
import pydicom
import tifffile
from pydicom import uid

ITEM_TAG = b"\xfe\xff\x00\xe0"
SEQUENCE_DELIMITER = b"\xfe\xff\xdd\xe0\0\0\0\0"
PIXEL_DATA_HEADER = b"\xe0\x7f\x10\x00OB\0\0\xff\xff\xff\xff"
APERIO_JPEG2000_YCBCR = 33003  # a TIFF compression code


def build_item(**values: Any) -> pydicom.Dataset:
    dataset = pydicom.Dataset()
    dataset.update(values)
    return dataset


def read_encoded_tiles(page: tifffile.TiffPage) -> Iterator[bytes]:
    """Yield the compressed tiles of `page` in storage order."""
    for start, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        page.parent.filehandle.seek(start)
        yield page.parent.filehandle.read(length)


def write_dicom(slide_path: Path, output_directory: Path, mpp: float) -> None:
    """Write one DICOM instance per pyramid level. The JPEG tiles are copied without decoding."""
    output_directory.mkdir(parents=True, exist_ok=True)
    uid_keywords = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
    shared_uids = {keyword: uid.generate_uid() for keyword in uid_keywords}
    with tifffile.TiffFile(slide_path) as tiff:
        for level_index, level in enumerate(tiff.series[0].levels):
            page = level.keyframe
            downsample = round(tiff.pages[0].shape[1] / level.shape[1])
            spacing_mm = mpp / 1000 * downsample
            header = build_item(
                **shared_uids,
                SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
                SOPInstanceUID=uid.generate_uid(),
                ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
                ContainerIdentifier="generated",
                DimensionOrganizationType="TILED_FULL",
                NumberOfFrames=len(page.dataoffsets),
                Rows=page.tilelength,
                Columns=page.tilewidth,
                TotalPixelMatrixRows=page.imagelength,
                TotalPixelMatrixColumns=page.imagewidth,
                ImageOrientationSlide=[0, -1, 0, -1, 0, 0],
                SamplesPerPixel=3,
                BitsAllocated=8,
                PhotometricInterpretation="YBR_FULL_422",
                SharedFunctionalGroupsSequence=[
                    build_item(PixelMeasuresSequence=[build_item(PixelSpacing=[spacing_mm] * 2)])
                ],
            )
            header.file_meta = pydicom.FileMetaDataset()
            header.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
            with (output_directory / f"{level_index}.dcm").open("wb") as file:
                header.save_as(file, enforce_file_format=True)
                file.write(PIXEL_DATA_HEADER + ITEM_TAG + bytes(4))  # an empty offset table
                for tile in read_encoded_tiles(page):
                    padded_tile = tile + bytes(len(tile) % 2)  # items have even lengths
                    file.write(ITEM_TAG + struct.pack("<I", len(padded_tile)) + padded_tile)
                file.write(SEQUENCE_DELIMITER)


def write_jpeg2000(slide_path: Path, output_path: Path) -> None:
    """Write an SVS with YCbCr JPEG 2000 tiles, at about the 20:1 ratio of Aperio's scanners."""

    @lru_cache(4096)
    def transcode_tile(tile: bytes) -> bytes:
        planes = imagecodecs.jpeg8_decode(tile, outcolorspace="YCbCr")
        return imagecodecs.jpeg2k_encode(planes, 36, codecformat="j2k", mct=False, reversible=False)

    with (
        tifffile.TiffFile(slide_path) as source,
        tifffile.TiffWriter(output_path, bigtiff=True) as tiff,
    ):
        for page in source.pages:
            options: dict[str, Any] = {
                "description": page.description,
                "metadata": None,
                "photometric": "rgb",
            }
            if page.is_tiled:
                options |= {
                    "shape": page.shape,
                    "dtype": "u1",
                    "tile": page.tile,
                    "compression": APERIO_JPEG2000_YCBCR,
                }
                tiff.write(map(transcode_tile, read_encoded_tiles(page)), **options)
            else:
                tiff.write(page.asarray(), **options)
