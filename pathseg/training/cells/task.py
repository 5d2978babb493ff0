"""The training task of a cell model, which `pathseg cells` runs."""

from pathseg.data.cell_dataset import CellSample
from pathseg.data.cell_examples import load_cell_examples
from pathseg.data.examples import compute_pixel_budget
from pathseg.data.samplers.base import VALIDATION_PIXEL_COUNT, CropSampler
from pathseg.data.samplers.cells import CellCropSampler
from pathseg.errors import UsageError
from pathseg.inference.bundle import Bundle
from pathseg.inference.metadata import FORMAT_VERSION, ModelMetadata
from pathseg.networks.nucleus_network import CELL_STRIDE, NucleusNetwork
from pathseg.networks.weights import load_weights
from pathseg.settings.loading import apply_overrides
from pathseg.settings.schema import CellSettings, Settings, TrainSettings
from pathseg.training.cells.learner import CellLearner
from pathseg.training.cells.plan import CellTrainingPlan
from pathseg.training.cells.pseudo_labels import create_pseudo_labeller
from pathseg.training.initialisation import apply_design, choose_design, seed_torch
from pathseg.training.tuning.cells import create_cell_tuners
from pathseg.training.tuning.tuner import Tuner, list_precisions
from pathseg.utils.threads import ThreadPool

# In pixels, up to a coarsest stride of `_HALO_STRIDE`. Classes need more context than outlines.
_OUTLINE_HALO = 32
_CLASS_HALO = 64
_HALO_STRIDE = 16
_CLASS_SETTING_NAMES = {
    "tissue_model",
    "score_weight",
    "region_weight",
    "tissue_compatibility",
    "neighbour_compatibility",
}


class CellTask:
    """Implements `TrainingTask` for `plan`. Constructing it builds the network."""

    tuning_phase = "fitting the watershed and the CRF"

    def __init__(self, plan: CellTrainingPlan, settings: Settings) -> None:
        self.plan = plan
        self.learner = _create_learner(plan)
        self.settings = settings

    def load_samplers(self) -> tuple[CropSampler, CropSampler]:
        """Return the training and validation samplers.

        The teacher, or else the parent, outlines the nuclei that have no outline. Only a teacher
        classifies those that have no class.
        """
        plan = self.plan
        settings = plan.train_settings
        labelling_bundle = plan.teacher or plan.parent
        pseudo_labeller = None
        if labelling_bundle:
            pseudo_labeller = create_pseudo_labeller(labelling_bundle, plan.class_names)

        def load_sampler(
            items: list[CellSample], sampler_settings: TrainSettings, max_pixel_count: float
        ) -> CropSampler:
            with ThreadPool(self.settings.workers) as pool:
                examples = load_cell_examples(
                    plan.dataset,
                    items,
                    finest_mpp=plan.mpp / settings.scale_range,
                    pseudo_labeller=pseudo_labeller,
                    adds_classes=plan.teacher is not None and len(plan.class_names) > 1,
                    derives_outlines=not labelling_bundle and not plan.has_outlines,
                    max_pixel_count=max_pixel_count,
                    parallel_map=pool.map,
                )
            return CellCropSampler(examples, sampler_settings, plan.dataset.mixture, mpp=plan.mpp)

        validation_settings = settings.model_copy(update={"scale_range": 1.0})
        return (
            load_sampler(plan.training_samples, settings, compute_pixel_budget(settings)),
            load_sampler(plan.validation_samples, validation_settings, VALIDATION_PIXEL_COUNT),
        )

    def build_metadata(self, *, has_int8: bool) -> ModelMetadata:
        """Return the contents of `model.toml`, with the parent's post-processing settings."""
        design = self.learner.network.design
        halo = _CLASS_HALO if len(self.plan.coloured_classes) > 1 else _OUTLINE_HALO
        return ModelMetadata(
            format_version=FORMAT_VERSION,
            domain=self.plan.train_settings.domain,
            encoder=design.encoder,
            classes=self.plan.coloured_classes,
            mpp=self.plan.mpp,
            stride=CELL_STRIDE,
            guide_stride=2,
            has_int8=has_int8,
            normalises_colours=True,
            halo=halo * max(1, design.coarsest_stride // _HALO_STRIDE),
            cells=apply_overrides(_get_inherited_settings(self.plan), self.settings.cells),
        )

    def create_tuners(self, bundle: Bundle, *, seconds: float) -> dict[str, Tuner]:
        """Predict the validation images in each precision. `seconds` does not limit them."""
        return create_cell_tuners(
            bundle,
            self.plan.dataset,
            self.plan.validation_samples,
            self.settings,
            precisions=list_precisions(bundle),
        )


def _get_inherited_settings(plan: CellTrainingPlan) -> CellSettings:
    """Return the parent's settings, except those of its CRF if the classes have changed."""
    if not (plan.parent and plan.parent.metadata.cells):
        return CellSettings()
    settings = plan.parent.metadata.cells
    if plan.parent.metadata.class_names == plan.class_names:
        return settings
    return settings.model_copy(update=CellSettings().model_dump(include=_CLASS_SETTING_NAMES))


def _create_learner(plan: CellTrainingPlan) -> CellLearner:
    design, encoder_weights = choose_design(plan.parent, plan.train_settings)
    seed_torch(plan.train_settings.seed)
    network = NucleusNetwork(
        design, class_count=len(plan.class_names), encoder_weights=encoder_weights
    )
    if network.tile_size:
        raise UsageError(
            f"{design.encoder} accepts only one input size. Choose a convolutional encoder.",
            parameter="train.encoder",
        )
    inherited_names = load_weights(network, plan.parent, plan.class_names) if plan.parent else set()
    settings = apply_design(plan.train_settings, design)
    return CellLearner(network, settings, inherited_names=inherited_names)
