"""The true depth of RGB frames whose Bits Stored is 16 or 32, whatever range they use."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.slides.errors import DamagedTileError
from pathseg.slides.readers import colour_models
from pathseg.slides.readers.dicom.frames import FrameFile

_SAMPLED_FRAME_COUNT = 37  # a prime, so that the frames do not share a column
_SAMPLED_PIXELS_PER_FRAME = 65_536


def calibrate_colour_depth(files: Sequence[FrameFile]) -> None:
    """Give one estimated `colour_bit_depth` to the decoders of `files` that declare none.

    `files` are those of one pyramid. Dark images, such as fluorescence, keep their Bits Stored.
    """
    undeclared_files = [file for file in files if file.decoder.has_undeclared_depth]
    if not undeclared_files:
        return
    coarsest = min(undeclared_files, key=lambda file: file.instance.box.area)
    level_files = [file for file in undeclared_files if file.instance.box == coarsest.instance.box]
    frame_count = -(-_SAMPLED_FRAME_COUNT // len(level_files))
    samples = np.concatenate([_sample_rgb_pixels(file, frame_count) for file in level_files])
    bit_depth = colour_models.estimate_colour_bit_depth(samples)
    if colour_models.is_brightfield(colour_models.scale_to_uint8(samples, bit_depth)):
        for file in undeclared_files:
            if file.decoder.dtype.itemsize == coarsest.decoder.dtype.itemsize:
                file.decoder.colour_bit_depth = bit_depth


def _sample_rgb_pixels(file: FrameFile, max_frame_count: int) -> NDArray[Any]:
    """Sample (N, 3) unscaled pixels from readable RGB frames throughout `file`."""
    frame_indices = np.linspace(0, file.frame_count - 1, max_frame_count).astype(int)
    parts = [np.empty((0, 3), file.decoder.dtype)]
    with file.open() as stream:
        for frame_index in np.unique(frame_indices).tolist():
            try:
                samples, is_ycbcr = file.decoder.decode_samples(
                    file.read_frame(stream, frame_index)
                )
            except DamagedTileError:
                continue
            if not is_ycbcr:
                pixels = samples.reshape(-1, 3)
                step = -(-len(pixels) // _SAMPLED_PIXELS_PER_FRAME)
                parts.append(pixels[::step].copy())
    return np.concatenate(parts)
