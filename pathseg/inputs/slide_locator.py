"""Finding the slide that a stored result was computed from."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pathseg.errors import PathsegError, SlideError
from pathseg.inputs.discovery import list_inputs, select_largest_scene
from pathseg.inputs.fingerprint import FileChangeDetector, compute_fingerprint
from pathseg.inputs.large_files import LargeFileChecksum
from pathseg.inputs.slide_input import SlideInput
from pathseg.results.result import Result
from pathseg.results.summary import InputInfo

_SEARCHED_PARENT_COUNT = 3


def locate_slide(result: Result, search_path: Path | None) -> SlideInput:
    """Return the input that has the content and the scene that `result` records.

    `search_path` is a slide, a directory or a slide list. Without it, the recorded path is tried,
    and then the recorded name in the nearest parents of the result directory. Raises `SlideError`,
    whose message has no final full stop, so that the caller can append a remedy.
    """
    input_info = result.summary["input"]
    search_paths = [search_path] if search_path else _list_default_paths(result)
    error_message = f"The slide {input_info['name']} is missing"

    def is_likely_match(candidate: SlideInput) -> bool:
        has_same_name = Path(candidate.slide_name).name == input_info["name"]
        return has_same_name or candidate.key == input_info["key"]

    for path in filter(Path.exists, search_paths):
        with suppress(PathsegError):
            for candidate in sorted(list_inputs([path], None), key=is_likely_match, reverse=True):
                error_message = f"{path} is not the slide that this result was made from"
                with suppress(OSError):
                    if _has_same_content(candidate, input_info):
                        return _select_scene(candidate, input_info)
    raise SlideError(error_message)


def _list_default_paths(result: Result) -> list[Path]:
    input_info = result.summary["input"]
    parents = result.folder.resolve().parents[:_SEARCHED_PARENT_COUNT]
    paths = [parent / input_info["name"] for parent in parents]
    if recorded_path := input_info.get("path"):
        paths.insert(0, Path(recorded_path))
    return paths


def _has_same_content(candidate: SlideInput, input_info: InputInfo) -> bool:
    """Return whether the files of `candidate` are those that a summary's `input_info` describes."""
    if compute_fingerprint(candidate.source) != input_info["fingerprint"]:
        return False
    checksum = LargeFileChecksum(FileChangeDetector(candidate.source))
    return checksum.compare(input_info, result_time_ns=0, key=candidate.key) != "changed"


def _select_scene(slide_input: SlideInput, input_info: InputInfo) -> SlideInput:
    """Return the scene, of the file of `slide_input`, that a summary's `input_info` describes.

    A summary without a scene is of the largest, if the file has several.
    """
    scenes = list_inputs([slide_input.source], None)
    if len(scenes) == 1:
        return replace(slide_input, roi=None)
    if "scene" in input_info:
        scene = scenes[input_info["scene"]["index"]]
    else:
        scene = select_largest_scene(scenes)
    with scene.open_slide(any_channels=True) as slide:
        if slide.box.shape != (input_info["height"], input_info["width"]):
            raise SlideError(f"{scene.name}: the scene does not have the size of the result.")
    if slide_input.recorded_path:
        return replace(scene, mpp=slide_input.mpp, found_by=slide_input.found_by)
    # An id from a slide list keeps hiding the path.
    return replace(
        slide_input, name=slide_input.slide_name, scene=scene.scene, roi=None, error_message=""
    )
