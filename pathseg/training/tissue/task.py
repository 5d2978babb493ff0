"""The training task of a tissue model: a segmenter or a patch classifier, with its CRFs."""

from typing import Any

from pathseg.data.examples import compute_pixel_budget
from pathseg.data.samplers.base import VALIDATION_PIXEL_COUNT, CropSampler
from pathseg.data.samplers.tissue import TissueCropSampler
from pathseg.data.tissue_dataset import TissueSample
from pathseg.data.tissue_examples import load_tissue_examples
from pathseg.errors import UsageError
from pathseg.inference.bundle import Bundle
from pathseg.inference.metadata import (
    FORMAT_VERSION,
    MIN_HALO,
    PATCH_STRIDE,
    SIZE_MULTIPLE,
    ModelMetadata,
    build_default_crf_settings,
)
from pathseg.inference.model import Model
from pathseg.methods.tissue.network import NetworkMethod
from pathseg.networks.architectures import GUIDE_STRIDE, SCORE_STRIDE, Network, build_network
from pathseg.networks.design import NetworkDesign
from pathseg.networks.weights import load_weights
from pathseg.settings.error_messages import validate_values
from pathseg.settings.schema import Settings, TrainSettings
from pathseg.training.initialisation import apply_design, choose_design, seed_torch
from pathseg.training.tissue.learner import TissueLearner
from pathseg.training.tissue.plan import TissueTrainingPlan
from pathseg.training.tissue.teacher import Teacher
from pathseg.training.tuning.tissue import TissueTuner, predict_validation_blocks
from pathseg.training.tuning.tuner import Tuner, list_precisions

_CROP_SIZE_PER_HALO = 3
_MIN_SEGMENTER_HALO = 64  # label pixels
_MIN_CRF_PATCHES = 3  # along each side of a crop, so that a patch can have neighbours all round


class TissueTask:
    """Implements `TrainingTask` for `plan`. Constructing it builds the network."""

    tuning_phase = "fitting the CRFs"

    def __init__(self, plan: TissueTrainingPlan, settings: Settings) -> None:
        self.plan = plan
        self.learner = _create_learner(plan)
        self.settings = settings

    def load_samplers(self) -> tuple[CropSampler, CropSampler]:
        """Return the training and validation samplers."""
        settings = self.learner.settings
        training_sampler = self._load_sampler(
            self.plan.training_samples, settings, compute_pixel_budget(settings)
        )
        validation_sampler = self._load_sampler(
            self.plan.validation_samples,
            settings.model_copy(update={"scale_range": 1.0, "balanced_share": 0.0}),
            VALIDATION_PIXEL_COUNT,
        )
        return training_sampler, validation_sampler

    def build_metadata(self, *, has_int8: bool) -> ModelMetadata:
        """Return the contents of `model.toml`, with the CRF settings that were trained with."""
        settings = self.learner.settings
        network = self.learner.network
        design = network.design
        resolution = self.plan.resolution
        stride = PATCH_STRIDE if design.patch_size else SCORE_STRIDE
        label_mpp = resolution.mpp * (design.patch_size or stride) / stride
        values: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "domain": settings.domain,
            "encoder": design.encoder,
            "classes": self.plan.coloured_classes,
            "glass_class": settings.glass_class,
            "unlabelled_class": self.plan.unlabelled_class,
            "mpp": None if resolution.field_diameter else label_mpp,
            "field_diameter": resolution.field_diameter,
            "stride": stride,
            "guide_stride": design.detail_stride or GUIDE_STRIDE,
            "dense_stride": _choose_dense_stride(design, len(self.plan.class_names)),
            "halo": _choose_halo(design, settings.crop_size),
            "patch_size": design.patch_size,
            "tile_size": None if design.patch_size else network.tile_size,
            "size_multiple": _get_size_multiple(design),
            "has_int8": has_int8,
            "normalises_colours": not (resolution.field_diameter or settings.keep_colours),
            "stain_density": settings.stain_density,
        }
        metadata = validate_values(ModelMetadata, values, "the training settings")
        crf_settings = build_default_crf_settings(metadata)
        crf_settings |= self.learner.export_crf_settings(metadata)
        return metadata.model_copy(update=crf_settings)

    def create_tuners(self, bundle: Bundle, *, seconds: float) -> dict[str, Tuner]:
        """Predict as many validation blocks as `seconds` of tuning can use, in each precision."""
        unrefined_settings = self.settings.model_copy(update={"refine": []})
        tuners: dict[str, Tuner] = {}
        for precision in list_precisions(bundle):
            method = NetworkMethod(Model.from_bundle(bundle, precision), unrefined_settings)
            blocks = predict_validation_blocks(
                method, self.plan.dataset, self.plan.validation_samples, seconds=seconds
            )
            tuners[precision] = TissueTuner(blocks, self.settings)
        return tuners

    def _load_sampler(
        self, items: list[TissueSample], settings: TrainSettings, max_pixel_count: float
    ) -> CropSampler:
        resolution = self.plan.resolution
        examples = load_tissue_examples(
            self.plan.dataset, items, resolution, self.settings, max_pixel_count=max_pixel_count
        )
        return TissueCropSampler(
            examples, settings, mpp=resolution.mpp, datasets=self.plan.dataset.mixture
        )


