from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pathseg.jobs.cells.slide_cell_index import deduplicate_detections
from pathseg.utils.geometry import PixelBox


@given(arrays(float, (4, 2), elements=st.floats(-0.5, 0.5)), st.floats(-2, 2), st.floats(-2, 2))
def test_cell_at_the_corner_of_four_blocks_is_counted_once(position_errors, x, y):
    centres = position_errors + np.array([128 + x, 128 + y])
    block_positions = list(product((0, 1), repeat=2))
    is_own = (centres // 128 == block_positions).all(axis=1)
    block = PixelBox(right=128, bottom=128)
    blocks = [block.translate_by(128 * column, 128 * row) for column, row in block_positions]
    assert deduplicate_detections(centres, np.arange(4), is_own, blocks=blocks).sum() == 1
