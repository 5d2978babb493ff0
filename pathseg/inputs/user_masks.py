"""Finding and reading the mask that a user gives for a slide, as quality classes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from pathseg.errors import Parameter, UsageError
from pathseg.inputs.slide_input import SlideInput
from pathseg.preprocessing.quality_mask import (
    MAX_MASK_PIXELS,
    QualityClass,
    UserMask,
)
from pathseg.results.file_names import QC_MASK_PNG
from pathseg.slides.annotations import (
    Annotation,
    SlidePlacement,
    get_annotation_stem,
    is_annotation_file,
    read_annotations,
)
from pathseg.slides.errors import translate_open_errors
from pathseg.slides.label_alignment import check_orientation
from pathseg.slides.readers.stored_image import StoredImage, read_stored_image
from pathseg.slides.slide import Slide
from pathseg.typing import UInt8Array
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.rasterisation import rasterise_geometry

_IMAGE_SUFFIXES = {".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg"}
_STEM_SUFFIXES = ("", "_mask", "-mask", "_mask_use")
_GRANDQC_DIRECTORY = "mask_qc"
_GRANDQC_TISSUE_NAME = re.compile(r".+\.[a-z]+_MASK\.png")  # in that mask, 0 is tissue
_GRANDQC_CLASSES = np.array(
    [
        QualityClass.GLASS,
        QualityClass.TISSUE,
        QualityClass.FOLD,
        QualityClass.FOREIGN_OBJECT,
        QualityClass.PEN,
        QualityClass.FOREIGN_OBJECT,
        QualityClass.OUT_OF_FOCUS,
        QualityClass.GLASS,
    ],
    np.uint8,
)
# An annotation whose class name has one of these words gets that class. Any other is tissue.
_CLASS_PATTERNS = {
    QualityClass.PEN: r"pen|penmarking|ink|marker",
    QualityClass.FOLD: r"folds?",
    QualityClass.FOREIGN_OBJECT: r"foreign|bubbles?|coverslip|dust|art[ei]facts?",
    QualityClass.OUT_OF_FOCUS: r"out of focus|oof|blur|blurred|blurry",
    QualityClass.GLASS: r"glass|background",
}
_ASPECT_TOLERANCE = 0.01
_MAX_INTERMEDIATE_FRACTION = 0.1  # of a black and white mask with smooth or compressed edges


def read_user_mask(mask_path: str | None, slide_input: SlideInput, slide: Slide) -> UserMask | None:
    """Read the mask of `slide` from `mask_path`, a file or a directory; None without a path.

    Raises `UsageError` if there is no single mask for the input, or if it does not fit the slide.
    """
    if mask_path is None:
        return None
    path = Path(mask_path)
    if path.is_dir():
        path = _find_mask_file(path, slide_input)
    elif not path.exists():
        raise UsageError(
            t"{path}: no such file or directory. Give {Parameter('tissue.mask')} a mask, an "
            t"annotation file, or a directory with one for each slide."
        )
    if is_annotation_file(path):
        return UserMask(path=path, labels=_rasterise_annotations(path, slide))
    return UserMask(path=path, labels=_read_mask_image(path, slide))


def _find_mask_file(directory: Path, slide_input: SlideInput) -> Path:
    """Return the file in `directory` that is named after the input's file or its result."""
    source = slide_input.source
    result_name = slide_input.result_stem.name
    names = [result_name]
    if isinstance(source, Path):
        names.insert(0, f"{result_name}-{source.suffix[1:]}")  # if two inputs share a stem
        if slide_input.scene is None:
            names = [source.name, *names, source.stem]
    parents = [
        directory / slide_input.result_stem.parent,
        directory,
        directory / _GRANDQC_DIRECTORY,
    ]
    for parent in filter(Path.is_dir, dict.fromkeys(parents)):
        for name in names:
            paths = [
                path
                for path in _list_masks_by_name(parent, name)
                if not (isinstance(source, Path) and path.samefile(source))
            ]
            if len(paths) > 1:
                raise UsageError(
                    f"{slide_input.name}: both {paths[0]} and {paths[1]} could be its mask. "
                    "Remove one of them."
                )
            if paths:
                return paths[0]
    raise UsageError(
        f"{slide_input.name}: {directory} has no mask for it. Add {result_name}.png, "
        f"{result_name}.geojson or {result_name}/{QC_MASK_PNG}."
    )


def _list_masks_by_name(directory: Path, name: str) -> Iterator[Path]:
    """Yield the masks in `directory` that are named after `name`, in any letter case."""
    stems = {f"{name}{suffix}".casefold() for suffix in _STEM_SUFFIXES}
    for path in sorted(directory.iterdir()):
        if path.name.casefold() == name.casefold() and path.is_dir():  # of pathseg, or of HistoQC
            members = (path / QC_MASK_PNG, path / f"{path.name}_mask_use.png")
            yield from filter(Path.is_file, members)
        elif get_annotation_stem(path).casefold() in stems and (
            path.suffix.lower() in _IMAGE_SUFFIXES or is_annotation_file(path)
        ):
            yield path


