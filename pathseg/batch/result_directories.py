"""Assigning each input a result directory: never a shared one, and the same one on a rerun."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path, PurePosixPath

from pathseg.inputs.slide_input import SlideInput
from pathseg.methods.base import FITS_DIRECTORY_NAME
from pathseg.results import file_names
from pathseg.results.summary_file import read_summary
from pathseg.results.workspace import read_staged_summary
from pathseg.slides.slide import format_scene_name

_RESERVED_NAMES = {
    FITS_DIRECTORY_NAME,
    file_names.BATCH_TABLE_CSV,
    file_names.REPORT_HTML,
    file_names.REPORT_PAGES_DIRECTORY,
    file_names.SUMMARY_JSON,
    file_names.WORKSPACE_DIRECTORY,
    *file_names.OUTPUT_FILES,
}


def assign_result_directories(inputs: Sequence[SlideInput], output_directory: Path) -> list[Path]:
    """Return a distinct directory below `output_directory` for each of `inputs`.

    An input keeps the directory that already holds its result. Otherwise `a.svs` gets `a`; if
    another input competes for that name, `a-svs`; then `a-<key>`; and then `a-<key>-<number>`.
    """
    candidates = [_list_candidates(slide_input, slide_input.result_stem) for slide_input in inputs]
    demand = Counter(_normalise_name(name) for names in candidates for name in set(names))
    assigned_names: dict[int, PurePosixPath] = {}
    taken_names: set[str] = set()

    def assign_first_free(index: int, names: Iterable[PurePosixPath]) -> None:
        if index in assigned_names:
            return
        for name in names:
            if _normalise_name(name) not in taken_names:
                assigned_names[index] = name
                taken_names.add(_normalise_name(name))
                return

    for index, slide_input in enumerate(inputs):
        assign_first_free(index, _find_existing_results(slide_input, output_directory))
    for index, names in enumerate(candidates):
        assign_first_free(index, [name for name in names if demand[_normalise_name(name)] == 1])
        assign_first_free(index, _generate_numbered_names(names[-1]))
    return [output_directory / assigned_names[index] for index in range(len(inputs))]


def _normalise_name(name: PurePosixPath) -> str:
    """Return `name` as it is compared: many file systems ignore letter case."""
    return str(name).casefold()


def _generate_numbered_names(name: PurePosixPath) -> Iterator[PurePosixPath]:
    """Yield `name-1`, `name-2` and so on, without end."""
    for number in count(1):
        yield name.with_name(f"{name.name}-{number}")


def _find_existing_results(
    slide_input: SlideInput, output_directory: Path
) -> Iterator[PurePosixPath]:
    """Yield the directories, relative to `output_directory`, that hold a result of this input."""
    for stem in [slide_input.result_stem, *_list_earlier_stems(slide_input)]:
        for name in _list_candidates(slide_input, stem):
            directory = output_directory / name
            summary = read_summary(directory) or read_staged_summary(directory)
            if summary and summary["input"]["key"] == slide_input.key:
                yield name


def _list_earlier_stems(slide_input: SlideInput) -> list[PurePosixPath]:
    """Return the stems that an input may have had before other slides or scenes joined it."""
    stems = [slide_input.alternative_stem] if slide_input.alternative_stem else []
    if slide_input.scene == 0:
        scene_suffix = f"-{format_scene_name(0)}"
        stems += [
            PurePosixPath(str(stem).removesuffix(scene_suffix))
            for stem in [slide_input.result_stem, *stems]
        ]
    return stems


def _list_candidates(slide_input: SlideInput, stem: PurePosixPath) -> list[PurePosixPath]:
    """Return `stem`, `stem-<extension>` and `stem-<key>`, with reserved names escaped."""
    parts = [f"{part}_" if part.casefold() in _RESERVED_NAMES else part for part in stem.parts]
    stem = PurePosixPath(*parts)
    extension = slide_input.source.suffix[1:] if isinstance(slide_input.source, Path) else ""
    suffixes = [suffix for suffix in (extension, slide_input.key) if suffix]
    return [stem, *(stem.with_name(f"{stem.name}-{suffix}") for suffix in suffixes)]
