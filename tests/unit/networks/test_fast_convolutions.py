import pytest
import torch

from pathseg.networks.fast_convolutions import optimise_convolutions

pytestmark = pytest.mark.needs_torch


@pytest.mark.parametrize(("kernel_size", "stride"), [(5, 1), (5, 2), (3, 2)])
def test_optimised_gradient_equals_that_of_torch(kernel_size, stride):
    layer = torch.nn.Conv2d(4, 4, kernel_size, stride, kernel_size // 2, groups=4, bias=False)
    image = torch.randn(2, 4, 9, 10, requires_grad=True)
    expected = torch.autograd.grad(layer(image).square().sum(), (image, layer.weight))
    optimise_convolutions(layer)
    assert type(layer) is not torch.nn.Conv2d
    actual = torch.autograd.grad(layer(image).square().sum(), (image, layer.weight))
    torch.testing.assert_close(actual, expected)


def test_optimised_pointwise_convolution_equals_that_of_torch():
    layer = torch.nn.Conv2d(4, 6, 1)
    image = torch.randn(2, 4, 9, 10, requires_grad=True)
    inputs = (image, layer.weight, layer.bias)
    expected = torch.autograd.grad(layer(image).square().sum(), inputs)
    optimise_convolutions(layer)
    assert type(layer) is not torch.nn.Conv2d
    actual = torch.autograd.grad(layer(image).square().sum(), inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
