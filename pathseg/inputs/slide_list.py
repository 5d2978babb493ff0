"""Slide lists: CSV files with the column `path`, and optionally `id`, `mpp`, `roi` and `scene`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from pathseg.errors import UsageError
from pathseg.inputs.directory_search import build_file_input, list_slides_at
from pathseg.inputs.scenes import split_scenes
from pathseg.inputs.slide_input import SlideInput
from pathseg.utils.csv_reader import CsvRow, read_csv_rows

SLIDE_LIST_SUFFIXES = {".csv", ".tsv"}
_STANDARD_COLUMNS = {"path", "id", "mpp", "roi", "scene"}
_FORBIDDEN_ID_CHARACTERS = set("/\\:\0")
_BOX = re.compile(r"[-+\d\s.]*(,[-+\d\s.]*)+")
_SCENE_NUMBER = re.compile(r"(?:scene-)?0*([1-9]\d{0,8})", re.IGNORECASE)
# Column names, which the reader gives in lower case, that only add the expected unit in brackets.
_COLUMN_ALIASES = {
    "mpp": re.compile(r"mpp *[(\[] *([uµμ]m|microns?)( *(/|per) *(px|pixel))? *[)\]]"),
    "roi": re.compile(r"roi *[(\[] *(px|pixels|x, *y, *w, *h) *[)\]]"),
}
# Column names that are probably meant as an optional one, with punctuation replaced by spaces.
_NEAR_MISSES = {
    "mpp": re.compile(r"(.* )?(mpp|pixel ?size|([uµμ]m|microns?) (per )?(px|pixel))( .*)?"),
    "roi": re.compile(r"rois? ?(file|file ?name|path|box|geojson|xml|[uµμm]m)?"),
    "scene": re.compile(r"scenes? ?(number|num|no|nr|index|id|name)?"),
}


def read_slide_list(path: Path, output_directory: Path | None) -> Iterator[SlideInput]:
    """Yield the inputs that the slide list `path` names, outside `output_directory`.

    Raises `UsageError` for a malformed row. An input whose file does not fit its row is yielded
    with an `error_message`, so that it fails alone.
    """
    folded_ids: set[str] = set()
    for row in _resolve_columns(read_csv_rows(path, required_column="path")):
        slide_id = row["id"]
        if slide_id:
            _check_id(row, folded_ids)
            folded_ids.add(slide_id.casefold())
        for slide_input in _list_row_slides(row, output_directory):
            if slide_id:
                slide_input = replace(
                    slide_input,
                    name=slide_id,
                    result_stem=PurePosixPath(slide_id),
                    alternative_stem=None,
                )
            slide_input = replace(
                slide_input,
                mpp=row.parse_mpp(),
                roi=resolve_row_roi(row),
                row_location=row.location,
                user_columns=tuple(get_user_columns(row).items()),
            )
            yield from _select_listed_scenes(slide_input, row)


def get_user_columns(row: CsvRow) -> dict[str, str]:
    """Return the cells of `row` that pathseg does not interpret, by their columns' titles."""
    return {
        title: row[name]
        for name, title in row.titles.items()
        if name not in _STANDARD_COLUMNS
        and not any(alias.fullmatch(name) for alias in _COLUMN_ALIASES.values())
    }


def _resolve_columns(rows: list[CsvRow]) -> list[CsvRow]:
    """Return `rows` with a column such as "mpp (µm/px)" also under its standard name.

    Raises `UsageError` if an optional column is absent, and another that has values resembles it:
    ignoring a pixel size or an ROI would silently give wrong areas.
    """
    columns = dict.fromkeys(column for row in rows for column in row.cells)
    for name, near_miss in _NEAR_MISSES.items():
        if name in columns:
            continue
        alias = _COLUMN_ALIASES.get(name)
        aliased_columns = [column for column in columns if alias and alias.fullmatch(column)]
        if len(aliased_columns) == 1:
            rows = [replace(row, cells=row.cells | {name: row[aliased_columns[0]]}) for row in rows]
            continue
        for column in columns:
            words = re.sub(r"[\W_]+", " ", column).strip()
            is_similar = column in aliased_columns or near_miss.fullmatch(words)
            if is_similar and any(row[column] for row in rows):
                raise UsageError(
                    f"{rows[0].file}: column {column!r} would be ignored. Rename it to {name} to "
                    "use its values, or give it an unrelated name."
                )
    return rows


def _check_id(row: CsvRow, folded_ids: set[str]) -> None:
    """Raise `UsageError` unless the row's id is a directory name that is not in `folded_ids`."""
    slide_id = row["id"]
    if slide_id.casefold() in folded_ids:
        raise UsageError(f"{row.location}: id {slide_id!r} is used twice. Give each row its own.")
    if not slide_id.strip(".") or set(slide_id) & _FORBIDDEN_ID_CHARACTERS:
        raise UsageError(
            f"{row.location}: id {slide_id!r} cannot name a directory. Omit / \\ and :."
        )


def _list_row_slides(row: CsvRow, output_directory: Path | None) -> list[SlideInput]:
    """Return the slides at the row's path: at least one, and only one if the row has an id."""
    path = row.resolve_path("path")
    slides = list_slides_at(path, output_directory)
    if not slides or (row["id"] and len(slides) > 1):
        error_message = (
            f"the directory holds {len(slides)} slides. List each slide in a row of its own."
        )
        return [build_file_input(path, error_message)]
    return slides


def resolve_row_roi(row: CsvRow) -> str | None:
    """Return the row's `roi` as that setting takes it: a box, or a path resolved from the list."""
    if not row["roi"]:
        return None
    return row["roi"] if _BOX.fullmatch(row["roi"]) else str(row.resolve_path("roi"))


def _select_listed_scenes(slide_input: SlideInput, row: CsvRow) -> list[SlideInput]:
    """Return the scene that the row's `scene` column numbers, or all if that is empty."""
    scenes = split_scenes(slide_input)
    if not row["scene"]:
        if len(scenes) > 1 and slide_input.roi is not None:
            error_message = (
                f"the file has {len(scenes)} scenes, and line {row.line} of the list does not "
                "state which one its roi is for. Add the scene's number in a column named scene."
            )
            return [replace(slide_input, error_message=error_message)]
        return scenes
    scene_index = _parse_scene_index(row)
    if scene_index >= len(scenes):
        if len(scenes) == 1:  # perhaps missing or unreadable: opening it reports the true cause
            return [replace(slide_input, scene=scene_index)]
        error_message = (
            f"line {row.line} of the list asks for scene {scene_index + 1}, but the file has "
            f"{len(scenes)}. `pathseg info` lists them."
        )
        return [replace(slide_input, error_message=error_message)]
    if row["id"]:  # the id names this one scene, so it gets no suffix
        return [replace(slide_input, scene=scenes[scene_index].scene)]
    return [scenes[scene_index]]


def _parse_scene_index(row: CsvRow) -> int:
    match = _SCENE_NUMBER.fullmatch(row["scene"])
    if match is None:
        raise UsageError(
            f"{row.location}: scene {row['scene']!r} is not a scene number. Give one from 1, as "
            "`pathseg info` lists them."
        )
    return int(match[1]) - 1
