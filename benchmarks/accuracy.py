"""Measure the accuracy, robustness and int8 agreement of a tissue model on public data sets.

Images pass through the tissue detection, white balance, network and CRFs of `segment`. A table that
the model's classes or the split cannot support is omitted: `pannuke` and `glas` are test sets only.
"""

import argparse
import csv
import io
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from measure import print_header, print_row
from PIL import Image
from scipy.ndimage import binary_fill_holes

from pathseg.blocks.block_reader import BlockReader
from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.registry import create_network_method
from pathseg.results.rendering.overlays import resize_labels
from pathseg.settings.loading import load_settings
from pathseg.slides.opening import open_slide
from pathseg.typing import Mask, RgbImage, UInt8Array
from pathseg.utils.geometry import PixelBox

DEFAULT_MPP = {"ebhi-seg": 1.4, "glas": 0.62, "wsss4luad": 1.0}  # their indices state none
EPITHELIAL_CLASSES = ("epithelium", "tumour", "mucosa")
UNLABELLED = "unlabelled"
# The classes that are right for each tile label. `complex` and `mucosa` tiles are mixtures.
TILE_CLASSES = {
    "tumour": ("epithelium", "tumour"),
    "stroma": ("stroma",),
    "muscle": ("stroma",),
    "lymphocytes": ("lymphoid",),
    "fat": ("fat",),
    "debris": ("necrosis",),
    "mucus": ("necrosis",),
    "glass": ("space", UNLABELLED),
}
MIXED_TILE_CLASSES = {"mucosa": ("epithelium", "mucosa"), "complex": ("stroma",)}
PANNUKE_EPITHELIAL_VALUES = (1, 5)
PANNUKE_OTHER_VALUES = (2, 3)
# GlaS counts adenomas as benign. High-grade neoplasia has no counterpart there, and is left out.
IS_MALIGNANT = {
    **dict.fromkeys(("benign", "normal", "polyp", "serrated-adenoma", "low-grade-in"), False),
    **dict.fromkeys(("malignant", "adenocarcinoma"), True),
}
MIN_CLASS_FRACTION = 0.1  # of an image's labels, for a relative change of area to be meaningful
MAX_INT8_DIFFERENCE = 0.02
MAX_AREA_CHANGE = 0.05
SEAM_WIDTH = 16  # label pixels on each side of a border


class LabelledImage(NamedTuple):
    """A row of a data set's index."""

    path: Path
    mpp: float
    mask_path: Path | None
    label: str  # of a tile, or the diagnosis of a field

    def read_rgb(self) -> RgbImage:
        return np.asarray(Image.open(self.path).convert("RGB"))

    def read_mask(self) -> UInt8Array:
        assert self.mask_path
        return np.asarray(Image.open(self.mask_path))


