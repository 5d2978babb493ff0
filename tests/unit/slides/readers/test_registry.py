"""The table of readers."""

import inspect

import pytest

from pathseg.slides.readers.registry import READERS


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.entry_point)
def test_entry_point_is_a_scene_reader(reader):
    inspect.signature(reader.load()).bind("slide", any_channels=False)
