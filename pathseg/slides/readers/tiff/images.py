"""The images of a TIFF file: its pages, grouped into levels, focal planes and channels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from pathseg.slides.errors import UnusableInputError
from pathseg.slides.orientation import parse_orientation
from pathseg.slides.readers.formats import OME_COMPANION_SUFFIX
from pathseg.slides.readers.tiff.metadata import (
    SeriesMetadata,
    find_companion,
    find_first_pixel_file,
    read_companion,
    read_series_metadata,
    read_tag_mpp,
)
from pathseg.slides.readers.tiff.segments import PageSlice, get_page_box, reopen_header
from pathseg.utils.geometry import PixelBox, Spacing

_GREY = {PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE}
_UNDECLARED_KINDS = {"generic", "uniform", "ndpi"}  # tifffile groups their pages by shape alone
_FORMAT_NAMES = {"svs": "Aperio SVS", "ome": "OME-TIFF", "scn": "Leica SCN", "ndpi": "NDPI"}

PageGrid = list[list[PageSlice | None]]  # by focal plane, then by channel; None if missing


@dataclass(frozen=True, slots=True, kw_only=True)
class TiffImage:
    """One image of a TIFF file, with the levels that the file declares for it."""

    levels: list[PageGrid]  # finest first
    header: Any  # the TiffPage whose tags describe level 0
    series: Any  # the tifffile series that it is part of
    name: str  # header text: it must reach no output
    format: str
    metadata: SeriesMetadata
    mpp: Spacing | None

    @property
    def box(self) -> PixelBox:
        return get_page_box(self.header)

    @property
    def orientation(self) -> int:
        return parse_orientation(self.header.tags.valueof("Orientation"))

    @property
    def is_unnamed_array(self) -> bool:
        """tifffile stores a plain (H, W, 5) array as H grey pages that are 5 pixels wide."""
        return self.header.photometric in _GREY and "Q" in self.series.axes

    def list_paths(self) -> list[Path]:
        """List the files that hold the image's pages, that of the first page first."""
        pages = (channel.page for plane in self.levels[0] for channel in plane if channel)
        return [*dict.fromkeys(Path(page.parent.filehandle.path) for page in pages)]


def open_tiff_file(path: Path) -> tifffile.TiffFile:
    """Open a TIFF file with its OME companion, or the first TIFF file of a companion."""
    if path.suffix.lower() == OME_COMPANION_SUFFIX:
        return tifffile.TiffFile(find_first_pixel_file(path), omexml=read_companion(path))
    tiff = tifffile.TiffFile(path)
    try:
        companion = find_companion(tiff) if tiff.pages else None
    except BaseException:
        tiff.close()
        raise
    if companion is None or not companion.is_file():
        return tiff
    tiff.close()
    return tifffile.TiffFile(path, omexml=read_companion(companion))


def list_tiff_images(tiff: tifffile.TiffFile) -> list[TiffImage]:
    """List all images, including labels. An undeclared pyramid level is a separate image."""
    all_series = list(tiff.series)
    if not all_series:
        raise UnusableInputError("the file holds no image, and may be truncated. Copy it again.")
    if all_series[0].kind == "uniform" and len(tiff.pages) > 1:  # that omits each page's tags
        all_series = list(tiff.series(kind="ndpi" if tiff.is_ndpi else "generic"))
    images: list[TiffImage] = []
    for series, metadata in zip(all_series, read_series_metadata(tiff, all_series), strict=True):
        with reopen_header(series.keyframe) as header:
            image = TiffImage(
                levels=[],
                header=header,
                series=series,
                name=series.name,
                format=_FORMAT_NAMES.get(series.kind, "TIFF"),
                metadata=metadata,
                mpp=metadata.mpp or read_tag_mpp(header),
            )
        if series.kind == "svs":
            return [replace(image, levels=_group_aperio_pages(tiff))]
        if series.kind in _UNDECLARED_KINDS:
            images.extend(_split_undeclared_series(image))
        else:
            grids = [_arrange_pages(level) for level in series.levels]
            images.extend(
                replace(image, levels=list(levels)) for levels in zip(*grids, strict=False)
            )
    if all_series[0].kind in _UNDECLARED_KINDS:
        images.sort(key=lambda image: image.header.treeindex)
    return images


def _group_aperio_pages(tiff: tifffile.TiffFile) -> list[PageGrid]:
    """Tiled pages are levels, and those of one size are its focal planes, in file order."""
    grids: dict[PixelBox, PageGrid] = {}
    for page in tiff.pages:
        header: Any = page.keyframe
        subject = header.description.partition("\n")[2].lstrip()
        if header.is_tiled and not subject.startswith(("label", "macro")):
            grids.setdefault(get_page_box(page), []).extend(
                [PageSlice(page, depth_index)] for depth_index in range(header.imagedepth)
            )
    levels = [grids[box] for box in sorted(grids, key=lambda box: -box.area)]
    return [grid for grid in levels if len(grid) == len(levels[0])]


def _split_undeclared_series(image: TiffImage) -> Iterator[TiffImage]:
    """Yield each level of each scene as its own image, since tifffile grouped them by shape."""
    for level in image.series.levels:
        for grid in _arrange_pages(level):
            header = grid[0][0].page.keyframe if grid[0][0] else level.keyframe
            if header.is_mask:  # a transparency mask of another page
                continue
            description = "" if header.is_ome else header.description
            yield replace(
                image,
                levels=[grid],
                header=header,
                name=image.name or str(header.tags.valueof("PageName", description)),
                mpp=(image.metadata.mpp if level is image.series else None) or read_tag_mpp(header),
            )


def _arrange_pages(series: Any) -> list[PageGrid]:
    """Arrange the pages of a tifffile `series` into one grid per scene.

    Z indexes focal planes and C channels. Time points are scenes. Any other axis indexes the
    channels of grey pages, and the scenes of colour pages.
    """
    header = series.keyframe
    page_count = series.size // header.size
    stack_shape: list[int] = []
    while np.prod(stack_shape) < page_count:
        stack_shape.append(series.shape[len(stack_shape)])
    other_role = "C" if header.photometric in _GREY else "T"
    roles = [axis if axis in "TZC" else other_role for axis in series.axes[: len(stack_shape)]]
    axes = {role: [axis for axis in range(len(roles)) if roles[axis] == role] for role in "TZC"}
    indices = np.arange(page_count).reshape(stack_shape)
    indices = indices.transpose([*axes["T"], *axes["Z"], *axes["C"]])
    indices = indices.reshape([int(np.prod(np.take(stack_shape, axes[role]))) for role in "TZC"])

    def get_slice(page_index: int, depth_index: int) -> PageSlice | None:
        if series.is_truncated:
            return PageSlice(header, depth_index, page_index * header.nbytes)
        page = series[page_index]
        return None if page is None else PageSlice(page, depth_index)

    return [
        [
            [get_slice(page_index, depth_index) for page_index in channels]
            for channels, depth_index in product(planes, range(header.imagedepth))
        ]
        for planes in indices.tolist()
    ]
