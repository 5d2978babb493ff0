"""Compose slide overviews with exact quality masks, the training set of the `qc` model.

    python datasets/overviews/compose.py DATA composed --count 2400

DATA holds the data sets of `textures.SOURCE_SETS`, each with its `index.csv`. Their test splits
are not read. Each image depends only on its index, and not on the number of workers.
"""

import argparse
import csv
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from artefacts import add_bubbles, add_coverslip_edge, add_dust, add_faint_dirt, add_pen
from scanner import scan_scene
from scene import sample_key, sample_log_uniform
from sections import draw_specimen
from textures import TextureSource

NOMINAL_MPP = 8  # of every image, so that training resamples none
_VALIDATION_PERIOD = 40  # one image in this many is for validation
_MPP_RANGE_WEIGHTS = {(0.5, 2.5): 2.5, (2.5, 6): 1.5, (6, 14): 4, (14, 40): 2}
_ARTEFACT_PROBABILITIES = (
    (add_faint_dirt, 0.6),
    (add_dust, 0.25),
    (add_bubbles, 0.15),
    (add_coverslip_edge, 0.2),
    (add_pen, 0.3),
    (add_pen, 0.08),
)


def compose_overview(source: TextureSource, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W, 3) RGB pixels and the (H, W) labels of a random overview."""
    rng = np.random.default_rng(seed)
    mpp = sample_log_uniform(rng, *sample_key(rng, _MPP_RANGE_WEIGHTS))
    scene = draw_specimen(rng, source, mpp)
    for add_artefact, probability in _ARTEFACT_PROBABILITIES:
        if rng.random() < probability:
            add_artefact(rng, scene)
    return scan_scene(rng, scene), scene.labels


def write_overview(data_directory: Path, output_directory: Path, index: int) -> dict[str, object]:
    """Write the image and the mask of number `index`, and return their row of `index.csv`."""
    cv2.setNumThreads(1)
    split = "train" if index % _VALIDATION_PERIOD else "val"
    pixels, labels = compose_overview(TextureSource(data_directory, split), index)
    image, mask = f"images/{index:05}.png", f"masks/{index:05}.png"
    cv2.imwrite(str(output_directory / image), pixels[..., ::-1])
    cv2.imwrite(str(output_directory / mask), labels)
    return {"image": image, "mask": mask, "patient": index, "split": split, "mpp": NOMINAL_MPP}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--count", type=int, default=2400)
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    output_directory = arguments.output_directory
    for name in ("images", "masks"):
        (output_directory / name).mkdir(parents=True, exist_ok=True)
    write = partial(write_overview, arguments.data_directory, output_directory)
    with ProcessPoolExecutor(arguments.workers) as executor:
        rows = list(executor.map(write, range(arguments.count), chunksize=20))
    with (output_directory / "index.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
