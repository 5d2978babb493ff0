"""The networks: a timm encoder, and light heads whose outputs feed the CRFs."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from pathseg.inference.metadata import InputNormalisation
from pathseg.networks.design import NetworkDesign
from pathseg.networks.encoders import Encoder
from pathseg.networks.layers import (
    DetailDecoder,
    FeatureMaps,
    Stem,
    TopDownDecoder,
    build_convolution,
)
from pathseg.typing import RgbImage

SCORE_STRIDE = 8
GUIDE_STRIDE = 2
_WIDE_COARSEST_STRIDE = 32
_HEAD_CHANNELS = 64
_GUIDE_HEAD_CHANNELS = 16
_DETAIL_CHANNELS = 32
_FEATURE_CHANNELS = 8
_MAX_GUIDE_CHANNELS = 3
_INITIAL_COSINE_SCALE = 2.0

type NetworkOutputs = dict[str, Tensor]


def normalise_pixels(batch: RgbImage | Tensor) -> Tensor:
    """Convert an (N, H, W, 3) uint8 `batch` to a network's (N, 3, H, W) float input."""
    normalisation = InputNormalisation()
    pixels = torch.as_tensor(batch).float()
    return ((pixels - normalisation.offset) / normalisation.scale).permute(0, 3, 1, 2)


def select_coarse_channels(channels: dict[int, int]) -> dict[int, int]:
    """Return the entries of `channels`, a count by stride, from `SCORE_STRIDE` up."""
    return {stride: count for stride, count in channels.items() if stride >= SCORE_STRIDE}


