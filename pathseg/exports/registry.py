"""The export formats: their files, what they require, and the functions that write them."""

from collections.abc import Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pkgutil import resolve_name

from pathseg.errors import Parameter, PathsegError, SlideError, build_missing_extra_error
from pathseg.exports.source import ExportSource
from pathseg.results import file_names
from pathseg.results.summary import ComponentName
from pathseg.slides.errors import UnusableInputError, translate_read_errors
from pathseg.slides.readers.dicom.headers import suppress_pydicom_warnings

MAX_PNG_PIXELS = 170_000_000


@dataclass(frozen=True, slots=True)
class Export:
    """One file of an export format.

    Attributes
    ----------
    format
        The value of the `export` setting that requests the file.
    file_name
        Its name in the result directory.
    components
        The components of a result that the file shows.
    writer
        "module:function" below `pathseg.exports`. The module is imported on first use.
    """

    format: str
    file_name: str
    components: tuple[ComponentName, ...]
    writer: str

    @property
    def needs_slide(self) -> bool:
        """Whether the writer reads the slide's own headers."""
        return self.format.startswith("dicom")

    def write(self, source: ExportSource) -> str | None:
        """Write the file into the workspace of `source`, or return a warning that says why not."""
        write_file = resolve_name(f"pathseg.exports.{self.writer}")
        with _redact_dicom_messages() if self.needs_slide else nullcontext():
            return write_file(source, source.workspace.path / self.file_name)


EXPORTS = (
    Export("png", file_names.LABELS_PNG, ("labels",), "png:write_labels"),
    Export("png", file_names.INSTANCES_PNG, ("cells",), "png:write_instances"),
    Export("ome-tiff", file_names.LABELS_TIFF, ("labels",), "ome_tiff:write_labels"),
    Export("asap-xml", file_names.REGIONS_XML, ("labels",), "asap:write_regions"),
    Export("asap-xml", file_names.CELLS_XML, ("cells",), "asap:write_cells"),
    Export(
        "dicom-seg",
        file_names.SEGMENTATION_DCM,
        ("labels",),
        "dicom.segmentation:write_segmentation",
    ),
    Export(
        "dicom-ann",
        file_names.ANNOTATIONS_DCM,
        ("labels", "cells"),
        "dicom.annotations:write_annotations",
    ),
)


def select_exports(formats: Collection[str], components: Collection[ComponentName]) -> list[Export]:
    """Return the exports of `formats` that show at least one of `components`.

    >>> [export.file_name for export in select_exports(["png", "ome-tiff"], ["cells"])]
    ['instances.png']
    """
    return [
        export
        for export in EXPORTS
        if export.format in formats and any(name in components for name in export.components)
    ]


def check_installed(exports: Collection[Export]) -> None:
    """Raise `UsageError` if one of `exports` needs an optional dependency that is missing."""
    for export in exports:
        if export.needs_slide and not find_spec("highdicom"):
            raise build_missing_extra_error(f"The export format {export.format!r}", "dicom")


def check_exportable(
    exports: Collection[Export], name: str, slide: object, pixel_count: int
) -> None:
    """Raise `SlideError`, before any work, if one of `exports` cannot be written for an input.

    Parameters
    ----------
    name
        The input's name, for messages.
    slide
        The input's path. Anything else, such as an array or None, is not a DICOM slide.
    pixel_count
        The area of the input or of its labels, whichever is larger.
    """
    check_installed(exports)
    for export in exports:
        if export.format == "png" and pixel_count > MAX_PNG_PIXELS:
            alternative = "ome-tiff" if export.components == ("labels",) else "asap-xml"
            raise SlideError(
                t"{name}: the image is too large for {Parameter('export', 'png')} "
                t"({MAX_PNG_PIXELS // 10**6} Mpx at most). Omit that format, or export "
                t"{alternative}."
            )
        if export.needs_slide:
            from pathseg.exports.dicom.source_levels import read_source_levels

            with translate_read_errors(name), _redact_dicom_messages():
                read_source_levels(slide, None)


@contextmanager
def _redact_dicom_messages() -> Iterator[None]:
    """Drop the warnings and replace the errors of the DICOM libraries: both quote patient data."""
    try:
        with suppress_pydicom_warnings():
            yield
    except PathsegError, UnusableInputError, OSError, CancelledError:
        raise
    except Exception as error:
        raise UnusableInputError(
            f"the slide's header cannot be copied into a DICOM export ({type(error).__name__}). "
            "Check the slide with dciodvfy, or export ome-tiff or asap-xml."
        ) from None
