"""Sorting the frames of one pyramid level by optical path and focal plane."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathseg.slides.errors import DamagedTileError, UnusableInputError
from pathseg.slides.readers.dicom import frames as dicom_frames
from pathseg.slides.readers.dicom.frames import FrameFile
from pathseg.slides.readers.dicom.headers import get_number, get_shared_group
from pathseg.utils.geometry import PixelBox

_NOMINAL_PLANE_DISTANCE_MM = 1e-6  # keeps planes in order where no distance is stated


class Frame(NamedTuple):
    """A stored frame and the pixels of its level that it covers."""

    file: FrameFile
    frame_index: int
    box: PixelBox


@dataclass(frozen=True, slots=True, kw_only=True)
class Layer:
    """The frames of one optical path and one focal plane of a level.

    `find_frames(cell)` returns those that touch a cell of the tile grid.
    """

    optical_path: str
    z_um: float
    files: Sequence[FrameFile]
    find_frames: Callable[[PixelBox], list[Frame]]
    shrink_factors: tuple[int, ...]  # as in `Level`


def list_layers(files: Sequence[FrameFile]) -> list[Layer]:
    """List the layers that the instances of one level hold, in Z order."""
    concatenations: dict[object, list[FrameFile]] = defaultdict(list)
    sparse_files = []
    unique_files = {file.header.get("SOPInstanceUID") or file.instance.path: file for file in files}
    for file in unique_files.values():
        is_single_tile = file.frame_count == 1 and file.instance.box == file.instance.tile
        if is_single_tile or file.header.get("DimensionOrganizationType") == "TILED_FULL":
            concatenations[file.header.get("ConcatenationUID") or file.instance.path].append(file)
        else:
            sparse_files.append(file)
    layers = [layer for parts in concatenations.values() for layer in _list_full_layers(parts)]
    if sparse_files:
        layers += _list_sparse_layers(sparse_files)
    return sorted(layers, key=lambda layer: layer.z_um)


def _list_full_layers(parts: list[FrameFile]) -> list[Layer]:
    """TILED_FULL frames run by column, row, focal plane, then optical path (PS3.3 C.7.6.17.3)."""
    header = parts[0].header
    instance = parts[0].instance
    offsets = [int(get_number(part.header, "ConcatenationFrameOffsetNumber")) for part in parts]
    column_count = -(-instance.box.width // instance.tile.width)
    tile_count = column_count * -(-instance.box.height // instance.tile.height)
    frame_count = max(
        offset + part.frame_count for offset, part in zip(offsets, parts, strict=True)
    )
    layer_count = -(-frame_count // tile_count)
    optical_paths = instance.optical_paths
    declared_path_count = int(get_number(header, "NumberOfOpticalPaths")) or len(optical_paths)
    plane_count = int(get_number(header, "TotalPixelMatrixFocalPlanes"))
    plane_count = plane_count or max(1, layer_count // declared_path_count)
    measures = get_shared_group(header, "PixelMeasuresSequence")
    distance_mm = get_number(measures, "SpacingBetweenSlices") or _NOMINAL_PLANE_DISTANCE_MM

    def find_frames(layer_index: int, cell: PixelBox) -> list[Frame]:
        if not (cell & instance.box).area:
            return []
        tile_index = cell.top // cell.height * column_count + cell.left // cell.width
        frame_number = layer_index * tile_count + tile_index
        for offset, part in zip(offsets, parts, strict=True):
            if offset <= frame_number < offset + part.frame_count:
                return [Frame(part, frame_number - offset, cell)]
        raise DamagedTileError  # a part of the concatenation is missing

    layers = []
    for layer_index in range(layer_count):
        path_index, plane_index = divmod(layer_index, plane_count)
        is_listed = path_index < len(optical_paths)
        layers.append(
            Layer(
                optical_path=optical_paths[path_index] if is_listed else f"#{path_index + 1}",
                z_um=instance.z_um + plane_index * distance_mm * 1000,
                files=[
                    part
                    for offset, part in zip(offsets, parts, strict=True)
                    if -part.frame_count < offset - layer_index * tile_count < tile_count
                ]
                or parts,
                find_frames=partial(find_frames, layer_index),
                shrink_factors=parts[0].decoder.shrink_factors,
            )
        )
    return layers


_POSITION = np.dtype(
    [("file", int), ("frame", int), ("left", int), ("top", int), ("z_um", float), ("path", "S16")]
)


def _read_positions(file: FrameFile, file_index: int) -> NDArray[np.void]:
    """Read each frame's position, from the per-frame functional groups or the shared ones."""
    raw_values = file.raw_values
    count = file.frame_count
    column_bytes = b"".join(raw_values[dicom_frames.COLUMN_POSITION_TAG])
    row_bytes = b"".join(raw_values[dicom_frames.ROW_POSITION_TAG])
    if not len(column_bytes) == len(row_bytes) == 4 * count:
        raise UnusableInputError(
            "the file does not state where its tiles lie, so the image cannot be assembled. "
            "Convert the original slide again, to TILED_FULL DICOM."
        )
    positions = np.zeros(count, _POSITION)
    positions["file"] = file_index
    positions["frame"] = np.arange(count)
    positions["left"] = np.frombuffer(column_bytes, f"{file.byte_order}i4") - 1
    positions["top"] = np.frombuffer(row_bytes, f"{file.byte_order}i4") - 1
    z_offsets = raw_values[dicom_frames.Z_OFFSET_TAG]
    if len(z_offsets) == count:
        positions["z_um"] = [float(value.strip(b" \0") or 0) for value in z_offsets]
    else:
        positions["z_um"] = file.instance.z_um
    identifiers = raw_values[dicom_frames.OPTICAL_PATH_IDENTIFIER_TAG]
    if len(identifiers) == count:
        positions["path"] = [value.strip(b" \0") for value in identifiers]
    else:
        shared = get_shared_group(file.header, "OpticalPathIdentificationSequence")
        identifier = shared.get("OpticalPathIdentifier") or file.instance.optical_paths[0]
        positions["path"] = str(identifier).encode()
    return positions


