"""Learning new classes from scribbles: a linear head on an encoder's features, then both CRFs."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pathseg.blocks.slide_plan import BlockWindow
from pathseg.errors import UsageError
from pathseg.inference.bundle import METADATA_FILE, WEIGHTS_FILES, Bundle, write_metadata
from pathseg.inference.classes import build_classes
from pathseg.inference.metadata import (
    FORMAT_VERSION,
    SIZE_MULTIPLE,
    UNSTATED_DOMAIN,
    ModelMetadata,
    build_default_crf_settings,
)
from pathseg.inference.model import (
    MIN_INPUT_SIDE,
    Model,
    Prediction,
    compute_patch_colours,
    pad_symmetric,
)
from pathseg.inference.onnx_runtime import load_graph
from pathseg.inference.reliability import ReliabilityMetadata
from pathseg.methods.tissue.crf_refinement import CrfRefinement
from pathseg.methods.tissue.network import NetworkMethod
from pathseg.results.workspace import is_result_directory
from pathseg.review.encoder import (
    FEATURE_STRIDE,
    FeatureEncoder,
    build_encoder_graph,
    select_encoder_bundle,
)
from pathseg.review.linear_head import LinearHead
from pathseg.review.marks import Mark, MarkFile, add_class_name
from pathseg.review.preview import PreviewOrHint, PreviewRenderer
from pathseg.review.session import ReviewSession
from pathseg.settings.schema import Settings
from pathseg.training.model_card import write_model_card
from pathseg.training.ood.encoder import DEFAULT_ENCODER_MODEL, build_ood_encoder
from pathseg.training.ood.fitting import (
    EXACT_ZOOM,
    OodPatches,
    fit_distribution,
    list_patch_counts,
    write_ood_detector,
)
from pathseg.training.ood.images import ImagePatches, draw_patches
from pathseg.training.staging import stage_bundle
from pathseg.typing import Float32Array, RgbImage
from pathseg.utils.geometry import PixelBox
from pathseg.utils.morphology import downsample_mask
from pathseg.utils.threads import ThreadPool

_MAX_EXAMPLES_PER_CLASS = 2000
_MAX_BLOCKS_PER_SCRIBBLE = 9
_REFERENCE_IMAGE_SIDE = 512
_TRAINING_PATCHES_PER_SLIDE = 96
_VALIDATION_PATCHES_PER_SLIDE = 12
_UNSUITABLE_SLIDE = "This slide cannot be taught on. Check that it has a pixel size."
_TOO_FEW_CLASSES = "Scribble on at least two classes."


class _BlockFeatures(NamedTuple):
    """The (h, w, channels) maps of one block, at `FEATURE_STRIDE`."""

    encoder_features: Float32Array
    patch_colours: Float32Array  # for the grid CRF


class _ScribbleExamples(NamedTuple):
    """The training examples under one scribble."""

    mark: Mark
    features: Float32Array  # (N, F)
    slide_patches: ImagePatches  # of the whole slide, for the out-of-distribution detector


class ScribbleClassifier:
    """Collects scribbles, from one slide or several, and fits a model to their features.

    Attributes
    ----------
    class_names : list of str
    scribbles : list of Mark
        Those on the current slide, in level-0 pixels.
    """

    def __init__(self) -> None:
        self.class_names: list[str] = []
        self.scribbles: list[Mark] = []
        self._mark_file: MarkFile | None = None
        self._examples_by_slide: dict[MarkFile | None, list[_ScribbleExamples]] = {}
        self._encoder_bundle = select_encoder_bundle(DEFAULT_ENCODER_MODEL)
        self._renderer: PreviewRenderer[_BlockFeatures] | None = None
        self._rendered_source: tuple[ReviewSession, Bundle] | None = None
        self._reference_image: RgbImage | None = None  # tissue near the last scribble
        self._slide_patches = ImagePatches({}, 0)

    @property
    def annotated_class_names(self) -> list[str]:
        """The classes that have at least one scribble."""
        annotated = {examples.mark.class_name for examples in self._examples}
        return [name for name in self.class_names if name in annotated]

    @property
    def _examples(self) -> list[_ScribbleExamples]:
        return list(chain.from_iterable(list(self._examples_by_slide.values())))

    @property
    def _precision(self) -> str:
        return "int8" if self._encoder_bundle.metadata.has_int8 else "float32"

    def add_class(self, name: str) -> None:
        """Add a class. Raises `UsageError` if `name` is blank, or in use in any letter case."""
        add_class_name(self.class_names, name)

    def set_slide(
        self, session: ReviewSession, model: str, pool: ThreadPool, mark_file: MarkFile
    ) -> None:
        """Take further scribbles on the slide of `session`, and restore those in `mark_file`.

        The encoder is that of `model` if it has a suitable one. It is fixed by the first scribble.
        """
        bundle = self._encoder_bundle if self._examples else select_encoder_bundle(model)
        if (session, bundle) == self._rendered_source:
            return
        self._encoder_bundle = bundle
        self._renderer = None
        self._rendered_source = None
        self.scribbles = []
        encoder = FeatureEncoder(bundle, self._precision)
        method = NetworkMethod(Model.from_bundle(bundle, self._precision), Settings())
        plan = method.plan(session.require_slide(), session.build_slide_input())
        # The taught model takes any modality, whatever the encoder's own model was trained on.
        # Its classes may differ only in the intensity of a stain, so that is not scaled.
        grid = replace(plan.grid, requires_brightfield=False, stain_density=None)
        plan = replace(plan, grid=grid)

        def compute_features(window: BlockWindow) -> _BlockFeatures:
            padded = pad_symmetric(window.pixels, multiple=SIZE_MULTIPLE, min_side=MIN_INPUT_SIDE)
            patch_colours = compute_patch_colours(padded, FEATURE_STRIDE)
            return _BlockFeatures(encoder.compute_features(padded), patch_colours)

        stored_marks = mark_file.read_marks()
        self._mark_file = mark_file
        self._renderer = PreviewRenderer(plan, compute_features, pool)
        self._rendered_source = (session, bundle)
        counts = list_patch_counts(_TRAINING_PATCHES_PER_SLIDE, is_fundus=bundle.metadata.is_fundus)
        counts[EXACT_ZOOM] = _VALIDATION_PATCHES_PER_SLIDE
        rng = np.random.default_rng(0)
        self._slide_patches = draw_patches(plan.grid, self._renderer.reader, counts, rng)
        examples = []
        for mark in stored_marks:
            with suppress(UsageError):  # it may lie on no tissue at this encoder's resolution
                examples.append(self._extract_examples(mark))
        names = [*self.class_names, *(mark.class_name for mark in stored_marks)]
        self.class_names = list(dict.fromkeys(names))
        self._examples_by_slide[mark_file] = examples
        self.scribbles = stored_marks

    def add_scribble(self, mark: Mark) -> None:
        """Add the tissue under `mark` as examples of its class, and store it."""
        examples = self._extract_examples(mark)
        self._store_scribbles([*self.scribbles, mark])
        self._examples_by_slide[self._mark_file].append(examples)

    def undo(self) -> None:
        """Remove the last scribble on the current slide, if there is one."""
        if self.scribbles:
            last_mark = self.scribbles[-1]
            self._store_scribbles(self.scribbles[:-1])
            examples = self._examples_by_slide[self._mark_file]
            if examples and examples[-1].mark is last_mark:
                examples.pop()

    def _store_scribbles(self, scribbles: list[Mark]) -> None:
        assert self._mark_file
        self._mark_file.write_marks(scribbles)
        self.scribbles = scribbles

    def _extract_examples(self, mark: Mark) -> _ScribbleExamples:
        renderer = self._renderer
        if renderer is None:
            raise UsageError(_UNSUITABLE_SLIDE)
        view = renderer.view
        stroke = mark.stroke.scale_down(view.downsample)
        blocks = renderer.list_blocks(stroke.box & view.box)
        if len(blocks) > _MAX_BLOCKS_PER_SCRIBBLE:
            raise UsageError("The scribble is too long. Zoom in, and draw again.")

        block_outputs = [part for block in blocks for part in renderer.get_block_outputs(block)]
        block_examples = []
        for loaded, features in block_outputs:
            read_box = loaded.window.read_box
            scribbled_tissue = stroke.rasterise(loaded.write_box) & loaded.analysis_mask
            mask = np.zeros(read_box.shape, np.bool_)
            mask[loaded.write_box.get_slices_in(read_box)] = scribbled_tissue
            positions = np.nonzero(downsample_mask(mask, FEATURE_STRIDE))
            block_examples.append(features.encoder_features[positions])
        if not any(map(len, block_examples)):
            raise UsageError("The scribble lies on no tissue. Draw on the tissue.")

        last_window = block_outputs[-1][0].window
        tissue = last_window.pixels[last_window.write_region.slices]
        self._reference_image = tissue[:_REFERENCE_IMAGE_SIDE, :_REFERENCE_IMAGE_SIDE].copy()
        return _ScribbleExamples(mark, np.concatenate(block_examples), self._slide_patches)

    def render_preview(self, visible_box: PixelBox) -> PreviewOrHint:
        """Fit the head, and label `visible_box`, which is in level-0 pixels."""
        if self._renderer is None:
            return _UNSUITABLE_SLIDE
        if len(self.annotated_class_names) < 2:
            return _TOO_FEW_CLASSES
        head = self._fit_head()

        def predict(features: _BlockFeatures) -> Prediction:
            scores = head.compute_logits(features.encoder_features)
            return Prediction(scores=scores, features=features.patch_colours)

        metadata = self._build_metadata()
        refinement = CrfRefinement.from_settings(metadata, Settings(), ReliabilityMetadata())
        return self._renderer.render(visible_box, refinement, predict, "taught")

    def save_model(self, output_directory: Path) -> Path:
        """Write a bundle, which needs neither torch nor napari to run, and return its directory."""
        if len(self.annotated_class_names) < 2:
            raise UsageError(_TOO_FEW_CLASSES)
        _check_model_directory(output_directory)
        head = self._fit_head()
        metadata = self._build_metadata()
        encoder_name = self._encoder_bundle.name
        training = f"a linear head on {encoder_name}, from {len(self._examples)} scribbles"
        with stage_bundle(output_directory, overwrite=False) as stage:
            for precision in {"float32", self._precision}:
                adapted_head = self._adapt_head(head, precision)
                graph = build_encoder_graph(self._encoder_bundle, precision, adapted_head)
                (stage.directory / WEIGHTS_FILES[precision]).write_bytes(graph)
            self._write_ood_detector(stage.directory)
            write_model_card(
                stage.directory,
                output_directory.resolve().name,
                metadata,
                {"training": training},
                credit=f"The encoder is that of `{encoder_name}`; see its card.",
                limits="It has seen only the scribbles, and has not been validated.",
            )
            write_metadata(metadata, stage.directory)
            return stage.publish().directory

    def _write_ood_detector(self, directory: Path) -> None:
        """Fit a detector on the slides that have scribbles, unless they have too little texture."""
        slides = list(dict.fromkeys(examples.slide_patches for examples in self._examples))
        is_fundus = self._encoder_bundle.metadata.is_fundus
        patches = OodPatches(training=slides, validation=slides, is_fundus=is_fundus)
        encoder = build_ood_encoder(self._encoder_bundle)
        if distribution := fit_distribution(load_graph(encoder), patches):
            distribution = distribution.model_copy(update={"accepts_dark_field": True})
            write_ood_detector(directory, encoder, distribution)

    def _fit_head(self) -> LinearHead:
        """Fit a head whose outputs are the `annotated_class_names`."""
        class_features = []
        for name in self.annotated_class_names:
            features = np.concatenate(
                [
                    examples.features
                    for examples in self._examples
                    if examples.mark.class_name == name
                ]
            )
            step = len(features) // _MAX_EXAMPLES_PER_CLASS + 1
            class_features.append(features[::step])
        class_count = len(class_features)
        class_indices = np.repeat(np.arange(class_count), list(map(len, class_features)))
        return LinearHead.fit(np.concatenate(class_features), class_indices, class_count)

    def _adapt_head(self, head: LinearHead, precision: str) -> LinearHead:
        """Convert `head` from the encoder that it was fitted on to the one at `precision`."""
        if precision == self._precision:
            return head
        assert self._reference_image is not None
        fitted_encoder = FeatureEncoder(self._encoder_bundle, self._precision)
        target_encoder = FeatureEncoder(self._encoder_bundle, precision)
        return head.adapt_to(
            fitted_encoder.compute_features(self._reference_image),
            target_encoder.compute_features(self._reference_image),
        )

    def _build_metadata(self) -> ModelMetadata:
        """Return the encoder's metadata with the annotated classes and default CRF settings."""
        annotated_names = self.annotated_class_names
        # Colours are assigned among all classes, so that they match the scribbles on screen.
        all_classes = build_classes(self.class_names)
        metadata = self._encoder_bundle.metadata.model_copy(
            update={
                "format_version": FORMAT_VERSION,
                "domain": UNSTATED_DOMAIN,
                "classes": [entry for entry in all_classes if entry.name in annotated_names],
                "glass_class": None,
                "unlabelled_class": None,
                "stain_density": None,
            }
        )
        return metadata.model_copy(update=build_default_crf_settings(metadata))


def suggest_model_directory(parent_directory: Path) -> Path:
    """Return the first of `my-model`, `my-model-2`, ... that is absent from `parent_directory`."""
    names = ("my-model" if number == 1 else f"my-model-{number}" for number in count(1))
    paths = (parent_directory.absolute() / name for name in names)
    return next(path for path in paths if not path.exists(follow_symlinks=False))


def _check_model_directory(output_directory: Path) -> None:
    """Raise `UsageError` if `output_directory` is a model or a result, or lies inside one."""
    resolved = output_directory.resolve()
    for directory in (resolved, resolved.parent):
        if (directory / METADATA_FILE).is_file():
            contents = "a model"
        elif is_result_directory(directory):
            contents = "a result"
        else:
            continue
        raise UsageError(
            f"{output_directory}: {directory} already holds {contents}. Choose a new directory "
            f"outside it, such as {suggest_model_directory(directory.parent)}.",
            parameter="output_directory",
        )
