"""The list of a data set's samples, from a CSV, a directory's file names, or corrected results."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from pathseg.data.corrected_results import list_result_directories, list_reviewed_slides
from pathseg.data.manifest_checks import find_column_errors, find_split_errors, normalise_split_name
from pathseg.data.validation import raise_validation_errors
from pathseg.errors import PathsegError, UsageError
from pathseg.inputs.discovery import find_inputs
from pathseg.inputs.slide_input import SlideInput
from pathseg.settings.schema import DatasetSettings
from pathseg.slides.annotations import get_annotation_stem, is_annotation_file
from pathseg.utils.csv_reader import CsvRow, read_csv_rows

_MASK_SUFFIXES = {".png", ".tif", ".tiff", ".bmp", ".gif", ".jpg", ".jpeg", ".webp", ".jp2"}
_SLIDE_SUFFIXES = {".svs", ".ndpi", ".mrxs", ".dcm"}
_LABEL_DIRECTORY_NAMES = {"masks", "labels", "annotations"}
_LABEL_STEM_SUFFIX = re.compile(r"[-_. ](mask|labels?|annotations?)$", re.IGNORECASE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """An entry of a manifest: an image with a mask or annotation file, or with a single `label`."""

    image: Path
    mask: Path | None = None  # a mask image or an annotation file
    label: str = ""
    fov: Path | None = None  # a mask of the field of view; pixels outside it are unannotated
    classes: Path | None = None  # the classes of the cells that `mask` numbers
    patient: str
    split: str = ""
    mpp: float | None = None
    dataset: str = ""  # in a mixture, the key of its settings in `Settings.datasets`

    @property
    def has_annotation_file(self) -> bool:
        """Whether `mask` is a vector file, such as GeoJSON."""
        return self.mask is not None and is_annotation_file(self.mask)

    @property
    def slide_input(self) -> SlideInput:
        """The image, as an input of a method."""
        return SlideInput(
            source=self.image, name=str(self.image), result_stem=PurePosixPath(), mpp=self.mpp
        )

    @property
    def required_paths(self) -> set[Path]:
        """The files that must exist. `classes` is omitted, since not every model reads it."""
        return {path for path in (self.image, self.mask, self.fov) if path}


def read_manifest(
    source: Path, split: str | None = None, datasets: Mapping[str, DatasetSettings] | None = None
) -> tuple[list[Sample], list[PathsegError]]:
    """List the samples of `source`, a CSV, a directory or a batch's results, whose files exist.

    With `datasets`, `source` is the directory that holds those data sets. `split` is the split that
    the user has named, if any; it does not filter the samples. Errors that leave the other samples
    usable are returned, so that they can be reported together with those of the label files. Other
    errors are raised as `UsageError`.
    """
    errors: list[PathsegError] = []
    if datasets:
        samples = []
        for name, settings in datasets.items():
            if settings.weight:
                samples += _list_mixture_samples(source, name, settings, split)
    elif list_result_directories(source):
        slides, errors = list_reviewed_slides(source)
        samples = [
            Sample(image=slide.image, mask=slide.label_path, patient=slide.patient, mpp=slide.mpp)
            for slide in slides
        ]
    elif source.is_dir():
        samples, errors = _list_directory_samples(source)
    elif is_annotation_file(source) or source.suffix.lower() in _MASK_SUFFIXES | _SLIDE_SUFFIXES:
        raise UsageError(f"{source}: the file is not a data set. Pass its directory, or a CSV.")
    else:
        samples = [_parse_row(row) for row in _read_rows(source, split)]
    if not samples:
        raise_validation_errors(source, errors)
        raise UsageError(f"{source}: the data set lists no images. Add some.")

    missing_paths = {
        path for sample in samples for path in sample.required_paths if not path.is_file()
    }
    errors += [
        UsageError(f"{path}: the file is missing. Correct the path.")
        for path in sorted(missing_paths)
    ]
    errors += _find_split_leaks(source, samples)
    return [sample for sample in samples if not missing_paths & sample.required_paths], errors


def _read_rows(path: Path, split: str | None) -> list[CsvRow]:
    rows = read_csv_rows(path, required_column="image")
    # These errors are raised first, since they make the splits and the patients wrong.
    raise_validation_errors(path, find_column_errors(rows) + find_split_errors(rows, split))
    return rows


def _list_mixture_samples(
    source: Path, name: str, settings: DatasetSettings, split: str | None
) -> list[Sample]:
    """List the samples of the data set `name`, one of several in the directory `source`."""
    directory_name = settings.directory or name
    directory = source / directory_name
    index_path = directory / settings.index
    if not (directory.is_dir() and index_path.is_file()):
        missing_path = index_path if directory.is_dir() else directory
        raise UsageError(
            f"{missing_path}: the data set {name!r} of the settings is missing. Pass the directory "
            f"that holds {directory_name!r}, or correct datasets.{name}."
        )
    rows = _read_rows(index_path, split)
    for column, values in settings.where.items():
        accepted_values = {value.casefold() for value in values}
        rows = [row for row in rows if row[column.lower()].casefold() in accepted_values]
        if not rows:
            raise UsageError(
                f"{index_path}: no row has {' or '.join(map(repr, values))} in the column "
                f"{column!r}. Correct datasets.{name}.where."
            )
    if (mask_column := settings.mask_column.lower()) != "mask":
        if not any(row[mask_column] for row in rows):
            raise UsageError(
                f"{index_path}: no row has a value in the column {settings.mask_column!r}. "
                f"Correct datasets.{name}.mask_column."
            )
        rows = [replace(row, cells=row.cells | {"mask": row[mask_column]}) for row in rows]
    if settings.label:
        overrides = {"mask": "", "classes": "", "label": settings.label}
        rows = [replace(row, cells=row.cells | overrides) for row in rows]
    elif settings.nuclei:
        rows = [
            replace(row, cells=row.cells | {"mask": row["classes"] or row["mask"]}) for row in rows
        ]
    samples = [_parse_row(row, directory) for row in rows]
    return [
        replace(
            sample,
            dataset=name,
            patient=f"{sample.patient} of {directory_name}",  # other sets reuse the identifiers
            mpp=settings.mpp or sample.mpp,
        )
        for sample in samples
    ]


def _find_split_leaks(source: Path, samples: Sequence[Sample]) -> list[PathsegError]:
    """Report each patient and each image that is in more than one split."""
    splits_by_subject = defaultdict(set)
    for sample in samples:
        for subject in (f"patient {sample.patient}", f"image {sample.image.resolve()}"):
            splits_by_subject[subject].add(sample.split or "train")
    return [
        UsageError(
            f"{source}: {subject} is in the splits {' and '.join(sorted(splits))}. Keep each "
            "patient in one split, or the scores will be too high."
        )
        for subject, splits in splits_by_subject.items()
        if len(splits) > 1
    ]


def _parse_row(row: CsvRow, directory: Path | None = None) -> Sample:
    """Parse `row`, whose paths are relative to `directory` or, by default, to its file."""
    if not row["mask"] and not row["label"]:
        raise UsageError(f"{row.location}: the image has no 'mask' and no 'label'. Add one.")
    resolve_path = partial(row.resolve_path, directory=directory)
    return Sample(
        image=resolve_path("image"),
        mask=resolve_path("mask") if row["mask"] else None,
        label=row["label"],
        fov=resolve_path("fov") if row["fov"] else None,
        classes=resolve_path("classes") if row["classes"] else None,
        patient=(row["patient"] or row["image"]).casefold(),
        split=normalise_split_name(row["split"]),
        mpp=row.parse_mpp(),
    )


def _list_directory_samples(directory: Path) -> tuple[list[Sample], list[PathsegError]]:
    """Pair each image with the label file of its name, beside it or in a label directory."""
    subdirectories = {path.name.lower(): path for path in directory.iterdir() if path.is_dir()}
    image_directory = subdirectories.get("images", directory)
    label_directories = [
        path for name, path in subdirectories.items() if name in _LABEL_DIRECTORY_NAMES
    ]
    label_paths = find_label_files(image_directory, label_directories)
    label_paths_by_name = defaultdict(list)
    for path in label_paths:
        stem = _get_stem(path)
        for name in {stem, _LABEL_STEM_SUFFIX.sub("", stem)}:
            label_paths_by_name[name.casefold()].append(path)
    sources = [slide_input.source for slide_input in find_inputs([image_directory], None)]
    images = {path for path in sources if isinstance(path, Path) and path.parent == image_directory}

    samples = []
    errors: list[PathsegError] = []
    for image in sorted(images - set(label_paths)):
        candidates = (
            label_paths_by_name[image.name.casefold()]
            + label_paths_by_name[_get_stem(image).casefold()]
        )
        # A ZIP archive may hold anything, so any other label file takes precedence.
        candidates = [path for path in candidates if path.suffix.lower() != ".zip"] or candidates
        if len(candidates) == 1:
            samples.append(Sample(image=image, mask=candidates[0], patient=image.name))
        else:
            errors.append(_build_pairing_error(image, candidates))
    return samples, errors


def _build_pairing_error(image: Path, candidates: Sequence[Path]) -> UsageError:
    """Build the error for an `image` that has no label file, or several `candidates`."""
    if candidates:
        return UsageError(
            f"{image}: both {candidates[0]} and {candidates[1]} could label the image. Remove one."
        )
    return UsageError(
        f"{image}: the image's labels are missing. Add masks/{image.stem}.png, "
        f"{image.stem}_mask.png, {image.stem}.geojson or {image.stem}.xml, or pass a CSV."
    )


def find_label_files(image_directory: Path, label_directories: Sequence[Path]) -> list[Path]:
    """List annotation files and masks. Beside the images, a mask needs a name like `a_mask.png`."""
    label_paths = []
    for directory in {image_directory, *label_directories}:
        for path in directory.glob("[!.]*"):
            is_mask = path.suffix.lower() in _MASK_SUFFIXES and (
                directory in label_directories or _LABEL_STEM_SUFFIX.search(_get_stem(path))
            )
            if is_mask or is_annotation_file(path):
                label_paths.append(path)
    return sorted(label_paths)


def _get_stem(path: Path) -> str:
    """Return the name of `path` without its suffixes, such as `.geojson.gz` or `.ome.tif`."""
    return get_annotation_stem(path).removesuffix(".ome")