def _list_sparse_layers(files: list[FrameFile]) -> list[Layer]:
    """List the layers of TILED_SPARSE `files`, whose frames each state their position."""
    positions = np.concatenate([_read_positions(file, index) for index, file in enumerate(files)])
    positions = positions[np.argsort(positions["top"], kind="stable")]
    tile = files[0].instance.tile
    is_on_grid = (
        not (positions["left"] % tile.width).any() and not (positions["top"] % tile.height).any()
    )
    is_uniform = len({(file.instance.tile, file.decoder.shrink_factors) for file in files}) == 1
    declared_plane_count = sum(
        int(get_number(file.header, "TotalPixelMatrixFocalPlanes", 1)) for file in files
    )
    layers = []
    for identifier in dict.fromkeys(positions["path"].tolist()):
        on_path = positions[positions["path"] == identifier]
        plane_indices = _assign_planes(on_path, declared_plane_count)
        for plane_index in range(plane_indices.max() + 1):
            in_plane = on_path[plane_indices == plane_index]
            layers.append(
                Layer(
                    optical_path=identifier.decode(errors="replace"),
                    z_um=float(np.median(in_plane["z_um"])),
                    files=[files[index] for index in np.unique(in_plane["file"])],
                    find_frames=partial(_find_sparse_frames, files, in_plane),
                    shrink_factors=files[0].decoder.shrink_factors
                    if is_on_grid and is_uniform
                    else (1,),
                )
            )
    return layers


def _assign_planes(positions: NDArray[np.void], declared_plane_count: int) -> NDArray[np.intp]:
    """Give each frame the index of its focal plane.

    A scanner that focuses each tile states a Z for each. A frame's plane is then its rank among
    the frames of the same tile.
    """
    order = np.lexsort((positions["z_um"], positions["left"], positions["top"]))
    is_new_tile = np.r_[
        True, (np.diff(positions["left"][order]) != 0) | (np.diff(positions["top"][order]) != 0)
    ]
    sequence = np.arange(len(order))
    ranks = np.empty_like(order)
    ranks[order] = sequence - np.maximum.accumulate(sequence * is_new_tile)
    depth = int(ranks.max()) + 1
    z_values, z_indices = np.unique(positions["z_um"], return_inverse=True)
    has_flat_planes = depth > 1 and depth <= len(z_values) <= max(depth, declared_plane_count)
    return z_indices if has_flat_planes else ranks


def _find_sparse_frames(
    files: list[FrameFile], positions: NDArray[np.void], cell: PixelBox
) -> list[Frame]:
    """Frames need not lie on the tile grid, and may overlap. `positions` is sorted by top."""
    tallest = max(file.instance.tile.height for file in files)
    widest = max(file.instance.tile.width for file in files)
    start = bisect_right(positions, cell.top - tallest, key=itemgetter("top"))
    stop = bisect_left(positions, cell.bottom, key=itemgetter("top"))
    band = positions[start:stop]
    touching = band[(band["left"] > cell.left - widest) & (band["left"] < cell.right)]
    return [
        Frame(
            files[file_index], frame_index, files[file_index].instance.tile.translate_by(left, top)
        )
        for file_index, frame_index, left, top, *_ in touching.tolist()
    ]
