"""Joining the open strokes that ImageScope stores when the pen is lifted within an outline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import shapely

from pathseg.slides.annotations.shapes import Vertices

type Shape = Literal["freehand", "rectangle", "ellipse", "points"]

MAX_GAP = 30  # pixels between two ends that meet, as in ASAP's ImageScopeRepository


@dataclass(frozen=True, slots=True, kw_only=True)
class LayerRegion:
    """A `<Region>` of an Aperio or HALO layer."""

    vertices: Vertices
    shape: Shape
    is_hole: bool
    class_name: str = ""  # if empty, the layer's
    object_name: str = ""
    notice: str = ""
    is_skipped: bool = False

    @property
    def gap(self) -> float:
        """The distance from the last vertex to the first, in pixels."""
        return math.dist(self.vertices[-1], self.vertices[0])

    @property
    def is_open(self) -> bool:
        """Whether it is a stroke, as opposed to a polygon that omits its closing vertex."""
        if self.shape != "freehand" or self.is_skipped or len(self.vertices) < 2:
            return False
        edge_lengths = np.hypot(*(self.vertices[1:] - self.vertices[:-1]).T)
        if len(edge_lengths) > 1 and self.gap <= edge_lengths.max():
            return False
        return bool(self.gap > min(MAX_GAP, edge_lengths.sum() / 2))


def join_strokes(regions: Sequence[LayerRegion]) -> list[LayerRegion]:
    """Return the regions of one layer in order, with open strokes that meet joined into one."""
    joiner = _StrokeJoiner(regions)
    joined = dict(enumerate(regions))
    for index in sorted(joiner.unused):
        if index in joiner.unused and regions[index].gap > MAX_GAP:
            outline, member_indices = joiner.build_outline(index)
            for member_index in member_indices:
                del joined[member_index]
            joined[index] = outline
    return list(joined.values())


class _StrokeJoiner:
    def __init__(self, regions: Sequence[LayerRegion]) -> None:
        self._regions = regions
        self._stroke_indices = [index for index, region in enumerate(regions) if region.is_open]
        self.unused = set(self._stroke_indices)
        ends = [regions[index].vertices[[0, -1]] for index in self._stroke_indices]
        self._ends = np.reshape(ends, (-1, 2))  # rows 2n and 2n + 1 belong to stroke n
        self._tree = shapely.STRtree(shapely.points(self._ends))

    def build_outline(self, index: int) -> tuple[LayerRegion, list[int]]:
        """Extend stroke `index` at both ends. Return the outline and the strokes that it took."""
        outline = self._regions[index]
        self.unused.remove(index)
        member_indices = []
        vertices = outline.vertices
        for _ in range(2):
            parts = [vertices]
            while successor := self._find_successor(outline, parts[-1][-1], vertices[0]):
                member_index, member_vertices = successor
                member = self._regions[member_index]
                self.unused.remove(member_index)
                member_indices.append(member_index)
                parts.append(member_vertices)
                outline = replace(
                    outline,
                    class_name=outline.class_name or member.class_name,
                    object_name=outline.object_name or member.object_name,
                )
            vertices = np.concatenate(parts)[::-1]
        return replace(outline, vertices=vertices), member_indices

    def _find_successor(
        self, outline: LayerRegion, end: Vertices, opposite_end: Vertices
    ) -> tuple[int, Vertices] | None:
        """Return the nearest unused stroke, directed away from `end`, unless closing is nearer."""
        closing_distance = np.linalg.norm(end - opposite_end)
        rows = np.sort(self._tree.query(shapely.Point(end), predicate="dwithin", distance=MAX_GAP))
        distances = np.linalg.norm(self._ends[rows] - end, axis=1)
        for row in rows[np.argsort(distances, kind="stable")].tolist():
            if np.linalg.norm(self._ends[row] - end) >= closing_distance:
                return None
            index = self._stroke_indices[row // 2]
            stroke = self._regions[index]
            class_names = {outline.class_name, stroke.class_name} - {""}
            if index in self.unused and stroke.is_hole == outline.is_hole and len(class_names) < 2:
                return index, stroke.vertices[::-1] if row % 2 else stroke.vertices
        return None
