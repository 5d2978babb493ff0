"""`fields.window_crf` in torch: for inference on a GPU, and as a differentiable layer.

"Relative logits" are (N, K - 1, H, W) tensors: the logits of classes 1 to K - 1, minus that of
class 0.
"""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pathseg.fields.dense.window_crf import compute_window_radius, compute_window_taps
from pathseg.settings.schema import LearnedCrfTerm, Matrix

_MAX_SQUARED_DISTANCE = 30.0  # smaller weights would be denormal, and slow


class _CropWindows(torch.autograd.Function):
    """Returns `padded[window]` for each window, and sums their gradients in a single tensor.

    Plain slicing would allocate a padded tensor for the gradient of every window.
    """

    @staticmethod
    def forward(context: Any, padded: Tensor, windows: list[Any]) -> tuple[Tensor, ...]:
        context.shape = padded.shape
        context.windows = windows
        return tuple(padded[window] for window in windows)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        total = gradients[0].new_zeros(context.shape)
        for window, gradient in zip(context.windows, gradients, strict=True):
            total[window].add_(gradient)
        return total, None


class WindowKernel:
    """A bilateral filter: a Gaussian window, weighted by the similarity of the guide's pixels.

    Parameters
    ----------
    guide : (N, C, H, W) tensor
        Features, already divided by their standard deviations.
    sigma : float
        Spatial standard deviation, in pixels of `guide`.
    """

    def __init__(self, guide: Tensor, sigma: float) -> None:
        offsets, log_weights = compute_window_taps(sigma)
        self._offsets = offsets.tolist()
        self._radius = compute_window_radius(sigma)
        self._weights = []
        neighbours = self._shift_by_offsets(guide)
        for log_weight, neighbour in zip(log_weights.tolist(), neighbours, strict=True):
            squared_distance = (neighbour - guide).square().sum(1, keepdim=True)
            squared_distance = squared_distance.clamp(max=_MAX_SQUARED_DISTANCE)
            self._weights.append((log_weight - squared_distance / 2).exp())
        self.weight_sums = self.filter(torch.ones_like(guide[:, :1]))

    def filter(self, planes: Tensor) -> Tensor:
        """Return the weighted sum of (N, C, H, W) `planes` over each window, not normalised."""
        total = planes.new_zeros(())
        for weight, neighbour in zip(self._weights, self._shift_by_offsets(planes), strict=True):
            total = torch.addcmul(total, weight, neighbour)
        return total

    def _shift_by_offsets(self, planes: Tensor) -> tuple[Tensor, ...]:
        """Return one zero-padded view of `planes` for each offset of the window."""
        radius = self._radius
        height, width = planes.shape[2:]
        windows = [
            np.s_[..., radius + y : radius + y + height, radius + x : radius + x + width]
            for y, x in self._offsets
        ]
        return _CropWindows.apply(functional.pad(planes, (radius,) * 4), windows)


class StackedWindowKernel:
    """`WindowKernel` with all offsets in one tensor, for training on a GPU.

    It launches a hundredth as many operations, and needs as many times more memory for each.
    """

    def __init__(self, guide: Tensor, sigma: float) -> None:
        offsets, log_weights = (
            torch.from_numpy(values).to(guide.device) for values in compute_window_taps(sigma)
        )
        radius = self._radius = compute_window_radius(sigma)
        height, width = guide.shape[2:]
        rows = torch.arange(height, device=guide.device)[:, None] + offsets[:, 0, None, None]
        columns = torch.arange(width, device=guide.device) + offsets[:, 1, None, None]
        self._padded_indices = (rows + radius) * (width + 2 * radius) + columns + radius
        differences = self._gather_neighbours(guide) - guide[:, :, None]
        squared_distances = differences.square().sum(1, keepdim=True)
        squared_distances = squared_distances.clamp(max=_MAX_SQUARED_DISTANCE)
        self._weights = (log_weights[:, None, None] - squared_distances / 2).exp()
        self.weight_sums = self.filter(torch.ones_like(guide[:, :1]))

    def filter(self, planes: Tensor) -> Tensor:
        """Return the weighted sum of (N, C, H, W) `planes` over each window, not normalised."""
        return (self._weights * self._gather_neighbours(planes)).sum(2)

    def _gather_neighbours(self, planes: Tensor) -> Tensor:
        """Return the (N, C, T, H, W) values of `planes` at each of the T offsets."""
        padded = functional.pad(planes, (self._radius,) * 4).flatten(2)
        indices = self._padded_indices.flatten().expand(*planes.shape[:2], -1)
        return padded.gather(2, indices).unflatten(2, self._padded_indices.shape)


