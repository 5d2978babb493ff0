import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage import measure, morphology
from support.cells import draw_discs

from pathseg.cells.splitting import cut_at_concavities, split_by_watershed


# Raised by the oracle, `skimage.morphology.reconstruction`.
@pytest.mark.filterwarnings("ignore:Setting the shape on a NumPy array:DeprecationWarning")
@given(arrays(np.uint8, (9, 11), elements=st.integers(0, 9)), st.integers(1, 4))
def test_watershed_gives_one_connected_object_per_prominent_peak(heights, prominence):
    mask = heights > 0
    min_prominence = prominence - 0.5
    labels = split_by_watershed(
        heights.astype("f4"), mask, min_prominence=min_prominence, max_height=9, min_area=0
    )
    assert np.array_equal(labels > 0, mask)
    assert measure.label(labels, connectivity=1).max() == labels.max()
    # The oracle is the h-maxima transform, with the background far below every saddle.
    padded = np.pad(np.where(mask, heights, -20.0), 1, constant_values=-20)
    domes = morphology.reconstruction(
        padded - min_prominence, padded, footprint=morphology.diamond(1)
    )
    peaks = morphology.local_maxima(domes, connectivity=1) & (padded > 0)
    assert labels.max() == measure.label(peaks, connectivity=1).max()


def test_overlapping_discs_are_cut_but_an_ellipse_is_not():
    mask = draw_discs((60, 120), np.array([[20.0, 30], [37, 30]]), 11) > 0
    mask[22:39, 65:110] = morphology.ellipse(22, 8)
    assert measure.label(cut_at_concavities(mask, min_area=20), connectivity=1).max() == 3
