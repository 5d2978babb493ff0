"""The fractions of a result's tissue classes, cell classes and IHC grades."""

from collections.abc import Iterable
from typing import NamedTuple

from pathseg.inference.classes import get_summary_classes
from pathseg.results.display_classes import build_display_classes
from pathseg.results.summary import Summary


class ClassFraction(NamedTuple):
    """A class, its colour as "#rrggbb", and its fraction of a `Composition`."""

    name: str
    colour: str
    fraction: float


class Composition(NamedTuple):
    """The classes of one whole. Their fractions sum to 1."""

    title: str
    parts: list[ClassFraction]


def list_compositions(summary: Summary) -> list[Composition]:
    """Return the compositions of the result with `summary`, except those of an empty whole."""
    tissue_areas = [area for area in summary["classes"] if area.get("is_tissue", True)]
    amounts = {"Tissue": [(area["name"], area["colour"], area["pixels"]) for area in tissue_areas]}
    if cells := summary.get("cells"):
        if len(cells["classes"]) > 1:
            amounts["Cell types"] = [
                (entry["name"], entry["colour"], entry["count"]) for entry in cells["classes"]
            ]
        if ihc := cells["ihc"]:
            grades = build_display_classes(get_summary_classes(cells)[:1], is_graded=True)
            amounts["IHC grades"] = [
                (grade.name, grade.colour, count)
                for grade, count in zip(grades, ihc["grades"].values(), strict=False)
            ]
    compositions = (Composition(title, _normalise(parts)) for title, parts in amounts.items())
    return [composition for composition in compositions if composition.parts]


def _normalise(amounts: Iterable[tuple[str, str, int]]) -> list[ClassFraction]:
    amounts = list(amounts)
    total = sum(amount for _, _, amount in amounts)
    if not total:
        return []
    return [ClassFraction(name, colour, amount / total) for name, colour, amount in amounts]
