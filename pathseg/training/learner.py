"""The base class of a network together with its loss."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable

import torch
from torch import Tensor, nn

from pathseg.networks.architectures import Network
from pathseg.networks.torch_compat import has_native_bfloat16
from pathseg.settings.schema import TrainSettings
from pathseg.typing import UInt8Array


class Learner(nn.Module, ABC):
    """A network and its loss. The names of its parameters are the keys of a checkpoint.

    Parameters
    ----------
    network : Network
    settings : TrainSettings
        The training settings, updated with the network's design.
    class_count : int
        The number of classes that `classify` distinguishes.
    inherited_names : collection of str
        The names of the network's tensors that were loaded from a parent bundle.
    """

    def __init__(
        self,
        network: Network,
        settings: TrainSettings,
        *,
        class_count: int,
        inherited_names: Collection[str],
    ) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.class_count = class_count
        self.inherited_names = inherited_names

    @abstractmethod
    def forward(self, image: Tensor, targets: Tensor, progress: float = 1.0) -> Tensor:
        """Return the loss of a normalised (N, 3, H, W) `image` against the sampler's `targets`.

        `progress` is the completed fraction of the training, from 0 to 1.
        """

    @abstractmethod
    def classify(self, image: Tensor) -> Tensor:
        """Return the (N, H, W) class indices that the network alone predicts for `image`."""

    def resolve_truth(self, labels: UInt8Array, predicted: UInt8Array) -> UInt8Array:
        """Return the classes against which `predicted` is scored, given the sampler's `labels`."""
        return labels

    def move_to(self, device: torch.device) -> None:
        """Move all that `forward` uses to `device`, in the layout that convolves fastest."""
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @abstractmethod
    def finalise_network(self, images: Iterable[Tensor]) -> None:
        """Prepare the trained network for inference. `images` are batches for its statistics."""


def enable_mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that uses bfloat16, unless `device` would emulate it, which is slower."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = has_native_bfloat16()
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)
