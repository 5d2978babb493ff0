"""The report of `evaluate` as tables of text, for the terminal and for the page."""

from dataclasses import dataclass
from typing import Any

from pathseg.evaluation.stage_titles import format_stage_title

# The heading of each column, by its key in the report.
_OVERALL_COLUMNS = {
    "mean_dice": "Dice",
    "mean_iou": "IoU",
    "mean_boundary_f": "boundary F",
    "wrong_share": "wrong pixels",
    "wrong_patch_share": "wrong patches",
    "calibration_error": "calibration error",
}
_CLASS_COLUMNS = {
    "dice": "Dice",
    "iou": "IoU",
    "sensitivity": "sens.",
    "specificity": "spec.",
    "boundary_f": "bound. F",
    "hausdorff_95": "HD95",
    "object_dice": "obj. Dice",
    "froc": "FROC",
}
_ABSENT_CLASS_COLUMNS = {
    "false_positive_pixels": "false positive pixels",
    "false_positive_share": "of scored pixels",
}
_INSTANCE_COLUMNS = {
    "dice": "Dice",
    "aji": "AJI",
    "pq": "PQ",
    "detection_f1": "detection F1",
    "count_error": "count error",
}
_CLASSIFIED_INSTANCE_COLUMNS = _INSTANCE_COLUMNS | {"wrong_class_share": "wrong classes"}
_CELL_CLASS_COLUMNS = {"f1": "F1", "false_positive_cells": "false positives"}


@dataclass(frozen=True, slots=True)
class ScoreTable:
    """A table whose cells are formatted text."""

    title: str
    header: list[str]
    rows: list[list[str]]


def format_headline(report: dict[str, Any]) -> str:
    """Describe the data and the units of `report`, which `evaluate` returns, with any caveats."""
    sentences = [
        f"Split {report['split']}: images {report['images']}, patients {report['patients']}.",
        "Intervals are 95%, by patient.",
    ]
    if "distance_unit" in report:
        sentences.append(f"HD95 is in {report['distance_unit']}.")
    else:
        sentences.append("Scores are means over the images.")
    if report["training_images"]:
        sentences.append(
            f"{report['training_images']:,} of the images are of patients that the model was "
            "trained on, so the scores are too high."
        )
    if false_positive_count := report["stages"][-1].get("cells_in_empty_images"):
        sentences.append(
            f"Images with no true nucleus are left out; {false_positive_count:,} cells were found "
            "in them."
        )
    return " ".join(sentences)


def build_score_tables(report: dict[str, Any], *, brief: bool) -> list[ScoreTable]:
    """Tabulate `report`, which `evaluate` returns, with a row for each stage.

    If `brief`, intervals are shown as their half widths, on a separate row. Otherwise both bounds
    are on a second line of each score's cell.
    """
    formatter = _StageTableFormatter(report["stages"], brief=brief)
    if report.get("kind") == "cells":
        return _build_cell_tables(report, formatter)
    return _build_tissue_tables(report, formatter)


def build_reliability_table(report: dict[str, Any]) -> ScoreTable:
    """Tabulate accuracy against confidence, for the last stage of a tissue model's `report`."""
    rows = [
        [f"{row['confidence']:.1%}", f"{row['accuracy']:.1%}", f"{row['pixels']:,}"]
        for row in report["stages"][-1]["reliability"]
    ]
    return ScoreTable("Calibration of the last stage", ["confidence", "right", "pixels"], rows)


def _build_cell_tables(report: dict[str, Any], formatter: _StageTableFormatter) -> list[ScoreTable]:
    class_rows = report["stages"][-1]["classes"]
    columns = _CLASSIFIED_INSTANCE_COLUMNS if class_rows else _INSTANCE_COLUMNS
    class_columns = _CELL_CLASS_COLUMNS
    if report["mean_class_f1"] is not None:  # every nucleus of some images is a point
        columns = columns | {"mean_class_f1": "mean class F1"}
        class_columns = class_columns | {"detection_f1": "detection F1"}
    tables = formatter.build_overall_tables("Cells", columns)
    for class_index, row in enumerate(class_rows):
        title = f"{row['name']} ({row['cells']:,} cells)"
        tables.append(formatter.build_class_table(title, class_columns, class_index))
    return tables


