"""The GeoJSON files of a slide's scribbles and clicked cells, which `train` can read too."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pathseg.errors import ResultError, UsageError
from pathseg.results.backups import rename_to_backup
from pathseg.review.strokes import Stroke
from pathseg.utils.atomic_files import write_text_atomic


class Mark(NamedTuple):
    """An example of a class. `stroke` is in level-0 pixels, and its label is not used."""

    class_name: str
    stroke: Stroke


@dataclass(frozen=True, slots=True)
class MarkFile:
    """The file at `path`, for the slide with `slide_fingerprint`."""

    path: Path
    slide_fingerprint: str

    def read_marks(self) -> list[Mark]:
        """Return the stored marks, oldest first; none if the file is of another slide."""
        if not self.path.exists():
            return []
        try:
            collection = json.loads(self.path.read_bytes())
            if collection["slide"] != self.slide_fingerprint:
                return []
            return [_parse_feature(feature) for feature in collection["features"]]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise ResultError(
                f"{self.path}: the file is damaged, or the viewer did not write it. Rename it."
            ) from error

    def write_marks(self, marks: Sequence[Mark]) -> None:
        """Replace the stored marks. The file of another slide is kept as a backup."""
        collection = {
            "type": "FeatureCollection",
            "slide": self.slide_fingerprint,
            "features": [_build_feature(mark) for mark in marks],
        }
        with translate_write_errors(self.path):
            if self.path.exists() and not self.read_marks():
                rename_to_backup(self.path)
            if marks:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                write_text_atomic(self.path, json.dumps(collection))
            else:
                self.path.unlink(missing_ok=True)

    def discard_marks(self) -> None:
        """Rename the file to a backup, if it exists."""
        if self.path.exists():
            with translate_write_errors(self.path):
                rename_to_backup(self.path)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise an `OSError` as the `ResultError` for an edit that cannot be written to `path`."""
    try:
        yield
    except OSError as error:
        raise ResultError(
            f"{path}: the edit cannot be written ({error.strerror}). Copy the result to a writable "
            "directory, and open the copy."
        ) from error


def _build_feature(mark: Mark) -> dict[str, Any]:
    properties = {
        "objectType": "annotation",
        "classification": {"name": mark.class_name},
        "stroke": asdict(mark.stroke),
    }
    geometry = mark.stroke.build_geometry().__geo_interface__
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def _parse_feature(feature: dict[str, Any]) -> Mark:
    properties = feature["properties"]
    return Mark(properties["classification"]["name"], Stroke.from_points(**properties["stroke"]))


def add_class_name(class_names: list[str], name: str) -> None:
    """Append `name`. Raises `UsageError` if it is blank, or in `class_names` in any letter case."""
    name = name.strip()
    if not name or name.casefold() in map(str.casefold, class_names):
        raise UsageError("Give the class a name that no other class has.")
    class_names.append(name)
