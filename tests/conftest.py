import numpy as np
import pytest
from hypothesis import settings
from support.slides import make_tissue_texture, paste_on_glass, write_svs

import pathseg

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("pydensecrf"):
        pytest.importorskip("pydensecrf", reason="pydensecrf is not built; `make test` does that")


@pytest.fixture(scope="session")
def tissue():
    """A 1100 x 1500 px section, at 1.4 µm/px, in the middle of its glass."""
    pixels = paste_on_glass(make_tissue_texture(900, 1200), top=100, left=150, shape=(1100, 1500))
    pixels.setflags(write=False)
    return pixels


@pytest.fixture(scope="session")
def slide(tissue, tmp_path_factory):
    """The same section as a two-level JPEG slide at 0.7 µm/px."""
    path = tmp_path_factory.mktemp("slide") / "section.svs"
    write_svs(path, np.kron(tissue, np.ones((2, 2, 1), np.uint8)), mpp=0.7, downsamples=(1, 4))
    return path


@pytest.fixture(scope="session")
def result(slide, tmp_path_factory):
    """The slide's two classes, by a model that works at 1.4 µm/px."""
    return pathseg.segment(slide, tmp_path_factory.mktemp("out"), model="epithelium", export="png")