def _build_tissue_tables(
    report: dict[str, Any], formatter: _StageTableFormatter
) -> list[ScoreTable]:
    tables = []
    if report["wrong_share"] is not None:
        for class_index, row in enumerate(report["classes"]):
            if row["true_pixels"]:
                title = row["name"]
                columns = _CLASS_COLUMNS
            else:
                title = f"{row['name']}: not in the truth, so left out of the means"
                columns = _ABSENT_CLASS_COLUMNS
            tables.append(formatter.build_class_table(title, columns, class_index))
        tables += formatter.build_overall_tables("All classes", _OVERALL_COLUMNS)
    if report["labels"]:
        header = ["image label", *(f"called {row['name']}" for row in report["classes"])]
        rows = [
            [label, *(f"{fraction:.1%}" for fraction in class_fractions.values())]
            for label, class_fractions in report["labels"].items()
        ]
        tables.append(ScoreTable("Images with one label", header, rows))
    return tables


class _StageTableFormatter:
    """Builds tables with a row for each of a report's `stages`."""

    def __init__(self, stages: list[dict[str, Any]], *, brief: bool) -> None:
        self._stages = stages
        self._brief = brief

    def build_overall_tables(self, title: str, columns: dict[str, str]) -> list[ScoreTable]:
        """Tabulate the overall scores and, if there are several stages, their changes."""
        tables = [self._build_table(title, columns, self._stages)]
        if len(self._stages) > 1:
            changes = [stage["change"] for stage in self._stages]
            tables.append(self._build_table("What each stage adds", columns, changes, sign="+"))
        return tables

    def build_class_table(
        self, title: str, columns: dict[str, str], class_index: int
    ) -> ScoreTable:
        """Tabulate the scores of one class."""
        class_scores = [stage["classes"][class_index] for stage in self._stages]
        return self._build_table(title, columns, class_scores)

    def _build_table(
        self, title: str, columns: dict[str, str], stage_scores: list[Any], sign: str = ""
    ) -> ScoreTable:
        """Tabulate the `columns` that `stage_scores` have, omitting stages whose entry is None."""
        keys = [key for key in columns if key in stage_scores[-1]]
        rows = []
        for stage, scores in zip(self._stages, stage_scores, strict=True):
            if scores is None:
                continue
            stage_title = format_stage_title(stage["stage"])
            cells = [self._format_score(scores, key, sign) for key in keys]
            if not self._brief:
                rows.append([stage_title, *(f"{value}\n{interval}" for value, interval in cells)])
                continue
            values, intervals = zip(*cells, strict=True)
            rows.append([stage_title, *values])
            if any(intervals):
                rows.append(["", *intervals])
        return ScoreTable(title, ["stage", *(columns[key] for key in keys)], rows)

    def _format_score(self, scores: dict[str, Any], key: str, sign: str) -> tuple[str, str]:
        """Return the texts of `scores[key]` and of its interval. `sign` is "+" to force a sign."""
        if key not in scores["intervals"]:  # a count
            return f"{scores[key]:,}", ""
        number_format = _get_number_format(key)
        value = "-" if scores[key] is None else f"{scores[key]:{sign}{number_format}}"
        if not scores["intervals"][key]:
            return value, ""
        low, high = scores["intervals"][key]
        if self._brief:
            return value, f"±{(high - low) / 2:{number_format}}"
        return value, f"[{low:{sign}{number_format}}, {high:{sign}{number_format}}]"


def _get_number_format(score_name: str) -> str:
    if score_name == "hausdorff_95":
        return ".1f"
    if score_name.endswith(("share", "count_error")):
        return ".2%"
    return ".4f"
