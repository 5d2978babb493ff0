"""From the files, directories, slide lists and arrays that a user names to a list of inputs."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from pathseg.errors import UsageError
from pathseg.inputs.directory_search import list_slides_at
from pathseg.inputs.fingerprint import compute_fingerprint
from pathseg.inputs.scenes import split_scenes
from pathseg.inputs.slide_input import ARRAY_NAME_PREFIX, KEY_LENGTH, SlideInput, hash_path
from pathseg.inputs.slide_list import SLIDE_LIST_SUFFIXES, read_slide_list
from pathseg.slides.opening import SlideSource, open_slide
from pathseg.slides.roi import read_roi


def list_inputs(
    sources: Sequence[str | SlideSource], output_directory: Path | None
) -> list[SlideInput]:
    """Return an input for each scene of each slide in `sources`, without duplicates.

    Parameters
    ----------
    sources
        Slide files, directories, slide lists and arrays. A file need not exist.
    output_directory
        A directory that is not searched.
    """
    unique_inputs: dict[object, SlideInput] = {}
    for source in sources:
        for slide_input in _list_source_inputs(source, output_directory):
            listed_id = "" if slide_input.recorded_path else slide_input.name
            identity = (slide_input.key, slide_input.mpp, slide_input.roi, listed_id)
            unique_inputs.setdefault(identity, slide_input)
    return list(unique_inputs.values())


def _list_source_inputs(
    source: str | SlideSource, output_directory: Path | None
) -> list[SlideInput]:
    if isinstance(source, np.ndarray):
        key = compute_fingerprint(source)[:KEY_LENGTH]
        name = ARRAY_NAME_PREFIX + key
        return [SlideInput(source=source, name=name, result_stem=PurePosixPath(name), found_by=key)]
    path = Path(source)
    if path.suffix.lower() in SLIDE_LIST_SUFFIXES:
        inputs = list(read_slide_list(path, output_directory))
    else:
        slides = list_slides_at(path, output_directory)
        inputs = [scene for slide in slides for scene in split_scenes(slide)]
    source_hash = hash_path(path)
    return [replace(slide_input, found_by=source_hash) for slide_input in inputs]


def find_inputs(
    sources: Sequence[str | SlideSource], output_directory: Path | None
) -> list[SlideInput]:
    """Return `list_inputs(sources, output_directory)`, after checking it as a whole.

    Raises `UsageError` if no input exists, or if a slide list states an invalid ROI.
    """
    inputs = list_inputs(sources, output_directory)
    if not inputs:
        source_names = ", ".join(map(str, sources))
        raise UsageError(
            f"{source_names}: no slides or images found. Give files such as .svs, .tiff or .png."
        )
    if all(map(_is_missing, inputs)):
        raise UsageError(f"{inputs[0].name}: no such file or directory. Check the path.")
    checked_rois = set()
    for slide_input in inputs:
        if slide_input.roi is not None and slide_input.roi not in checked_rois:
            checked_rois.add(slide_input.roi)
            with slide_input.locate_roi_errors():
                read_roi(slide_input.roi)
    return inputs


def _is_missing(slide_input: SlideInput) -> bool:
    return isinstance(slide_input.source, Path) and not os.path.lexists(slide_input.source)


def find_scenes(source: str | SlideSource, output_directory: Path | None) -> list[SlideInput]:
    """Return an input for each scene of `source`. Raises `UsageError` if it has several slides."""
    scenes = find_inputs([source], output_directory)
    slide_count = len({(scene.slide_name, scene.mpp, scene.roi) for scene in scenes})
    if slide_count > 1:
        raise UsageError(
            f"{source}: this input holds {slide_count} slides. Name one; `pathseg segment` and "
            "`pathseg.segment_batch` take many."
        )
    return scenes


def find_one_input(source: str | SlideSource, output_directory: Path | None) -> SlideInput:
    """Return the only input in `source`. Raises `UsageError` if it has several slides or scenes."""
    scenes = find_scenes(source, output_directory)
    if len(scenes) > 1:
        raise UsageError(
            f"{source}: the slide holds {len(scenes)} scenes, and only one can be used here. Give "
            "a CSV list with the columns path and scene instead; `pathseg info` lists the scenes."
        )
    return scenes[0]


def select_largest_scene(scenes: Sequence[SlideInput]) -> SlideInput:
    """Return the one of a slide's `scenes` that represents the slide where only one is shown."""
    first_scene = scenes[0]
    if len(scenes) == 1:
        return first_scene
    # Without a scene index, a reader opens the largest.
    with open_slide(
        first_scene.source, name=first_scene.slide_name, any_channels=True, plane=0
    ) as slide:
        return next((scene for scene in scenes if scene.scene == slide.scene_index), first_scene)
