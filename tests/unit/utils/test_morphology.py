"""Mask morphology, against OpenCV and SciPy."""

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from pathseg.utils.morphology import dilate_mask, erode_mask, fill_holes, label_components


@st.composite
def draw_mask(draw):
    shape = draw(st.tuples(st.integers(1, 40), st.integers(1, 40)))
    fraction = draw(st.sampled_from([0, 0.01, 0.5, 0.99, 1]))
    return np.random.default_rng(draw(st.integers(0, 999))).random(shape) < fraction


@given(draw_mask(), st.integers(0, 25))
def test_dilation_and_erosion_equal_those_of_opencv(mask, radius):
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    np.testing.assert_array_equal(dilate_mask(mask, radius), cv2.dilate(mask.view(np.uint8), disc))
    np.testing.assert_array_equal(erode_mask(mask, radius), cv2.erode(mask.view(np.uint8), disc))


@given(draw_mask(), st.sampled_from([4, 8]))
def test_components_equal_those_of_opencv(mask, connectivity):
    labels, areas = label_components(mask, connectivity)
    _, expected_labels, statistics, _ = cv2.connectedComponentsWithStats(
        mask.view(np.uint8), connectivity=connectivity
    )
    np.testing.assert_array_equal(labels, expected_labels)
    np.testing.assert_array_equal(areas, statistics[:, cv2.CC_STAT_AREA])


@given(draw_mask())
def test_unlimited_hole_filling_equals_that_of_scipy(mask):
    expected = ndimage.binary_fill_holes(mask, np.ones((3, 3)))
    np.testing.assert_array_equal(fill_holes(mask, np.inf), expected)