class StageLabeller:
    """Labels images with one model at one precision, and keeps the labels of every CRF stage."""

    def __init__(self, model: str, config: Path | None, precision: str) -> None:
        settings = load_settings(config, model=model, precision=precision)
        self._method = create_network_method(settings)
        self._stages = self._method.refinement.list_cumulative_stages()
        self.stage_names = [stage.name for stage in self._stages]
        self.metadata = self._method.model.metadata
        self.label_names = [UNLABELLED, *(entry.name for entry in self.metadata.result_classes)]
        self.label_stages = cache(self._label_stages)

    def _label_stages(self, image: LabelledImage) -> list[UInt8Array]:
        return self.label_pixels(image.read_rgb(), image.mpp, stage_count=len(self._stages))

    def label_image(self, image: LabelledImage) -> UInt8Array:
        """Return the labels of the last stage."""
        return self.label_stages(image)[-1]

    def label_pixels(self, rgb: RgbImage, mpp: float, *, stage_count: int = 1) -> list[UInt8Array]:
        """Return the labels of the last `stage_count` stages, at the size of `rgb`."""
        stages = self._stages[-stage_count:]
        slide_input = SlideInput(source=rgb, name="", result_stem=PurePosixPath(), mpp=mpp)
        with open_slide(rgb) as slide:
            plan = self._method.plan(slide, slide_input)
            reader = BlockReader(plan.grid, None, map)
            canvases = [np.zeros(reader.view.box.shape, np.uint8) for _ in stages]
            for block in reader.blocks:
                if loaded := reader.load_block(block, plan):
                    prediction, _ = self._method.create_scorer(plan.grid)(loaded.window)
                    for stage, canvas in zip(stages, canvases, strict=True):
                        class_indices = stage.classify(prediction, loaded.window).class_indices
                        canvas[loaded.write_box.slices] = loaded.to_labels(class_indices)
        return [resize_labels(canvas, PixelBox.from_shape(rgb.shape)) for canvas in canvases]

    def select_classes(self, labels: UInt8Array, class_names: Collection[str]) -> Mask:
        """Return the mask of the pixels of `labels` that have one of `class_names`."""
        return np.isin(self.label_names, list(class_names))[labels]


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """The options of a run, and the model at its default and at its reference precision."""

    data_directory: Path
    split: str
    max_image_count: int | None
    labeller: StageLabeller
    float_labeller: StageLabeller

    def list_images(self, dataset: str, split: str | None = None) -> list[LabelledImage]:
        """Return at most `max_image_count` evenly spaced images of a split of `dataset`."""
        directory = self.data_directory / dataset
        with (directory / "index.csv").open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["split"] == (split or self.split)]
        count = min(len(rows), self.max_image_count or len(rows))
        return [
            LabelledImage(
                path=directory / row["image"],
                mpp=float(row.get("mpp") or DEFAULT_MPP[dataset]),
                mask_path=directory / row["mask"] if "mask" in row else None,
                label=row.get("label") or row.get("diagnosis") or "",
            )
            for row in (rows[index * len(rows) // count] for index in range(count))
        ]


def print_nucleus_agreement(benchmark: Benchmark) -> None:
    """Print the fractions of epithelial nuclei inside epithelium, and of others outside it."""
    labeller = benchmark.labeller
    is_inside, is_outside = [], []
    for image in benchmark.list_images("pannuke"):
        truth = image.read_mask()
        is_epithelium = labeller.select_classes(labeller.label_image(image), EPITHELIAL_CLASSES)
        is_inside.append(is_epithelium[np.isin(truth, PANNUKE_EPITHELIAL_VALUES)])
        is_outside.append(~is_epithelium[np.isin(truth, PANNUKE_OTHER_VALUES)])
    if is_inside:
        inside, outside = np.concatenate(is_inside).mean(), np.concatenate(is_outside).mean()
        print_header("set", "epithelial nuclei inside", "other nuclei outside", "mean")
        print_row("pannuke", f"{inside:.3f}", f"{outside:.3f}", f"{(inside + outside) / 2:.3f}")


def print_stage_scores(benchmark: Benchmark, dataset: str) -> None:
    """Print each stage's Dice of the lung's tumour with air included, or of glands with lumens."""
    labeller = benchmark.labeller
    has_glands = dataset != "wsss4luad"
    class_names = EPITHELIAL_CLASSES if has_glands else TILE_CLASSES["tumour"]
    images = benchmark.list_images(dataset)
    if not images:
        return
    counts = np.zeros((len(labeller.stage_names), 4), np.int64)
    for image in images:
        truth = image.read_mask() > 0 if has_glands else image.read_mask() == 1
        for stage_counts, labels in zip(counts, labeller.label_stages(image), strict=True):
            predicted = labeller.select_classes(labels, class_names)
            if has_glands:
                predicted = binary_fill_holes(predicted)
            stage_counts += np.bincount((2 * truth + predicted).ravel(), minlength=4)
    _, false_positives, false_negatives, true_positives = counts.T
    errors = false_positives + false_negatives
    dice = 2 * true_positives / (2 * true_positives + errors)
    area_errors = (false_positives - false_negatives) / (true_positives + false_negatives)
    print_header("set", "stage", "Dice", "area error", "wrong pixels", "against the network")
    for index, stage_name in enumerate(labeller.stage_names):
        print_row(
            dataset,
            stage_name,
            f"{dice[index]:.4f}",
            f"{area_errors[index]:+.1%}",
            f"{errors[index] / counts[index].sum():.2%}",
            f"{errors[index] / errors[0] - 1:+.1%}",
        )


def print_tile_accuracy(benchmark: Benchmark) -> None:
    """Print the fraction of tiles whose class covers over half, and the commonest errors."""
    labeller = benchmark.labeller
    if "lymphoid" not in labeller.label_names:
        return
    correct_classes = TILE_CLASSES | MIXED_TILE_CLASSES
    print_header("set", "label", "tiles", "right", "commonest other class")
    for dataset in ("kather2016", "nct-crc-he"):
        fractions_by_label = defaultdict(list)
        for image in benchmark.list_images(dataset):
            labels = labeller.label_image(image)
            pixel_counts = np.bincount(labels.ravel(), minlength=len(labeller.label_names))
            fractions_by_label[image.label].append(pixel_counts / labels.size)
        outcomes_by_label = {}
        for label, fractions in sorted(fractions_by_label.items()):
            is_correct_class = np.isin(labeller.label_names, correct_classes[label])
            is_correct = outcomes_by_label[label] = np.array(fractions) @ is_correct_class > 0.5
            errors = np.mean(fractions, axis=0) * ~is_correct_class
            error = f"{labeller.label_names[errors.argmax()]} {errors.max():.0%}"
            print_row(dataset, label, str(len(is_correct)), f"{is_correct.mean():.3f}", error)
        for title, included in (("unmixed", TILE_CLASSES), ("all", correct_classes)):
            outcomes = [
                outcome for label in included for outcome in outcomes_by_label.get(label, ())
            ]
            if outcomes:
                print_row(
                    dataset, f"**{title}**", str(len(outcomes)), f"{np.mean(outcomes):.3f}", ""
                )


def print_diagnosis_accuracy(benchmark: Benchmark) -> None:
    """Print how well the fraction of tumour in the epithelium separates malignant from benign.

    The threshold is one half, or that which best separates the validation split of `ebhi-seg`.
    """
    labeller = benchmark.labeller
    if "mucosa" not in labeller.label_names:
        return

    def compute_recalls(images: list[LabelledImage], threshold: float) -> dict[bool, list[bool]]:
        outcomes = defaultdict(list)
        for image in images:
            if image.label in IS_MALIGNANT:
                is_malignant = IS_MALIGNANT[image.label]
                outcomes[is_malignant].append((compute_fraction(image) > threshold) == is_malignant)
        return outcomes

    @cache
    def compute_fraction(image: LabelledImage) -> float:
        labels = labeller.label_image(image)
        epithelium_count = labeller.select_classes(labels, EPITHELIAL_CLASSES).sum()
        return labeller.select_classes(labels, ["tumour"]).sum() / max(1, epithelium_count)

    validation_images = benchmark.list_images("ebhi-seg", "val")
    fitted_threshold = max(
        np.linspace(0.05, 0.95, 19),
        key=lambda value: sum(map(np.mean, compute_recalls(validation_images, value).values())),
    )
    print_header("set", "threshold", "benign right", "malignant right", "accuracy")
    for dataset in ("ebhi-seg", "glas"):
        images = benchmark.list_images(dataset)
        for threshold in (0.5, fitted_threshold) if images else ():
            outcomes = compute_recalls(images, threshold)
            groups = outcomes[False], outcomes[True], outcomes[False] + outcomes[True]
            print_row(dataset, f"{threshold:.2f}", *(f"{np.mean(group):.3f}" for group in groups))


def halve_stain_density(rgb: RgbImage) -> RgbImage:
    """Halve the optical density of every channel."""
    return np.rint(255 * np.sqrt(rgb / 255)).astype(np.uint8)


def compress_as_jpeg(rgb: RgbImage) -> RgbImage:
    """Return `rgb` after JPEG compression at quality 70."""
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "JPEG", quality=70)
    return np.asarray(Image.open(file))


TRANSFORMATIONS: dict[str, Callable[[RgbImage], RgbImage]] = {
    "half density": halve_stain_density,
    "JPEG 70": compress_as_jpeg,
    "flip": lambda rgb: np.ascontiguousarray(rgb[:, ::-1]),
}


def iterate_area_groups(benchmark: Benchmark) -> Iterator[tuple[str, list[LabelledImage]]]:
    """Yield the groups of images whose areas are added: each set of fields, and each region."""
    for dataset in ("ebhi-seg", "wsss4luad", "camelyon"):
        yield dataset, benchmark.list_images(dataset)
    for image in benchmark.list_images("regions"):
        if not image.path.name.startswith("glass"):
            yield image.path.stem, [image]


def print_area_changes(benchmark: Benchmark) -> None:
    """Print the largest relative change in the area of a major class under each transformation."""
    labeller = benchmark.labeller

    def count_classes(label_images: list[UInt8Array]) -> np.ndarray:
        labels = np.concatenate([labels.ravel() for labels in label_images])
        return np.bincount(labels, minlength=len(labeller.label_names))[1:]

    print_header("images", *(f"{name}, target {MAX_AREA_CHANGE:.0%}" for name in TRANSFORMATIONS))
    for title, images in iterate_area_groups(benchmark):
        if not images:
            continue
        control = count_classes([labeller.label_image(image) for image in images])
        is_major = control >= MIN_CLASS_FRACTION * control.sum()
        cells = []
        for transform in TRANSFORMATIONS.values():
            counts = count_classes(
                [labeller.label_pixels(transform(item.read_rgb()), item.mpp)[0] for item in images]
            )
            changes = is_major * (counts / np.maximum(control, 1) - 1)
            index = np.abs(changes).argmax()
            cells.append(f"{labeller.label_names[index + 1]} {changes[index]:+.1%}")
        print_row(title, *cells)


def print_int8_differences(benchmark: Benchmark) -> None:
    """Print the fraction of each image's labels that differ between int8 and float32."""
    print_header("set", "images", "mean", "largest", f"images over {MAX_INT8_DIFFERENCE:.0%}")
    for dataset in ("ebhi-seg", "wsss4luad", "camelyon", "glas", "regions"):
        differences = np.array(
            [
                np.mean(
                    benchmark.labeller.label_image(image)
                    != benchmark.float_labeller.label_pixels(image.read_rgb(), image.mpp)[0]
                )
                for image in benchmark.list_images(dataset)
            ]
        )
        if len(differences):
            print_row(
                dataset,
                str(len(differences)),
                f"{differences.mean():.2%}",
                f"{differences.max():.2%}",
                str(np.count_nonzero(differences > MAX_INT8_DIFFERENCE)),
            )


def print_seam_errors(benchmark: Benchmark) -> None:
    """Print the gland errors beside a border between blocks, relative to those with no border."""
    labeller = benchmark.labeller
    error_counts = np.zeros(2, np.int64)
    for image in benchmark.list_images("glas"):
        rgb = image.read_rgb()
        zoom = labeller.metadata.label_pixel_size / image.mpp
        border = rgb.shape[1] // 2
        halo, width = round(labeller.metadata.halo * zoom), round(SEAM_WIDTH * zoom)
        start = max(0, border - halo)
        left = labeller.label_pixels(rgb[:, : border + halo], image.mpp)[0][:, :border]
        right = labeller.label_pixels(rgb[:, start:], image.mpp)[0][:, border - start :]
        for index, labels in enumerate((np.hstack([left, right]), labeller.label_image(image))):
            is_wrong = labeller.select_classes(labels, EPITHELIAL_CLASSES) != (
                image.read_mask() > 0
            )
            error_counts[index] += is_wrong[:, border - width : border + width].sum()
    if error_counts.all():
        print_header("set", "errors beside a seam, relative")
        print_row("glas", f"{error_counts[0] / error_counts[1]:.3f}")


TABLES: dict[str, Callable[[Benchmark], None]] = {
    "pannuke": print_nucleus_agreement,
    "wsss4luad": lambda benchmark: print_stage_scores(benchmark, "wsss4luad"),
    "ebhi-seg": lambda benchmark: print_stage_scores(benchmark, "ebhi-seg"),
    "glas": lambda benchmark: print_stage_scores(benchmark, "glas"),
    "tiles": print_tile_accuracy,
    "diagnosis": print_diagnosis_accuracy,
    "robustness": print_area_changes,
    "int8": print_int8_differences,
    "seams": print_seam_errors,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with one subdirectory per data set")
    parser.add_argument("model", help="a shipped model's name, or a bundle's path")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--max-images", type=int, help="per data set; by default, all")
    parser.add_argument("--precision", choices=["int8", "float32"], default="int8")
    parser.add_argument("--config", type=Path, help="a TOML file of settings for `segment`")
    arguments = parser.parse_args()
    benchmark = Benchmark(
        data_directory=arguments.data,
        split=arguments.split,
        max_image_count=arguments.max_images,
        labeller=StageLabeller(arguments.model, arguments.config, arguments.precision),
        float_labeller=StageLabeller(arguments.model, arguments.config, "float32"),
    )
    for name in arguments.tables:
        TABLES[name](benchmark)
        print()


if __name__ == "__main__":
    main()
