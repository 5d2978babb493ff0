"""A training example in memory, and the limits on loading such examples."""

from dataclasses import dataclass

from pathseg.data.ground_truth import ClassIndices
from pathseg.data.manifest import Sample
from pathseg.errors import SlideError
from pathseg.settings.schema import TrainSettings
from pathseg.slides.view import SlideView
from pathseg.typing import RgbImage
from pathseg.utils.geometry import PixelBox

MAX_WHOLE_IMAGE_PIXELS = 4_000_000  # of a larger image, only some blocks are loaded
_MIN_BLOCKS_PER_IMAGE = 8
_PIXELS_PER_TRAINING_SECOND = 500_000
_MAX_PIXEL_BUDGET = 400_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Example:
    """An image, or a block of one, with its ground truth."""

    pixels: RgbImage
    mask: ClassIndices  # (H, W) for tissue; for cells, (H, W, 2) identifiers and classes
    mpp: float  # for a fundus photograph, relative to the model's pixel
    is_tile: bool  # whether it is a small image with a single label
    dataset: str = ""  # as in its `Sample`


def compute_pixel_budget(settings: TrainSettings) -> float:
    """Return the number of slide pixels worth loading for a training of `settings.minutes`."""
    return min(settings.minutes * 60 * _PIXELS_PER_TRAINING_SECOND, _MAX_PIXEL_BUDGET)


def compute_blocks_per_image(max_pixel_count: float, block_size: int, image_count: int) -> int:
    """Divide `max_pixel_count` among `image_count` images, in squares of `block_size` pixels."""
    return max(_MIN_BLOCKS_PER_IMAGE, int(max_pixel_count / block_size**2 / max(1, image_count)))


def read_intact_pixels(sample: Sample, view: SlideView, box: PixelBox) -> RgbImage:
    """Read `box` of `view`, a view of `sample`. Raises `SlideError` if any tile is corrupt."""
    region = view.read(box)
    if region.unreadable.any():
        raise build_corrupt_tiles_error(sample)
    return region.values


def build_corrupt_tiles_error(sample: Sample) -> SlideError:
    """Build the error for a `sample` whose image has tiles that cannot be decoded."""
    return SlideError(
        f"{sample.image}: some tiles are damaged. Copy the file again, or remove it from the "
        "data set."
    )
