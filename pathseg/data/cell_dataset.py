"""Data sets for nucleus models: images with instance masks, class masks, outlines or points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from pathseg.data.cell_annotations import is_cell_annotation_file, read_cell_annotations
from pathseg.data.class_mapping import IGNORE, UNANNOTATED, ClassMapping
from pathseg.data.dataset import LabelledDataset, ValidatedSample
from pathseg.data.ground_truth import ClassIndices, GroundTruth, PolygonTruth, RasterTruth
from pathseg.data.instance_masks import split_reused_ids
from pathseg.data.manifest import Sample
from pathseg.data.mask_files import (
    JPEG_SUFFIXES,
    MaskContents,
    map_values_to_classes,
    read_class_mask,
    read_mask_values,
)
from pathseg.errors import Parameter, PathsegError, UsageError
from pathseg.settings.schema import LabelSettings, Settings
from pathseg.slides.annotations import Annotation
from pathseg.slides.slide import Slide
from pathseg.slides.view import SlideView
from pathseg.typing import Mask
from pathseg.utils.geometry import PixelBox
from pathseg.utils.rasterisation import rasterise_geometry

BACKGROUND = "background"
SINGLE_CLASS_NAME = "nucleus"  # the class of a model that does not classify
_POINT_RADIUS_UM = 1.0
_MAX_BINARY_COMPONENT_COUNT = 2
_INSTANCE_MASK_MAPPING = ClassMapping(LabelSettings(), [])


@dataclass(frozen=True, slots=True, kw_only=True)
class CellSample(ValidatedSample):
    """A validated sample of a `CellDataset`. Boxes and geometries are in level-0 pixels."""

    region: PixelBox  # the part of the image that is used
    mpp: float
    outlines: Sequence[shapely.Geometry] | None  # None if an instance mask gives the nuclei
    is_exhaustive: bool  # whether every nucleus is marked, so that all else is background
    points: Sequence[shapely.Geometry] = ()  # the marks of the nuclei that have no outline
    class_annotations: Sequence[Annotation] = ()  # the points and outlines that give classes
    class_mask: MaskContents | None = None
    ignored_area: shapely.Geometry | None = None  # neither trained on nor scored

    @property
    def is_complete(self) -> bool:
        """Whether every nucleus is outlined."""
        return self.is_exhaustive and not self.points

    def is_ignored_at(self, points: NDArray[np.floating]) -> Mask:
        """Return whether each of the (N, 2) level-0 `points` lies in `ignored_area`."""
        if self.ignored_area is None:
            return np.zeros(len(points), np.bool_)
        is_inside: Mask = shapely.intersects_xy(self.ignored_area, points[:, 0], points[:, 1])
        return is_inside

    def read_ignored_mask(self, view: SlideView, box: PixelBox) -> Mask:
        """Return the pixels of `box`, a part of `view`, that lie in `ignored_area`."""
        if self.ignored_area is None:
            return np.zeros(box.shape, np.bool_)
        return rasterise_geometry(self.ignored_area, box, view.downsample)


class CellDataset(LabelledDataset[CellSample]):
    """The `samples` of `source`, with labels that can all be read as nuclei and their classes.

    Parameters
    ----------
    validation_errors : sequence of PathsegError
        Those of `read_manifest`. They are raised together with those of the label files.
    model_classes : sequence of str
        The classes of a trained model. If it has only one, the labels' classes are not read.
        Without them, the classes are `settings.train.class_names` or else those of the labels.
    """

    def __init__(
        self,
        source: Path,
        samples: Sequence[Sample],
        validation_errors: Sequence[PathsegError],
        settings: Settings,
        *,
        model_classes: Sequence[str] = (),
    ) -> None:
        _check_outside_class(settings.labels.outside, "labels.outside")
        for dataset_name, dataset_settings in settings.datasets.items():
            _check_outside_class(dataset_settings.outside, f"datasets.{dataset_name}.outside")
        self._model_classes = model_classes
        self._listed_names = [
            name
            for name in settings.train.class_names or model_classes
            if name.casefold() != BACKGROUND
        ]
        labels = LabelSettings(rename={BACKGROUND: IGNORE, "0": IGNORE} | settings.labels.rename)
        class_mapping = ClassMapping(labels, [BACKGROUND, *self._listed_names], model_classes)
        super().__init__(source, samples, validation_errors, settings, class_mapping)

    def load_instance_truth(self, item: CellSample) -> GroundTruth:
        """Return the identifier of the nucleus at each pixel of `item`, or 0 outside nuclei."""
        if item.outlines is not None:
            shapes = [(outline, index + 1) for index, outline in enumerate(item.outlines)]
            return PolygonTruth(shapes, outside_value=0, dtype=np.int32)
        path = _require_mask_path(item.sample)
        values, _ = read_mask_values(path, item.box, _INSTANCE_MASK_MAPPING)
        return RasterTruth(_remove_ignored_nuclei(split_reused_ids(values), item))

    def load_class_truth(self, item: CellSample) -> GroundTruth:
        """Return the class of each marked pixel of `item`. A point marks a small disc."""
        mapping = self.get_class_mapping(item.sample)
        if item.class_mask and item.sample.classes:
            return RasterTruth(read_class_mask(item.sample.classes, item.box, mapping))
        point_radius = max(_POINT_RADIUS_UM / item.mpp, 1)
        shapes = []
        for annotation in item.class_annotations:
            class_index = mapping.get_class_index(annotation.class_name)
            if class_index == UNANNOTATED:
                continue
            geometry = annotation.geometry
            if not geometry.area:
                geometry = geometry.buffer(point_radius)
            shapes.append((geometry, class_index))
        return PolygonTruth(shapes, outside_value=UNANNOTATED)

    def list_marked_centres(self, item: CellSample) -> tuple[NDArray[np.float64], ClassIndices]:
        """Return the (N, 2) centres of the points and outlines of `item`, and their classes."""
        geometries = [*item.points, *(item.outlines or ())]
        mapping = self.get_class_mapping(item.sample)
        class_by_geometry = {
            mark.geometry: mapping.get_class_index(mark.class_name)
            for mark in item.class_annotations
        }
        classes = [class_by_geometry.get(geometry, UNANNOTATED) for geometry in geometries]
        return _compute_centroids(geometries), np.array(classes, np.uint8)

    def _read_item(self, sample: Sample, slide: Slide) -> CellSample:
        item = CellSample(
            sample=sample,
            box=slide.box,
            region=slide.box,
            mpp=self._resolve_mpp(sample, slide),
            outlines=None,
            is_exhaustive=True,
        )
        item = self._add_nuclei(item, slide)
        item = self._add_classes(item, slide)
        return _remove_ignored_annotations(item)

    def _add_nuclei(self, item: CellSample, slide: Slide) -> CellSample:
        """Return `item` with the outlines of its `mask` file or, if that is an image, check it."""
        path = _require_mask_path(item.sample)
        if is_cell_annotation_file(path):
            item = self._add_annotations(item, path, slide)
            outlines = [mark.geometry for mark in item.class_annotations if mark.geometry.area]
            points = [mark.geometry for mark in item.class_annotations if not mark.geometry.area]
            outside = self.get_class_mapping(item.sample).settings.outside
            is_exhaustive = bool(outside or self._settings.labels.outside)
            return replace(item, outlines=outlines, points=points, is_exhaustive=is_exhaustive)
        if path.suffix.lower() in JPEG_SUFFIXES:
            raise UsageError(
                f"{path}: JPEG compression has altered the identifiers. Save the original as PNG."
            )
        values, contents = read_mask_values(path, item.box, _INSTANCE_MASK_MAPPING, image=slide)
        if contents.values in ([0, 1], [0, 255]):
            _reject_binary_mask(path, values)
        return item

    def _add_classes(self, item: CellSample, slide: Slide) -> CellSample:
        """Return `item` with the contents of its `classes` file, if it has one."""
        path = item.sample.classes
        if len(self._model_classes) == 1 or self._listed_names == [SINGLE_CLASS_NAME]:
            return replace(item, class_annotations=())
        if path is None:
            return item
        if not path.is_file():
            raise UsageError(f"{path}: the file is missing. Correct the path.")
        if is_cell_annotation_file(path):
            return self._add_annotations(item, path, slide)
        mapping = self.get_class_mapping(item.sample)
        _, contents = read_mask_values(path, item.box, mapping, image=slide)
        return replace(item, class_mask=contents)

    def _add_annotations(self, item: CellSample, path: Path, slide: Slide) -> CellSample:
        """Replace the `class_annotations` of `item` by those of `path`; add its ignored areas."""
        mapping = self.get_class_mapping(item.sample)
        annotations = read_cell_annotations(path, slide, mapping, mpp=item.mpp)
        ignored_area = item.ignored_area
        if annotations.ignored_areas:
            ignored_area = shapely.union_all([ignored_area, *annotations.ignored_areas])
        return replace(
            item,
            class_annotations=annotations.marks,
            ignored_area=ignored_area,
            notices=[*item.notices, *annotations.notices],
        )

    def _name_mask_values(self, listed_names: Sequence[str]) -> list[str]:
        return [BACKGROUND, *(name for name in listed_names if name.casefold() != BACKGROUND)]

    def _finalise_class_mapping(self) -> None:
        mapping = self.class_mapping
        mask_values = {
            value for item in self.items if item.class_mask for value in item.class_mask.values
        }
        if not self._listed_names:
            max_value = max((value for value in mask_values if value < UNANNOTATED), default=0)
            mapping.value_names += [f"class {value}" for value in range(1, max_value + 1)]
        if self._model_classes or self._listed_names == [SINGLE_CLASS_NAME]:
            return
        if self._listed_names:
            values = range(1, len(self._listed_names) + 1)
            label_names = [mapping.get_value_name(value) or IGNORE for value in values]
        else:
            names = {mapping.get_value_name(value) or IGNORE for value in mask_values}
            names.update(mark.class_name for item in self.items for mark in item.class_annotations)
            label_names = sorted(names)
        self.class_mapping = mapping.derive_classes(label_names)

    def _find_classes(self, item: CellSample) -> set[int]:
        mapping = self.get_class_mapping(item.sample)
        if item.class_mask and item.sample.classes:
            return set(map_values_to_classes(item.sample.classes, item.class_mask, mapping))
        try:
            return {mapping.get_class_index(mark.class_name) for mark in item.class_annotations}
        except UsageError as error:
            raise UsageError(t"{item.sample.mask}: {error}") from error


def find_marked_blocks(item: CellSample, block_size: int) -> list[PixelBox]:
    """Split `item.region` into level-0 squares of `block_size`; return those with ground truth."""
    blocks = item.region.split(block_size)
    if item.is_complete:
        return blocks
    geometries = [*(item.outlines or ()), *item.points]
    geometries += [mark.geometry for mark in item.class_annotations]
    block_indices = (_compute_centroids(geometries) // block_size).astype(int)
    marked_indices = set(map(tuple, block_indices.tolist()))
    return [
        block
        for block in blocks
        if (block.left // block_size, block.top // block_size) in marked_indices
    ]


def _check_outside_class(class_name: str | None, parameter: str) -> None:
    if class_name and class_name.casefold() != BACKGROUND:
        raise UsageError(
            t"for cells, {Parameter(parameter)} must be {BACKGROUND!r}; got {class_name!r}."
        )


def _compute_centroids(geometries: Sequence[shapely.Geometry]) -> NDArray[np.float64]:
    """Return the (N, 2) x and y of the centroids of `geometries`."""
    centroids: NDArray[np.float64] = shapely.get_coordinates(
        shapely.centroid(np.array(geometries, object))
    )
    return centroids


def _require_mask_path(sample: Sample) -> Path:
    if sample.mask is None:
        raise UsageError(f"{sample.image}: the image has no 'mask', which cells need. Add one.")
    return sample.mask


def _reject_binary_mask(path: Path, values: NDArray[np.integer]) -> None:
    """Raise `UsageError` unless the binary mask `values` may show just one nucleus."""
    from skimage.measure import label

    if label(values > 0).max() > _MAX_BINARY_COMPONENT_COUNT:
        raise UsageError(
            f"{path}: all nuclei have one value, so those that touch cannot be separated. "
            "Give each nucleus a distinct number, in a 16-bit PNG."
        )


def _remove_ignored_annotations(item: CellSample) -> CellSample:
    """Return `item` without the points and outlines whose centroids lie in its ignored area."""
    if item.ignored_area is None:
        return item
    centroids = _compute_centroids([mark.geometry for mark in item.class_annotations])
    retained_marks = compress(item.class_annotations, ~item.is_ignored_at(centroids))
    item = replace(item, class_annotations=list(retained_marks))
    if item.outlines is None:
        return item

    def select_retained(geometries: Sequence[shapely.Geometry]) -> list[shapely.Geometry]:
        return list(compress(geometries, ~item.is_ignored_at(_compute_centroids(geometries))))

    return replace(
        item, outlines=select_retained(item.outlines), points=select_retained(item.points)
    )


def _remove_ignored_nuclei(instance_ids: NDArray[Any], item: CellSample) -> NDArray[Any]:
    """Return the mask `instance_ids` without the nuclei centred in the ignored area of `item`."""
    if item.ignored_area is None:
        return instance_ids
    from scipy.ndimage import center_of_mass

    all_ids = np.arange(1, instance_ids.max() + 1)
    rows_and_columns = np.reshape(center_of_mass(instance_ids > 0, instance_ids, all_ids), (-1, 2))
    ignored_ids = all_ids[item.is_ignored_at(rows_and_columns[:, ::-1] + 0.5)]
    return np.where(np.isin(instance_ids, ignored_ids), 0, instance_ids)
