"""Listing unlabelled images, and reading patches of them as a model would see them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from pathseg.blocks.analysis_grid import AnalysisGrid
from pathseg.blocks.block_reader import BlockReader
from pathseg.blocks.ood_patches import read_patch
from pathseg.data.augmentation.stains import draw_log_uniform
from pathseg.data.manifest import Sample, find_label_files, read_manifest
from pathseg.data.tissue_examples import interleave_groups
from pathseg.data.validation import raise_validation_errors
from pathseg.errors import UsageError
from pathseg.inference.metadata import ModelKind, ModelMetadata
from pathseg.inference.ood import PATCH_SIZE
from pathseg.inputs.discovery import find_inputs
from pathseg.methods.tissue.network import build_model_grid
from pathseg.settings.schema import DatasetSettings, Settings, TissueSettings
from pathseg.typing import RgbImage
from pathseg.utils.threads import ThreadPool

type ZoomRange = tuple[float, float]  # of magnifications, relative to the model's

_UNLABELLED = "unlabelled"
_MIN_SLIDE_AREA = 4_000_000  # pixels of the grid; a smaller image is searched without a tissue mask
_MIN_PATCHES_PER_IMAGE = 5
_MAX_PATCHES_PER_AREA = 8  # per area of one patch; more would only repeat its pixels


def list_images(source: Path, datasets: Mapping[str, DatasetSettings]) -> list[Sample]:
    """List the images of `source` that are not in a test split. They need no labels.

    With `datasets`, these lie in the directory `source`, or beside the file. Without, `source` is
    itself a data set: a CSV, a directory with an index, or a directory of images.
    """
    if not datasets:
        datasets = {source.name: DatasetSettings.from_path(source)}
    root_directory = source if source.is_dir() else source.parent
    samples = []
    for name, settings in datasets.items():
        if settings.weight:
            samples += _list_dataset_images(root_directory, name, settings)
    if not (samples := [sample for sample in samples if sample.split != "test"]):
        raise UsageError(f"{source}: all images are in the test split. Add some that are not.")
    return samples


def list_outliers(source: Path, settings: Settings) -> list[Sample]:
    """List the images of `settings.outliers`, whose directories are relative to the data set's."""
    return list_images(source, settings.outliers) if settings.outliers else []


def _list_dataset_images(
    root_directory: Path, name: str, settings: DatasetSettings
) -> list[Sample]:
    directory = root_directory / (settings.directory or name)
    if (directory / settings.index).is_file():
        unlabelled = settings.model_copy(update={"label": _UNLABELLED})
        samples, errors = read_manifest(root_directory, datasets={name: unlabelled})
        raise_validation_errors(directory, errors)
        return samples
    if (directory / "images").is_dir():  # beside a directory of masks
        directory /= "images"
    sources = dict.fromkeys(slide.source for slide in find_inputs([directory], None))
    label_paths = set(find_label_files(directory, []))
    return [
        Sample(image=path, patient=str(path), mpp=settings.mpp, dataset=name)
        for path in sources
        if isinstance(path, Path) and path not in label_paths
    ]


@dataclass(frozen=True, slots=True, eq=False)
class ImagePatches:
    """Random patches of one image, and the image's `area` in units of one patch."""

    by_zoom: dict[ZoomRange, list[RgbImage]]
    area: float


@dataclass(frozen=True, slots=True)
class PatchReader:
    """Reads random patches for the model with `metadata`."""

    metadata: ModelMetadata
    settings: Settings

    def read_patches(
        self,
        samples: Sequence[Sample],
        counts: Mapping[ZoomRange, int],
        datasets: Mapping[str, DatasetSettings],
    ) -> list[ImagePatches]:
        """Read about `counts` patches, in all, of as many of `samples` as that takes.

        Data sets get shares in proportion to their weights in `datasets`. Within each, the images
        are spread over the patients.
        """
        samples_by_dataset = defaultdict(list)
        for sample in samples:
            samples_by_dataset[sample.dataset].append(sample)
        weights = {
            name: datasets.get(name, DatasetSettings()).weight for name in samples_by_dataset
        }
        tasks = []
        for name, dataset_samples in samples_by_dataset.items():
            share = weights[name] / sum(weights.values())
            image_count = math.ceil(max(counts.values()) * share / _MIN_PATCHES_PER_IMAGE)
            selected = _order_by_patient(dataset_samples)[:image_count]
            tasks += [(sample, share / len(selected)) for sample in selected]

        def read_image(seed: int) -> ImagePatches:
            sample, fraction = tasks[seed]
            return self._read_image(sample, counts, fraction, np.random.default_rng(seed))

        with ThreadPool(self.settings.workers) as pool:
            return list(pool.map(read_image, range(len(tasks))))

    def _read_image(
        self, sample: Sample, counts: Mapping[ZoomRange, int], fraction: float, rng: Generator
    ) -> ImagePatches:
        """Read `fraction` of each of `counts` from `sample`, or fewer if the image is small."""
        with sample.slide_input.open_slide(any_channels=False) as slide:
            grid = build_model_grid(self.metadata, slide, sample.slide_input, self.settings)
            if self.metadata.kind is ModelKind.CELL_DETECTOR and self.metadata.normalises_colours:
                grid = replace(grid, corrects_white_balance=True, isolates_nuclear_channel=True)
            if grid.view.box.area < _MIN_SLIDE_AREA:
                grid = replace(grid, tissue_settings=TissueSettings(detect=False, drop_ink=False))
            zoom = self.metadata.patch_zoom
            max_count = _MAX_PATCHES_PER_AREA * max(1, _compute_area(grid, zoom))
            fraction = min(fraction, max_count / max(counts.values()))
            image_counts = {
                key: int(count * fraction + rng.random()) for key, count in counts.items()
            }
            return draw_patches(grid, BlockReader(grid, None, map), image_counts, rng, zoom=zoom)


def draw_patches(
    grid: AnalysisGrid,
    reader: BlockReader,
    counts: Mapping[ZoomRange, int],
    rng: Generator,
    *,
    zoom: float = 1,
) -> ImagePatches:
    """Read `counts` patches at random points of the tissue that `reader` has found.

    A patch's magnification is `zoom` times a random value from its range.
    """
    tissue = reader.overview.tissue
    tissue_indices = np.flatnonzero(tissue)
    scale = np.divide(grid.view.box.shape, tissue.shape)

    def draw_patch(zoom_range: ZoomRange) -> RgbImage | None:
        y, x = (np.unravel_index(rng.choice(tissue_indices), tissue.shape) + rng.random(2)) * scale
        patch_zoom = zoom * draw_log_uniform(rng, *zoom_range)
        return read_patch(grid, (x, y), reader.normalise_colours, zoom=patch_zoom)

    by_zoom = {}
    for zoom_range, count in counts.items():
        patches = map(draw_patch, [zoom_range] * count if len(tissue_indices) else [])
        by_zoom[zoom_range] = [patch for patch in patches if patch is not None]
    return ImagePatches(by_zoom, _compute_area(grid, zoom))


def _compute_area(grid: AnalysisGrid, zoom: float) -> float:
    return grid.view.box.area * (zoom / PATCH_SIZE) ** 2


def _order_by_patient(samples: Sequence[Sample]) -> list[Sample]:
    """Shuffle `samples` reproducibly, so that each patient has one before any has two."""
    samples_by_patient = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(samples)):
        samples_by_patient[samples[index].patient].append(samples[index])
    return interleave_groups(list(samples_by_patient.values()))
