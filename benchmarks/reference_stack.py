"""A conventional slide segmentation pipeline, as a fixed baseline for time and memory.

OpenSlide; ResNet-18 to its third stage with a 64-channel head at stride 8, in torch float32 at
1.4 µm/px; tissue blocks of 1024 px including a 64 px halo; pydensecrf at edge sigma 5 for
5 iterations; two processes. The weights are random, since no step's time depends on them.
"""

import argparse
import multiprocessing
import time
from pathlib import Path

import cv2
import numpy as np
import openslide
import timm
import torch
from pydensecrf.densecrf import DenseCRF2D
from pydensecrf.utils import unary_from_softmax
from torch import nn
from torch.nn import functional

MPP = 1.4
BLOCK_SIZE = 1024
HALO = 64
PROCESS_COUNT = 2
STRIDE = BLOCK_SIZE - 2 * HALO
THUMBNAIL_BLOCK_SIZE = 32  # thumbnail pixels per block
MIN_TISSUE_CHROMA = 20

# Set in each process by `initialise_worker`.
slide: openslide.OpenSlide
network: nn.Module


class Baseline(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = timm.create_model("resnet18", features_only=True, out_indices=(2, 3))
        self.fine = nn.Conv2d(128, 64, 1)
        self.coarse = nn.Conv2d(256, 64, 1)
        self.scores = nn.Conv2d(64, 2, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine, coarse = self.encoder(image)
        merged = self.fine(fine) + functional.interpolate(self.coarse(coarse), scale_factor=2)
        return functional.interpolate(self.scores(merged.relu()), scale_factor=8, mode="bilinear")


def initialise_worker(path: Path) -> None:
    """Open the slide and build the network, once per process."""
    global slide, network
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    torch.manual_seed(0)
    slide = openslide.OpenSlide(path)
    network = Baseline().eval().to(memory_format=torch.channels_last)


def label_block(corner: tuple[int, int]) -> tuple[np.ndarray, float]:
    """Return the labels of the block at `corner` (x, y) without its halo, and the CRF's seconds."""
    downsample = MPP / float(slide.properties["openslide.mpp-x"])
    level = slide.get_best_level_for_downsample(downsample)
    side = round(BLOCK_SIZE * downsample / slide.level_downsamples[level])
    origin = [round((coordinate - HALO) * downsample) for coordinate in corner]
    region = np.asarray(slide.read_region(origin, level, (side, side)).convert("RGB"))
    rgb = cv2.resize(region, (BLOCK_SIZE, BLOCK_SIZE), interpolation=cv2.INTER_AREA)
    with torch.inference_mode():
        image = torch.from_numpy(rgb)[None].permute(0, 3, 1, 2) / 255
        probabilities = network(image).softmax(1)[0].numpy()

    start = time.perf_counter()
    crf = DenseCRF2D(BLOCK_SIZE, BLOCK_SIZE, 2)
    crf.setUnaryEnergy(np.ascontiguousarray(unary_from_softmax(probabilities)))
    crf.addPairwiseBilateral(sxy=5, srgb=20, rgbim=rgb, compat=4)
    other, epithelium = np.asarray(crf.inference(5)).reshape(2, BLOCK_SIZE, BLOCK_SIZE)
    labels = (epithelium > other).astype(np.uint8) + 1
    return labels[HALO:-HALO, HALO:-HALO], time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("out", type=Path, help="the .npy file to write")
    arguments = parser.parse_args()

    with openslide.OpenSlide(arguments.slide) as source:
        zoom = float(source.properties["openslide.mpp-x"]) / MPP
        column_count, row_count = (int(np.ceil(side * zoom / STRIDE)) for side in source.dimensions)
        thumbnail_size = [
            round(side * zoom / STRIDE * THUMBNAIL_BLOCK_SIZE) for side in source.dimensions
        ]
        tissue_mask = (
            np.ptp(np.asarray(source.get_thumbnail(thumbnail_size)), axis=2) > MIN_TISSUE_CHROMA
        )

    def has_tissue(row: int, column: int) -> bool:
        side = THUMBNAIL_BLOCK_SIZE
        block_mask = tissue_mask[row * side : (row + 1) * side, column * side : (column + 1) * side]
        return bool(block_mask.any())

    corners = [
        (column * STRIDE, row * STRIDE)
        for row, column in np.ndindex(row_count, column_count)
        if has_tissue(row, column)
    ]
    labels = np.lib.format.open_memmap(
        arguments.out, "w+", np.uint8, (row_count * STRIDE, column_count * STRIDE)
    )
    crf_seconds = 0
    context = multiprocessing.get_context("fork")  # the default would import torch again
    with context.Pool(PROCESS_COUNT, initialise_worker, (arguments.slide,)) as pool:
        for (left, top), (block_labels, seconds) in zip(
            corners, pool.imap(label_block, corners), strict=True
        ):
            labels[top : top + STRIDE, left : left + STRIDE] = block_labels
            crf_seconds += seconds
    labels.flush()
    print(crf_seconds)


if __name__ == "__main__":
    main()
