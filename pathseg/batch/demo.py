"""The demo's slide: real tissue that needs no download."""

import io
from pathlib import Path

import tifffile
from skimage import data

from pathseg.errors import build_unwritable_error
from pathseg.utils.atomic_files import open_atomic

SAMPLE_FILE = "ihc-sample.tiff"
SAMPLE_DESCRIPTION = (
    "The sample is scikit-image's section of colon, with a brown immunostain for FHL2. "
    "Three commands find its tissue classes, score its cells, and write a study's table."
)
# The sample states no pixel size. Its nuclei, 6 to 8 µm wide, span about 14 pixels.
_ESTIMATED_MPP = 0.5
_MICROMETRES_PER_CENTIMETRE = 1e4
_LEVEL_DOWNSAMPLES = (1, 2, 4)
_TILE_SHAPE = (128, 128)


def write_demo_slide(path: Path) -> None:
    """Write the sample to `path` as a tiled, pyramidal TIFF, unless that file exists."""
    if path.exists():
        return
    pixels = data.immunohistochemistry()
    content = io.BytesIO()
    with tifffile.TiffWriter(content) as tiff:
        for downsample in _LEVEL_DOWNSAMPLES:
            pixels_per_centimetre = _MICROMETRES_PER_CENTIMETRE / _ESTIMATED_MPP / downsample
            tiff.write(
                pixels[::downsample, ::downsample],
                tile=_TILE_SHAPE,
                compression="zlib",
                resolution=(pixels_per_centimetre, pixels_per_centimetre),
                resolutionunit="CENTIMETER",
                subfiletype=tifffile.FILETYPE.REDUCEDIMAGE if downsample > 1 else 0,
                metadata=None,
            )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(path) as file:
            file.write(content.getvalue())
    except OSError as error:
        raise build_unwritable_error(path.parent, error) from error
