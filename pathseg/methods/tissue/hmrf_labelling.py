"""From a block's pixels to its classes, with the fitted mixture of a hidden MRF."""

from dataclasses import dataclass

import numpy as np

from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.slide_plan import BlockPrediction, BlockWindow
from pathseg.fields.adjacency import Indices
from pathseg.fields.dense.softmax import compute_relative_softmax
from pathseg.fields.field import Field
from pathseg.fields.inference import compute_position_ids, solve
from pathseg.fields.mixtures.fuzzy_c_means import compute_memberships
from pathseg.fields.mixtures.gaussian_mixture import Mixture
from pathseg.fields.mixtures.hidden_fields import hidden_fields
from pathseg.fields.solvers.threshold_dynamics import get_smoothing_radius, smooth_labels
from pathseg.fields.superpixel_fields import region_field, superpixels
from pathseg.inference.reliability import Calibration
from pathseg.methods.tissue.hmrf_sampling import measure_stain
from pathseg.preprocessing.colour_spaces import compute_colour_features
from pathseg.preprocessing.stain_normalisation import (
    LookupTable,
    StainProfile,
    StainReference,
    normalise_stain,
)
from pathseg.settings.schema import GridSolver, HmrfSettings
from pathseg.typing import Float32Array, UInt8Array
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction

# Halos, in pixels.
_LOCAL_SOLVER_HALOS = {"icm": 32, "mean-field": 64}
_GLOBAL_SOLVER_HALO = 128
_HALO_SUPERPIXELS = 6  # added for a field of superpixels

# A hidden field's data term is bounded, so a larger smoothness weight erases cells.
_MAX_HIDDEN_FIELD_WEIGHT = 4.0
# Further alpha-expansion cycles up to double the time, and change about 1 pixel in 3,000.
_GRAPH_CUT_CYCLES = 4
_SUPERPIXEL_SIZES = (4, 8, 16, 32)  # those that divide the alignment of blocks
# Rows and columns in a 3 x 3 square: the four edge neighbours, then the four diagonal ones.
_NEIGHBOUR_OFFSETS = [(0, 1), (1, 0), (1, 2), (2, 1), (0, 0), (0, 2), (2, 0), (2, 2)]

# Approximate peak memory for each pixel.
_BASE_BYTES = 120
_BYTES_PER_CHANNEL = 12
_BYTES_PER_CLASS = 24
_BP_BYTES_PER_CLASS = 12  # and one message for each neighbour
_BP_BYTES_PER_MESSAGE = 4


