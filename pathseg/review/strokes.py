"""The polylines and polygons that a user draws to correct labels or to mark examples."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely
from numpy.typing import ArrayLike

from pathseg.slides.annotations import repair_geometry
from pathseg.typing import Mask
from pathseg.utils.geometry import PixelBox, Spacing

_FRACTION_BITS = 2  # of OpenCV's fixed-point coordinates


@dataclass(frozen=True, slots=True, kw_only=True)
class Stroke:
    """A polyline with a width, or a filled polygon. The field names are stored: do not rename them.

    Lengths are in level-0 pixels as drawn, and in the pixels of a label image after `scale_down`.
    """

    points: tuple[tuple[float, float], ...]  # (x, y)
    radius: float
    label: int  # the class, counted from 1; 0 erases
    is_polygon: bool = False

    @classmethod
    def from_points(
        cls, points: ArrayLike, *, radius: float, label: int = 0, is_polygon: bool = False
    ) -> Stroke:
        """Create a stroke from (N, 2) (x, y) `points`."""
        pairs = tuple(map(tuple, np.reshape(points, (-1, 2)).astype(float).tolist()))
        return cls(points=pairs, radius=float(radius), label=label, is_polygon=is_polygon)

    def replace_label(self, label: int) -> Stroke:
        """Return this stroke with `label`."""
        return replace(self, label=label)

    def scale_down(self, downsample: Spacing) -> Stroke:
        """Convert this level-0 stroke to pixels of `downsample`."""
        points = np.divide(self.points, (downsample.x, downsample.y))
        return replace(
            self, points=tuple(map(tuple, points.tolist())), radius=self.radius / downsample.x
        )

    def build_geometry(self) -> shapely.Geometry:
        """Return the area that the stroke covers or, for a click without a radius, its point."""
        if self.is_polygon:
            return repair_geometry(shapely.Polygon(self.points))
        if len(self.points) > 1:
            return shapely.LineString(self.points).buffer(self.radius, quad_segs=4)
        point = shapely.Point(self.points[0])
        return point.buffer(self.radius, quad_segs=4) if self.radius else point

    @property
    def box(self) -> PixelBox:
        """A box that contains every pixel of the stroke."""
        left, top = np.min(self.points, axis=0)
        right, bottom = np.max(self.points, axis=0)
        box = PixelBox(left=int(left), top=int(top), right=int(right) + 1, bottom=int(bottom) + 1)
        return box.expand_by(int(self.radius) + 1)

    def rasterise(self, box: PixelBox) -> Mask:
        """Return the mask of the pixels of `box` that the stroke covers."""
        mask = np.zeros(box.shape, np.uint8)
        if (self.box & box).area:
            # The last point is repeated, since OpenCV draws nothing for a single point.
            points = np.subtract([*self.points, self.points[-1]], (box.left + 0.5, box.top + 0.5))
            fixed_point = [np.rint(points * 2**_FRACTION_BITS).astype(np.int32)]
            if self.is_polygon:
                cv2.fillPoly(mask, fixed_point, color=1, shift=_FRACTION_BITS)
            else:
                thickness = max(1, round(2 * self.radius))
                cv2.polylines(
                    mask,
                    fixed_point,
                    isClosed=False,
                    color=1,
                    thickness=thickness,
                    shift=_FRACTION_BITS,
                )
        return mask.view(np.bool_)
