"""Building blocks of the networks' heads. Feature maps and channel counts are keyed by stride."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

type FeatureMaps = dict[int, Tensor]

_STEM_STRIDES = (2, 4, 8)
_STEM_CHANNELS_PER_STRIDE = 8


def build_convolution(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> nn.Sequential:
    """Build a padded convolution followed by batch normalisation, with no activation."""
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class TopDownDecoder(nn.Module):
    """The top-down path of a feature pyramid. It outputs one map, at the finest input stride."""

    def __init__(self, in_channels: dict[int, int], out_channels: int) -> None:
        super().__init__()
        self.strides = sorted(in_channels, reverse=True)
        self.laterals = nn.ModuleList(
            build_convolution(in_channels[stride], out_channels, 1) for stride in self.strides
        )
        self.mixers = nn.ModuleList(
            build_convolution(out_channels, out_channels, 3) for _ in self.strides[1:]
        )

    def forward(self, maps: FeatureMaps) -> Tensor:
        merged, *finer_maps = (
            lateral(maps[stride])
            for lateral, stride in zip(self.laterals, self.strides, strict=True)
        )
        for mixer, finer_map, (coarse_stride, fine_stride) in zip(
            self.mixers, finer_maps, pairwise(self.strides), strict=True
        ):
            upsampled = functional.interpolate(merged, scale_factor=coarse_stride / fine_stride)
            merged = mixer((finer_map + upsampled).relu()).relu()
        return merged


class Stem(nn.Module):
    """Computes the maps at those of the strides 2, 4 and 8 that are below `encoder_stride`."""

    def __init__(self, encoder_stride: int) -> None:
        super().__init__()
        self.channels = {
            stride: _STEM_CHANNELS_PER_STRIDE * stride
            for stride in _STEM_STRIDES
            if stride < encoder_stride
        }
        self.layers = nn.ModuleList(
            build_convolution(in_channels, out_channels, 3, stride=2)
            for in_channels, out_channels in pairwise([3, *self.channels.values()])
        )

    def forward(self, image: Tensor) -> FeatureMaps:
        maps = {}
        feature_map = image
        for stride, layer in zip(self.channels, self.layers, strict=True):
            feature_map = layer(feature_map).relu()
            maps[stride] = feature_map
        return maps


class DetailDecoder(nn.Module):
    """A light decoder for thin structures. It works at stride 2, and also reads the image."""

    def __init__(self, in_channels: dict[int, int], out_channels: int) -> None:
        super().__init__()
        self.top_down = TopDownDecoder(in_channels, out_channels)
        self.pixels = build_convolution(3, out_channels, 5, stride=2)
        self.mixers = nn.ModuleList(
            build_convolution(out_channels, out_channels, 3) for _ in range(2)
        )

    def forward(self, maps: FeatureMaps, image: Tensor) -> Tensor:
        merged = self.top_down(maps) + self.pixels(image).relu()
        for mixer in self.mixers:
            merged = mixer(merged).relu()
        return merged


class ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions with a skip connection."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.first = build_convolution(channel_count, channel_count, 3)
        self.second = build_convolution(channel_count, channel_count, 3)

    def forward(self, feature_map: Tensor) -> Tensor:
        return (feature_map + self.second(self.first(feature_map).relu())).relu()
