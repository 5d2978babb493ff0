"""Each slide's ROIs: from a box, a file, a directory, a table, or the runs that made it."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import shapely

from pathseg.errors import Parameter, UsageError
from pathseg.inputs.slide_list import SLIDE_LIST_SUFFIXES, resolve_row_roi
from pathseg.measurement.cohort_inputs import CohortInput
from pathseg.measurement.metadata import MetadataTable
from pathseg.results.input_record import InputRecord, list_roi_digests
from pathseg.results.summary import Summary
from pathseg.slides.annotations import SlidePlacement
from pathseg.slides.roi import compute_roi_digest, merge_rois, read_placed_rois

logger = logging.getLogger(__name__)

_ANNOTATION_SUFFIXES = (".geojson", ".json", ".xml", ".geojson.gz", ".json.gz")


class SlideRois(NamedTuple):
    """The ROIs of one slide, in level-0 pixels.

    Attributes
    ----------
    parts
        The ROIs to measure, by name.
    by_digest
        The union of each known set of ROIs, by the digest that a component's settings record.
    reason
        Why the slide has none of the requested ROIs, or "".
    """

    parts: Mapping[str, shapely.Geometry]
    by_digest: Mapping[str, shapely.Geometry]
    reason: str = ""


class RoiSource:
    """Finds the ROIs of `inputs` in the setting `roi` or, without it, in the `metadata`.

    A slide that has none there gets those with which it was analysed, unless `roi` is given.
    """

    def __init__(
        self, roi: str | None, inputs: Sequence[CohortInput], metadata: MetadataTable | None
    ) -> None:
        self._roi = roi
        self._texts_by_input: dict[str, str | None] = {}
        if roi and Path(roi).is_dir():
            self._texts_by_input |= _match_files(Path(roi), inputs)
        elif roi and Path(roi).suffix.lower() not in SLIDE_LIST_SUFFIXES:
            self._texts_by_input = {cohort_input.name: roi for cohort_input in inputs}
        elif table := MetadataTable(Path(roi), inputs) if roi else metadata:
            for name, row in table.rows_by_input.items():
                self._texts_by_input[name] = resolve_row_roi(row)
        if roi and not any(self._texts_by_input.values()):
            raise UsageError(
                t"{roi}: {Parameter('roi')} holds no ROI of any slide. In a directory, name each "
                t"GeoJSON or XML file after its slide; in a table, add a column roi."
            )

    def read_rois(self, input_name: str, summary: Summary, record: InputRecord) -> SlideRois:
        """Return the ROIs of the input with `summary`. Raises `UsageError` for an invalid file."""
        stored = {digest: record.get_rois(digest) for digest in list_roi_digests(summary)}
        by_digest = {digest: merge_rois(parts) for digest, parts in stored.items() if parts}
        text = self._texts_by_input.get(input_name)
        if text is None and self._roi:
            logger.warning("%s: %s holds no ROI of this slide.", input_name, self._roi)
            return SlideRois({}, by_digest, "no ROI was given for the slide")
        if text is None:
            parts = {name: part for parts in stored.values() for name, part in parts.items()}
            return SlideRois(parts, by_digest)
        parts, notices = read_placed_rois(text, _get_placement(summary))
        for notice in notices:
            logger.warning("%s: %s", input_name, notice)
        union = merge_rois(parts)
        return SlideRois(parts, by_digest | {compute_roi_digest(union) or "": union})


def _get_placement(summary: Summary) -> SlidePlacement:
    slide = summary["input"]
    x, y = slide.get("origin", (0, 0))
    return SlidePlacement(
        origin=(x, y),
        canvas_format=slide["format"] if x or y else "",
        plane_index=slide["focal_plane"]["index"] if "focal_plane" in slide else 0,
    )


def _match_files(directory: Path, inputs: Sequence[CohortInput]) -> dict[str, str]:
    """Return, by input name, the annotation file below `directory` that is named after it."""
    paths_by_alias = defaultdict[str, list[Path]](list)
    for path in sorted(directory.rglob("*")):
        relative_name = path.relative_to(directory).as_posix().casefold()
        for suffix in filter(relative_name.endswith, _ANNOTATION_SUFFIXES):
            stem = relative_name.removesuffix(suffix)
            for alias in {stem, stem.rpartition("/")[2]}:
                paths_by_alias[alias].append(path)

    names_by_path: dict[Path, str] = {}
    for cohort_input in filter(lambda cohort_input: cohort_input.result, inputs):
        paths = next(filter(None, map(paths_by_alias.get, cohort_input.list_aliases())), [])
        if len(paths) > 1:
            raise UsageError(
                f"{paths[0]}: {paths[1]} is also named after {cohort_input.name}. Keep one."
            )
        for path in paths:
            if (
                other_name := names_by_path.setdefault(path, cohort_input.name)
            ) != cohort_input.name:
                raise UsageError(
                    f"{path}: the file could be of {other_name} or of {cohort_input.name}. Name "
                    "each file after its slide's result directory."
                )
    return {name: str(path) for path, name in names_by_path.items()}
