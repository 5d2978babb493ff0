import numpy as np
import pytest
import torch

from pathseg.fields import window_crf
from pathseg.networks.crf_layer import StackedWindowKernel, WindowCrf, WindowKernel

pytestmark = pytest.mark.needs_torch


def convert_to_planes(image):
    return torch.from_numpy(image).permute(2, 0, 1)[None]


@pytest.mark.parametrize("learned", [[], ["compatibility"]])
def test_layer_equals_the_inference_crf(learned):
    logits, guide = np.random.default_rng(0).normal(size=(2, 20, 23, 3)).astype(np.float32)
    settings = {"weight": 2, "sigma": 2.5, "iterations": 2}
    layer = WindowCrf(class_count=3, learned=learned, **settings)
    if learned:
        layer.price_changes.data = torch.arange(9.0).reshape(3, 3).sin()
    expected = window_crf(
        logits, guide, colour_sigma=2, compatibility=layer.compatibility_setting, **settings
    )
    relative_logits = logits[..., 1:] - logits[..., :1]
    actual = layer(convert_to_planes(relative_logits), convert_to_planes(guide / 2))
    np.testing.assert_allclose(actual[0].detach().permute(1, 2, 0), expected[..., 1:], atol=0.05)


@pytest.mark.gpu
@pytest.mark.parametrize("sigma", [1.0, 2.9])
def test_stacked_kernel_equals_the_sequential_kernel(sigma):
    generator = torch.Generator().manual_seed(0)
    guide = torch.randn(2, 3, 9, 14, generator=generator, dtype=torch.float64).requires_grad_()
    planes = torch.randn(2, 4, 9, 14, generator=generator, dtype=torch.float64).requires_grad_()
    results = []
    for kernel_type in (WindowKernel, StackedWindowKernel):
        filtered = kernel_type(guide, sigma).filter(planes)
        results.append((filtered, *torch.autograd.grad(filtered.square().sum(), (guide, planes))))
    torch.testing.assert_close(*results)
