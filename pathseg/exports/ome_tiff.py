"""The label pyramid as a tiled OME-TIFF."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from pathseg.exports.source import ExportSource
from pathseg.exports.xml_text import escape_xml
from pathseg.results.label_store import LabelStore
from pathseg.typing import UInt8Array
from pathseg.utils.geometry import PixelBox

_TILE_SIZE = 256
_READ_SIZE = 10 * _TILE_SIZE  # two chunks of the default size, along each axis
_MICROMETRES_PER_CENTIMETRE = 1e4
_OME_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"

type _TileGrid = list[list[bytes]]  # the compressed tiles of a box, by row and column


def write_labels(source: ExportSource, path: Path) -> None:
    """Write the label pyramid of `source` to `path`, with the coarser levels as SubIFDs."""
    levels = source.store.levels
    with path.open("wb") as file, tifffile.TiffWriter(file, bigtiff=True, ome=False) as tiff:
        for level, array in enumerate(levels):
            is_finest = level == 0
            tiff.write(
                _iterate_tiles(source, level),
                shape=array.shape,
                dtype=np.uint8,
                tile=(_TILE_SIZE, _TILE_SIZE),
                compression="zlib",
                photometric="minisblack",
                subifds=len(levels) - 1 if is_finest else None,
                subfiletype=0 if is_finest else tifffile.FILETYPE.REDUCEDIMAGE,
                description=_build_ome_xml(source) if is_finest else None,
                software="pathseg",
                metadata=None,
                **_build_resolution_options(source.summary["labels"]["mpp"], level),
            )


def _build_resolution_options(finest_mpp: list[float] | None, level: int) -> dict[str, Any]:
    if not finest_mpp:
        return {}
    pixels_per_cm = tuple(_MICROMETRES_PER_CENTIMETRE / mpp / 2**level for mpp in finest_mpp)
    return {"resolution": pixels_per_cm, "resolutionunit": "CENTIMETER"}


def _iterate_tiles(source: ExportSource, level: int) -> Iterator[bytes]:
    """Yield the compressed tiles of `level` in row-major order."""
    level_box = PixelBox.from_shape(source.store.levels[level].shape)
    boxes = level_box.split(_READ_SIZE)
    tile_grids = source.parallel_map(partial(_compress_box, source.store, level), boxes)
    band: list[_TileGrid] = []  # the boxes that lie side by side across the level
    for box, tile_grid in zip(boxes, tile_grids, strict=True):
        band.append(tile_grid)
        if box.right == level_box.right:
            for row_segments in zip(*band, strict=True):
                for tiles in row_segments:
                    yield from tiles
            band = []


def _compress_box(store: LabelStore, level: int, box: PixelBox) -> _TileGrid:
    labels = np.pad(store.read(box, level), [(0, -side % _TILE_SIZE) for side in box.shape])
    column_count = labels.shape[1] // _TILE_SIZE
    tiles = labels.reshape(-1, _TILE_SIZE, column_count, _TILE_SIZE).swapaxes(1, 2)
    blank_tile = _compress_tile(np.zeros((_TILE_SIZE, _TILE_SIZE), np.uint8))
    return [[_compress_tile(tile) if tile.any() else blank_tile for tile in row] for row in tiles]


def _compress_tile(tile: UInt8Array) -> bytes:
    return bytes(imagecodecs.deflate_encode(tile.tobytes(), level=1))


def _build_ome_xml(source: ExportSource) -> str:
    """Build the image's description: its size, its scale, and the name of each label."""
    summary = source.summary
    box = source.store.box
    scale_attributes = ""
    if mpp := summary["labels"]["mpp"]:
        scale_attributes = f' PhysicalSizeX="{mpp[0]!r}" PhysicalSizeY="{mpp[1]!r}"'
    class_entries = "".join(
        f'<M K="{area["label"]}">{escape_xml(area["name"])}</M>' for area in summary["classes"]
    )
    return (
        f'<?xml version="1.0" encoding="UTF-8"?><OME xmlns="{_OME_NAMESPACE}" Creator="pathseg">'
        f'<Image ID="Image:0" Name="labels"><Description>{summary["notice"]}</Description>'
        f'<Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" SizeX="{box.width}" '
        f'SizeY="{box.height}" SizeC="1" SizeZ="1" SizeT="1"{scale_attributes}>'
        '<Channel ID="Channel:0:0" Name="labels" SamplesPerPixel="1"/>'
        '<TiffData IFD="0" PlaneCount="1"/></Pixels><AnnotationRef ID="Annotation:0"/></Image>'
        '<StructuredAnnotations><MapAnnotation ID="Annotation:0" Namespace="pathseg/classes">'
        f"<Value>{class_entries}</Value></MapAnnotation></StructuredAnnotations></OME>"
    )
