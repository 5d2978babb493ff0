"""timm models as feature extractors."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers.helpers import to_2tuple
from torch import Tensor, nn
from torch.nn import functional

from pathseg.errors import UsageError
from pathseg.inference.metadata import SIZE_MULTIPLE, InputNormalisation
from pathseg.networks.design import NetworkDesign
from pathseg.networks.encoder_weights import load_encoder_weights
from pathseg.networks.fast_convolutions import optimise_convolutions
from pathseg.networks.layers import FeatureMaps

_DEFAULT_TILE_SIZE = 224
_MAX_TILE_SIZE = 288


class Renormalisation(nn.Module):
    """Converts the network's input to the `mean` and `std` that an encoder was pretrained with."""

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        normalisation = InputNormalisation()
        means = torch.tensor(mean).reshape(1, 3, 1, 1) * 255
        deviations = torch.tensor(std).reshape(1, 3, 1, 1) * 255
        self.register_buffer("scale", normalisation.scale / deviations, persistent=False)
        self.register_buffer("shift", (normalisation.offset - means) / deviations, persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return image * self.scale + self.shift


class Encoder:
    """A timm model that returns feature maps by stride.

    It is not a torch module itself, so that the stored weights keep timm's names.

    Parameters
    ----------
    design : NetworkDesign
    coarsest_stride : int
        Stages beyond this stride are left out.
    weights_path : Path or None
        The pretrained safetensors file. Without it, the weights are random.

    Attributes
    ----------
    module, renormalisation : torch.nn.Module
        timm's feature extractor, and the conversion of its input.
    channels : dict
        The channel count at each stride.
    tile_size : int or None
        The only input size that the model accepts, or None if it is convolutional.
    """

    def __init__(
        self, design: NetworkDesign, *, coarsest_stride: int, weights_path: Path | None
    ) -> None:
        logging.getLogger("timm").setLevel(logging.ERROR)  # its warnings would break a JSON log
        self.renormalisation: nn.Module = nn.Identity()
        if design.encoder_mean and design.encoder_std:
            self.renormalisation = Renormalisation(design.encoder_mean, design.encoder_std)
        try:
            self.tile_size, size_arguments = _choose_tile_size(design)
            self.module, strides = _create_extractor(design, coarsest_stride, size_arguments)
            if weights_path:
                full_model = _create_model(design, **size_arguments)
                load_encoder_weights(self.module, weights_path, full_model)
        except UsageError:
            raise
        except Exception as error:  # timm raises many exception types
            raise UsageError(
                f"{weights_path or design.encoder}: timm cannot build a feature extractor from "
                f"this encoder ({error}). Check the encoder's name and files.",
                parameter="train.encoder",
            ) from error
        self.channels: dict[int, int] = dict(
            zip(strides, self.module.feature_info.channels(), strict=True)
        )
        optimise_convolutions(self.module)
        self._padding_by_stride = dict.fromkeys(strides, 0)
        self._padding_by_stride = self._measure_missing_borders()

    def __call__(self, image: Tensor) -> FeatureMaps:
        """Return the channels-first feature maps of a normalised (N, 3, H, W) `image`."""
        outputs = self.module(self.renormalisation(image))
        if getattr(self.module, "output_fmt", "NCHW") == "NHWC":
            outputs = [output.permute(0, 3, 1, 2) for output in outputs]
        maps = {}
        for (stride, padding), output in zip(self._padding_by_stride.items(), outputs, strict=True):
            borders = (padding // 2, padding - padding // 2) * 2
            maps[stride] = functional.pad(output, borders) if padding else output
        return maps

    def _measure_missing_borders(self) -> dict[int, int]:
        """Count the rows that each map loses to unpadded convolutions, as in Inception."""
        size = self.tile_size or _MAX_TILE_SIZE
        self.module.eval()
        with torch.no_grad():
            maps = self(torch.zeros(1, 3, size, size))
        self.module.train()
        return {stride: size // stride - output.shape[2] for stride, output in maps.items()}


def _choose_tile_size(design: NetworkDesign) -> tuple[int | None, dict[str, int]]:
    """Return the model's fixed input size, if it has one, and the timm arguments that set it."""
    config: Any = timm.get_pretrained_cfg(design.encoder)
    if not (config and config.fixed_input_size):
        return None, {}
    native_size = to_2tuple(design.encoder_arguments.get("img_size") or config.input_size[1])[0]
    if native_size > _MAX_TILE_SIZE or native_size % SIZE_MULTIPLE:
        return _DEFAULT_TILE_SIZE, {"img_size": _DEFAULT_TILE_SIZE}
    return native_size, {}


def _create_extractor(
    design: NetworkDesign, coarsest_stride: int, size_arguments: dict[str, int]
) -> tuple[Any, list[int]]:
    """Return a timm feature extractor that outputs the last map of each stride, and the strides."""
    all_features = _create_model(design, features_only=True, **size_arguments).feature_info
    last_index_by_stride = dict(
        zip(all_features.reduction(), all_features.out_indices, strict=True)
    )
    max_stride = max(coarsest_stride, min(last_index_by_stride))
    strides = [stride for stride in last_index_by_stride if 1 < stride <= max_stride]
    out_indices = [last_index_by_stride[stride] for stride in strides]
    extractor = _create_model(design, features_only=True, out_indices=out_indices, **size_arguments)
    last_feature = extractor.feature_info.get_dicts()[-1]
    if "stage" in last_feature and hasattr(extractor, "blocks"):
        extractor.blocks = extractor.blocks[: last_feature["stage"]]  # MobileNets run all blocks
    return extractor, strides


def _create_model(design: NetworkDesign, **options: Any) -> Any:
    """Build the timm model of `design` with random weights, whatever its arguments request."""
    arguments: dict[str, Any] = design.encoder_arguments | options
    return timm.create_model(design.encoder, pretrained=False, checkpoint_path=None, **arguments)
