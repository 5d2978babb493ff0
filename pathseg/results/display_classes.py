"""The names and colours in which a result's cells are drawn and exported."""

from collections.abc import Sequence

from pathseg.cells.ihc import GRADES
from pathseg.inference.classes import LabelClass

_GRADE_COLOURS = ("#2f6fe0", "#ffff5c", "#f58a1f", "#e0201b")
_SINGLE_CLASS_COLOUR = "#00e63c"  # distinct from any stain, and from the tissue classes


def build_display_classes(classes: Sequence[LabelClass], *, is_graded: bool) -> list[LabelClass]:
    """Return the names and colours in which the cells of `classes` are drawn and exported.

    If `is_graded`, each class is split into its four IHC grades, named as in QuPath. Then a cell
    has the index ``class_index * len(GRADES) + grade``.
    """
    if is_graded:
        prefixes = [f"{cell_class.name}: " for cell_class in classes] if len(classes) > 1 else [""]
        return [
            LabelClass(name=prefix + grade.capitalize(), colour=colour)
            for prefix in prefixes
            for grade, colour in zip(GRADES, _GRADE_COLOURS, strict=True)
        ]
    if len(classes) == 1:
        return [classes[0].model_copy(update={"colour": _SINGLE_CLASS_COLOUR})]
    return list(classes)
