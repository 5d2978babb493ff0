"""The log event that reports one input's areas, counts and scores, or its error."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pathseg.cli.output.log import log_event

if TYPE_CHECKING:
    from pathseg.results.batch_table import Outcome

_IHC_TEMPLATES = {
    "her2_score": "HER2 {}",
    "tumour_proportion_score": "TPS {:.1f}%",
    "positive_per_mm2": "{:,.0f} positive per mm²",
    "percent_positive": "{:.1f}% of {over} positive",
    "h_score": "H-score {:.0f}",
    "allred": "Allred {0[score]}",
}


def log_outcome(outcome: Outcome) -> None:
    """Log the `input` event of `outcome`."""
    summary = outcome.summary
    if not summary:
        log_event(
            "input",
            outcome.error,
            level=logging.ERROR,
            exception=outcome.exception,
            input=outcome.name,
            status=outcome.status,
            error=outcome.error,
        )
        return
    level = logging.INFO
    if not outcome.succeeded:
        level = logging.ERROR
    elif summary["warnings"]:
        level = logging.WARNING
    phrases = _describe_areas(summary)
    if "cells" in summary:
        phrases += _describe_cells(summary["cells"])
    if "cores" in summary:
        phrases += _describe_cores(summary["cores"])
    if "qc" in summary:
        # `segment` and `cells` may have used another mask than `qc`, such as the user's.
        quality = summary.get("quality") or summary["qc"]["quality"]
        phrases += _describe_quality(quality["classes"])
    seconds = summary["seconds"]["total"]
    duration = "already there" if outcome.was_skipped else f"{seconds:.1f} s"
    log_event(
        "input",
        " ".join([f"{outcome.name}: {', '.join(phrases)} ({duration}).", *summary["warnings"]]),
        level=level,
        input=outcome.name,
        status=outcome.status,
        result=str(outcome.folder),
        skipped=outcome.was_skipped,
        seconds=seconds,
        warnings=summary["warnings"],
    )


def _describe_areas(summary: Mapping[str, Any]) -> list[str]:
    """Describe each tissue class in mm², or in label pixels if the input has no pixel size."""
    if summary["input"]["mpp"]:
        return [f"{entry['name']} {entry['area_mm2']:.3g} mm²" for entry in summary["classes"]]
    return [f"{entry['name']} {entry['pixels']:,} label px" for entry in summary["classes"]]


def _describe_cores(cores: Mapping[str, Any]) -> list[str]:
    """Describe the grid of a summary's `cores`."""
    noun = "corrected cores" if cores["is_corrected"] else "cores"
    grid = f"a {cores['row_count']} x {cores['column_count']} grid"
    return [f"{cores['count']:,} {noun} in {grid}", f"{cores['missing_count']:,} missing"]


def _describe_quality(classes: Mapping[str, Any]) -> list[str]:
    """Describe the usable tissue among the `classes` of a quality mask, and each other one."""
    tissue = classes["tissue"]
    area_mm2 = tissue["area_mm2"]
    amount = f"{tissue['fraction']:.1%}" if area_mm2 is None else f"{area_mm2:.3g} mm²"
    return [f"usable tissue {amount}"] + [
        f"{name.replace('_', ' ')} {area['fraction']:.1%}"
        for name, area in classes.items()
        if name != "tissue" and round(area["fraction"], 3)
    ]


def _describe_cells(cells: Mapping[str, Any]) -> list[str]:
    """Describe the count, density, classes and IHC scores of a summary's `cells`."""
    phrases = ["1 cell" if cells["count"] == 1 else f"{cells['count']:,} cells"]
    if cells["per_mm2"]:
        phrases.append(f"{cells['per_mm2']:,.0f} per mm²")
    if len(cells["classes"]) > 1:
        phrases += [f"{entry['name']} {entry['count']:,}" for entry in cells["classes"]]
    scores = cells["ihc"]
    return phrases + _describe_ihc_scores(scores) if scores else phrases


def _describe_ihc_scores(scores: Mapping[str, Any]) -> list[str]:
    """Describe those `scores` that have a value, starting with the marker's own."""
    phrases = [
        template.format(scores[key], over=scores["over"])
        for key, template in _IHC_TEMPLATES.items()
        if scores.get(key) is not None
    ]
    if phrases and scores.get("compartment", "nucleus") != "nucleus":
        phrases[-1] += f" ({scores['compartment']})"
    return phrases
