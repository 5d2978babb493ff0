"""Losses on (N, K - 1, H, W) logits relative to class 0.

`class_fractions` is (N, K, H, W): the fraction of each pixel that belongs to each class. It is all
zero for an unannotated pixel, which then adds nothing to a loss.
"""

import torch
from torch import Tensor
from torch.nn import functional

from pathseg.inference.metadata import InputNormalisation
from pathseg.networks.crf_layer import WindowKernel, compute_log_partition, compute_probabilities

_MIN_PROBABILITY = 1e-12
_CRF_LOSS_STRIDE = 2
_CRF_LOSS_SIGMA = 1.5  # in pixels at that stride
_CRF_LOSS_COLOUR_SIGMA = 20.0


def compute_class_fractions(masks: Tensor, class_count: int, stride: int) -> Tensor:
    """Return the fraction of each class in each square of `stride` pixels of (N, H, W) `masks`.

    An index of `class_count` or more counts for no class.
    """
    # Counting is much faster than pooling a one-hot plane for each of many partial labels.
    indices = functional.pixel_unshuffle(masks[:, None], stride).long().clamp(max=class_count)
    image_count, pixel_count, height, width = indices.shape
    fractions = torch.zeros(image_count, class_count + 1, height, width, device=masks.device)
    increments = fractions.new_full((), 1 / pixel_count).expand(indices.shape)
    return fractions.scatter_add_(1, indices, increments)[:, :class_count]


def distribute_labels(label_fractions: Tensor, membership: Tensor, probabilities: Tensor) -> Tensor:
    """Divide each label's fraction among its classes, in proportion to their `probabilities`.

    `label_fractions` is (N, L, H, W). The (L, K) `membership` is 1 where a label allows a class. If
    the (N, K, H, W) `probabilities` are the model's own, the cross-entropy against the result has
    the gradient of the partial label's negative log-likelihood.
    """
    probabilities = probabilities.detach().clamp(min=_MIN_PROBABILITY)
    label_probabilities = torch.einsum("lk,nkyx->nlyx", membership, probabilities)
    ratios = label_fractions / label_probabilities
    return probabilities * torch.einsum("lk,nlyx->nkyx", membership, ratios)


def compute_cross_entropy(relative_logits: Tensor, class_fractions: Tensor) -> Tensor:
    """Return the mean cross-entropy over the annotated pixels."""
    true_logit_sum = (relative_logits * class_fractions[:, 1:]).sum()
    annotated_fraction = class_fractions.sum(1, keepdim=True)
    log_partition_sum = (annotated_fraction * compute_log_partition(relative_logits)).sum()
    return (log_partition_sum - true_logit_sum) / (annotated_fraction.sum() + 1)


def compute_dice_loss(relative_logits: Tensor, class_fractions: Tensor) -> Tensor:
    """Return 1 minus the mean soft Dice of the classes, over the annotated pixels."""
    predicted = compute_probabilities(relative_logits) * class_fractions.sum(1, keepdim=True)
    products = predicted * class_fractions
    sums = predicted + class_fractions
    intersection = products.sum((0, 2, 3))
    total_area = sums.sum((0, 2, 3))
    return 1 - ((2 * intersection + 1) / (total_area + 1)).mean()


def compute_crf_loss(relative_logits: Tensor, image: Tensor) -> Tensor:
    """Return the dense CRF's Potts energy: how much nearby pixels of similar colour disagree [1]_.

    It needs no labels, so it propagates those of scribbles and points to the edges in `image`.

    References
    ----------
    .. [1] Tang, Perazzi, Djelouah, Ben Ayed, Schroers and Boykov, ECCV 2018. :arXiv:`1803.09569`
    """
    colours = functional.avg_pool2d(image, _CRF_LOSS_STRIDE).contiguous()
    pooled_logits = functional.interpolate(relative_logits, colours.shape[2:], mode="area")
    probabilities = compute_probabilities(pooled_logits)
    with torch.no_grad():  # the kernel is symmetric, so the other half of the gradient is the same
        colours *= InputNormalisation().scale / _CRF_LOSS_COLOUR_SIGMA
        kernel = WindowKernel(colours, _CRF_LOSS_SIGMA)
        neighbour_disagreement = kernel.filter(1 - probabilities) / kernel.weight_sums.mean()
    return (probabilities * neighbour_disagreement).sum(1).mean()
