"""Finding the slides at a path: a single file, or each slide in a directory tree once."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from pathseg.errors import Parameter, UsageError
from pathseg.inputs.slide_input import SlideInput
from pathseg.results.file_names import OUTPUT_FILES
from pathseg.results.workspace import find_workspace, is_result_directory
from pathseg.slides.opening import list_ome_files
from pathseg.slides.readers.dicom.series import is_dicom, list_volume_instances, read_instance

# Some of these have no reader. They are listed so that they fail with a message, not silently.
_SLIDE_SUFFIXES = {
    ".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".ndpi", ".vms", ".vmu", ".scn",
    ".mrxs", ".svslide", ".bif", ".czi", ".dcm", ".dicom", ".png", ".jpg", ".jpeg", ".bmp", ".webp",
    ".jp2", ".vsi", ".isyntax", ".i2syntax", ".kfb", ".sdpc", ".mds", ".mdsx", ".tmap", ".zif",
    ".lif", ".nd2", ".oir", ".zarr", ".ndpis", ".avs", ".gif", ".heic",
}  # fmt: skip
# Recycle bins, snapshots and metadata of operating systems and file servers. Directories whose
# name starts with a dot (.Trash-1000, .Trashes, .snapshot, .snapshots, .zfs, .recycle) are never
# searched either.
_SYSTEM_DIRECTORY = re.compile(
    r"\$recycle\.bin|recycler|recycled|system volume information|dfsrprivate"  # Windows
    r"|@gmt-\d{4}\.\d\d\.\d\d-\d\d\.\d\d\.\d\d"  # shadow copies over SMB
    r"|__macosx|network trash folder|temporary items|backups\.backupdb"  # macOS
    r"|#recycle|#snapshot|@eadir|@sharesnap|@tmp"  # Synology
    r"|@recycle|@recently-snapshot|@__thumb|network recycle bin( \d+)?"  # QNAP
    r"|~snapshot|~snapshots|~snapsht"  # NetApp
    r"|lost\+found",
    re.IGNORECASE,
)


def list_slides_at(path: Path, output_directory: Path | None) -> list[SlideInput]:
    """Return the slide `path`, or those below that directory and outside `output_directory`.

    A file need not exist. Slides are not yet split into scenes.
    """
    if not path.is_dir() or path.suffix.lower() == ".zarr":
        return [build_file_input(_find_main_file(path))]
    if output_directory and path.resolve() == output_directory.resolve():
        raise UsageError(
            t"{path}: the input directory is also the output directory. Choose another "
            t"{Parameter('out')}."
        )
    return list(_search_directory(path, output_directory))


def build_file_input(path: Path, error_message: str = "") -> SlideInput:
    """Build the input that is named after `path`. With an `error_message`, it fails unopened."""
    return SlideInput(
        source=path, name=str(path), result_stem=_get_stem(path), error_message=error_message
    )


def _search_directory(root: Path, output_directory: Path | None) -> Iterator[SlideInput]:
    """Yield the slides below `root`, then a failing input for each directory that is unreadable."""
    visited_directories = {output_directory.resolve()} if output_directory else set()
    errors: list[OSError] = []
    walk = os.walk(root, onerror=errors.append, followlinks=True)
    for directory_text, directory_names, file_names in walk:
        directory = Path(directory_text)
        if directory.resolve() in visited_directories:
            directory_names.clear()
            continue
        visited_directories.add(directory.resolve())
        if is_result_directory(directory):
            output_names = _list_output_names(directory, directory_names)
            directory_names[:] = set(directory_names) - output_names
            file_names[:] = set(file_names) - output_names
        store_names = [name for name in directory_names if name.lower().endswith(".zarr")]
        visible_names = sorted(name for name in file_names + store_names if name[0] != ".")
        main_files = _select_main_files([directory / name for name in visible_names])
        data_directory_names = {*store_names, *_list_data_directory_names(main_files)}
        directory_names[:] = sorted(
            name
            for name in directory_names
            if name[0] != "."
            and name not in data_directory_names
            and not _SYSTEM_DIRECTORY.fullmatch(name)
        )
        for path in main_files:
            yield _build_nested_input(path, root, is_only_slide=len(main_files) == 1)
    for error in errors:
        error_message = f"{error.strerror}. Check the directory's permissions."
        yield build_file_input(Path(error.filename), error_message)


def _list_output_names(result_directory: Path, directory_names: Sequence[str]) -> set[str]:
    """Return the names of the entries of `result_directory` that pathseg may have written."""
    backup_names = (name for name in directory_names if name.endswith(".zarr.backup"))
    output_names = {*OUTPUT_FILES, *backup_names}
    if workspace := find_workspace(result_directory):  # a user's directory may have the same name
        output_names.add(workspace.name)
    return output_names


def _list_data_directory_names(main_files: Sequence[Path]) -> list[str]:
    """Return the names of the directories that hold the tiles of MIRAX and Olympus VSI slides."""
    stems = [path.stem for path in main_files if path.suffix.lower() in {".mrxs", ".vsi"}]
    return stems + [f"_{stem}_" for stem in stems]


def _build_nested_input(path: Path, root: Path, *, is_only_slide: bool) -> SlideInput:
    """Build the input for `path`, whose result mirrors its position below the directory `root`."""
    relative_directory = PurePosixPath(*path.parent.relative_to(root).parts)
    file_stem = relative_directory / _get_stem(path)
    if read_instance(path) is None:
        return SlideInput(source=path, name=str(path), result_stem=file_stem)
    # A DICOM series that has a directory to itself is named after that directory.
    directory_stem = relative_directory if relative_directory.name else root.resolve().name
    return SlideInput(
        source=path,
        name=str(path),
        result_stem=PurePosixPath(directory_stem if is_only_slide else file_stem),
        alternative_stem=PurePosixPath(file_stem if is_only_slide else directory_stem),
    )


def _select_main_files(paths: Sequence[Path]) -> list[Path]:
    """Return one file for each slide among `paths`, the entries of one directory."""
    candidates = [
        path for path in paths if path.suffix.lower() in _SLIDE_SUFFIXES or is_dicom(path)
    ]
    # A Hamamatsu VMS or VMU slide is an index file, and JPEG files that start with its name.
    index_stems = tuple(path.stem for path in candidates if path.suffix.lower() in {".vms", ".vmu"})
    main_files: dict[object, Path] = {}  # by the UID of a DICOM series, or else by path
    for path in candidates:
        is_indexed_image = path.suffix.lower() == ".jpg" and path.stem.startswith(index_stems)
        if is_indexed_image or path.name == "DICOMDIR":
            continue
        instance = read_instance(path)
        if instance is None:
            main_file = _find_main_file(path)
            main_files.setdefault(main_file, main_file)
        elif instance.series_uid not in main_files:
            main_files[instance.series_uid] = _find_main_file(path)
    return list(main_files.values())


def _find_main_file(path: Path) -> Path:
    """Return the file that represents a slide: the widest of a DICOM series, the first OME-TIFF."""
    instance = read_instance(path)
    if instance is None:
        return list_ome_files(path)[0]
    levels = list_volume_instances(instance)
    return levels[0].path if levels else path


def _get_stem(path: Path) -> PurePosixPath:
    """Return the name of `path` without its format's suffixes, as the name of a directory."""
    stem = path.stem if path.suffix.lower() in {*_SLIDE_SUFFIXES, ".npy"} else path.name
    if stem.lower().endswith(".ome"):
        stem = stem[: -len(".ome")]
    return PurePosixPath(stem if stem.strip(".") else "slide")
