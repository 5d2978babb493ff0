import numpy as np
import pytest

from pathseg import UsageError
from pathseg.review.segmentation_run import merge_drawn_shapes

CORNERS = np.array([[0.0, 0], [40, 0], [40, 20], [0, 20]])


def test_ellipse_is_inscribed_in_its_corners():
    region = merge_drawn_shapes([("ellipse", CORNERS)])
    assert region.bounds == pytest.approx((0, 0, 40, 20))
    assert region.area == pytest.approx(np.pi * 20 * 10, rel=0.01)


def test_overlapping_shapes_are_merged():
    shapes = [("rectangle", CORNERS), ("polygon", CORNERS + np.array([20, 0]))]
    assert merge_drawn_shapes(shapes).area == 60 * 20


def test_paths_are_no_region():
    with pytest.raises(UsageError):
        merge_drawn_shapes([("path", CORNERS)])
