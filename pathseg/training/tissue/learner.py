"""A tissue network followed by its CRF layers. The loss supervises the output of every stage."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pathseg.data.partial_labels import LabelSets
from pathseg.inference.metadata import InputNormalisation, ModelKind, ModelMetadata
from pathseg.networks.architectures import (
    GUIDE_STRIDE,
    SCORE_STRIDE,
    Network,
    NetworkOutputs,
    combine_scores,
    resize_planes,
)
from pathseg.networks.crf_layer import WindowCrf, compute_probabilities
from pathseg.settings.schema import DenseSettings, GridSettings, Section, TrainSettings
from pathseg.training.learner import Learner, enable_mixed_precision
from pathseg.training.losses import (
    compute_class_fractions,
    compute_crf_loss,
    compute_cross_entropy,
    compute_dice_loss,
    distribute_labels,
)
from pathseg.training.tissue.teacher import Teacher
from pathseg.typing import UInt8Array

_CRF_ITERATIONS = 2
_GRID_WEIGHT = 2.0
_GRID_SIGMA = 3.0  # in cells of the score grid
_PATCH_GRID_SIGMA = 1.0  # in patches of a patch classifier
_DENSE_WEIGHT = 8.0
_DENSE_SIGMA = 5.8  # in pixels
_FULL_RESOLUTION_DENSE_WEIGHT = 2.0  # with `detail_stride` 1
_FULL_RESOLUTION_DENSE_SIGMA = 1.5
_COLOUR_SIGMA = 60.0
_GRID_LOG_TEMPERATURE = 0.5
_DENSE_LOG_TEMPERATURE_PER_WEIGHT = 0.2
_DENSE_BATCH_FRACTION = 1 / 3  # at stride 2, the dense CRF costs as much per image as the encoder
_COARSE_LOSS_WEIGHT = 0.2
_CRF_LOSS_RAMP_FRACTION = 0.4  # early in the training, the CRF loss would reinforce errors


class TissueLearner(Learner):
    """Trains a segmenter or a patch classifier through the grid CRF and the dense CRF.

    The targets are indices of `label_sets`. A `teacher` chooses among the classes that a partial
    label allows, and labels the unannotated pixels. `logit_offsets` has a value for each class.
    """

    def __init__(
        self,
        network: Network,
        settings: TrainSettings,
        *,
        label_sets: LabelSets,
        logit_offsets: Sequence[float],
        teacher: Teacher | None,
        inherited_names: Collection[str],
    ) -> None:
        class_count = label_sets.class_count
        super().__init__(
            network, settings, class_count=class_count, inherited_names=inherited_names
        )
        self._label_sets = label_sets
        self._logit_offsets = logit_offsets
        self._membership = torch.eye(class_count)
        # In a list, since a submodule would be trained, and stored in checkpoints.
        self._teachers = [teacher] if teacher else []
        design = network.design
        # At stride 2, the dense CRF costs a quarter of what it does at full resolution.
        self._loss_stride = design.patch_size or design.detail_stride or GUIDE_STRIDE
        is_full_resolution = self._loss_stride == 1
        dense_weight = _FULL_RESOLUTION_DENSE_WEIGHT if is_full_resolution else _DENSE_WEIGHT
        self._dense_sigma = _FULL_RESOLUTION_DENSE_SIGMA if is_full_resolution else _DENSE_SIGMA
        grid_sigma = _PATCH_GRID_SIGMA if design.patch_size else _GRID_SIGMA
        build_crf = partial(
            WindowCrf,
            class_count=class_count,
            iterations=_CRF_ITERATIONS,
            learned=settings.learn_crf,
        )
        self.grid = build_crf(weight=_GRID_WEIGHT, sigma=grid_sigma)
        self.dense = build_crf(weight=dense_weight, sigma=self._dense_sigma / self._loss_stride)
        self.log_colour_sigma = nn.Parameter(
            torch.tensor(_COLOUR_SIGMA).log(), requires_grad="weights" in settings.learn_crf
        )
        # Mean field is overconfident. Without temperatures, the loss would turn the CRFs off.
        self.log_temperatures = nn.Parameter(
            torch.tensor([_GRID_LOG_TEMPERATURE, _DENSE_LOG_TEMPERATURE_PER_WEIGHT * dense_weight])
        )

    @override
    def forward(self, image: Tensor, targets: Tensor, progress: float = 1.0) -> Tensor:
        stride = self._loss_stride
        has_crfs = progress >= self.settings.crf_start
        guide_fraction = _DENSE_BATCH_FRACTION * min(stride, 2) / 2 if has_crfs else 0
        guide_count = max(1, round(len(image) * guide_fraction))
        outputs = self._run_network(image, guide_count)
        label_count = len(self._membership)
        label_fractions = compute_class_fractions(targets, label_count, stride)
        size = label_fractions.shape[2:]
        grid_scale, dense_scale = (-self.log_temperatures).exp()

        scores = outputs["scores"]
        detail = outputs.get("detail")
        network_logits = combine_scores(scores, detail, size)
        teacher_probabilities = None
        for teacher in self._teachers:
            teacher_probabilities = teacher(image, compute_probabilities(network_logits.detach()))

        def pair_with_targets(logits: Tensor, fractions: Tensor) -> tuple[Tensor, Tensor]:
            return logits, self._compute_class_targets(fractions, logits, teacher_probabilities)

        stages = [pair_with_targets(network_logits, label_fractions)]
        if has_crfs and "grid" in self.network.design.crf_layers:
            scores = self.grid(scores, outputs["features"])
            grid_logits = combine_scores(scores, detail, size)
            stages.append(pair_with_targets(grid_logits * grid_scale, label_fractions))
        if has_crfs and "guide" in outputs:
            dense_logits = self._apply_dense_crf(image, scores, detail, outputs["guide"])
            dense_targets = targets[:guide_count, ::stride, ::stride]
            dense_fractions = compute_class_fractions(dense_targets, label_count, 1)
            stages.append(pair_with_targets(dense_logits * dense_scale, dense_fractions))

        terms = [compute_cross_entropy(*stage) for stage in stages]
        if self.settings.dice_loss:
            terms += [self.settings.dice_loss * compute_dice_loss(*stage) for stage in stages]
        loss = torch.stack(terms).sum() / len(stages)
        if detail is not None:
            _, class_fractions = stages[0]
            coarse_fractions = functional.avg_pool2d(class_fractions, SCORE_STRIDE // stride)
            coarse_loss = compute_cross_entropy(outputs["scores"], coarse_fractions)
            loss = loss + _COARSE_LOSS_WEIGHT * coarse_loss
        if self.settings.crf_loss:
            weight = self.settings.crf_loss * min(1.0, progress / _CRF_LOSS_RAMP_FRACTION)
            loss = loss + weight * compute_crf_loss(network_logits, image)
        return loss

    @override
    def classify(self, image: Tensor) -> Tensor:
        outputs = self._run_network(image, guide_count=1)
        relative_logits = combine_scores(outputs["scores"], outputs.get("detail"), image.shape[2:])
        return functional.pad(relative_logits, (0, 0, 0, 0, 1, 0)).argmax(1)

    @override
    def resolve_truth(self, labels: UInt8Array, predicted: UInt8Array) -> UInt8Array:
        return self._label_sets.resolve(labels, predicted)

    @override
    def move_to(self, device: torch.device) -> None:
        """Also read the label sets, which are complete only once the examples are loaded."""
        super().move_to(device)
        self._membership = torch.from_numpy(self._label_sets.build_membership_matrix())
        self._membership = self._membership.to(device, torch.float32)
        for teacher in self._teachers:
            teacher.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @override
    def finalise_network(self, images: Iterable[Tensor]) -> None:
        """Update the batch normalisation statistics, and add the offsets to the logits."""
        torch.optim.swa_utils.update_bn(images, _NetworkPass(self))
        bias = self.network.get_parameter("scores.bias").detach()
        bias += bias.new_tensor(self._logit_offsets)

    def export_crf_settings(self, metadata: ModelMetadata) -> dict[str, Section]:
        """Return the settings of the trained CRF layers by stage, in the units of `metadata`."""
        pixel_size = metadata.label_pixel_size
        crf_layers = self.network.design.crf_layers
        settings_by_stage: dict[str, Section] = {}
        if "grid" in crf_layers:
            settings_by_stage["grid"] = GridSettings(
                weight=_convert_log_parameter(self.grid.log_weight),
                sigma_um=round(self.grid.sigma * metadata.stride * pixel_size, 3),
                compatibility=self.grid.compatibility_setting,
            )
        if "dense" in crf_layers and metadata.kind is ModelKind.SEGMENTER:
            settings_by_stage["dense"] = DenseSettings(
                edge_weight=_convert_log_parameter(self.dense.log_weight),
                edge_sigma_um=round(self._dense_sigma * pixel_size, 3),
                colour_sigma=_convert_log_parameter(self.log_colour_sigma),
                smooth_sigma_um=pixel_size,
                compatibility=self.dense.compatibility_setting,
            )
        return settings_by_stage

    def _compute_class_targets(
        self, label_fractions: Tensor, logits: Tensor, teacher_probabilities: Tensor | None
    ) -> Tensor:
        """Convert (N, L, H, W) `label_fractions` to the class fractions that `logits` learn."""
        if teacher_probabilities is None:
            if len(self._membership) == self.class_count:
                return label_fractions
            probabilities = compute_probabilities(logits.detach())
            return distribute_labels(label_fractions, self._membership, probabilities)
        probabilities = teacher_probabilities[: len(logits)]
        unannotated_fraction = 1 - label_fractions.sum(1, keepdim=True)
        class_fractions = distribute_labels(label_fractions, self._membership, probabilities)
        return class_fractions + unannotated_fraction * probabilities

    def _run_network(self, image: Tensor, guide_count: int) -> NetworkOutputs:
        """Return the network's outputs in float32, with `scores` and `detail` relative to class 0.

        Only the first `guide_count` images get a `guide`.
        """
        patch_size = self.network.design.patch_size
        with enable_mixed_precision(image.device):
            if patch_size:
                outputs = _classify_patches(self.network, image, patch_size)
            else:
                outputs = self.network(image, guide_count)
        outputs = {name: output.float().contiguous() for name, output in outputs.items()}
        for name in ("scores", "detail"):
            if name in outputs:
                outputs[name] = outputs[name][:, 1:] - outputs[name][:, :1]
        return outputs

    def _apply_dense_crf(
        self, image: Tensor, scores: Tensor, detail: Tensor | None, guide: Tensor
    ) -> Tensor:
        """Return relative logits at the loss stride, for the images that have a `guide`."""
        guide_count = len(guide)
        size = image.shape[2:]
        subsample = np.s_[..., :: self._loss_stride, :: self._loss_stride]
        unary = resize_planes(scores[:guide_count], size)[subsample]
        if detail is not None:
            unary = unary + resize_planes(detail[:guide_count], size)[subsample]
        colour_scale = InputNormalisation().scale / self.log_colour_sigma.exp()
        colours = image[:guide_count][subsample] * colour_scale
        features = torch.cat([resize_planes(guide, size)[subsample], colours], 1).contiguous()
        return self.dense(unary.contiguous(), features)


class _NetworkPass(nn.Module):
    """Runs every layer of a learner's network on a whole batch, as `update_bn` requires."""

    def __init__(self, learner: TissueLearner) -> None:
        super().__init__()
        self.learner = learner

    def forward(self, image: Tensor) -> NetworkOutputs:
        return self.learner._run_network(image, guide_count=len(image))


def _classify_patches(network: Network, image: Tensor, patch_size: int) -> NetworkOutputs:
    """Run a patch classifier on each patch of `image`, and arrange its outputs as maps."""
    patches = image.permute(0, 2, 3, 1)
    patches = patches.unflatten(2, (-1, patch_size)).unflatten(1, (-1, patch_size)).transpose(2, 3)
    grid_shape = patches.shape[:3]  # images, rows, columns
    outputs = network(patches.flatten(0, 2).permute(0, 3, 1, 2))
    return {
        name: output.flatten(1).unflatten(0, grid_shape).permute(0, 3, 1, 2)
        for name, output in outputs.items()
    }


def _convert_log_parameter(logarithm: Tensor) -> float:
    return round(logarithm.exp().item(), 2)
