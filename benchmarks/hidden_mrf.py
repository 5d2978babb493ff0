"""Measure the hidden MRF's speed, accuracy and stability.

Speed and accuracy on smears are compared with scikit-learn's Gaussian mixture. Stability is the
change in class fractions under flips, rotations and crops, and in labels with the batch order.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measure import Row, print_header, print_row, print_table, time_call, time_warm_calls
from problems import LabelledImage, build_mosaic, load_labelled_images, read_index, read_rgb
from sklearn.mixture import GaussianMixture

import pathseg
from pathseg.fields import fit_hmrf, solve
from pathseg.preprocessing.colour_spaces import compute_colour_features
from pathseg.typing import Float32Array, Float64Array, Mask, RgbImage

CLASS_COUNT = 4
STABILITY_IMAGE_COUNTS = {
    "monuseg": 5,
    "consep": 1,
    "tnbc": 1,
    "glas": 1,
    "deepliif": 2,
    "wbc": 1,
    "herlev": 1,
}
TRANSFORMS: dict[str, Callable[[RgbImage], RgbImage]] = {
    "flip": np.fliplr,
    "quarter turn": np.rot90,
    "crop": lambda image: image[len(image) // 100 + 1 :, : -(image.shape[1] // 100 + 1)],
}
SOLVERS = ("icm", "mean-field", "bp", "graph-cut", "mpm", "annealing")
VARIANTS = {
    "default": {},
    **{f"--solver {solver}": {"solver": solver} for solver in SOLVERS},
}

type Segmenter = Callable[[Sequence[Path]], list[np.ndarray]]


class Segmentation(NamedTuple):
    labels: np.ndarray
    class_percentages: Float64Array
    region_count: int


def run_gaussian_mixture(features: Float32Array) -> np.ndarray:
    """Fit scikit-learn's mixture to (H, W, C) `features`, and return (H, W) labels."""
    pixels = features.reshape(-1, features.shape[2])
    mixture = GaussianMixture(CLASS_COUNT, random_state=0).fit(pixels)
    return mixture.predict(pixels).reshape(features.shape[:2])


def generate_speed_rows(image: RgbImage) -> Iterator[Row]:
    features = compute_colour_features(image, "lab")

    def fit_and_solve() -> None:
        solve(fit_hmrf(features, classes=CLASS_COUNT).field(features), solver="icm")

    def segment_with_outputs() -> None:
        with tempfile.TemporaryDirectory() as output_directory:
            pathseg.segment(image, output_directory, model="hmrf", classes=CLASS_COUNT)

    _, peer_seconds = time_call(partial(run_gaussian_mixture, features))
    yield "scikit-learn's `GaussianMixture`, fit and predict", f"{peer_seconds:.1f} s", ""
    for title, function in (
        ("`fit_hmrf` and `solve`", fit_and_solve),
        ("`segment`, with all outputs", segment_with_outputs),
    ):
        _, seconds = time_warm_calls(function)
        yield title, f"{seconds:.2f} s, {peer_seconds / seconds:.0f}×", "10×"


def map_to_majority_classes(labels: np.ndarray, true_labels: np.ndarray) -> np.ndarray:
    """Replace each label by the true class that most of its pixels have."""
    confusion = np.zeros((labels.max() + 1, true_labels.max() + 1), int)
    np.add.at(confusion, (labels, true_labels), 1)
    return confusion.argmax(axis=1)[labels]


def segment_with_hmrf(paths: Sequence[Path], **options: Any) -> list[np.ndarray]:
    """Return the labels of each image, under a separate fit for each."""
    return [
        pathseg.predict(path, model="hmrf", classes=CLASS_COUNT, **options).labels for path in paths
    ]


def segment_with_gaussian_mixture(paths: Sequence[Path]) -> list[np.ndarray]:
    return [run_gaussian_mixture(compute_colour_features(read_rgb(path), "lab")) for path in paths]


def compute_dice(predicted_mask: Mask, true_mask: Mask) -> float:
    return 2 * np.sum(predicted_mask & true_mask) / (predicted_mask.sum() + true_mask.sum())


def score_segmenter(segmenter: Segmenter, images: Sequence[LabelledImage]) -> tuple[float, float]:
    """Return the accuracy, and the Dice of the last class (the nucleus), pooled over pixels."""
    paths, true_masks = zip(*images, strict=True)
    predicted = np.concatenate(
        [
            map_to_majority_classes(labels, true_mask).ravel()
            for labels, true_mask in zip(segmenter(paths), true_masks, strict=True)
        ]
    )
    true = np.concatenate([true_mask.ravel() for true_mask in true_masks])
    nucleus_label = true.max()
    dice = compute_dice(predicted == nucleus_label, true == nucleus_label)
    return np.mean(predicted == true), dice