@dataclass(slots=True, kw_only=True)
class HmrfLabeller:
    """Labels the blocks of one slide, whose pixels are `mpp` µm wide, with a fitted `mixture`."""

    mixture: Mixture
    settings: HmrfSettings
    solver: GridSolver
    mpp: float
    workers: int | None = 1  # threads for one block; usually the blocks occupy all cores
    smooths_initial_labels: bool = False  # of a grid field, by threshold dynamics
    stain_table: LookupTable | None = None  # set by `match_stain`

    def match_stain(
        self,
        reference: StainReference,
        profile: StainProfile | None,
        reader: BlockReader,
        parallel_map: MapFunction,
    ) -> None:
        """Set `stain_table` to map the slide's `profile` to `reference`, the stain of the fit.

        If `profile` is None, it is measured through `reader`.
        """
        profile = profile or measure_stain(reader, parallel_map)
        if profile:
            self.stain_table = reference.build_lookup_table(profile)

    @property
    def halo(self) -> int:
        """The context that a block needs, in pixels."""
        if self.smooths_initial_labels:
            return max(_LOCAL_SOLVER_HALOS["icm"], get_smoothing_radius(self._total_coupling))
        halo = _LOCAL_SOLVER_HALOS.get(self.solver, _GLOBAL_SOLVER_HALO)
        if self.settings.field == "superpixels":
            halo += _HALO_SUPERPIXELS * self._superpixel_size
        return halo

    @property
    def bytes_per_pixel(self) -> int:
        """The approximate memory that labelling needs."""
        class_count, channel_count = self.mixture.means.shape
        class_bytes = _BYTES_PER_CLASS
        if self.solver == "bp":
            class_bytes = _BP_BYTES_PER_CLASS + _BP_BYTES_PER_MESSAGE * self.mixture.connectivity
        return int(_BASE_BYTES + class_bytes * class_count + _BYTES_PER_CHANNEL * channel_count)

    @property
    def _superpixel_size(self) -> int:
        """The supported size, in pixels, that is closest to the setting."""
        requested_size = self.settings.superpixel_um / self.mpp
        return min(_SUPERPIXEL_SIZES, key=lambda size: abs(np.log(size / requested_size)))

    @property
    def _total_coupling(self) -> float:
        """The pairwise cost of a pixel that differs from all its neighbours."""
        return self.mixture.coupling * self.mixture.connectivity

    @property
    def _boundary_weight(self) -> float:
        """The coupling for fields that penalise a boundary's length, not pairs of neighbours."""
        return self._total_coupling / 4

    def classify_window(self, window: BlockWindow) -> BlockPrediction:
        """Return the classes of the write region of `window`, and their confidence."""
        with window.timer.measure("field"):
            pixels = normalise_stain(window.pixels, self.stain_table)
            features = compute_colour_features(pixels, self.settings.colour_space)
            labels = self._label_features(features, window.read_box)

        def compute_confidence() -> Float32Array:
            sample_slices = window.uncertainty_slices
            logits = self._compute_logits(features, labels, sample_slices)
            return Calibration().compute_confidence(logits, labels[sample_slices])

        write_slices = window.write_region.slices
        return BlockPrediction(
            class_indices=labels[write_slices],
            compute_confidence=compute_confidence,
            compute_probabilities=lambda: compute_relative_softmax(
                self._compute_logits(features, labels, write_slices)
            ),
        )

    def _label_features(self, features: Float32Array, box: PixelBox) -> UInt8Array:
        """Label the (H, W, C) `features` of `box` with the kind of field that the settings name."""
        if self.settings.mixture == "fuzzy":
            return self._select_weighted_class(compute_memberships(features, self.mixture))
        if self.settings.field == "hidden":
            weight = min(self._boundary_weight, _MAX_HIDDEN_FIELD_WEIGHT)
            probabilities = hidden_fields(self.mixture.probabilities(features), weight=weight)
            return self._select_weighted_class(probabilities)
        if self.settings.field == "superpixels":
            return self._label_superpixels(features, box)
        guide = self._scale_by_noise(features) if self.settings.contrast else None
        site_ids = compute_position_ids(box.shape, top=box.top, left=box.left)
        field = self.mixture.field(features, guide=guide, colour_sigma=1)
        return self._solve_field(field, site_ids)

    def _label_superpixels(self, features: Float32Array, box: PixelBox) -> UInt8Array:
        size = self._superpixel_size
        regions = superpixels(self._scale_by_noise(features), size=size, colour_sigma=1)
        field = region_field(self.mixture.costs(features), regions, weight=self._boundary_weight)
        seed_box = box.scale_by(1 / size, 1 / size)
        site_ids = compute_position_ids(seed_box.shape, top=seed_box.top, left=seed_box.left)
        region_labels = self._solve_field(field, site_ids.ravel()[: field.shape[0]])
        return region_labels[regions]

    def _solve_field(self, field: Field, site_ids: Indices) -> UInt8Array:
        """Minimise the energy of `field`. `site_ids` make sampling independent of the blocks."""
        class_weights = self.settings.class_weights or None
        initial_labels = None
        if self.smooths_initial_labels:
            costs = field.costs
            if class_weights:
                costs = costs - np.log(class_weights, dtype=np.float32)
            initial_labels = smooth_labels(costs, self._total_coupling)
        return solve(
            field,
            initial=initial_labels,
            solver=self.solver,
            class_weights=class_weights,
            iterations=_GRAPH_CUT_CYCLES if self.solver == "graph-cut" else None,
            seed=self.settings.seed,
            site_ids=site_ids,
            workers=self.workers,
        )

    def _select_weighted_class(self, probabilities: Float32Array) -> UInt8Array:
        """Return the class with the highest of (H, W, K) `probabilities` times its weight."""
        class_weights = np.array(self.settings.class_weights or 1, np.float32)
        return (probabilities * class_weights).argmax(axis=2).astype(np.uint8)

    def _scale_by_noise(self, features: Float32Array) -> Float32Array:
        """Scale `features` so that the RMS distance between two pixels of one class is 1."""
        variance = np.trace(self.mixture.covariances, axis1=1, axis2=2).mean()
        return features / np.float32(np.sqrt(2 * variance))

    def _compute_logits(
        self, features: Float32Array, labels: UInt8Array, sample_slices: tuple[slice, slice]
    ) -> Float32Array:
        """Return the relative logits of each sampled pixel, given its colour and neighbours."""
        logits = -np.moveaxis(self.mixture.costs(features[sample_slices]), 2, 0)
        class_indices = np.arange(len(logits), dtype=np.uint8)[:, None, None]
        padded_labels = np.pad(labels, 1, mode="edge")
        neighbour_counts = np.zeros(logits.shape, np.uint8)
        for row, column in _NEIGHBOUR_OFFSETS[: self.mixture.connectivity]:
            neighbour_counts += padded_labels[row:, column:][sample_slices] == class_indices
        logits = logits + neighbour_counts * np.float32(self.mixture.coupling)
        return logits[1:] - logits[:1]
