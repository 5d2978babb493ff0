"""The definition of every measure, as a function of a region's `Tally`.

A value that cannot be measured is None, and has a reason. The scores of IHC markers are defined in
`pathseg.cells.marker_scores`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pathseg.cells.ihc import GRADES
from pathseg.cells.marker_scores import compute_marker_scores, compute_poisson_interval
from pathseg.cells.markers import ScoringProtocol
from pathseg.measurement.class_roles import ClassRoles
from pathseg.measurement.tally import MIXED_POPULATION, CellTally, Tally
from pathseg.preprocessing.quality_mask import QualityClass
from pathseg.results.summary import Summary

ALL_CLASSES = "all"
NO_PIXEL_SIZE = "the pixel size is unknown"
NO_LABELS = "the result has no tissue labels; run `pathseg segment`"
NO_TUMOUR_CLASS = "no tissue class is tumour; give the tumour class"
NO_TUMOUR = "no tumour was found"
_NO_STROMA_CLASS = "no tissue class is stroma; give the stroma class"
_NO_LYMPHOCYTE_CLASS = "no cell class is lymphocytes; use a model with cell types, or CD3 or CD8"
_MIXED_SCORES = "the pooled slides were scored over different kinds of cell"
_NO_GRADES = "the cells have no IHC grades; see the result's warnings"
_NO_SCORED_CELLS = "the region holds no tumour cells to score"
_NO_TISSUE = "the region holds no analysed tissue"
_UNKNOWN_AREA = "the result does not record where cells were detected; run `pathseg cells` again"


class Measurement(NamedTuple):
    """A `value`, with its 95% `interval` if it has one, or else the `reason` why there is none."""

    measure: str
    unit: str
    value: float | None = None
    interval: Sequence[float] | None = None
    reason: str = ""
    class_name: str = ALL_CLASSES
    definition: str = ""  # the classes or cells that the value is computed from

    def invalidate(self, reason: str) -> Measurement:
        """Return this measurement without its value if there is a `reason`."""
        return self._replace(value=None, interval=None, reason=reason) if reason else self


@dataclass(frozen=True, slots=True, kw_only=True)
class MeasureContext:
    """What the measures of a result depend on, besides a tally."""

    roles: ClassRoles
    has_pixel_size: bool
    protocol: ScoringProtocol | None = None
    requested_protocol: ScoringProtocol | None = None  # also of IHC cells that have no grades
    min_tumour_area: float = 0  # in the unit of a tally's areas; less is a labelling error
    lymphocyte_description: str = ""  # empty if nothing selects lymphocytes


def compute_density(count: int, area_mm2: float | None) -> float | None:
    """Return `count` per mm², or None if `area_mm2` is zero or unknown."""
    return count / area_mm2 if area_mm2 else None


def compute_measurements(
    tally: Tally, context: MeasureContext, *, label: int | None = None
) -> list[Measurement]:
    """Return every measure of a region. `label` is given if the region is that tissue class."""
    if label is None:
        measurements = [
            *_measure_areas(tally, context),
            _measure_tumour_stroma_ratio(tally, context),
            *_measure_cells(tally, context, [0, *context.roles.tissue_labels]),
            *_measure_lymphocytes(tally, context),
            *_measure_objects(tally, context),
        ]
    else:
        area = Measurement("area", _get_area_unit(context), tally.label_areas[label])
        measurements = [area, *_measure_cells(tally, context, [label])]
    return [measurement.invalidate(tally.reason) for measurement in measurements]


def measure_artefacts(summary: Summary) -> list[Measurement]:
    """Return the fraction of all that is not glass in each artefact class of the quality mask."""
    components = (summary, summary.get("cells"), summary.get("qc"))
    quality = next(filter(None, (entry.get("quality") for entry in components if entry)), None)
    return [
        Measurement("artefact_fraction", "fraction", area["fraction"], class_name=name)
        for name, area in (quality["classes"].items() if quality else ())
        if name != QualityClass.TISSUE.key
    ]


def _get_area_unit(context: MeasureContext) -> str:
    return "mm2" if context.has_pixel_size else "px2"


def _measure_areas(tally: Tally, context: MeasureContext) -> Iterator[Measurement]:
    """Yield the area of the tissue, and each class's area and fraction of it."""
    roles = context.roles
    unit = _get_area_unit(context)
    if not roles.has_labels:
        area = tally.cells.analysed_areas[0] if tally.cells else math.nan
        reason = NO_LABELS if math.isnan(area) else "" if area else _NO_TISSUE
        yield Measurement("area", unit, area).invalidate(reason)
        return
    tissue_area = tally.label_areas[roles.tissue_labels].sum()
    reason = "" if tissue_area else _NO_TISSUE
    yield Measurement("area", unit, tissue_area).invalidate(reason)
    for label, name in enumerate(roles.label_names[1:], 1):
        area = tally.label_areas[label]
        yield Measurement("area", unit, area, class_name=name).invalidate(reason)
        if label in roles.tissue_labels:
            fraction = area / tissue_area if tissue_area else None
            yield Measurement("fraction", "fraction", fraction, reason=reason, class_name=name)