def _create_learner(plan: TissueTrainingPlan) -> TissueLearner:
    design, encoder_weights = choose_design(plan.parent, plan.train_settings)
    if design.patch_size and (design.detail_stride or design.wide_context):
        raise UsageError(
            "a patch classifier supports neither train.detail_stride nor train.wide_context. "
            "Omit them, or omit train.patch_size.",
            parameter="train.patch_size",
        )
    seed_torch(plan.train_settings.seed)
    class_count = len(plan.class_names)
    network = build_network(design, class_count=class_count, encoder_weights=encoder_weights)
    tile_size = network.tile_size
    if tile_size and (design.wide_context or design.patch_size not in {None, tile_size}):
        raise UsageError(
            f"{design.encoder} accepts only inputs of {tile_size} px. Set train.patch_size to "
            "that or omit it, and omit train.wide_context.",
            parameter="train.patch_size",
        )
    inherited_names = load_weights(network, plan.parent, plan.class_names) if plan.parent else set()
    implied_values = {
        "crop_size": _choose_crop_size(network, plan.train_settings.crop_size),
        "fundus": bool(plan.resolution.field_diameter),
    }
    settings = apply_design(plan.train_settings, design).model_copy(update=implied_values)
    return TissueLearner(
        network,
        settings,
        label_sets=plan.dataset.label_sets,
        logit_offsets=[settings.logit_offsets.get(name, 0) for name in plan.class_names],
        teacher=Teacher(plan.teacher, plan.dataset) if plan.teacher else None,
        inherited_names=inherited_names,
    )


def _choose_crop_size(network: Network, requested_size: int) -> int:
    """Round `requested_size` down to a crop size that `network` accepts, or up to the smallest."""
    design = network.design
    if design.patch_size:
        min_patch_count = _MIN_CRF_PATCHES if "grid" in design.crf_layers else 1
        return max(requested_size // design.patch_size, min_patch_count) * design.patch_size
    size_multiple = _get_size_multiple(design)
    size = network.tile_size or requested_size
    return max(size // size_multiple, 1) * size_multiple


def _choose_halo(design: NetworkDesign, crop_size: int) -> int:
    """Return the halo in label pixels. A segmenter uses only the context that its crops gave it."""
    if design.patch_size:
        return MIN_HALO
    halo = max(
        _MIN_SEGMENTER_HALO, crop_size // _CROP_SIZE_PER_HALO // SIZE_MULTIPLE * SIZE_MULTIPLE
    )
    return 2 * halo if design.wide_context else halo


def _choose_dense_stride(design: NetworkDesign, class_count: int) -> int:
    """Return 2 if the dense CRF would be slower than the network, and no fine detail is scored."""
    is_coarse = not design.detail_stride and not design.patch_size
    return GUIDE_STRIDE if is_coarse and class_count > 2 else 1


def _get_size_multiple(design: NetworkDesign) -> int:
    """Return what an input's sides must be divisible by. The wide branch halves its input."""
    return 2 * SIZE_MULTIPLE if design.wide_context else SIZE_MULTIPLE
