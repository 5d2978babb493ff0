"""Importing and using the readers changes no global state of the host program."""

import subprocess
import sys

from PIL import Image

PROGRAM = """
import importlib, logging, pkgutil, sys, warnings
import cv2, numba, numpy, openslide, PIL.Image, PIL.ImageFile, pydicom, tifffile

def record_state():
    loggers = [logging.getLogger(name) for name in ("", "tifffile", "pydicom", "PIL")]
    return (
        list(warnings.filters),
        [(logger.level, list(logger.handlers), list(logger.filters)) for logger in loggers],
        PIL.Image.MAX_IMAGE_PIXELS,
        PIL.ImageFile.LOAD_TRUNCATED_IMAGES,
        pydicom.config.settings.reading_validation_mode,
        cv2.getNumThreads(),
        numpy.geterr(),
    )

expected = record_state()
from pathseg.slides import opening, readers
for module in pkgutil.walk_packages(readers.__path__, readers.__name__ + "."):
    importlib.import_module(module.name)
opening.open_slide(sys.argv[1]).close()
assert record_state() == expected
"""


def test_readers_leave_no_global_state(tmp_path):
    Image.new("1", (10_000, 10_000)).save(tmp_path / "a.png")  # Pillow warns of this size
    subprocess.run([sys.executable, "-W", "error", "-c", PROGRAM, tmp_path / "a.png"], check=True)
