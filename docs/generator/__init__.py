"""The generator of the pages in `docs/reference/`. `make docs` runs it.

The pages are committed, so that they can be read and linked to in the repository.
"""

from pathlib import Path

from docs.generator import commands, output_files, python_api, settings

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference"
_MODULES_BY_FILE_NAME = {
    "commands.md": commands,
    "settings.md": settings,
    "python.md": python_api,
    "files.md": output_files,
}


def render_pages() -> dict[Path, str]:
    """Return the Markdown of each reference page, by its path."""
    pages = {}
    for file_name, module in _MODULES_BY_FILE_NAME.items():
        notice = f"<!-- `make docs` generates this page from {module.SOURCE}. Edit the source. -->"
        pages[REFERENCE_DIRECTORY / file_name] = "\n\n".join([*module.render_page(), notice]) + "\n"
    return pages
