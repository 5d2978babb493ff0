"""The slides of a batch, as the viewer lists them."""

from pathlib import Path
from typing import NamedTuple

from pathseg.results.batch_table import find_row_result, read_table
from pathseg.results.file_names import EDITS_GEOJSON
from pathseg.results.publication import list_unsaved_edits


class BatchSlide(NamedTuple):
    """A row of the batch's table. `directory` is None if the input has no result."""

    title: str
    directory: Path | None


def list_batch_slides(output_directory: Path) -> list[BatchSlide]:
    """Return each input of the table in `output_directory`, titled with its name and its status."""
    slides = []
    for row in read_table(output_directory):
        directory = find_row_result(output_directory, row)
        name = directory.relative_to(output_directory) if directory else Path(row["input"]).name
        remarks = [row["status"]]
        if directory and list_unsaved_edits(directory):
            remarks.append("unsaved strokes")
        elif directory and (directory / EDITS_GEOJSON).exists():
            remarks.append("corrected")
        slides.append(BatchSlide(f"{name}: {', '.join(remarks)}", directory))
    return slides
