import pytest
import torch
from torch.nn import functional

from pathseg.data.class_mapping import UNANNOTATED
from pathseg.training.losses import (
    compute_class_fractions,
    compute_crf_loss,
    compute_cross_entropy,
    distribute_labels,
)

pytestmark = pytest.mark.needs_torch


def test_cross_entropy_equals_that_of_torch_on_annotated_pixels():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(2, 3, 8, 8, generator=generator)
    masks = torch.randint(3, (2, 8, 8), generator=generator)
    masks[0, :4] = UNANNOTATED
    loss_sum = functional.cross_entropy(logits, masks, ignore_index=UNANNOTATED, reduction="sum")
    actual = compute_cross_entropy(
        logits[:, 1:] - logits[:, :1], compute_class_fractions(masks, 3, 1)
    )
    torch.testing.assert_close(actual, loss_sum / ((masks != UNANNOTATED).sum() + 1))


def test_crf_loss_is_lowest_for_a_boundary_on_the_image_edge():
    image = torch.zeros(1, 3, 64, 64)
    image[..., 32:] = 2

    def compute_loss(boundary_column):
        logits = (torch.arange(32.0) - boundary_column + 0.5).expand(1, 1, 32, 32) * 9
        return compute_crf_loss(logits, image)

    assert compute_loss(16) < 0.1 * min(compute_loss(10), compute_loss(22))


def test_distributed_labels_give_the_gradient_of_the_partial_likelihood():
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(2, 2, 5, 5, generator=generator, requires_grad=True)
    membership = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [0, 1, 1]])
    labels = torch.randint(5, (2, 5, 5), generator=generator)
    probabilities = functional.pad(logits, (0, 0, 0, 0, 1, 0)).softmax(1)
    likelihood = (probabilities * membership[labels].permute(0, 3, 1, 2)).sum(1)
    (expected,) = torch.autograd.grad(-likelihood.log().sum() / (labels.numel() + 1), logits)

    targets = distribute_labels(compute_class_fractions(labels, 5, 1), membership, probabilities)
    (actual,) = torch.autograd.grad(compute_cross_entropy(logits, targets), logits)
    torch.testing.assert_close(actual, expected)


def test_class_fractions_equal_pooled_one_hot_planes():
    masks = torch.randint(4, (2, 8, 12), generator=torch.Generator().manual_seed(0)).byte()
    masks[masks == 3] = 255
    one_hot = torch.stack([masks == index for index in range(3)], 1).float()
    expected = functional.avg_pool2d(one_hot, 4)
    torch.testing.assert_close(compute_class_fractions(masks, 3, 4), expected)
