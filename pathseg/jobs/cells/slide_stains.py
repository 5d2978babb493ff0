"""The white point and the stains of a slide, which all of its blocks share."""

from copy import copy
from typing import NamedTuple

import numpy as np

from pathseg.blocks.block_reader import BlockReader
from pathseg.cells import stains
from pathseg.cells.markers import MARKER_PROFILES
from pathseg.cells.restaining import Restainer, Restaining
from pathseg.cells.stain_vectors import StainVectors, estimate_stain_vectors
from pathseg.errors import Parameter, SlideError
from pathseg.methods.tissue.hmrf_sampling import sample_patches
from pathseg.preprocessing.overview import select_scanned_pixels
from pathseg.preprocessing.padding import MIN_CHANNEL_RATIO
from pathseg.settings.schema import IhcSettings
from pathseg.typing import Float64Array, RgbImage
from pathseg.utils.threads import MapFunction

_MAX_PINK_FRACTION = 0.3
_MAX_GREY_FRACTION = 0.97
_IHC_PARAMETER = Parameter("stain", "ihc")
_SAMPLE_TILE_COUNT = 64
_SAMPLE_TILE_SIDE = 96
_SAMPLE_STRIDE = 5  # odd, so that it reaches every column of the sample's patches
# For a marker that may be nuclear. The networks take brown without any blue for pigment.
# A larger factor would turn melanin and stained cytoplasm into nuclei.
_WITH_DAB = Restaining(0.7, dab_as_haematoxylin=0.3)
_WITHOUT_DAB = Restaining(0.7)
# The membrane of a lymphocyte covers its nucleus, so its DAB helps to outline that.
_LYMPHOCYTE_RESTAINING = Restaining(0.3, dab_as_haematoxylin=0.4, max_density=2)


class IhcStains(NamedTuple):
    """The stain vectors of a slide, and what redraws its blocks for the detector, if anything."""

    vectors: StainVectors
    restainer: Restainer | None


def estimate_ihc_stains(
    reader: BlockReader, white: Float64Array, settings: IhcSettings, parallel_map: MapFunction
) -> IhcStains:
    """Estimate the stains of the whole slide, whatever the ROI. `settings` may give the vectors.

    `white` is the RGB value of the illumination in the blocks of `reader`.
    """
    whole_slide_reader = copy(reader)
    whole_slide_reader.roi = None
    patches = sample_patches(
        whole_slide_reader,
        lambda rgb: stains.convert_to_optical_density(rgb, white),
        tile_count=_SAMPLE_TILE_COUNT,
        tile_side=_SAMPLE_TILE_SIDE,
        parallel_map=parallel_map,
    )
    sample = patches.pixels[::_SAMPLE_STRIDE] if patches else np.empty((0, 3), np.float32)
    if settings.stain_vectors:
        vectors = StainVectors.from_densities(*settings.stain_vectors)
    else:
        vectors = estimate_stain_vectors(sample)
    if not settings.restain:
        return IhcStains(vectors, None)
    restainer = Restainer(_select_restaining(settings), vectors=vectors, white=white, sample=sample)
    return IhcStains(vectors, restainer)


def _select_restaining(settings: IhcSettings) -> Restaining:
    profile = MARKER_PROFILES[settings.marker]
    if (settings.compartment or profile.compartment) == "nucleus":
        return _WITH_DAB
    return _WITHOUT_DAB if profile.is_tumour_marker else _LYMPHOCYTE_RESTAINING


def estimate_stored_white(reader: BlockReader, stain: str) -> Float64Array:
    """Estimate the illumination in the file's colours, and check the stain if it is "ihc"."""
    background = reader.overview.background
    pixels = select_scanned_pixels(reader.overview.thumbnail, background)
    glass_gains = np.ones(3)
    if background is not None and background.has_glass:
        pixels = background.correct_white_balance(pixels)
        glass_gains = background.gains
    white = stains.estimate_white_point(pixels)
    if stain == "ihc":
        _check_dab_stain(reader, pixels, white)
        # With eosin excluded, more of a colour cast can be attributed to the illumination.
        white = stains.estimate_white_point(pixels, min_channel_ratio=MIN_CHANNEL_RATIO)
    return white / glass_gains


def _check_dab_stain(reader: BlockReader, pixels: RgbImage, white: Float64Array) -> None:
    """Raise `SlideError` unless the overview's `pixels` can be DAB with haematoxylin."""
    name = reader.view.slide.name
    if reader.is_dark_field:
        raise SlideError(
            t"{name}: the image is fluorescence (dark-field), and {_IHC_PARAMETER} scores brown "
            t"DAB in brightfield. Omit {_IHC_PARAMETER} to count the nuclei."
        )
    fractions = stains.measure_colour_fractions(pixels, white)
    if fractions.pink > _MAX_PINK_FRACTION:
        raise SlideError(
            t"{name}: {fractions.pink:.0%} of the stained pixels are pink or purple, as in H&E or "
            t"with a red chromogen. {_IHC_PARAMETER} scores brown DAB on blue; pass "
            t"{Parameter('stain', 'he')}."
        )
    if fractions.grey > _MAX_GREY_FRACTION:
        raise SlideError(
            t"{name}: the image has no colour, so DAB cannot be separated from haematoxylin. Use "
            t"the colour image, or omit {_IHC_PARAMETER}."
        )
