"""The objects that every dialect is read into."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import shapely

from pathseg.slides.slide import Slide

UNCLASSIFIED = "unclassified"

type ObjectType = Literal["annotation", "tma_core", "tile", "detection", "cell", "exclusion"]


def has_ignore_suffix(class_name: str) -> bool:
    """Whether `class_name`, or a class that it derives from, ends in QuPath's `*`."""
    return class_name.endswith("*") or "*:" in class_name


@dataclass(frozen=True, slots=True)
class Annotation:
    """One valid object, in level-0 pixels from the corner of the scanned area.

    Holes and exclusions have already been subtracted from the objects that they apply to.
    """

    class_name: str
    geometry: shapely.Geometry
    is_hole: bool = False
    object_name: str = ""
    colour: str | None = None  # of its class, as "#rrggbb"
    object_type: ObjectType = "annotation"
    nucleus: shapely.Geometry | None = None  # of a cell, whose `geometry` is the whole cell
    plane: tuple[int, int] = (0, 0)  # indices of the focal plane and the time point
    notice: str = ""  # about a field that the user must know of; the objects' count follows it
    is_skipped: bool = False  # for the reason in `notice`

    @property
    def is_ignored(self) -> bool:
        """Whether its class marks an area to leave out of the analysis, as `Ignore*` does."""
        return self.class_name.casefold() == "ignore" or (
            has_ignore_suffix(self.class_name) and not self.is_frame
        )

    @property
    def is_frame(self) -> bool:
        """Whether its class is QuPath's `Region*`, which is no label but excludes nothing."""
        return self.class_name.casefold() == "region*"

    @property
    def is_detection(self) -> bool:
        """Whether a program made it, as QuPath makes its tiles, detections and cells."""
        return self.object_type in {"tile", "detection", "cell"}


@dataclass(frozen=True, slots=True, kw_only=True)
class SlidePlacement:
    """The properties of a slide that decide where the objects of a file lie on it."""

    origin: tuple[int, int] = (0, 0)  # of the scanned area on the canvas, in level-0 pixels
    canvas_format: str = ""  # the slide's format, if `origin` is not (0, 0)
    plane_index: int = 0

    @classmethod
    def from_slide(cls, slide: Slide | None) -> Self:
        """Return the placement of `slide`, or the default one for None."""
        if slide is None:
            return cls()
        canvas_format = slide.format if any(slide.origin) else ""
        return cls(origin=slide.origin, canvas_format=canvas_format, plane_index=slide.plane_index)


class AnnotationSelection:
    """The objects of the file `path` that one task uses, and notices about the others."""

    def __init__(self, path: Path, annotations: Iterable[Annotation]) -> None:
        self._path = path
        self.annotations: list[Annotation] = []
        self.notices: list[str] = []
        object_counts = Counter[str]()
        for annotation in annotations:
            object_counts[annotation.notice] += 1
            if not annotation.is_skipped:
                self.annotations.append(annotation)
        for notice, object_count in object_counts.items():
            self.add_notice(notice, object_count)

    def add_notice(self, notice: str, object_count: int) -> None:
        """Record `notice`, unless it is empty or concerns no object."""
        if notice and object_count:
            unit = "object" if object_count == 1 else "objects"
            self.notices.append(f"{self._path.name}: {notice} ({object_count:,} {unit}).")

    def remove(self, predicate: Callable[[Annotation], bool], notice: str = "") -> list[Annotation]:
        """Remove and return the objects for which `predicate` holds, and record `notice`."""
        removed: list[Annotation] = []
        retained: list[Annotation] = []
        for annotation in self.annotations:
            if predicate(annotation):
                removed.append(annotation)
            else:
                retained.append(annotation)
        self.annotations = retained
        self.add_notice(notice, len(removed))
        return removed
