"""Data sets for tissue models: images with masks, annotation files or one label each."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Literal, override

import numpy as np
import shapely

from pathseg.blocks.analysis_grid import MAX_FIELD_PIXELS
from pathseg.data.cell_annotations import is_cell_annotation_file, read_cell_annotations
from pathseg.data.class_mapping import DEFAULT_VALUE_NAMES, IGNORE, UNANNOTATED, ClassMapping
from pathseg.data.corrected_results import is_corrections_file, read_corrected_labels
from pathseg.data.dataset import LabelledDataset, ValidatedSample, open_sample_image
from pathseg.data.ground_truth import GroundTruth, PartialTruth, RasterTruth
from pathseg.data.manifest import Sample
from pathseg.data.mask_files import (
    MaskContents,
    map_values_to_classes,
    read_class_mask,
    read_mask_values,
)
from pathseg.data.nucleus_regions import POINT_RADIUS_UM, NucleusRegionTruth
from pathseg.data.partial_labels import LabelSets
from pathseg.data.tissue_annotations import build_polygon_truth, read_tissue_labels
from pathseg.errors import Message, Parameter, PathsegError, UsageError
from pathseg.methods.tissue.network import NetworkMethod
from pathseg.preprocessing.fundus import measure_field_diameter
from pathseg.settings.error_messages import suggest_choice
from pathseg.settings.schema import LabelSettings, Settings, TrainSettings
from pathseg.slides.annotations import UNCLASSIFIED, Annotation
from pathseg.slides.slide import Slide

_MAX_SPLIT_SQUARE_UM = 100
_MIN_SPLIT_SQUARES_PER_SIDE = 5
_MISSPELLING_SIMILARITY = 0.8
_FIELD_OF_VIEW_MAPPING = ClassMapping(LabelSettings(instances=True), DEFAULT_VALUE_NAMES)


@dataclass(frozen=True, slots=True, kw_only=True)
class TissueSample(ValidatedSample):
    """A validated sample of a `TissueDataset`."""

    scale: float  # µm per pixel or, for a fundus photograph, its field's diameter in pixels
    mask: MaskContents | None = None  # if the labels are a mask image
    annotations: Sequence[Annotation] = ()
    skipped_mark_count: int = 0  # points and lines
    out_of_bounds_count: int = 0  # objects outside the image
    # The labels that are used, if the image is split spatially: the validation fifth or the rest.
    part: Literal["all", "fifth", "rest"] = "all"

    @property
    def label_names(self) -> list[str]:
        """The class names or colours that the labels use. An index mask uses none."""
        if self.mask:
            return self.mask.colours
        if self.sample.mask:
            return [annotation.class_name for annotation in self.annotations]
        return [self.sample.label]


class TissueDataset(LabelledDataset[TissueSample]):
    """The `samples` of `source`, with labels that can all be read as tissue classes.

    Parameters
    ----------
    validation_errors : sequence of PathsegError
        Those of `read_manifest`. They are raised together with those of the label files.
    is_fundus : bool
        Whether the images are scaled by their field of view, and need no pixel size.
    model_classes : sequence of str
        The classes of a trained model. Without them, the classes are `settings.train.class_names`
        or else those that the labels name.
    default_value_names : sequence of str
        The names of the values of index masks, unless `settings.train.class_names` is set.
    """

    def __init__(
        self,
        source: Path,
        samples: Sequence[Sample],
        validation_errors: Sequence[PathsegError],
        settings: Settings,
        *,
        is_fundus: bool,
        model_classes: Sequence[str] = (),
        default_value_names: Sequence[str] = (),
    ) -> None:
        self._is_fundus = is_fundus
        self._has_model_classes = bool(model_classes)
        self._default_value_names = default_value_names
        self._binary_datasets: set[str] = set()  # whose masks have 255 for the second class
        self._colour_datasets: set[str] = set()  # in whose masks black is a colour, not value 0
        value_names = settings.train.class_names or default_value_names or DEFAULT_VALUE_NAMES
        class_mapping = ClassMapping(settings.labels, value_names, model_classes)
        super().__init__(source, samples, validation_errors, settings, class_mapping)
        # Built here, since they may register label sets, which is not thread-safe.
        self._aggregate_tables = {
            name: self.label_sets.build_decision_tables(
                self.get_class_indices(
                    [dataset_settings.aggregate_class], f"datasets.{name}.aggregate_class"
                )
            )
            for name, dataset_settings in self.mixture.items()
            if dataset_settings.aggregate_class
        }

    @classmethod
    def from_model(
        cls,
        source: Path,
        samples: Sequence[Sample],
        validation_errors: Sequence[PathsegError],
        method: NetworkMethod,
    ) -> TissueDataset:
        """Read `samples` with the classes and the settings of `method`, to score or tune it."""
        metadata = method.model.metadata
        return cls(
            source,
            samples,
            validation_errors,
            method.settings,
            is_fundus=metadata.is_fundus,
            model_classes=metadata.class_names,
            default_value_names=metadata.class_names,
        )

    @property
    def notices(self) -> list[Message]:
        """Messages about the labels that are not used or are reinterpreted, and why."""
        notices = super().notices
        affected_items = [item for item in self.items if item.out_of_bounds_count]
        if affected_items:
            object_count = sum(item.out_of_bounds_count for item in affected_items)
            notices.append(
                f"Skipped {object_count} objects that lie outside their image, first in "
                f"{affected_items[0].sample.mask}."
            )
        unused_names = ", ".join(map(repr, self._list_unused_renames()))
        if unused_names:
            notices.append(
                t"No label is named {unused_names}, although {Parameter('labels.rename')} lists it."
            )
        if self._binary_datasets:
            notices.append(
                t"Read 255 in masks as the second class. If it means unannotated, pass "
                t"{Parameter('labels.rename', '255=ignore')}."
            )
        skipped_mark_count = sum(item.skipped_mark_count for item in self.items)
        if skipped_mark_count:
            notices.append(
                f"Skipped {skipped_mark_count} points and lines, which have no area; "
                "labels.stroke_um gives them one."
            )
        unclassified_count = sum(
            annotation.class_name == UNCLASSIFIED
            for item in self.items
            for annotation in item.annotations
        )
        if unclassified_count and self.class_mapping.get_class_index(UNCLASSIFIED) == UNANNOTATED:
            rename = Parameter("labels.rename", f"{UNCLASSIFIED}=CLASS")
            notices.append(
                t"Ignored {unclassified_count} objects that have no class; {rename} gives them one."
            )
        return notices

    @property
    def label_sets(self) -> LabelSets:
        """The classes that each index of the ground truth allows."""
        return self.class_mapping.label_sets or LabelSets(len(self.class_names))

    def get_class_indices(self, class_names: Iterable[str], parameter: str) -> set[int]:
        """Return the indices of `class_names`, the value of the setting `parameter`."""
        class_indices = set()
        for class_name in class_names:
            if class_name not in self.class_names:
                raise UsageError(
                    f"{parameter} {class_name!r} is not a class of the data set. "
                    + suggest_choice(class_name, self.class_names),
                    parameter=parameter,
                )
            class_indices.add(self.class_names.index(class_name))
        return class_indices

    def get_blank_classes(self, settings: TrainSettings) -> set[int]:
        """Return the indices of the classes that may look like empty glass."""
        class_indices = self.get_class_indices(settings.blank_classes, "train.blank_classes")
        if settings.glass_class:
            class_indices |= self.get_class_indices([settings.glass_class], "train.glass_class")
        return class_indices

    @override
    def get_class_mapping(self, sample: Sample) -> ClassMapping:
        mapping = super().get_class_mapping(sample)
        if self._has_nucleus_labels(sample):  # the value 0 lies between the nuclei
            dataset_settings = self.mixture[sample.dataset]
            value_names = [IGNORE, *dataset_settings.class_names]
            mapping = mapping.apply_dataset_settings(dataset_settings, value_names=value_names)
        if sample.dataset in self._colour_datasets:
            mapping.uses_colours = True
        return mapping

    @contextmanager
    def open_item(self, item: TissueSample) -> Iterator[tuple[Slide, GroundTruth]]:
        """Open the image of `item`, with the ground truth of `item.part`."""
        with open_sample_image(item.sample) as slide:
            truth = self._load_truth(item)
            if self._has_nucleus_labels(item.sample):
                truth = NucleusRegionTruth(
                    nuclei=truth,
                    mpp=item.scale,
                    label_sets=self.label_sets,
                    outside_index=self._get_outside_class(item.sample),
                    aggregate_tables=self._aggregate_tables.get(item.sample.dataset),
                )
            if item.part != "all":
                side = max(item.box.shape) / _MIN_SPLIT_SQUARES_PER_SIDE
                if not self._is_fundus:
                    side = min(side, _MAX_SPLIT_SQUARE_UM / item.scale)
                truth = PartialTruth(truth, square_side=side, is_validation=item.part == "fifth")
            yield slide, truth

    def get_implied_class(self, item: TissueSample) -> int:
        """Return the class of the tissue of `item` that nobody has outlined, or UNANNOTATED.

        The ground truth gives this class to the background too, where it does not apply.
        """
        if item.sample.has_annotation_file:
            return self._get_outside_class(item.sample)
        if not item.sample.mask and item.box.area > MAX_FIELD_PIXELS:
            return self._get_image_class(item.sample)
        return UNANNOTATED

    def _has_nucleus_labels(self, sample: Sample) -> bool:
        return bool(sample.dataset and sample.mask and self.mixture[sample.dataset].nuclei)

    def _get_outside_class(self, sample: Sample) -> int:
        """Return the label of the pixels outside all annotations of `sample`."""
        mapping = self.get_class_mapping(sample)
        outside = mapping.settings.outside
        return mapping.get_class_index(outside) if outside else UNANNOTATED

    def _get_image_class(self, sample: Sample) -> int:
        """Return the class of a `sample` that has one label for its whole image."""
        return min(self.classes_by_sample[sample], default=UNANNOTATED)

    def _list_unused_renames(self) -> list[str]:
        """List the names in `labels.rename`, other than mask values, that no label has."""
        used_names = {name.casefold() for item in self.items for name in item.label_names}
        used_names.update(map(str.casefold, self.class_mapping.value_names))
        return [
            name
            for name in self._settings.labels.rename
            if name.casefold() not in used_names and not name.isdigit()
        ]

    def _read_item(self, sample: Sample, slide: Slide) -> TissueSample:
        if self._is_fundus:
            scale = measure_field_diameter(slide)
        else:
            scale = self._resolve_mpp(sample, slide)
        item = TissueSample(sample=sample, box=slide.box, scale=scale)
        if sample.fov:  # read only to be validated
            read_mask_values(sample.fov, item.box, _FIELD_OF_VIEW_MAPPING, image=slide)
        if sample.mask is None:
            return item
        if self._has_nucleus_labels(sample) and is_cell_annotation_file(sample.mask):
            return self._add_nuclei(item, sample.mask, slide)
        if sample.has_annotation_file:
            return self._add_annotations(item, sample.mask, slide)
        mapping = self.get_class_mapping(sample)
        _, contents = read_mask_values(sample.mask, item.box, mapping, image=slide)
        return replace(item, mask=contents)

    def _add_nuclei(self, item: TissueSample, path: Path, slide: Slide) -> TissueSample:
        """Return `item` with the outlines of the file `path`, and a disc for each of its points."""
        mapping = self.get_class_mapping(item.sample)
        cells = read_cell_annotations(path, slide, mapping, mpp=item.scale)
        radius = POINT_RADIUS_UM / item.scale
        nuclei = [
            mark if mark.geometry.area else replace(mark, geometry=mark.geometry.buffer(radius, 3))
            for mark in cells.marks
        ]
        return replace(item, annotations=nuclei, notices=cells.notices)

    def _add_annotations(self, item: TissueSample, path: Path, slide: Slide) -> TissueSample:
        """Return `item` with the objects of the file `path` that have an area in the image."""
        mpp = None if self._is_fundus else item.scale
        if is_corrections_file(path):
            selection = read_corrected_labels(path)
        else:
            mapping = self.get_class_mapping(item.sample)
            selection = read_tissue_labels(path, slide, mapping, mpp=mpp)
        stroke_radius = self._settings.labels.stroke_um / (mpp or 1) / 2
        regions = []
        for annotation in selection.annotations:
            if annotation.geometry.area:
                regions.append(annotation)
                continue
            stroke = annotation.geometry.buffer(stroke_radius)
            if stroke.area:
                regions.append(replace(annotation, geometry=stroke))
        extent = shapely.box(0, 0, item.box.width, item.box.height)
        regions_in_bounds = [region for region in regions if extent.intersects(region.geometry)]
        if regions and not regions_in_bounds:
            raise UsageError(
                f"{path}: all objects lie outside the {item.box.width} x {item.box.height} px of "
                f"{item.sample.image.name}. Pair the file with the image that it was drawn on."
            )
        return replace(
            item,
            annotations=regions_in_bounds,
            notices=selection.notices,
            skipped_mark_count=len(selection.annotations) - len(regions),
            out_of_bounds_count=len(regions) - len(regions_in_bounds),
        )

    def _finalise_class_mapping(self) -> None:
        self._colour_datasets = {
            item.sample.dataset for item in self.items if item.mask and item.mask.is_colour
        }
        self.items = [self._reload_mask_as_colours(item) for item in self.items]
        if not self._has_model_classes:
            self._derive_classes()
        self.class_mapping.label_sets = LabelSets(len(self.class_names))
        for dataset_name in self.mixture or [""]:
            items = [item for item in self.items if item.sample.dataset == dataset_name]
            if self._detect_binary_masks(items):
                self._binary_datasets.add(dataset_name)
            self._call_recording_error(_check_palettes_agree, items)
        outside = self._settings.labels.outside
        if outside and outside.casefold() not in {*map(str.casefold, self.class_names), IGNORE}:
            raise UsageError(
                t"{Parameter('labels.outside', outside)} names no class. "
                t"{suggest_choice(outside, self.class_names)}"
            )

    def _reload_mask_as_colours(self, item: TissueSample) -> TissueSample:
        sample = item.sample
        is_index_mask = item.mask and not item.mask.is_colour
        if not (sample.mask and is_index_mask and sample.dataset in self._colour_datasets):
            return item
        _, contents = read_mask_values(sample.mask, item.box, self.get_class_mapping(sample))
        return replace(item, mask=contents)

    def _derive_classes(self) -> None:
        """Take the classes of a new model from the settings or else from the labels."""
        listed_names = self._settings.train.class_names
        if self.mixture:
            listed_names = listed_names or list(self._default_value_names)
            if not listed_names:
                raise UsageError(
                    t"a mixture of data sets needs the model's classes. Pass "
                    t"{Parameter('train.class_names')}."
                )
        label_names = listed_names or self._list_label_names()
        self.class_mapping = self.class_mapping.derive_classes(label_names)
        derived_names = set(map(str.casefold, self.class_names))
        if not listed_names and derived_names == set(map(str.casefold, self._default_value_names)):
            # A fine-tuned model keeps the order of its classes, and so its label values.
            self.class_mapping.class_names = list(self._default_value_names)

    def _list_label_names(self) -> list[str]:
        """List the names that the labels use: by mask value if there are index masks, or sorted."""
        if not any(item.mask and not item.mask.is_colour for item in self.items):
            names = {name for item in self.items for name in item.label_names}
            if all(item.sample.mask is None for item in self.items):
                names = {name.casefold() for name in names}
            return sorted(names, key=lambda name: (name.casefold(), name))
        values = {int(name) for name in self._settings.labels.rename if name.isdigit()}
        stored_values = {value for item in self.items if item.mask for value in item.mask.values}
        is_every_value_renamed = stored_values - {UNANNOTATED} <= values
        if not is_every_value_renamed:
            values.update(range(len(self.class_mapping.value_names)))
        value_names = map(self.class_mapping.get_value_name, sorted(values))
        return [name for name in value_names if name]

    def _detect_binary_masks(self, items: Sequence[TissueSample]) -> bool:
        """Tell whether 255 in the index masks of `items` is the second class, not UNANNOTATED."""
        value_sets = [
            set(item.mask.values) for item in items if item.mask and not item.mask.is_colour
        ]
        # If any mask has 255 beside a class above 0, then 255 means unannotated in all of them.
        if any(255 in values and values - {0, 255} for values in value_sets):
            return False
        if {0, 255} not in value_sets:
            return False
        return "255" not in self.get_class_mapping(items[0].sample).settings.rename

    def _find_classes(self, item: TissueSample) -> set[int]:
        sample = item.sample
        mapping = self.get_class_mapping(sample)
        if self._has_nucleus_labels(sample):
            self._get_outside_class(sample)  # registers a partial label before threads read it
        if item.mask and sample.mask:
            is_binary = sample.dataset in self._binary_datasets
            return set(map_values_to_classes(sample.mask, item.mask, mapping, is_binary=is_binary))
        if not sample.mask and self._has_model_classes:
            # `evaluate` reports the predictions for any image label, unless it seems misspelt.
            with suppress(UsageError):
                return {mapping.get_class_index(sample.label)}
            class_names = [name.casefold() for name in self.class_names]
            label = sample.label.casefold()
            if not get_close_matches(label, class_names, cutoff=_MISSPELLING_SIMILARITY):
                return set()
        try:
            classes = {self._get_outside_class(sample)} if sample.has_annotation_file else set()
            return classes | {mapping.get_class_index(name) for name in item.label_names}
        except UsageError as error:
            raise UsageError(t"{sample.mask or sample.image}: {error}") from error

    def _load_truth(self, item: TissueSample) -> GroundTruth:
        sample = item.sample
        mapping = self.get_class_mapping(sample)
        if self._has_nucleus_labels(sample) and not item.mask:
            return build_polygon_truth(item.annotations, mapping, UNANNOTATED)
        if sample.has_annotation_file:
            return build_polygon_truth(item.annotations, mapping, self._get_outside_class(sample))
        if sample.mask is None:
            return RasterTruth(np.full((1, 1), self._get_image_class(sample), np.uint8))
        class_indices = read_class_mask(
            sample.mask, item.box, mapping, is_binary=sample.dataset in self._binary_datasets
        )
        if sample.fov:
            field_of_view, _ = read_mask_values(sample.fov, item.box, _FIELD_OF_VIEW_MAPPING)
            class_indices[field_of_view <= 0] = UNANNOTATED
        return RasterTruth(class_indices)


def _check_palettes_agree(items: Sequence[TissueSample]) -> None:
    """Raise `UsageError` if a colour's index differs between masks, as after a PNG optimiser."""
    first_uses: dict[str, tuple[int, Path | None]] = {}
    for item in items:
        palette = item.mask.palette if item.mask else {}
        for index, colour in palette.items():
            first_index, first_path = first_uses.setdefault(colour, (index, item.sample.mask))
            if first_index != index and palette.get(first_index) != colour:
                rename = Parameter("labels.rename", f"{colour}=CLASS,...")
                raise UsageError(
                    t"{item.sample.mask}: colour {colour} is value {index} here, but {first_index} "
                    t"in {first_path}. Name the classes by colour, with {rename}."
                )
