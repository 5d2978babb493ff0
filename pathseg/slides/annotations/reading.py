"""Choosing a file's dialect, and the focal plane whose objects apply."""

import zipfile
import zlib
from dataclasses import replace
from gzip import BadGzipFile
from lzma import LZMAError
from pathlib import Path
from xml.parsers.expat import ExpatError

import shapely

from pathseg.errors import UsageError
from pathseg.slides.annotations.aperio import read_aperio
from pathseg.slides.annotations.asap import read_asap
from pathseg.slides.annotations.files import EXPORT_REMEDY, open_content
from pathseg.slides.annotations.geojson import read_geojson
from pathseg.slides.annotations.halo import is_halo, read_halo
from pathseg.slides.annotations.model import Annotation, SlidePlacement
from pathseg.slides.annotations.xml_document import ASAP_ROOT_TAG, parse_xml

# zipfile raises RuntimeError for encryption, and its subclass for an unknown compression method.
_ARCHIVE_ERRORS = (BadGzipFile, zipfile.BadZipFile, zlib.error, LZMAError, EOFError, RuntimeError)
_STRUCTURE_ERRORS = (LookupError, TypeError, AttributeError, shapely.errors.ShapelyError)


def read_annotations(path: Path, placement: SlidePlacement | None = None) -> list[Annotation]:
    """Return every object of the file `path`, including points, lines and skipped objects.

    `placement` describes the slide that the objects were drawn on. Raises `UsageError`.
    """
    placement = placement or SlidePlacement()
    try:
        annotations = _read_dialect(path, placement)
    except UsageError:
        raise
    except _ARCHIVE_ERRORS as error:
        raise UsageError(
            f"{path}: the file cannot be decompressed ({error}). {EXPORT_REMEDY}"
        ) from error
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path}: byte {error.start:,} is not valid {error.encoding}. Save the file as UTF-8. "
            f"If it is not a text file: {EXPORT_REMEDY}"
        ) from error
    except (ValueError, OverflowError, ExpatError) as error:
        raise UsageError(f"{path}: the file cannot be read ({error}). {EXPORT_REMEDY}") from error
    except _STRUCTURE_ERRORS as error:
        raise UsageError(f"{path}: the objects are not in a known form. {EXPORT_REMEDY}") from error
    return _skip_other_planes(annotations, placement.plane_index)


def _read_dialect(path: Path, placement: SlidePlacement) -> list[Annotation]:
    with open_content(path) as content:
        if not content.is_xml:
            return read_geojson(path, content.chunks)
        root = parse_xml(path, content.chunks)
    if root.tag == ASAP_ROOT_TAG:
        return read_asap(root, placement.origin)
    if is_halo(root):
        return read_halo(path, root, placement)
    return read_aperio(root)


def _skip_other_planes(annotations: list[Annotation], plane_index: int) -> list[Annotation]:
    """Keep one of the planes that hold objects: at the first time, the nearest to `plane_index`."""
    planes = {annotation.plane for annotation in annotations if not annotation.is_skipped}
    if len(planes) < 2:
        return annotations
    z_index, time_index = min(
        planes, key=lambda plane: (plane[1], abs(plane[0] - plane_index), plane[0])
    )
    notice = f"skipped objects on other planes than z={z_index}, t={time_index}"
    return [
        annotation
        if annotation.plane == (z_index, time_index)
        else replace(annotation, notice=notice, is_skipped=True)
        for annotation in annotations
    ]