class WindowCrf(nn.Module):
    """Unrolled mean-field inference, as a layer that maps relative logits to relative logits.

    Parameters
    ----------
    class_count, iterations : int
    weight : float
        Initial pairwise weight.
    sigma : float
        Spatial standard deviation, in pixels of the input.
    learned : collection of {"weights", "compatibility"}
        The trainable parameters: the pairwise weight, the label compatibility matrix, or both.
    """

    def __init__(
        self,
        *,
        class_count: int,
        weight: float,
        sigma: float,
        iterations: int,
        learned: Collection[LearnedCrfTerm] = (),
    ) -> None:
        super().__init__()
        self.sigma = sigma
        self.iterations = iterations
        self._learns_compatibility = "compatibility" in learned
        self.log_weight = nn.Parameter(
            torch.tensor(math.log(weight)), requires_grad="weights" in learned
        )
        # The difference from Potts compatibility. Checkpoints store it under this name.
        self.price_changes = nn.Parameter(
            torch.zeros(class_count, class_count), requires_grad=self._learns_compatibility
        )

    @property
    def compatibility_setting(self) -> Matrix | None:
        """The learned compatibility matrix, rounded for `model.toml`; None if it is not learned."""
        compatibility = self._compute_compatibility()
        if compatibility is None:
            return None
        return [[round(cost, 3) for cost in row] for row in compatibility.tolist()]

    def forward(self, unary: Tensor, guide: Tensor) -> Tensor:
        return run_mean_field(
            unary,
            guide,
            weight=self.log_weight.exp(),
            sigma=self.sigma,
            iterations=self.iterations,
            compatibility=self._compute_compatibility(),
        )

    def _compute_compatibility(self) -> Tensor | None:
        if not self._learns_compatibility:
            return None
        potts = 1 - torch.eye(len(self.price_changes), device=self.price_changes.device)
        return potts + (self.price_changes + self.price_changes.T) / 2


def run_mean_field(
    unary: Tensor,
    guide: Tensor,
    *,
    weight: Tensor,
    sigma: float,
    iterations: int,
    compatibility: Tensor | None,
) -> Tensor:
    """Refine the relative logits `unary` by mean-field inference, and return relative logits.

    `guide` and `sigma` are those of `WindowKernel`. The pairwise `weight` is a scalar or has one
    value per pixel. `compatibility` is (K, K), or None for the Potts model.
    """
    is_gpu_training = guide.is_cuda and torch.is_grad_enabled()
    kernel = (StackedWindowKernel if is_gpu_training else WindowKernel)(guide, sigma)
    normaliser = kernel.weight_sums.rsqrt()
    logits = unary
    for _ in range(iterations):
        if compatibility is not None:
            relative_costs = compatibility[:1] - compatibility[1:]
            messages = torch.einsum("kl,nlyx->nkyx", relative_costs, compute_probabilities(logits))
        else:
            log_partition = compute_log_partition(logits)
            messages = (logits - log_partition).exp() - (-log_partition).exp()
        logits = unary + weight * normaliser * kernel.filter(normaliser * messages)
    return logits


def compute_log_partition(relative_logits: Tensor) -> Tensor:
    """Return the (N, 1, H, W) logarithm of the softmax denominator, with class 0 at logit 0."""
    if relative_logits.shape[1] > 1:
        relative_logits = relative_logits.logsumexp(1, keepdim=True)
    return functional.softplus(relative_logits)


def compute_probabilities(relative_logits: Tensor) -> Tensor:
    """Return the (N, K, H, W) probabilities of all classes, including class 0."""
    log_partition = compute_log_partition(relative_logits)
    return torch.cat([-log_partition, relative_logits - log_partition], 1).exp()
