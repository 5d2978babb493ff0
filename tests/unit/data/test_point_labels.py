"""Labels from points and colours alone, on drawn nuclei whose outlines are known."""

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt
from support.cells import draw_discs, generate_centres, render_nuclei

from pathseg.data.cell_targets import UNKNOWN_ID
from pathseg.data.point_labels import derive_labels_from_points

SHAPE = (120, 140)


def test_outlines_follow_the_stain_and_touching_nuclei_are_separated():
    centres = generate_centres(SHAPE, gap=32)
    centres = np.vstack([centres, centres[0] + (13, 0)])
    radii = np.resize([6, 8], len(centres))
    truth = draw_discs(SHAPE, centres, radii)
    instance_ids, _ = derive_labels_from_points(render_nuclei(truth), centres, mpp=0.5)
    for identifier in range(1, len(centres) + 1):
        actual, expected = instance_ids == identifier, truth == identifier
        assert (actual & expected).sum() / (actual | expected).sum() > 0.75


def test_only_a_narrow_ring_around_each_nucleus_is_undecided():
    centres = generate_centres(SHAPE, gap=32)
    rgb = cv2.GaussianBlur(render_nuclei(draw_discs(SHAPE, centres)), (0, 0), 3)
    instance_ids, reserved_ids = derive_labels_from_points(rgb, centres, mpp=0.5)
    distances = distance_transform_edt(instance_ids == 0)[reserved_ids == UNKNOWN_ID]
    assert 0 < distances.max() < 1.5


def test_unmarked_dark_object_is_background():
    centres = generate_centres(SHAPE, gap=50)
    rgb = render_nuclei(draw_discs(SHAPE, np.vstack([centres, (15, 15)])))
    instance_ids, reserved_ids = derive_labels_from_points(rgb, centres, mpp=0.5)
    assert not instance_ids[:25, :25].any()
    assert UNKNOWN_ID not in reserved_ids[:25, :25]


def test_image_without_points_is_background():
    labels = derive_labels_from_points(np.zeros((*SHAPE, 3), np.uint8), np.empty((0, 2)), mpp=0.5)
    assert not np.any(labels)
