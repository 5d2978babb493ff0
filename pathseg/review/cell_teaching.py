"""Learning cell classes from clicked cells: a linear head on the columns of the cell table."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from pathseg.cells.taught_classifier import (
    MAX_TAUGHT_CLASSES,
    TaughtClassifier,
    compute_cell_features,
)
from pathseg.errors import UsageError
from pathseg.inference.classes import LabelClass, build_taught_cell_classes
from pathseg.review.cell_colours import CellColouring
from pathseg.review.cell_table import CellTable
from pathseg.review.linear_head import LinearHead
from pathseg.review.marks import Mark, MarkFile, add_class_name, translate_write_errors
from pathseg.review.strokes import Stroke
from pathseg.typing import Float32Array, UInt8Array
from pathseg.utils.atomic_files import write_text_atomic

_MAX_CELLS_PER_STROKE = 2000
_MATCH_TOLERANCE = 1  # level-0 pixels between a stored click and a nucleus of a later run


class _SlideExamples(NamedTuple):
    """The clicked cells of one slide: their (N, F) `features`, and N `class_names`."""

    features: Float32Array
    class_names: list[str]


class CellTeacher:
    """Collects clicked cells, from one slide or several, and fits a `TaughtClassifier` to them.

    `marks` are those of the current slide. Each is the centre of a cell, and is stored at once.
    """

    def __init__(self) -> None:
        self.class_names: list[str] = []
        self.marks: list[Mark] = []
        self._table: CellTable | None = None
        self._mark_file: MarkFile | None = None
        self._feature_kind: tuple[str, str] | None = None  # of `_examples`
        self._features = np.empty((0, 0), np.float32)
        self._rows_by_mark: dict[Stroke, int | None] = {}
        self._history: list[list[Mark]] = []
        self._examples: dict[MarkFile, _SlideExamples] = {}

    @property
    def classes(self) -> list[LabelClass]:
        return build_taught_cell_classes(self.class_names)

    def add_class(self, name: str) -> None:
        """Add a class. Raises `UsageError` if `name` is blank or in use, or at the limit."""
        if len(self.class_names) >= MAX_TAUGHT_CLASSES:
            raise UsageError(f"A classifier has at most {MAX_TAUGHT_CLASSES} classes.")
        add_class_name(self.class_names, name)

    def set_slide(self, table: CellTable, mark_file: MarkFile) -> None:
        """Take further clicks on the cells of `table`, and restore those in `mark_file`.

        Examples from earlier slides are kept, unless their stain or length unit differs.
        """
        if table is self._table:
            return
        # If reading fails, later clicks must not reach the previous slide's `MarkFile`.
        self._table = self._mark_file = None
        self.marks, self._rows_by_mark, self._history = [], {}, []
        marks = mark_file.read_marks()
        self._features = _compute_table_features(table)
        feature_kind = _get_feature_kind(table)
        if feature_kind != self._feature_kind:
            self._examples = {}
        self._table, self._mark_file, self._feature_kind = table, mark_file, feature_kind
        self.class_names = list(
            dict.fromkeys([*self.class_names, *(mark.class_name for mark in marks)])
        )
        self._update_examples(marks)

    def mark_cells(self, stroke: Stroke, class_name: str) -> None:
        """Make examples of `class_name`: the cell that `stroke` clicks, or those that it covers."""
        table = self._require_table()
        if len(stroke.points) == 1:
            row = table.find_cell(stroke.points[0], stroke.radius)
            rows = [] if row is None else [row]
        else:
            is_covered = shapely.contains_xy(stroke.build_geometry(), *table.points.T)
            rows = np.flatnonzero(is_covered).tolist()
            if not rows and not stroke.is_polygon:  # the pointer has moved during a click
                return self.mark_cells(replace(stroke, points=stroke.points[:1]), class_name)
        if not rows:
            raise UsageError("There is no cell here. Click inside an outline.")
        if len(rows) > _MAX_CELLS_PER_STROKE:
            raise UsageError(f"Mark at most {_MAX_CELLS_PER_STROKE:,} cells at once. Zoom in.")
        strokes = {row: Stroke.from_points(table.points[row], radius=0) for row in rows}
        self._rows_by_mark |= {point: row for row, point in strokes.items()}
        kept_marks = [mark for mark in self.marks if self._find_row(mark) not in strokes]
        previous_marks = self.marks
        self._store_marks([*kept_marks, *(Mark(class_name, point) for point in strokes.values())])
        self._history.append(previous_marks)
        return None

    def undo(self) -> None:
        """Undo the last change or, if there is none, remove the last restored mark."""
        self._store_marks(self._history.pop() if self._history else self.marks[:-1])

    def count_examples(self) -> list[int]:
        """Return the number of marked cells of each class, on all slides."""
        names = [name for examples in self._examples.values() for name in examples.class_names]
        return [names.count(name) for name in self.class_names]

    def fit_classifier(self) -> TaughtClassifier | None:
        """Fit the classes that have examples; None if there are fewer than two."""
        counts = zip(self.class_names, self.count_examples(), strict=False)
        class_names = [name for name, count in counts if count]
        if len(class_names) < 2:
            return None
        slides = self._examples.values()
        indices = [class_names.index(name) for examples in slides for name in examples.class_names]
        features = np.concatenate([examples.features for examples in slides])
        head = LinearHead.fit(features, np.array(indices), len(class_names))
        assert self._feature_kind
        stain, length_unit = self._feature_kind
        return TaughtClassifier.model_validate(
            {
                "class_names": class_names,
                "stain": stain,
                "length_unit": length_unit,
                "weights": head.weights.tolist(),
                "bias": head.bias.tolist(),
            }
        )

    def classify_cells(self) -> CellColouring | None:
        """Return the class of each cell of the slide; None until two classes have examples."""
        classifier = self.fit_classifier()
        if classifier is None:
            return None
        self._require_table()
        labels: UInt8Array = np.array(
            [self.class_names.index(name) + 1 for name in classifier.class_names], np.uint8
        )
        indices = classifier.compute_probabilities(self._features).argmax(axis=1)
        return CellColouring(labels[indices], self.classes)

    def save_classifier(self, path: Path) -> Path:
        """Write the classifier to the JSON file `path`, and return that path."""
        classifier = self.fit_classifier()
        if classifier is None:
            raise UsageError("Click cells of at least two classes first.")
        with translate_write_errors(path):
            write_text_atomic(path, classifier.model_dump_json())
        return path

    def _require_table(self) -> CellTable:
        if self._table is None:
            raise UsageError("The slide's cells and marks are not loaded. Open the tab again.")
        return self._table

    def _find_row(self, mark: Mark) -> int | None:
        """Return the row of the cell at `mark`; None if this result has no cell there."""
        if mark.stroke not in self._rows_by_mark:
            row = self._require_table().find_cell(mark.stroke.points[0], _MATCH_TOLERANCE)
            self._rows_by_mark[mark.stroke] = row
        return self._rows_by_mark[mark.stroke]

    def _store_marks(self, marks: list[Mark]) -> None:
        self._require_table()
        assert self._mark_file
        self._mark_file.write_marks(marks)
        self._update_examples(marks)

    def _update_examples(self, marks: list[Mark]) -> None:
        assert self._mark_file
        names = {
            row: mark.class_name for mark in marks if (row := self._find_row(mark)) is not None
        }
        examples = _SlideExamples(self._features[list(names)], list(names.values()))
        self.marks = marks
        # A new dictionary, since the GUI thread may be iterating over the old one.
        self._examples = self._examples | {self._mark_file: examples}


def _get_feature_kind(table: CellTable) -> tuple[str, str]:
    """Return the stain and the length unit of `table`, on which its features depend."""
    return table.summary["settings"]["stain"], table.summary["length_unit"]


def _compute_table_features(table: CellTable) -> Float32Array:
    stain, unit = _get_feature_kind(table)
    column_names = {
        name.removesuffix(f"_{unit}").removesuffix(f"_{unit}2"): name
        for name in table.measurement_names
    }
    points = table.points
    if unit == "um":
        points = np.c_[table.read_column("x_um"), table.read_column("y_um")]
    return compute_cell_features(points, lambda name: table.read_column(column_names[name]), stain)
