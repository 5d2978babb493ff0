"""Labels as a tiled binary DICOM Segmentation, on the pixels of one of the slide's levels.

highdicom takes the whole image as one array. So it is given one frame as a placeholder, and the
real frames are streamed instead.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import highdicom
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.valuerep import DSfloat

from pathseg.errors import ResultError
from pathseg.exports.dicom import content
from pathseg.exports.dicom.content import build_item
from pathseg.exports.dicom.source_levels import SourceLevel, read_source_levels
from pathseg.exports.dicom.streaming import MAX_VALUE_BYTES, save_streamed
from pathseg.exports.source import ExportSource
from pathseg.results.label_store import LabelStore
from pathseg.utils.geometry import PixelBox

_SERIES_NUMBER = 9001
_TILE_SIZES = (256, 512, 1024, 2048)
_MAX_TILE_COUNT = 2000  # describing a frame takes as long as encoding a million of its pixels
_READ_SIZE = 4096
_NOMINAL_THICKNESS_MM = 0.001  # a thickness is required, and some converters write 0
_POSITION_DECIMALS = 7  # of a millimetre


class _Frame(NamedTuple):
    """The binary mask of one label in one tile."""

    tile: PixelBox
    label: int


def write_segmentation(source: ExportSource, path: Path) -> None:
    """Write the labels of `source` to `path`, with a segment for each class and no empty frames."""
    store = source.store
    level = _select_level(read_source_levels(source.slide, source.summary["input"]), store.box)
    zoom = (level.box.width / store.box.width, level.box.height / store.box.height)
    labelled_boxes = [chunk.scale_by(*zoom) & level.box for chunk in store.list_written_chunks()]
    tile_size = _choose_tile_size(sum(box.area for box in labelled_boxes))
    read_boxes = {
        read_box & level.box
        for box in labelled_boxes
        for read_box in box.iterate_grid_cells(_READ_SIZE, _READ_SIZE)
    }
    sorted_boxes = sorted(read_boxes, key=lambda box: (box.top, box.left))
    encode_box = partial(_encode_frames, store, level.box, tile_size)

    with TemporaryFile(dir=path.parent) as pixel_file:
        frames: list[_Frame] = []
        for bits_by_frame in source.parallel_map(encode_box, sorted_boxes):
            frames.extend(bits_by_frame)
            pixel_file.writelines(bits_by_frame.values())
            if pixel_file.tell() > MAX_VALUE_BYTES:
                raise ResultError(
                    f"{source.workspace.result_directory}: the DICOM Segmentation would exceed the "
                    "format's limit of 4 GB. Give the slide a level near the labels' resolution, "
                    "or export dicom-ann."
                )
        if not frames:  # DICOM requires at least one
            frames.append(_Frame(PixelBox(right=tile_size, bottom=tile_size), label=1))
            pixel_file.write(bytes(tile_size * tile_size // 8))
        pixel_file.seek(0)
        dataset = _build_header(source, level.header, tile_size)
        dataset.NumberOfFrames = len(frames)
        dataset.add_new("PixelData", "OB", pixel_file)
        frame_items = _describe_frames(frames, dataset)
        save_streamed(path, dataset, "PerFrameFunctionalGroupsSequence", frame_items)


def _select_level(levels: Sequence[SourceLevel], label_box: PixelBox) -> SourceLevel:
    """Return the coarsest level that is as fine as the labels, or else the finest level.

    Viewers draw only a segmentation that matches a level, and a coarser one would lose labels.
    """
    sufficient_levels = [
        level
        for level in levels
        if label_box.width <= level.box.width <= level.header.TotalPixelMatrixColumns
        and level.box.height <= level.header.TotalPixelMatrixRows
    ]
    return sufficient_levels[-1] if sufficient_levels else levels[0]


def _choose_tile_size(labelled_area: int) -> int:
    """Return the smallest tile size that covers `labelled_area` pixels with few enough tiles."""
    for tile_size in _TILE_SIZES:
        if labelled_area <= _MAX_TILE_COUNT * tile_size**2:
            return tile_size
    return _TILE_SIZES[-1]


def _encode_frames(
    store: LabelStore, level_box: PixelBox, tile_size: int, box: PixelBox
) -> dict[_Frame, bytes]:
    """Return the packed bits of the non-empty frames in `box`, which is a part of `level_box`."""
    rows = _find_nearest_indices(box.top, box.bottom, store.box.height / level_box.height)
    columns = _find_nearest_indices(box.left, box.right, store.box.width / level_box.width)
    read_box = PixelBox(left=columns[0], top=rows[0], right=columns[-1] + 1, bottom=rows[-1] + 1)
    labels = store.read(read_box)
    bits_by_frame = {}
    for tile in box.iterate_grid_cells(tile_size, tile_size):
        row_slice, column_slice = (tile & box).get_slices_in(box)
        y = rows[row_slice] - read_box.top
        x = columns[column_slice] - read_box.left
        tile_labels = labels[y[0] : y[-1] + 1, x[0] : x[-1] + 1]
        if not tile_labels.any():
            continue
        # Columns are upsampled before the bits are packed, and rows after, which is faster. An
        # extra row of zeros fills the part of the tile that lies below the level.
        widened = np.pad(tile_labels.take(x - x[0], axis=1), ((0, 1), (0, tile_size - len(x))))
        row_indices = np.pad(y - y[0], (0, tile_size - len(y)), constant_values=len(tile_labels))
        for label in range(1, int(tile_labels.max()) + 1):
            bits = np.packbits(widened == label, axis=1, bitorder="little")
            if bits.any():
                bits_by_frame[_Frame(tile, label)] = bits[row_indices].tobytes()
    return bits_by_frame


def _find_nearest_indices(start: int, stop: int, scale: float) -> NDArray[Any]:
    """Return the label pixel under each level pixel from `start` to `stop`, along one axis."""
    return ((np.arange(start, stop) + 0.5) * scale).astype(int)


def _build_header(source: ExportSource, level_header: Dataset, tile_size: int) -> Dataset:
    """Build the Segmentation of the level with `level_header`, with one placeholder frame."""
    summary = source.summary
    segments = [
        highdicom.seg.SegmentDescription(
            segment_number=label,
            segment_label=content.format_long_string(label_class.name),
            segmented_property_category=content.PROPERTY_CATEGORIES["labels"],
            segmented_property_type=content.get_class_code(label_class.name, source.codes),
            algorithm_type=content.get_algorithm_type(summary),
            algorithm_identification=content.describe_algorithm(summary),
            display_color=content.convert_class_colour(label_class),
        )
        for label, label_class in enumerate(source.list_classes("labels"), 1)
    ]
    dataset = highdicom.seg.Segmentation(
        source_images=[_build_single_tile_header(level_header, tile_size)],
        pixel_array=np.ones((1, tile_size, tile_size), np.uint8),
        segmentation_type="BINARY",
        segment_descriptions=segments,
        tile_pixel_array=True,
        **content.build_series_arguments(summary, _SERIES_NUMBER, "pathseg labels"),
    )
    dataset.TotalPixelMatrixRows = level_header.TotalPixelMatrixRows
    dataset.TotalPixelMatrixColumns = level_header.TotalPixelMatrixColumns
    dataset.PatientOrientation = None
    (shared_groups,) = dataset.SharedFunctionalGroupsSequence
    shared_groups.DerivationImageSequence = [_describe_derivation(level_header)]
    measures = shared_groups.PixelMeasuresSequence[0]
    measures.pop("SpacingBetweenSlices", None)
    measures.SliceThickness = measures.get("SliceThickness") or _NOMINAL_THICKNESS_MM
    content.add_private_coding_scheme(dataset)
    return dataset


def _build_single_tile_header(level_header: Dataset, tile_size: int) -> Dataset:
    """Copy `level_header` as that of a single tile, so that highdicom indexes no other frames."""
    header = Dataset(dict(level_header.items()))
    header.file_meta = level_header.file_meta
    overrides = {
        "Rows": tile_size,
        "Columns": tile_size,
        "TotalPixelMatrixRows": tile_size,
        "TotalPixelMatrixColumns": tile_size,
        "NumberOfFrames": 1,
        "NumberOfOpticalPaths": 1,
        "TotalPixelMatrixFocalPlanes": 1,
        "DimensionOrganizationType": "TILED_FULL",
    }
    for keyword, value in overrides.items():
        header.pop(keyword, None)  # the element is shared with `level_header`
        setattr(header, keyword, value)
    return header


def _describe_derivation(level_header: Dataset) -> Dataset:
    """State that every frame derives from the whole level, whose own tiles may differ in size."""
    purpose = highdicom.sr.CodedConcept(
        "121322", "DCM", "Source image for image processing operation"
    )
    source_image = build_item(
        ReferencedSOPClassUID=level_header.SOPClassUID,
        ReferencedSOPInstanceUID=level_header.SOPInstanceUID,
        PurposeOfReferenceCodeSequence=[purpose],
    )
    return build_item(
        DerivationCodeSequence=[highdicom.sr.CodedConcept("113076", "DCM", "Segmentation")],
        SourceImageSequence=[source_image],
    )


def _describe_frames(frames: list[_Frame], dataset: Dataset) -> Iterator[Dataset]:
    """Yield the per-frame functional groups: each frame's segment, position and dimension index."""
    corners = np.array([(frame.tile.left, frame.tile.top) for frame in frames])
    transform_to_slide = highdicom.spatial.PixelToReferenceTransformer.for_image(
        dataset, for_total_pixel_matrix=True
    )
    x, y, z = transform_to_slide(corners).round(_POSITION_DECIMALS).T
    positions = {
        "ColumnPositionInTotalImagePixelMatrix": corners[:, 0] + 1,
        "RowPositionInTotalImagePixelMatrix": corners[:, 1] + 1,
        "XOffsetInSlideCoordinateSystem": x,
        "YOffsetInSlideCoordinateSystem": y,
        "ZOffsetInSlideCoordinateSystem": z,
    }
    dimensions = positions | {"ReferencedSegmentNumber": np.array([label for _, label in frames])}
    # A frame's index in a dimension is the rank, from 1, of its value among those of all frames.
    ranks_by_tag = {
        Tag(keyword): np.unique(values, return_inverse=True)[1] + 1
        for keyword, values in dimensions.items()
    }
    dimension_indices = np.column_stack(
        [ranks_by_tag[item.DimensionIndexPointer] for item in dataset.DimensionIndexSequence]
    )
    for index, frame in enumerate(frames):
        position = {
            keyword: _convert_number(values[index].item()) for keyword, values in positions.items()
        }
        frame_content = build_item(DimensionIndexValues=dimension_indices[index].tolist())
        yield build_item(
            FrameContentSequence=[frame_content],
            PlanePositionSlideSequence=[build_item(**position)],
            SegmentIdentificationSequence=[build_item(ReferencedSegmentNumber=frame.label)],
        )


def _convert_number(number: float) -> Any:
    """Return an integer unchanged, and a float as a Decimal String of a valid length."""
    return number if isinstance(number, int) else DSfloat(number, auto_format=True)
