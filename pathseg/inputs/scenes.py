"""Slides that hold several scenes, each of which is an input of its own."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath

from pathseg.inputs.fingerprint import FileSignature, get_file_signature
from pathseg.inputs.slide_input import SlideInput, format_scene_suffix
from pathseg.slides.opening import list_scene_names
from pathseg.slides.readers.dicom.series import is_dicom
from pathseg.slides.slide import format_scene_name


def split_scenes(slide_input: SlideInput) -> list[SlideInput]:
    """Return an input for each scene of `slide_input`, or itself if it has only one."""
    if slide_input.error_message or not isinstance(slide_input.source, Path):
        return [slide_input]
    scene_count = _count_scenes(slide_input.source)
    if scene_count == 1:
        return [slide_input]
    return [_build_scene_input(slide_input, scene_index) for scene_index in range(scene_count)]


def _build_scene_input(slide_input: SlideInput, scene_index: int) -> SlideInput:
    def append_scene_name(stem: PurePosixPath) -> PurePosixPath:
        return stem.with_name(f"{stem.name}-{format_scene_name(scene_index)}")

    alternative_stem = slide_input.alternative_stem
    return replace(
        slide_input,
        scene=scene_index,
        name=slide_input.name + format_scene_suffix(scene_index),
        result_stem=append_scene_name(slide_input.result_stem),
        alternative_stem=append_scene_name(alternative_stem) if alternative_stem else None,
    )


def _count_scenes(path: Path) -> int:
    if is_dicom(path):  # the count depends on the other files of the series, so is not cached
        return len(list_scene_names(path))
    return _count_scenes_cached(path.absolute(), get_file_signature(path))


@lru_cache(1 << 16)  # a watcher lists the same inputs at every scan
def _count_scenes_cached(path: Path, _signature: FileSignature | None) -> int:
    """Count the scenes of `path`. `_signature` is part of the cache key only."""
    return len(list_scene_names(path))
