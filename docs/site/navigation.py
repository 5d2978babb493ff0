"""A Sphinx extension that derives the site's navigation from the links on the contents page.

That page is plain Markdown, so it also serves as the contents in the repository. Each level-2
heading is a part of the navigation, and each table row that starts with a link is a page in it.
"""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata

_LOGGER = logging.getLogger(__name__)
_PAGE_LINK = re.compile(r"^\| \[(?P<title>[^]]+)]\((?P<path>[^)#]+)\.md\)", re.MULTILINE)


def setup(app: Sphinx) -> ExtensionMetadata:
    """Register the extension."""
    app.add_config_value("navigation_child_patterns", {}, "env")
    app.connect("source-read", _append_toctrees)
    app.connect("env-check-consistency", _report_unlisted_pages)
    return {"parallel_read_safe": True}


def _append_toctrees(app: Sphinx, page_name: str, source: list[str]) -> None:
    """Append hidden toctrees to the Markdown in `source[0]`."""
    if page_name == app.config.root_doc:
        source[0] += "".join(_format_parts(source[0], posixpath.dirname(page_name)))
    elif pattern := app.config.navigation_child_patterns.get(page_name):
        child_names = [name for name in app.env.found_docs if fnmatchcase(name, pattern)]
        source[0] += _format_toctree([f"/{name}" for name in sorted({*child_names} - {page_name})])


def _format_parts(contents: str, directory: str) -> Iterator[str]:
    for part in contents.split("\n## ")[1:]:
        entries = [
            f"{link['title']} </{posixpath.normpath(posixpath.join(directory, link['path']))}>"
            for link in _PAGE_LINK.finditer(part)
        ]
        yield _format_toctree(entries, f":caption: {part.splitlines()[0]}")


def _format_toctree(entries: list[str], *options: str) -> str:
    return "\n".join(["", "```{toctree}", ":hidden:", *options, "", *entries, "```", ""])


def _report_unlisted_pages(app: Sphinx, environment: BuildEnvironment) -> None:
    """Add the remedy to Sphinx's own warning about a page that is in no toctree."""
    root_name = app.config.root_doc
    for name in sorted(environment.found_docs - environment.files_to_rebuild.keys() - {root_name}):
        _LOGGER.warning(f"{name}.md is not in the navigation. Add a row for it to {root_name}.md.")
