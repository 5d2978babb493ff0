import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pathseg.results.vector.contours import trace_contours
from pathseg.results.vector.hole_splitting import split_at_holes


@given(arrays(np.uint8, (9, 11), elements=st.sampled_from([0, 1, 1, 1, 1, 2]), fill=st.nothing()))
def test_pieces_partition_the_labels_into_valid_polygons_without_holes(labels):
    piece_ids, piece_labels = split_at_holes(labels)
    np.testing.assert_array_equal(piece_labels[piece_ids], labels)
    contours = trace_contours(piece_ids, origin=(0, 0), scale=(10.0, 10.0))
    piece_count = len(set(piece_ids.ravel()) - {0})
    assert contours.shells.tolist() == list(range(piece_count))
    rings = np.split(contours.points, contours.starts[1:])[:-1]
    assert all(shapely.Polygon(ring).is_valid for ring in rings)
