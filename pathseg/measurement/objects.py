"""The glands or nests of a whole slide: found tile by tile, joined at the seams, and measured."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.cells.morphometry import measure_shapes
from pathseg.measurement.class_roles import ClassRoles
from pathseg.measurement.object_separation import MAX_LUMEN_UM, separate_objects
from pathseg.measurement.regions import Indices, trace_polygons
from pathseg.measurement.stored_labels import StoredLabels, group_pixels_by_tile
from pathseg.settings.schema import MeasurementSettings
from pathseg.typing import Float64Array, InstanceLabels, Mask
from pathseg.utils.geometry import PixelBox

TILE_SIZE = 2560
_MAX_HALO = 1280
_OUTLINE_OVERLAP = 2  # pixels by which outlines reach into the next tile, so that they merge


@dataclass(frozen=True, slots=True, kw_only=True)
class SlideObjects:
    """N objects, row by row of tiles.

    Attributes
    ----------
    outlines, centres
        N polygons, and their (N, 2) centroids, in level-0 pixels.
    shapes
        N values for each column of `objects.csv` that describes a shape.
    is_truncated
        Whether an object touches the edge of the image.
    cell_objects
        For each cell, the index of its object, or -1.
    """

    outlines: NDArray[np.object_]
    centres: Float64Array
    shapes: dict[str, Float64Array]
    is_truncated: Mask
    cell_objects: Indices


class _Edge(NamedTuple):
    """The piece numbers along one side of a tile, and where their objects continue beyond it."""

    piece_numbers: InstanceLabels
    is_continued: Mask


class _TilePieces(NamedTuple):
    """The P pieces of objects in one tile. Piece numbers count from 1, and 0 is the background."""

    pixel_counts: NDArray[np.int64]  # (P, 2): of the whole piece, and of its lumen
    outlines: NDArray[np.object_]
    outline_numbers: NDArray[np.int64]
    edges: dict[str, _Edge]  # by "left", "top", "right" and "bottom"
    cell_indices: Indices
    cell_numbers: InstanceLabels


def find_objects(
    labels: StoredLabels,
    roles: ClassRoles,
    settings: MeasurementSettings,
    *,
    mpp: Float64Array | None,
    cell_points: Float64Array,
) -> SlideObjects:
    """Find the objects of `roles.object_labels`, and those in which (N, 2) `cell_points` lie.

    Without `mpp`, a level-0 pixel counts as 1 µm, and the shapes' columns are named for pixels.
    """
    pixel_size = np.ones(2) if mpp is None else mpp
    downsample = np.array([labels.downsample.x, labels.downsample.y])
    label_pixel_um = pixel_size * downsample
    halo = min(int(MAX_LUMEN_UM / label_pixel_um.min()) + 2 * _OUTLINE_OVERLAP, _MAX_HALO)
    cell_pixels = labels.convert_to_pixels(cell_points)
    cells_by_tile = group_pixels_by_tile(cell_pixels, (TILE_SIZE, TILE_SIZE))

    def find_pieces(tile: PixelBox) -> _TilePieces:
        window = tile.expand_by(halo) & labels.store.box
        object_ids, is_lumen = separate_objects(
            labels.store.read(window),
            object_labels=roles.object_labels,
            lumen_labels=roles.lumen_labels,
            pixel_um=label_pixel_um.tolist(),
            settings=settings,
        )
        tile_slices = tile.get_slices_in(window)
        pixel_counts = np.bincount(object_ids[tile_slices].ravel(), minlength=object_ids.max() + 1)
        lumen_ids = object_ids[tile_slices][is_lumen[tile_slices]]
        lumen_counts = np.bincount(lumen_ids, minlength=len(pixel_counts))
        pixel_counts[0] = 0
        is_present = pixel_counts > 0
        outer_box = tile.expand_by(_OUTLINE_OVERLAP) & window
        piece_numbers = (np.cumsum(is_present) * is_present).astype(np.int32)
        numbers = piece_numbers[object_ids[outer_box.get_slices_in(window)]]
        origin = downsample * (outer_box.left, outer_box.top)
        cell_indices = cells_by_tile.get((tile.left, tile.top), np.empty(0, np.intp))
        columns, rows = (cell_pixels[cell_indices] - (outer_box.left, outer_box.top)).T
        return _TilePieces(
            np.c_[pixel_counts, lumen_counts][is_present],
            *trace_polygons(numbers, origin=origin, pixel_size=downsample),
            _extract_edges(numbers, tile, outer_box),
            cell_indices,
            numbers[rows, columns],
        )

    tiles = _list_tiles(labels)
    pieces = list(labels.parallel_map(find_pieces, tiles))
    objects_by_tile, object_count = _join_pieces(tiles, pieces)
    pixel_counts = np.zeros((object_count, 2))
    cell_objects = np.full(len(cell_points), -1)
    outline_parts: list[list[shapely.Polygon]] = [[] for _ in range(object_count)]
    for tile_pieces, object_indices in zip(pieces, objects_by_tile, strict=True):
        np.add.at(pixel_counts, object_indices[1:], tile_pieces.pixel_counts)
        cell_objects[tile_pieces.cell_indices] = object_indices[tile_pieces.cell_numbers]
        for outline, number in zip(tile_pieces.outlines, tile_pieces.outline_numbers, strict=True):
            outline_parts[object_indices[number]].append(outline)
    outlines = np.array([_merge_outline(parts) for parts in outline_parts], object)
    # The staircase of pixels would add 1 to 2% to a perimeter.
    outlines = shapely.simplify(outlines, downsample.max())

    interior = shapely.box(
        *downsample / 2, *downsample * labels.store.box.shape[::-1] - downsample / 2
    )
    return SlideObjects(
        outlines=outlines,
        centres=shapely.get_coordinates(shapely.centroid(outlines)),
        shapes=_measure_objects(
            shapely.transform(outlines, lambda vertices: vertices * pixel_size),
            *(pixel_counts * label_pixel_um.prod()).T,
            unit="px" if mpp is None else "um",
        ),
        is_truncated=~shapely.contains_properly(interior, outlines),
        cell_objects=cell_objects,
    )


def _list_tiles(labels: StoredLabels) -> list[PixelBox]:
    tiles = {
        tile & labels.store.box
        for chunk in labels.chunks
        for tile in chunk.iterate_grid_cells(TILE_SIZE, TILE_SIZE)
    }
    return sorted(tiles, key=lambda tile: (tile.top, tile.left))


def _extract_edges(numbers: InstanceLabels, tile: PixelBox, box: PixelBox) -> dict[str, _Edge]:
    """Return those sides of `tile` that have a neighbour. `numbers` cover the larger `box`."""
    rows, columns = tile.get_slices_in(box)
    edges = {}
    for side, lines, inner_index, outer_index in (
        ("left", numbers[rows].T, columns.start, columns.start - 1),
        ("right", numbers[rows].T, columns.stop - 1, columns.stop),
        ("top", numbers[:, columns], rows.start, rows.start - 1),
        ("bottom", numbers[:, columns], rows.stop - 1, rows.stop),
    ):
        if 0 <= outer_index < len(lines):
            edges[side] = _Edge(lines[inner_index].copy(), lines[inner_index] == lines[outer_index])
    return edges


def _join_pieces(tiles: list[PixelBox], pieces: list[_TilePieces]) -> tuple[list[Indices], int]:
    """Return, for each tile, the object's index by piece number; and the number of objects.

    Two pieces that meet at a seam are one object if either tile has found them to be.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    offsets = np.cumsum([0, *(len(tile_pieces.pixel_counts) for tile_pieces in pieces)])
    tile_indices = {(tile.left, tile.top): index for index, tile in enumerate(tiles)}
    links = [np.empty((0, 2), np.int64)]
    for index, tile in enumerate(tiles):
        for side, opposite_side, corner in (
            ("right", "left", (tile.right, tile.top)),
            ("bottom", "top", (tile.left, tile.bottom)),
        ):
            if (neighbour := tile_indices.get(corner)) is not None:
                first, second = pieces[index].edges[side], pieces[neighbour].edges[opposite_side]
                pairs = np.c_[first.piece_numbers, second.piece_numbers]
                pairs = pairs[(first.is_continued | second.is_continued) & pairs.all(axis=1)]
                links.append(np.unique(pairs, axis=0) - 1 + offsets[[index, neighbour]])
    all_links = np.concatenate(links)
    graph = coo_array((np.ones(len(all_links)), tuple(all_links.T)), shape=(offsets[-1],) * 2)
    object_count, object_indices = connected_components(graph, directed=False)
    objects_by_tile = [np.r_[-1, part] for part in np.split(object_indices, offsets[1:-1])]
    return objects_by_tile[: len(tiles)], object_count


