"""The losses of a nucleus network. `pathseg.data.cell_targets` computes its targets."""

from collections.abc import Collection, Iterable
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from pathseg.data.cell_targets import TargetChannel
from pathseg.networks.architectures import SCORE_STRIDE, Network, NetworkOutputs
from pathseg.networks.nucleus_network import CELL_STRIDE
from pathseg.settings.schema import TrainSettings
from pathseg.training.learner import Learner, enable_mixed_precision
from pathseg.training.losses import (
    compute_class_fractions,
    compute_crf_loss,
    compute_cross_entropy,
    compute_dice_loss,
)

_DEPTH_WEIGHT = 4.0
_DIRECTION_WEIGHT = 2.0
_CLASS_WEIGHT = 0.5
_REGION_WEIGHT = 0.2
_DIRECTION_SMOOTHING_PIXELS = 100  # added to the denominator, for crops with few nuclei
_BATCH_NORM_MOMENTUM = 0.02
_BATCH_NORM_FREEZE_PROGRESS = 0.35
_MIN_STABLE_BATCH_SIZE = 48
_REGION_WINDOW = 13  # a region score predicts the classes in this square, at `SCORE_STRIDE`


class CellLearner(Learner):
    """Trains a `NucleusNetwork`. Its learning curve scores nucleus against background."""

    def __init__(
        self, network: Network, settings: TrainSettings, *, inherited_names: Collection[str]
    ) -> None:
        super().__init__(network, settings, class_count=2, inherited_names=inherited_names)
        batch_norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
        for batch_norm in batch_norms:
            batch_norm.momentum = _BATCH_NORM_MOMENTUM
        # The statistics of a few very different crops vary widely, and a network that relies on
        # them misses faint nuclei later. So they are frozen for most of such a training.
        self._frozen_norms = batch_norms if settings.batch_size < _MIN_STABLE_BATCH_SIZE else []

    @override
    def forward(self, image: Tensor, targets: Tensor, progress: float = 1.0) -> Tensor:
        for batch_norm in self._frozen_norms:
            batch_norm.training = self.training and progress <= _BATCH_NORM_FREEZE_PROGRESS
        outputs = self._run_network(image)
        targets = targets.permute(0, 3, 1, 2).contiguous()
        loss = _compute_shape_loss(outputs["shapes"], targets)
        loss = loss + _DIRECTION_WEIGHT * _compute_direction_loss(outputs["centres"], targets)
        if "scores" in outputs:
            loss = loss + _compute_class_loss(outputs, targets, self.settings.balanced_share)
        if self.settings.crf_loss:  # it is phased in, since it would reinforce early errors
            crf_loss = compute_crf_loss(outputs["shapes"][:, :1], image)
            loss = loss + self.settings.crf_loss * progress * crf_loss
        return loss

    @override
    def classify(self, image: Tensor) -> Tensor:
        return (self._run_network(image)["shapes"][:, 0] > 0).to(torch.uint8)

    @override
    def finalise_network(self, images: Iterable[Tensor]) -> None:
        """Do nothing: the running statistics are frozen, or average many large batches."""

    def _run_network(self, image: Tensor) -> NetworkOutputs:
        """Return the network's outputs in float32, with `shapes` unpacked to full resolution.

        `shapes` then has shape (N, 2, H, W): for each pixel, the logit of the foreground and that
        of the normalised distance to the nucleus boundary.
        """
        with enable_mixed_precision(image.device):
            outputs = self.network(image)
        outputs = {name: output.float().contiguous() for name, output in outputs.items()}
        return outputs | {"shapes": functional.pixel_shuffle(outputs["shapes"], 2)}


def _compute_shape_loss(shapes: Tensor, targets: Tensor) -> Tensor:
    """Return the weighted sum of the losses on the foreground and on the depth."""
    weights = targets[:, TargetChannel.SHAPE_WEIGHT].float()
    fractions = compute_class_fractions(targets[:, TargetChannel.FOREGROUND], 2, 1)
    cross_entropy = compute_cross_entropy(shapes[:, :1], fractions * weights[:, None])
    depth_losses = functional.binary_cross_entropy_with_logits(
        shapes[:, 1], targets[:, TargetChannel.DEPTH] / 255, reduction="none"
    )
    depth_loss = (depth_losses * weights).sum() / (weights.sum() + 1)
    return cross_entropy + compute_dice_loss(shapes[:, :1], fractions) + _DEPTH_WEIGHT * depth_loss


def _compute_direction_loss(centres: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared error of `centres`, which has stride 2, inside the nuclei."""
    encoded = targets[:, TargetChannel.DIRECTION_X : TargetChannel.DIRECTION_Y + 1]
    is_inside = functional.avg_pool2d((encoded[:, 0] > 0).float(), 2) == 1
    true_directions = functional.avg_pool2d((encoded.float() - 128) / 127, 2)
    squared_errors = (centres - true_directions).square().sum(1)
    return (squared_errors * is_inside).sum() / (is_inside.sum() + _DIRECTION_SMOOTHING_PIXELS)


def _compute_class_loss(outputs: NetworkOutputs, targets: Tensor, balance: float) -> Tensor:
    """Return the weighted sum of the cross-entropies of `scores` and of `region`.

    A class is weighted by its frequency in the batch, to the power of minus `balance`.
    """
    scores = outputs["scores"]
    region = outputs["region"]
    one_hot = compute_class_fractions(targets[:, TargetChannel.CLASS], scores.shape[1], 1)
    weights = targets[:, TargetChannel.CLASS_WEIGHT, None].float()
    cell_fractions = functional.avg_pool2d(one_hot * weights, CELL_STRIDE)
    # The weights of one nucleus now sum to about 255.
    nucleus_counts = cell_fractions.sum((0, 2, 3), keepdim=True) / 255 + 1
    cell_fractions = cell_fractions * (nucleus_counts / nucleus_counts.sum()) ** -balance
    region_fractions = functional.avg_pool2d(cell_fractions, SCORE_STRIDE // CELL_STRIDE)
    region_fractions = functional.avg_pool2d(
        region_fractions, _REGION_WINDOW, stride=1, padding=_REGION_WINDOW // 2
    )
    cell_loss = compute_cross_entropy(scores[:, 1:] - scores[:, :1], cell_fractions)
    region_loss = compute_cross_entropy(region[:, 1:] - region[:, :1], region_fractions)
    return _CLASS_WEIGHT * cell_loss + _REGION_WEIGHT * region_loss
