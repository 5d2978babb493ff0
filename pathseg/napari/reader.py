"""napari's reader and sample data. napari imports this module early, so its imports are lazy."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pathseg.errors import PathsegError
from pathseg.napari.messages import format_error
from pathseg.utils.process_state import preserve_process_state

_NO_LAYERS = (None,)  # napari's marker for a file that was read but adds nothing


@preserve_process_state()
def get_reader(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    """Return `read_layers` for a file, a result, a batch or a DICOM series, and otherwise None."""
    from pathseg.results.batch_table import list_table_results
    from pathseg.results.workspace import is_result_directory

    if isinstance(path, list):
        return None
    source = Path(path)
    is_supported = (
        not source.is_dir()
        or is_result_directory(source)
        or list_table_results(source)
        or any(source.glob("*.dcm"))
    )
    return read_layers if is_supported else None


@preserve_process_state()
def read_layers(path: str | Path) -> list[Any]:
    """Open `path` as a session, and return its layers. Errors become napari notifications."""
    import napari
    from napari.utils.notifications import show_error, show_warning

    from pathseg.napari.layers import build_session_layers
    from pathseg.review.session import ReviewSession

    try:
        session = ReviewSession(Path(path))
        layers = build_session_layers(session)
    except PathsegError as error:
        show_error(format_error(error))
        return [_NO_LAYERS]
    if session.notices:
        show_warning(" ".join(session.notices))
    if viewer := napari.current_viewer():
        viewer.canvas.overlays.scale_bar.visible = True
    return layers or [_NO_LAYERS]


@preserve_process_state()
def create_sample_layers() -> list[Any]:
    """Segment the demo slide and find its cells in a temporary directory, and return the layers."""
    from pathseg.batch.api import find_cells, segment
    from pathseg.batch.demo import SAMPLE_FILE, write_demo_slide

    output_directory = Path(tempfile.mkdtemp(prefix="pathseg-sample-"))
    slide_path = output_directory / SAMPLE_FILE
    write_demo_slide(slide_path)
    segment(slide_path, output_directory)
    return read_layers(find_cells(slide_path, output_directory).folder)
