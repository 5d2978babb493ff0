"""A small Ki-67 result whose cells have known sizes and DAB densities."""

from pathlib import Path

import numpy as np
from PIL import Image

import pathseg
from support.cells import draw_discs, generate_centres, render_nuclei

SHAPE = (260, 360)
CENTRES = generate_centres(SHAPE)
IS_LARGE = CENTRES[:, 0] < SHAPE[1] / 2
DAB_DENSITIES = np.resize([0, 0, 0.3, 0.7], len(CENTRES))
SETTINGS = {"mpp": 0.5, "model": "hmrf", "ihc": {"marker": "ki67"}, "workers": 1}


def write_ihc_image(directory: Path) -> Path:
    """Write `ki67.png`, with large nuclei in its left half and small ones in its right half."""
    instances = draw_discs(SHAPE, CENTRES, np.where(IS_LARGE, 9, 5))
    Image.fromarray(render_nuclei(instances, dab=DAB_DENSITIES)).save(directory / "ki67.png")
    return directory / "ki67.png"


def find_ihc_cells(image_path: Path, **settings) -> pathseg.Result:
    """Run `cells` on an image from `write_ihc_image`, into `out` beside it."""
    return pathseg.find_cells(image_path, image_path.parent / "out", **SETTINGS | settings)
