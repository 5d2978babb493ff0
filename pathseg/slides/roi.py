"""A region of interest, in level-0 pixels from the corner of the scanned area."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely

from pathseg.errors import Parameter, SlideError, UsageError
from pathseg.slides.annotations import (
    UNCLASSIFIED,
    Annotation,
    AnnotationSelection,
    SlidePlacement,
    read_annotations,
    subtract_areas,
)
from pathseg.slides.annotations.shapes import MAX_COORDINATE
from pathseg.slides.slide import Slide
from pathseg.utils.text_files import MEGABYTE

_DEFAULT_NAME = "ROI"
_WKT_START = re.compile(r"(MULTI)?(POINT|LINE[A-Z]+|POLYGON|GEOMETRYCOLLECTION)[ ZM]*(\(|EMPTY)")
# The union of disjoint subsets takes linear time. It orders vertices differently, however, and
# stored results hold a digest of the order that `union_all` gives.
_MAX_OVERLAY_PARTS = 500
_MIN_CACHED_BYTES = 0.1 * MEGABYTE  # a script may rewrite a small file within one timestamp


@dataclass(frozen=True, slots=True, kw_only=True)
class _Roi:
    parts: dict[str, shapely.Geometry]  # by name
    union: shapely.Geometry
    notices: Sequence[str] = ()


def read_roi(text: str, slide: Slide | None = None) -> shapely.Geometry:
    """Return the area on `slide` that `text` gives: "X,Y,W,H", WKT or an annotation file."""
    return _load_roi(text, SlidePlacement.from_slide(slide)).union


def read_named_rois(text: str, slide: Slide | None = None) -> dict[str, shapely.Geometry]:
    """Return the parts of `read_roi`, by object name or class. Equal names are numbered."""
    return read_placed_rois(text, SlidePlacement.from_slide(slide))[0]


def read_placed_rois(
    text: str, placement: SlidePlacement
) -> tuple[dict[str, shapely.Geometry], Sequence[str]]:
    """Return `read_named_rois` for a slide with `placement`, and notices about skipped objects."""
    roi = _load_roi(text, placement)
    return dict(roi.parts), roi.notices


def resolve_roi(
    slide: Slide, text: str | None, default: shapely.Geometry | None
) -> shapely.Geometry | None:
    """Return the area that `text` gives on `slide`, or `default` if there is no `text`.

    Notices about objects that are not part of the area are added to `slide.warnings`.
    """
    if not text:
        return default
    roi = _load_roi(text, SlidePlacement.from_slide(slide))
    slide.warnings.extend(notice for notice in roi.notices if notice not in slide.warnings)
    return roi.union


def check_roi_overlap(roi: shapely.Geometry | None, slide: Slide, row_location: str = "") -> None:
    """Raise `SlideError` if `roi` has no area inside `slide`.

    `row_location` is the row of a slide list that states `roi`, if one does.
    """
    box = slide.box
    if roi is None or roi.intersection(shapely.box(0, 0, box.right, box.bottom)).area:
        return
    remedy = t"Give {Parameter('roi')} in level-0 pixels."
    if row_location:
        remedy = t"Correct the roi in {row_location}, in level-0 pixels."
    raise SlideError(
        t"{slide.name}: the ROI lies outside the slide's {box.width} x {box.height} px. {remedy}",
        parameter="roi",
    )


def merge_rois(rois: Mapping[str, shapely.Geometry]) -> shapely.Geometry:
    """Return the union of `rois`."""
    parts = list(rois.values())
    if len(parts) > _MAX_OVERLAY_PARTS:
        return shapely.disjoint_subset_union_all(parts)
    return shapely.union_all(parts)


def compute_roi_digest(roi: shapely.Geometry | None) -> str | None:
    """Hash `roi` to the 16 hexadecimal digits that results store, or return None for no ROI."""
    return None if roi is None else hashlib.sha256(roi.wkb).hexdigest()[:16]


def _load_roi(text: str, placement: SlidePlacement) -> _Roi:
    """Parse `text` as a box or WKT, or read that file. A large file is cached until it changes."""
    path = Path(text)
    if not path.is_file():
        parts = {_DEFAULT_NAME: _parse_wkt(text) if _WKT_START.match(text) else _parse_box(text)}
        return _Roi(parts=parts, union=merge_rois(parts))
    status = path.stat()
    if status.st_size < _MIN_CACHED_BYTES:
        return _read_roi_file(path, placement)
    version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _read_roi_file_cached(path, placement, version)


def _parse_wkt(text: str) -> shapely.Geometry:
    """Return the area of the geometry `text`. A polygon that crosses itself is repaired."""
    with np.errstate(invalid="ignore"):
        geometry = shapely.from_wkt(text, on_invalid="ignore")
    if geometry is not None and (abs(shapely.get_coordinates(geometry)) <= MAX_COORDINATE).all():
        valid_geometry = shapely.make_valid(shapely.force_2d(geometry))
        parts = shapely.get_parts(shapely.get_parts(valid_geometry))
        if (areas := parts[shapely.area(parts) > 0]).size:
            return shapely.union_all(areas)
    raise UsageError(
        t"The geometry of {Parameter('roi')} encloses no area, or has invalid coordinates. Give "
        t"polygons in level-0 pixels."
    )


def _parse_box(text: str) -> shapely.Geometry:
    try:
        left, top, width, height = (int(part) for part in text.split(","))
    except ValueError:
        raise UsageError(
            t"{text}: {Parameter('roi')} takes X,Y,W,H in level-0 pixels, or an existing "
            t"GeoJSON file."
        ) from None
    if width <= 0 or height <= 0:
        raise UsageError(
            t"{text}: the box encloses no area. Give {Parameter('roi')} a positive width and "
            t"height."
        )
    return shapely.box(left, top, left + width, top + height)


@lru_cache(maxsize=4)
def _read_roi_file_cached(path: Path, placement: SlidePlacement, _version: tuple[int, ...]) -> _Roi:
    return _read_roi_file(path, placement)


def _read_roi_file(path: Path, placement: SlidePlacement) -> _Roi:
    selection = AnnotationSelection(path, read_annotations(path, placement))
    _select_regions(selection)
    if not selection.annotations:
        cause = " ".join(["the file encloses no area.", *selection.notices])
        raise UsageError(
            t"{path}: {cause} Give {Parameter('roi')} a box, or a file with polygon annotations."
        )
    parts = _assign_names(selection.annotations)
    return _Roi(parts=parts, union=merge_rois(parts), notices=selection.notices)


def _select_regions(selection: AnnotationSelection) -> None:
    """Reduce `selection` to the regions to analyse, with the ignored areas subtracted."""
    selection.remove(lambda annotation: not annotation.geometry.area, "skipped points and lines")
    holes = selection.remove(
        lambda annotation: annotation.is_hole or annotation.object_type == "exclusion"
    )
    ignored = selection.remove(lambda annotation: annotation.is_ignored)
    selection.remove(
        lambda annotation: annotation.object_type == "cell", "skipped cells, which are not regions"
    )
    has_regions = any(not annotation.is_detection for annotation in selection.annotations)
    exclusion_count = sum(not annotation.is_detection for annotation in holes + ignored)
    if has_regions or exclusion_count:
        selection.remove(
            lambda annotation: annotation.is_detection,
            "skipped detections and tiles, which are not regions",
        )
    else:
        selection.add_notice(
            "the file has no annotations, so its detections and tiles are the ROI",
            len(selection.annotations),
        )
    if exclusion_count and not has_regions:
        canvas = shapely.box(0, 0, MAX_COORDINATE, MAX_COORDINATE)
        selection.annotations = [Annotation(UNCLASSIFIED, canvas)]
        ignored += holes
        selection.add_notice(
            "the file has only excluded areas, so all else is the ROI", exclusion_count
        )
    areas = [annotation.geometry for annotation in ignored]
    selection.annotations = subtract_areas(selection.annotations, areas, keep_islands=False)
    selection.remove(
        lambda annotation: not annotation.geometry.area,
        "skipped regions that ignored areas cover in full",
    )


def _assign_names(regions: Sequence[Annotation]) -> dict[str, shapely.Geometry]:
    """Name each region by its object name or else its class, and number repeated names."""
    names = [
        region.object_name
        or (_DEFAULT_NAME if region.class_name == UNCLASSIFIED else region.class_name)
        for region in regions
    ]
    name_counts = Counter(names)
    last_numbers = Counter[str]()
    parts: dict[str, shapely.Geometry] = {}
    for name, region in zip(names, regions, strict=True):
        unique_name = name
        if name_counts[name] > 1:
            while unique_name in parts or unique_name in name_counts:
                last_numbers[name] += 1
                unique_name = f"{name} {last_numbers[name]}"
        parts[unique_name] = region.geometry
    return parts
