import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from pathseg.blocks.block_parts import cover_mask
from pathseg.utils.morphology import find_bounding_box


def compute_cost(boxes, margin, overhead):
    return sum(box.expand_by(margin).area + overhead for box in boxes)


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=14)),
    st.integers(0, 3),
    st.integers(0, 20),
)
def test_boxes_cover_the_mask_once_and_cost_no_more_than_one_box(mask, margin, overhead):
    boxes = cover_mask(mask, margin=margin, overhead=overhead)
    counts = np.zeros(mask.shape, int)
    for box in boxes:
        counts[box.slices] += 1
    assert counts.max() <= 1
    assert counts[mask].all()
    single_cost = compute_cost([find_bounding_box(mask)], margin, overhead)
    assert compute_cost(boxes, margin, overhead) <= single_cost


def test_diagonal_band_costs_under_two_thirds_of_its_bounding_box():
    rows, columns = np.indices((40, 40))
    boxes = cover_mask(abs(rows - columns) < 4, margin=1, overhead=10)
    assert compute_cost(boxes, 1, 10) < 2 / 3 * 42**2
