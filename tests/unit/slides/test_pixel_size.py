"""The precedence among the sources of a pixel size."""

from dataclasses import replace

import numpy as np
import pytest

from pathseg import SlideError
from pathseg.slides.opening import open_slide
from pathseg.slides.pixel_size import PixelSize, require_pixel_size
from pathseg.utils.geometry import Spacing


def build_slide(stated_mpp):
    slide = open_slide(np.zeros((1, 1, 3), np.uint8))
    if stated_mpp is None:
        return slide
    return replace(slide, stated_mpp=Spacing(stated_mpp, stated_mpp))


@pytest.mark.parametrize(
    ("stated_mpp", "option_mpp", "listed_mpp", "expected_mpp", "expected_source"),
    [
        (0.5, None, None, 0.5, "file"),
        (0.5, 0.52, None, 0.5, "file"),
        (0.5, 0.25, 2, 2, "list"),
        (0.00499, 0.499, None, 0.499, "option"),
        (None, 0.25, None, 0.25, "option"),
    ],
)
def test_pixel_size_follows_the_precedence(
    stated_mpp, option_mpp, listed_mpp, expected_mpp, expected_source
):
    slide = build_slide(stated_mpp)
    actual = require_pixel_size(slide, "a", option_mpp=option_mpp, listed_mpp=listed_mpp)
    assert actual == PixelSize(Spacing(expected_mpp, expected_mpp), expected_source)


@pytest.mark.parametrize(
    ("stated_mpp", "option_mpp", "expected_text"),
    [(0.5, 0.25, "0.5"), (None, None, "no pixel size"), (0, None, "0 µm"), (352.8, None, "352.8")],
)
def test_unusable_pixel_size_names_the_mpp_parameter(stated_mpp, option_mpp, expected_text):
    with pytest.raises(SlideError, match=f"^a: .*{expected_text}") as raised:
        require_pixel_size(build_slide(stated_mpp), "a", option_mpp=option_mpp, listed_mpp=None)
    assert raised.value.parameter == "mpp"