def segment_images(images: Sequence[RgbImage], classes: Any) -> list[Segmentation]:
    """Segment `images` as one batch, under one fit. `classes` is a count or "auto"."""
    with tempfile.TemporaryDirectory() as output_directory:
        arrays = [np.ascontiguousarray(image) for image in images]
        outcomes = pathseg.segment_batch(arrays, output_directory, model="hmrf", classes=classes)
        segmentations = []
        for outcome in outcomes:
            result = pathseg.open_result(outcome.folder)
            pixel_counts = np.array([entry["pixels"] for entry in result.summary["classes"]])
            percentages = 100 * pixel_counts / pixel_counts.sum()
            labels = np.asarray(result.labels[:])
            segmentations.append(Segmentation(labels, percentages, len(result.regions)))
        return segmentations


def format_percentages(percentages: Float64Array) -> str:
    return "/".join(f"{percentage:.0f}" for percentage in percentages)


def print_orientation_stability(data_directory: Path, class_counts: Sequence[int | str]) -> None:
    print()
    print_header("image", "`--classes`", "shares, %", *TRANSFORMS)
    for dataset, image_count in STABILITY_IMAGE_COUNTS.items():
        for row in read_index(data_directory / dataset, "train")[:image_count]:
            image = read_rgb(row["image"])
            for classes in class_counts:
                expected = segment_images([image], classes)[0].class_percentages
                changes = []
                for transform in TRANSFORMS.values():
                    actual = segment_images([transform(image)], classes)[0].class_percentages
                    if len(actual) == len(expected):
                        changes.append(f"{np.abs(actual - expected).max():.1f} points")
                    else:
                        changes.append(f"{len(actual)} classes")
                title = f"{dataset}/{row['image'].stem}"
                print_row(title, str(classes), format_percentages(expected), *changes)


def print_batch_stability(data_directory: Path) -> None:
    paths, masks = zip(*load_labelled_images(data_directory / "monuseg", "train")[:10], strict=True)
    images = [read_rgb(path) for path in paths]
    forward_batch = segment_images(images, "auto")
    reverse_batch = segment_images(images[::-1], "auto")[::-1]
    print()
    print_header("field", "shares, %", "nuclei, %", "Dice of class 1", "labels changed by order")
    for path, mask, forward, reverse in zip(
        paths, masks, forward_batch, reverse_batch, strict=True
    ):
        is_nucleus = mask > 0
        print_row(
            path.stem,
            format_percentages(forward.class_percentages),
            f"{100 * is_nucleus.mean():.0f}",
            f"{compute_dice(forward.labels == 1, is_nucleus):.2f}",
            str(np.sum(forward.labels != reverse.labels)),
        )
    padded_image = np.pad(images[0], ((0, 0), (0, 1), (0, 0)), mode="edge")
    print()
    for image in (images[0], padded_image):
        region_count = segment_images([image], "auto")[0].region_count
        print(f"{image.shape[1]} × {len(image)} px: {region_count} regions", flush=True)


def print_accuracy(data_directory: Path, split: str) -> None:
    datasets = [load_labelled_images(data_directory / name, split) for name in ("wbc", "herlev")]
    segmenters: dict[str, Segmenter] = {"scikit-learn's mixture": segment_with_gaussian_mixture}
    for variant, options in VARIANTS.items():
        segmenters[f"`{variant}`"] = partial(segment_with_hmrf, **options)
    print()
    print_header("method", "`wbc` accuracy", "nucleus Dice", "`herlev` accuracy", "nucleus Dice")
    for title, segmenter in segmenters.items():
        scores = [score for images in datasets for score in score_segmenter(segmenter, images)]
        print_row(title, *(f"{score:.3f}" for score in scores))


def main() -> None:
    sections = ["speed", "accuracy", "stability"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"contains {', '.join(STABILITY_IMAGE_COUNTS)}")
    parser.add_argument("--split", default="test")
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    arguments = parser.parse_args()
    if "speed" in arguments.sections:
        print_table(generate_speed_rows(build_mosaic(arguments.data, 2048)))
    if "accuracy" in arguments.sections:
        print_accuracy(arguments.data, arguments.split)
    if "stability" in arguments.sections:
        print_orientation_stability(arguments.data, ["auto", 3, 5])
        print_batch_stability(arguments.data)


if __name__ == "__main__":
    main()
