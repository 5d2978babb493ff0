"""The network of a cell model."""

from pathlib import Path
from typing import Final

from torch import Tensor, nn

from pathseg.networks.architectures import (
    SCORE_STRIDE,
    Network,
    NetworkOutputs,
    select_coarse_channels,
)
from pathseg.networks.design import NetworkDesign
from pathseg.networks.layers import ResidualBlock, Stem, TopDownDecoder, build_convolution

CELL_STRIDE: Final = 4
_CONTEXT_CHANNELS = 96
_CELL_CHANNELS = 64
_EDGE_CHANNELS = 32


class NucleusNetwork(Network):
    """Segments and classifies nuclei.

    `shapes` holds two logits per pixel: of the foreground, and of the normalised distance to the
    nucleus boundary. They stay packed in 2 x 2 squares, which ONNX Runtime is slow to unpack. With
    several classes, `scores` classifies each nucleus and `region` the tissue around it. In training
    mode, `centres` predicts the direction to the nucleus centroid, as an auxiliary target.
    """

    def __init__(
        self, design: NetworkDesign, *, class_count: int, encoder_weights: Path | None
    ) -> None:
        super().__init__(design, encoder_weights=encoder_weights)
        self.stem = Stem(min(self._encode.channels))
        channels = self._encode.channels | self.stem.channels
        self.head = TopDownDecoder(select_coarse_channels(channels), _CONTEXT_CHANNELS)
        self.context = ResidualBlock(_CONTEXT_CHANNELS)
        cell_channels = {SCORE_STRIDE: _CONTEXT_CHANNELS, CELL_STRIDE: channels[CELL_STRIDE]}
        self.cell_head = TopDownDecoder(cell_channels, _CELL_CHANNELS)
        self.cell_mixer = build_convolution(_CELL_CHANNELS, _CELL_CHANNELS, 3)
        edge_channels = {CELL_STRIDE: _CELL_CHANNELS, 2: channels[2]}
        self.edge_head = TopDownDecoder(edge_channels, _EDGE_CHANNELS)
        self.shapes = nn.Conv2d(_EDGE_CHANNELS, 2 * 4, 1)  # 2 logits for each of 4 subpixels
        self.centres = nn.Conv2d(_EDGE_CHANNELS, 2, 1)
        self._has_classes = class_count > 1
        if self._has_classes:
            self.class_head = TopDownDecoder(cell_channels, _CELL_CHANNELS)
            self.scores = nn.Conv2d(_CELL_CHANNELS, class_count, 1)
            self.region = nn.Conv2d(_CONTEXT_CHANNELS, class_count, 1)

    def forward(self, image: Tensor) -> NetworkOutputs:
        maps = self._encode(image) | self.stem(image)
        maps[SCORE_STRIDE] = self.context(self.head(maps))
        outputs = {}
        if self._has_classes:
            outputs["scores"] = self.scores(self.class_head(maps))
            outputs["region"] = self.region(maps[SCORE_STRIDE])
        maps[CELL_STRIDE] = self.cell_mixer(self.cell_head(maps)).relu()
        fine_embedding = self.edge_head(maps)
        if self.training:
            outputs["centres"] = self.centres(fine_embedding)
        outputs["shapes"] = self.shapes(fine_embedding)
        return outputs