def _fit_mask_box(box: PixelBox) -> PixelBox:
    return box.resize_by(min(1, (MAX_MASK_PIXELS / box.area) ** 0.5))


def _read_mask_image(path: Path, slide: Slide) -> UInt8Array:
    stored = read_stored_image(path)
    values = _select_single_channel(path, stored)
    with translate_open_errors(str(path)):
        check_orientation(slide, values, stored.orientation)
    height, width = values.shape
    zoom = max(height, width) / max(slide.box.shape)
    errors = np.abs(np.array(slide.box.shape) * zoom - values.shape)
    if (errors > 2 + _ASPECT_TOLERANCE * np.array(values.shape)).any():
        raise UsageError(
            f"{path}: the mask is {width} x {height} px, which is not the shape of {slide.name} "
            f"({slide.box.width} x {slide.box.height} px). Give a mask of the whole scanned area."
        )
    box = _fit_mask_box(PixelBox.from_shape(values.shape))
    labels = _convert_to_quality_classes(path, values)
    if stored.alpha is not None:
        labels[stored.alpha == 0] = QualityClass.GLASS
    return cv2.resize(labels, box.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


def _select_single_channel(path: Path, stored: StoredImage) -> NDArray[Any]:
    """Return the (H, W) values of `stored`: its grey levels, or the indices of its colours."""
    values = stored.values.view(np.uint8) if stored.values.dtype == np.bool_ else stored.values
    if stored.palette is not None:
        colours = stored.palette.take(values[..., 0], axis=0, mode="clip")
        values = colours if (colours == colours[..., :1]).all() else values
    if (values != values[..., :1]).any():
        raise UsageError(
            f"{path}: the mask has colours. Save it as one channel: white on black, or the values "
            f"of {QC_MASK_PNG}."
        )
    return values[..., 0]


def _convert_to_quality_classes(path: Path, values: NDArray[Any]) -> UInt8Array:
    """Interpret `values` as those of `qc-mask.png`, as GrandQC's, or as white on black."""
    max_value = values.max()
    is_integer = values.dtype.kind in "iu" or bool((values == np.rint(values)).all())
    if is_integer and values.min() >= 0 and max_value < len(_GRANDQC_CLASSES):
        labels = values.astype(np.uint8)
        if max_value > max(QualityClass):
            return _GRANDQC_CLASSES[labels]
        is_inverted = max_value <= 1 and _GRANDQC_TISSUE_NAME.fullmatch(path.name)
        return 1 - labels if is_inverted else labels
    is_intermediate = (values > 0.1 * max_value) & (values < 0.9 * max_value)
    # Class values beside white: the user has painted on `qc-mask.png` with the wrong value.
    has_classes = np.count_nonzero(values == QualityClass.TISSUE) > np.count_nonzero(
        (values > max(QualityClass)) & (values < max_value)
    )
    if has_classes or not is_intermediate.mean() <= _MAX_INTERMEDIATE_FRACTION or values.min() < 0:
        raise UsageError(
            f"{path}: the mask's values, from {values.min()} to {max_value}, are not classes. Use "
            f"white for tissue on black, or the values 0 to {max(QualityClass)} of {QC_MASK_PNG}."
        )
    return (values > max_value / 2).astype(np.uint8)


def _rasterise_annotations(path: Path, slide: Slide) -> UInt8Array:
    """Draw the annotations of `path`. If none is tissue, all else is unspecified."""
    annotations = [
        annotation
        for annotation in read_annotations(path, SlidePlacement.from_slide(slide))
        if annotation.geometry.area and annotation.object_type != "cell"
    ]
    classes = [_classify_annotation(annotation) for annotation in annotations]
    box = _fit_mask_box(slide.box)
    downsample = Spacing(slide.box.width / box.width, slide.box.height / box.height)
    outside = QualityClass.GLASS if QualityClass.TISSUE in classes else UserMask.UNSPECIFIED
    labels = np.full(box.shape, outside, np.uint8)
    is_drawn = False
    pairs = zip(annotations, classes, strict=True)
    for annotation, value in sorted(pairs, key=lambda pair: pair[1] is not QualityClass.TISSUE):
        left, top, right, bottom = annotation.geometry.bounds
        bounds = PixelBox(
            left=int(left), top=int(top), right=int(right) + 1, bottom=int(bottom) + 1
        )
        window = bounds.scale_by(1 / downsample.x, 1 / downsample.y) & box
        if window.area:
            labels[window.slices][rasterise_geometry(annotation.geometry, window, downsample)] = (
                value
            )
            is_drawn = True
    if not is_drawn:
        raise UsageError(
            f"{path}: no annotation encloses an area of {slide.name}. Give polygons in level-0 "
            "pixels."
        )
    return labels


def _classify_annotation(annotation: Annotation) -> QualityClass:
    if annotation.is_hole or annotation.is_ignored or annotation.object_type == "exclusion":
        return QualityClass.GLASS
    words = re.sub(r"[\W_]+", " ", annotation.class_name.casefold())
    for quality_class, pattern in _CLASS_PATTERNS.items():
        if re.search(rf"\b({pattern})\b", words):
            return quality_class
    return QualityClass.TISSUE
