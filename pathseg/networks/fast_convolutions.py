"""Faster training of a MobileNet's convolutions on the CPU.

For 5 x 5 or strided depthwise kernels, oneDNN falls back to reference code that takes half of a
training step. A sum of shifted products is ten times faster. For 1 x 1 kernels and small batches,
torch multiplies one matrix per image. A single product for the batch is twice as fast.
"""

from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pathseg.networks.torch_compat import set_module_class


class _DepthwiseFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, image: Tensor, weight: Tensor, layer: nn.Conv2d) -> Tensor:
        context.save_for_backward(image, weight)
        context.layer = layer
        return functional.conv2d(
            image, weight, stride=layer.stride, padding=layer.padding, groups=layer.groups
        )

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        image, weight = context.saved_tensors
        layer = context.layer
        stride = layer.stride[0]

        dilated_gradient = torch.zeros_like(image)
        dilated_gradient[..., ::stride, ::stride] = output_gradient
        image_gradient = functional.conv2d(
            dilated_gradient, weight.flip(2, 3), padding="same", groups=layer.groups
        )

        padded = functional.pad(image, (layer.padding[0],) * 4).permute(0, 2, 3, 1)
        output_gradient = output_gradient.permute(0, 2, 3, 1)
        _, height, width, _ = output_gradient.shape
        tap_gradients = []
        for y, x in product(*map(range, layer.kernel_size)):
            tap_input = padded[:, y::stride, x::stride][:, :height, :width]
            tap_gradients.append((tap_input * output_gradient).flatten(0, 2).sum(0))
        return image_gradient, torch.stack(tap_gradients, 1).view(weight.shape), None


class _DepthwiseConv2d(nn.Conv2d):
    def forward(self, image: Tensor) -> Tensor:
        if self.training and image.is_cpu:
            return _DepthwiseFunction.apply(image, self.weight.to(image.dtype), self)
        return super().forward(image)


class _PointwiseConv2d(nn.Conv2d):
    def forward(self, image: Tensor) -> Tensor:
        if self.training and image.is_cpu:
            pixels = image.permute(0, 2, 3, 1)
            return functional.linear(pixels, self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)
        return super().forward(image)


def optimise_convolutions(network: nn.Module) -> None:
    """Give the slow convolutions of `network` their faster implementations, in place."""
    for layer in network.modules():
        if type(layer) is not nn.Conv2d:
            continue
        if _is_slow_depthwise(layer):
            set_module_class(layer, _DepthwiseConv2d)
        elif _is_pointwise(layer):
            set_module_class(layer, _PointwiseConv2d)


def _is_slow_depthwise(layer: nn.Conv2d) -> bool:
    return (
        layer.groups == layer.in_channels == layer.out_channels > 1
        and (layer.kernel_size, layer.stride) != ((3, 3), (1, 1))
        and layer.padding == (layer.kernel_size[0] // 2,) * 2
        and layer.padding_mode == "zeros"
        and layer.bias is None
        and layer.dilation == (1, 1)
    )


def _is_pointwise(layer: nn.Conv2d) -> bool:
    return (
        layer.kernel_size == layer.stride == (1, 1)
        and layer.padding == (0, 0)
        and layer.groups == 1
    )
