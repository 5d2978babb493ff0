"""Small results, computed in milliseconds or stored, for tests of how results are kept."""

import weakref
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import pathseg
from pathseg.review.session import ReviewSession
from pathseg.review.strokes import Stroke
from pathseg.utils.geometry import PixelBox

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
SHAPE = (48, 160)  # two blocks of 128 px
EXPECTED_LABELS = np.broadcast_to(np.where(np.arange(SHAPE[1]) < 80, 1, 2), SHAPE).astype(np.uint8)


def write_image(directory: Path, name: str = "a.png") -> Path:
    """Write a noisy pink image, and the map of `EXPECTED_LABELS` as `map.npy` beside it."""
    noise = np.random.default_rng(0).integers(0, 40, (*SHAPE, 3))
    Image.fromarray(np.add(noise, (170, 90, 150)).astype(np.uint8)).save(directory / name)
    np.save(directory / "map.npy", np.where(EXPECTED_LABELS == 2, 0.9, 0.1))
    return directory / name


def run_refine(image_path: Path, output_directory: Path, **options: Any) -> pathseg.Result:
    """Compute `EXPECTED_LABELS` for an image from `write_image`."""
    defaults = {"mpp": 1, "refine": "none", "block_size": 128, "workers": 1}
    map_path = image_path.with_name("map.npy")
    return pathseg.refine(image_path, map_path, output_directory, **defaults | options)


def open_session(result_directory: Path) -> ReviewSession:
    """Open a review session whose slide is closed when the session is garbage-collected."""
    session = ReviewSession(result_directory)
    weakref.finalize(session, session.require_slide().close)
    return session


def add_stroke(result_directory: Path) -> tuple[ReviewSession, np.ndarray]:
    """Paint a square with class 2, unsaved. Returns the session and its expected labels."""
    session = open_session(result_directory)
    stroke = Stroke(points=((12.0, 15.0), (18.0, 15.0)), radius=2.0, label=2)
    box = PixelBox(left=10, top=10, right=20, bottom=20)
    session.require_labels().add_edit(stroke, box, np.ones(box.shape, np.bool_))
    expected_labels = EXPECTED_LABELS.copy()
    expected_labels[10:20, 10:20] = 2
    return session, expected_labels


def read_files(directory: Path) -> dict[str, bytes]:
    """Return the content of every file below `directory` except the summary, which has timings."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and path != directory / "summary.json"
    }
