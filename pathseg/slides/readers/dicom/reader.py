"""DICOM slides: each scanned region of a series is a scene."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, override

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from pathseg.slides.errors import NotRgbError, UnusableInputError
from pathseg.slides.readers.colour_models import GREY_WARNING, convert_to_rgb
from pathseg.slides.readers.dicom.bit_depth import calibrate_colour_depth
from pathseg.slides.readers.dicom.frames import FrameFile
from pathseg.slides.readers.dicom.headers import suppress_pydicom_warnings
from pathseg.slides.readers.dicom.planes import Layer, list_layers
from pathseg.slides.readers.dicom.pyramids import Pyramid, group_pyramids
from pathseg.slides.readers.dicom.series import Instance, list_volume_instances, read_instance
from pathseg.slides.slide import ChannelFormat, Level, PlaneOpener, Scene, Slide
from pathseg.typing import RgbImage
from pathseg.utils.geometry import PixelBox, Spacing
from pathseg.utils.optical_density import WHITE

_BRIGHTFIELD_CODE = "111744"
# From this downsample on, a pixel is wider than the blur that tells focal planes apart.
_PLANE_INDEPENDENT_DOWNSAMPLE = 16


@dataclass(frozen=True, slots=True, kw_only=True)
class PlaneLevel:
    """One level of one focal plane: a layer for colour, or a layer for each grey channel."""

    box: PixelBox  # what covers level 0, without padding
    downsample: Spacing
    layers: Sequence[Layer]

    @property
    def first_file(self) -> FrameFile:
        return self.layers[0].files[0]


def read_dicom_scenes(path: Path, *, any_channels: bool) -> list[Scene]:
    """List the regions of the series that `path` belongs to, from their headers."""
    regions = read_scanned_regions(path)
    if any_channels:
        return [Scene(box=region.box, planes=region) for region in regions]
    return [
        Scene(box=region.box, planes=[partial(_open_as_rgb, open_plane) for open_plane in region])
        for region in regions
    ]


def read_scanned_regions(path: Path) -> list[ScannedRegion]:
    """List the regions of the series that `path` belongs to, by scene index."""
    member = read_instance(path)
    if member is None:
        raise UnusableInputError(
            "this DICOM file is not a slide (a VL Whole Slide Microscopy Image), or its header is "
            "damaged. Give the slide's own files."
        )
    instances = list_volume_instances(member)
    if not instances:
        raise UnusableInputError(
            "the file is a slide's label or overview, and the slide's other files are missing. "
            "Put the whole series in one directory."
        )
    if not all(instance.box.area and instance.tile.area for instance in instances):
        raise UnusableInputError(
            "a file of the series states no size for its total pixel matrix or its frames. "
            "If the file is incomplete, copy it again; otherwise convert the original slide again."
        )
    return [ScannedRegion(pyramid) for pyramid in group_pyramids(instances)]


class ScannedRegion(Sequence[PlaneOpener]):
    """The focal planes of one pyramid, as functions that open them. It is parsed on first use."""

    def __init__(self, pyramid: Pyramid) -> None:
        self._pyramid = pyramid
        self._is_calibrated = False
        self.box = pyramid.finest.box

    @override
    def __len__(self) -> int:
        try:
            return len(self._list_planes(self._finest_layers, self._optical_paths[0]))
        except UnusableInputError:  # opening the plane raises it again, for this region alone
            return 1

    @override
    def __getitem__(self, plane_index: Any) -> Any:
        return partial(self._open_plane, range(len(self))[plane_index])

    @cached_property
    def _layers_by_downsample(self) -> dict[Spacing, list[Layer]]:
        (finest_downsample, finest_instances), *coarser = self._pyramid.levels.items()
        layers = {finest_downsample: _read_layers(finest_instances)}
        for downsample, instances in coarser:
            with suppress(UnusableInputError):  # a finer level has the same pixels
                layers[downsample] = _read_layers(instances)
        return layers

    @property
    def _finest_layers(self) -> list[Layer]:
        return self._layers_by_downsample[Spacing(1, 1)]

    @cached_property
    def _optical_paths(self) -> list[str]:
        """The optical paths to read: one in colour, brightfield if possible, or all grey ones."""
        layers = self._finest_layers
        colour_layers = [layer for layer in layers if not layer.files[0].decoder.is_grey]
        if not colour_layers:
            return list(dict.fromkeys(layer.optical_path for layer in layers))
        with suppress_pydicom_warnings():
            return [max(colour_layers, key=_is_brightfield).optical_path]

    @staticmethod
    def _list_planes(layers: list[Layer], optical_path: str) -> list[Layer]:
        return [layer for layer in layers if layer.optical_path == optical_path]

    def list_levels(self, plane_index: int) -> list[PlaneLevel]:
        """List the levels that show one focal plane, finest first."""
        planes = self._list_planes(self._finest_layers, self._optical_paths[0])
        has_one_path = len({layer.optical_path for layer in self._finest_layers}) == 1
        levels = []
        for downsample, layers in self._layers_by_downsample.items():
            is_finest = downsample == Spacing(1, 1)
            optical_paths = self._optical_paths
            if has_one_path and len({layer.optical_path for layer in layers}) == 1:
                optical_paths = [layers[0].optical_path]  # identifiers may differ between levels
            matches = [
                _match_plane(
                    self._list_planes(layers, optical_path),
                    planes,
                    plane_index,
                    accepts_nearest=is_finest or downsample.mean >= _PLANE_INDEPENDENT_DOWNSAMPLE,
                )
                for optical_path in optical_paths
            ]
            if all(matches):
                matched_layers = list(filter(None, matches))
                box = _crop_padding(self.box, matched_layers[0].files[0].instance.box, downsample)
                levels.append(PlaneLevel(box=box, downsample=downsample, layers=matched_layers))
        is_grey = levels[0].first_file.decoder.is_grey
        levels = [level for level in levels if level.first_file.decoder.is_grey == is_grey]
        return sorted(levels, key=lambda level: level.downsample.mean)

    def _calibrate_decoders(self) -> None:
        """Estimate the colour depth once, so that all levels and focal planes are scaled alike."""
        if not self._is_calibrated:
            layers = chain.from_iterable(self._layers_by_downsample.values())
            files = dict.fromkeys(file for layer in layers for file in layer.files)
            calibrate_colour_depth(list(files))
            self._is_calibrated = True

    def _open_plane(self, plane_index: int) -> Slide:
        self._calibrate_decoders()
        levels = self.list_levels(plane_index)
        finest_layer = levels[0].layers[0]
        decoder = levels[0].first_file.decoder
        warnings = []
        path_count = len({layer.optical_path for layer in self._finest_layers})
        if path_count > len(self._optical_paths):
            warnings.append(
                f"The slide has {path_count} optical paths. One was read: the first in colour, "
                "brightfield if there is one."
            )
        with ExitStack() as stack, suppress_pydicom_warnings():
            files = {file for level in levels for layer in level.layers for file in layer.files}
            streams = {file: stack.enter_context(file.open()) for file in files}
            profile = _get_optical_path_item(finest_layer).get("ICCProfile")
            channels = ChannelFormat(len(levels[0].layers), decoder.dtype.name)
            return Slide(
                format="DICOM",
                levels=[
                    Level(
                        box=level.box,
                        downsample=level.downsample,
                        tile=level.first_file.decoder.tile,
                        read_tile=partial(_read_tile, level.layers, streams),
                        shrink_factors=level.layers[0].shrink_factors,
                    )
                    for level in levels
                ],
                channels=channels if decoder.is_grey else None,
                stated_mpp=self._pyramid.finest.mpp,
                icc_profile=None if decoder.is_grey else profile,
                warnings=warnings,
                close=stack.pop_all().close,
            )


def _open_as_rgb(open_plane: PlaneOpener) -> Slide:
    """Open a plane, converting 8-bit grey to RGB. Raises `NotRgbError` for other channels."""
    slide = open_plane()
    if slide.channels is None:
        return slide
    if slide.channels != ChannelFormat(1, "uint8"):
        slide.close()
        raise NotRgbError(slide.pixel_format)

    def read_rgb_tile(level: Level, cell: PixelBox, shrink: int) -> RgbImage | None:
        samples = level.read_tile(cell, shrink)
        return None if samples is None else convert_to_rgb(samples)

    return replace(
        slide,
        levels=[replace(level, read_tile=partial(read_rgb_tile, level)) for level in slide.levels],
        channels=None,
        warnings=[*slide.warnings, GREY_WARNING],
    )


def _read_layers(instances: Sequence[Instance]) -> list[Layer]:
    with suppress_pydicom_warnings():
        return list_layers([FrameFile(instance) for instance in instances])


def _get_optical_path_item(layer: Layer) -> Dataset:
    items = layer.files[0].header.get("OpticalPathSequence") or [Dataset()]
    matching = (item for item in items if item.get("OpticalPathIdentifier") == layer.optical_path)
    return next(matching, items[0])


def _is_brightfield(layer: Layer) -> bool:
    codes = _get_optical_path_item(layer).get("IlluminationTypeCodeSequence") or []
    return any(code.get("CodeValue") == _BRIGHTFIELD_CODE for code in codes)


def _match_plane(
    candidates: list[Layer], planes: list[Layer], plane_index: int, *, accepts_nearest: bool
) -> Layer | None:
    """Find the candidate that shows `planes[plane_index]`. Coarse levels often lack some planes."""
    if not candidates:
        return None
    plane = planes[plane_index]
    distances_um = [abs(other.z_um - plane.z_um) for other in planes if other is not plane]
    tolerance_um = min(distances_um, default=math.inf) / 2
    if len(candidates) == len(planes) and (tolerance_um > 0 or accepts_nearest):
        return candidates[plane_index]
    nearest = min(candidates, key=lambda layer: abs(layer.z_um - plane.z_um))
    return nearest if accepts_nearest or abs(nearest.z_um - plane.z_um) < tolerance_um else None


def _crop_padding(finest: PixelBox, stored: PixelBox, downsample: Spacing) -> PixelBox:
    """Return the part of a level that corresponds to level 0."""
    width = finest.width / downsample.x
    height = finest.height / downsample.y
    return PixelBox(
        right=stored.width if abs(stored.width - width) < 1 else math.ceil(width),
        bottom=stored.height if abs(stored.height - height) < 1 else math.ceil(height),
    )


def _read_tile(
    layers: Sequence[Layer], streams: Mapping[FrameFile, BinaryIO], cell: PixelBox, shrink: int
) -> NDArray[Any] | None:
    tiles = [_read_layer_tile(layer, streams, cell, shrink) for layer in layers]
    if len(tiles) == 1:
        return tiles[0]
    return np.concatenate([tile for tile in tiles if tile is not None], axis=2)  # grey has no None


def _read_layer_tile(
    layer: Layer, streams: Mapping[FrameFile, BinaryIO], cell: PixelBox, shrink: int
) -> NDArray[Any] | None:
    """Assemble `cell` from the frames that touch it. With none, colour gives None, and grey 0."""
    frames = layer.find_frames(cell)
    decoder = layer.files[0].decoder
    if not frames and not decoder.is_grey:
        return None
    decoded = [
        frame.file.decoder.decode(
            frame.file.read_frame(streams[frame.file], frame.frame_index), shrink
        )
        for frame in frames
    ]
    if len(frames) == 1 and frames[0].box == cell:
        return decoded[0]
    if decoder.is_grey:
        tile = np.zeros((*cell.shape, 1), decoder.dtype.name)
    else:
        tile = np.full((*cell.shape, 3), WHITE, np.uint8)
    for frame, pixels in zip(frames, decoded, strict=True):
        overlap = frame.box & cell
        tile[overlap.get_slices_in(cell)] = pixels[overlap.get_slices_in(frame.box)]
    return tile
