"""The columns of the batch table for quality control and cores, and the batch's stain outliers."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from pathseg.results.csv_columns import format_value
from pathseg.results.summary import CoreSummary, QcSummary

_DEFECT_CLASSES = ("pen", "foreign_object", "fold", "out_of_focus")
_DENSITY_COLUMNS = ("total_od", "haematoxylin_od", "eosin_od", "dab_od")
_OUTLIER_COLUMNS = ("stain_outlier", "stain_outlier_reason")
QC_COLUMNS = (
    "usable_mm2",
    *(f"{name}_fraction" for name in _DEFECT_CLASSES),
    "focus_score",
    "detected_stain",
    *_DENSITY_COLUMNS,
    *_OUTLIER_COLUMNS,
)
CORE_COUNT_COLUMNS = ("cores", "missing_cores")

_STAIN_TITLES = {"he": "H&E", "ihc": "IHC", "other": "neither H&E nor IHC"}
# The columns that are compared among the slides of each stain. DAB is a finding, not a fault.
_COMPARED_COLUMNS = {
    "he": ("haematoxylin_od", "eosin_od"),
    "ihc": ("haematoxylin_od",),
    "other": ("total_od",),
}
_MIN_GROUP_SIZE = 3  # of two slides, neither is the outlier
# All slides of a stain are outliers if the commonest stain has this many times as many.
_MAJORITY_FACTOR = 4
_LARGE_GROUP_MAJORITY_FACTOR = 20  # for a stain that has `_MIN_GROUP_SIZE` slides
_MAX_ROBUST_Z_SCORE = 3
_MAD_TO_SD = 1.4826
# A few slides say little about the spread, so it is pooled with that of the log densities of
# unrelated fields from one laboratory, which counts as this many slides.
_PRIOR_LOG_SD = 0.25
_PRIOR_SLIDE_COUNT = 6
_MIN_LOG_SD = 0.15  # a smaller difference does not matter, however uniform the batch is
_MIN_DENSITY = 0.01


def format_qc_columns(qc: QcSummary) -> dict[str, str]:
    """Format the areas, the focus and the stain in `qc`, by column name."""
    classes = qc["quality"]["classes"]
    stain: Mapping[str, object] = qc["stain"] or {}
    values = {
        "usable_mm2": classes["tissue"]["area_mm2"],
        **{f"{name}_fraction": classes[name]["fraction"] for name in _DEFECT_CLASSES},
        "focus_score": qc["quality"]["sharpness"],
        "detected_stain": stain.get("name"),
        **{column: stain.get(column) for column in _DENSITY_COLUMNS},
        **dict.fromkeys(_OUTLIER_COLUMNS),
    }
    return {column: format_value(value) for column, value in values.items()}


def format_core_counts(cores: CoreSummary) -> dict[str, str]:
    """Format the numbers of present and missing `cores`, by column name."""
    return {"cores": str(cores["count"]), "missing_cores": str(cores["missing_count"])}


def mark_stain_outliers(rows: Sequence[dict[str, str]]) -> list[dict[str, str]]:
    """Return the `rows` of a batch with their outlier columns set. Unchanged rows are not copied.

    A slide is compared with those of the same stain. If there are too few, its columns are empty.
    A rare stain is itself an outlier: a very faded H&E slide is detected as another stain.
    """
    groups = defaultdict[str, list[int]](list)
    for index, row in enumerate(rows):
        if row.get("detected_stain") in _COMPARED_COLUMNS:
            groups[row["detected_stain"]].append(index)
    group_sizes = Counter({stain: len(indices) for stain, indices in groups.items()})
    marked_rows = list(rows)
    for stain, indices in groups.items():
        reasons = _explain_group(stain, [rows[index] for index in indices], group_sizes)
        for index, reason in zip(indices, reasons, strict=True):
            flag = "" if reason is None else str(bool(reason)).lower()
            values = {"stain_outlier": flag, "stain_outlier_reason": reason or ""}
            if not values.items() <= rows[index].items():
                marked_rows[index] = rows[index] | values
    return marked_rows


def _explain_group(
    stain: str, rows: Sequence[Mapping[str, str]], group_sizes: Counter[str]
) -> list[str | None]:
    """Return why each of the `rows` of `stain` is an outlier: "" if it is none, None if unknown."""
    majority, majority_size = group_sizes.most_common(1)[0]
    is_comparable = len(rows) >= _MIN_GROUP_SIZE
    factor = _LARGE_GROUP_MAJORITY_FACTOR if is_comparable else _MAJORITY_FACTOR
    if majority_size >= factor * len(rows):
        reason = (
            f"It looks like {_STAIN_TITLES[stain]}, and most others like {_STAIN_TITLES[majority]}."
        )
        return [reason] * len(rows)
    if is_comparable:
        column_reasons = [_explain_column(rows, column) for column in _COMPARED_COLUMNS[stain]]
        return [" ".join(filter(None, reasons)) for reasons in zip(*column_reasons, strict=True)]
    return [None] * len(rows)


def _explain_column(rows: Sequence[Mapping[str, str]], column: str) -> list[str]:
    """Return a sentence for each of `rows` whose log density in `column` is an outlier, else ""."""
    values = np.array([_parse_log_density(row.get(column, "")) for row in rows])
    known_values = values[np.isfinite(values)]
    count = len(known_values)
    if count < _MIN_GROUP_SIZE:
        return [""] * len(rows)
    median = np.median(known_values)
    mad = np.median(np.abs(known_values - median))
    variances = [(_MAD_TO_SD * mad) ** 2, _PRIOR_LOG_SD**2]
    sd = max(_MIN_LOG_SD, math.sqrt(np.average(variances, weights=[count, _PRIOR_SLIDE_COUNT])))
    subject = "stain" if column == "total_od" else column.removesuffix("_od")
    return [
        f"Its {subject} is {math.exp(deviation):.2g} times as dense as that of the median slide."
        if abs(deviation) > _MAX_ROBUST_Z_SCORE * sd
        else ""
        for deviation in (values - median).tolist()
    ]


def _parse_log_density(text: str) -> float:
    """Return the logarithm of the density in `text`, or NaN if it holds none."""
    try:
        density = float(text)
    except ValueError:
        return math.nan
    return math.log(max(density, _MIN_DENSITY)) if math.isfinite(density) else math.nan