def _merge_outline(parts: list[shapely.Polygon]) -> shapely.Polygon:
    """Return the largest polygon of the union of `parts`; others are slivers along a seam."""
    if len(parts) == 1:
        return parts[0]
    return max(shapely.get_parts(shapely.union_all(parts)), key=lambda polygon: polygon.area)


def _measure_objects(
    outlines: NDArray[np.object_], areas: Float64Array, lumen_areas: Float64Array, *, unit: str
) -> dict[str, Float64Array]:
    """Measure `outlines`. The `areas`, which include `lumen_areas`, were counted in pixels."""
    exteriors = shapely.get_exterior_ring(outlines)
    shapes = [measure_shapes(shapely.get_coordinates(ring)[None]) for ring in exteriors]
    major_axes, minor_axes, orientations, perimeters, filled_areas = (
        np.array([getattr(shape, name)[0] for shape in shapes])
        for name in ("major_axis", "minor_axis", "orientation", "perimeter", "area")
    )
    return {
        f"area_{unit}2": areas,
        f"lumen_area_{unit}2": lumen_areas,
        "lumen_fraction": lumen_areas / areas,
        f"perimeter_{unit}": perimeters,
        f"major_axis_{unit}": major_axes,
        f"minor_axis_{unit}": minor_axes,
        "orientation_deg": orientations,
        "eccentricity": np.sqrt((1 - (minor_axes / major_axes) ** 2).clip(0)),
        "circularity": 4 * np.pi * filled_areas / perimeters**2,
        "solidity": filled_areas / shapely.area(shapely.convex_hull(outlines)),
    }
