"""Nucleus, cytoplasm and background in blood and Pap smears, without trained weights.

Nuclei are the darkest of three mixture components under a Potts model. Cytoplasm is stained, is
connected to a nucleus, and differs in hue from the red blood cells. All lengths are relative to the
radius of a typical nucleus, so no pixel size is needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pathseg.cells.splitting import split_by_watershed
from pathseg.fields.builders import grid_field
from pathseg.fields.inference import solve
from pathseg.fields.mixtures.gaussian_mixture import Mixture
from pathseg.fields.mixtures.hmrf_em import fit_mixture_to_patches
from pathseg.fields.mixtures.patch_sample import PatchSample
from pathseg.typing import Float32Array, Mask, RgbImage, UInt8Array
from pathseg.utils.morphology import dilate_mask, erode_mask, fill_holes, label_components

CLASS_NAMES = ("background", "cytoplasm", "nucleus")
BACKGROUND, CYTOPLASM, NUCLEUS = range(len(CLASS_NAMES))
_COMPONENT_COUNT = 3  # of the mixture of darkness values

# Darkness ranges from 0 to 255.
_NOISE_SIGMA = 1.0  # pixels
_CHANNEL_WEIGHTS = np.array([[0.25, 0.75, 0]])  # blue depends more on the lamp than on the stain
_DARKNESS_TABLE = (255 - 255 * (np.arange(256) / 255) ** 0.7).astype(np.float32)  # by intensity
_MIN_NUCLEUS_DARKNESS = _DARKNESS_TABLE[140]  # red blood cells are paler
_MIN_CONTRAST = 15
_PEAK_WINDOW = (7, 7)
_BACKGROUND_QUANTILE = 0.05
_CORE_DARKNESS_FRACTION = 0.75  # of the range from the background to the darkest spot
_FIT_DISTANCE = 9  # radii of the darkest spots

# Lengths, in nuclear radii.
_NUCLEUS_SMOOTHING_SIGMA = 0.05
_PERINUCLEAR_INNER_DISTANCE = 0.12
_PERINUCLEAR_OUTER_DISTANCE = 0.35
_RED_CELL_EROSION = 0.15
_CELL_OPENING_RADIUS = 0.6
_MIN_NECK_PROMINENCE = 0.03
_MAX_CELL_RADIUS = 8

# Areas, as fractions of a typical nucleus.
_MIN_OBJECT_AREA = 0.06  # anything smaller is a platelet, a granule or a hole
_MIN_RED_CELL_AREA = 0.5

# A pixel's tint is its RGB difference from the background.
_MIN_STAINED_TINT = 14.0
_MIN_RELATIVE_TINT = 0.45  # as a fraction of the perinuclear cytoplasm's
_HUE_SAMPLE_STRIDE = 7
_RED_CELL_HUE_QUANTILE = 0.8
_MIN_HUE_SEPARATION = 1.1  # ratio of the cytoplasm's hue distance to the red blood cells' own
_HUE_THRESHOLD_FRACTION = 0.4  # of the sum of those two distances


def compute_darkness(rgb: RgbImage) -> Float32Array:
    """Return the denoised (H, W) darkness of `rgb`, from 0 for white to 255 for black."""
    darkness = cv2.LUT(cv2.transform(rgb, _CHANNEL_WEIGHTS), _DARKNESS_TABLE)
    return cv2.GaussianBlur(darkness, (0, 0), _NOISE_SIGMA)


def measure_peak_darkness(darkness: Float32Array) -> float:
    """Return the highest local mean of `darkness`, an image from `compute_darkness`."""
    return float(cv2.blur(darkness, _PEAK_WINDOW).max())


@dataclass(frozen=True, slots=True, kw_only=True)
class SmearModel:
    """The parameters of one smear, which are fitted once and then applied to all its blocks."""

    mixture: Mixture  # of darkness values, with its components from light to dark
    background_colour: Float32Array  # RGB
    nucleus_area: float  # of a typical nucleus, in pixels

    @classmethod
    def fit(cls, images: Sequence[RgbImage]) -> SmearModel | None:
        """Fit on sample `images` of one smear; return None if they contain no nucleus."""
        darkness_maps = [compute_darkness(image) for image in images]
        lightest = min(
            float(np.quantile(darkness[::2, ::2], _BACKGROUND_QUANTILE))
            for darkness in darkness_maps
        )
        darkest = max(measure_peak_darkness(darkness) for darkness in darkness_maps)
        if darkest < max(_MIN_NUCLEUS_DARKNESS, lightest + _MIN_CONTRAST):
            return None
        core_threshold = lightest + _CORE_DARKNESS_FRACTION * (darkest - lightest)
        mixture = _fit_darkness_mixture(darkness_maps, core_threshold)
        if mixture is None:
            return None

        max_background_darkness = max(mixture.means[0, 0], lightest) + 1
        background_pixels = [
            image[darkness <= max_background_darkness]
            for image, darkness in zip(images, darkness_maps, strict=True)
        ]
        background_colour = np.median(np.concatenate(background_pixels), axis=0).astype(np.float32)
        nucleus_area = _compute_typical_area(
            [_segment_darkest_component(darkness, mixture) for darkness in darkness_maps]
        )
        if not nucleus_area:
            return None
        return cls(mixture=mixture, background_colour=background_colour, nucleus_area=nucleus_area)

    @property
    def nucleus_radius(self) -> float:
        """The radius of a typical nucleus, in pixels."""
        return float(np.sqrt(self.nucleus_area / np.pi))

    def classify_pixels(self, rgb: RgbImage) -> UInt8Array:
        """Return the (H, W) indices into `CLASS_NAMES` of the pixels of `rgb`."""
        darkness = compute_darkness(rgb)
        nucleus_threshold = self.mixture.means[-2:, 0].mean()
        if darkness.max() < nucleus_threshold:
            return np.zeros(darkness.shape, np.uint8)
        nuclei = self._segment_nuclei(darkness)
        denoised = cv2.GaussianBlur(rgb.astype(np.float32), (0, 0), _NOISE_SIGMA)
        cells = self._segment_cells(denoised - self.background_colour, nuclei)
        return cells.view(np.uint8) + nuclei

    def convert_radii_to_pixels(self, radii: float) -> int:
        """Convert a length in nuclear radii to a whole number of pixels, at least 1."""
        return max(1, round(radii * self.nucleus_radius))

    def _segment_nuclei(self, darkness: Float32Array) -> Mask:
        rough_mask = _segment_darkest_component(darkness, self.mixture)
        sigma = max(1, _NUCLEUS_SMOOTHING_SIGMA * self.nucleus_radius)
        mask = cv2.GaussianBlur(rough_mask * np.uint8(255), (0, 0), sigma) > 127
        components, areas = label_components(mask, 4)
        min_area = _MIN_OBJECT_AREA * self.nucleus_area
        return fill_holes(mask & (areas >= min_area)[components], min_area)

    def _segment_cells(self, tints: Float32Array, nuclei: Mask) -> Mask:
        """Return the nuclei with their cytoplasm. `tints` are RGB minus the background colour."""
        outer = dilate_mask(nuclei, self.convert_radii_to_pixels(_PERINUCLEAR_OUTER_DISTANCE))
        inner = dilate_mask(nuclei, self.convert_radii_to_pixels(_PERINUCLEAR_INNER_DISTANCE))
        perinuclear = outer & ~inner
        if not perinuclear.any():
            return nuclei
        tint_norms = np.sqrt(np.einsum("...c,...c", tints, tints))
        relative_threshold = _MIN_RELATIVE_TINT * np.median(tint_norms[perinuclear])
        stained = tint_norms > max(_MIN_STAINED_TINT, relative_threshold)
        cells = self._select_nucleated_objects(stained, nuclei)

        red_cells = erode_mask(stained & ~cells, self.convert_radii_to_pixels(_RED_CELL_EROSION))
        if red_cells.sum() <= _MIN_RED_CELL_AREA * self.nucleus_area:
            return cells
        # A red blood cell is paler at its centre, so compare the tints' directions only.
        red_cell_tint = np.median(tints[red_cells][::_HUE_SAMPLE_STRIDE], axis=0)
        orthogonal_axes = np.linalg.svd(red_cell_tint[None])[2][1:]
        hue_distances = cv2.magnitude(*cv2.split(cv2.transform(tints, orthogonal_axes)))
        red_cell_distance = np.quantile(hue_distances[red_cells], _RED_CELL_HUE_QUANTILE)
        cytoplasm_distance = np.median(hue_distances[perinuclear])
        if cytoplasm_distance <= _MIN_HUE_SEPARATION * red_cell_distance:
            return cells
        threshold = _HUE_THRESHOLD_FRACTION * (red_cell_distance + cytoplasm_distance)
        return self._select_nucleated_objects(stained & (hue_distances > threshold), nuclei)

    def _select_nucleated_objects(self, stained: Mask, nuclei: Mask) -> Mask:
        """Split the `stained` mask at its necks, and keep the objects that contain a nucleus."""
        min_area = _MIN_OBJECT_AREA * self.nucleus_area
        foreground = fill_holes(stained | nuclei, min_area)
        distances = cv2.distanceTransform(foreground.view(np.uint8), cv2.DIST_L2, 5)
        objects = split_by_watershed(
            (distances / np.float32(self.nucleus_radius)).clip(max=_MAX_CELL_RADIUS),
            foreground,
            min_prominence=_MIN_NECK_PROMINENCE,
            max_height=_MAX_CELL_RADIUS,
            min_area=0,
        )
        is_nucleated = np.bincount(objects[nuclei], minlength=objects.max() + 1) > min_area
        cells = fill_holes(is_nucleated[objects], self.nucleus_area)
        opening_radius = self.convert_radii_to_pixels(_CELL_OPENING_RADIUS)
        cells = dilate_mask(erode_mask(cells, opening_radius), opening_radius) | nuclei
        components, areas = label_components(cells, 4)
        has_nucleus = np.bincount(components[nuclei], minlength=len(areas)) > 0
        return has_nucleus[components]


def _fit_darkness_mixture(
    darkness_maps: Sequence[Float32Array], core_threshold: float
) -> Mixture | None:
    """Fit a mixture near the pixels above `core_threshold`; None if there are too few values.

    On whole images, the red blood cells would take all three components.
    """
    cores = [darkness > core_threshold for darkness in darkness_maps]
    max_distance = _FIT_DISTANCE * np.sqrt(_compute_typical_area(cores) / np.pi)
    samples = []
    for darkness, core in zip(darkness_maps, cores, strict=True):
        is_near = cv2.distanceTransform((~core).view(np.uint8), cv2.DIST_L2, 3) <= max_distance
        if is_near.any():
            samples.append(PatchSample.from_image(darkness[..., None], is_near))
    patches = PatchSample.concatenate(samples)
    if len(patches.find_distinct_pixels()) < _COMPONENT_COUNT:
        return None
    mixture = fit_mixture_to_patches(
        patches,
        classes=_COMPONENT_COUNT,
        coupling=1,
        connectivity=8,
        covariance="k-means",
        iterations=0,
        seed=0,
    )
    return mixture.sorted_by(mixture.means[:, 0])


def _segment_darkest_component(darkness: Float32Array, mixture: Mixture) -> Mask:
    costs = mixture.distances(darkness[..., None])
    field = grid_field(costs, weight=mixture.coupling, connectivity=8)
    return solve(field, solver="icm") == _COMPONENT_COUNT - 1


def _compute_typical_area(masks: Sequence[Mask]) -> float:
    """Return the area-weighted median area of the connected components; 0 if there are none."""
    areas = np.sort(np.concatenate([label_components(mask, 8)[1][1:] for mask in masks]))
    if not len(areas):
        return 0.0
    return float(areas[np.searchsorted(areas.cumsum(), areas.sum() / 2)])
