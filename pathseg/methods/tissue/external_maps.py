"""The method of `refine`: other tools' score or label maps are the unaries of the dense CRF."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.slide_plan import NO_CLASS, BlockPrediction, BlockWindow, LabelPlan
from pathseg.errors import Parameter, UsageError
from pathseg.fields.dense.softmax import select_best_class
from pathseg.inference.classes import build_classes
from pathseg.inference.reliability import Calibration
from pathseg.inference.score_maps.class_matching import match_map_classes
from pathseg.inference.score_maps.encoding import detect_map_encoding
from pathseg.inference.score_maps.reader import MIN_LOG_PROBABILITY, ScoreMap, open_map
from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.base import Method, Planner
from pathseg.methods.devices import select_gpu
from pathseg.methods.tissue.dense_crf_stage import MAX_DENSE_SIGMA, DenseCrfStage
from pathseg.preprocessing.overview import read_thumbnail
from pathseg.settings.loading import apply_overrides
from pathseg.settings.schema import DenseSettings, Settings
from pathseg.slides.contrast_stretch import ContrastStretch
from pathseg.slides.errors import translate_read_errors
from pathseg.slides.label_alignment import check_orientation, check_single_scene
from pathseg.slides.opening import SlideSource
from pathseg.slides.slide import Slide
from pathseg.slides.view import SlideView
from pathseg.utils.geometry import PixelBox
from pathseg.utils.threads import MapFunction

if TYPE_CHECKING:
    from pathseg.networks.cuda import Gpu

logger = logging.getLogger(__name__)

# The default edge kernel was tuned on the validation split of ebhi-seg, where a longer range
# reduces accuracy however coarse the map is.
_MAX_SIGMA_UM = 7.0
_MIN_SIGMA_PIXELS = 5.0
_SIGMA_PER_MAP_PIXEL = 0.6  # a map's boundaries are seldom displaced by more of its own pixels

_ORIENTATION_CHECK_SIZE = 512
_NO_PREDICTION_SCORE = MIN_LOG_PROBABILITY + 0.01  # a pixel whose scores are all lower has no class
_BASE_BYTES_PER_PIXEL = 200
_BYTES_PER_PIXEL_AND_CLASS = 50


class _MapInput(NamedTuple):
    name: str  # for messages
    source: SlideSource
    weight: float  # those of all maps sum to 1


class _WeightedScores(NamedTuple):
    view: SlideView  # of a map's (H, W, K) log probabilities, on the analysis grid
    weight: float


class ExternalMapsMethod(Method):
    """Refines the weighted mean of the maps in `sources`, which are paths or arrays.

    The maps stay open until `close` is called.
    """

    accepts_any_channels = True
    accepted_settings = frozenset({"analysis_mpp", "refine", "dense", "maps"})
    display_name = "refine"

    def __init__(self, sources: Sequence[str | SlideSource], settings: Settings) -> None:
        if settings.refine == ["grid"]:
            raise UsageError(
                t"refine has no grid stage. Pass {Parameter('refine', 'dense')} or "
                t"{Parameter('refine', 'none')}."
            )
        self.settings = settings
        self._gpu = select_gpu(settings)
        self._map_inputs = _build_map_inputs(sources, settings.maps.weights)
        self._open_maps = ExitStack()

    @property
    def description(self) -> str:
        return f"Refining {', '.join(map_input.name for map_input in self._map_inputs)}."

    def prepare(
        self,
        inputs: Sequence[SlideInput],
        output_directory: Path | None,
        roi: shapely.Geometry | None,
        parallel_map: MapFunction,
    ) -> Planner:
        return _MapsPlanner(
            settings=self.settings,
            map_inputs=self._map_inputs,
            gpu=self._gpu,
            open_maps=self._open_maps,
            parallel_map=parallel_map,
        )

    def close(self) -> None:
        """Close the maps that plans have opened."""
        self._open_maps.close()


def _build_map_inputs(
    sources: Sequence[str | SlideSource], requested_weights: Sequence[float]
) -> list[_MapInput]:
    """Name the `sources`, check that their paths exist, and normalise their weights."""
    weights = np.array(requested_weights or [1] * len(sources), np.float32)
    if len(sources) == 0 or len(weights) != len(sources):
        raise UsageError(
            t"refine needs at least one map, and one number for each in "
            t"{Parameter('maps.weights')}; got {len(sources)} maps and {len(weights)} weights."
        )
    map_inputs = []
    for number, (source, weight) in enumerate(
        zip(sources, weights / weights.sum(), strict=True), 1
    ):
        if isinstance(source, np.ndarray):
            map_inputs.append(_MapInput(f"map {number}", source, weight))
            continue
        path = Path(source)
        if not path.exists():
            raise UsageError(f"{path}: no such file or directory. Check the path.")
        map_inputs.append(_MapInput(str(path), path, weight))
    return map_inputs


@dataclass(frozen=True, slots=True, kw_only=True)
class _MapsPlanner(Planner):
    settings: Settings
    map_inputs: Sequence[_MapInput]
    gpu: Gpu | None
    open_maps: ExitStack  # which the method closes
    parallel_map: MapFunction

    def plan(self, slide: Slide, slide_input: SlideInput) -> LabelPlan:
        check_single_scene(slide)
        settings = self.settings
        score_maps = [self._open_map(map_input, slide.box) for map_input in self.map_inputs]
        encodings = [score_map.encoding for score_map in score_maps]
        map_names = [map_input.name for map_input in self.map_inputs]
        class_mappings, class_names = match_map_classes(
            list(zip(map_names, encodings, strict=True)), settings.maps.class_names
        )
        finest_width = max(score_map.raster.box.width for score_map in score_maps)
        grid = AnalysisGrid.from_any_stain(
            slide, slide_input, settings, max_downsample=slide.box.width / finest_width
        )

        weighted_scores = []
        for map_input, score_map, class_mapping in zip(
            self.map_inputs, score_maps, class_mappings, strict=True
        ):
            log_probabilities = score_map.to_log_probabilities(
                class_mapping, len(class_names), settings.maps.confidence
            )
            view = SlideView(log_probabilities, grid.view.box)
            weighted_scores.append(_WeightedScores(view, map_input.weight))
            if score_map.raster.orientation != slide.orientation:
                with translate_read_errors(map_input.name):
                    check_orientation(
                        slide, _read_coarse_labels(view), score_map.raster.orientation
                    )

        stage = None
        if "dense" in settings.refine:
            stage = self._build_dense_stage(grid.mpp, grid.view.box.width / finest_width)
            stage.validate(len(class_names))
        stretch = None
        if slide.channels:
            thumbnail = read_thumbnail(grid.view, self.parallel_map)
            stretch = ContrastStretch.from_pixels(thumbnail.values)

        digest = hashlib.sha256(b"".join(encoding.digest for encoding in encodings)).hexdigest()
        kinds = [encoding.kind for encoding in encodings]
        sources = [map_input.source for map_input in self.map_inputs]
        bytes_per_pixel = _BASE_BYTES_PER_PIXEL + _BYTES_PER_PIXEL_AND_CLASS * len(class_names)
        return LabelPlan(
            grid=grid.limit_block_memory(bytes_per_pixel, settings),
            model_info={"name": "maps", "domain": f"given {', '.join(kinds)}", "sha256": digest},
            classes=build_classes(class_names),
            recorded_settings={
                "dense": stage.settings.model_dump(exclude_none=True) if stage else None,
                "maps": settings.maps.model_dump() | {"kind": kinds},
            },
            uses_gpu=stage is not None and stage.is_on_gpu,
            halo=2 * stage.halo if stage else 0,
            classify=partial(_classify_window, weighted_scores, stage, stretch),
            other_inputs=[source for source in sources if isinstance(source, Path)],
        )

    def _open_map(self, map_input: _MapInput, slide_box: PixelBox) -> ScoreMap:
        """Open a map of the slide with the level-0 extent `slide_box`, and detect its encoding."""
        raster = self.open_maps.enter_context(open_map(map_input.source, slide_box, map_input.name))
        with translate_read_errors(map_input.name):
            encoding = detect_map_encoding(raster, self.settings.maps.kind, self.parallel_map)
        logger.info("Read %s as %s.", map_input.name, encoding.kind)
        return ScoreMap(raster=raster, encoding=encoding)

    def _build_dense_stage(self, mpp: float, map_stride: float) -> DenseCrfStage:
        """Build the CRF for label pixels of `mpp` µm, `map_stride` of which span a map pixel."""
        sigma = min(_MAX_SIGMA_UM / mpp, _SIGMA_PER_MAP_PIXEL * map_stride, MAX_DENSE_SIGMA)
        defaults = DenseSettings(
            edge_weight=4,
            edge_sigma_um=max(_MIN_SIGMA_PIXELS, sigma) * mpp,
            smooth_sigma_um=mpp,
            colour_sigma=40,
            iterations=5,
        )
        return DenseCrfStage(apply_overrides(defaults, self.settings.dense), mpp, self.gpu)


def _read_coarse_labels(scores: SlideView) -> NDArray[np.intp]:
    """Return the highest-scoring class of each pixel of a thumbnail of `scores`."""
    box = scores.box.resize_by(min(1, _ORIENTATION_CHECK_SIZE / max(scores.box.shape)))
    labels: NDArray[np.intp] = SlideView(scores.slide, box).read(box).values.argmax(axis=2)
    return labels


def _classify_window(
    weighted_scores: Sequence[_WeightedScores],
    stage: DenseCrfStage | None,
    stretch: ContrastStretch | None,
    window: BlockWindow,
) -> BlockPrediction:
    """Fuse the maps and run any `stage`. `stretch` converts a slide's other channels to RGB."""
    with window.timer.measure("maps"):
        terms = (view.read(window.read_box).values * weight for view, weight in weighted_scores)
        scores = np.moveaxis(reduce(np.add, terms), 2, 0)
    with window.timer.measure("dense"):
        unary_logits = scores[1:] - scores[:1]
        logits = unary_logits
        if stage:
            rgb = stretch.convert_to_rgb(window.pixels) if stretch else window.pixels
            field = stage.build_field(rgb, class_count=len(scores))
            field.unary[:] = unary_logits
            logits = stage.solve(field)
        write_slices = window.write_region.slices
        class_indices = select_best_class(logits[:, *write_slices])
        step = window.uncertainty_step
        confidence = Calibration().compute_confidence(
            unary_logits[:, *window.uncertainty_slices], class_indices[::step, ::step]
        )
        best_scores = reduce(np.maximum, scores[:, *write_slices])
        class_indices[best_scores < _NO_PREDICTION_SCORE] = NO_CLASS
        return BlockPrediction(class_indices=class_indices, compute_confidence=lambda: confidence)
