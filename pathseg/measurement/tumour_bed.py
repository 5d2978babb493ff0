"""The tumour bed, its invasive front, and the margin bands on both sides of that front.

The bed is the area within the tumour's border, with the stroma between its nests (Salgado et al.,
Ann. Oncol. 26(2), 2015). The invasive margin is a band that is centred on the border between the
bed and the host's tissue (Hendry et al., Adv. Anat. Pathol. 24(5), 2017). So a cut edge or a free
surface, where the bed meets glass, has no margin.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.measurement.class_roles import ClassRoles
from pathseg.measurement.regions import trace_polygons
from pathseg.measurement.segment_distances import compute_segment_distances
from pathseg.measurement.stored_labels import StoredLabels, select_labels
from pathseg.settings.schema import MeasurementSettings
from pathseg.typing import Float64Array, Mask, UInt8Array
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.morphology import compute_depths, fill_holes, label_components
from pathseg.utils.rasterisation import rasterise_geometry

# The bed is found at the finest pyramid level with `_MAX_FINE_PIXELS`, or with pixels of
# `_COARSE_PIXEL_UM`, whichever is finer; but never at one with more than `_MAX_PIXELS`.
_MAX_FINE_PIXELS = 4e6
_COARSE_PIXEL_UM = 3.0
_MAX_PIXELS = 24e6
# The border is invasive where there is tissue this far outside it, beyond any retraction cleft.
_PROBE_DISTANCES_UM = (40.0, 80.0)
_HOST_HALO_UM = 300.0
_MAX_SEGMENT_UM = 25.0
# A separate focus of tumour or of host tissue is dropped if it is smaller than both of these.
_MIN_FOCUS_UM2 = 50_000
_MIN_FOCUS_FRACTION = 0.05  # of the bed
_ARC_SEGMENT_COUNT = 32  # for each quarter of a circle


@dataclass(frozen=True, slots=True)
class TumourBed:
    """A tumour bed on a slide with the pixel size `mpp`. Methods use level-0 pixels.

    Attributes
    ----------
    outline_um
        The bed's polygons, in µm.
    front_um
        The (S, 2, 2) segments of the outline that face other tissue, in µm. There may be none.
    """

    outline_um: shapely.Geometry
    front_um: Float64Array
    mpp: Float64Array

    @property
    def outline(self) -> shapely.Geometry:
        return self._convert_to_pixels(self.outline_um)

    def build_margins(self, margin_um: float) -> tuple[shapely.Geometry, shapely.Geometry]:
        """Return the bands within `margin_um` of the front: inside the bed, and outside it."""
        # GEOS buffers many short lines and merges them faster than it buffers one long line.
        lines = shapely.line_merge(shapely.multilinestrings(self.front_um))
        pieces = [
            shapely.LineString(vertices[start : start + _ARC_SEGMENT_COUNT + 1])
            for line in shapely.get_parts(shapely.simplify(lines, margin_um / 2000))
            for vertices in [shapely.get_coordinates(line)]
            for start in range(0, len(vertices) - 1, _ARC_SEGMENT_COUNT)
        ]
        band = shapely.union_all(shapely.buffer(pieces, margin_um, quad_segs=_ARC_SEGMENT_COUNT))
        return (
            self._convert_to_pixels(band.intersection(self.outline_um)),
            self._convert_to_pixels(band.difference(self.outline_um)),
        )

    def locate_points(self, points: Float64Array) -> tuple[Mask, Float64Array]:
        """Return whether each of (N, 2) `points` is in the bed, and its distance to the front.

        Distances are in µm, negative inside the bed, and NaN if there is no front.
        """
        points_um = points * self.mpp
        is_inside = shapely.intersects_xy(self.outline_um, points_um)
        if not len(self.front_um):
            return is_inside, np.full(len(points), np.nan)
        distances = compute_segment_distances(points_um, self.front_um)
        return is_inside, np.negative(distances, out=distances, where=is_inside)

    def _convert_to_pixels(self, geometry: shapely.Geometry) -> shapely.Geometry:
        return shapely.transform(geometry, lambda vertices: vertices / self.mpp)


class _LabelImage(NamedTuple):
    """Part of a pyramid level. Its corner and its pixel size are x and y, in µm."""

    labels: UInt8Array
    origin_um: Float64Array
    pixel_um: Float64Array

    def convert_to_indices(self, points_um: Float64Array) -> tuple[NDArray[np.int64], ...]:
        """Return the row and column of the pixel that is nearest to each of `points_um`."""
        columns, rows = ((points_um - self.origin_um) / self.pixel_um).astype(np.int64).T
        height, width = self.labels.shape
        return rows.clip(0, height - 1), columns.clip(0, width - 1)


def find_tumour_bed(
    labels: StoredLabels,
    roles: ClassRoles,
    settings: MeasurementSettings,
    *,
    mpp: Float64Array,
    area: shapely.Geometry,
) -> TumourBed | None:
    """Find the bed of the tumour in `area`, which is in level-0 pixels; None if there is none.

    Nests under `settings.min_nest_um2` are ignored. Gaps up to `settings.bed_gap_um` between the
    others are closed, and whatever they then enclose is filled.
    """
    box = labels.get_enclosing_box(area)
    if not box.area:
        return None
    image = _read_image(labels, box, mpp, area)
    left, top, width, height = cv2.boundingRect(
        select_labels(image.labels, roles.tumour_labels).view(np.uint8)
    )
    if not width:
        return None
    label_pixel_um = mpp * (labels.downsample.x, labels.downsample.y)
    step = round(image.pixel_um[0] / label_pixel_um[0])
    if step > 1:  # the tumour alone may fit at a finer level
        tumour_box = PixelBox(left=left, top=top, right=left + width, bottom=top + height)
        tumour_box = tumour_box.translate_by(box.left // step, box.top // step).scale_by(step, step)
        halo = step + int(_HOST_HALO_UM / label_pixel_um.min())
        image = _read_image(labels, tumour_box.expand_by(halo) & box, mpp, area)

    bed_mask = _compute_bed_mask(image, roles, settings)
    if not bed_mask.any():
        return None
    polygons, _ = trace_polygons(bed_mask, origin=image.origin_um, pixel_size=image.pixel_um)
    # Slivers of stroma between the bed and a cut edge are not the host's tissue.
    is_host = _remove_small_components(
        select_labels(image.labels, roles.tissue_labels) & ~bed_mask,
        _compute_min_focus_area(image, int(np.count_nonzero(bed_mask))),
    )
    return TumourBed(shapely.union_all(polygons), _find_front(polygons, image, is_host), mpp)


def _read_image(
    labels: StoredLabels, box: PixelBox, mpp: Float64Array, area: shapely.Geometry
) -> _LabelImage:
    """Read `box` of the finest level at a level that fits in memory, with 0 outside `area`."""
    label_pixel_um = mpp * (labels.downsample.x, labels.downsample.y)
    for level in range(len(labels.store.levels)):
        step = 2**level
        pixel_count = box.area / step**2
        is_coarse = step * label_pixel_um.min() >= _COARSE_PIXEL_UM
        if pixel_count <= (_MAX_PIXELS if is_coarse else _MAX_FINE_PIXELS):
            break
    level_box = box.scale_by(1 / step, 1 / step)
    downsample = Spacing(labels.downsample.x * step, labels.downsample.y * step)
    values = labels.store.read(level_box, level)
    if not area.equals(area.envelope):
        values = values * rasterise_geometry(area, level_box, downsample)
    # A level's pixel is a sample at the centre of the first of the finest pixels that it spans.
    origin = np.array([level_box.left, level_box.top]) * step - (step - 1) / 2
    return _LabelImage(values, origin * label_pixel_um, step * label_pixel_um)


def _compute_bed_mask(image: _LabelImage, roles: ClassRoles, settings: MeasurementSettings) -> Mask:
    is_tumour = select_labels(image.labels, roles.tumour_labels)
    nests = _remove_small_components(is_tumour, settings.min_nest_um2 / image.pixel_um.prod())
    if not nests.any():
        return nests
    bed = fill_holes(nests | _close_mask(nests, settings.bed_gap_um / 2, image.pixel_um), np.inf)
    largest_area = int(label_components(bed, 8)[1][1:].max())
    return _remove_small_components(bed, _compute_min_focus_area(image, largest_area))


def _compute_min_focus_area(image: _LabelImage, reference_area: float) -> float:
    """Return the area below which a focus is negligible beside `reference_area`, in pixels."""
    return min(_MIN_FOCUS_UM2 / image.pixel_um.prod(), _MIN_FOCUS_FRACTION * reference_area)


def _remove_small_components(mask: Mask, min_area: float) -> Mask:
    component_ids, areas = label_components(mask, 8)
    return (areas >= min_area)[component_ids] & mask


def _close_mask(mask: Mask, radius_um: float, pixel_um: Float64Array) -> Mask:
    """Close `mask` with a disc, in a time that is independent of its radius."""
    # OpenCV's distance transform needs square pixels. Coarse ones bound the padding.
    square_pixel_um = max(pixel_um.min(), radius_um / 1000)
    size = mask.shape[::-1]
    square_size = tuple(np.rint(size * pixel_um / square_pixel_um).clip(1).astype(int).tolist())
    radius = radius_um / square_pixel_um
    padding = int(radius) + 2
    square_mask = cv2.resize(mask.view(np.uint8), square_size, None, 0, 0, cv2.INTER_NEAREST_EXACT)
    dilated = compute_depths(~np.pad(square_mask.view(np.bool_), padding)) <= radius
    # Eroding by one more pixel keeps the rounding of distances from moving a convex outline.
    closed = compute_depths(dilated)[padding:-padding, padding:-padding] > radius + 1
    return cv2.resize(closed.view(np.uint8), size, None, 0, 0, cv2.INTER_NEAREST_EXACT) > 0


def _find_front(polygons: NDArray[np.object_], image: _LabelImage, is_host: Mask) -> Float64Array:
    """Return the (S, 2, 2) segments of the exteriors of `polygons` that face `is_host`."""
    rings = shapely.get_exterior_ring(shapely.orient_polygons(polygons))
    vertices, ring_indices = shapely.get_coordinates(
        shapely.segmentize(rings, _MAX_SEGMENT_UM), return_index=True
    )
    segments = np.stack([vertices[:-1], vertices[1:]], axis=1)[np.diff(ring_indices) == 0]
    steps = segments[:, 1] - segments[:, 0]
    normals = steps[:, ::-1] * (1, -1) / np.hypot(*steps.T)[:, None]
    is_front = np.zeros(len(segments), np.bool_)
    for distance in _PROBE_DISTANCES_UM:
        is_front |= is_host[image.convert_to_indices(segments.mean(axis=1) + distance * normals)]
    return segments[is_front]
