"""Opening a slide: the choice of its scene and focal plane, and the checks for all formats."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pathseg.slides.errors import UnusableInputError, translate_open_errors, translate_read_errors
from pathseg.slides.readers.formats import OME_COMPANION_SUFFIX
from pathseg.slides.readers.registry import read_scenes
from pathseg.slides.slide import PlaneOpener, Scene, Slide, format_scene_name
from pathseg.utils.decode_watchdog import track_decode

SlideSource = Path | NDArray[Any]
MAX_SLIDE_PIXELS = 10**11
_PROFILE_WARNING = "The ICC profile is invalid or not for RGB; the colours are used as stored."


def open_slide(
    source: str | SlideSource,
    *,
    name: str | None = None,
    any_channels: bool = False,
    scene: int | None = None,
    plane: int | None = None,
) -> Slide:
    """Open a whole-slide image, a plain image or an array.

    Parameters
    ----------
    source : str, Path or array
        A file, a Zarr directory, or (H, W) or (H, W, C) pixels.
    name : str, optional
        The input's name in messages. By default, its path.
    any_channels : bool
        Whether to return the stored channels of an image that is not in colour. Otherwise 8-bit
        grey is converted to RGB, and other channels are rejected.
    scene : int, optional
        The index of a scene. By default, the largest.
    plane : int, optional
        The index of a focal plane. By default, the sharpest.

    Returns
    -------
    Slide
        The caller closes it.

    Raises
    ------
    SlideError
        If `source` is missing, damaged or unsupported, or has no such scene or plane.

    Examples
    --------
    >>> with open_slide(np.zeros((20, 30, 3), np.uint8)) as slide:
    ...     print(slide.box.shape, slide.pixel_format)
    (20, 30) 8-bit RGB
    """
    if isinstance(source, np.ndarray):
        name = name or "array"
    else:
        name = name or str(source)
        source = Path(source)
    with translate_open_errors(name), track_decode(name):
        scenes = read_scenes(source, any_channels=any_channels)
        if scene is None:
            scene = max(range(len(scenes)), key=lambda index: scenes[index].box.area)
        _check_index(scene, len(scenes), "scene")
    planes = [partial(_open_plane, open_plane, name) for open_plane in scenes[scene].planes]
    with translate_read_errors(name):
        if plane is None:
            plane = _choose_plane(planes)
        _check_index(plane, len(planes), "focal plane")
    reopen = partial(
        open_slide,
        source.absolute() if isinstance(source, Path) else source,
        name=name,
        any_channels=any_channels,
        scene=scene,
        plane=plane,
    )
    slide = planes[plane]()
    warnings = list(slide.warnings)
    if len(planes) > 1:
        warnings.append(f"The file holds {len(planes)} focal planes; plane {plane + 1} was read.")
    return replace(
        slide,
        warnings=warnings,
        scene_index=scene,
        scene_count=len(scenes),
        plane_index=plane,
        plane_count=len(planes),
        reopen=reopen,
    )


def list_scene_names(path: Path) -> list[str]:
    """List the names of the scenes in the file `path`, by index.

    A file that cannot be opened has one scene, so that `open_slide` reports the cause.
    """
    scene_count = max(1, len(_try_read_scenes(path)))
    return [format_scene_name(index) for index in range(scene_count)]


def list_ome_files(path: Path) -> list[Path]:
    """List the files that hold the scenes of `path`; the first represents them all as an input.

    They differ from `[path]` only in a multi-file OME-TIFF data set.
    """
    if ".ome" not in path.name.lower():
        return [path]
    scenes = _try_read_scenes(path)
    members = list(dict.fromkeys(member for scene in scenes for member in scene.paths))
    if not members or members == [path.resolve()]:
        return [path]
    members = [path.with_name(member.name) for member in members]
    if path.suffix.lower() == OME_COMPANION_SUFFIX:
        return [path, *members]
    return members


def _try_read_scenes(path: Path) -> list[Scene]:
    """Return the scenes of `path`, or none if it is not a readable file."""
    try:
        return read_scenes(path, any_channels=True) if path.is_file() else []
    except Exception:  # the parsers' errors have no common base class
        return []


def _check_index(index: int, count: int, noun: str) -> None:
    """Raise `UnusableInputError` unless `index` is valid among `count` scenes or focal planes."""
    if not 0 <= index < count:
        counted_noun = f"{noun}s" if count > 1 else noun
        raise UnusableInputError(
            f"the file has {count} {counted_noun}, so there is no {noun} {index + 1}. "
            "`pathseg info` lists them."
        )


def _choose_plane(planes: Sequence[PlaneOpener]) -> int:
    """Return the index of the sharpest plane. A sole plane is neither opened nor measured."""
    if len(planes) <= 1:
        return 0
    from pathseg.slides.focal_planes import find_sharpest_plane

    return find_sharpest_plane(planes)


def _open_plane(open_plane: PlaneOpener, name: str) -> Slide:
    """Call a reader's `open_plane`, check the slide's size, and drop an invalid ICC profile."""
    with translate_open_errors(name), track_decode(name):
        slide = open_plane()
        if not 0 < slide.box.area <= MAX_SLIDE_PIXELS:
            slide.close()
            raise UnusableInputError(
                f"the file declares {slide.box.width:,} x {slide.box.height:,} px, and a slide "
                f"must have 1 to {MAX_SLIDE_PIXELS:,}. Check the file, or split it."
            )
    if slide.icc_profile:
        from pathseg.slides.readers.colour_models import build_srgb_transform

        if build_srgb_transform(slide.icc_profile) is None:
            slide = replace(slide, icc_profile=None, warnings=[*slide.warnings, _PROFILE_WARNING])
    return replace(slide, name=name)