def _measure_tumour_stroma_ratio(tally: Tally, context: MeasureContext) -> Measurement:
    """Return the stroma's fraction of tumour and stroma together; above 0.5 is "stroma-high".

    The cutoff is that of van Pelt et al., Virchows Arch. 473(4), 2018. All other classes are left
    out, as by Geessink et al., Cell. Oncol. 42(3), 2019.
    """
    roles = context.roles
    ratio = Measurement("tumour_stroma_ratio", "fraction")
    if not roles.has_labels:
        return ratio.invalidate(NO_LABELS)
    if not (roles.tumour_labels and roles.stroma_labels):
        return ratio.invalidate(_NO_STROMA_CLASS if roles.tumour_labels else NO_TUMOUR_CLASS)
    stroma_name = roles.format_labels(roles.stroma_labels)
    total_name = roles.format_labels(roles.tumour_labels + roles.stroma_labels)
    ratio = ratio._replace(definition=f"{stroma_name} / ({total_name})")
    tumour_area = tally.label_areas[roles.tumour_labels].sum()
    stroma_area = tally.label_areas[roles.stroma_labels].sum()
    if not tumour_area or tumour_area < context.min_tumour_area:
        return ratio.invalidate(NO_TUMOUR)
    return ratio._replace(value=stroma_area / (tumour_area + stroma_area))


def _measure_cells(
    tally: Tally, context: MeasureContext, labels: Sequence[int]
) -> Iterator[Measurement]:
    """Yield counts, densities and IHC scores. `labels` are the area that densities refer to."""
    class_names = context.roles.cell_class_names
    cells = tally.cells or _build_empty_cells(tally, len(class_names))
    area = cells.analysed_areas[labels].sum()
    reason = "" if tally.cells else tally.cell_reason
    reason = reason or ("" if area or cells.class_counts.any() else _NO_TISSUE)
    counts = [(ALL_CLASSES, int(cells.class_counts.sum()))]
    if len(class_names) > 1:
        counts += zip(class_names, cells.class_counts.tolist(), strict=True)
    for name, count in counts:
        yield Measurement("cell_count", "count", count, class_name=name).invalidate(reason)
        density = _measure_density("cell_density", count, area, context)
        yield density._replace(class_name=name).invalidate(reason)
    for score in _measure_scores(cells, area, context):
        yield score._replace(definition=cells.population).invalidate(reason)


def _build_empty_cells(tally: Tally, class_count: int) -> CellTally:
    return CellTally(
        analysed_areas=np.zeros_like(tally.label_areas),
        class_counts=np.zeros(class_count, np.int64),
        lymphocyte_counts=np.zeros(len(tally.label_areas), np.int64),
        grade_counts=np.zeros(len(GRADES), np.int64),
        population="",
        is_tumour=False,
    )


def _measure_density(name: str, count: int, area: float, context: MeasureContext) -> Measurement:
    """Return `count` per mm² of `area`, with the exact interval of a Poisson count."""
    density = Measurement(name, "per_mm2")
    if reason := _find_missing_area_reason(area, context):
        return density.invalidate(reason)
    interval = [bound / area for bound in compute_poisson_interval(count)]
    return density._replace(value=compute_density(count, area), interval=interval)


def _find_missing_area_reason(area: float, context: MeasureContext) -> str:
    if not context.has_pixel_size:
        return NO_PIXEL_SIZE
    return _UNKNOWN_AREA if math.isnan(area) else "" if area else _NO_TISSUE


