"""Nucleus detection in tissue sections with a two-class hidden MRF, which needs no training."""

import math
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.slide_plan import BlockWindow
from pathseg.cells.outlines import trace_outlines
from pathseg.cells.splitting import cut_at_concavities, split_by_watershed
from pathseg.cells.stains import convert_to_optical_density
from pathseg.fields.builders import grid_field
from pathseg.fields.inference import solve
from pathseg.fields.mixtures.gaussian_mixture import Mixture
from pathseg.fields.mixtures.hmrf_em import fit_mixture_to_patches
from pathseg.fields.mixtures.patch_sample import SAMPLE_PATCHES
from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.nuclei.detector import NucleusDetector, build_section_grid, find_pixel_size
from pathseg.methods.nuclei.plan import DetectedNuclei, DetectFunction, detect_no_nuclei
from pathseg.methods.tissue.hmrf_sampling import sample_patches
from pathseg.settings.schema import HMRF, CellSettings, Settings
from pathseg.slides.slide import Slide
from pathseg.typing import Float32Array, Float64Array, InstanceLabels, Mask, RgbImage
from pathseg.utils.morphology import dilate_mask, erode_mask, fill_holes
from pathseg.utils.threads import MapFunction

_DEFAULT_MPP = 0.5
_HALO_UM = 32
_CLASS_COUNT = 2
_NUCLEUS_CLASS = 1
# Between the two class means. With less contrast, the classes only split a texture.
_MIN_CONTRAST = 0.08

_EOSIN_RED_FRACTION = 0.2  # eosin's red density, as a fraction of its excess of green over red
_NOISE_SIGMA = 0.7  # pixels
_SIGNAL_OFFSET = 0.02  # keeps the slope of the square root finite

_UNSHARP_RADIUS_UM = 9
_UNSHARP_AMOUNT = 1.5
_MAX_HOLE_UM2 = 30
_MIN_CUT_AREA_PIXELS = 8
_DARKNESS_SIGMA_UM = 1
_DARKNESS_WEIGHT = 2  # in the height map, against the distance from the boundary in µm


class HmrfDetector(NucleusDetector):
    """Fits two classes of nuclear stain to each slide, and splits the darker one into nuclei."""

    name = HMRF
    domain = "dark nuclei in any stain"
    default_settings = CellSettings(
        refine=["radial"], threshold=0.65, split_depth=0.3, split_top=30, min_peak=0, min_area_um2=6
    )

    def build_grid(self, slide: Slide, slide_input: SlideInput, settings: Settings) -> AnalysisGrid:
        pixel_size = find_pixel_size(slide, slide_input, settings)
        if pixel_size is None:
            return AnalysisGrid.from_any_stain(slide, slide_input, settings)
        finest_mpp = min(pixel_size.mpp.x, pixel_size.mpp.y)
        mpp = max(settings.analysis_mpp or _DEFAULT_MPP, finest_mpp)
        return build_section_grid(
            slide, slide_input.name, pixel_size, settings, mpp=mpp, normalises_colours=True
        )

    def compute_halo(self, mpp: float) -> int:
        return math.ceil(_HALO_UM / min(mpp, _DEFAULT_MPP))

    def prepare(
        self,
        settings: CellSettings,
        mpp: float,
        reader: BlockReader,
        white: Float64Array,
        parallel_map: MapFunction,
    ) -> DetectFunction:
        brightfield_white = None if reader.is_dark_field else white
        patches = sample_patches(
            reader,
            partial(_compute_nuclear_signal, white=brightfield_white),
            tile_count=2 * SAMPLE_PATCHES,
            parallel_map=parallel_map,
        )
        if patches is None or len(patches.find_distinct_pixels()) < _CLASS_COUNT:
            return detect_no_nuclei
        mixture = fit_mixture_to_patches(
            patches,
            classes=_CLASS_COUNT,
            coupling=0.5,
            connectivity=8,
            covariance="shared",
            iterations=4,
            seed=0,
        )
        mixture = mixture.sorted_by(mixture.means[:, 0])
        if mixture.means[1, 0] - mixture.means[0, 0] < _MIN_CONTRAST:
            return detect_no_nuclei
        return _SectionModel(mixture, brightfield_white, settings, mpp).detect_nuclei