def resize_planes(planes: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize (N, C, H, W) `planes` bilinearly to the height and width `size`."""
    if planes.shape[2:] == size:
        return planes
    return functional.interpolate(planes, size, mode="bilinear")


def combine_scores(scores: Tensor, detail: Tensor | None, size: tuple[int, ...]) -> Tensor:
    """Return the sum of the coarse `scores` and of any `detail`, both resized to `size`."""
    logits = resize_planes(scores, size)
    return logits if detail is None else logits + resize_planes(detail, size)


class Network(nn.Module):
    """Maps normalised RGB to the named (N, C, H, W) outputs of a bundle's graph.

    Parameters
    ----------
    design : NetworkDesign
    encoder_weights : Path or None
        The pretrained encoder's safetensors file. Without it, the encoder starts at random.

    Attributes
    ----------
    tile_size : int or None
        The only input size that the encoder accepts, or None if it is convolutional.
    """

    def __init__(self, design: NetworkDesign, *, encoder_weights: Path | None) -> None:
        super().__init__()
        self.design = design
        self._encode = Encoder(
            design, coarsest_stride=design.coarsest_stride, weights_path=encoder_weights
        )
        self.tile_size = self._encode.tile_size
        self.encoder = self._encode.module
        self.renormalisation = self._encode.renormalisation


class Segmenter(Network):
    """A fully convolutional tissue network.

    Its outputs are `scores` and, for the grid CRF, `features`, both at `SCORE_STRIDE`; a finer
    `guide`, which tells the dense CRF which pixels belong together; and `detail`, pixel-level
    scores that are added to `scores`. The design determines which of the last three exist.
    """

    def __init__(
        self, design: NetworkDesign, *, class_count: int, encoder_weights: Path | None
    ) -> None:
        super().__init__(design, encoder_weights=encoder_weights)
        has_guide = "dense" in design.crf_layers
        encoder_stride = min(self._encode.channels)
        needs_stem = design.detail_stride or has_guide or encoder_stride > SCORE_STRIDE
        self.stem = Stem(encoder_stride if needs_stem else 0)
        channels = self._encode.channels | self.stem.channels
        self.head = TopDownDecoder(select_coarse_channels(channels), _HEAD_CHANNELS)
        self.scores = nn.Conv2d(_HEAD_CHANNELS, class_count, 1)
        if design.wide_context:
            self._add_wide_branch(encoder_weights)
        if "grid" in design.crf_layers:
            self.features = nn.Conv2d(_HEAD_CHANNELS, _FEATURE_CHANNELS, 1)

        fine_channels = {
            stride: count for stride, count in channels.items() if stride < SCORE_STRIDE
        }
        fine_channels[SCORE_STRIDE] = _HEAD_CHANNELS
        self.guide_stride = design.detail_stride or GUIDE_STRIDE
        subpixel_count = (GUIDE_STRIDE // self.guide_stride) ** 2
        decoder_channels = _DETAIL_CHANNELS if design.detail_stride else _GUIDE_HEAD_CHANNELS
        if design.detail_stride:
            self.detail_head = DetailDecoder(fine_channels, decoder_channels)
            self.detail = nn.Conv2d(decoder_channels, class_count * subpixel_count, 1)
        elif has_guide:
            self.guide_head = TopDownDecoder(fine_channels, decoder_channels)
        if has_guide:
            # With more than K - 1 channels, the guide learns duplicates, which only slow the CRF.
            guide_channels = min(class_count - 1, _MAX_GUIDE_CHANNELS)
            self.guide = nn.Conv2d(decoder_channels, guide_channels * subpixel_count, 1)

    def _add_wide_branch(self, encoder_weights: Path | None) -> None:
        """Add a second encoder, which sees the image at half resolution for more context."""
        self._encode_wide = Encoder(
            self.design, coarsest_stride=_WIDE_COARSEST_STRIDE, weights_path=encoder_weights
        )
        self.wide_encoder = self._encode_wide.module
        self.wide_renormalisation = self._encode_wide.renormalisation
        wide_channels = select_coarse_channels(self._encode_wide.channels)
        self.wide_head = TopDownDecoder(wide_channels, _HEAD_CHANNELS)
        branch_strides = [2 * min(wide_channels), SCORE_STRIDE]
        self.fusion = TopDownDecoder(dict.fromkeys(branch_strides, _HEAD_CHANNELS), _HEAD_CHANNELS)

    def forward(self, image: Tensor, guide_count: int | None = None) -> NetworkOutputs:
        """Compute the outputs; `guide` only for the first `guide_count` images, by default all."""
        design = self.design
        maps = self._encode(image) | self.stem(image)
        embedding = self.head(maps)
        if design.wide_context:
            wide_embedding = self.wide_head(self._encode_wide(functional.avg_pool2d(image, 2)))
            wide_stride, narrow_stride = self.fusion.strides
            embedding = self.fusion({wide_stride: wide_embedding, narrow_stride: embedding})
        maps[SCORE_STRIDE] = embedding

        outputs = {"scores": self.scores(embedding)}
        if "grid" in design.crf_layers:
            outputs["features"] = self.features(embedding)
        if design.detail_stride:
            fine_embedding = self.detail_head(maps, image)
            outputs["detail"] = self._unpack_subpixels(self.detail(fine_embedding))
            if "dense" in design.crf_layers:
                outputs["guide"] = self._unpack_subpixels(self.guide(fine_embedding))[:guide_count]
        elif "dense" in design.crf_layers:
            if guide_count:
                maps = self._slice_batch(maps, guide_count)
            outputs["guide"] = self.guide(self.guide_head(maps))
        return outputs

    def _slice_batch(self, maps: FeatureMaps, image_count: int) -> FeatureMaps:
        # Sliced as channels-last, or the gradient would come back in the slow memory layout.
        return {
            stride: maps[stride].permute(0, 2, 3, 1)[:image_count].permute(0, 3, 1, 2)
            for stride in self.guide_head.strides
        }

    def _unpack_subpixels(self, planes: Tensor) -> Tensor:
        return functional.pixel_shuffle(planes, 2) if self.guide_stride == 1 else planes


class PatchClassifier(Network):
    """Classifies each input patch as a whole: `scores` and `features` are 1 x 1 maps.

    The features have a fixed norm, so their distance is a function of their cosine, as in NCRF.
    """

    def __init__(
        self, design: NetworkDesign, *, class_count: int, encoder_weights: Path | None
    ) -> None:
        super().__init__(design, encoder_weights=encoder_weights)
        self._pooled_strides = sorted(self._encode.channels)[-2:]
        pooled_channels = sum(self._encode.channels[stride] for stride in self._pooled_strides)
        self.head = build_convolution(pooled_channels, _HEAD_CHANNELS, 1)
        self.scores = nn.Conv2d(_HEAD_CHANNELS, class_count, 1)
        if "grid" in design.crf_layers:
            self.features = nn.Conv2d(_HEAD_CHANNELS, _FEATURE_CHANNELS, 1)
            self.cosine_scale = nn.Parameter(torch.tensor(_INITIAL_COSINE_SCALE))

    def forward(self, patches: Tensor) -> NetworkOutputs:
        maps = self._encode(patches)
        pooled_maps = [
            functional.adaptive_avg_pool2d(maps[stride], 1) for stride in self._pooled_strides
        ]
        embedding = self.head(torch.cat(pooled_maps, 1)).relu()
        outputs = {"scores": self.scores(embedding)}
        if "grid" in self.design.crf_layers:
            outputs["features"] = functional.normalize(self.features(embedding)) * self.cosine_scale
        return outputs


def build_network(
    design: NetworkDesign, *, class_count: int, encoder_weights: Path | None = None
) -> Network:
    """Build the tissue network that `design` describes, for `class_count` classes.

    `encoder_weights` is a pretrained encoder's safetensors file. All other weights are random.
    """
    network_type = PatchClassifier if design.patch_size else Segmenter
    return network_type(design, class_count=class_count, encoder_weights=encoder_weights)