def _measure_scores(
    cells: CellTally, area: float, context: MeasureContext
) -> Iterator[Measurement]:
    if context.protocol is None:
        if protocol := context.requested_protocol:
            scores = compute_marker_scores(
                [0] * len(GRADES), protocol, area_mm2=None, is_tumour=False
            )
            for name, score in scores.items():
                yield Measurement(name, score.unit, reason=_NO_GRADES)
        return
    area_reason = _find_missing_area_reason(area, context)
    reason = _MIXED_SCORES if cells.population == MIXED_POPULATION else ""
    grade_counts = cells.grade_counts.tolist()
    scores = compute_marker_scores(
        grade_counts,
        context.protocol,
        area_mm2=None if area_reason else area,
        is_tumour=cells.is_tumour,
    )
    yield Measurement("scored_cell_count", "count", sum(grade_counts)).invalidate(reason)
    lacks_tumour_cells = context.protocol.profile.is_tumour_marker and not any(grade_counts)
    positive_count = Measurement("positive_cell_count", "count", sum(grade_counts[1:]))
    yield positive_count.invalidate(reason or (_NO_SCORED_CELLS if lacks_tumour_cells else ""))
    for name, score in scores.items():
        measurement = Measurement(name, score.unit, score.value, score.interval, score.reason or "")
        yield measurement.invalidate(reason or (area_reason if score.unit == "per_mm2" else ""))
    if cells.hot_spot_percent is not None:
        if math.isnan(cells.hot_spot_percent):
            reason = reason or "no disc holds enough cells, with a positive one among them"
        yield Measurement("hot_spot_percent", "percent", cells.hot_spot_percent).invalidate(reason)


def _measure_lymphocytes(tally: Tally, context: MeasureContext) -> Iterator[Measurement]:
    """Yield the lymphocytes per mm² of stroma, and per mm² of tumour nests.

    These are the two compartments of Salgado et al., Ann. Oncol. 26(2), 2015. A dense infiltrate
    belongs to the stroma, even where a model gives it a class of its own.
    """
    roles = context.roles
    stromal_labels = roles.stroma_labels and roles.stroma_labels + roles.infiltrate_labels
    for name, labels, missing_class in (
        ("stromal_lymphocyte_density", stromal_labels, _NO_STROMA_CLASS),
        ("intratumoural_lymphocyte_density", roles.tumour_labels, NO_TUMOUR_CLASS),
    ):
        density = Measurement(name, "per_mm2")
        if tally.cells is None:
            yield density.invalidate(tally.cell_reason)
        elif not labels:
            yield density.invalidate(missing_class if roles.has_labels else NO_LABELS)
        elif not context.lymphocyte_description:
            yield density.invalidate(_NO_LYMPHOCYTE_CLASS)
        else:
            compartment = roles.format_labels(labels)
            area = tally.cells.analysed_areas[labels].sum()
            count = int(tally.cells.lymphocyte_counts[labels].sum())
            density = _measure_density(name, count, area, context)
            density = density._replace(
                definition=f"{context.lymphocyte_description} in {compartment}"
            )
            yield density.invalidate("" if area else f"the region holds no analysed {compartment}")


def _measure_objects(tally: Tally, context: MeasureContext) -> Iterator[Measurement]:
    """Yield the number of objects, and the mean shape of those that the image does not cut."""
    if tally.object_sums is None:
        return
    roles = context.roles
    count, whole_count, *sums = tally.object_sums.tolist()
    tissue_area = tally.label_areas[roles.tissue_labels].sum()
    measurements = [
        Measurement("object_count", "count", count).invalidate("" if tissue_area else _NO_TISSUE),
        _measure_density("object_density", round(count), tissue_area, context),
    ]
    for (name, unit), total in zip(
        [
            ("object_mean_area", "um2" if context.has_pixel_size else "px2"),
            ("object_mean_lumen_fraction", "fraction"),
            ("object_mean_circularity", "ratio"),
        ],
        sums,
        strict=True,
    ):
        reason = "" if whole_count else "the region holds no whole object"
        measurements.append(Measurement(name, unit, total / (whole_count or 1)).invalidate(reason))
    for measurement in measurements:
        yield measurement._replace(class_name=roles.format_labels(roles.object_labels))