@dataclass(frozen=True, slots=True)
class _SectionModel:
    """The fit to one slide."""

    mixture: Mixture  # of the nuclear signal: the background's class, then the nuclei's
    white: Float64Array | None  # None for fluorescence
    settings: CellSettings
    mpp: float

    @property
    def _contrast(self) -> np.float32:
        """The difference between the two class means."""
        return np.float32(self.mixture.means[1, 0] - self.mixture.means[0, 0])

    def detect_nuclei(self, window: BlockWindow) -> DetectedNuclei:
        with window.timer.measure("field"):
            signal = _compute_nuclear_signal(window.pixels, self.white)[..., 0]
            mask = self._segment_foreground(signal)
        with window.timer.measure("watershed"):
            return DetectedNuclei(outlines=trace_outlines(self._split_nuclei(mask, signal)))

    def _segment_foreground(self, signal: Float32Array) -> Mask:
        """Return the mask of nuclei. `threshold` is a fraction of the contrast between classes."""
        # Apply an unsharp mask: gaps between crowded nuclei are darker than an isolated nucleus.
        side = 2 * round(_UNSHARP_RADIUS_UM / self.mpp) + 1
        sharpened = signal + _UNSHARP_AMOUNT * (signal - cv2.blur(signal, (side, side)))
        shifted = sharpened - (self.settings.threshold - 0.5) * self._contrast
        costs = self.mixture.distances(shifted[..., None])
        field = grid_field(costs, weight=self.mixture.coupling, connectivity=8)
        return solve(field, solver="icm") == _NUCLEUS_CLASS

    def _split_nuclei(self, mask: Mask, signal: Float32Array) -> InstanceLabels:
        """Split `mask` at concavities, then by a watershed on boundary distance plus darkness."""
        settings = self.settings
        min_area = settings.min_area_um2 / self.mpp**2
        mask = fill_holes(mask, _MAX_HOLE_UM2 / self.mpp**2)
        mask = dilate_mask(erode_mask(mask, 1), 1)
        mask = cut_at_concavities(mask, min_area=max(min_area, _MIN_CUT_AREA_PIXELS))

        distances = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5)
        distances_um = (distances * np.float32(self.mpp)).clip(max=settings.split_top)
        darkness = (signal - np.float32(self.mixture.means[0, 0])) / self._contrast
        darkness = cv2.GaussianBlur(darkness, (0, 0), max(1, _DARKNESS_SIGMA_UM / self.mpp))
        return split_by_watershed(
            cv2.GaussianBlur(distances_um, (5, 5), 1) + _DARKNESS_WEIGHT * darkness,
            mask,
            min_prominence=settings.split_depth,
            max_height=settings.split_top,
            min_peak_height=settings.min_peak,
            min_area=min_area,
        )


def _compute_nuclear_signal(rgb: RgbImage, white: Float64Array | None) -> Float32Array:
    """Return the (H, W, 1) square root of the amount of nuclear stain.

    That is the red optical density less eosin's part or, if `white` is None, the brightness. The
    root keeps a few very dark nuclei, as in IHC, from becoming a class of their own.
    """
    if white is None:
        amount = rgb.max(axis=2) / np.float32(255)
    else:
        red, green, _ = cv2.split(convert_to_optical_density(rgb, white))
        amount = red - np.float32(_EOSIN_RED_FRACTION) * np.maximum(green - red, 0)
    denoised = np.maximum(cv2.GaussianBlur(amount, (5, 5), _NOISE_SIGMA), 0)
    return np.sqrt(denoised + np.float32(_SIGNAL_OFFSET))[..., None]
