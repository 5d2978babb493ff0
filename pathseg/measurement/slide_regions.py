"""The regions of one stored result: its cores, ROIs, tumour bed and margins, with their cells."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import shapely

from pathseg.measurement.class_roles import ClassRoles
from pathseg.measurement.measures import NO_LABELS, NO_PIXEL_SIZE, NO_TUMOUR, NO_TUMOUR_CLASS
from pathseg.measurement.regions import Indices, find_points_in_regions
from pathseg.measurement.roi_sources import SlideRois
from pathseg.measurement.stored_labels import StoredLabels
from pathseg.measurement.tumour_bed import find_tumour_bed
from pathseg.results.cores import Core
from pathseg.settings.schema import MeasurementSettings
from pathseg.typing import Float64Array

type RegionKind = Literal[
    "slide",
    "core",
    "tissue",
    "roi",
    "tumour_bed",
    "inner_margin",
    "outer_margin",
    "invasive_margin",
]

BED_KINDS: tuple[RegionKind, ...] = ("tumour_bed", "inner_margin", "outer_margin")


@dataclass(frozen=True, slots=True, kw_only=True)
class Region:
    """A `geometry` in level-0 pixels, with its cells; or the `reason` why there is none."""

    kind: RegionKind
    name: str = ""
    core: Core | None = None
    geometry: shapely.Geometry = field(default_factory=shapely.Polygon)
    cell_indices: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    reason: str = ""


class SlideRegions:
    """Finds the regions in a slide's `bounds`, and assigns the (N, 2) `cell_points` to them.

    Geometry and points are in level-0 pixels.

    Attributes
    ----------
    regions : list of Region
        The slide or each of its `cores`, each followed by its ROIs and the regions of `BED_KINDS`.
    cell_distances : (N,) array or None
        Each cell's signed distance to the invasive front, in µm, if there is a tumour bed.
    """

    def __init__(
        self,
        bounds: shapely.Geometry,
        *,
        mpp: Float64Array | None,
        cores: Sequence[Core],
        rois: SlideRois,
        labels: StoredLabels | None,
        roles: ClassRoles,
        cell_points: Float64Array,
        settings: MeasurementSettings,
    ) -> None:
        self._bounds = bounds
        self._mpp = mpp
        self._cores = cores
        self._rois = rois
        self._labels = labels
        self._roles = roles
        self._points = cell_points
        self._settings = settings
        self.cell_distances: Float64Array | None = None
        self.regions = list(self._iterate_regions())

    def _iterate_regions(self) -> Iterator[Region]:
        specimens = [
            Region(kind="slide", geometry=self._bounds, cell_indices=np.arange(len(self._points)))
        ]
        if self._cores:
            specimens = self._locate_cells([self._build_core_region(core) for core in self._cores])
        rois = self._locate_cells(self._list_roi_regions())
        for specimen in specimens:
            yield specimen
            yield from self._select_rois(rois, specimen) if specimen.core else rois
            yield from self._find_bed_regions(specimen)

    def _build_core_region(self, core: Core) -> Region:
        if core.is_missing:
            return Region(kind="core", core=core, reason="the core is missing")
        return self._clip_to_slide(Region(kind="core", core=core, geometry=core.geometry))

    def _list_roi_regions(self) -> list[Region]:
        if self._rois.reason:
            return [Region(kind="roi", reason=self._rois.reason)]
        return [
            self._clip_to_slide(Region(kind="roi", name=name, geometry=geometry))
            for name, geometry in self._rois.parts.items()
        ]

    def _clip_to_slide(self, region: Region) -> Region:
        geometry = region.geometry.intersection(self._bounds)
        reason = "" if geometry.area else "the region lies outside the slide"
        return replace(region, geometry=geometry, reason=reason)

    def _locate_cells(self, regions: Sequence[Region]) -> list[Region]:
        indices = find_points_in_regions(self._points, [region.geometry for region in regions])
        return [
            replace(region, cell_indices=cell_indices)
            for region, cell_indices in zip(regions, indices, strict=True)
        ]

    def _select_rois(self, rois: Sequence[Region], core: Region) -> Iterator[Region]:
        """Yield the part of each of `rois` that lies in `core`, so that none spans two cores."""
        geometries = shapely.intersection([roi.geometry for roi in rois], core.geometry)
        for roi, geometry in zip(rois, geometries, strict=True):
            if roi.reason or geometry.area:
                indices = np.intersect1d(roi.cell_indices, core.cell_indices, assume_unique=True)
                yield replace(roi, core=core.core, geometry=geometry, cell_indices=indices)

    def _find_bed_regions(self, specimen: Region) -> list[Region]:
        """Return the regions of `BED_KINDS` in `specimen`, and set its `cell_distances`."""
        roles = self._roles
        settings = self._settings
        regions = [Region(kind=kind, core=specimen.core) for kind in BED_KINDS]
        bed = None
        if specimen.reason or self._labels is None or self._mpp is None:
            reason = specimen.reason or (NO_PIXEL_SIZE if self._labels else NO_LABELS)
        else:
            reason = NO_TUMOUR if roles.tumour_labels else NO_TUMOUR_CLASS
            bed = find_tumour_bed(
                self._labels, roles, settings, mpp=self._mpp, area=specimen.geometry
            )
        if bed is None:
            return [replace(region, reason=reason) for region in regions]

        indices = specimen.cell_indices
        is_inside, distances = bed.locate_points(self._points[indices])
        if self.cell_distances is None:
            self.cell_distances = np.full(len(self._points), np.nan)
        self.cell_distances[indices] = distances
        is_near = np.abs(distances) <= settings.margin_um
        geometries = [bed.outline, *bed.build_margins(settings.margin_um)]
        masks = [is_inside, is_near & is_inside, is_near & ~is_inside]
        margin_reason = "" if len(bed.front_um) else "the tumour borders no other tissue"
        return [
            replace(
                region,
                geometry=geometry.intersection(specimen.geometry),
                cell_indices=indices[mask],
                reason="" if region.kind == "tumour_bed" else margin_reason,
            )
            for region, geometry, mask in zip(regions, geometries, masks, strict=True)
        ]
