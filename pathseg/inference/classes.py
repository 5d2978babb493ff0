"""The classes of a model or a result: their names and display colours."""

import colorsys
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from pathseg.settings.schema import Section

# The palettes differ from each other and from haematoxylin, eosin and DAB, also with protanopia,
# deuteranopia or tritanopia.
TISSUE_PALETTE = ("#66ffe5", "#ffca00", "#2e7362", "#12120d", "#daffb2", "#839eab")
CELL_PALETTE = ("#ff250d", "#39bd9e", "#ccbe7a", "#0000ff")
_CYAN, _YELLOW, _DARK_GREEN, _BLACK, _PALE_GREEN, _GREY = TISSUE_PALETTE
_STANDARD_COLOURS = {
    "epithelium": _YELLOW,
    "tumour": _YELLOW,
    "mucosa": _DARK_GREEN,
    "normal": _DARK_GREEN,
    "lymphoid": _CYAN,
    "fat": _PALE_GREEN,
    "necrosis": _BLACK,
    "stroma": _GREY,
    "other": _GREY,
    "space": "#ffffff",
    **dict(zip(("epithelial", "immune", "stromal"), CELL_PALETTE, strict=False)),
    # QuPath's standard classes, from its PathClass.java. Its class names are case-sensitive.
    "Tumor": "#c80000",
    "Stroma": "#96c896",
    "Immune cells": "#a05aa0",
    "Necrosis": "#323232",
    "Other": "#ffc800",
    "Positive": "#c83232",
    "Negative": "#5a5ab4",
}
_UNTINTED_NAMES = frozenset({"stroma", "other", "background"})
_MIN_RGB_DISTANCE = 60  # between a default colour and a stated one
_HUE_STEP = 0.618  # the golden ratio's fractional part, which keeps successive hues apart


class LabelClass(Section):
    """One tissue or cell class, with its colour as "#rrggbb".

    A class whose `is_tissue` is False, such as lumens, does not count towards the tissue area.
    """

    name: str = Field(min_length=1)
    colour: Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
    # Serialised classes are hashed, so the default is omitted.
    is_tissue: bool = Field(default=True, exclude_if=bool)

    @property
    def is_tinted(self) -> bool:
        """Whether overlays of tissue show this class by default."""
        return self.is_tissue and self.name.casefold() not in _UNTINTED_NAMES

    @property
    def rgb(self) -> list[int]:
        """Red, green and blue, from 0 to 255."""
        return _parse_colour(self.colour)


def _check_unique_names(classes: list[LabelClass]) -> list[LabelClass]:
    if len({label_class.name for label_class in classes}) < len(classes):
        raise ValueError("Two classes have the same name")
    return classes


ClassList = Annotated[
    list[LabelClass], Field(min_length=1, max_length=254), AfterValidator(_check_unique_names)
]
MultiClassList = Annotated[ClassList, Field(min_length=2)]


def build_classes(
    names: Sequence[str],
    stated_colours: Mapping[str, str] | None = None,
    *,
    palette: Sequence[str] = TISSUE_PALETTE,
) -> list[LabelClass]:
    """Return a class for each of `names`, in colours that are easy to tell apart.

    A class keeps its "#rrggbb" colour in `stated_colours`, or else the standard colour of its name,
    unless another class has that colour. The other classes get theirs from `palette`.
    """
    reserved_colours = _reserve_colours(names, stated_colours or {})
    default_colours = [
        _get_default_colour(index, palette) for index in range(2 * len(names) + len(palette))
    ]
    spare_colours = [
        colour
        for colour in default_colours[len(names) :]
        if _is_distinct(colour, reserved_colours.values())
    ]
    classes = []
    for index, name in enumerate(names):
        colour = reserved_colours.get(name)
        if colour is None:
            colour = default_colours[index]
            if spare_colours and not _is_distinct(colour, reserved_colours.values()):
                colour = spare_colours.pop(0)
        classes.append(LabelClass(name=name, colour=colour))
    return classes


def build_taught_cell_classes(names: Sequence[str]) -> list[LabelClass]:
    """Return classes in the order of `CELL_PALETTE`, even if a name is that of a tissue class."""
    return build_classes(names, dict(zip(names, CELL_PALETTE, strict=False)), palette=CELL_PALETTE)


def build_numbered_classes(count: int) -> list[LabelClass]:
    """Return `count` classes named "class 1", "class 2" and so on."""
    return build_classes([f"class {number}" for number in range(1, count + 1)])


def get_summary_classes(summary: Mapping[str, Any]) -> list[LabelClass]:
    """Return the classes listed in `summary`, which is a result's summary or its `cells` entry."""
    return [
        LabelClass(name=area["name"], colour=area["colour"], is_tissue=area.get("is_tissue", True))
        for area in summary["classes"]
    ]


def _reserve_colours(names: Sequence[str], stated_colours: Mapping[str, str]) -> dict[str, str]:
    """Return the stated and standard colours by class name, with no colour used twice.

    If two classes state one colour, a class whose standard colour it is takes precedence.
    """
    standard = [(name, _STANDARD_COLOURS[name]) for name in names if name in _STANDARD_COLOURS]
    stated = [(name, colour.lower()) for name, colour in stated_colours.items()]
    stated.sort(key=lambda pair: pair not in standard)
    reserved_colours: dict[str, str] = {}
    for name, colour in [*stated, *standard]:
        if colour not in reserved_colours.values():
            reserved_colours.setdefault(name, colour)
    return reserved_colours


def _get_default_colour(index: int, palette: Sequence[str]) -> str:
    if index < len(palette):
        return palette[index]
    rgb = colorsys.hsv_to_rgb(h=index * _HUE_STEP % 1, s=0.7, v=0.9)
    return "#" + bytes(round(255 * channel) for channel in rgb).hex()


def _is_distinct(colour: str, other_colours: Iterable[str]) -> bool:
    rgb = _parse_colour(colour)
    return all(math.dist(rgb, _parse_colour(other)) >= _MIN_RGB_DISTANCE for other in other_colours)


def _parse_colour(colour: str) -> list[int]:
    return list(bytes.fromhex(colour.removeprefix("#")))
